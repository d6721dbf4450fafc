"""The time of each row of a database: its own, or that of the rows that it points at."""

from collections.abc import Sequence

from khop._data import ImportedTable
from khop._importer.table import Table
from khop._importer.times import MICROSECONDS, Times, common_unit, times_of

TIME_OF_DAY = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"


def own_times(table: Table, described: ImportedTable, time_format: str | None) -> Times | None:
    if described.time is None:
        return None
    times = times_of(table, table.find(described.time), described.time_format or time_format)
    if described.time_of_day is None:
        return times
    column = table.find(described.time_of_day)
    fits = f"regexp_full_match(c{column}, '{TIME_OF_DAY}')"
    clock = f"CASE WHEN {fits} THEN TRY_CAST(c{column} AS TIME) END"
    unreadable = f"c{column} IS NOT NULL AND {clock} IS NULL"
    table.refuse(unreadable, [column], "an unreadable time of day", "write it like 14:30:00")
    if times.kind != "date":
        raise ValueError(f"{table.title}: time_of_day goes with dates, but the times are numbers")
    return times._replace(sql=f"({times.sql} + coalesce(epoch_us({clock}), 0))")


def unit_of(columns: Sequence[Times]) -> str | None:
    """Beside dates, whole numbers are seconds since 1970, if they can be."""
    if any(own.kind == "date" for own in columns):
        columns = [
            own._replace(kind="seconds", most=own.most * MICROSECONDS)
            if own.kind == "integer"
            else own
            for own in columns
        ]
    return common_unit(columns)


def inherited(own: str | None, others: Sequence[str]) -> str:
    """A row's own time, or else the latest of the others, if they are all known."""
    if not others:
        return own or "NULL"
    known = " AND ".join(f"{time} IS NOT NULL" for time in others)
    latest = f"CASE WHEN {known} THEN greatest({', '.join(others)}) END"
    return latest if own is None else f"coalesce({own}, {latest})"
