"""Reads a PostgreSQL database, in one read-only snapshot, and keeps its password out of sight."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from khop._base.extras import extra
from khop._importer.database import Database, identifier
from khop._importer.relational.source import Declared, Source, foreign_keys, named
from khop._importer.table import Table

# A password may hold any mark without its escape, so it reaches to the last "@".
_IN_FRONT = re.compile(r"(\w+://[^:/?]*):(.*)(@[^@]*)", re.DOTALL)
_AS_OPTION = re.compile(r"(?<=[?&])(ssl)?password=([^&]*)&?")
_SETTINGS = (
    "TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "LOCAL DateStyle = 'ISO'",
    "LOCAL TimeZone = 'UTC'",
    "LOCAL extra_float_digits = 3",
    # Either would give a table's rows in another order each time.
    "LOCAL synchronize_seqscans = off",
    "LOCAL max_parallel_workers_per_gather = 0",
)
_TABLES = """
    SELECT c.oid::int8, n.nspname::text, c.relname::text, pg_table_is_visible(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND has_table_privilege(c.oid, 'SELECT')
      AND has_schema_privilege(n.oid, 'USAGE') AND n.nspname !~ '^(pg_|information_schema$)'"""
_COLUMNS = """
    SELECT a.attname::text, t.typname::text, t.typcategory::text
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    WHERE a.attrelid = {} AND a.attnum > 0 AND NOT a.attisdropped AND t.typname <> 'bytea'
    ORDER BY a.attnum"""
_KEYS = """
    SELECT c.oid::int8, c.confrelid::int8, own.attname::text, other.attname::text
    FROM pg_constraint c
    CROSS JOIN unnest(c.conkey, c.confkey) WITH ORDINALITY AS k(own, other, place)
    JOIN pg_attribute own ON (own.attrelid, own.attnum) = (c.conrelid, k.own)
    LEFT JOIN pg_attribute other ON (other.attrelid, other.attnum) = (c.confrelid, k.other)
    WHERE c.conrelid = {} AND c.contype IN ('p', 'f') ORDER BY c.oid, k.place"""


def is_url(source: str) -> bool:
    return source.startswith(("postgresql://", "postgres://"))


def without_password(url: str) -> tuple[str, list[tuple[str, str]]]:
    """The URL without its passwords, and those as connection options."""
    found = [(f"{ssl}password", word) for ssl, word in _AS_OPTION.findall(url)]
    url = _AS_OPTION.sub("", url).rstrip("?&")
    if match := _IN_FRONT.fullmatch(url):
        url, found = match[1] + match[3], [("password", match[2]), *found]
    return url, [(option, unquote(word)) for option, word in found]


@contextlib.contextmanager
def postgres(db: Database, url: str) -> Iterator[Source]:
    driver, _ = extra("adbc_driver_postgresql.dbapi", "postgres"), extra("pyarrow", "postgres")
    public, secrets = without_password(url)
    address = public
    for option, word in secrets:
        address += f"{'&' if '?' in address else '?'}{option}={quote(word, safe='')}"
    try:
        with driver.connect(address) as connection, connection.cursor() as cursor:
            yield _Postgres(db, cursor)
    except driver.Error as error:
        cause = str(error).replace(address, public)  # libpq repeats a URL that it cannot parse
        hint = "; set PGPASSWORD, or use ~/.pgpass" * ("no password supplied" in cause)
        raise OSError(f"{public}: {cause.strip()}{hint}") from None


class _Postgres:
    def __init__(self, db: Database, cursor: Any) -> None:
        self._db, self._cursor = db, cursor
        for setting in _SETTINGS:
            cursor.execute(f"SET {setting}")
        self._tables = {
            table if is_visible else f"{schema}.{table}": (oid, schema, table)
            for oid, schema, table, is_visible in self._rows(_TABLES)
        }
        self.names = sorted(self._tables)

    def _rows(self, query: str) -> list[Any]:
        self._cursor.execute(query)
        return list(self._cursor.fetchall())

    def declared(self, name: str) -> Declared:
        rows = self._rows(_KEYS.format(self._tables[name][0]))
        names = {oid: name for name, (oid, *_) in self._tables.items()}
        others = [(key, names[table], a, b) for key, table, a, b in rows if table in names]
        return Declared([own for _, table, own, _ in rows if not table], foreign_keys(others))

    def table(self, name: str) -> Table:
        oid, *place = self._tables[name]
        columns, cells = self._rows(_COLUMNS.format(oid)), []
        for i, (column, kind, category) in enumerate(columns):
            cell = identifier(column) + "::numeric" * (kind == "money")
            cells.append(f"{f'to_json({cell})' if category == 'A' else cell}::text AS c{i}")
        self._cursor.execute(f"SELECT {', '.join(cells)} FROM {'.'.join(map(identifier, place))}")
        stream = self._db.register(self._cursor.fetch_record_batch())
        rows = self._db.create(f"SELECT * FROM {stream}")
        return Table(self._db, named(name, rows, [c[0] for c in columns]), "table", None, bool)
