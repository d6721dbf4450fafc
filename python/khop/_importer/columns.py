"""Gathers a node type's columns: features as "x", labels as "y", and splits under their names."""

from khop._data import ColumnLike
from khop._importer import features, labels, values
from khop._importer.nodes import NodeType
from khop._importer.spec import Column


def node_columns(nodes: NodeType) -> tuple[dict[str, ColumnLike], features.Record]:
    """Returns the columns, and the record of what they mean."""
    spec, table, fill = nodes.spec, nodes.table, nodes.rules.fill_missing
    columns: dict[str, ColumnLike] = {}
    record: features.Record = {"id": nodes.id_name}
    if spec.label is not None:
        columns["y"], record["label"] = labels.labels_of(nodes)

    splits = {
        name: labels.split_from_files(nodes.db, folder, nodes.count)
        for name, folder in spec.split_files.items()
    }
    chosen = []
    plain = set() if table is None else values.plain_numbers(table)
    if table is not None:
        taken = [nodes.id_column, *nodes.taken]
        for column, name in enumerate(table.names):
            free = column not in taken and column not in plain and name not in ("x", "y")
            if free and (split := labels.split_of(table, column)) is not None:
                splits[name] = split
                taken.append(column)
        if spec.feature_columns is not None:
            chosen = [table.find(name) for name in spec.feature_columns]
            if isinstance(spec.label, Column) and table.find(spec.label) in chosen:
                raise ValueError(f"{spec.label!r} is the label, so it cannot be a feature too")
        elif spec.features is None:
            chosen = features.default_columns(table, taken, plain)
    record["splits"] = list(splits)

    if array := nodes.arrays.get("features"):
        if chosen:
            raise ValueError("features come from `features` or `feature_columns`, not from both")
        columns["x"] = array.features(fill)
        record["features"] = [{"encoding": "array", "width": array.width}]
    elif table is not None and chosen:
        columns["x"], record["features"] = features.encode(table, chosen, plain, fill)
    return {**splits, **columns}, record
