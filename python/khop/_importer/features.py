"""Chooses a table's features, and how each is to be encoded."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from khop._base.arguments import shown
from khop._importer import encodings, values
from khop._importer.database import Array
from khop._importer.encodings import MOST_CATEGORIES, Encoded, is_vector
from khop._importer.notes import note, warn
from khop._importer.numbers import Numbers, Record
from khop._importer.spec import Column, Rules, without_kind
from khop._importer.table import Table

_LEAST_TEXTS = 20  # cells, to tell free text or dates from categories that happen to differ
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
        if numbers.plain[i] or is_vector(table, i, is_named=False) or values.is_numeric(table, i)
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


def named_columns(table: Table, names: Sequence[Column]) -> tuple[list[int], dict[int, str]]:
    """The columns, and the kinds of those that are written like "notes:text"."""
    columns, kinds = [], dict[int, str]()
    for name in map(str, names):
        bare, kind = (name, None) if table.has(name) else without_kind(name)
        columns.append(table.find(bare))
        kinds |= {columns[-1]: kind} if kind else {}
    return columns, kinds


def encode(
    table: Table,
    columns: list[int],
    numbers: Numbers,
    rules: Rules,
    kinds: Mapping[int, str] | None,
) -> tuple[torch.Tensor, list[Record]]:
    """`kinds` is None unless the user has named the columns."""
    parts: dict[int, tuple[str, int] | Encoded] = {}
    is_changed, given = False, kinds or {}
    table.unpack(i for i in columns if i in given or not numbers.plain[i])
    for column in dict.fromkeys(columns):
        is_plain = numbers.plain[column]
        kind = given.get(column) or (
            "number" if is_plain else _kind(table, column, kinds is not None)
        )
        if kind in ("number", "date"):
            parts[column] = kind, column
            if kind == "date" or not is_plain:
                cell = _cell(table, column, kind, rules)
                numbers.rows[:, column] = table.db.matrix(table.sql, [cell], double=True)[:, 0]
                is_changed = True
        else:
            parts[column] = encodings.encoded(table, column, kind, rules.text_model)
    numbers = Numbers(numbers.rows) if is_changed else numbers
    for column, (how, _) in () if rules.fill_missing else parts.items():
        is_simple = isinstance(how, str)
        if is_simple and numbers.filled[column] == len(numbers.rows):
            continue
        if isinstance(how, str) or how["encoding"] in ("categories", "vector"):
            table.unpack([column])
            cell = values.available(table, column) if is_simple else f"c{column}"
            remedy = "`fill_missing=True` uses the column's mean, or zeros for categories and lists"
            table.refuse(f"{cell} IS NULL", [column], "a missing feature", remedy)
    names = [table.names[i] for i in columns]
    note(f"{table.title}: features are {shown(names)}")
    return encodings.joined(table.db, names, numbers, [parts[i] for i in columns])


def _cell(table: Table, column: int, kind: str, rules: Rules) -> str:
    if kind == "date":
        return encodings.days(table, column, rules.time_format)
    cell = values.numbers(table, column)
    if column in table.texts and not table.count(f"NOT regexp_matches(c{column}, '^[01],[01]$')"):
        name = shown([table.names[column]])
        warn(f"{table.title}: {name} is read with a decimal comma; write lists like [0, 1]")
    return cell


def _kind(table: Table, column: int, is_named: bool) -> str:
    """Of a column that holds more than plain numbers."""
    if is_vector(table, column, is_named):
        return "vector"
    if values.is_numeric(table, column):
        return "category" if is_named and _are_codes(table, column) else "number"
    if column in table.lists:
        return "category"
    cell = f"CAST({values.available(table, column)} AS VARCHAR)"
    filled, distinct, are_dates, phrases = table.row(
        f"count({cell})",
        f"count(DISTINCT {cell})",
        f"bool_and(regexp_matches({cell}, '{values.ISO_DATE}'))",
        f"count_if(contains({cell}, ' '))",
    )
    are_many, differ = distinct > MOST_CATEGORIES, _LEAST_TEXTS <= filled < 2 * distinct
    kind = "date" if are_dates else "text"
    name = shown([table.names[column]])
    if are_many or (differ and (are_dates or 2 * phrases > filled)):
        note(f"{table.title}: {name} is encoded as {'a date' if are_dates else 'free text'}")
        return kind
    if are_dates:
        note(f"{table.title}: {name} is encoded as categories; name it with ':date' for dates")
    return "category"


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
