"""Turns a column of each kind into floats with a record of how, and joins those to one matrix."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from khop._base.arguments import shown
from khop._base.extras import extra
from khop._importer.database import SLICE_VALUES, Array, Database, literals
from khop._importer.numbers import NumberFeatures, Numbers, Record, warn_if_blurred
from khop._importer.table import Table
from khop._importer.times import DAY, times_of
from khop._importer.values import warn_of_spellings

Encoded = tuple[Record, Array]

HASHED_WIDTH = 64
_TEXTS_AT_ONCE = 4096
MOST_CATEGORIES = 1000
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_LIST = "|".join(rf"{_NUMBER}({mark}{_NUMBER})+" for mark in (r"\s*,\s*", r"\s*[;|]\s*", r"\s+"))
# What would pass for a list, but is one number: 0,5 and 1,234,567.8 and 1.234,5 and 1 234.
_ONE_NUMBER = r"[-+]?(\d+,\d+([eE][-+]?\d+)?|[1-9]\d{0,2}([,. ]\d{3})+([.,]\d+)?)"


def joined(
    db: Database, names: Sequence[str], numbers: Numbers, parts: Sequence[tuple[str, int] | Encoded]
) -> tuple[torch.Tensor, list[Record]]:
    """The float32 matrix of the named columns, and their records.

    A part is encoded already, or is "number" or "date" with its column of `numbers`.
    """
    others = [part[1] for part in parts if not isinstance(part[1], int)]
    simple = NumberFeatures(numbers, [part[1] for part in parts if isinstance(part[1], int)])
    records, upcoming = [], iter(simple.records)
    widths = [1 if isinstance(rows, int) else rows.shape[1] for _, rows in parts]
    for name, width, (record, _) in zip(names, widths, parts, strict=True):
        record = next(upcoming) | {"encoding": record} if isinstance(record, str) else record
        records.append({"column": name, "width": width, **record})
    is_simple = np.repeat([isinstance(part[1], int) for part in parts], widths)

    def slices() -> Iterator[Array]:
        step = max(SLICE_VALUES // max(len(is_simple), numbers.rows.shape[1]), 1)
        for start in range(0, len(numbers.rows), step):
            rows = slice(start, start + step)
            x = np.empty((len(part := simple.rows(rows)), len(is_simple)), np.float32)
            x[:, is_simple] = part
            if others:
                x[:, ~is_simple] = np.hstack([own[rows] for own in others])
            yield x

    return db.spool(slices(), torch.float32).view(-1, len(is_simple)), records


def encoded(table: Table, column: int, kind: str, text_model: str | None) -> Encoded:
    """For the kinds that are not one number. An empty cell is zeros."""
    if kind == "text":
        return (
            _hashed(table, column) if text_model is None else _embedded(table, column, text_model)
        )
    return vector(table, column) if kind == "vector" else one_hot(table, column)


def days(table: Table, column: int, time_format: str | None) -> str:
    """Dates as days since 1970, in SQL."""
    times = times_of(table, column, time_format)
    if times.kind != "date":
        raise ValueError(
            f"{table.title}: {shown([table.names[column]])} holds numbers, not dates; encode it as "
            "a number, or pass `time_format`"
        )
    return f"{times.sql} / {DAY}"


def _scattered(table: Table, width: int, entries: Callable[[str], str]) -> Array:
    """A row for each of the table's. `entries` selects `n`, `place` and `amount` FROM some rows."""
    step, count = max(SLICE_VALUES // 2 // width, 1), table.count()

    def pieces() -> Iterator[Array]:
        for start in range(0, count, step):
            query = entries(f"{table.sql} WHERE rowid >= {start} AND rowid < {start + step}")
            cell = f"CAST((n - {start}) * {width} + place AS BIGINT)"
            cells, amounts = table.db.arrays(f"SELECT {cell}, amount FROM ({query})")
            yield np.bincount(cells, amounts, min(step, count - start) * width)

    return table.db.spool(pieces(), torch.float32).view(-1, width).numpy()


def _hashed(table: Table, column: int) -> Encoded:
    """Each word adds to or takes from the feature that its MD5 names (Weinberger et al., 2009)."""
    found = rf"regexp_extract_all(lower(nfc_normalize(CAST(c{column} AS VARCHAR))), '[\pL\pM\pN]+')"

    def entries(rows: str) -> str:
        listed = f"SELECT rowid AS n, {found} AS words FROM {rows}"
        each = f"SELECT n, len(words) AS size, md5(unnest(words)) AS hash FROM ({listed})"
        code = "CAST('0x' || left(hash, 4) AS INTEGER)"
        return (
            f"SELECT n, {code} // 2 % {HASHED_WIDTH} AS place, "
            f"({code} % 2 * 2 - 1) / sqrt(size) AS amount FROM ({each})"
        )

    return {"encoding": "hashed"}, _scattered(table, HASHED_WIDTH, entries)


@lru_cache(maxsize=1)
def _text_model(name: str) -> Any:
    return extra("sentence_transformers", "text").SentenceTransformer(name)


def _embedded(table: Table, column: int, name: str) -> Encoded:
    model, db = _text_model(name), table.db
    width = model.encode([""]).shape[1]

    def pieces() -> Iterator[Array]:
        for start in range(0, table.count(), _TEXTS_AT_ONCE):
            rows = f"{table.sql} WHERE rowid >= {start} AND rowid < {start + _TEXTS_AT_ONCE}"
            [texts] = db.arrays(f"SELECT coalesce(CAST(c{column} AS VARCHAR), '') FROM {rows}")
            distinct, places = np.unique(texts, return_inverse=True)
            vectors = model.encode(distinct.tolist(), show_progress_bar=False)
            yield vectors[places] * (texts != "")[:, None]

    rows = db.spool(pieces(), torch.float32).view(-1, width).numpy()
    return {"encoding": "embedded", "model": name}, rows


def one_hot(table: Table, column: int, names: list[str] | None = None) -> Encoded:
    """Of `names`, or else of all the column's values."""
    listed = column in table.lists
    items = f"CAST(c{column} AS VARCHAR[])" if listed else f"[CAST(c{column} AS VARCHAR)]"
    names = categories(table, column, items) if names is None else names
    known = f"(SELECT unnest([{literals(names)}]) AS item, unnest(range({len(names)})) AS place)"

    def entries(rows: str) -> str:
        distinct = f"list_distinct({items})" if listed else items
        each = f"(SELECT rowid AS n, unnest({distinct}) AS item FROM {rows})"
        return f"SELECT n, place, 1 AS amount FROM {each} JOIN {known} USING (item)"

    return {"encoding": "categories", "categories": names}, _scattered(table, len(names), entries)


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
    names = [row[0] for row in rows]
    what = f"categories of {shown([table.names[column]])} in {table.title}"
    warn_of_spellings(table.db, f"(SELECT unnest([{literals(names)}]) AS item)", "item", what)
    return names


def _items(column: int) -> str:
    return rf"regexp_split_to_array(trim(c{column}, '[] '), '\s*[,;|]\s*|\s+')"


def is_vector(table: Table, column: int, is_named: bool) -> bool:
    """Without brackets, lists of many lengths are more likely ids, unless they were asked for."""
    if column not in table.texts:
        return column in table.lists and not table.types[column].startswith(("VARCHAR", "ENUM"))
    bracketed = rf"regexp_matches(c{column}, '^\[\s*[-+.\d]')"
    bare, one = (f"regexp_full_match(c{column}, '{form}')" for form in (_LIST, _ONE_NUMBER))
    filled, in_brackets, lists, are_sure, lengths = table.row(
        f"count(c{column})",
        f"coalesce(count_if({bracketed}), 0)",
        f"coalesce(count_if({bare}), 0)",
        f"bool_or({bare} AND NOT {one})",
        f"count(DISTINCT len({_items(column)}))",
    )
    are_bare = are_sure and 2 * lists > filled and (is_named or lengths == 1)
    return bool(2 * in_brackets > filled or are_bare)


def vector(table: Table, column: int) -> Encoded:
    items = _items(column) if column in table.texts else f"c{column}"
    cell = f"TRY_CAST({items} AS FLOAT[])"
    [width] = table.row(f"coalesce(mode(len({cell})), 0)")
    whole = f"len({cell}) = {width} AND list_count({cell}) = {width} AND isfinite(list_sum({cell}))"
    ragged = f"c{column} IS NOT NULL AND NOT coalesce({whole}, false)"
    remedy = "write lists of one length, like [0.5, 1.5]"
    table.refuse(ragged, [column], f"a value that is not a list of {width} finite numbers", remedy)
    if width == 0:
        raise ValueError(f"{table.title}: column {table.names[column]!r} has no values")
    rows = table.db.unpacked(table.sql, f"CAST({items} AS DOUBLE[])", width, "coalesce(item, 0)")
    warn_if_blurred(rows, f"{table.title}: {shown([table.names[column]])}")
    return {"encoding": "vector"}, rows
