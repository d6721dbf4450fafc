"""The new rows of a node type's or relation's columns, encoded as the import did."""

from typing import Any

import numpy as np
import torch

from khop._base.arguments import shown
from khop._data import EDGE_X, EDGE_Y, Quantized
from khop._data import Table as Column
from khop._importer import encodings, values
from khop._importer.database import Array, literals
from khop._importer.labels import column_labels
from khop._importer.notes import warn
from khop._importer.numbers import nearest_free
from khop._importer.splits import part_of
from khop._importer.table import Table

Record = dict[str, Any]  # the import's, which gains a class or a column's first gap


class Encoder:
    """For one table. `used` collects the columns that it has read."""

    def __init__(self, table: Table, time_format: str | None, fills: bool) -> None:
        self.table, self.time_format, self._fills = table, time_format, fills
        self.used: list[int] = []

    def optional(self, *names: str | None) -> int | None:
        """The first of these columns that the table has."""
        found = next(
            (self.table.find(name) for name in names if name and self.table.has(name)), None
        )
        self.used += [] if found is None else [found]
        return found

    def needed(self, *names: str | None) -> int:
        if (found := self.optional(*names)) is None:
            name, table = next(filter(None, names)), self.table
            raise ValueError(
                f"{table.title} needs the column {name!r:.60}; it has {shown(table.names)}"
            )
        return found

    def columns(self, stored: dict[str, Column], record: Record) -> dict[str, torch.Tensor]:
        found = {}
        for name, old in stored.items():
            features = record.get("features") if name in ("x", EDGE_X) else None
            if features and features[0]["encoding"] != "array":
                found[name] = torch.from_numpy(self._features(features, old))
            elif name in ("y", EDGE_Y) and record.get("label"):
                found[name] = self._labels(record["label"], old)
            elif name in record.get("splits", ()):
                found[name] = self._split(name)
            else:
                found[name] = self._plain(name, old)
            if found[name].shape[1:] != old.shape[1:]:
                raise ValueError(
                    f"{self.table.title}: {name!r:.60} would have rows of shape "
                    f"{list(found[name].shape[1:])}, but the dataset's have {list(old.shape[1:])}"
                )
            found[name] = self._as_stored(name, found[name].to(old.dtype), old)
        return found

    def _as_stored(self, name: str, rows: torch.Tensor, old: Column) -> torch.Tensor:
        if not isinstance(stored := old.stored(), Quantized):
            return rows
        codes = stored.encoded(rows)
        if len(outside := ((codes < -128) | (codes > 127)).nonzero()):
            row, column = outside[0].tolist()
            raise ValueError(
                f"{self.table.title}: data row {row + 1:,} has {rows[row, column]:.6g} as entry "
                f"{column} of {name!r:.60}, beyond the range that was quantised; import again"
            )
        return codes.to(torch.int8)

    def _numbers(self, cells: list[str]) -> Array:
        return self.table.db.matrix(self.table.sql, cells, double=True).numpy()

    def _refuse_gaps(self, column: int, cell: str) -> None:
        if not self._fills:
            remedy = "the dataset was imported without `fill_missing=True`"
            self.table.refuse(f"{cell} IS NULL", [column], "a missing feature", remedy)

    def _features(self, records: list[Record], old: Column) -> Array:
        table, parts, start = self.table, [], 0
        find = self.optional if self._fills else self.needed
        columns = [find(record["column"]) for record in records]
        # One query reads all plain numbers. A column with anything else is then looked at alone.
        plain = self._numbers(
            [f"TRY_CAST({'NULL' if i is None else f'c{i}'} AS DOUBLE)" for i in columns]
        )
        for record, column, numbers in zip(records, columns, plain.T, strict=True):
            kind, width = record["encoding"], record["width"]
            if column is not None and kind == "date":
                numbers = self._numbers([encodings.days(table, column, self.time_format)])[:, 0]
            elif column is not None and kind == "number" and not (abs(numbers) < 3e38).all():
                numbers = self._numbers([values.numbers(table, column)])[:, 0]
            if kind in ("number", "date"):
                if column is not None and np.isnan(numbers).any():
                    self._refuse_gaps(column, values.available(table, column))
                parts.append(_stored_numbers(numbers, record, old, start)[:, None])
            elif column is None or (self._fills and not table.count(f"c{column} IS NOT NULL")):
                parts.append(np.zeros((len(plain), width), np.float32))
            else:
                parts.append(self._encoded(column, record))
            start += width
        return np.hstack(parts, dtype=np.float32)

    def _encoded(self, column: int, record: Record) -> Array:
        table, kind, name = self.table, record["encoding"], shown([record["column"]])
        if kind in ("categories", "vector"):
            self._refuse_gaps(column, f"c{column}")
        if kind == "categories":
            rows = encodings.one_hot(table, column, record["categories"])[1]
            known = f"CAST(c{column} AS VARCHAR) IN ({literals(record['categories'])})"
            if column not in table.lists and (new := table.count(f"NOT {known}")):
                warn(f"{table.title}: {new:,} rows have a new category of {name}, read as none")
            return rows
        rows = encodings.encoded(
            table, column, "vector" if kind == "vector" else "text", record.get("model")
        )[1]
        if rows.shape[1] != record["width"]:
            raise ValueError(
                f"{table.title}: {name} gives {rows.shape[1]} numbers, not {record['width']}"
            )
        return rows

    def _labels(self, record: Record, old: Column) -> torch.Tensor:
        """A new class of a single label is added after the others."""
        table, kind, column = (
            self.table,
            record["kind"],
            self.optional(record.get("column"), "label"),
        )
        none = torch.full([table.count(), *old.shape[1:]], -1 if kind == "class" else torch.nan)
        if column is None or not table.count(f"c{column} IS NOT NULL"):
            return none
        y, found = column_labels(table, column, kind, record.get("classes"))
        if kind == "number":
            return y
        names, classes = found["classes"], record["classes"]
        assert isinstance(names, list)
        if (new := [name for name in names if name not in classes]) and kind != "class":
            raise ValueError(
                f"{table.title} has the new classes {shown(new)}; import again to add them"
            )
        if new:
            warn(f"{table.title} has the new classes {shown(new)}")
        places = {name: i for i, name in enumerate([*classes, *new])}
        record["classes"], codes = [*places], torch.tensor([*map(places.get, names), -1])
        if kind == "class":
            return codes[y]
        rows = torch.zeros_like(none).index_copy_(1, codes[:-1], y.float())
        return rows.masked_fill_(y.isnan().any(1, keepdim=True), torch.nan)

    def _split(self, name: str) -> torch.Tensor:
        column = self.optional(name)
        part = "-1" if column not in self.table.texts or column is None else part_of(column)
        return self.table.db.vector(self.table.sql, [part], torch.int8)

    def _plain(self, name: str, old: Column) -> torch.Tensor:
        """A column that the import did not encode is given under its own name."""
        table, is_vector = self.table, len(old.shape) == 1
        if name == "y" and not table.has(name):
            missing = torch.nan if old.dtype.is_floating_point else -1
            return torch.full([table.count(), *old.shape[1:]], missing)
        column = self.needed(name, "features" if name == "x" else None)
        table.refuse(f"c{column} IS NULL", [column], "no value", "give every row one")
        if is_vector and not old.dtype.is_floating_point and old.dtype != torch.bool:
            cell, limits = values.id_integer(table, column), torch.iinfo(old.dtype)
            outside = f"NOT coalesce({cell} BETWEEN {limits.min} AND {limits.max}, false)"
            table.refuse(
                outside, [column], f"a value that is no {old.dtype}", "write whole numbers"
            )
            return table.db.vector(table.sql, [cell], torch.int64)
        cells = (
            self._numbers([values.numbers(table, column)])[:, 0]
            if is_vector
            else encodings.vector(table, column)[1]
        )
        rows = torch.from_numpy(cells)
        kept = rows.to(old.dtype).double()
        if not (kept.isfinite() if old.dtype.is_floating_point else kept == rows).all():
            raise ValueError(f"{table.title}: {name!r:.60} has values that {old.dtype} cannot hold")
        return (
            rows.view(-1, *old.shape[1:])
            if rows.shape[1:].numel() == old.shape[1:].numel()
            else rows
        )


def _stored_numbers(numbers: Array, record: Record, old: Column, place: int) -> Array:
    """Less the column's offset. Only gaps hold its `fill`, which the first one chooses."""
    stored, gaps = (numbers - record.get("offset", 0)).astype(np.float32), np.isnan(numbers)
    if gaps.any() and isinstance(old.stored(), Quantized):  # where no value can mark them
        return np.asarray(np.where(gaps, record["mean"], stored))
    if "fill" not in record and gaps.any():
        held = np.concatenate([old.host_rows()[:, place].numpy(), stored[~gaps], [record["mean"]]])
        record["fill"] = float(nearest_free(held, record["mean"]))
    fill = np.float32(record.get("fill", np.nan))
    return np.where(
        gaps, fill, np.where(stored == fill, np.nextafter(fill, np.float32("inf")), stored)
    )
