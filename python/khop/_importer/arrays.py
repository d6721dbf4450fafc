"""Features, labels and times that go by row number: .npy, .npz, plain grids and arrays."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from khop._base.arguments import as_tensor
from khop._data import ColumnLike, as_table
from khop._importer.database import SLICE_VALUES, Array, Database
from khop._importer.files import check_fetched
from khop._importer.numbers import Numbers, warn_if_blurred
from khop._importer.table import Table


class RowArray:
    """A dense or SciPy sparse matrix, of which the rows `kept` are nodes, or else all rows."""

    def __init__(self, db: Database, source: object, role: str) -> None:
        self.db = db
        self.title = str(source) if isinstance(source, Path) else f"the {role} array"
        self.kept: Array | None = None
        array = self._load(source, role)
        kinds = "biuf" if role == "features" else "biufUOM"
        if array.ndim not in (1, 2) or array.dtype.kind not in kinds or 0 in array.shape[1:]:
            raise ValueError(
                f"{self.title} holds {array.dtype} of shape {list(array.shape)}, "
                "but must hold a number or a row of numbers for each node"
            )
        self.array = array[:, None] if array.ndim == 1 else array
        self.count, self.width = map(int, self.array.shape)

    def _load(self, source: object, role: str) -> Any:  # SciPy's matrices have no types
        if isinstance(source, torch.Tensor):
            tensor = as_tensor(source, self.title).detach().cpu()
            return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        if not isinstance(source, Path):
            if np.ma.is_masked(source):  # its gaps are not the values under the mask
                return np.ma.filled(np.ma.asarray(source, float), np.nan)
            try:
                rows: Any = source if hasattr(source, "tocsr") else np.asarray(source)
                # NumPy turns a NaN among text into the word.
                return np.array(source, object) if rows.dtype.kind == "U" else rows
            except ValueError as error:
                raise ValueError(f"{self.title} is not rectangular: {error}") from error
        if not source.is_file():
            raise FileNotFoundError(f"{source} does not exist")
        check_fetched(source)
        dense = source.suffix.lower() == ".npy"
        try:
            if dense:
                return np.lib.format.open_memmap(source, mode="r")
            if source.suffix.lower() == ".npz":
                import scipy.sparse  # slow to load

                return scipy.sparse.load_npz(source)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            kind = "an array of numbers from numpy.save" if dense else "a SciPy sparse matrix"
            raise ValueError(f"{source} is not {kind}, or is cut short: {error!s:.120}") from error
        return _grid(Table(self.db, source, role, False, bool))

    def values(self) -> Array:
        """The nodes' labels or times, in memory and in a dtype that DuckDB reads."""
        rows: Array = self.array.toarray() if hasattr(self.array, "tocsr") else self.array
        readable = {"f": "float64", "M": "datetime64[us]", "U": "object"}  # no unit above a second
        dtype = readable.get(rows.dtype.kind, rows.dtype.newbyteorder("="))
        return (rows if self.kept is None else rows[self.kept]).astype(dtype)

    def features(self, fill: bool) -> ColumnLike:
        """Finite features that a model can read. A dense array is never in memory whole."""
        with np.errstate(over="ignore"):  # what overflows is refused as infinite
            return self._sparse(fill) if hasattr(self.array, "tocsr") else self._dense(fill)

    def _not_finite(self, count: int, row: int) -> ValueError:
        return ValueError(
            f"{self.title}: NaN or infinite values: {count:,}, the first in row {row:,} (from 0); "
            "`fill_missing=True` replaces them with 0"
        )

    def _sparse(self, fill: bool) -> ColumnLike:
        as_table(self.array, self.title)  # checks the indices, which SciPy takes on trust
        matrix = self.array.tocsr()
        matrix = (matrix if self.kept is None else matrix[self.kept]).astype(np.float32)
        bad = np.flatnonzero(~np.isfinite(matrix.data))
        if len(bad) and not fill:
            raise self._not_finite(len(bad), np.searchsorted(matrix.indptr, bad[0], "right") - 1)
        matrix.data[bad] = 0
        return cast(ColumnLike, matrix)

    def _slices(self) -> Iterator[tuple[int, Array]]:
        step = max(SLICE_VALUES // self.width, 1)
        for start in range(0, self.count if self.kept is None else len(self.kept), step):
            part = slice(start, start + step)
            rows = self.array[part if self.kept is None else self.kept[part]]
            yield start, np.asarray(rows, np.float32)

    def _dense(self, fill: bool) -> ColumnLike:
        count, first = 0, 0
        for start, part in self._slices():
            bad = ~np.isfinite(part)
            if not count:
                first = start + int(bad.any(axis=1).argmax())
            count += int(bad.sum())
        if count and not fill:
            raise self._not_finite(count, first)
        array: Array = self.array
        if array.dtype.itemsize > 4 or array.dtype.kind in "iu":
            warn_if_blurred(array, self.title)
        usable = array.dtype in (np.float16, np.float32) and array.flags.c_contiguous
        if usable and self.kept is None and not count:
            return array
        finite = (np.nan_to_num(part, nan=0, posinf=0, neginf=0) for _, part in self._slices())
        return self.db.spool(finite, torch.float32).view(-1, self.width)


def _grid(table: Table) -> Array:
    """A table of numbers and nothing else, as OGB has them."""
    table.load([], packed=True)
    rows = table.numbers(missing="'nan'")
    for i in np.flatnonzero(Numbers(rows).has_words)[:10].tolist():
        table.unpack([i])
        remedy = "this file goes by row number; pass a table with a header or ids as `nodes`"
        unreadable = f"c{i} IS NOT NULL AND TRY_CAST(c{i} AS FLOAT) IS NULL"
        table.refuse(unreadable, [i], "a value that is not a number", remedy)
    return rows
