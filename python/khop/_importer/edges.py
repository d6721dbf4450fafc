"""Edge tables: choosing their columns, and turning their rows into node numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from khop._graph import REVERSE_PREFIX, RelationKey
from khop._importer import values
from khop._importer.database import Database
from khop._importer.nodes import NodeType
from khop._importer.spec import EdgeSpec, Rules
from khop._importer.table import Table, log, normalised

SOURCES = (
    "source", "src", "from", "head", "subject", "sourceid", "srcid", "fromid", "fromnodeid",
    "sourcenode", "fromnode", "startid", "node1", "id1", "u",
)  # fmt: skip
TARGETS = (
    "target", "dst", "dest", "destination", "to", "tail", "object", "targetid", "dstid", "toid",
    "tonodeid", "targetnode", "tonode", "endid", "node2", "id2", "v",
)  # fmt: skip
_MOST_RELATIONS = 10_000


class Relation(NamedTuple):
    key: RelationKey
    pairs: torch.Tensor
    weight: torch.Tensor | None
    time: torch.Tensor | None
    undirected: bool
    reverse_of: RelationKey | None = None


def find_ends(table: Table, ends: list[int | None], others: list[int | None]) -> list[int]:
    """The source and the target, as given, by usual names or by order; then unused columns."""
    for end, names in enumerate((SOURCES, TARGETS)):
        if ends[end] is None:
            ends[end] = table.conventional(names, ends + others)
    free = table.free(ends + others)
    if len(free) < ends.count(None):
        raise ValueError(
            f"{table.title} needs a source and a target column, but has {table.names}; "
            "columns are separated by commas, semicolons, tabs, bars or spaces"
        )
    return [free.pop(0) if end is None else end for end in ends] + free


class EdgeTable:
    def __init__(self, db: Database, spec: EdgeSpec, rules: Rules) -> None:
        self.db, self.spec, self.rules = db, spec, rules
        self.table = table = Table(db, spec.file, "edge", spec.header, self._is_header)
        self.relation = table.find_optional(spec.relation)
        self.weight = table.find_optional(spec.weight)
        self.time = table.find_optional(spec.time)
        self.ends = self._choose_ends()
        self.shape = table.layout.shape if table.layout else None
        self.undirected = spec.undirected or bool(table.layout and table.layout.symmetric)
        if self.undirected and spec.source_type != spec.target_type:
            raise ValueError(
                f"{table.title} joins two node types, so it cannot be undirected; "
                "use reverse = true"
            )
        if self.shape and self.shape[0] != self.shape[1] and spec.source_type == spec.target_type:
            raise ValueError(
                f"{table.title} is a {self.shape[0]} by {self.shape[1]} matrix, so its rows and "
                "columns are different nodes; give them two node types in a `schema`"
            )
        table.load([*self.ends, self.relation, self.weight, self.time])
        guessed = spec.target is None and self.ends == (0, 1) and len(table.names) == 3
        if guessed and table.names[1] == "2" and self.weight is None and self.time is None:
            self._suggest_relation()
        self.times = None
        if self.time is not None:
            self.times = values.times(table, self.time, rules.time_format)
        self._weights = None if self.weight is None else self._checked_weights(self.weight)
        self._complete = self._check_complete()

    def _is_header(self, row: list[str]) -> bool:
        spec, cells = self.spec, set(map(normalised, row))
        asked = [spec.source, spec.target, spec.relation, spec.weight, spec.time]
        names = [name for name in map(str, filter(None, asked)) if not name.isdecimal()]
        if not cells.isdisjoint(map(normalised, names)):
            return sum(map(bool, row)) > 1
        return not (cells.isdisjoint(SOURCES) or cells.isdisjoint(TARGETS))

    def _choose_ends(self) -> tuple[int, int]:
        table = self.table
        ends = [table.find_optional(self.spec.source), table.find_optional(self.spec.target)]
        source, target, *free = find_ends(table, ends, [self.relation, self.weight, self.time])
        if source == target:
            raise ValueError(f"{table.title}: {table.names[source]!r} is both source and target")
        if self.spec.source is None or self.spec.target is None:
            unused = ", ".join(repr(table.names[i]) for i in free)
            log.info(
                f"{table.title}: edges run from column {table.names[source]!r} "
                f"to column {table.names[target]!r}" + f"; not used: {unused}" * bool(free)
            )
        return source, target

    def _suggest_relation(self) -> None:
        """Triples without a header would otherwise pass as edges that point at their relations."""
        table = self.table
        if not (table.count(f"c1 IN (SELECT c0 FROM {table.sql})") or values.is_numeric(table, 1)):
            log.warning(f"warning: if the rows of {table.title} are triples, pass `relation=2`")

    def _checked_weights(self, column: int) -> str:
        weights = values.numbers(self.table, column)
        remedy = "weights are chances of being sampled, so rescale them or leave out `weight`"
        self.table.refuse(f"{weights} < 0", [column], "a negative weight", remedy)
        return weights

    def _check_complete(self) -> str:
        """Returns the condition that a row has all its values."""
        columns = [c for c in (*self.ends, self.relation, self.weight, self.time) if c is not None]
        cells = [f"c{c}" for c in (*self.ends, self.relation) if c is not None]
        cells += filter(None, [self._weights, self.times and self.times.sql])
        complete = " AND ".join(f"{cell} IS NOT NULL" for cell in cells)
        if "incomplete" not in self.rules.drop:
            remedy = '`drop="incomplete"` leaves them out'
            self.table.refuse(f"NOT ({complete})", columns, "a missing value", remedy)
        self._note_dropped(self.table.count(f"NOT ({complete})"), "incomplete rows")
        return complete

    def _note_dropped(self, count: int, what: str) -> None:
        if count:
            log.info(f"{self.table.title}: {what} dropped: {count:,}")

    def offer_ids(self, types: dict[str, NodeType]) -> None:
        for end, name in enumerate((self.spec.source_type, self.spec.target_type)):
            extent = self.shape[end] if self.shape else None
            types[name].mention(self.table, self.ends[end], self._complete, extent)

    def relations(self, types: dict[str, NodeType], time_unit: str | None) -> Iterator[Relation]:
        """Edges keep the order of their rows; an undirected table's reverses come after them."""
        db, spec = self.db, self.spec
        numbered = self._numbered(types, time_unit)
        query = self._kept(numbered)
        order = "name, position"
        if self.undirected:
            query = (
                f"SELECT *, false AS flipped FROM ({query}) UNION ALL "
                f"SELECT position, t, s, name, weight, stamp, true FROM ({query}) WHERE s <> t"
            )
            order = "name, flipped, position"
        # Columns that the table lacks are constants, and are kept out of the sort.
        kept = ["s", "t"] + ["weight"] * bool(self._weights) + ["stamp"] * bool(self.times)
        if self.relation is None:
            order = order.removeprefix("name, ")
            sizes = [(spec.name, db.count(f"({query})"))]
        else:
            sizes = db.run(
                f"SELECT name, count(*) FROM ({query}) GROUP BY name ORDER BY name "
                f"LIMIT {_MOST_RELATIONS + 1}"
            )
            if len(sizes) > _MOST_RELATIONS:
                raise ValueError(
                    f"{self.table.title}: column {self.table.names[self.relation]!r} has more "
                    f"than {_MOST_RELATIONS:,} values, too many for a relation column"
                )
        ordered = db.create(f"SELECT {', '.join(kept)} FROM ({query}) ORDER BY {order}")
        db.run(f"DROP TABLE {numbered}")

        # With the sources once more below the targets, the last two rows are the reverse relation.
        rows = ["s", "t"] + ["s"] * spec.reverse
        ends = db.vector(ordered, rows, torch.int32).view(len(rows), sum(n for _, n in sizes))
        weight = db.vector(ordered, ["weight"], torch.float64) if self._weights else None
        time = db.vector(ordered, ["stamp"], torch.int64) if self.times else None
        db.run(f"DROP TABLE {ordered}")
        start = 0
        for name, size in sizes:
            part, start = slice(start, start + size), start + size
            key = (spec.source_type, name, spec.target_type)
            weights, times = (None if a is None else a[part] for a in (weight, time))
            yield Relation(key, ends[:2, part], weights, times, self.undirected)
            if spec.reverse:
                reverse = (key[2], REVERSE_PREFIX + name, key[0])
                yield Relation(reverse, ends[1:, part], weights, times, self.undirected, key)

    def _numbered(self, types: dict[str, NodeType], time_unit: str | None) -> str:
        """A table of the edges in no order, where a dangling end is NULL."""
        table, db = self.table, self.db
        source, target = types[self.spec.source_type], types[self.spec.target_type]
        name = "false" if self.relation is None else f"CAST(c{self.relation} AS VARCHAR)"
        stamp = self.times.in_unit(time_unit) if self.times and time_unit else "false"
        rows = (
            f"SELECT rowid AS position, {source.key(table, self.ends[0])} AS s, "
            f"{target.key(table, self.ends[1])} AS t, {name} AS name, "
            f"{self._weights or 'false'} AS weight, {stamp} AS stamp "
            f"FROM {table.sql} WHERE {self._complete}"
        )
        numbered = db.create(
            f"SELECT position, a.number AS s, b.number AS t, name, weight, stamp FROM ({rows}) e "
            f"LEFT JOIN {source.numbers} a ON e.s = a.id LEFT JOIN {target.numbers} b ON e.t = b.id"
        )
        [(count, row, end)] = db.run(
            f"SELECT count(*), min(position), arg_min(CAST(s IS NOT NULL AS INTEGER), position) "
            f"FROM {numbered} WHERE s IS NULL OR t IS NULL"
        )
        if count and "dangling" not in self.rules.drop:
            what = f"an id that is not among {(source, target)[end].origin}"
            remedy = '`drop="dangling"` leaves them out, and `add_nodes=True` adds their nodes'
            raise table.fault(count, row, [self.ends[end]], what, remedy)
        self._note_dropped(count, "dangling edges")
        db.run(f"DROP TABLE {table.sql}")
        return numbered

    def _kept(self, numbered: str) -> str:
        db = self.db
        query = f"SELECT * FROM {numbered} WHERE s IS NOT NULL AND t IS NOT NULL"
        if "self-loops" in self.rules.drop and self.spec.source_type == self.spec.target_type:
            self._note_dropped(db.count(f"{numbered} WHERE s = t"), "self-loops")
            query += " AND s <> t"
        if "repeated-edges" in self.rules.drop:
            before = db.count(f"({query})")
            pair = "least(s, t), greatest(s, t)" if self.undirected else "s, t"
            first = f"SELECT min(position) FROM ({query}) GROUP BY {pair}, name, stamp"
            query = f"SELECT * FROM {db.create(f'{query} AND position IN ({first})')}"
            self._note_dropped(before - db.count(f"({query})"), "repeated edges")
        return query
