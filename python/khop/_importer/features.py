"""Chooses a node table's features, encodes them as one float32 matrix, and records how."""

import re
from collections.abc import Iterator

import numpy as np
import torch

from khop._base.arguments import shown
from khop._importer import values
from khop._importer.database import SLICE_VALUES, Array, literal
from khop._importer.notes import note, warn
from khop._importer.numbers import NumberFeatures, Numbers, Record, warn_if_blurred
from khop._importer.table import Table

MOST_CATEGORIES = 1000
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_LIST = "|".join(rf"{_NUMBER}({mark}{_NUMBER})+" for mark in (r"\s*,\s*", r"\s*[;|]\s*", r"\s+"))
# What would pass for a list, but is one number: 0,5 and 1,234,567.8 and 1.234,5 and 1 234.
_ONE_NUMBER = r"[-+]?(\d+,\d+([eE][-+]?\d+)?|[1-9]\d{0,2}([,. ]\d{3})+([.,]\d+)?)"
_ID_NAME = re.compile(r"(?i:(.*[\W_])?u?id)|.*[a-z](Id|ID)")
_KEY_NAME = re.compile(r"(?i).*(id|idx|index|key|no|number)")
_TIME_NAME = re.compile(r"(?i).*(time|date|stamp|epoch|created|updated|_at$|\bts$).*")
_ANSWER_NAME = re.compile(
    r"(?i)labels?|class|target|split|fold|(.*[\W_])?(is)?(train|val|valid|test)(mask|[\W_].*)?"
)
_REMEDY = 'name the real features with `feature_columns`, or none with `feature_columns=""`'


def default_columns(table: Table, free: list[int], numbers: Numbers) -> list[int]:
    """Numbers and lists of numbers. Text could as well be a name, so it must be asked for."""
    return [
        i
        for i in free
        if numbers.plain[i] or _is_vector(table, i, is_named=False) or values.is_numeric(table, i)
    ]


def doubt_columns(
    table: Table, columns: list[int], numbers: Numbers, y: torch.Tensor | None
) -> list[str]:
    """Warns of default features that seem to be something else. Returns those that are like ids."""
    whole = [i for i in columns if numbers.plain[i] and numbers.whole[i]]
    ids = [table.names[i] for i in whole if _is_id(table.names[i], numbers, i)]
    if ids:
        warn(f"{table.title}: {shown(ids)} looks like an id, but is used as a feature; {_REMEDY}")
    if all(numbers.plain[i] and numbers.least[i] == numbers.most[i] for i in columns):
        warn(f"{table.title}: every node has the same features; {_REMEDY}")
    coded = {*whole, *(i for i in columns if not numbers.plain[i])}
    answers = {i for i in coded if _ANSWER_NAME.fullmatch(table.names[i])}
    if y is not None and y.dtype == torch.int64:
        answers.update(_same_as_classes(numbers, whole, y.numpy()))
    if answers:
        names = shown(table.names[i] for i in sorted(answers))
        warn(f"{table.title}: {names} looks like a label or a split, but is a feature; {_REMEDY}")
    return ids


def _is_id(name: str, numbers: Numbers, column: int) -> bool:
    """By its name, or because its whole numbers nearly all differ, as measurements seldom do."""
    if _ID_NAME.fullmatch(name):
        return True
    filled = numbers.filled[column]
    if filled < (10 if _KEY_NAME.fullmatch(name) else 1000) or _TIME_NAME.fullmatch(name):
        return False
    if numbers.most[column] - numbers.least[column] < filled // 2:
        return False
    first = numbers.rows[:100_000, column]
    return bool(len(np.unique(first[~np.isnan(first)])) >= 0.98 * np.isfinite(first).sum())


def _same_as_classes(numbers: Numbers, columns: list[int], y: Array) -> list[int]:
    """The columns that are the classes under other names."""
    classes, firsts = np.unique(y, return_index=True)
    firsts = firsts[classes >= 0]
    if len(firsts) < 2 or np.count_nonzero(y >= 0) < 10 * len(firsts) or not columns:
        return []
    codes = numbers.rows[firsts][:, columns]
    same = (np.diff(np.sort(codes, 0), axis=0) != 0).all(0)
    for rows, part in numbers.slices(columns):
        same &= (part == codes[y[rows]]).all(0, where=(y[rows] >= 0)[:, None])
    return [column for column, found in zip(columns, same, strict=True) if found]


