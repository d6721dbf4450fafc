"""Reads users' tables that name a dataset's nodes by their original ids: pairs, and parts."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from khop._base.arguments import shown
from khop._data import Dataset, contents_of
from khop._graph import ByType
from khop._importer import values
from khop._importer.database import Array, literal, literals, plain_errors, scratch_database
from khop._importer.ends import SOURCES, find_ends
from khop._importer.layout import IsHeader
from khop._importer.notes import note, warn
from khop._importer.table import Table, normalised
from khop._importer.times import Clock

_JOIN_BYTES = 1 << 30  # DuckDB spills what does not fit
_TIMES = ("time", "timestamp", "date", "datetime", "ts", "t")
_NOT_TIMES = ("label", "rating", "score", "weight", "sign", "y")


@contextlib.contextmanager
def _opened(source: object, role: str, is_header: IsHeader) -> Iterator[Table]:
    with (
        tempfile.TemporaryDirectory() as folder,
        scratch_database(Path(folder), _JOIN_BYTES) as db,
        plain_errors(f"the {role}"),
    ):
        yield Table(db, source, role, None, is_header)


def _known_nodes(ids: Array, table: Table, key: str, example: list[int], rows: str = "true") -> str:
    """A table of `node` and `id`. Refuses any of the user's `rows` whose `key` is not an id."""
    frame = table.db.register({"node": np.arange(len(ids)), "id": ids})
    nodes = table.db.create(f"SELECT node, CAST(id AS VARCHAR) AS id FROM {frame}")
    absent = f"{rows} AND NOT EXISTS (SELECT 1 FROM {nodes} WHERE id = {key})"
    table.refuse(absent, example, "an id that is not in the dataset", "use the imported ids")
    return nodes


def read_pairs(
    source: object, ids: list[Array], clock: Clock | None
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Node numbers of shape [2, n], in the table's order. With `clock`, also its times, if any.

    Columns are found by their usual names, or else taken as source, target and time.
    """
    with _opened(source, "pairs", lambda row: any(normalised(c) in SOURCES for c in row)) as table:
        time = table.conventional(_TIMES)
        found = find_ends(table, [None, None], [time])
        ends, unused = found[:2], found[2:]
        if time is None and unused and table.conventional(SOURCES) is None:
            name = table.names[unused[0]]
            time = None if normalised(name) in _NOT_TIMES else unused[0]
            if clock and time is not None and not name.isdecimal():
                warn(f"{table.title}: {shown([name])} is read as the time; if it is none, drop it")
        time = time if clock else None
        if left := [table.names[i] for i in table.free([*ends, time])]:
            note(f"{table.title}: not used: {shown(left)}")
        table.load([*ends, time])
        pairs = []
        for column, known in zip(ends, ids, strict=True):
            key = values.id_text(table, column)
            joined = f"{table.sql} JOIN {_known_nodes(known, table, key, ends)} ON id = {key}"
            query = f"SELECT node FROM {joined} ORDER BY {table.sql}.rowid"
            pairs.append(torch.tensor(table.db.arrays(query)[0]))
        if time is None or clock is None:
            return torch.stack(pairs), None
        query = f"SELECT {clock.read(table, time)} FROM {table.sql} ORDER BY rowid"
        return torch.stack(pairs), torch.tensor(table.db.arrays(query)[0])


def read_assignment(file: str, data: Dataset, parts: int) -> ByType[torch.Tensor]:
    """Each node's part, from a table that names every node once by its original id."""
    held, owners = contents_of(data), []
    types = held.schema.types
    with _opened(file, "assignment", lambda row: row[-1].lower().startswith("part")) as table:
        columns = _assignment_columns(table, types.typed)
        table.load(columns)
        key = values.id_text(table, columns[-2])
        part = values.index(table, columns[-1], parts, "part", columns)
        kind = values.id_text(table, columns[0]) if types.typed else literal(types.keys[0])
        unknown = f"NOT coalesce({kind} IN ({literals(types.keys)}), false)"
        remedy = f"the dataset has {', '.join(types.keys[:10])}"
        table.refuse(unknown, columns, "an unknown node type", remedy)
        firsts = f"SELECT min(rowid) FROM {table.sql} GROUP BY {kind}, {key}"
        table.refuse(f"rowid NOT IN ({firsts})", columns, "a repeated id", "name each node once")

        for name, ids, count in zip(types.keys, held.ids, held.structure.node_counts, strict=True):
            own, known = f"{kind} = {literal(name)}", np.arange(count) if ids is None else ids.array
            nodes = _known_nodes(known, table, key, columns, own)
            joined = f"{nodes} LEFT JOIN {table.sql} ON id = {key} AND {own}"
            query = f"SELECT count(*), arg_min(id, node) FROM {joined} WHERE {part} IS NULL"
            [(missing, first)] = table.db.run(query)
            if missing:
                raise ValueError(
                    f"{file} gives no part to {missing:,} of the {count:,} "
                    f"{name + ' ' if name else ''}nodes, such as {first!r}"
                )
            [found] = table.db.arrays(f"SELECT {part} FROM {joined} ORDER BY node")
            owners.append(torch.tensor(found))
    return types.pack(owners)


def _assignment_columns(table: Table, typed: bool) -> list[int]:
    """Where the type (if any), the id and the part are: by name, or else in that order."""
    wanted: dict[str, tuple[str, ...]] = {"type": ("type", "nodetype")} if typed else {}
    wanted |= {"id": ("id", "node", "nodeid"), "part": ("part", "partition")}
    named = [table.conventional(names) for names in wanted.values()]
    free = table.free(named)
    if None in named and len(free) != named.count(None):
        needed = ", ".join(wanted)
        raise ValueError(f"{table.title} has the columns {shown(table.names)}, but needs {needed}")
    return [free.pop(0) if column is None else column for column in named]
