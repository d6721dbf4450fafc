"""Guesses what each column of a database's table holds, and which one is the rows' time."""

import copy
import re
from typing import NamedTuple

from khop._importer import values
from khop._importer.database import literal
from khop._importer.encodings import is_vector, vector
from khop._importer.relational.keys import Choice, is_id_name
from khop._importer.relational.stamps import TIME_OF_DAY
from khop._importer.table import Table, normalised
from khop._importer.times import times_of

_MOST_CATEGORIES = 200
_MOST_CATEGORY_VALUES = 1 << 27  # rows times categories, beyond which a wide column is hashed
_FEW_CATEGORIES = 32
_FILLED = 0.5  # the least share of rows that have a table's time
_EPOCH = 1e8, 1e13  # seconds or milliseconds since 1970
_LOCAL_DATE = r"^\d\d?([-./])\d\d?[-./]\d{4}($| \d)"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*"
_SPELLED_DATE = rf"^(\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )\d{{4}}($| \d)"
_SPELLED_DAYS = ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")
_NOT_THE_TIME = re.compile("birth|born|dob|due|expir|deadline|until")
_LATER = re.compile("updat|modif|last|end|clos|cancel|delet|ship|deliver|return|churn|finish|^to$")
_THE_TIME = re.compile(
    "(event)?(date|time|datetime|timestamp|ts|t|day)|.*(creat|insert|sign|regist).*"
)
_TIME_NAME = re.compile(r"(?i)(.*[\W_])?(ts|t|at|on|day|step|epoch)|.*(time|date|stamp|created).*")
_CODES = re.compile("zip|postal|postcode|phone")


class Kind(NamedTuple):
    name: str | None  # None leaves the column out
    choice: Choice
    time_format: str | None = None


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(name))


def kind_of(table: Table, column: int) -> Kind:
    """It looks at each different value once."""
    name, cell, rows = table.names[column], f"c{column}", table.count()
    own = copy.copy(table)
    own.sql = table.db.create(
        f"SELECT {cell}, count(*) AS n FROM {table.sql} WHERE {cell} IS NOT NULL GROUP BY {cell}"
    )
    try:
        distinct, filled = own.row("count(*)", "coalesce(sum(n), 0)")
        if distinct == 0 or (
            distinct == 1 and filled == rows and not _matches(own, column, values.ISO_DATE)
        ):
            return Kind(None, Choice("the same in every row"))
        is_code = is_id_name(name) or bool(_CODES.search(normalised(name)))
        return (None if is_code else _measurement(own, column, rows)) or _words(
            own, column, rows, is_code
        )
    finally:
        table.db.run(f"DROP TABLE {own.sql}")


def _matches(own: Table, column: int, pattern: str) -> bool:
    cell = values.available(own, column)
    return bool(own.row(f"bool_and(regexp_matches({cell}, {literal(pattern)}))")[0])


def _measurement(own: Table, column: int, rows: int) -> Kind | None:
    cell = values.available(own, column)
    dated = f"regexp_matches({cell}, '{values.ISO_DATE}|{_LOCAL_DATE}|{_SPELLED_DATE}')"
    if 2 * own.count(dated) > own.count():
        return _date(own, column)
    if _matches(own, column, r"^\d+$") and own.count(rf"regexp_matches({cell}, '^0\d\d')"):
        return None
    try:
        if is_vector(own, column, is_named=False):
            return Kind("vector", Choice(f"lists of {vector(own, column)[1].shape[1]} numbers"))
        if not values.is_numeric(own, column):
            return None
        values.numbers(own, column)
    except ValueError:
        name = _words(own, column, rows, False).name if own.count() <= _MOST_CATEGORIES else None
        return Kind(name, Choice("mostly numbers, but not all are plain like 1234.5", False))
    return Kind("number", Choice(""))


