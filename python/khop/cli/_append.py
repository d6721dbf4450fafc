"""`khop append`."""

from pathlib import Path
from typing import Annotated

import typer

from khop._importer import Appender


def append(
    dataset: Annotated[Path, typer.Argument(help="A folder that `khop import` wrote.")],
    edges: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="New edges. May be repeated.")
    ] = None,
    nodes: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="New nodes, or rows of a database. May be repeated."),
    ] = None,
) -> None:
    """Add rows to a dataset, all or nothing, with the columns of its import."""
    appender = Appender(dataset)
    before, after = (
        appender.append(nodes or [], edges or [])[0].structure,
        appender.contents.structure,
    )
    added = (
        sum(after.node_counts) - sum(before.node_counts),
        sum(after.edge_counts) - sum(before.edge_counts),
    )
    print(
        f"Added {added[0]:,} nodes and {added[1]:,} edges; {dataset} now has "
        f"{sum(after.node_counts):,} and {sum(after.edge_counts):,}"
    )
