"""Reads users' tables that name a dataset's nodes by their original ids: nodes, links, parts."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

from khop._base.arguments import as_list, as_plain, shown
from khop._data import Dataset, contents_of
from khop._graph import ByType
from khop._importer import values
from khop._importer.database import (
    Array,
    Database,
    literal,
    literals,
    plain_errors,
    scratch_database,
)
from khop._importer.ends import SOURCES, TARGETS, find_ends
from khop._importer.files import is_path
from khop._importer.layout import IsHeader
from khop._importer.nodes import IDS
from khop._importer.notes import note, warn
from khop._importer.table import Table, normalised
from khop._importer.times import Clock

_JOIN_BYTES = 1 << 30  # DuckDB spills what does not fit
RELATIONS = ("relation", "rel", "predicate", "type")
TIMES = ("time", "timestamp", "date", "datetime", "ts", "t")
_NOT_TIMES = ("label", "rating", "score", "weight", "sign", "y")


@contextlib.contextmanager
def opened(source: object, role: str, is_header: IsHeader) -> Iterator[Table]:
    with (
        tempfile.TemporaryDirectory() as folder,
        scratch_database(Path(folder), _JOIN_BYTES) as db,
        plain_errors(f"the {role}"),
    ):
        yield Table(db, source, role, None, is_header)


def _known_nodes(db: Database, ids: Array) -> str:
    """A table of `node` and `id`."""
    frame = db.register({"node": np.arange(len(ids)), "id": ids})
    return db.create(f"SELECT node, CAST(id AS VARCHAR) AS id FROM {frame}")


def _refuse_unknown(table: Table, nodes: str, key: str, example: list[int], rows: str) -> None:
    absent = f"{rows} AND NOT EXISTS (SELECT 1 FROM {nodes} WHERE id = {key})"
    table.refuse(absent, example, "an id that is not in the dataset", "use the imported ids")


def node_numbers(
    table: Table, column: int, ids: Array, example: list[int], may_lack: bool, rows: str = "true"
) -> torch.Tensor:
    """The node that each of the table's `rows` names. If it `may_lack` one, that is -1."""
    key, nodes = values.id_text(table, column), _known_nodes(table.db, ids)
    if not may_lack:
        _refuse_unknown(table, nodes, key, example, rows)
    joined = f"{table.sql} LEFT JOIN {nodes} ON id = {key} WHERE {rows}"
    query = f"SELECT coalesce(node, -1) FROM {joined} ORDER BY {table.sql}.rowid"
    return torch.tensor(table.db.arrays(query)[0], dtype=torch.int64)


def _without_unknown(table: Table, rows: torch.Tensor) -> torch.Tensor:
    known = (rows >= 0).all(dim=0)
    if unknown := len(known) - int(known.sum()):
        warn(
            f"{table.title}: {unknown:,} rows name a node that the dataset lacks, and are left out"
        )
    return rows[:, known]


def read_nodes(source: object, ids: Array, id_name: str) -> torch.Tensor:
    """Node numbers, from a list of ids or from a table's column of them."""
    if not (is_path(source) or hasattr(source, "columns") or isinstance(source, dict)):
        items = as_list(as_plain(source, "`nodes`"), "`nodes`", "ids, or be a table")
        if not set(map(type, items)) <= {int, str, np.int64, np.str_}:
            raise TypeError("`nodes` must list ids, which are integers or text")
        source = {id_name: np.array(items, dtype=str).astype(object)}
    names = (normalised(id_name), *IDS, *SOURCES[:2])
    with opened(source, "nodes", lambda row: any(normalised(c) in names for c in row)) as table:
        column = table.conventional(names)
        column = (table.free([]) or [0])[0] if column is None else column
        if left := [table.names[i] for i in table.free([column])]:
            note(
                f"{table.title}: ids are in {shown([table.names[column]])}; not used: {shown(left)}"
            )
        table.load([column])
        if not table.count():
            raise ValueError("`nodes` names no node")
        return node_numbers(table, column, ids, [column], may_lack=False)


def _has_ends(row: list[str]) -> bool:
    return any(normalised(cell) in SOURCES for cell in row)


