"""Reads a table of pairs, named by their original ids."""

from typing import Any

import torch

from khop._importer import values
from khop._importer.database import Array
from khop._importer.edges import SOURCES, TARGETS
from khop._importer.lookup import known_nodes, lookup_database
from khop._importer.table import Table, normalised

_TIMES = ("time", "timestamp", "date", "datetime", "ts", "t")


def read_pairs(
    source: Any, ids: list[Array], unit: str | None
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Node numbers of shape [2, n], in the table's order. With `unit`, also its times, if any.

    Columns are found by their usual names, or else taken as source, target and time.
    """

    def is_header(row: list[str]) -> bool:
        return not set(map(normalised, row)).isdisjoint(SOURCES)

    with lookup_database("the pairs") as db:
        table = Table(db, source, "pairs", None, is_header)
        named = [table.conventional(names) for names in (SOURCES, TARGETS, _TIMES)]
        free = [i for i in range(len(table.names)) if i not in named and not table.is_index(i)]
        if len(free) < named[:2].count(None):
            raise ValueError(
                f"{table.title} needs a source and a target column, but has {table.names}"
            )
        ends = [free.pop(0) if column is None else column for column in named[:2]]
        time = named[2] if named[2] is not None or not free or named[0] is not None else free[0]
        time = time if unit else None
        table.load([*ends, time])
        pairs = []
        for column, known in zip(ends, ids, strict=True):
            key = values.id_text(table, column)
            nodes = known_nodes(db, known, table, key, ends)
            joined = f"{table.sql} JOIN {nodes} ON id = {key}"
            query = f"SELECT node FROM {joined} ORDER BY {table.sql}.rowid"
            pairs.append(torch.tensor(db.arrays(query)[0]))
        if time is None or unit is None:
            return torch.stack(pairs), None
        times = values.times(table, time, None)
        if unit == "integer" and times.kind != "integer":
            raise ValueError(
                f"the dataset's times are whole numbers, but not those of {table.title}"
            )
        table.refuse(f"{times.sql} IS NULL", [time], "no time", "give every pair one, or none")
        query = f"SELECT {times.in_unit(unit)} FROM {table.sql} ORDER BY rowid"
        return torch.stack(pairs), torch.tensor(db.arrays(query)[0])
