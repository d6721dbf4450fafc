"""From tables of nodes and edges to an increment. It checks everything, and changes nothing."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from msgspec import UNSET

from khop._base.arguments import shown
from khop._data import (
    EDGE_Y,
    NEVER,
    Contents,
    IdArray,
    ImportedTable,
    Increment,
    NewEdges,
    NewNodes,
    import_record,
)
from khop._graph import REVERSE_PREFIX, Edges
from khop._importer import ends, values
from khop._importer.appending.columns import Encoder, Record
from khop._importer.appending.index import IdIndex
from khop._importer.appending.routing import RELATION, TYPE, Router
from khop._importer.database import Database
from khop._importer.lookup import TIMES
from khop._importer.nodes import IDS
from khop._importer.notes import note, warn
from khop._importer.relational import stamps
from khop._importer.relational.plan import in_order_of_times
from khop._importer.relational.rows import key_text
from khop._importer.table import Table
from khop._importer.times import Clock


class Reading:
    """`index` gives a node type's ids, and `clock` is None for a dataset without times."""

    def __init__(
        self, db: Database, data: Contents, index: Callable[[int], IdIndex], clock: Clock | None
    ) -> None:
        self._data, self._index, self._clock = data, index, clock
        self._router, self._record = Router(db, data), import_record(data.metadata)
        self._metadata, self._counts = copy.deepcopy(data.metadata), data.structure.node_counts
        self._nodes: dict[int, list[NewNodes]] = defaultdict(list)
        self._edges: dict[int, list[NewEdges]] = defaultdict(list)
        self._new_ids: dict[int, IdIndex] = {}

    def increment(self, nodes: Sequence[object], edges: Sequence[object]) -> Increment:
        tables = [
            found for source in nodes for found in self._router.nodes(source) if found[1].count()
        ]
        encoders = [(t, self._encoder(table)) for t, table in tables]
        ids = [self._new_nodes(t, encoder) for t, encoder in encoders]
        described = {n: own.table for n, own in self._record.nodes.items() if own.table}
        order = in_order_of_times(described) or self._data.schema.types.keys
        pieces = zip(encoders, ids, strict=True)
        for (t, encoder), (keys, first) in sorted(
            pieces, key=lambda p: order.index(self._data.schema.types.keys[p[0][0]])
        ):
            self._read_nodes(t, encoder, keys, first)
        for source in edges:
            for r, table in self._router.edges(source):
                if table.count():
                    self._read_edges(r, self._encoder(table))
        return Increment(
            {t: _joined_nodes(own) for t, own in self._nodes.items() if own},
            {r: _joined_edges(own) for r, own in self._edges.items() if own},
            self._metadata,
        )

    def _encoder(self, table: Table) -> Encoder:
        record = self._record
        has_filled = any(feature.fill is not UNSET for feature in record.features())
        encoder = Encoder(table, record.time_format, record.fill_missing or has_filled)
        encoder.used += [table.find(name) for name in (TYPE, RELATION) if name in table.names]
        return encoder

    def _keys(self, t: int, table: Table, columns: list[int], rows: str = "true") -> IdArray:
        """The ids in some rows, as the dataset holds that type's."""
        cell = key_text(columns) if len(columns) > 1 else values.id_text(table, columns[0])
        table.refuse(f"{rows} AND {cell} IS NULL", columns, "no id", "give every row one")
        if self._index(t).has_integers:
            cell = values.id_integer(table, columns[0])
            remedy = "the dataset's ids are whole numbers"
            table.refuse(f"{rows} AND {cell} IS NULL", columns, "another kind of id", remedy)
        return table.db.arrays(f"SELECT {cell} FROM {table.sql} WHERE {rows}")[0]

    def _find(self, t: int, keys: IdArray) -> IdArray:
        found = self._index(t).find(keys)
        if t in self._new_ids:
            later = self._new_ids[t].find(keys)
            found = np.where(later >= 0, later + self._counts[t], found)
        return found

    def _next_node(self, t: int) -> int:
        return self._counts[t] + len(self._new_ids.get(t, ()))

    def _enrol(self, t: int, keys: IdArray, title: str) -> None:
        first = self._next_node(t)
        if self._data.ids[t] is None and not np.array_equal(
            keys, np.arange(first, first + len(keys))
        ):
            raise ValueError(
                f"{title}: those nodes go by number, so the new ids must count from {first}"
            )
        self._new_ids.setdefault(t, IdIndex(keys[:0])).add(keys)

    def _new_nodes(self, t: int, encoder: Encoder) -> tuple[IdArray, int]:
        """Their ids, and the first one's number."""
        table, own = encoder.table, self._record.of_type(self._data.schema.types.keys[t])
        first = self._next_node(t)
        if own.table and not own.table.key:
            keys = np.arange(first, first + table.count())
        else:
            if own.table:
                columns = [*map(encoder.needed, own.table.key)]
            else:
                columns = [encoder.needed(own.id, *IDS, "1" if table.names[0] == "1" else None)]
            keys = self._keys(t, table, columns)
            is_repeat = self._find(t, keys) >= 0
            is_repeat[np.setdiff1d(np.arange(len(keys)), np.unique(keys, return_index=True)[1])] = (
                True
            )
            if len(rows := np.flatnonzero(is_repeat)):
                what, remedy = "the id of an earlier node", "an append only adds rows"
                raise table.fault(len(rows), int(rows[0]), columns, what, remedy)
        self._enrol(t, keys, table.title)
        return keys, first

    def _read_nodes(self, t: int, encoder: Encoder, keys: IdArray, first: int) -> None:
        name, time = self._data.schema.types.keys[t], None
        own = self._record.of_type(name)
        if own.table:
            encoder.time_format = own.table.time_format
            time = self._read_keys(t, encoder, own.table, first)
        elif "times" in self._data.structure.node_arrays[t]:
            time = self._times(encoder, encoder.needed(own.time, *TIMES))
        record = self._metadata.get("import", {}).get("nodes", {}).get(name, {})
        self._nodes[t].append(NewNodes(keys, time, encoder.columns(self._data.nodes[t], record)))
        _note_unused(encoder)

    def _times(self, encoder: Encoder, column: int) -> torch.Tensor:
        assert self._clock is not None
        stamp = self._clock.read(encoder.table, column, encoder.time_format)
        return encoder.table.db.vector(encoder.table.sql, [stamp], torch.int64)

    def _read_keys(
        self, t: int, encoder: Encoder, described: ImportedTable, first: int
    ) -> torch.Tensor | None:
        """Adds the edges of a database's rows, and returns their times."""
        table, schema, given = encoder.table, self._data.schema, []
        for key in described.foreign_keys:
            u, columns = schema.types.keys.index(key.table), [*map(encoder.needed, key.columns)]
            if key.references:
                raise ValueError(
                    f"{table.title}: {shown(key.columns)} points at values that the dataset does "
                    "not keep; import again"
                )
            has_key = f"{key_text(columns)} IS NOT NULL"
            [rows] = table.db.arrays(f"SELECT rowid FROM {table.sql} WHERE {has_key}")
            parents = self._find(u, self._keys(u, table, columns, has_key))
            if len(lost := rows[parents < 0]):
                what, remedy = (
                    f"a key that {key.table!r:.60} lacks",
                    "append that row first, or with these",
                )
                raise table.fault(len(lost), int(lost[0]), columns, what, remedy)
            pairs, name = torch.from_numpy(np.stack([rows + first, parents])), schema.types.keys[t]
            for relation, own in (
                ((name, key.name, key.table), pairs),
                ((key.table, REVERSE_PREFIX + key.name, name), pairs.flip(0)),
            ):
                self._edges[schema.relations.keys.index(relation)] += [
                    NewEdges(Edges(own, None, None), {})
                ] * bool(len(rows))
            if key.gives_time:
                given.append(torch.full([table.count()], NEVER))
                given[-1][pairs[0] - first] = self._node_times(u, pairs[1])
        if self._clock is None or not (given or described.time):
            return None
        times = torch.stack(given).amax(0) if given else torch.full([table.count()], NEVER)
        encoder.used += [encoder.needed(n) for n in (described.time, described.time_of_day) if n]
        if own_times := stamps.own_times(table, described, None):
            stamp = f"coalesce({self._clock.fitted(own_times)}, {NEVER})"
            own_stamps = table.db.vector(table.sql, [stamp], torch.int64)
            times = own_stamps.where(own_stamps != NEVER, times)
        if count := int((times == NEVER).sum()):
            warn(f"{table.title}: {count:,} rows have no time, so no example sees them")
        return times

    def _node_times(self, t: int, nodes: torch.Tensor) -> torch.Tensor:
        times, is_new = torch.empty_like(nodes), nodes >= self._counts[t]
        times[~is_new] = self._data.structure.node_arrays[t]["times"][nodes[~is_new]]
        if is_new.any():
            later = torch.cat([own.time for own in self._nodes[t] if own.time is not None])
            times[is_new] = later[nodes[is_new] - self._counts[t]]
        return times

    def _read_edges(self, r: int, encoder: Encoder) -> None:
        table, schema, graph = encoder.table, self._data.schema, self._data.structure
        key = schema.relations.keys[r]
        own, weight, time = self._record.of_relation(key), None, None
        encoder.used += [c for c in [self._router.relation_column(table)] if c is not None]
        named = [encoder.optional(own.columns.get(role)) for role in ("source", "target")]
        usual = {"weight": ["weight"], "time": [*TIMES]}
        found = {
            role: encoder.optional(own.columns.get(role), *names)
            for role, names in usual.items()
            if graph.has(f"{role}s", r)
        }
        source, target, *free = ends.find_ends(
            table, named, [c for c in encoder.used if c not in named]
        )
        encoder.used += [source, target]
        for role in (role for role, column in found.items() if column is None):
            is_plain = len(free) == 1 and not own.columns and table.names[free[0]].isdecimal()
            found[role] = encoder.needed(
                table.names[free.pop()] if is_plain else own.columns.get(role, role)
            )
        if (column := found.get("weight")) is not None:
            cell = values.numbers(table, column)
            table.refuse(
                f"NOT coalesce({cell} >= 0, false)",
                [column],
                "a missing or negative weight",
                "weights are chances of being sampled",
            )
            weight = table.db.vector(table.sql, [cell], torch.float64)
        if (column := found.get("time")) is not None:
            time = self._times(encoder, column)
        pairs = self._pairs(table, schema.endpoints[r], (source, target))
        records = self._metadata.get("import", {}).get("relations", [])
        record: Record = next((one for one in records if tuple(one["key"]) == key), {})
        new = NewEdges(Edges(pairs, weight, time), encoder.columns(self._data.edges[r], record))
        self._edges[r].append(new)
        back = NewEdges(new.edges._replace(pairs=pairs.flip(0)), new.columns)
        if own.undirected:
            kept = (pairs[0] != pairs[1]).nonzero()[:, 0]
            self._edges[r].append(
                NewEdges(
                    back.edges.select(kept), {n: rows[kept] for n, rows in new.columns.items()}
                )
            )
        for other, reverse in self._reverses(r):
            self._edges[other].append(
                back._replace(columns={n: v for n, v in new.columns.items() if n != EDGE_Y})
            )
            reverse |= {"features": record["features"]} if "features" in record else {}
        _note_unused(encoder)

    def _reverses(self, r: int) -> list[tuple[int, Record]]:
        keys, records = (
            self._data.schema.relations.keys,
            self._metadata.get("import", {}).get("relations", []),
        )
        return [
            (keys.index(tuple(own["key"])), own)
            for own in records
            if tuple(own.get("reverse_of") or ()) == keys[r]
        ]

    def _pairs(
        self, table: Table, types: tuple[int, int], columns: tuple[int, int]
    ) -> torch.Tensor:
        """An unknown id is a new node, if its type has no columns and no times."""
        keys = [self._keys(t, table, [column]) for t, column in zip(types, columns, strict=True)]
        for t in dict.fromkeys(types):
            unknown = [
                own[self._find(t, own) < 0] for u, own in zip(types, keys, strict=True) if u == t
            ]
            is_bare = not (self._data.nodes[t] or self._data.structure.node_arrays[t])
            if is_bare and len(new := np.unique(np.concatenate(unknown))):
                self._enrol(t, new, table.title)
                self._nodes[t].append(NewNodes(new, None, {}))
        pairs = np.stack([self._find(t, own) for t, own in zip(types, keys, strict=True)])
        for nodes, column in zip(pairs, columns, strict=True):
            if len(lost := np.flatnonzero(nodes < 0)):
                what, remedy = "an id that is not in the dataset", "add its node with `nodes`"
                raise table.fault(len(lost), int(lost[0]), [column], what, remedy)
        return torch.from_numpy(pairs)


def _note_unused(encoder: Encoder) -> None:
    if unused := [encoder.table.names[i] for i in encoder.table.free(encoder.used)]:
        note(f"{encoder.table.title}: not used: {shown(unused)}")


def _cat(pieces: Sequence[torch.Tensor | None], dim: int = 0) -> torch.Tensor | None:
    return None if pieces[0] is None else torch.cat([p for p in pieces if p is not None], dim)


def _joined(columns: Sequence[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    return {name: torch.cat([own[name] for own in columns]) for name in columns[0]}


def _joined_nodes(pieces: list[NewNodes]) -> NewNodes:
    ids, times, columns = zip(*pieces, strict=True)
    return NewNodes(np.concatenate(ids), _cat(times), _joined(columns))


def _joined_edges(pieces: list[NewEdges]) -> NewEdges:
    pairs, weights, times = zip(*(own.edges for own in pieces), strict=True)
    edges = Edges(torch.cat(pairs, dim=1), _cat(weights), _cat(times))
    return NewEdges(edges, _joined([own.columns for own in pieces]))
