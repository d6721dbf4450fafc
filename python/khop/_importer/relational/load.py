"""Imports a database. All that grows with it is sorted by DuckDB and spooled to scratch files."""

import json
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import torch

from khop._base.arguments import shown
from khop._base.devices import host_by_default
from khop._base.folders import check_replaceable, scratch_folder
from khop._data import DATASET, NEVER, Dataset, ForeignKey, ImportedTable, OriginalIds
from khop._graph import MAX_NODES, REVERSE_PREFIX, RelationKey, Schema, Structure, graph_of
from khop._importer import encodings, values
from khop._importer.database import Array, Database, scratch_database
from khop._importer.notes import note, warn
from khop._importer.numbers import Numbers, Record
from khop._importer.relational import stamps
from khop._importer.relational.plan import Plan, in_order_of_times
from khop._importer.relational.rows import is_unique, key_text, load_tidily, rewrite
from khop._importer.relational.source import Source
from khop._importer.relational.sources import open_source
from khop._importer.spec import Rules

Arrays = dict[str, torch.Tensor]


class _Rows:
    """A table whose row i is node i. They are in order of key, or as read if there is none.

    Attributes:
        links: For each foreign key, a table of each `child` that has a `parent`, in no order.
        times: A table of each `node` and its `stamp`, which may be NULL; or None if untimed.
    """

    def __init__(self, source: Source, name: str, plan: Plan, rules: Rules) -> None:
        if name not in source.names:
            raise ValueError(f"the source has no table {name!r:.60}; it has {shown(source.names)}")
        self.name, self.described, self._rules = name, plan.tables[name], rules
        self.table, own = source.table(name), self.described
        keys = [key for other in plan.tables.values() for key in other.foreign_keys]
        used = [*own.key, *own.columns, *filter(None, [own.time, own.time_of_day])]
        used += [column for key in own.foreign_keys for column in key.columns]
        used += [column for key in keys if key.table == name for column in key.references]
        load_tidily(self.table, self.columns(used) or [0])
        self._key = self.columns(own.key)
        self._integers = len(self._key) == 1 and values.has_integer_ids(self.table, self._key[0])
        if self._key:
            self._order()
        self.count = self.table.count()
        if self.count > MAX_NODES:
            raise ValueError(f"{self.table.title} has more rows than the limit of {MAX_NODES:,}")
        self.own_times = stamps.own_times(self.table, own, rules.time_format)
        self.links: list[str] = []
        self.times: str | None = None

    def columns(self, names: list[str]) -> list[int]:
        return [self.table.find(name) for name in names]

    def _id(self) -> str:
        return f"CAST(c{self._key[0]} AS BIGINT)" if self._integers else key_text(self._key)

    def _order(self) -> None:
        table, key, drop, rows = self.table, self._id(), self._rules.drop, "true"
        if not is_unique(table, self._key):
            first = f"SELECT min(rowid) FROM {table.sql} GROUP BY {key}"
            rows = f"{key} IS NOT NULL AND rowid IN ({first})"
            if "incomplete" not in drop:
                table.refuse(
                    f"{key} IS NULL", self._key, "no key", '`drop="incomplete"` leaves them out'
                )
            if "repeated-ids" not in drop:
                repeated, what = f"{key} IS NOT NULL AND NOT ({rows})", "the key of an earlier row"
                table.refuse(
                    repeated, self._key, what, '`drop="repeated-ids"` keeps the first row of each'
                )
            dropped = table.count(f"NOT ({rows})")
            note(f"{table.title}: rows dropped for a missing or repeated key: {dropped:,}")
        rewrite(table, f"SELECT * FROM {table.sql} WHERE {rows} ORDER BY {key}")
        if len(self._key) == 1 and not self._integers:
            values.warn_of_lookalikes(table.db, table.sql, key, f"keys of {table.title}")

    def link(self, key: ForeignKey, other: "_Rows") -> None:
        table, own = self.table, self.columns(key.columns)
        theirs = other.columns(key.references or other.described.key)
        named = f"(SELECT rowid AS child, {key_text(own)} AS key FROM {table.sql})"
        known = f"(SELECT rowid AS parent, {key_text(theirs)} AS key FROM {other.table.sql})"
        if key.references and table.db.count(
            f"(SELECT key FROM {known} WHERE key IS NOT NULL GROUP BY key HAVING count(*) > 1)"
        ):
            raise ValueError(
                f"{other.table.title} repeats values of {shown(key.references)}, so no key can "
                "point at them"
            )
        links = table.db.create(
            "SELECT CAST(child AS INTEGER) AS child, CAST(parent AS INTEGER) AS parent "
            f"FROM {named} JOIN {known} USING (key)"
        )
        has_key = f"{key_text(own)} IS NOT NULL"
        if lost := table.count(has_key) - table.db.count(links):
            where = f"{has_key} AND rowid NOT IN (SELECT child FROM {links})"
            [row] = table.row("min(rowid)", where=where)
            what = f"a key that {other.table.title} lacks"
            say = note if "dangling" in self._rules.drop else warn
            say(str(table.fault(lost, row, own, what, "they are kept, without that edge")))
        self.links.append(links)

    def stamp(self, others: dict[str, "_Rows"], unit: str) -> None:
        """Call it once the tables that it takes its time from have theirs."""
        keys, table = zip(self.described.foreign_keys, self.links, strict=True), self.table
        givers = [(links, others[key.table].times) for key, links in keys if key.gives_time]
        if not (givers or self.own_times):
            return
        own = self.own_times.in_unit(unit) if self.own_times else "NULL"
        rows = f"(SELECT rowid AS node, CAST({own} AS BIGINT) AS own FROM {table.sql}) rows"
        for i, (links, times) in enumerate(givers):
            stamped = f"SELECT child, stamp FROM {links} JOIN {times} ON parent = node"
            rows += f" LEFT JOIN ({stamped}) k{i} ON k{i}.child = rows.node"
        stamp = stamps.inherited("own", [f"k{i}.stamp" for i in range(len(givers))])
        self.times = table.db.create(f"SELECT node, {stamp} AS stamp FROM {rows} ORDER BY node")
        if count := table.db.count(f"{self.times} WHERE stamp IS NULL"):
            warn(f"{table.title}: {count:,} rows have no time, so no example sees them")

    def relations(self, others: dict[str, "_Rows"]) -> Iterator[tuple[RelationKey, Arrays]]:
        """An edge's id is its row's place among those that have the key, in both directions."""
        db = self.table.db
        for key, links in zip(self.described.foreign_keys, self.links, strict=True):
            by_child = db.create(f"SELECT child, parent FROM {links} ORDER BY child")
            rows, order = f"(SELECT rowid AS id, * FROM {by_child})", "parent, id"
            if self.times:
                rows, order = (
                    f"{rows} JOIN {self.times} ON child = node",
                    "parent, stamp NULLS LAST, id",
                )
            by_parent = db.create(f"SELECT id, child, parent FROM {rows} ORDER BY {order}")
            yield (
                (self.name, key.name, key.table),
                {
                    "indptr": _starts(db, by_parent, "parent", others[key.table].count),
                    "indices": db.vector(by_parent, ["child"], torch.int32),
                    "edge_ids": db.vector(by_parent, ["id"], torch.int64),
                },
            )
            yield (
                (key.table, REVERSE_PREFIX + key.name, self.name),
                {
                    "indptr": _starts(db, by_child, "child", self.count),
                    "indices": db.vector(by_child, ["parent"], torch.int32),
                },
            )
            for spent in (links, by_child, by_parent):
                db.run(f"DROP TABLE {spent}")

    def ids(self) -> OriginalIds | None:
        db, table = self.table.db, self.table
        if not self._key:
            return None
        if self._integers:
            return OriginalIds(db.vector(table.sql, [self._id()], torch.int64), self.count)

        def pieces() -> Iterator[bytes]:
            for i, [ids] in enumerate(db.slices(table.sql, [self._id()], values_a_row=16)):
                listed = json.dumps(ids.tolist(), ensure_ascii=False, separators=(",", ":"))
                yield (("," if i else "[") + listed[1:-1]).encode()
            yield b"]" if self.count else b"[]"

        stored = db.spool((np.frombuffer(piece, np.uint8) for piece in pieces()), torch.uint8)
        return OriginalIds(stored, self.count)

    def features(self) -> tuple[Arrays, list[Record]]:
        table, own = self.table, self.described
        cells, parts = list[str](), list[tuple[str, int] | encodings.Encoded]()
        if not (own.columns and self.count):
            return {}, []
        for column, kind in zip(self.columns([*own.columns]), own.columns.values(), strict=True):
            if kind in ("number", "date"):
                parts.append((kind, len(cells)))
                time_format = own.time_format or self._rules.time_format
                is_date = kind == "date"
                cells.append(
                    encodings.days(table, column, time_format)
                    if is_date
                    else values.numbers(table, column)
                )
            else:
                parts.append(encodings.encoded(table, column, kind, self._rules.text_model))
        numbers = Numbers(table.db.matrix(table.sql, cells or ["0"], double=True).numpy())
        x, records = encodings.joined(table.db, [*own.columns], numbers, parts)
        return {"x": x}, records


