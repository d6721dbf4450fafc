"""Splits into train, validation and test nodes. A split stores each part's number, or -1."""

import re
from pathlib import Path

import numpy as np
import torch

from khop._base.arguments import shown
from khop._importer import values
from khop._importer.database import Database, literals
from khop._importer.notes import note, warn
from khop._importer.numbers import Numbers
from khop._importer.table import Table, normalised

PARTS = (("train", "training"), ("val", "valid", "validation", "dev"), ("test", "testing"))


def _announced(table: Table, columns: list[int], split: torch.Tensor) -> torch.Tensor:
    other, train, validation, test = (split + 1).bincount(minlength=4).tolist()
    names = shown(table.names[i] for i in columns)
    note(
        f"{table.title}: {f'column {names} is' if len(columns) == 1 else f'columns {names} are'} "
        f"a split: {train:,} train, {validation:,} validation, {test:,} test, {other:,} other"
    )
    return split


def split_of_masks(
    table: Table, free: list[int], numbers: Numbers
) -> tuple[list[int], torch.Tensor | None]:
    """The columns like train_mask and test_mask, and the split that they make."""
    masks = {}
    for part, words in enumerate(PARTS):
        pattern = re.compile(f"(is|mask)?({'|'.join(words)})(mask)?")
        for i in (i for i in free if pattern.fullmatch(normalised(table.names[i]))):
            if (
                numbers.plain[i]
                and numbers.whole[i]
                and 0 <= numbers.least[i] <= numbers.most[i] <= 1
            ):
                masks[i] = part
    if 0 not in masks.values() or len(set(masks.values())) < 2:
        return [], None
    split = np.full(len(numbers.rows), -1, np.int8)
    for column, part in masks.items():
        chosen = numbers.rows[:, column] == 1
        if len(twice := np.flatnonzero(chosen & (split >= 0))):
            names = shown(table.names[i] for i in masks)
            warn(f"{table.title}: {names} are no split, since data row {twice[0] + 1:,} sets two")
            return [*masks], None
        split[chosen] = part
    return [*masks], _announced(table, [*masks], torch.from_numpy(split))


def part_of(column: int) -> str:
    """The part that a cell of text names, or -1, in SQL."""
    cases = (f"WHEN lower(c{column}) IN ({literals(w)}) THEN {i}" for i, w in enumerate(PARTS))
    return f"CASE {' '.join(cases)} ELSE -1 END"


def split_of(table: Table, column: int) -> torch.Tensor | None:
    """The column as a split, if it names the training part and at least one other."""
    if column not in table.texts:
        return None
    part = part_of(column)
    counted = table.db.run(f"SELECT {part}, count(*) FROM {table.sql} GROUP BY 1")
    sizes: dict[int, int] = dict(counted)
    if 0 not in sizes or not sizes.keys() & {1, 2}:
        return None
    return _announced(table, [column], table.db.vector(table.sql, [part], torch.int8))


def split_from_files(db: Database, folder: Path, count: int) -> torch.Tensor:
    """OGB's form: a file of node numbers for each part."""
    split = torch.full((count,), -1, dtype=torch.int8)
    for part, name in enumerate(("train", "valid", "test")):
        table = Table(db, folder / f"{name}.csv.gz", "split", False, bool)
        table.load([0])
        node = values.index(table, 0, count, "node", [0])
        nodes = db.vector(table.sql, [node], torch.int64)
        if (split[nodes] >= 0).any():
            raise ValueError(f"{table.title} names nodes that are in an earlier part of the split")
        split[nodes] = part
    return split
