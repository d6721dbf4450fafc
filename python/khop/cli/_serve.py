"""`khop serve`."""

import os
import socket
from pathlib import Path
from typing import Annotated

import torch
import typer

from khop._base.extras import extra
from khop._serving import Predictor

_TOKEN = "KHOP_TOKEN"


def serve(
    run: Annotated[Path, typer.Argument(help="A folder that `khop train` wrote.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[
        str, typer.Option(help=f"Any but a loopback address needs a token in {_TOKEN}.")
    ] = "127.0.0.1",
    writable: Annotated[bool, typer.Option("--writable", help="Take appends.")] = False,
    dataset: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="A dataset other than the one that was trained on."),
    ] = None,
    device: Annotated[
        str, typer.Option(help="cpu; or cuda or cuda:N, for costly requests.")
    ] = "cpu",
    cache: Annotated[str, typer.Option(metavar="SIZE", help="Memory for hidden rows.")] = "1GiB",
    queue: Annotated[int, typer.Option(metavar="N", help="Requests that may wait.")] = 1024,
) -> None:
    """Answer requests about a run over HTTP."""
    http, token = extra("khop._serving.http", "serve"), os.environ.get(_TOKEN) or None
    if token is None and not http.guard.is_loopback(host):
        raise ValueError(f"other machines could reach {host!r:.60}, so set a secret in {_TOKEN}")
    # Idle OpenMP workers spin, so one core is left to appends and to whatever else runs here.
    torch.set_num_threads(max(torch.get_num_threads() - 1, 1))
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with (
        Predictor(
            run, dataset=dataset, device=device, writable=writable, cache=cache, queue=queue
        ) as predictor,
        socket.create_server((host, port), family=family, backlog=2048) as listener,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        http.Service(predictor, run.resolve().name, writable, token).run(listener)
