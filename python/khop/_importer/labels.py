"""Labels and splits.

An unlabelled node has the class -1, or NaN for a number and in each entry of a multi-label row.
"""

from pathlib import Path

import numpy as np
import torch

from khop._importer import values
from khop._importer.database import Database, literal, literals
from khop._importer.features import MOST_CATEGORIES, Record, categories
from khop._importer.nodes import NodeType
from khop._importer.table import Table, log

# A split column stores each part's place here, or -1.
PARTS = (("train", "training"), ("val", "valid", "validation", "dev"), ("test", "testing"))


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
    table, column = nodes.column("label")
    numeric = values.is_numeric(table, column)
    kind = kind or _kind(table, column, numeric)
    record: Record = {"column": table.names[column], "kind": kind}
    if kind == "number":
        return table.db.matrix(table.sql, [values.numbers(table, column)]).view(-1), record
    y, classes = _class(table, column, numeric) if kind == "class" else _multi_label(table, column)
    return y, {**record, "classes": classes}


def _kind(table: Table, column: int, numeric: bool) -> str:
    if column in table.lists:
        return "multi-label"
    if not numeric:
        return "class"
    text = f"CAST({values.available(table, column)} AS VARCHAR)"
    fraction = rf"regexp_matches({text}, '[.,]\d*[1-9]|\d[eE]-')"
    fractional, distinct = table.row(f"bool_or({fraction})", f"count(DISTINCT {text})")
    return "number" if fractional or distinct > MOST_CATEGORIES else "class"


def _class(table: Table, column: int, numeric: bool) -> tuple[torch.Tensor, list[str]]:
    db, name = table.db, f"CAST(c{column} AS VARCHAR)"
    if numeric:  # 2.0 is the class 2
        name = rf"regexp_replace(CAST({values.available(table, column)} AS VARCHAR), '[.,]0+$', '')"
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
    return db.vector(codes, ["code"], torch.int64), found


def _multi_label(table: Table, column: int) -> tuple[torch.Tensor, list[str]]:
    items = f"CAST(c{column} AS VARCHAR[])"
    if column not in table.lists:  # a;b or a|b or a,b or ['a', 'b']
        bare = f"""trim(CAST(c{column} AS VARCHAR), '[]''" ')"""
        items = rf"""regexp_split_to_array({bare}, '[''"]?\s*[;|,]\s*[''"]?')"""
    names = categories(table, column, items)
    lists = table.db.create(f"SELECT {items} AS items FROM {table.sql}")
    y = table.db.matrix(lists, [f"list_contains(items, {literal(name)})" for name in names])
    return y, names


def split_of(table: Table, column: int) -> torch.Tensor | None:
    """The column as a split, if it names the training part and at least one other."""
    if column not in table.texts:
        return None
    cases = (f"WHEN lower(c{column}) IN ({literals(w)}) THEN {i}" for i, w in enumerate(PARTS))
    part = f"CASE {' '.join(cases)} ELSE -1 END"
    counted = table.db.run(f"SELECT {part}, count(*) FROM {table.sql} GROUP BY 1")
    sizes: dict[int, int] = dict(counted)
    if 0 not in sizes or not sizes.keys() & {1, 2}:
        return None
    log.info(
        f"{table.title}: column {table.names[column]!r} is a split: {sizes[0]:,} train, "
        f"{sizes.get(1, 0):,} validation, {sizes.get(2, 0):,} test, {sizes.get(-1, 0):,} other"
    )
    return table.db.vector(table.sql, [part], torch.int8)


def split_from_files(db: Database, folder: Path, count: int) -> torch.Tensor:
    """OGB's form: a file of node numbers for each part."""
    split = torch.full((count,), -1, dtype=torch.int8)
    for part, name in enumerate(("train", "valid", "test")):
        table = Table(db, folder / f"{name}.csv.gz", "split", False, bool)
        table.load([0])
        node = values.index(table, 0, count, "node", [0])
        split[db.vector(table.sql, [node], torch.int64)] = part
    return split
