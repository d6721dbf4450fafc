"""Gathers a node type's columns: features as "x", labels as "y", and splits under their names."""

from pathlib import Path
from typing import Any

import torch

from khop._importer import features, labels, values
from khop._importer.arrays import feature_matrix
from khop._importer.nodes import NodeType


def node_columns(nodes: NodeType) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the columns, and the record of what they mean."""
    spec, table = nodes.spec, nodes.table
    columns: dict[str, Any] = {}
    record: dict[str, Any] = {"id": nodes.id_name}
    if spec.label is not None:
        columns["y"], record["label"] = _labels(nodes)

    splits = {
        name: labels.split_from_files(nodes.db, folder, nodes.count)
        for name, folder in spec.split_files.items()
    }
    chosen = []
    plain = set() if table is None else values.plain_numbers(table)
    if table is not None:
        taken = [nodes.id_column]
        taken += [table.find(name) for name in (spec.label, spec.time) if isinstance(name, str)]
        for column, name in enumerate(table.names):
            free = column not in taken and column not in plain and name not in ("x", "y")
            if free and (split := labels.split_of(table, column)) is not None:
                splits[name] = split
                taken.append(column)
        if spec.feature_columns is not None:
            chosen = [table.find(str(name)) for name in spec.feature_columns]
            if isinstance(spec.label, str) and table.find(spec.label) in chosen:
                raise ValueError(f"{spec.label!r} is the label, so it cannot be a feature too")
        elif spec.features is None:
            chosen = features.default_columns(table, taken, plain)
    record["splits"] = list(splits)

    array, rows = nodes.array("features")
    if array is not None and chosen:
        raise ValueError("features come from `features` or from `feature_columns`, not from both")
    if array is not None:
        title = _title(spec.features, "features")
        columns["x"] = feature_matrix(nodes.db, array, rows, title, nodes.rules.fill_missing)
        record["features"] = [{"encoding": "array", "width": int(array.shape[1])}]
    elif table is not None and chosen:
        columns["x"], record["features"] = features.encode(
            table, chosen, plain, nodes.rules.fill_missing
        )
    return {**splits, **columns}, record


def _title(source: Any, role: str) -> str:
    return str(source) if isinstance(source, Path) else f"the {role} array"


def _labels(nodes: NodeType) -> tuple[torch.Tensor, dict[str, Any]]:
    spec = nodes.spec
    array, rows = nodes.array("label")
    if array is not None and array.ndim == 2:
        matrix = array if rows is None else array[rows]
        y, record = labels.from_matrix(matrix, _title(spec.label, "label"), spec.label_kind)
        return y, {"column": "label", **record}
    table, column = nodes.column("label")
    y, record = labels.from_column(table, column, spec.label_kind)
    return y, {"column": table.names[column], **record}
