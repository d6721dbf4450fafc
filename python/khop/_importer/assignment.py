"""Reads a user's table of the part that each node belongs to."""

from typing import Any

import numpy as np
import torch

from khop._data import Dataset, contents_of
from khop._graph import structure_of
from khop._importer.database import literal, literals
from khop._importer.lookup import known_nodes, lookup_database
from khop._importer.table import Table
from khop._importer.values import id_integer, id_text


def read_assignment(file: str, data: Dataset, parts: int) -> Any:
    """Each node's part, from a table that names every node once by its original id."""
    types = structure_of(data.graph).schema.types
    with lookup_database(file) as db:
        table = Table(db, file, "assignment", None, lambda row: row[-1].lower().startswith("part"))
        columns = _columns(table, types.typed)
        table.load(columns)
        key, part = id_text(table, columns[-2]), id_integer(table, columns[-1])
        table.refuse(
            f"NOT coalesce({part} BETWEEN 0 AND {parts - 1}, false)",
            columns,
            "no valid part",
            f"parts are 0 to {parts - 1}",
        )
        kind = id_text(table, columns[0]) if types.typed else literal(types.keys[0])
        table.refuse(
            f"NOT coalesce({kind} IN ({literals(types.keys)}), false)",
            columns,
            "an unknown node type",
            f"the dataset has {', '.join(types.keys)}",
        )
        firsts = f"SELECT min(rowid) FROM {table.sql} GROUP BY {kind}, {key}"
        table.refuse(f"rowid NOT IN ({firsts})", columns, "a repeated id", "name each node once")

        owners = []
        for name, ids, count in zip(
            types.keys, contents_of(data).ids, structure_of(data.graph).node_counts, strict=True
        ):
            own, known = f"{kind} = {literal(name)}", np.arange(count) if ids is None else ids.array
            nodes = known_nodes(db, known, table, key, columns, own)
            joined = f"{nodes} LEFT JOIN {table.sql} ON id = {key} AND {own}"
            missing, first = db.row(
                f"SELECT count(*), arg_min(id, node) FROM {joined} WHERE {part} IS NULL"
            )
            if missing:
                raise ValueError(
                    f"{file} gives no part to {missing:,} of the {count:,} "
                    f"{name + ' ' if name else ''}nodes, such as {first!r}"
                )
            owners.append(torch.tensor(db.arrays(f"SELECT {part} FROM {joined} ORDER BY node")[0]))
    return types.pack(owners)


def _columns(table: Table, typed: bool) -> list[int]:
    """Where the type (if any), the id and the part are: by name, or else in that order."""
    wanted: dict[str, tuple[str, ...]] = {"type": ("type", "nodetype")} if typed else {}
    wanted |= {"id": ("id", "node", "nodeid"), "part": ("part", "partition")}
    named = [table.conventional(names) for names in wanted.values()]
    free = [i for i in range(len(table.names)) if i not in named and not table.is_index(i)]
    if None in named and len(free) != named.count(None):
        raise ValueError(
            f"{table.title} has the columns {table.names}, but needs {', '.join(wanted)}"
        )
    return [free.pop(0) if column is None else column for column in named]