def _date(own: Table, column: int) -> Kind:
    if _matches(own, column, _LOCAL_DATE):
        [mark] = own.row(f"max(regexp_extract(c{column}, '{_LOCAL_DATE}', 1))")
        days = [mark.join(parts) for parts in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))]
    elif _matches(own, column, _SPELLED_DATE):
        days = [day.replace("%b", month) for month in ("%b", "%B") for day in _SPELLED_DAYS]
    else:
        try:
            times_of(own, column, None)
        except ValueError:
            return Kind("date", Choice("some are unreadable, so the import will name them", False))
        return Kind("date", Choice(""))
    cell = values.available(own, column)
    fitting = [
        form
        for form in (day + clock for day in days for clock in ("", " %H:%M", " %H:%M:%S"))
        if not own.count(f"{cell} IS NOT NULL AND try_strptime({cell}, '{form}') IS NULL")
    ]
    if len(fitting) == 1:
        return Kind("date", Choice(""), fitting[0])
    return Kind("date", Choice(f'give the table a time_format, such as "{days[0]}"', False))


def _words(own: Table, column: int, rows: int, is_code: bool) -> Kind:
    cell = f"c{column}"
    distinct, filled, lettered, phrases = own.row(
        "count(*)",
        "sum(n)",
        rf"count_if(regexp_matches({cell}, '\pL'))",
        f"count_if(contains({cell}, ' '))",
    )
    repeats = distinct == 1 or 2 * distinct <= filled
    repeats |= distinct <= _FEW_CATEGORIES and (distinct < filled or 2 * phrases <= distinct)
    fits = distinct <= _FEW_CATEGORIES or distinct * rows <= _MOST_CATEGORY_VALUES
    doubt = "named like a key, but no table fits; " * is_id_name(own.names[column])
    if repeats and distinct <= _MOST_CATEGORIES and fits:
        return Kind("category", Choice(f"{doubt}{distinct:,} different", not doubt))
    if is_code or 2 * lettered <= distinct:
        return Kind(
            None, Choice(f"{doubt}{distinct:,} codes that are neither amounts nor words", False)
        )
    if repeats or 2 * phrases > distinct:
        return Kind("text", Choice(f"{distinct:,} different"))
    return Kind(None, Choice("names or codes that seldom repeat"))


def time_column(
    table: Table, kinds: dict[int, Kind], has_dates: bool
) -> tuple[int | None, Choice | None]:
    """When a row came to be. `has_dates` says whether any table of the database has some."""
    found = []
    for column, kind in kinds.items():
        name, cell = normalised(table.names[column]), values.available(table, column)
        is_named = bool(_THE_TIME.fullmatch(name))
        if kind.name == "number" and is_time_name(table.names[column]):
            [least, most] = table.row(
                *(f"{end}(TRY_CAST({cell} AS DOUBLE))" for end in ("min", "max"))
            )
            fits = least is not None and _EPOCH[0] <= least <= most < _EPOCH[1]
            fits |= is_named and not has_dates
        else:
            fits = kind.name == "date"
        if fits and not _NOT_THE_TIME.search(name):
            gaps = table.count(f"{cell} IS NULL")
            if gaps <= (1 - _FILLED) * table.count():
                found.append((bool(_LATER.search(name)), not is_named, gaps > 0, column))
    if not found:
        return None, None
    (is_later, is_unnamed, has_gaps, column), *others = sorted(found)
    if is_later:
        return column, Choice("the only time, but named like a later change of the row", False)
    is_sure = not others or others[0][:2] != (is_later, is_unnamed)
    why = "the only time" if not others else "by its name" if is_sure else "the first of several"
    return column, Choice(
        why + "; no example sees a row without one" * has_gaps, is_sure and not has_gaps
    )


def time_of_day(table: Table, column: int) -> int | None:
    """The column that gives the hour of these dates: "time" beside "date", with the same prefix."""
    wanted = normalised(table.names[column]).replace("date", "time")
    if not table.has(wanted) or (found := table.find(wanted)) == column:
        return None
    has_hours = table.count(f"contains(c{column}, ':') AND NOT contains(c{column}, '00:00:00')")
    return found if _matches(table, found, f"^{TIME_OF_DAY}$") and not has_hours else None
