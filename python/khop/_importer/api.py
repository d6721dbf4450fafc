"""`khop.import_tables`."""

import numbers
import os
from collections.abc import Iterable
from pathlib import Path

from khop._base.arguments import as_bytes, as_choice, as_flag, as_list, as_names, as_path, as_text
from khop._data import Dataset, import_record, open_whole
from khop._importer.build import build
from khop._importer.files import is_path
from khop._importer.notes import warn
from khop._importer.ogb import ogb_spec
from khop._importer.relational import Plan, import_database, read_plan
from khop._importer.spec import (
    DROPPABLE,
    Column,
    EdgeSpec,
    NodeSpec,
    Rules,
    Spec,
    is_npy,
    read_schema,
)

# The arguments that suit any import. All others describe tables, as a schema does too.
_GENERAL = {"path", "schema", "drop", "add_nodes", "fill_missing", "time_format", "memory"}
_GENERAL |= {"text_model", "quantize"}


def import_tables(
    path: str | os.PathLike[str],
    edges: object = None,
    *,
    source: str | int | None = None,
    target: str | int | None = None,
    relation: str | int | None = None,
    weight: str | int | None = None,
    time: str | int | None = None,
    undirected: bool = False,
    nodes: object = None,
    id: str | int | None = None,
    label: object = None,
    label_kind: str | None = None,
    features: object = None,
    feature_columns: Iterable[str | int] | None = None,
    node_time: object = None,
    header: bool | None = None,
    schema: str | os.PathLike[str] | None = None,
    drop: str | Iterable[str] = (),
    add_nodes: bool = False,
    fill_missing: bool = False,
    time_format: str | None = None,
    memory: int | str = "1GiB",
    edge_features: Iterable[str | int] | None = None,
    edge_label: str | int | None = None,
    text_model: str | os.PathLike[str] | None = None,
    quantize: str | None = None,
) -> Dataset:
    """Writes a dataset at `path` from tables, as `khop import` does, and opens it.

    A table is a file, a glob pattern or a data frame. A column is a name or a number from 1.
    The choices made on the way are logged to "khop.import" at the level INFO.

    Args:
        path: The dataset's folder. Only a dataset or an empty folder is replaced.
        edges: The edge table, an adjacency matrix, a file such as GraphML, or an OGB folder.
        source: The column that edges start from; by default a conventional name, or the first.
        target: The column that edges point at, likewise.
        relation: A column of relation names, which makes a typed graph of the node type "node".
        weight: A column of sampling weights.
        time: A column of integers, fractional seconds or dates.
        undirected: Add each edge's reverse; with `relation`, as reverse relations.
        nodes: The node table, which fixes the nodes and their order.
        id: Its column of ids.
        label: Its column of labels, or a .npy file or array with a row for each node.
        label_kind: "class", "multi-label" or "number"; by default the values decide.
        features: A .npy or sparse .npz file, or an array, with a row for each node.
        feature_columns: The node table's columns to encode; by default the numeric ones. A name
            may end in ":number", ":category", ":date", ":text" or ":vector".
        node_time: Its column of times, or a .npy file or array.
        header: Whether text files start with column names, where that cannot be told.
        schema: A TOML file that describes a typed graph or a database, in place of all the above.
        drop: Rows to leave out: "dangling", "incomplete", "repeated-ids", "repeated-edges",
            "self-loops".
        add_nodes: Add the nodes that edges name and the node table lacks.
        fill_missing: Fill in missing features instead of refusing them.
        time_format: How dates are written, such as "%d/%m/%Y".
        memory: What DuckDB may use before it spills to a folder beside `path`.
        edge_features: The edge table's columns to encode as the edge column "edge_x".
        edge_label: Its column of labels, which becomes "edge_y". Without `label`, `label_kind` is
            about this one.
        text_model: The name or folder of a sentence-transformers model, to embed free text
            instead of hashing its words.
        quantize: "int8" stores the nodes' features in one byte each.

    Returns:
        The dataset, opened.

    Examples:
        >>> links = pandas.DataFrame({"source": ["ann", "bob"], "target": ["bob", "cy"]})
        >>> khop.import_tables("friends", links).ids.tolist()
        ['ann', 'bob', 'cy']
    """
    given = {k: v for k, v in locals().items() if v is not None and k not in _GENERAL}
    folder = as_path(path, "path")
    rules = Rules(
        frozenset(as_choice(what, "drop", DROPPABLE) for what in as_names(drop, "drop")),
        as_flag(add_nodes, "add_nodes"),
        as_flag(fill_missing, "fill_missing"),
        None if time_format is None else as_text(time_format, "time_format"),
        None if text_model is None else _model_name(as_path(text_model, "text_model")),
        quantize is not None and bool(as_choice(quantize, "quantize", ("int8",))),
    )
    if not (undirected := as_flag(undirected, "undirected")):
        del given["undirected"]
    header = None if header is None else as_flag(header, "header")
    if schema is not None:
        _refuse(given, "a schema")
        spec = read_schema(as_path(schema, "schema"), read_plan)
    elif edges is None:
        raise ValueError("there is nothing to import; pass `edges` or `schema`")
    elif is_path(edges) and Path(edges, "raw").is_dir():
        _refuse((name for name in given if name not in ("edges", "undirected")), "an OGB folder")
        spec = ogb_spec(Path(edges), undirected)
    else:
        for name in ("source", "target", "relation", "weight", "time", "id", "edge_label"):
            _column(given.get(name, ""), name)
        own = NodeSpec(nodes, header, id, label_kind=label_kind)
        own.features = Path(features) if is_path(features) else features
        own.label, own.time = _rows(label, "label"), _rows(node_time, "node_time")
        own.feature_columns = _columns(feature_columns, "feature_columns")
        name = "" if relation is None else "node"
        table = EdgeSpec(edges, name, name, "", header, source, target, relation, weight, time)
        table.label, table.feature_columns = edge_label, _columns(edge_features, "edge_features")
        if label is None and edge_label is not None:
            own.label_kind, table.label_kind = None, label_kind
        spec = Spec({name: own}, [table.both_ways() if undirected else table])
    if isinstance(spec, Plan):
        import_database(folder, spec, rules, as_bytes(memory, "memory"))
    else:
        build(folder, spec, rules, as_bytes(memory, "memory"))
    data = open_whole(folder)
    if text_model is not None and "embedded" not in import_record(data.metadata).encodings():
        warn("`text_model` is not used, since no feature is free text")
    return data


def _model_name(given: Path) -> str:
    """A folder is recorded whole, so that an append finds it from anywhere."""
    return str(given.resolve() if given.exists() else given)


def _refuse(arguments: Iterable[str], source: str) -> None:
    for name in arguments:
        raise ValueError(f"`{name}` cannot be used with {source}, which describes its tables")


def _column(column: object, name: str) -> str:
    if isinstance(column, bool) or not isinstance(column, str | numbers.Integral):
        raise TypeError(f"`{name}` takes a column's name or number, not {column!r:.60}")
    return str(column)


def _columns(columns: object, name: str) -> list[Column] | None:
    if columns is None:
        return None
    listed = [columns] * bool(columns) if isinstance(columns, str) else columns
    return [_column(column, name) for column in as_list(listed, name, "columns")]


def _rows(value: object, name: str) -> object:
    """A value for each node, given as a file, an array or a column of the node table."""
    if is_path(value):
        return value if isinstance(value, str) and not is_npy(value) else Path(value)
    is_rows = isinstance(value, Iterable) and not isinstance(value, bytes)
    return value if is_rows or value is None else _column(value, name)
