"""Opens a database: a folder of tables, a SQLite or DuckDB file, or a PostgreSQL server."""

import contextlib
import csv
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from khop._base.arguments import shown
from khop._data import ForeignKey
from khop._importer import text, workbooks
from khop._importer.database import Database, identifier, literal, plain_errors
from khop._importer.files import check_fetched, extension
from khop._importer.relational.postgres import is_url, postgres
from khop._importer.relational.source import Declared, Source, foreign_keys, named
from khop._importer.table import Table

_KINDS = "a folder of CSV or Parquet tables, a SQLite or DuckDB file, or a postgresql:// URL"
_EXTENSIONS = (".csv", ".tsv", ".parquet", *workbooks.EXTENSIONS)


@contextlib.contextmanager
def open_source(db: Database, source: str) -> Iterator[Source]:
    with contextlib.ExitStack() as stack:
        found = _opened(db, source, stack)
        if not found.names:
            raise ValueError(f"the source has no tables; it must be {_KINDS}")
        yield found


def _opened(db: Database, source: str, stack: contextlib.ExitStack) -> Source:
    if is_url(source):
        return stack.enter_context(postgres(db, source))
    path = Path(source)
    if not path.exists():
        may_hold_password = re.search(r"(?i)[:@=]", source)
        what = "the source" if may_hold_password else source
        raise FileNotFoundError(f"{what} does not exist; it must be {_KINDS}")
    if path.is_dir():
        return _Folder(db, path)
    check_fetched(path)
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(b"SQLite format 3"):
        return stack.enter_context(_sqlite(db, path))
    if start[8:12] == b"DUCK":
        return _DuckDB(db, path)
    raise ValueError(f"{source} is no database; the source must be {_KINDS}")


class _Folder:
    """A file is a table, and so is a folder of parts whose name ends in .parquet."""

    def __init__(self, db: Database, folder: Path) -> None:
        self._db, self._files = db, dict[str, Path]()
        for path in sorted(folder.iterdir()):
            if extension(path) in _EXTENSIONS and not path.name.startswith((".", "~$")):
                name = Path(re.sub(r"(?i)\.gz$", "", path.name)).stem
                if (other := self._files.setdefault(name, path)) != path:
                    both = shown([other.name, path.name])
                    raise ValueError(f"{folder} has the table {name!r} twice: {both}")
        self.names = sorted(self._files)

    def declared(self, name: str) -> Declared:
        return Declared([], [])

    def table(self, name: str) -> Table:
        path = self._files[name]
        files = f"{text.escaped(path)}/*.parquet" if path.is_dir() else path
        return Table(self._db, files, "table", True, lambda row: len(row) > 1 and all(row[1:]))


class _DuckDB:
    def __init__(self, db: Database, path: Path) -> None:
        self._db, self._path = db, path
        with plain_errors(str(path)):
            db.run(f"ATTACH {literal(str(path.absolute()))} AS given (READ_ONLY)")
        rows = db.run(
            "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = 'given'"
        )
        self._places = {self._name(*row): row for row in rows}
        self.names = sorted(self._places)

    @staticmethod
    def _name(schema: str, table: str) -> str:
        return table if schema == "main" else f"{schema}.{table}"

    def declared(self, name: str) -> Declared:
        schema, table = self._places[name]
        rows = self._db.run(
            "SELECT constraint_type, constraint_column_names, referenced_table, "
            "referenced_column_names FROM duckdb_constraints() WHERE database_name = 'given' "
            f"AND schema_name = {literal(schema)} AND table_name = {literal(table)}"
        )
        return Declared(
            next((columns for kind, columns, *_ in rows if kind == "PRIMARY KEY"), []),
            [
                ForeignKey(columns, self._name(schema, other), references)
                for kind, columns, other, references in rows
                if kind == "FOREIGN KEY"
            ],
        )

    def table(self, name: str) -> Table:
        whole = ".".join(map(identifier, ["given", *self._places[name]]))
        columns = [row[0] for row in self._db.run(f"DESCRIBE {whole}") if row[1] != "BLOB"]
        rows = f"(SELECT {', '.join(map(identifier, columns))} FROM {whole})"
        return Table(self._db, named(name, rows, columns), "table", None, bool)


class _SQLite:
    def __init__(self, db: Database, connection: sqlite3.Connection) -> None:
        self._db, self._connection = db, connection
        connection.execute("BEGIN")
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        self.names = sorted(name for (name,) in connection.execute(query))

    def declared(self, name: str) -> Declared:
        run = self._connection.execute
        key = run("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [name])
        others = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
        return Declared([column for (column,) in key], foreign_keys(run(others, [name])))

    def table(self, name: str) -> Table:
        run = self._connection.execute
        query = "SELECT name FROM pragma_table_xinfo(?) WHERE type NOT LIKE '%BLOB%'"
        columns = [column for (column,) in run(query, [name])]
        rows = run(f"SELECT {', '.join(map(identifier, columns))} FROM {identifier(name)}")
        with (copy := self._db.scratch_file()).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(rows)
        return Table(self._db, named(name, copy, columns), "table", None, bool)


@contextlib.contextmanager
def _sqlite(db: Database, path: Path) -> Iterator[Source]:
    try:
        address = f"{path.absolute().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as connection:
            yield _SQLite(db, connection)
    except sqlite3.Error as error:
        raise ValueError(f"{path}: {error}") from error
