"""Node types: which nodes there are, in what order, and the number that each id gets."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from khop._graph import MAX_NODES
from khop._importer import values
from khop._importer.arrays import read_features, read_rows
from khop._importer.database import Array, Database
from khop._importer.spec import NodeSpec, Rules
from khop._importer.table import Table, log, normalised

_IDS = ("id", "nodeid", "node", "vertexid", "vertex")


class _Mention(NamedTuple):
    table: Table
    column: int
    where: str


class NodeType:
    """Nodes are the rows of a node table, or of arrays, or else the sorted ids that edges use.

    Attributes:
        table: The node table. Once `number` has run, its row i is node i.
        numbers: A database table of each `id` and its `number`.
        origin: Where the ids come from, for messages.
    """

    def __init__(self, db: Database, name: str, spec: NodeSpec, rules: Rules) -> None:
        self.db, self.name, self.spec, self.rules = db, name, spec, rules
        self.table: Table | None = None
        self.id_column, self.id_name = 0, "id"
        self._mentions: list[_Mention] = []
        self._extent: int | None = None
        self._selection: Array | None = None  # the table's rows that are nodes, unless all are
        if spec.file is not None:
            self._open_table()
        else:
            columns = [spec.id, spec.label, spec.time, *(spec.feature_columns or ())]
            for column in filter(lambda value: isinstance(value, str), columns):
                raise ValueError(f"the column {column!r} needs a node table; pass one as `nodes`")

        given = {"features": spec.features, "label": spec.label, "time": spec.time}
        self._arrays = {
            role: read_features(db, value) if role == "features" else read_rows(db, value, role)
            for role, value in given.items()
            if value is not None and (role == "features" or not isinstance(value, str))
        }
        sizes = {self.table.title: self.table.count()} if self.table else {}
        if spec.count is not None:
            sizes["the count"] = spec.count
        for role, array in self._arrays.items():
            source = given[role]
            sizes[str(source) if isinstance(source, Path) else f"the {role} array"] = array.shape[0]
        if len(set(sizes.values())) > 1:
            found = ", ".join(f"{title} has {size:,}" for title, size in sizes.items())
            raise ValueError(f"there must be one row for each node, but {found}")
        self._rows_title = next(iter(sizes), "")
        self._rows = sizes.get(self._rows_title)

    def _is_header(self, row: list[str]) -> bool:
        spec = self.spec
        asked = [spec.id, spec.label, spec.time, *(spec.feature_columns or ())]
        names = {normalised(n) for n in asked if isinstance(n, str) and not n.isdecimal()}
        cells = set(map(normalised, row))
        return names <= cells if names else not cells.isdisjoint(_IDS)

    def _open_table(self) -> None:
        spec = self.spec
        self.table = table = Table(self.db, spec.file, "node", spec.header, self._is_header)
        column = table.find_optional(spec.id)
        if column is None:
            taken = [table.find(n) for n in (spec.label, spec.time) if isinstance(n, str)]
            column = table.conventional(_IDS, taken)
            if column is None:
                free = [i for i in range(len(table.names)) if i not in taken] or [0]
                column = next((i for i in free[:2] if not table.is_index(i)), free[0])
            log.info(f"{table.title}: ids are in column {table.names[column]!r}")
        self.id_column = column
        if not (table.is_index(column) or table.names[column].isdecimal()):
            self.id_name = table.names[column]
        table.load(range(len(table.names)))

    def mention(self, table: Table, column: int, where: str, extent: int | None) -> None:
        """Notes a column of edge ends. A matrix's `extent` says that its ids are 1 to that."""
        self._mentions.append(_Mention(table, column, where))
        if extent is not None:
            self._extent = max(extent, self._extent or 0)

    def key(self, table: Table, column: int) -> str:
        """A column's ids, in the form that `numbers` has them."""
        return (values.id_integer if self._integers else values.id_text)(table, column)

    def number(self) -> None:
        db, table = self.db, self.table
        listed = table is not None or self._rows is not None or self._extent is not None
        mentions = self._mentions if self.rules.add_nodes or not listed else []
        columns = [m[:2] for m in mentions] + ([(table, self.id_column)] if table else [])
        self._integers = all(values.has_integer_ids(*column) for column in columns)
        kind = "BIGINT" if self._integers else "VARCHAR"

        if table is not None:
            self._clean(table)
            ids = db.create(f"SELECT {self.key(table, self.id_column)} AS id FROM {table.sql}")
            self.origin = f"the ids of {table.title}"
        else:
            first = int(self._extent is not None)
            count = (self._extent or 0) if self._rows is None else self._rows
            self._check_count(count)
            span = f"range({first}, {first + count})"
            ids = db.create(f"SELECT CAST(i AS {kind}) AS id FROM {span} t(i)")
            rows = self._rows_title or "the matrix"
            self.origin = f"the rows of {rows} ({first} to {first + count - 1})"
        self.count: int = db.value(f"SELECT count(*) FROM {ids}")
        if mentions:
            used = " UNION ALL ".join(
                f"SELECT {self.key(m.table, m.column)} AS id FROM {m.table.sql} WHERE {m.where}"
                for m in mentions
            )
            new = f"SELECT id FROM (SELECT DISTINCT id FROM ({used})) ANTI JOIN {ids} USING (id)"
            self._add(db.value(f"INSERT INTO {ids} {new} ORDER BY id"), listed)
        if not self._integers:
            values.warn_of_lookalikes(db, ids, "id", f"{self.name or 'node'} ids")
        self.numbers = db.create(f"SELECT id, CAST(rowid AS INTEGER) AS number FROM {ids}")

    def _check_count(self, count: int) -> None:
        if count > MAX_NODES:
            raise ValueError(f"there are {count:,} nodes of one type; the limit is {MAX_NODES:,}")

    def _add(self, added: int, listed: bool) -> None:
        self.count += added
        self._check_count(self.count)
        if not (added and listed):
            return
        if self._arrays:
            raise ValueError(
                f"`add_nodes=True` would add {added:,} nodes, for which the "
                f'{next(iter(self._arrays))} array has no rows; use `drop="dangling"`'
            )
        log.info(f"nodes added to {self.origin}: {added:,}")
        if self.table:
            id_cell = f"c{self.id_column}"
            self.db.run(f"INSERT INTO {self.table.sql} ({id_cell}) SELECT NULL FROM range({added})")

    def _clean(self, table: Table) -> None:
        """Refuses or drops the rows whose id is missing or repeated."""
        column, drop = self.id_column, self.rules.drop
        missing = f"c{column} IS NULL"
        first = f"SELECT min(rowid) FROM {table.sql} GROUP BY c{column}"
        repeated = f"NOT {missing} AND rowid NOT IN ({first})"
        if "incomplete" not in drop:
            table.refuse(missing, [column], "no id", '`drop="incomplete"` leaves them out')
        if "repeated-ids" not in drop:
            remedy = '`drop="repeated-ids"` keeps the first row of each'
            table.refuse(repeated, [column], "the id of an earlier row", remedy)
        if count := table.count(f"{missing} OR {repeated}"):
            log.info(f"{table.title}: rows dropped for a missing or repeated id: {count:,}")
            kept = f"FROM {table.sql} WHERE NOT {missing} AND rowid IN ({first}) ORDER BY rowid"
            self._selection = self.db.arrays(f"SELECT rowid {kept}")[0]
            table.sql = self.db.create(f"SELECT * {kept}")

    def array(self, role: str) -> tuple[Any, Array | None]:
        """What was given by row number, or None; and its rows that are nodes, unless all are."""
        return self._arrays.get(role), self._selection

    def column(self, role: str) -> tuple[Table, int]:
        """The labels or times, as a column of some table whose row i is node i."""
        given = getattr(self.spec, role)
        if isinstance(given, str) and self.table:
            return self.table, self.table.find(given)
        array = self._arrays[role]
        title = str(given) if isinstance(given, Path) else f"the {role} array"
        if array.ndim != 1:
            raise ValueError(f"{title} has shape {list(array.shape)}, not one {role} for each node")
        rows = array if self._selection is None else array[self._selection]
        table = Table(self.db, {role: np.ascontiguousarray(rows)}, role, None, bool)
        table.title = title
        table.load([0])
        return table, 0

    def ids(self) -> Array:
        return self.db.arrays(f"SELECT id FROM {self.numbers}")[0]
