"""Reads a column as times, and settles the one unit of a dataset's times."""

import datetime
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from khop._data import NEVER, Contents, Increment, import_record
from khop._importer.database import literal
from khop._importer.notes import warn
from khop._importer.table import Table
from khop._importer.values import available, is_numeric, number_text

MICROSECONDS = 1_000_000
DAY = 86_400 * MICROSECONDS
_EPOCH_SECONDS = 1e8, 1e11  # from 1973 to the year 5138
_SERIAL_DAYS = 20_000, 60_000  # as a spreadsheet counts them, from 1954 to 2064
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"


class Times(NamedTuple):
    """A time column: "integer", fractional "seconds" or "date". The last two are microseconds."""

    title: str
    kind: str
    sql: str
    most: int  # its greatest magnitude

    def in_unit(self, unit: str) -> str:
        if self.kind == "integer" and unit != "integer":
            return f"{self.sql} * {MICROSECONDS}"
        return self.sql

    def most_in(self, unit: str) -> int:
        return self.most * (MICROSECONDS if self.kind == "integer" and unit != "integer" else 1)

    def check_beside(self, title: str, most: int, unit: str, has_dates: bool) -> None:
        """Against other times, whose greatest magnitude in `unit` is `most`."""
        own, second = self.most_in(unit), 1 if unit == "integer" else MICROSECONDS
        since_1970 = _EPOCH_SECONDS[0] <= own / second < _EPOCH_SECONDS[1]
        if has_dates and self.kind != "date" and own and not since_1970:
            raise ValueError(
                f"{title} has dates, but {self.title} has numbers such as {own / second:.12g}, "
                "which are not seconds since 1970; write both as dates"
            )
        if 0 < 500 * min(own, most) < max(own, most) >= _EPOCH_SECONDS[0] * second:
            warn(
                f"the times of {self.title} reach {own / second:.12g}, and those of {title} "
                f"{most / second:.12g}; they are compared as they are, so write both in one unit"
            )


def times_of(table: Table, column: int, time_format: str | None) -> Times:
    cell, kind = available(table, column), "date"
    remedy = "write times as numbers or like 2024-01-31 09:30:00, or pass `time_format`"
    if column in table.dates:
        value = f"epoch_us(CAST({cell} AS TIMESTAMPTZ))"
    elif time_format is not None:
        value = f"epoch_us(try_strptime(CAST({cell} AS VARCHAR), {literal(time_format)}))"
        remedy = f"it does not match `time_format` {time_format!r}"
    elif table.types[column].endswith(("INT", "INTEGER")):
        value, kind = f"TRY_CAST({cell} AS BIGINT)", "integer"
    elif is_numeric(table, column):
        text = number_text(table, column) if column in table.texts else f"CAST({cell} AS VARCHAR)"
        if table.count(rf"NOT regexp_full_match({text}, '[-+]?\d+(\.0*)?')"):
            exact = f"TRY_CAST({text} AS DECIMAL(30, 7))"
            value, kind = f"TRY_CAST({exact} * {MICROSECONDS} AS BIGINT)", "seconds"
        else:
            value, kind = f"TRY_CAST({text} AS BIGINT)", "integer"
    else:  # only dates that start with the year: 01/02/2024 could be either of two days
        text = f"CAST({cell} AS VARCHAR)"
        dated = rf"CASE WHEN regexp_matches({text}, '^\d{{4}}[-/]') THEN {text} END"
        seconds = rf"regexp_replace({dated}, '([ T]\d\d?:\d\d)($|[-+Z])', '\1:00\2')"
        value = f"epoch_us(TRY_CAST({seconds} AS TIMESTAMPTZ))"
    table.refuse(f"{cell} IS NOT NULL AND {value} IS NULL", [column], "an unreadable time", remedy)
    least, most = table.row(f"coalesce(min({value}), 0)", f"coalesce(max({value}), 0)")
    if time_format is not None and column in table.dates:
        warn(f"`time_format` is not used for {table.title}, whose times are stored as dates")
    elif time_format is not None:
        _check_years(table, column, value, time_format)
    elif kind != "date" and most:
        _doubt_numbers(table, column, kind, least, most)
    return Times(table.title, kind, value, max(-least, most))


