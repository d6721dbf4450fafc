"""A user's table, whatever it came as: text files, Parquet files, a workbook or a data frame."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from khop._base.arguments import shown
from khop._importer import matrices, text, workbooks
from khop._importer.database import Array, Database, Row, literals, plain_errors
from khop._importer.files import Converted, extension, files_of, is_path
from khop._importer.layout import MOST_COLUMNS, IsHeader, Layout, layout_of
from khop._importer.notes import note, warn
from khop._importer.spec import Column

_EXPRESSIONS_A_QUERY = 100
_MOST_UNPACKED = 3000
_DATES = ("DATE", "TIMESTAMP")
_NUMBER_TYPES = re.compile(
    r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL[^[]*|BOOLEAN"
)
_NEO4J_ROLE = re.compile(r".*:(START_ID|END_ID|ID)(\(.*\))?")


def normalised(name: str) -> str:
    """What is left of a column's name once case, spaces and punctuation are set aside."""
    return re.sub(r"[\W_]+", "", name.casefold())


def role_in(name: str) -> str:
    """As `normalised`, but only the role of a name in Neo4j's style, "film:END_ID(Film)"."""
    return normalised(match[1] if (match := _NEO4J_ROLE.fullmatch(name)) else name)


class Table:
    """Column i is `c{i}` in SQL. Text is read as text, and an empty cell is NULL.

    Attributes:
        title: What messages call the table.
        names: The columns' names; without a header, their numbers from 1.
        texts, lists, dates: The columns of these types.
        sql: The name of the database's copy, once `load` has made it.
    """

    def __init__(
        self, db: Database, source: object, role: str, header: bool | None, is_header: IsHeader
    ) -> None:
        self.db, self.sql = db, ""
        self.title = os.fspath(source) if is_path(source) else f"the {role} table"
        self.layout: Layout | None = None
        self.names: list[str] = []
        self._relation = ""  # of a table with types
        self._parts: list[tuple[str, Path, Layout]] = []  # of a table of text, with their titles
        self._loaded: list[int] = []
        with plain_errors(self.title):
            if isinstance(source, Converted):
                self._open_converted(source)
            elif hasattr(source, "columns") or isinstance(source, dict):
                self._open_typed(db.register(source))
            elif not is_path(source):
                kind = type(source).__name__
                raise TypeError(f"{role}s must be a path or a data frame, not {kind}")
            elif _is_parquet((files := files_of(self.title))[0]):
                names = literals([text.escaped(file) for file in files])
                self._open_typed(f"read_parquet([{names}], hive_partitioning = false)")
            elif role == "edge" and len(files) == 1 and extension(files[0]) in matrices.EXTENSIONS:
                self._open_converted(matrices.read_matrix(files[0]))
            else:
                self._open_text(files, role, header, is_header)
        if header is False and (self._relation or (self.layout and self.layout.header)):
            warn(f"`header=False` is not used, since {self.title} names its columns")
        self.columns = range(len(self.names))
        self.texts = {i for i in self.columns if self.types[i] == "VARCHAR"}
        self.lists = {i for i in self.columns if self.types[i].endswith("]")}
        self.dates = {i for i in self.columns if self.types[i].startswith(_DATES)} - self.lists
        self._by_name: dict[tuple[bool, str], list[int]] = {}
        for i, name in enumerate(self.names):
            self._by_name.setdefault((True, name), []).append(i)
            self._by_name.setdefault((False, normalised(name)), []).append(i)

    def _open_converted(self, source: Converted) -> None:
        self.title = source.title
        if isinstance(source.rows, Path):
            self._add_text(source.title, source.rows, source.layout)
        elif isinstance(source.rows, str):
            self._open_typed(source.rows)
            self.names = source.layout.header or self.names
        else:
            self._open_typed(self.db.register(source.rows))
            self.layout = source.layout

    def _open_typed(self, relation: str) -> None:
        described = self.db.run(f"DESCRIBE SELECT * FROM {relation}")
        if len(described) > MOST_COLUMNS:
            raise ValueError(f"{self.title} has more columns than the limit of {MOST_COLUMNS:,}")
        self.names = [row[0] for row in described]
        self.types: list[str] = []
        for _, kind, *_ in described:
            kept = _NUMBER_TYPES.fullmatch(kind) or kind.startswith(_DATES) or kind.endswith("]")
            self.types.append(kind if kept else "VARCHAR")
        self._relation = f"{relation} t({', '.join(f'w{i}' for i in range(len(described)))})"

    def _open_text(
        self, files: list[Path], role: str, header: bool | None, is_header: IsHeader
    ) -> None:
        for file in files:
            title, separator = str(file), ""
            if extension(file) in workbooks.EXTENSIONS:
                workbook, file, separator = file, self.db.scratch_file(), ","
                workbooks.write_sheet(workbook, role, file)
            if any(map(str.strip, lines := text.head_lines(file))):
                self._add_text(title, file, layout_of(title, lines, header, is_header, separator))
        if not self._parts:
            raise ValueError(f"{self.title} is empty")

    def _add_text(self, title: str, file: Path, layout: Layout) -> None:
        names = layout.header or [str(i + 1) for i in range(layout.width)]
        if self.layout is None:
            self.layout, self.names, self.types = layout, names, ["VARCHAR"] * len(names)
        elif list(map(normalised, names)) != list(map(normalised, self.names)):
            first = self._parts[0][0]
            raise ValueError(f"{title} has the columns {shown(names)}, unlike {first}")
        if layout.titles:
            note(f"{title}: skipped the title {shown(layout.titles)}")
        if len(names) < layout.width:
            warn(
                f"{title} has {len(names)} names over rows of {layout.width:,} cells, so the rest "
                f"of a row is read as the list {shown(names[-1:])}"
            )
        self._parts.append((title, file, layout))

    def load_as_text(self, columns: Iterable[int]) -> None:
        """As `load`, whatever the columns' types. Rows may stop short."""
        self.types, self.texts = ["VARCHAR"] * len(self.names), set(self.columns)
        self.lists, self.dates, columns = set(), set(), list(columns)
        try:
            self.load(columns)
        except ValueError:
            short = [text.count_short_rows(*part) for part in self._parts]
            if not any(short):
                raise
            note(f"{self.title}: {sum(short):,} rows stop short, and lack their last values")
            for _, _, layout in self._parts:
                layout.may_stop_short = True
            self.sql = ""
            self.load(columns)

    def load(self, columns: Iterable[int | None], packed: bool = False) -> None:
        """Copies these columns into the database.

        With `packed`, all that may hold numbers go into the one list `cells` too, since the
        database needs time and memory for each of its columns. See `numbers` and `unpack`.
        """
        self._loaded = [i for i in dict.fromkeys(columns) if i is not None]
        if self._relation:
            with plain_errors(self.title):
                self.sql = self.db.create(self._typed_query(packed))
        for title, file, layout in self._parts:
            text.copy_tidily(file, copy := self.db.scratch_file())
            query = text.rows_query(copy, layout, self._loaded, packed)
            with plain_errors(title):
                if self.sql:
                    self.db.run(f"INSERT INTO {self.sql} {query}")
                else:
                    self.sql = self.db.create(query)
            copy.unlink()
        if self.layout and self.layout.entries not in (None, self.count()):
            raise ValueError(
                f"{self.title} declares {self.layout.entries} entries, but has {self.count()}"
            )

    def _typed_query(self, packed: bool) -> str:
        others = self.texts | self.lists | self.dates
        self._loaded += sorted(others.difference(self._loaded)) * packed
        cells = []
        for i in self._loaded:
            if self.types[i] in ("FLOAT", "DOUBLE"):
                cells.append(f"CASE WHEN NOT isnan(w{i}) THEN w{i} END AS c{i}")
            else:
                cell = f"nullif(CAST(w{i} AS VARCHAR), '')" if i in self.texts else f"w{i}"
                cells.append(f"{cell} AS c{i}")
        listed = (f"CAST({'NULL' if i in others else f'w{i}'} AS DOUBLE)" for i in self.columns)
        cells += [f"[{', '.join(listed)}] AS cells"] if packed else []
        return f"SELECT {', '.join(cells)} FROM {self._relation}"

    def numbers(self, missing: str) -> Array:
        """All of a packed table as a float64 matrix: NaN for a gap, and inf for what is no number.

        `missing` lists the words, in SQL, that mark a gap.
        """
        word = "lower(trim(coalesce(CAST(item AS VARCHAR), '')))"
        number = (
            "CASE WHEN abs(TRY_CAST(item AS DOUBLE)) < 3e38 THEN TRY_CAST(item AS DOUBLE) "
            f"WHEN {word} IN ('', {missing}) THEN CAST('nan' AS DOUBLE) "
            f"WHEN {word} = 'true' THEN 1 WHEN {word} = 'false' THEN 0 "
            "ELSE CAST('inf' AS DOUBLE) END"
        )
        return self.db.unpacked(self.sql, "cells", len(self.names), number)

    def unpack(self, columns: Iterable[int]) -> None:
        """Makes these cells of a packed table columns of their own."""
        if not (new := sorted(set(columns).difference(self._loaded))):
            return
        if len(new) > _MOST_UNPACKED:
            raise ValueError(
                f"{self.title} has {len(new):,} columns that hold more than plain numbers like "
                f"1234.5; the limit is {_MOST_UNPACKED:,}"
            )
        cells = [f"cells[{i + 1}]" for i in new]
        clean = (f"nullif({c}, 'nan')" if self._relation else text.trimmed(c) for c in cells)
        added = ", ".join(f"{cell} AS c{i}" for i, cell in zip(new, clean, strict=True))
        earlier, self.sql = self.sql, self.db.create(f"SELECT *, {added} FROM {self.sql}")
        self.db.run(f"DROP TABLE {earlier}")
        self._loaded += new

    def count(self, where: str = "true") -> int:
        return self.db.count(f"{self.sql} WHERE {where}")

    def row(self, *expressions: str, where: str = "true") -> Row:
        """Aggregates, or the values of one row. There may be thousands, so a query takes many."""
        found: Row = ()
        for start in range(0, len(expressions), _EXPRESSIONS_A_QUERY):
            selected = ", ".join(expressions[start : start + _EXPRESSIONS_A_QUERY])
            found += self.db.run(f"SELECT {selected} FROM {self.sql} WHERE {where}")[0]
        return found

    def find(self, column: Column) -> int:
        """A column by its name, or else by its name spelled loosely, or by its number from 1."""
        name = str(column)
        for spelling in ((True, name), (False, normalised(name))):
            found = self._by_name.get(spelling, [])
            if len(found) > 1:
                raise ValueError(f"{self.title} has {len(found)} columns called {name!r}")
            if found:
                return found[0]
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise ValueError(f"{self.title} has no column {name!r}; it has {shown(self.names)}")

    def has(self, name: str) -> bool:
        return (True, name) in self._by_name or (False, normalised(name)) in self._by_name

    def find_optional(self, name: Column | None) -> int | None:
        return None if name is None else self.find(name)

    def conventional(self, names: Sequence[str], taken: Sequence[int | None] = ()) -> int | None:
        own = {role_in(name): i for i, name in enumerate(self.names) if i not in taken}
        return next((self.find(self.names[own[name]]) for name in names if name in own), None)

    def is_index(self, column: int) -> bool:
        """Whether it is nameless, like the row numbers that pandas and R write."""
        return bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", self.names[column]))

    def free(self, taken: Sequence[int | None]) -> list[int]:
        used = set(taken)
        return [i for i in self.columns if i not in used and not self.is_index(i)]

    def refuse(self, where: str, columns: Sequence[int], what: str, remedy: str) -> None:
        """Raises if any row meets the condition, with their number and the first of them."""
        if count := self.count(where):
            [row] = self.row("min(rowid)", where=where)
            raise self.fault(count, row, columns, what, remedy)

    def fault(
        self, count: int, row: int, columns: Sequence[int], what: str, remedy: str
    ) -> ValueError:
        cells = (f"left(coalesce(CAST(c{i} AS VARCHAR), ''), 60)" for i in columns)
        values = self.row(*cells, where=f"rowid = {row}")
        example = ", ".join(
            f"{self.names[i]:.60}={v!r}" for i, v in zip(columns, values, strict=True)
        )
        return ValueError(
            f"{self.title}: {count:,} {'row has' if count == 1 else 'rows have'} {what}, "
            f"such as data row {row + 1:,} ({example}); {remedy}"
        )


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".parquet" or file.read(5) == b"PAR1\x15"