def encode(
    table: Table, columns: list[int], numbers: Numbers, fill: bool, are_named: bool
) -> tuple[torch.Tensor, list[Record]]:
    """The columns that are not plain numbers must be unpacked."""
    others: dict[int, tuple[Record, Array]] = {}
    unusual = [column for column in dict.fromkeys(columns) if not numbers.plain[column]]
    for column in unusual:
        if _is_vector(table, column, are_named):
            others[column] = _vector(table, column)
        elif not values.is_numeric(table, column) or (are_named and _are_codes(table, column)):
            others[column] = _one_hot(table, column)
        else:
            cell = values.numbers(table, column)
            if column in table.texts and not table.count(
                f"NOT regexp_matches(c{column}, '^[01],[01]$')"
            ):
                name = shown([table.names[column]])
                warn(f"{table.title}: {name} is read with a decimal comma; write lists like [0, 1]")
            numbers.rows[:, column] = table.db.matrix(table.sql, [cell], double=True)[:, 0]
    numbers = Numbers(numbers.rows) if len(others) < len(unusual) else numbers
    for column in [] if fill else columns:
        if column in others or numbers.filled[column] < len(numbers.rows):
            table.unpack([column])
            cell = f"c{column}" if column in others else values.available(table, column)
            remedy = "`fill_missing=True` uses the column's mean, or zeros for categories and lists"
            table.refuse(f"{cell} IS NULL", [column], "a missing feature", remedy)
    simple = NumberFeatures(numbers, [column for column in columns if column not in others])
    records, upcoming = [], iter(simple.records)
    for column in columns:
        record, rows = others.get(column) or (next(upcoming), numbers.rows[:, :1])
        records.append({"column": table.names[column], "width": rows.shape[1], **record})
    note(f"{table.title}: features are {shown(table.names[i] for i in columns)}")
    widths = [others[column][1].shape[1] if column in others else 1 for column in columns]
    is_simple = np.repeat([column not in others for column in columns], widths)

    def slices() -> Iterator[Array]:
        step = max(SLICE_VALUES // max(len(is_simple), len(table.names)), 1)
        for start in range(0, len(numbers.rows), step):
            rows = slice(start, start + step)
            x = np.empty((len(part := simple.rows(rows)), len(is_simple)), np.float32)
            x[:, is_simple] = part
            if others:
                x[:, ~is_simple] = np.hstack([others[c][1][rows] for c in columns if c in others])
            yield x

    return table.db.spool(slices(), torch.float32).view(-1, len(is_simple)), records


def _are_codes(table: Table, column: int) -> bool:
    """Whether a column is like 1, 2 and R: whole numbers, and some words."""
    if column not in table.texts:
        return False
    cell = values.available(table, column)
    is_word = rf"regexp_matches({cell}, '\pL|\+$') AND TRY_CAST({cell} AS DOUBLE) IS NULL"
    only_codes, word, distinct = table.row(
        rf"bool_and({is_word} OR regexp_full_match({cell}, '-?\d+'))",
        f"min({cell}) FILTER (WHERE {is_word})",
        f"count(DISTINCT {cell})",
    )
    if not (only_codes and word and distinct <= MOST_CATEGORIES):
        return False
    name = shown([table.names[column]])
    warn(f"{table.title}: {name} holds {shown([word])} among numbers, so it is read as categories")
    return True


def _one_hot(table: Table, column: int) -> tuple[Record, Array]:
    listed = column in table.lists
    items = f"CAST(c{column} AS VARCHAR[])" if listed else f"[CAST(c{column} AS VARCHAR)]"
    names = categories(table, column, items)
    lists = table.db.create(f"SELECT {items} AS items FROM {table.sql}")
    outputs = [f"coalesce(list_contains(items, {literal(name)}), false)" for name in names]
    return {"encoding": "categories", "categories": names}, table.db.matrix(lists, outputs).numpy()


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


def _items(column: int) -> str:
    return rf"regexp_split_to_array(trim(c{column}, '[] '), '\s*[,;|]\s*|\s+')"


def _is_vector(table: Table, column: int, is_named: bool) -> bool:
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


def _vector(table: Table, column: int) -> tuple[Record, Array]:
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