def read_pairs(
    source: object, ids: list[Array], clock: Clock | None, skips_unknown: bool = False
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Node numbers of shape [2, n], in the table's order. With `clock`, also its times, if any.

    Columns are found by their usual names, or else taken as source, target and time.
    """
    with opened(source, "pairs", _has_ends) as table:
        time = table.conventional(TIMES)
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
        sides = zip(ends, ids, strict=True)
        pairs = torch.stack([node_numbers(table, *side, ends, skips_unknown) for side in sides])
        if time is None or clock is None:
            return _without_unknown(table, pairs), None
        query = f"SELECT {clock.read(table, time)} FROM {table.sql} ORDER BY rowid"
        return pairs, torch.tensor(table.db.arrays(query)[0])


def read_triples(
    source: object,
    ids: dict[int, Array],
    relations: dict[str, tuple[int, int]],
    with_targets: bool,
    skips_unknown: bool,
) -> torch.Tensor:
    """Rows of sources, of places in `relations`, and if wanted of targets.

    `relations` has the types at each one's ends, and `ids` those types' ids. Columns are found by
    their usual names, or else taken in this order.
    """
    roles = {"source": SOURCES, "relation": RELATIONS} | (
        {"target": TARGETS} if with_targets else {}
    )
    with opened(source, "triples", _has_ends) as table:
        columns = _columns(table, roles, may_have_more=True)
        table.load(columns)
        names = np.array(list(relations), dtype=object)
        name = values.id_text(table, columns[1])
        known = _known_nodes(table.db, names)
        absent = f"NOT EXISTS (SELECT 1 FROM {known} WHERE id = {name})"
        table.refuse(absent, columns, "an unknown relation", f"the run has {shown(names)}")
        found = torch.empty(len(columns), table.count(), dtype=torch.int64)
        found[1] = node_numbers(table, columns[1], names, columns, may_lack=False)
        for end, column in enumerate(columns[0::2]):
            types = torch.tensor([ends[end] for ends in relations.values()])
            for t in types.unique().tolist():
                own = f"{name} IN ({literals(names[(types == t).numpy()].tolist())})"
                numbers = node_numbers(table, column, ids[t], columns, skips_unknown, own)
                found[2 * end, types[found[1]] == t] = numbers
        return _without_unknown(table, found)


def read_assignment(file: str, data: Dataset, parts: int) -> ByType[torch.Tensor]:
    """Each node's part, from a table that names every node once by its original id."""
    held, owners = contents_of(data), []
    types = held.schema.types
    with opened(file, "assignment", lambda row: row[-1].lower().startswith("part")) as table:
        wanted: dict[str, tuple[str, ...]] = {"type": ("type", "nodetype")} if types.typed else {}
        wanted |= {"id": ("id", "node", "nodeid"), "part": ("part", "partition")}
        columns = _columns(table, wanted, may_have_more=False)
        table.load(columns)
        key = values.id_text(table, columns[-2])
        part = values.index(table, columns[-1], parts, "part", columns)
        kind = values.id_text(table, columns[0]) if types.typed else literal(types.keys[0])
        unknown = f"NOT coalesce({kind} IN ({literals(types.keys)}), false)"
        remedy = f"the dataset has {', '.join(types.keys[:10])}"
        table.refuse(unknown, columns, "an unknown node type", remedy)
        firsts = f"SELECT min(rowid) FROM {table.sql} GROUP BY {kind}, {key}"
        table.refuse(f"rowid NOT IN ({firsts})", columns, "a repeated id", "name each node once")

        for t, (name, count) in enumerate(zip(types.keys, held.structure.node_counts, strict=True)):
            own, nodes = f"{kind} = {literal(name)}", _known_nodes(table.db, held.original_ids(t))
            _refuse_unknown(table, nodes, key, columns, own)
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


def _columns(table: Table, wanted: Mapping[str, tuple[str, ...]], may_have_more: bool) -> list[int]:
    """Where some columns are: by their usual names, or else in the order of `wanted`."""
    named = [table.conventional(names) for names in wanted.values()]
    free, missing = table.free(named), named.count(None)
    if len(free) < missing or (0 < missing < len(free) and not may_have_more):
        needed = ", ".join(wanted)
        raise ValueError(f"{table.title} has the columns {shown(table.names)}, but needs {needed}")
    return [free.pop(0) if column is None else column for column in named]
