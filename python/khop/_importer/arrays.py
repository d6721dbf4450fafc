"""Features, labels and times that go by row number: .npy, .npz, plain grids and arrays."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from khop._base.arguments import as_tensor
from khop._data import as_table
from khop._importer.database import Array, Database
from khop._importer.table import Table

_SLICE_VALUES = 1 << 22


def _load(db: Database, source: Any, role: str) -> Any:
    if not isinstance(source, Path):
        if isinstance(source, torch.Tensor):
            tensor = as_tensor(source, f"the {role} array").detach().cpu()
            return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        try:
            return source if hasattr(source, "tocsr") else np.asarray(source)
        except ValueError as error:
            raise ValueError(f"the {role} array is not rectangular: {error}") from error
    if not source.is_file():
        raise FileNotFoundError(f"{source} does not exist")
    suffix = source.suffix.lower()
    try:
        if suffix == ".npy":
            return np.lib.format.open_memmap(source, mode="r")
        if suffix == ".npz":
            import scipy.sparse  # slow to load

            return scipy.sparse.load_npz(source)
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        kind = (
            "an array of numbers from numpy.save" if suffix == ".npy" else "a SciPy sparse matrix"
        )
        raise ValueError(f"{source} is not {kind}, or is cut short: {error}") from error
    return _grid(Table(db, source, role, False, bool))


def _grid(table: Table) -> Array:
    """A table of numbers and nothing else, as OGB has them."""
    columns = range(len(table.names))
    table.load(columns)
    for i in columns:
        remedy = "this file goes by row number; pass a table with a header or ids as `nodes`"
        unreadable = f"c{i} IS NOT NULL AND TRY_CAST(c{i} AS FLOAT) IS NULL"
        table.refuse(unreadable, [i], "a value that is not a number", remedy)
    if len(columns) == 1:  # labels or times, which float32 might round
        cells = "coalesce(CAST(c0 AS DOUBLE), CAST('nan' AS DOUBLE))"
        return table.db.vector(table.sql, [cells], torch.float64).numpy()
    return table.db.matrix(table.sql, [f"c{i}" for i in columns]).numpy()


def read_rows(db: Database, source: Any, role: str) -> Array:
    array = _load(db, source, role)
    array = array.toarray() if hasattr(array, "tocsr") else array
    _check(array, source, role, "biufUOM")
    rows: Array = array[:, 0] if array.shape[1:] == (1,) else array
    if rows.dtype.kind == "f":
        return rows.astype(np.float64)
    if rows.dtype.kind == "M":  # DuckDB reads no unit above a second
        return rows.astype("datetime64[us]")
    return rows.astype(object if rows.dtype.kind == "U" else rows.dtype.newbyteorder("="))


def read_features(db: Database, source: Any) -> Any:
    array = _load(db, source, "features")
    _check(array, source, "features", "biuf")
    return array[:, None] if array.ndim == 1 else array


def _check(array: Any, source: Any, role: str, kinds: str) -> None:
    if array.ndim not in (1, 2) or array.dtype.kind not in kinds or 0 in array.shape[1:]:
        raise ValueError(
            f"{source if isinstance(source, Path) else role} holds {array.dtype} of shape "
            f"{list(array.shape)}, but must hold a number or a row of numbers for each node"
        )


def feature_matrix(db: Database, array: Any, rows: Array | None, title: str, fill: bool) -> Any:
    """Finite features that a model can read. A dense array is never in memory whole."""
    with np.errstate(over="ignore"):  # what overflows is refused as infinite
        if hasattr(array, "tocsr"):
            return _sparse_features(array, rows, title, fill)
        return _dense_features(db, array, rows, title, fill)


def _not_finite(title: str, count: int, row: int) -> ValueError:
    return ValueError(
        f"{title}: NaN or infinite values: {count:,}, the first in row {row:,} (from 0); "
        "`fill_missing=True` replaces them with 0"
    )


def _sparse_features(array: Any, rows: Array | None, title: str, fill: bool) -> Any:
    as_table(array, title)  # checks the indices, which SciPy takes on trust
    matrix = (array.tocsr() if rows is None else array.tocsr()[rows]).astype(np.float32)
    bad = np.flatnonzero(~np.isfinite(matrix.data))
    if len(bad) and not fill:
        raise _not_finite(title, len(bad), int(np.searchsorted(matrix.indptr, bad[0], "right")) - 1)
    matrix.data[bad] = 0
    return matrix


def _dense_features(db: Database, array: Array, rows: Array | None, title: str, fill: bool) -> Any:
    step = max(_SLICE_VALUES // array.shape[1], 1)
    starts = range(0, len(array if rows is None else rows), step)

    def slices() -> Iterator[Array]:
        for start in starts:
            part = slice(start, start + step)
            yield np.asarray(array[part if rows is None else rows[part]], np.float32)

    count, first = 0, 0
    for start, part in zip(starts, slices(), strict=True):
        bad = ~np.isfinite(part)
        if not count:
            first = start + int(bad.any(axis=1).argmax())
        count += int(bad.sum())
    if count and not fill:
        raise _not_finite(title, count, first)
    usable = array.dtype in (np.float16, np.float32) and array.flags.c_contiguous
    if usable and rows is None and not count:
        return array
    finite = (np.nan_to_num(part, nan=0, posinf=0, neginf=0) for part in slices())
    return db.spool(finite, torch.float32).view(-1, array.shape[1])