def _check_years(table: Table, column: int, value: str, time_format: str) -> None:
    year = f"year(make_timestamp({value}))"
    remedy = "for two digits, write %y in `time_format`"
    table.refuse(f"{year} < 1000", [column], "a year before 1000", remedy)
    if "%y" in time_format and (ahead := table.count(f"{year} > {datetime.date.today().year}")):
        warn(
            f"{table.title}: `time_format` reads two digits as a year from 1969 to 2068, which "
            f"puts {ahead:,} times in the future; write the years in full"
        )


def _doubt_numbers(table: Table, column: int, kind: str, least: int, most: int) -> None:
    name = f"{table.title}: the times in {table.names[column]!r:.60}"
    if table.types[column] == "FLOAT" and most >= 2**24 * (
        1 if kind == "integer" else MICROSECONDS
    ):
        warn(f"{name} are 32-bit floats, which have rounded them; store them as integers")
    if (
        kind == "seconds"
        and _SERIAL_DAYS[0] <= least / MICROSECONDS <= most / MICROSECONDS < _SERIAL_DAYS[1]
    ):
        warn(
            f"{name} are read as seconds, but look like a spreadsheet's days; if so, save them "
            "as dates, and give `time_format` unless they start with the year"
        )
    is_compact = f"regexp_full_match(CAST(c{column} AS VARCHAR), '{_COMPACT_DATE}')"
    if 19_000_000 < least <= most < 21_000_000 and not table.count(f"NOT {is_compact}"):
        warn(f'{name} are read as numbers, but look like dates; pass `time_format="%Y%m%d"`')


def common_unit(columns: Sequence[Times]) -> str | None:
    """One unit for a dataset's times, since sampling compares them with each other."""
    titles = {column.kind: column.title for column in columns}
    if "integer" in titles and "date" in titles:
        raise ValueError(
            f"{titles['date']} has dates, but {titles['integer']} has whole numbers of unknown "
            "unit; write both as dates or both as numbers"
        )
    if not titles:
        return None
    unit = "integer" if titles.keys() == {"integer"} else "microseconds"
    guide = max(columns, key=lambda column: (column.kind == "date", column.most_in(unit)))
    for column in columns:
        if column.kind != "date":
            column.check_beside(guide.title, guide.most_in(unit), unit, guide.kind == "date")
    return unit


class Clock(NamedTuple):
    """The times of a dataset, which those of a later table must fit."""

    unit: str
    latest: int  # just after the last event

    def read(self, table: Table, column: int, time_format: str | None = None) -> str:
        own = times_of(table, column, time_format)
        table.refuse(f"{own.sql} IS NULL", [column], "no time", "give every row one")
        return self.fitted(own)

    def fitted(self, own: Times) -> str:
        """The times in the dataset's unit."""
        if self.unit == "integer" and own.kind != "integer":
            raise ValueError(f"{own.title} needs whole numbers as times, like the dataset's")
        has_dates = self.unit != "integer" and self.latest >= _EPOCH_SECONDS[0] * MICROSECONDS
        own.check_beside("the dataset", abs(self.latest), self.unit, has_dates)
        return own.in_unit(self.unit)

    def after(self, increment: Increment) -> "Clock":
        times = [own.time for own in increment.nodes.values()]
        period = _period([*times, *(own.edges.time for own in increment.edges.values())])
        return self._replace(latest=max(self.latest, period[1] + 1)) if period else self


def _period(times: Iterable[torch.Tensor | None]) -> tuple[int, int] | None:
    known = (own[own != NEVER] for own in times if own is not None)
    ends = [int(end) for own in known if len(own) for end in own.aminmax()]
    return (min(ends), max(ends)) if ends else None


def period_of(data: Contents) -> tuple[int, int]:
    """The first and last time of any node or edge; zeros if there is none."""
    return _period(data.structure.times()) or (0, 0)


def clock_of(data: Contents) -> Clock:
    if not data.structure.has("times"):
        raise ValueError("the run needs times, but the dataset has none; import it with some")
    return Clock(import_record(data.metadata).time_unit or "integer", period_of(data)[1] + 1)
