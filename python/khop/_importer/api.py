"""`khop.import_tables`."""

import numbers
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from khop._base.arguments import as_bytes, as_choice, as_flag, as_list, as_names, as_path, as_text
from khop._data import dataset, open_whole
from khop._importer.build import build
from khop._importer.ogb import is_ogb, ogb_spec
from khop._importer.spec import (
    DROPPABLE,
    EdgeSpec,
    NodeSpec,
    Rules,
    Spec,
    is_array_file,
    read_schema,
)
from khop._importer.table import is_path


def import_tables(
    path: str | os.PathLike[str],
    edges: Any = None,
    *,
    source: str | int | None = None,
    target: str | int | None = None,
    relation: str | int | None = None,
    weight: str | int | None = None,
    time: str | int | None = None,
    undirected: bool = False,
    nodes: Any = None,
    id: str | int | None = None,
    label: Any = None,
    label_kind: str | None = None,
    features: Any = None,
    feature_columns: Iterable[str | int] | None = None,
    node_time: Any = None,
    header: bool | None = None,
    schema: str | os.PathLike[str] | None = None,
    drop: str | Iterable[str] = (),
    add_nodes: bool = False,
    fill_missing: bool = False,
    time_format: str | None = None,
    memory: int | str = "1GiB",
) -> dataset.Dataset:
    """Writes a dataset at `path` from tables, as `khop import` does, and opens it.

    A table is a file, a glob pattern or a data frame. A column is a name or a number from 1.
    The choices made on the way are logged to "khop.import" at the level INFO.

    Args:
        path: The dataset's folder. Only a dataset or an empty folder is replaced.
        edges: The edge table, a Matrix Market file or an OGB folder.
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
        feature_columns: The node table's columns to encode; by default the numeric ones.
        node_time: Its column of times, or a .npy file or array.
        header: Whether text files start with column names, where that cannot be told.
        schema: A TOML file that describes a typed graph, in place of all the above.
        drop: Rows to leave out: "dangling", "incomplete", "repeated-ids", "repeated-edges",
            "self-loops".
        add_nodes: Add the nodes that edges name and the node table lacks.
        fill_missing: Fill in missing features instead of refusing them.
        time_format: How dates are written, such as "%d/%m/%Y".
        memory: What DuckDB may use before it spills to a folder beside `path`.
    """
    folder, dropped = as_path(path, "path"), as_names(drop, "drop")
    rules = Rules(
        frozenset(as_choice(what, "drop", DROPPABLE) for what in dropped),
        as_flag(add_nodes, "add_nodes"),
        as_flag(fill_missing, "fill_missing"),
        None if time_format is None else as_text(time_format, "time_format"),
    )
    undirected = as_flag(undirected, "undirected")
    header = None if header is None else as_flag(header, "header")
    if isinstance(feature_columns, str):
        feature_columns = [feature_columns]
    elif feature_columns is not None:
        feature_columns = as_list(feature_columns, "feature_columns", "columns")
    details = {
        "source": source, "target": target, "relation": relation, "weight": weight, "time": time,
        "nodes": nodes, "id": id, "label": label, "label_kind": label_kind, "features": features,
        "feature_columns": feature_columns, "node_time": node_time, "header": header,
    }  # fmt: skip
    if schema is not None:
        _refuse({"edges": edges, "undirected": undirected or None, **details}, "a schema")
        spec = read_schema(as_path(schema, "schema"))
    elif edges is None:
        raise ValueError("there is nothing to import; pass `edges` or `schema`")
    elif is_path(edges) and is_ogb(Path(edges)):
        _refuse(details, "an OGB folder")
        spec = ogb_spec(Path(edges), undirected)
    else:
        name = "" if relation is None else "node"
        node_spec = NodeSpec(
            nodes,
            header,
            _column(id, "id"),
            label=_column_or_rows(label, "label"),
            label_kind=label_kind,
            features=Path(features) if is_path(features) else features,
            feature_columns=None
            if feature_columns is None
            else [_named(column, "feature_columns") for column in feature_columns],
            time=_column_or_rows(node_time, "node_time"),
        )
        edge_spec = EdgeSpec(
            edges,
            name,
            name,
            header=header,
            source=_column(source, "source"),
            target=_column(target, "target"),
            relation=_column(relation, "relation"),
            weight=_column(weight, "weight"),
            time=_column(time, "time"),
            undirected=undirected and relation is None,
            reverse=undirected and relation is not None,
        )
        spec = Spec({name: node_spec}, [edge_spec])
    build(folder, spec, rules, as_bytes(memory, "memory"))
    return open_whole(folder)


def _refuse(options: dict[str, Any], source: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"`{name}` cannot be used with {source}, which describes its tables")


def _named(column: Any, name: str) -> str:
    if isinstance(column, bool) or not isinstance(column, str | numbers.Integral):
        raise TypeError(f"{name} takes a column's name or number, not {column!r:.60}")
    return str(column)


def _column(column: Any, name: str) -> str | None:
    return None if column is None else _named(column, name)


def _column_or_rows(value: Any, name: str) -> Any:
    if is_array_file(value) or isinstance(value, os.PathLike):
        return Path(value)
    is_rows = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return value if is_rows else _column(value, name)
