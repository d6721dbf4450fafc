"""Requests a second and latency of `khop serve`, beside FastAPI with PyG, for 32 clients.

Each request asks for one node, by Zipf's law. The clients share the machine with the server.
"""

import asyncio
import contextlib
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import systems
import torch
import workload as w

import khop

CLIENTS, SECONDS, FANOUTS, HIDDEN, CLASSES, LABELLED = 32, 20, [15, 10], 128, 4, 2000
APPENDED, APPENDS_A_SECOND = 100, 5


def prepare(given: w.Arrays, folder: Path) -> None:
    graph, y = khop.Graph.from_csc(given["indptr"], given["indices"]), given["y"] % CLASSES
    y[LABELLED:] = -1
    khop.Dataset(graph, {"x": given["x"], "y": y}).save(folder / "data")
    khop.fit(
        folder / "data", folder / "run", model="sage", hidden=HIDDEN, fanouts=FANOUTS, epochs=1
    )
    weights = {}
    for i, layer in enumerate(
        m for m in khop.load(folder / "run").modules() if isinstance(m, khop.nn.SAGEConv)
    ):
        weights |= {f"convs.{i}.{name}": weight for name, weight in layer.state_dict().items()}
    edges = torch.stack([given["indices"].long(), torch.repeat_interleave(given["indptr"].diff())])
    about = {"hidden": HIDDEN, "classes": CLASSES, "fanouts": FANOUTS}
    torch.save({"x": given["x"], "edges": edges, "weights": weights, **about}, folder / "peer.pt")


@contextlib.contextmanager
def running(*command: object) -> Iterator[tuple[int, int]]:
    """The port, which is the command's last argument, and the process."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with subprocess.Popen([*map(str, command), str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(ConnectionRefusedError):
                    socket.create_connection(("127.0.0.1", port)).close()
                    break
                time.sleep(0.2)
            yield port, server.pid
        finally:
            server.terminate()


async def ask(
    port: int, path: str, bodies: Iterator[object], until: float, step: float = 0
) -> list[float]:
    """One client's latencies. It sends a request every `step` seconds, or as fast as it can."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    latencies = []
    while (start := time.perf_counter()) < until and (body := next(bodies, None)):
        text = json.dumps(body)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        writer.write(f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode())
        reply = await reader.readuntil(b"\r\n\r\n")
        reply += await reader.readexactly(int(re.search(rb"(?i)length: (\d+)", reply)[1]))
        assert reply.startswith(b"HTTP/1.1 200"), reply
        latencies.append(time.perf_counter() - start)
        if step:
            await asyncio.sleep(step - latencies[-1])
    writer.close()
    return latencies


def questions(nodes: int, count: int, seed: int) -> Iterator[object]:
    chances = 1 / np.arange(1, nodes + 1)
    ranks = np.random.default_rng(seed).choice(nodes, count, p=chances / chances.sum())
    return ({"ids": [i]} for i in np.random.default_rng(0).permutation(nodes)[ranks].tolist())


def additions(nodes: int) -> Iterator[object]:
    random = np.random.default_rng(0)
    while True:
        ends = random.integers(nodes, size=(APPENDED, 2)).tolist()
        yield {"edges": [{"source": source, "target": target} for source, target in ends]}


def measure(
    title: str,
    port: int,
    asked: Iterator[object],
    added: Iterator[object] | None = None,
    seconds: float = SECONDS,
) -> None:
    async def all_clients() -> list[list[float]]:
        until = time.perf_counter() + seconds
        clients = [ask(port, "/predict", asked, until) for _ in range(CLIENTS)]
        return await asyncio.gather(
            ask(port, "/append", added or iter([]), until, 1 / APPENDS_A_SECOND), *clients
        )

    start = time.perf_counter()
    appends, *answers = asyncio.run(all_clients())
    seconds, latencies = time.perf_counter() - start, 1e3 * np.concatenate(answers)
    middle, last = np.percentile(latencies, [50, 99])
    title += f", with {len(appends) / seconds:.1f} appends a second" * bool(appends)
    print(f"| {title} | {len(latencies) / seconds:,.0f} | {middle:.1f} | {last:.1f} |", flush=True)


def anonymous_mib(process: int) -> int:
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) >> 10


def main() -> None:
    parser = w.parser(__doc__)
    parser.set_defaults(scale=0.1)
    parser.add_argument("--million", action="store_true", help="then follow memory over a million")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(given := w.arrays(options), folder := Path(scratch))
        nodes = len(given.pop("x"))
        del given
        print(
            "| Server | Requests a second | Median, ms | 99th percentile, ms |\n|---|---|---|---|"
        )
        peer = systems.python_of("pyg"), Path(__file__).with_name("serve_pyg.py"), folder
        with running(*peer) as (port, _):
            measure("FastAPI and PyG", port, questions(nodes, 10**6, 1))
        serve = sys.executable, "-m", "khop.cli", "serve", folder / "run", "--writable", "--port"
        with running(*serve) as (port, process):
            measure("khop, from its start", port, questions(nodes, 10**6, 1))
            time.sleep(SECONDS)
            measure("khop, after as long without requests", port, questions(nodes, 10**6, 2))
            measure("khop", port, questions(nodes, 10**6, 3), additions(nodes))
            for part in range(10 * options.million):
                title = f"khop, at {anonymous_mib(process)} MiB after {part * 10**5:,} more"
                measure(title, port, questions(nodes, 10**5, 4 + part), seconds=600)
            print(f"khop ended with {anonymous_mib(process)} MiB of anonymous memory")


if __name__ == "__main__":
    main()
