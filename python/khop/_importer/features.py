"""Encodes a node table's columns as one float32 matrix, and records how."""

from typing import NamedTuple

import torch

from khop._importer import values
from khop._importer.database import literal
from khop._importer.table import Table, log, shown

MOST_CATEGORIES = 1000
Record = dict[str, object]  # what a dataset's metadata says about a column


class Encoding(NamedTuple):
    """`cell` is evaluated once a row, and stands for the "{}" that begins each of `outputs`."""

    record: Record
    cell: str
    outputs: list[str]


def default_columns(table: Table, taken: list[int], plain: set[int]) -> list[int]:
    """Numbers and lists of numbers. Text could as well be a name, so it must be asked for."""
    free = table.free(taken)
    chosen = [i for i in free if i in plain or values.is_numeric(table, i) or _is_vector(table, i)]
    if unused := [table.names[i] for i in free if i not in chosen and table.names[i]]:
        log.info(f"{table.title}: not used: {shown(unused)}; `feature_columns` encodes categories")
    return chosen


def encode(
    table: Table, columns: list[int], plain: set[int], fill: bool
) -> tuple[torch.Tensor, list[Record]]:
    """`plain` are the columns that are known to hold a number in every row."""
    simple = {column: f"CAST(c{column} AS DOUBLE)" for column in columns if column in plain}
    moments = dict(zip(simple, values.moments(table, list(simple.values())), strict=True))
    cells, outputs, records = [], [], []
    for i, column in enumerate(columns):
        if column in plain:
            record, cell, own = _number(simple[column], *moments[column])
        else:
            record, cell, own = _encoding(table, column, fill)
        cells.append(f"{cell} AS e{i}")
        outputs += [output.replace("{}", f"e{i}", 1) for output in own]
        records.append({"column": table.names[column], "width": len(own), **record})
    encoded = table.db.create(f"SELECT {', '.join(cells)} FROM {table.sql}")
    log.info(f"{table.title}: features are {shown([table.names[i] for i in columns])}")
    return table.db.matrix(encoded, outputs), records


def _number(cell: str, mean: float, std: float) -> Encoding:
    return Encoding({"encoding": "number", "mean": mean, "std": std}, cell, ["{}"])


def _encoding(table: Table, column: int, fill: bool) -> Encoding:
    if _is_vector(table, column):
        encoding, cell = _vector(table, column), f"c{column}"
    elif values.is_numeric(table, column):
        cell = values.numbers(table, column)
        [(mean, std)] = values.moments(table, [cell])
        encoding = _number(f"coalesce({cell}, CAST('{mean}' AS DOUBLE))", mean, std)
    else:
        cell = f"c{column}"
        listed = column in table.lists
        items = f"CAST({cell} AS VARCHAR[])" if listed else f"[CAST({cell} AS VARCHAR)]"
        names = categories(table, column, items)
        outputs = [f"coalesce(list_contains({{}}, {literal(name)}), false)" for name in names]
        encoding = Encoding({"encoding": "categories", "categories": names}, items, outputs)
    if not fill:
        remedy = "`fill_missing=True` uses the column's mean, or zeros for categories and lists"
        table.refuse(f"{cell} IS NULL", [column], "a missing feature", remedy)
    return encoding


def categories(table: Table, column: int, items: str) -> list[str]:
    """The sorted values of a list expression."""
    rows = table.db.run(
        f"SELECT DISTINCT item FROM (SELECT unnest({items}) AS item FROM {table.sql}) "
        f"WHERE item <> '' ORDER BY item LIMIT {MOST_CATEGORIES + 1}"
    )
    if not 0 < len(rows) <= MOST_CATEGORIES:
        problem = f"more than {MOST_CATEGORIES:,} different values" if rows else "no values"
        raise ValueError(
            f"{table.title}: column {table.names[column]!r} has {problem}, so it cannot be "
            "encoded as categories"
        )
    return [row[0] for row in rows]


def _is_vector(table: Table, column: int) -> bool:
    if column in table.texts:
        bracketed = table.count(rf"regexp_matches(c{column}, '^\[\s*[-+.\d]')")
        return 2 * bracketed > table.count(f"c{column} IS NOT NULL")
    return column in table.lists and not table.types[column].startswith(("VARCHAR", "ENUM"))


def _vector(table: Table, column: int) -> Encoding:
    cell = f"TRY_CAST(c{column} AS FLOAT[])"
    [width] = table.row(f"coalesce(mode(len({cell})), 0)")
    whole = f"len({cell}) = {width} AND list_count({cell}) = {width} AND isfinite(list_sum({cell}))"
    ragged = f"c{column} IS NOT NULL AND NOT coalesce({whole}, false)"
    remedy = "write lists of one length, like [0.5, 1.5]"
    table.refuse(ragged, [column], f"a value that is not a list of {width} finite numbers", remedy)
    if width == 0:
        raise ValueError(f"{table.title}: column {table.names[column]!r} has no values")
    outputs = [f"coalesce({{}}[{i + 1}], 0)" for i in range(width)]
    return Encoding({"encoding": "vector"}, cell, outputs)
