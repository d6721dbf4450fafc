"""What the importer asks of a database, and what the kinds of database share."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from khop._data import ForeignKey
from khop._importer.files import Converted
from khop._importer.layout import Layout
from khop._importer.table import Table


class Declared(NamedTuple):
    key: list[str]
    foreign_keys: list[ForeignKey]


class Source(Protocol):
    """All its tables are read as of one moment, where the database can do that."""

    names: list[str]  # of its tables

    def declared(self, name: str) -> Declared: ...

    def table(self, name: str) -> Table: ...


def foreign_keys(rows: Iterable[tuple[object, str, str, str | None]]) -> list[ForeignKey]:
    """From a catalogue's rows: the key's number, the other table, a column and its counterpart."""
    groups = (list(group) for _, group in itertools.groupby(rows, lambda row: row[0]))
    return [
        ForeignKey([row[2] for row in own], own[0][1], [row[3] for row in own if row[3]])
        for own in groups
    ]


def named(name: str, rows: object, columns: list[str]) -> Converted:
    """A table whose rows are a scratch CSV file without a header, or a table in SQL."""
    return Converted(f"table {name!r:.60}", rows, Layout(",", 0, len(columns), columns))  # type: ignore[arg-type]
