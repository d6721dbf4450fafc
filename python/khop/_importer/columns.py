"""Gathers a node type's columns: features as "x", labels as "y", and splits under their names."""

import torch

from khop._base.arguments import shown
from khop._data import ColumnLike
from khop._importer import features, labels, splits, values
from khop._importer.nodes import NodeType
from khop._importer.notes import note, warn
from khop._importer.numbers import Numbers, Record
from khop._importer.spec import Column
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
        if chosen := _choose_features(nodes, nodes.table, free, numbers):
            are_named, fill = spec.feature_columns is not None, nodes.rules.fill_missing
            if not are_named and (ids := features.doubt_columns(nodes.table, chosen, numbers, y)):
                record["id_like"] = ids
            encoded = features.encode(nodes.table, chosen, numbers, fill, are_named)
            columns["x"], record["features"] = encoded
    record["splits"] = list(parts)
    if array := nodes.arrays.get("features"):
        columns["x"] = array.features(nodes.rules.fill_missing)
        record["features"] = [{"encoding": "array", "width": array.width}]
    return {**parts, **columns}, record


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


def _choose_features(nodes: NodeType, table: Table, free: list[int], numbers: Numbers) -> list[int]:
    spec, chosen, remedy = nodes.spec, [], ""
    if spec.feature_columns is not None:
        chosen = [table.find(name) for name in spec.feature_columns]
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
    return chosen