def _starts(db: Database, ordered: str, column: str, count: int) -> torch.Tensor:
    """Where each node's rows start in a table that is sorted by that column, and the end."""
    nodes, step = db.vector(ordered, [column], torch.int32).numpy(), 1 << 20

    def pieces() -> Iterator[Array]:
        for first in range(0, count + 1, step):
            yield nodes.searchsorted(np.arange(first, min(first + step, count + 1), dtype=np.int32))

    return db.spool(pieces(), torch.int64)


@host_by_default()
def import_database(path: Path, plan: Plan, rules: Rules, memory: int) -> None:
    check_replaceable(path, DATASET)
    if Path(plan.source).resolve().is_relative_to(path.resolve()):
        raise ValueError(f"the source is inside {path}, which the import replaces; move it out")
    if rules.add_nodes or not rules.drop.isdisjoint(("repeated-edges", "self-loops")):
        raise ValueError(
            "a database's nodes and edges are its rows and keys, so it takes no `add_nodes`, and "
            "`drop` takes only dangling, incomplete and repeated-ids"
        )
    if rules.quantizes:
        raise ValueError("`quantize` would hide a database's gaps and blur its dates; leave it out")
    with scratch_folder(path.resolve(), "import") as folder:
        with scratch_database(folder, memory) as db:
            data = _read(db, plan, rules)
        data.save(path)


