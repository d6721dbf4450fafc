"""Gathers the columns of a node type or an edge table: features, labels and splits."""

from typing import Any, cast

import numpy as np
import torch

from khop._base.arguments import shown
from khop._data import EDGE_X, EDGE_Y, ColumnLike, as_table, quantize, stored_table
from khop._importer import features, labels, splits, values
from khop._importer.nodes import NodeType
from khop._importer.notes import note, warn
from khop._importer.numbers import Numbers, Record
from khop._importer.spec import Column, EdgeSpec, Rules
from khop._importer.table import Table


def node_columns(nodes: NodeType) -> tuple[dict[str, ColumnLike], Record]:
    """Returns the columns, and the record of what they mean."""
    spec, y = nodes.spec, None
    columns: dict[str, ColumnLike] = {}
    record: Record = {"id": nodes.id_name}
    if spec.label is not None:
        y, record["label"] = labels.labels_of(nodes)
        columns["y"] = y
    elif spec.label_kind is not None:
        warn("`label_kind` is not used without `label`")
    parts = {
        name: splits.split_from_files(nodes.db, folder, nodes.count)
        for name, folder in spec.split_files.items()
    }
    if nodes.table is not None:
        numbers = Numbers(nodes.table.numbers(values.NOT_AVAILABLE))
        free = _take_splits(nodes.table, [nodes.id_column, *nodes.taken], numbers, parts)
        chosen, kinds = _choose_features(nodes, nodes.table, free, numbers)
        if chosen:
            if kinds is None and (ids := features.doubt_columns(nodes.table, chosen, numbers, y)):
                record["id_like"] = ids
            encoded = features.encode(nodes.table, chosen, numbers, nodes.rules, kinds)
            columns["x"], record["features"] = encoded
    record["splits"] = list(parts)
    if array := nodes.arrays.get("features"):
        columns["x"] = array.features(nodes.rules.fill_missing)
        record["features"] = [{"encoding": "array", "width": array.width}]
    if nodes.rules.quantizes and "x" in columns:
        columns["x"] = _quantized(nodes, columns["x"], cast(list[Record], record["features"]))
    return {**parts, **columns}, record


def _quantized(nodes: NodeType, x: ColumnLike, records: list[Record]) -> Any:
    """Gaps keep the import's mean, but can no longer be told from it."""
    for record in records:
        record.pop("fill", None)
    names = [
        str(r["column"]) for r in records if "column" in r for _ in range(cast(int, r["width"]))
    ]

    def in_file(shape: torch.Size) -> torch.Tensor:
        return torch.from_numpy(np.memmap(nodes.db.scratch_file(), np.int8, "w+", shape=shape))

    rows = as_table(x, "x").host_rows()
    return stored_table(quantize(rows, f"the {nodes.name or 'node'} features", names, in_file))


def edge_columns(
    table: Table, spec: EdgeSpec, rules: Rules
) -> tuple[dict[str, torch.Tensor], Record]:
    """As `node_columns`, with a row for each of the table's. With features, it must be packed."""
    columns: dict[str, torch.Tensor] = {}
    record: Record = {}
    label = table.find_optional(spec.label)
    if label is not None:
        columns[EDGE_Y], record["label"] = labels.column_labels(table, label, spec.label_kind)
    elif spec.label_kind is not None:
        warn("`label_kind` is not used without `label`")
    chosen, kinds = features.named_columns(table, spec.feature_columns or ())
    if chosen:
        if label in chosen:
            raise ValueError(f"{spec.label!r} is the label, so it cannot be a feature too")
        numbers = Numbers(table.numbers(values.NOT_AVAILABLE))
        columns[EDGE_X], record["features"] = features.encode(table, chosen, numbers, rules, kinds)
    return columns, record


def _take_splits(
    table: Table, taken: list[int], numbers: Numbers, found: dict[str, torch.Tensor]
) -> list[int]:
    """Adds the table's splits to `found`, and returns the columns that are still free."""
    wordy = [i for i in table.columns if not numbers.plain[i]]
    table.unpack(wordy)
    for column in wordy:
        is_free = column not in taken and table.names[column] not in ("x", "y")
        if is_free and (split := splits.split_of(table, column)) is not None:
            found[table.names[column]] = split
            taken.append(column)
    masks, split = splits.split_of_masks(table, table.free(taken), numbers)
    if split is not None:
        found["masks" if "split" in found else "split"] = split
    return table.free(taken + masks)


def _choose_features(
    nodes: NodeType, table: Table, free: list[int], numbers: Numbers
) -> tuple[list[int], dict[int, str] | None]:
    """The columns, and if the user has named them, the kinds that they have given."""
    spec, remedy, kinds = nodes.spec, "", None
    chosen: list[int] = []
    if spec.feature_columns is not None:
        chosen, kinds = features.named_columns(table, spec.feature_columns)
        if isinstance(spec.label, Column) and table.find(spec.label) in chosen:
            raise ValueError(f"{spec.label!r} is the label, so it cannot be a feature too")
        if chosen and spec.features is not None:
            raise ValueError("features come from `features` or `feature_columns`, not from both")
    elif spec.features is None:
        chosen, remedy = (
            features.default_columns(table, free, numbers),
            "; `feature_columns` encodes categories",
        )
    if unused := [table.names[i] for i in sorted(set(free).difference(chosen))]:
        note(f"{table.title}: not used: {shown(unused)}{remedy}")
    return chosen, kinds
