"""Reads a table of examples: each names a node and a time, and may have a label and a part."""

from typing import NamedTuple, cast

import torch

from khop._base.arguments import shown
from khop._importer.database import Array
from khop._importer.labels import column_labels
from khop._importer.lookup import node_numbers, opened
from khop._importer.splits import split_of
from khop._importer.table import normalised
from khop._importer.times import Clock


class ExampleColumns(NamedTuple):
    id: str
    time: str
    label: str | None = None
    split: str | None = None
    label_kind: str | None = None
    time_format: str | None = None


class Examples(NamedTuple):
    """Each has a row for each of the table's."""

    nodes: torch.Tensor
    times: torch.Tensor
    written_times: Array
    y: torch.Tensor | None
    classes: list[str]
    split: torch.Tensor | None  # 0 to 2, or -1


def read_examples(source: object, columns: ExampleColumns, ids: Array, clock: Clock) -> Examples:
    def is_header(row: list[str]) -> bool:
        return not {*map(normalised, row)}.isdisjoint(map(normalised, columns[:2]))

    with opened(source, "examples", is_header) as table:
        id_, time = table.find(columns.id), table.find(columns.time)
        label, part = table.find_optional(columns.label), table.find_optional(columns.split)
        named = [column for column in (id_, time, label, part) if column is not None]
        if len(set(named)) < len(named):
            raise ValueError("the id, time, label and split must be different columns")
        table.load(named)
        if not table.count():
            raise ValueError(f"{table.title} has no examples")
        nodes = node_numbers(table, id_, ids, [id_], may_lack=False)
        stamp = clock.read(table, time, columns.time_format)
        times, written = table.db.arrays(f"SELECT {stamp}, c{time} FROM {table.sql}")
        y, classes, split = None, [], None
        if label is not None:
            y, record = column_labels(table, label, columns.label_kind)
            y, classes = y.clone(), cast(list[str], record.get("classes", []))
        if part is not None and (split := split_of(table, part)) is None:
            name = shown([table.names[part]])
            raise ValueError(f"{table.title}: {name} must hold the words train, val and test")
        split = None if split is None else split.clone()
        return Examples(nodes, torch.tensor(times), written, y, classes, split)