def _read(db: Database, plan: Plan, rules: Rules) -> Dataset:
    with open_source(db, plan.source) as source:
        tables = {name: _Rows(source, name, plan, rules) for name in sorted(plan.tables)}
    for rows in tables.values():
        for key in rows.described.foreign_keys:
            rows.link(key, tables[key.table])
    unit = stamps.unit_of([rows.own_times for rows in tables.values() if rows.own_times])
    for name in in_order_of_times(plan.tables):
        tables[name].stamp(tables, unit or "")
    relations = dict(sorted(own for rows in tables.values() for own in rows.relations(tables)))
    times = [
        {"times": db.vector(rows.times, [f"coalesce(stamp, {NEVER})"], torch.int64)}
        if rows.times
        else {}
        for rows in tables.values()
    ]
    schema, counts = Schema.of([*tables], [*relations]), [rows.count for rows in tables.values()]
    graph = graph_of(Structure.adopt(schema, counts, times, [*relations.values()]))
    columns, nodes = {}, {}
    for name, rows in tables.items():
        columns[name], features = rows.features()
        nodes[name] = _record(rows.described, features, rules)
    if rules.time_format is not None and not any(
        t.time or "date" in t.columns.values() for t in plan.tables.values()
    ):
        warn("`time_format` is not used, since no table has dates")
    forwards = {(n, key.name, key.table) for n, t in plan.tables.items() for key in t.foreign_keys}
    originals = {(key[2], REVERSE_PREFIX + key[1], key[0]): key for key in forwards}
    described = [
        {"key": key, "undirected": False, "reverse_of": originals.get(key)} for key in relations
    ]
    record = {"nodes": nodes, "relations": described, "time_unit": unit, "fill_missing": True}
    ids = {name: rows.ids() for name, rows in tables.items()}
    return Dataset(graph, columns, ids=ids, metadata={"import": record})  # type: ignore[arg-type]


def _record(table: ImportedTable, features: list[Record], rules: Rules) -> Record:
    table = msgspec.structs.replace(table, time_format=table.time_format or rules.time_format)
    described = {"features": features, "splits": [], "table": msgspec.to_builtins(table)}
    return {"id": "|".join(table.key) or "row", **described}
