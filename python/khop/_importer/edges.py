"""Edge tables: choosing their columns, and turning their rows into node numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from khop._base.arguments import shown
from khop._data import EDGE_Y
from khop._graph import REVERSE_PREFIX, RelationKey
from khop._importer import ends, values
from khop._importer.columns import edge_columns
from khop._importer.database import SLICE_VALUES, Database
from khop._importer.features import named_columns
from khop._importer.nodes import NodeType
from khop._importer.notes import note, warn
from khop._importer.numbers import Record
from khop._importer.spec import EdgeSpec, Rules, without_kind
from khop._importer.table import Table, normalised, role_in
from khop._importer.times import times_of

ROLES = ("source", "target", "relation", "weight", "time")
_MOST_RELATIONS = 10_000


class Relation(NamedTuple):
    key: RelationKey
    pairs: torch.Tensor
    weight: torch.Tensor | None
    time: torch.Tensor | None
    undirected: bool
    reverse_of: RelationKey | None
    columns: dict[str, torch.Tensor]
    record: Record  # what the columns mean


class EdgeTable:
    def __init__(self, db: Database, spec: EdgeSpec, rules: Rules) -> None:
        self.db, self.spec, self.rules = db, spec, rules
        self.table = table = Table(db, spec.file, "edge", spec.header, self._is_header)
        self.relation = table.find_optional(spec.relation)
        self.weight = table.find_optional(spec.weight)
        self.time = table.find_optional(spec.time)
        self.ends, unused = self._choose_ends()
        self.ids = table.layout.ids if table.layout else None
        shape = [*map(len, self.ids or ())]
        self.undirected = spec.undirected or bool(table.layout and table.layout.symmetric)
        if self.undirected and spec.source_type != spec.target_type:
            raise ValueError(
                f"{table.title} joins two node types, so it cannot be undirected; "
                "use reverse = true"
            )
        if len(set(shape)) > 1 and spec.source_type == spec.target_type:
            raise ValueError(
                f"{table.title} is a {shape[0]} by {shape[1]} matrix, so its rows and "
                "columns are different nodes; give them two node types in a `schema`"
            )
        self._load(unused)
        self._columns, self._record = edge_columns(table, spec, rules)
        roles = dict(zip(ROLES, (*self.ends, self.relation, self.weight, self.time), strict=True))
        self._record["columns"] = {
            role: table.names[i] for role, i in roles.items() if i is not None
        }
        self.times = None
        if self.time is not None:
            self.times = times_of(table, self.time, rules.time_format)
        self._weights = None if self.weight is None else self._checked_weights(self.weight)
        self._complete = self._check_complete()

    def _is_header(self, row: list[str]) -> bool:
        spec, cells = self.spec, set(map(normalised, row))
        asked = [spec.source, spec.target, spec.relation, spec.weight, spec.time, spec.label]
        asked += spec.feature_columns or ()
        asked += [without_kind(str(name))[0] for name in spec.feature_columns or ()]
        names = [name for name in map(str, filter(None, asked)) if not name.isdecimal()]
        if not cells.isdisjoint(map(normalised, names)):
            return sum(map(bool, row)) > 1
        if sum(cell.lower().endswith("_id") for cell in row) > 1:
            return True
        roles = set(map(role_in, row))
        return not (roles.isdisjoint(ends.SOURCES) or roles.isdisjoint(ends.TARGETS))

    def _choose_ends(self) -> tuple[tuple[int, int], list[int]]:
        table, others = self.table, [self.relation, self.weight, self.time]
        others += [table.find_optional(self.spec.label)]
        others += named_columns(table, self.spec.feature_columns or ())[0]
        given = [table.find_optional(self.spec.source), table.find_optional(self.spec.target)]
        source, target, *free = ends.find_ends(table, given, others)
        if source == target:
            raise ValueError(f"{table.title}: {table.names[source]!r} is both source and target")
        first, second = (shown([table.names[end]]) for end in (source, target))
        said = [f"edges run from column {first} to column {second}"] * (None in given)
        said += [f"not used: {shown(table.names[i] for i in free)}"] * bool(free)
        if said:
            note(f"{table.title}: {'; '.join(said)}")
        return (source, target), free

    def _load(self, unused: list[int]) -> None:
        """Also warns where the rows suggest another reading than the one that was chosen."""
        table, spec, (source, target) = self.table, self.spec, self.ends
        is_rdf = bool(table.layout and table.layout.is_rdf)
        is_guess = spec.target is None and not (self.ids or is_rdf or ends.is_usual(table, target))
        spare = unused[0] if unused and is_guess else None
        roles = [self.relation, self.weight, self.time, table.find_optional(spec.label), spare]
        table.load([source, target, *roles], packed=bool(spec.feature_columns))
        if is_rdf and unused:
            warn(f"{table.title} holds triples; `relation=2` keeps their predicates apart")
        if spare is not None:
            ends.doubt_ends(table, source, target, spare)
        if spec.source_type == spec.target_type:
            ends.doubt_one_kind(table, source, target)
        if spec.header is None:
            ends.doubt_size(table, source, target)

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
            note(f"{self.table.title}: {what} dropped: {count:,}")

    def offer_ids(self, types: dict[str, NodeType]) -> None:
        for end, name in enumerate((self.spec.source_type, self.spec.target_type)):
            declared = self.ids[end] if self.ids else None
            types[name].mention(self.table, self.ends[end], self._complete, declared)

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
        kept += ["position"] * bool(self._columns)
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
        pairs = db.vector(ordered, rows, torch.int32).view(len(rows), sum(n for _, n in sizes))
        weight = db.vector(ordered, ["weight"], torch.float64) if self._weights else None
        time = db.vector(ordered, ["stamp"], torch.int64) if self.times else None
        columns = {name: self._in_order(rows, ordered) for name, rows in self._columns.items()}
        db.run(f"DROP TABLE {ordered}")
        start = 0
        for name, size in sizes:
            part, start = slice(start, start + size), start + size
            key = (spec.source_type, name, spec.target_type)
            weights, times = (None if a is None else a[part] for a in (weight, time))
            own, same = (
                {name: rows[part] for name, rows in columns.items()},
                (weights, times, self.undirected),
            )
            yield Relation(key, pairs[:2, part], *same, None, own, self._record)
            if spec.reverse:  # it has the features, but a label belongs to one edge
                reverse = (key[2], REVERSE_PREFIX + name, key[0])
                own = {name: rows for name, rows in own.items() if name != EDGE_Y}
                record = {name: v for name, v in self._record.items() if name != "label"}
                yield Relation(reverse, pairs[1:, part], *same, key, own, record)

    def _in_order(self, rows: torch.Tensor, ordered: str) -> torch.Tensor:
        """A row for each edge, from one for each row of the table."""
        positions, shape = self.db.vector(ordered, ["position"], torch.int64), rows.shape[1:]
        pieces = (rows[own].numpy() for own in positions.split(SLICE_VALUES // shape.numel() + 1))
        return self.db.spool(pieces, rows.dtype).view(len(positions), *shape)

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
        shift = (source, target)[end].shift() if count else None
        if count and "dangling" not in self.rules.drop:
            what = f"an id that is not among {(source, target)[end].origin}"
            remedy = '`drop="dangling"` leaves them out, and `add_nodes=True` adds their nodes'
            raise table.fault(count, row, [self.ends[end]], what, shift or remedy)
        if shift:
            warn(f"{table.title}: {shift}")
        self._note_dropped(count, "dangling edges")
        db.run(f"DROP TABLE {table.sql}")
        for nodes in (source, target):
            nodes.forget(table)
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
