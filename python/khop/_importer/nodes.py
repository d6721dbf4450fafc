"""Node types: which nodes there are, in what order, and the number that each id gets."""

from khop._graph import MAX_NODES
from khop._importer import values
from khop._importer.arrays import RowArray
from khop._importer.database import Array, Database
from khop._importer.notes import note, warn
from khop._importer.spec import Column, NodeSpec, Rules, without_kind
from khop._importer.table import Table, normalised, role_in

IDS = ("id", "nodeid", "node", "vertexid", "vertex")


class NodeType:
    """Nodes are the rows of a node table, or of arrays, or else the sorted ids that edges use.

    Attributes:
        table: The node table. Once `number` has run, its row i is node i.
        taken: Its columns of labels and times.
        arrays: The features, labels and times that go by row number instead.
        numbers: A database table of each `id` and its `number`.
        origin: Where the ids come from, for messages.
    """

    def __init__(self, db: Database, name: str, spec: NodeSpec, rules: Rules) -> None:
        self.db, self.name, self.spec, self.rules = db, name, spec, rules
        self.table: Table | None = None
        self.id_column, self.id_name = 0, "id"
        self._mentions: list[tuple[Table, int, str]] = []
        self._declared: range | None = None
        roles = [column for column in (spec.label, spec.time) if isinstance(column, Column)]
        self._asked = [c for c in (spec.id, *roles, *(spec.feature_columns or ())) if c is not None]
        if spec.file is not None:
            self.table = Table(db, spec.file, "node", spec.header, self._is_header)
            self.taken = [self.table.find(column) for column in roles]
            self._load(self.table)
        elif self._asked:
            raise ValueError(f"the column {self._asked[0]!r} needs a node table; pass `nodes`")

        self.arrays = {role: RowArray(db, rows, role) for role, rows in spec.arrays().items()}
        sizes = {self.table.title: self.table.count()} if self.table else {}
        if spec.count is not None:
            sizes["the count"] = spec.count
        sizes |= {array.title: array.count for array in self.arrays.values()}
        if len(set(sizes.values())) > 1:
            found = ", ".join(f"{title} has {size:,}" for title, size in sizes.items())
            raise ValueError(f"there must be one row for each node, but {found}")
        self._rows_title = next(iter(sizes), "the matrix")
        self._rows = sizes.get(self._rows_title)

    def _is_header(self, row: list[str]) -> bool:
        names = [
            n for n in self._asked if isinstance(n, str) and not without_kind(n)[0].isdecimal()
        ]
        cells = set(map(normalised, row))
        if not names:
            return not set(map(role_in, row)).isdisjoint(IDS)
        return all(normalised(n) in cells or normalised(without_kind(n)[0]) in cells for n in names)

    def _load(self, table: Table) -> None:
        column = table.find_optional(self.spec.id)
        if column is None:
            column = table.conventional(IDS, self.taken)
            if column is None:
                free = [i for i in table.columns if i not in self.taken] or [0]
                column = next((i for i in free[:2] if not table.is_index(i)), free[0])
            note(f"{table.title}: ids are in column {table.names[column]!r:.60}")
        self.id_column = column
        if not (table.is_index(column) or table.names[column].isdecimal()):
            self.id_name = table.names[column]
        table.load([column, *self.taken], packed=True)

    def mention(self, table: Table, column: int, where: str, declared: range | None) -> None:
        """Notes a column of edge ends, and the ids that it has if it is a side of a matrix."""
        self._mentions.append((table, column, where))
        if declared is not None:
            self._declared = max(declared, self._declared or declared, key=len)

    def forget(self, table: Table) -> None:
        self._mentions = [mention for mention in self._mentions if mention[0] is not table]

    def shift(self) -> str | None:
        """What to do if the edges count from 1 and the nodes from 0, or the other way round."""
        if self._first not in (0, 1):
            return None
        spans = [
            edges.row(*(f"{end}({self.key(edges, column)})" for end in ("min", "max")))
            for edges, column, _ in self._mentions
        ]
        ids = [number for span in spans for number in span if number is not None]
        other, last = 1 - self._first, self._listed - self._first
        if not ids or min(ids) < other or max(ids) > last or not (other or 0 in ids):
            return None
        if other and max(ids) < last:
            return None
        return (
            f"the ids seem to count from {other}, but the nodes from {self._first}; renumber the "
            f"edges, or pass as `nodes` a table of the ids {other} to {last}, in the rows' order"
        )

    def key(self, table: Table, column: int) -> str:
        """A column's ids, in the form that `numbers` has them."""
        return (values.id_integer if self._integers else values.id_text)(table, column)

    def number(self) -> None:
        db, table = self.db, self.table
        listed = table is not None or self._rows is not None or self._declared is not None
        mentions = self._mentions if self.rules.add_nodes or not listed else []
        columns = [m[:2] for m in mentions] + ([(table, self.id_column)] if table else [])
        self._integers = all(values.has_integer_ids(*column) for column in columns)
        kind = "BIGINT" if self._integers else "VARCHAR"

        if table is not None:
            self._clean(table)
            ids = db.create(f"SELECT {self.key(table, self.id_column)} AS id FROM {table.sql}")
            self.origin = f"the ids of {table.title}"
        else:
            first = 0 if self._declared is None else self._declared.start
            count = len(self._declared or ()) if self._rows is None else self._rows
            self._check_count(count)
            span = f"range({first}, {first + count})"
            ids = db.create(f"SELECT CAST(i AS {kind}) AS id FROM {span} t(i)")
            self.origin = f"the rows of {self._rows_title} ({first} to {first + count - 1})"
        self.count = self._listed = db.count(ids)
        [(least, most)] = db.run(f"SELECT min(id), max(id) FROM {ids}")
        is_range = self._integers and self.count and most - least == self.count - 1
        self._first: int | None = least if is_range else None
        if self._declared is not None and len(self._declared) < self.count:
            warn(f"a matrix has {len(self._declared):,} nodes, but there are {self.count:,} rows")
        if mentions:
            used = " UNION ALL ".join(
                f"SELECT {self.key(edges, column)} AS id FROM {edges.sql} WHERE {where}"
                for edges, column, where in mentions
            )
            new = f"SELECT id FROM (SELECT DISTINCT id FROM ({used})) ANTI JOIN {ids} USING (id)"
            self._add(db.run(f"INSERT INTO {ids} {new} ORDER BY id")[0][0], listed)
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
        if self.arrays:
            raise ValueError(
                f"`add_nodes=True` would add {added:,} nodes, for which the "
                f"{next(iter(self.arrays))} array has no rows; "
                + (self.shift() or 'use `drop="dangling"`')
            )
        if shift := self.shift():
            warn(shift)
        note(f"nodes added to {self.origin}: {added:,}")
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
            note(f"{table.title}: rows dropped for a missing or repeated id: {count:,}")
            kept = f"FROM {table.sql} WHERE NOT {missing} AND rowid IN ({first}) ORDER BY rowid"
            for array in self.arrays.values():
                [array.kept] = self.db.arrays(f"SELECT rowid {kept}")
            table.sql = self.db.create(f"SELECT * {kept}")

    def column(self, role: str) -> tuple[Table, int]:
        """The labels or times, as a column of some table whose row i is node i."""
        if self.table and role not in self.arrays:
            return self.table, self.table.find(getattr(self.spec, role))
        array = self.arrays[role]
        if array.width > 1:
            raise ValueError(f"{array.title} has {array.width} columns, not one {role} a node")
        table = Table(self.db, {role: array.values().ravel()}, role, None, bool)
        table.title = array.title
        table.load([0])
        return table, 0

    def ids(self) -> Array:
        return self.db.arrays(f"SELECT id FROM {self.numbers}")[0]
