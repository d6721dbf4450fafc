"""SQL expressions that read a column as ids or numbers, once its cells are checked."""

from collections.abc import Sequence

from khop._base.arguments import shown
from khop._importer.database import Database, literals
from khop._importer.notes import warn
from khop._importer.table import Table

_SPREADSHEET_ERRORS = ["#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#null!", "#num!"]
NO_VALUE = [*_SPREADSHEET_ERRORS, "n/a", "nan", "null", "<na>", "\\n"]
NOT_AVAILABLE = literals([*NO_VALUE, "na", "none", "-", "?"])  # these could also be words
ISO_DATE = r"^\d{4}[-/]\d\d?[-/]\d\d?($|[ T]\d)"
_LIKE_A_NUMBER = r"[-+−($€£ ]*[.,]?\d[\d.,'' \x{a0}\x{202f}]*([eE][-+]?\d+)?[-%)$€£ ]*"  # noqa: RUF001
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(,\d{3})+"
_BY_A_SPREADSHEET = {
    "a long number that a spreadsheet has rounded": r"\d([.,]\d+)?[Ee]\+\d\d",
    "a name that a spreadsheet has made a date": r"\d\d?-[A-Z][a-z]{2}|\d{4}-\d\d-\d\d",
}


def id_text(table: Table, column: int) -> str:
    if table.types[column] in ("FLOAT", "DOUBLE"):  # what a gap makes of integers in pandas
        exact = 2**24 if table.types[column] == "FLOAT" else 2**53
        inexact = f"c{column} <> floor(c{column}) OR abs(c{column}) >= {exact}"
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


def warn_of_spellings(db: Database, sql: str, column: str, what: str) -> None:
    """Text is kept as written, but "Ann" beside "ann.", or "7" beside "7.0", is often a slip."""
    loose = rf"regexp_replace(lower(nfc_normalize({column})), '\.0*$', '')"
    alike = db.run(
        f"SELECT min({column}), max({column}) FROM {sql} GROUP BY {loose} HAVING count(*) > 1 "
        "ORDER BY 1 LIMIT 1"
    )
    for one, other in alike:
        warn(f"{shown([one])} and {shown([other])} are different {what}")


def warn_of_lookalikes(db: Database, sql: str, column: str, what: str) -> None:
    """Among ids or classes: two spellings, and what a spreadsheet adds or changes."""
    warn_of_spellings(db, sql, column, what)
    [(numbers, words, word)] = db.run(
        f"SELECT count(n), count(*) - count(n), min({column}) FILTER (WHERE n IS NULL) FROM "
        f"(SELECT {column}, CASE WHEN regexp_full_match({column}, '[-+.0-9]+') THEN 1 END AS n "
        f"FROM {sql})"
    )
    if 0 < 2 * words < numbers:
        warn(f"most {what} are numbers, but {words:,} not, such as {shown([word])}")
    if db.count(f"{sql} WHERE regexp_full_match({column}, '(?i)(grand )?totals?:?')"):
        warn(f"the {what} include a 'Total'; if it is a row of sums, delete it")
    for cause, pattern in _BY_A_SPREADSHEET.items():
        like = f"regexp_full_match({column}, '{pattern}')"
        [(count, example)] = db.run(f"SELECT count(*), min({column}) FROM {sql} WHERE {like}")
        if count and ("rounded" in cause or 2 * count < numbers + words):
            warn(f"among the {what}, {example!r} looks like {cause}; keep that column as text")


def available(table: Table, column: int) -> str:
    """The column, with NULL for the words that stand for a missing number."""
    if column not in table.texts:
        return f"c{column}"
    return f"CASE WHEN lower(c{column}) NOT IN ({NOT_AVAILABLE}) THEN c{column} END"


def is_numeric(table: Table, column: int) -> bool:
    """True if most cells look like numbers, so that a stray word is reported and not obeyed."""
    if column not in table.texts:
        return column not in table.lists and column not in table.dates
    cell = available(table, column)
    like = f"regexp_full_match({cell}, '(?i){_LIKE_A_NUMBER}|true|false')"
    filled, numbers = table.row(f"count({cell})", f"count(*) FILTER (WHERE {like})")
    return bool(2 * numbers > filled)


def number_text(table: Table, column: int) -> str:
    """The cells with a decimal point. A comma is one only where it cannot mark thousands."""
    cell = available(table, column)
    decimal = f"contains(c{column}, ',') AND NOT regexp_full_match(c{column}, '{_THOUSANDS}')"
    commas, points = table.row(f"bool_or({decimal})", f"bool_or(contains(c{column}, '.'))")
    return f"replace({cell}, ',', '.')" if commas and not points else cell


def numbers(table: Table, column: int) -> str:
    """A DOUBLE that float32 can hold, or NULL where the cell is missing."""
    cell = value = f"c{column}"
    if column in table.texts:
        cell = number_text(table, column)
        value = f"CASE lower(c{column}) WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {cell} END"
    value = f"TRY_CAST({value} AS DOUBLE)"
    unreadable = f"{cell} IS NOT NULL AND NOT coalesce(abs({value}) < 3e38, false)"
    remedy = "write numbers like 1234.5, without units or thousands separators"
    table.refuse(unreadable, [column], "a value that is not a plain, finite number", remedy)
    return value
