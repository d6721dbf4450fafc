"""`khop import`."""

from pathlib import Path
from typing import Annotated

import typer

from khop._importer import DROPPABLE, import_tables
from khop.cli._summary import contents, describe_contents


def _option(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def import_(
    dataset: Annotated[Path, typer.Argument(help="The folder to write.")],
    edges: Annotated[
        str | None, _option("FILE", "A table or glob, a matrix, a graph file or an OGB folder.")
    ] = None,
    source: Annotated[str | None, _option("COL", "Where edges start: a name or number.")] = None,
    target: Annotated[str | None, _option("COL", "Where edges end.")] = None,
    relation: Annotated[str | None, _option("COL", "Each edge's relation.")] = None,
    weight: Annotated[str | None, _option("COL", "Each edge's sampling weight.")] = None,
    time: Annotated[str | None, _option("COL", "Each edge's time: a number or date.")] = None,
    undirected: Annotated[bool, typer.Option("--undirected", help="Add reverse edges.")] = False,
    nodes: Annotated[str | None, _option("FILE", "The node table.")] = None,
    id: Annotated[str | None, _option("COL", "Its ids.")] = None,
    label: Annotated[str | None, _option("COL", "Its labels, or a .npy file of them.")] = None,
    label_kind: Annotated[str | None, _option("KIND", "class, multi-label or number.")] = None,
    features: Annotated[
        Path | None, _option("FILE", ".npy or sparse .npz, with a row for each node.")
    ] = None,
    feature_columns: Annotated[
        str | None, _option("COL,...", "The node table's features; by default its numbers.")
    ] = None,
    node_time: Annotated[str | None, _option("COL", "Each node's time.")] = None,
    header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether the first row names the columns."),
    ] = None,
    schema: Annotated[Path | None, _option("FILE", "A typed graph or a database, in TOML.")] = None,
    drop: Annotated[
        list[str] | None, _option("WHAT,...", f"Leave out rows: {', '.join(DROPPABLE)}.")
    ] = None,
    add_nodes: Annotated[
        bool, typer.Option("--add-nodes", help="Add nodes that only edges name.")
    ] = False,
    fill_missing: Annotated[
        bool, typer.Option("--fill-missing", help="Fill in missing features.")
    ] = False,
    time_format: Annotated[str | None, _option("FORMAT", "For dates such as %d/%m/%Y.")] = None,
    memory: Annotated[
        str, typer.Option(metavar="SIZE", help="Memory for joining and sorting.")
    ] = "1GiB",
    edge_features: Annotated[str | None, _option("COL,...", "The edge table's features.")] = None,
    edge_label: Annotated[str | None, _option("COL", "Each edge's label.")] = None,
    text_model: Annotated[
        str | None, _option("NAME", "A sentence-transformers model or folder, for free text.")
    ] = None,
    quantize: Annotated[str | None, _option("int8", "Store node features in a byte each.")] = None,
) -> None:
    """Make a dataset from tables."""
    options = dict(locals())  # they have the names of the function's arguments
    for name in ("feature_columns", "edge_features"):
        options[name] = None if options[name] is None else _items(options[name])
    options["drop"] = _items(",".join(drop or []))
    data = import_tables(options.pop("dataset"), **options)
    print(f"Wrote {dataset}: " + "\n".join(describe_contents(contents(data))))


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
