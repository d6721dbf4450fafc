"""`khop partition`."""

from pathlib import Path
from typing import Annotated

import torch
import typer

from khop import distributed
from khop._base.arguments import as_int
from khop._data import MAX_PARTS, Contents, contents_of, labelled, open_whole
from khop._graph import ByType
from khop._importer import read_assignment
from khop._training import Settings, split_nodes
from khop.cli._train import parse_fanouts
from khop.distributed._partition import METHODS


def partition(
    dataset: Annotated[Path, typer.Argument(help="The dataset to split.")],
    parts: Annotated[int, typer.Option(metavar="N", help="One for each machine.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder to write.")],
    method: Annotated[str, typer.Option(help=f"One of: {', '.join(METHODS)}.")] = METHODS[0],
    assignment: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Your own table of id and part; if typed, type first."),
    ] = None,
    cache: Annotated[
        str, typer.Option(metavar="SIZE", help="Remote rows that each part keeps, such as 4GB.")
    ] = "0",
    fanouts: Annotated[
        str, typer.Option(metavar="N,...", help="Training's fan-outs, which rank rows to cache.")
    ] = ",".join(map(str, Settings.fanouts)),
    split: Annotated[
        str | None,
        typer.Option(metavar="COL", help="Balance its train nodes, not all labelled nodes."),
    ] = None,
) -> None:
    """Split a dataset between machines."""
    hops = parse_fanouts(fanouts)
    as_int(parts, "--parts", 1, MAX_PARTS)
    data = open_whole(dataset)
    report = distributed.partition(
        data,
        parts,
        out,
        method=method,
        assignment=None if assignment is None else read_assignment(assignment, data, parts),
        seeds=None if split is None else _train_nodes(contents_of(data), split),
        fanouts=hops,
        batch_size=Settings.batch_size,
        cache=cache,
    )
    print(f"Wrote {out}: {parts} part{'s' * (parts > 1)}, by {report['method']}")
    names = ("nodes", "edges", "seeds", "cached_rows")
    print("part" + "".join(f"{name.replace('_', ' '):>15}" for name in names))
    for part in range(parts):
        print(f"{part:>4}" + "".join(f"{report[name][part]:>15,}" for name in names))
    print(f"Cut: {report['cut_edges']:,} of {sum(report['edges']):,} edges ({report['cut']:.1%})")
    balance = ", ".join(f"{name} {ratio:.3f}" for name, ratio in report["balance"].items())
    print(f"Balance (largest part over the mean): {balance}")


def _train_nodes(data: Contents, split: str) -> ByType[torch.Tensor]:
    if not any("y" in columns for columns in data.nodes):
        raise ValueError("--split needs labels, but the dataset has none; import it with --label")
    settings, none = Settings(split=split), torch.arange(0)
    seeds = [
        split_nodes(columns, labelled(columns["y"]), settings)["train"] if "y" in columns else none
        for columns in data.nodes
    ]
    return data.schema.types.pack(seeds)
