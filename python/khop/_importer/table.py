"""A user's table, whatever it came as: text files, Parquet files or a data frame."""

import glob
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeGuard

from khop._importer.database import Database, Row, literal, literals, plain_errors
from khop._importer.layout import BLANKS, WORD, IsHeader, Layout, is_gzip, layout_of
from khop._importer.spec import Column

log = logging.getLogger("khop.import")

_EXPRESSIONS_A_QUERY = 100
_DATES = ("DATE", "TIMESTAMP")
_KEPT_TYPES = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*|BOOLEAN")


def normalised(name: str) -> str:
    """What is left of a column's name once case, spaces and punctuation are set aside."""
    return re.sub(r"[\W_]+", "", name.casefold())


def shown(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


def files_of(pattern: str) -> list[Path]:
    """A name is a glob pattern only if no file has exactly that name."""
    if Path(pattern).is_file():
        return [Path(pattern)]
    if Path(pattern).is_dir():
        raise ValueError(f"{pattern} is a folder; name its files, as in '{pattern}/*.parquet'")
    if Path(pattern).exists():
        raise ValueError(f"{pattern} is not a regular file; save its contents to one first")
    found = sorted(glob.glob(pattern, recursive=True))
    if not found:
        raise FileNotFoundError(f"{pattern} does not exist")
    return [Path(name) for name in found]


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
        self._parts: list[tuple[str, str]] = []  # each part's title and query
        with plain_errors(self.title):
            if hasattr(source, "columns") or isinstance(source, dict):
                self._open_typed(db.register(source))
            elif not is_path(source):
                kind = type(source).__name__
                raise TypeError(f"{role}s must be a path or a data frame, not {kind}")
            elif _is_parquet((files := files_of(self.title))[0]):
                names = literals([_escaped(file) for file in files])
                self._open_typed(f"read_parquet([{names}], hive_partitioning = false)")
            else:
                self._open_text(files, header, is_header)
        self.columns = range(len(self.names))
        self.texts = {i for i in self.columns if self.types[i] == "VARCHAR"}
        self.lists = {i for i in self.columns if self.types[i].endswith("]")}
        self.dates = {i for i in self.columns if self.types[i].startswith(_DATES)} - self.lists

    def _open_typed(self, relation: str) -> None:
        described = self.db.run(f"DESCRIBE SELECT * FROM {relation}")
        self.names: list[str] = [row[0] for row in described]
        self.types: list[str] = []
        cells = []
        for i, (_, kind, *_) in enumerate(described):
            kept = _KEPT_TYPES.fullmatch(kind) or kind.startswith(_DATES) or kind.endswith("]")
            self.types.append(kind if kept else "VARCHAR")
            if kind in ("FLOAT", "DOUBLE"):
                cells.append(f"CASE WHEN NOT isnan(c{i}) THEN c{i} END AS c{i}")
            else:
                cells.append(f"c{i}" if kept else f"nullif(CAST(c{i} AS VARCHAR), '') AS c{i}")
        aliases = ", ".join(f"c{i}" for i in range(len(cells)))
        self._parts = [(self.title, f"SELECT {', '.join(cells)} FROM {relation} t({aliases})")]

    def _open_text(self, files: list[Path], header: bool | None, is_header: IsHeader) -> None:
        for file in files:
            layout = layout_of(file, header, is_header)
            names = layout.header or [str(i + 1) for i in range(layout.width)]
            if self.layout is None:
                self.layout, self.names, self.types = layout, names, ["VARCHAR"] * layout.width
            elif list(map(normalised, names)) != list(map(normalised, self.names)):
                raise ValueError(f"{file} has the columns {names}, but {files[0]} {self.names}")
            for title in layout.titles:
                log.info(f"{file}: skipped the title {title!r}")
            self._parts.append((str(file), _text_query(file, layout)))

    def load(self, columns: Iterable[int | None]) -> None:
        """Copies these columns into the database."""
        selected = ", ".join(f"c{i}" for i in dict.fromkeys(columns) if i is not None)
        for title, query in self._parts:
            with plain_errors(title):
                if self.sql:
                    self.db.run(f"INSERT INTO {self.sql} SELECT {selected} FROM ({query})")
                else:
                    self.sql = self.db.create(f"SELECT {selected} FROM ({query})")
        if self.layout and self.layout.entries not in (None, self.count()):
            raise ValueError(
                f"{self.title} declares {self.layout.entries} entries, but has {self.count()}"
            )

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
        for spelling in (str, normalised):
            found = [i for i, own in enumerate(self.names) if spelling(own) == spelling(name)]
            if len(found) > 1:
                raise ValueError(f"{self.title} has {len(found)} columns called {name!r}")
            if found:
                return found[0]
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise ValueError(f"{self.title} has no column {name!r}; it has {shown(self.names, 20)}")

    def find_optional(self, name: Column | None) -> int | None:
        return None if name is None else self.find(name)

    def conventional(self, names: Sequence[str], taken: Sequence[int | None] = ()) -> int | None:
        own = {normalised(name): i for i, name in enumerate(self.names) if i not in taken}
        return next((self.find(self.names[own[name]]) for name in names if name in own), None)

    def is_index(self, column: int) -> bool:
        """Whether it is nameless, like the row numbers that pandas and R write."""
        return bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", self.names[column]))

    def free(self, taken: Sequence[int | None]) -> list[int]:
        return [i for i in self.columns if i not in taken and not self.is_index(i)]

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
        example = ", ".join(f"{self.names[i]}={v!r}" for i, v in zip(columns, values, strict=True))
        return ValueError(
            f"{self.title}: {count:,} {'row has' if count == 1 else 'rows have'} {what}, "
            f"such as data row {row + 1:,} ({example}); {remedy}"
        )


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".parquet" or file.read(5) == b"PAR1\x15"


def _escaped(path: Path) -> str:
    return glob.escape(str(path.absolute()))  # DuckDB takes every name as a pattern


def _text_query(path: Path, layout: Layout) -> str:
    columns = range(layout.width)
    reader = (
        f"read_csv({literal(_escaped(path))}, auto_detect = false, header = false, "
        f"hive_partitioning = false, compression = '{'gzip' if is_gzip(path) else 'none'}', "
        f"skip = {layout.skip}"
    )
    if layout.separator == BLANKS:  # DuckDB has no such separator, so it reads whole lines
        lines = f"{reader}, delim = '\x1f', quote = '', escape = '', strict_mode = false, "
        lines += "columns = {'line': 'VARCHAR'})"
        words = (
            f"SELECT line, regexp_extract_all(line, {literal(WORD)}) AS words FROM {lines} "
            r"WHERE NOT regexp_matches(line, '^\s*($|[#%]+(\s|$))')"
        )
        uneven = f"error('a line does not have {layout.width} values like the others: ' || line)"
        cells = [f"""trim(words[{i + 1}], '"')""" for i in columns]
        source = f"(SELECT CASE WHEN len(words) = {layout.width} THEN words ELSE {uneven} END "
        source += f"AS words FROM ({words}))"
    else:  # strictly: in its lenient modes DuckDB loses the rows after an unclosed quote
        types = ", ".join(f"'c{i}': 'VARCHAR'" for i in columns)
        source = f"""{reader}, delim = '{layout.separator}', quote = '"', escape = '"', """
        source += f"columns = {{{types}}})"
        cells = [f"trim(c{i})" for i in columns]
    selected = ", ".join(f"nullif({cell}, '') AS c{i}" for i, cell in enumerate(cells))
    wanted = f"coalesce({', '.join(f'c{i}' for i in columns)}) IS NOT NULL"
    if layout.header and layout.width > 1:  # files joined end to end repeat their header
        named = [(i, name) for i, name in enumerate(layout.header) if name][:8]
        differs = " OR ".join(f"c{i} IS DISTINCT FROM {literal(name)}" for i, name in named)
        wanted += f" AND ({differs})"
    return f"SELECT * FROM (SELECT {selected} FROM {source}) WHERE {wanted}"
