"""A database's table as tidy text, so that all kinds of source give the same cells."""

from collections.abc import Iterable, Sequence

from khop._importer.database import literals
from khop._importer.table import Table
from khop._importer.values import NO_VALUE

_NO_VALUE = literals(["", *NO_VALUE])


def load_tidily(table: Table, columns: Iterable[int]) -> None:
    """Spaces around a cell go, as does the ".0" of a whole number. A missing value is NULL."""
    columns = list(dict.fromkeys(columns))
    table.load_as_text(columns)
    cells = []
    for i in columns:
        cell = f"trim(c{i})"
        whole = rf"regexp_replace({cell}, '^(-?\d+)\.0+$', '\1')"
        cells.append(
            f"CASE WHEN strlen({cell}) < 8 AND lower({cell}) IN ({_NO_VALUE}) THEN NULL "
            f"WHEN contains(c{i}, '.0') THEN {whole} ELSE {cell} END AS c{i}"
        )
    rewrite(table, f"SELECT {', '.join(cells)} FROM {table.sql}")


def rewrite(table: Table, query: str) -> None:
    earlier, table.sql = table.sql, table.db.create(query)
    table.db.run(f"DROP TABLE {earlier}")


def key_text(columns: Sequence[int]) -> str:
    """A key as one text, or NULL if a part is missing. Bars join the parts."""
    if len(columns) == 1:
        return f"c{columns[0]}"
    return " || '|' || ".join(rf"replace(replace(c{i}, '\', '\\'), '|', '\|')" for i in columns)


def is_unique(table: Table, columns: Sequence[int]) -> bool:
    """Whether every row has these values, and no two the same."""
    keys = (
        f"(SELECT {key_text(columns)} AS key FROM {table.sql} GROUP BY key) WHERE key IS NOT NULL"
    )
    return table.db.count(keys) == table.count()
