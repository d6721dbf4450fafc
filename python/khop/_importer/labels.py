"""Labels.

An unlabelled node has the class -1, or NaN for a number and in each entry of a multi-label row.
"""

import numpy as np
import torch

from khop._base.arguments import shown
from khop._importer import values
from khop._importer.database import literal, literals
from khop._importer.encodings import MOST_CATEGORIES, categories
from khop._importer.nodes import NodeType
from khop._importer.notes import note, warn
from khop._importer.numbers import Numbers, Record, loses_digits
from khop._importer.table import Table

_PERHAPS_NO_LABEL = ("na", "none", "?", "-", "unknown", "unlabelled", "unlabeled")


def labels_of(nodes: NodeType) -> tuple[torch.Tensor, Record]:
    kind, array = nodes.spec.label_kind, nodes.arrays.get("label")
    if array and array.width > 1:
        y = torch.from_numpy(array.values().astype(np.float32))
        if kind not in (None, "multi-label") or not ((y == 0) | (y == 1) | y.isnan()).all():
            raise ValueError(
                f"{array.title} has {array.width} columns, so it must be multi-label: 0s and 1s"
            )
        classes = list(map(str, range(array.width)))
        return y, {"column": "label", "kind": "multi-label", "classes": classes}
    return column_labels(*nodes.column("label"), kind)


def column_labels(
    table: Table, column: int, kind: str | None, known: list[str] | None = None
) -> tuple[torch.Tensor, Record]:
    """`known` has the classes of earlier rows, if these are more rows of the same column."""
    numeric = values.is_numeric(table, column)
    kind = kind or _kind(table, column, numeric)
    record: Record = {"column": table.names[column], "kind": kind}
    if kind == "number":
        y = table.db.matrix(table.sql, [values.numbers(table, column)], double=True)
        spread = Numbers(y.numpy())
        return (y if loses_digits(spread.least, spread.most)[0] else y.float()).view(-1), record
    y, classes = (
        _class(table, column, numeric, known) if kind == "class" else _multi_label(table, column)
    )
    return y, {**record, "classes": classes}


def _kind(table: Table, column: int, numeric: bool) -> str:
    if column in table.lists:
        return "multi-label"
    if not numeric:
        return "class"
    text = f"CAST({values.available(table, column)} AS VARCHAR)"
    fraction = rf"regexp_matches({text}, '[.,]\d*[1-9]|\d[eE]-')"
    fractional, distinct, count, most = table.row(
        f"bool_or({fraction})",
        f"count(DISTINCT {text})",
        f"count({text})",
        f"max(TRY_CAST({text} AS DOUBLE))",
    )
    said = f"{table.title}: the {distinct:,} values of {shown([table.names[column]])} are read as"
    if fractional or distinct > MOST_CATEGORIES:
        if not fractional and (most or 0) <= distinct:
            warn(f'{said} numbers; pass `label_kind="class"` if they number classes')
        return "number"
    if distinct > 20 and ((most or 0) > distinct or count < 3 * distinct):
        warn(f'{said} classes; pass `label_kind="number"` if they are amounts')
    return "class"


def _named(table: Table, column: int) -> str:
    """The cells as text, with NULL for what programs write where they have no value."""
    text = f"CAST(c{column} AS VARCHAR)"
    return f"CASE WHEN lower({text}) NOT IN ({literals(values.NO_VALUE)}) THEN {text} END"


def _without_minus_one(table: Table, name: str) -> str:
    """-1 marks a node without a label, unless it is one of two signs or of negative classes."""
    count, others, signs = table.row(
        f"count_if({name} = '-1')",
        f"count_if({name} <> '-1' AND starts_with({name}, '-'))",
        f"bool_and({name} IN ('-1', '1', '+1')) AND bool_or({name} <> '-1')",
    )
    if not count:
        return name
    if signs or others:
        note(f"{table.title}: the label -1 is a class; an empty cell marks a node without one")
        return name
    warn(
        f"{table.title}: the {count:,} rows with the label -1 are read as unlabelled; if it is a "
        "class, write the classes as words or from 0"
    )
    return f"nullif({name}, '-1')"


def _class(
    table: Table, column: int, numeric: bool, known: list[str] | None
) -> tuple[torch.Tensor, list[str]]:
    db, name = table.db, _named(table, column)
    if numeric:  # 2.0 is the class 2
        name = rf"regexp_replace(CAST({values.available(table, column)} AS VARCHAR), '[.,]0+$', '')"
        name = f"CASE WHEN {_named(table, column)} IS NOT NULL THEN {name} END"
        if known is None:
            name = _without_minus_one(table, name)
        elif "-1" not in known:
            name = f"nullif({name}, '-1')"
    names = f"(SELECT rowid AS node, {name} AS name FROM {table.sql})"
    classes = db.create(
        f"SELECT name FROM (SELECT DISTINCT name FROM {names} WHERE name IS NOT NULL) "
        "ORDER BY TRY_CAST(name AS DOUBLE), name"
    )
    codes = db.create(
        f"SELECT coalesce(code, -1) AS code FROM {names} "
        f"LEFT JOIN (SELECT name, rowid AS code FROM {classes}) USING (name) ORDER BY node"
    )
    found = db.arrays(f"SELECT name FROM {classes}")[0].tolist()
    values.warn_of_lookalikes(db, classes, "name", "classes")
    doubtful = [c for c in found if c.lower() in _PERHAPS_NO_LABEL or c in ("-99", "-100", "-999")]
    if doubtful:
        warn(f"{table.title}: {shown(doubtful)} is a class; an empty cell marks a node without one")
    return db.vector(codes, ["code"], torch.int64), found


def _multi_label(table: Table, column: int) -> tuple[torch.Tensor, list[str]]:
    items = f"CAST(c{column} AS VARCHAR[])"
    if column not in table.lists:  # a;b or a|b or a,b or ['a', 'b']
        bare = f"""trim({_named(table, column)}, '[]''" ')"""
        items = rf"""regexp_split_to_array({bare}, '[''"]?\s*[;|,]\s*[''"]?')"""
    names = categories(table, column, items)
    lists = table.db.create(f"SELECT {items} AS items FROM {table.sql}")
    y = table.db.matrix(lists, [f"list_contains(items, {literal(name)})" for name in names])
    return y, names
