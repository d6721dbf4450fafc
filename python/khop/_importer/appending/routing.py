"""Tells which node type or relation some rows are about, and which of their columns is which."""

import copy
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from khop._base.arguments import shown
from khop._data import Contents, import_record
from khop._importer import ends
from khop._importer.database import Array, Database, literal
from khop._importer.files import is_path
from khop._importer.lookup import RELATIONS
from khop._importer.nodes import IDS
from khop._importer.relational.rows import load_tidily
from khop._importer.table import Table, normalised, role_in

TYPE, RELATION = "_type", "_relation"  # columns that say it, where the others do not
_MOST_FRAMES = 100


def frames_of(rows: object, name: str) -> list[dict[str, Array]]:
    """JSON objects as tables: one for each run of rows with the same keys."""
    if not (isinstance(rows, list) and all(isinstance(row, dict) and row for row in rows)):
        raise TypeError(f"{name} must be a list with an object for each row")
    frames: dict[frozenset[str], list[dict[str, object]]] = defaultdict(list)
    for row in rows:
        frames[frozenset(row)].append(row)
    if len(frames) > _MOST_FRAMES:
        raise ValueError(
            f"{name} has over {_MOST_FRAMES} different sets of keys; write null for a gap"
        )
    return [
        {key: _cells([row[key] for row in own], key) for key in own[0]} for own in frames.values()
    ]


def _cells(values: list[object], key: str) -> Array:
    kinds = set(map(type, values))
    if dict in kinds:
        raise TypeError(f"{key!r:.60} holds an object, but a cell is a number, text or a list")
    if list in kinds and all(isinstance(v, list) and {str} >= set(map(type, v)) for v in values):
        return np.fromiter(values, object, len(values))
    texts = (v if isinstance(v, str) else "" if v is None else json.dumps(v) for v in values)
    return np.fromiter(texts, object, len(values))


class Router:
    def __init__(self, db: Database, data: Contents) -> None:
        self._db, self._schema, self._record = db, data.schema, import_record(data.metadata)
        self._is_database = any(own.table for own in self._record.nodes.values())
        self._node_columns = {}
        for t, name in enumerate(self._schema.types.keys):
            own = self._record.of_type(name)
            names = [
                *own.id.split("|"),
                own.time,
                own.label.column,
                *(f.column for f in own.features),
            ]
            if own.table:
                names += [
                    own.table.time,
                    *(c for key in own.table.foreign_keys for c in key.columns),
                ]
            self._node_columns[t] = [name for name in names if name]
        relations = map(self._record.of_relation, self._schema.relations.keys)
        self._relations = {r: own for r, own in enumerate(relations) if own.reverse_of is None}

    def nodes(self, source: object) -> Iterator[tuple[int, Table]]:
        known = [name for names in self._node_columns.values() for name in names]
        table = self._opened(source, "node", [*known, *IDS, TYPE])
        names = {name: t for t, name in enumerate(self._schema.types.keys)}
        if TYPE in table.names:
            return _split(table, table.find(TYPE), names, "node type")
        return iter([(_likeliest(table, source, names, self._node_columns, TYPE), table)])

    def edges(self, source: object) -> Iterator[tuple[int, Table]]:
        if self._is_database:
            raise ValueError("a database's edges come from its rows' keys, so pass rows as `nodes`")
        columns = {
            r: [
                *own.columns.values(),
                own.label.column,
                *(f.column for f in own.features if f.column),
            ]
            for r, own in self._relations.items()
        }
        known = [name for names in columns.values() for name in names]
        table = self._opened(source, "edge", [*known, *ends.SOURCES, *ends.TARGETS])
        keys = [own.key for own in self._relations.values()]
        names = {",".join(own.key): r for r, own in self._relations.items()}
        shorts = [key[1] for key in keys]
        names |= {
            own.key[1]: r for r, own in self._relations.items() if shorts.count(own.key[1]) == 1
        }
        if self._schema.typed and (column := self.relation_column(table)) is not None:
            return _split(table, column, names, "relation")
        return iter([(_likeliest(table, source, names, columns, RELATION), table)])

    def relation_column(self, table: Table) -> int | None:
        recorded = [own.columns.get("relation") for own in self._relations.values()]
        for name in dict.fromkeys(filter(None, [RELATION, *recorded])):
            if table.has(name):
                return table.find(name)
        is_open = any(recorded) or not any(own.columns for own in self._relations.values())
        return table.conventional(RELATIONS) if is_open and self._schema.typed else None

    def _opened(self, source: object, role: str, known: Sequence[str]) -> Table:
        names = {normalised(name) for name in known if not name.isdecimal()}
        table = Table(
            self._db, source, role, None, lambda row: not names.isdisjoint(map(role_in, row))
        )
        if self._is_database:
            load_tidily(table, table.columns)
        else:
            table.load(table.columns)
        return table


def _split(
    table: Table, column: int, names: Mapping[str, int], noun: str
) -> Iterator[tuple[int, Table]]:
    cell = f"CAST(c{column} AS VARCHAR)"
    for (name,) in table.db.run(
        f"SELECT DISTINCT {cell} FROM {table.sql} ORDER BY 1 LIMIT {len(names) + 1}"
    ):
        if name not in names:
            raise ValueError(
                f"{table.title}: the dataset has no {noun} {name!r:.60}, only {shown(names)}"
            )
        part = copy.copy(table)
        part.sql = table.db.create(f"SELECT * FROM {table.sql} WHERE {cell} = {literal(name)}")
        yield names[name], part


def _likeliest(
    table: Table,
    source: object,
    names: Mapping[str, int],
    columns: Mapping[int, list[str]],
    marker: str,
) -> int:
    """By the file's name, or else by the most columns in common."""
    stem = Path(source).name.split(".")[0] if is_path(source) else None
    if stem is not None and stem in names:
        return names[stem]
    shared = {owner: sum(map(table.has, set(own))) for owner, own in columns.items()}
    best = [owner for owner, count in shared.items() if count == max(shared.values())]
    if len(best) > 1:
        choices = shown(name for name, owner in names.items() if owner in best)
        raise ValueError(
            f"{table.title} could be any of {choices}; say which in a column {marker!r}"
        )
    return best[0]
