"""SQL expressions that read a column as ids, numbers or times, once its cells are checked."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from khop._importer.database import Database, literal, literals
from khop._importer.table import Table, log

_NOT_AVAILABLE = literals(["na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-", "?"])
_LIKE_A_NUMBER = r"[-+−($€£ ]*[.,]?\d[\d.,'' \x{a0}\x{202f}]*([eE][-+]?\d+)?[-%)$€£ ]*"  # noqa: RUF001
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(,\d{3})+"
_MICROSECONDS = 1_000_000


def id_text(table: Table, column: int) -> str:
    if table.types[column] in ("FLOAT", "DOUBLE"):  # what a gap makes of integers in pandas
        exact = 2**24 if table.types[column] == "FLOAT" else 2**53
        inexact = f"c{column} <> floor(c{column}) OR abs(c{column}) > {exact}"
        remedy = "store ids as integers or text"
        table.refuse(inexact, [column], "an id that is not an exact whole number", remedy)
        return f"CAST(CAST(c{column} AS BIGINT) AS VARCHAR)"
    return f"CAST(c{column} AS VARCHAR)"


def id_integer(table: Table, column: int) -> str:
    """NULL where an integer would not give the id back as written, as for "007"."""
    if table.types[column].endswith(("INT", "INTEGER")):
        return f"TRY_CAST(c{column} AS BIGINT)"
    text = id_text(table, column)
    number = f"TRY_CAST({text} AS BIGINT)"
    return f"CASE WHEN CAST({number} AS VARCHAR) = {text} THEN {number} END"


def index(table: Table, column: int, count: int, noun: str, example: Sequence[int]) -> str:
    """A column of numbers below `count`. A row that has none is shown by the columns `example`."""
    number = id_integer(table, column)
    outside = f"NOT coalesce({number} BETWEEN 0 AND {count - 1}, false)"
    table.refuse(outside, example, f"no valid {noun}", f"{noun}s are 0 to {count - 1}")
    return number


def has_integer_ids(table: Table, column: int) -> bool:
    return not table.count(f"c{column} IS NOT NULL AND {id_integer(table, column)} IS NULL")


def warn_of_lookalikes(db: Database, sql: str, column: str, what: str) -> None:
    """Text is kept as written, but "Ann" beside "ann.", or "7" beside "7.0", is often a slip."""
    loose = rf"regexp_replace(lower(nfc_normalize({column})), '\.0*$', '')"
    alike = db.run(
        f"SELECT min({column}), max({column}) FROM {sql} GROUP BY {loose} HAVING count(*) > 1 "
        "ORDER BY 1 LIMIT 1"
    )
    for one, other in alike:
        log.warning(f"warning: {one!r} and {other!r} are different {what}")
    [(numbers, words, word)] = db.run(
        f"SELECT count(n), count(*) - count(n), min({column}) FILTER (WHERE n IS NULL) FROM "
        f"(SELECT {column}, CASE WHEN regexp_full_match({column}, '[-+.0-9]+') THEN 1 END AS n "
        f"FROM {sql})"
    )
    if 0 < 2 * words < numbers:
        log.warning(f"warning: most {what} are numbers, but {words:,} not, such as {word!r}")


def moments(table: Table, cells: Sequence[str]) -> list[tuple[float, float]]:
    """Each expression's mean and standard deviation."""
    found = table.row(*(f"[avg({cell}), stddev_pop({cell})]" for cell in cells))
    # Rounded, because the last bits of a parallel sum change from run to run.
    return [(float(f"{mean or 0:.9g}"), float(f"{std or 0:.9g}")) for mean, std in found]


def plain_numbers(table: Table) -> set[int]:
    """The columns that hold a finite number in every row, and so need no closer look."""
    columns = [i for i in table.columns if i not in table.lists and i not in table.dates]
    checks = (f"bool_and(coalesce(abs(TRY_CAST(c{i} AS DOUBLE)) < 3e38, false))" for i in columns)
    return set(itertools.compress(columns, table.row(*checks)))


def available(table: Table, column: int) -> str:
    """The column, with NULL for the words that stand for a missing number."""
    if column not in table.texts:
        return f"c{column}"
    return f"CASE WHEN lower(c{column}) NOT IN ({_NOT_AVAILABLE}) THEN c{column} END"


def is_numeric(table: Table, column: int) -> bool:
    """True if most cells look like numbers, so that a stray word is reported and not obeyed."""
    if column not in table.texts:
        return column not in table.lists | table.dates
    cell = available(table, column)
    like = f"regexp_full_match({cell}, '(?i){_LIKE_A_NUMBER}|true|false')"
    filled, numbers = table.row(f"count({cell})", f"count(*) FILTER (WHERE {like})")
    return bool(2 * numbers > filled)


def _number_text(table: Table, column: int) -> str:
    """The cells with a decimal point. A comma is one only where it cannot mark thousands."""
    cell = available(table, column)
    decimal = f"contains(c{column}, ',') AND NOT regexp_full_match(c{column}, '{_THOUSANDS}')"
    commas, points = table.row(f"bool_or({decimal})", f"bool_or(contains(c{column}, '.'))")
    return f"replace({cell}, ',', '.')" if commas and not points else cell


def numbers(table: Table, column: int) -> str:
    """A DOUBLE that float32 can hold, or NULL where the cell is missing."""
    cell = value = f"c{column}"
    if column in table.texts:
        cell = _number_text(table, column)
        value = f"CASE lower(c{column}) WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {cell} END"
    value = f"TRY_CAST({value} AS DOUBLE)"
    unreadable = f"{cell} IS NOT NULL AND NOT coalesce(abs({value}) < 3e38, false)"
    remedy = "write numbers like 1234.5, without units or thousands separators"
    table.refuse(unreadable, [column], "a value that is not a plain, finite number", remedy)
    return value


class Times(NamedTuple):
    """A time column: "integer", fractional "seconds" or "date". The last two are microseconds."""

    title: str
    kind: str
    sql: str

    def in_unit(self, unit: str) -> str:
        if self.kind == "integer" and unit != "integer":
            return f"{self.sql} * {_MICROSECONDS}"
        return self.sql


def times(table: Table, column: int, time_format: str | None) -> Times:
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
        text = _number_text(table, column) if column in table.texts else f"CAST({cell} AS VARCHAR)"
        if table.count(rf"NOT regexp_full_match({text}, '[-+]?\d+(\.0*)?')"):
            exact = f"TRY_CAST({text} AS DECIMAL(30, 7))"
            value, kind = f"TRY_CAST({exact} * {_MICROSECONDS} AS BIGINT)", "seconds"
        else:
            value, kind = f"TRY_CAST({text} AS BIGINT)", "integer"
    else:  # only dates that start with the year: 01/02/2024 could be either of two days
        text = f"CAST({cell} AS VARCHAR)"
        dated = rf"CASE WHEN regexp_matches({text}, '^\d{{4}}[-/]') THEN {text} END"
        seconds = rf"regexp_replace({dated}, '([ T]\d\d?:\d\d)($|[-+Z])', '\1:00\2')"
        value = f"epoch_us(TRY_CAST({seconds} AS TIMESTAMPTZ))"
    table.refuse(f"{cell} IS NOT NULL AND {value} IS NULL", [column], "an unreadable time", remedy)
    return Times(table.title, kind, value)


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
    return "integer" if titles.keys() == {"integer"} else "microseconds"
