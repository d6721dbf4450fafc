"""Adjacency matrices from SciPy and MATLAB, as edge tables. Entry (i, j) is an edge from i to j."""

from pathlib import Path
from typing import Any

import numpy as np

from khop._base.arguments import shown
from khop._importer.database import Array
from khop._importer.files import Converted, reading
from khop._importer.layout import Layout
from khop._importer.notes import note
from khop._importer.text import FORMATS

EXTENSIONS = (".npz", ".mat")
_USUAL_NAMES = ("a", "adj", "adjacency", "network", "net", "w", "graph", "problem.a")


def read_matrix(path: Path) -> Converted:
    import scipy.sparse  # slow to load

    matrix = _matlab(path) if path.suffix.lower() == ".mat" else _scipy(path)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {matrix.dtype} of shape {matrix.shape}, not a real matrix")
    with reading(path, "a matrix"):
        if hasattr(matrix, "check_format"):  # SciPy takes a file's indices on trust
            matrix.check_format()
        entries = scipy.sparse.coo_array(matrix, dtype=np.float64)
    entries.eliminate_zeros()
    if not np.isfinite(entries.data).all():
        raise ValueError(f"{path} holds NaN or infinite entries; write 0 where there is no edge")
    rows, columns = entries.shape
    symmetric = rows == columns and _is_symmetric(entries.row, entries.col, entries.data)
    kept = entries.row <= entries.col if symmetric else slice(None)
    table = {"row": entries.row[kept], "column": entries.col[kept], "value": entries.data[kept]}
    layout = Layout("", 0, 3, ids=(range(rows), range(columns)), symmetric=symmetric)
    return Converted(str(path), table, layout)


def _is_symmetric(rows: Array, columns: Array, values: Array) -> bool:
    by_row, by_column = np.lexsort((values, columns, rows)), np.lexsort((values, rows, columns))
    pairs = (rows, columns), (columns, rows), (values, values)
    return all(np.array_equal(one[by_row], other[by_column]) for one, other in pairs)


def _scipy(path: Path) -> Any:  # SciPy's matrices have no types
    import scipy.sparse

    with reading(path, "a SciPy sparse matrix"), np.load(path) as arrays:
        names = arrays.files
        if "format" in names:
            return scipy.sparse.load_npz(path)
    raise ValueError(f"{path} holds the arrays {shown(names)}, not a SciPy matrix; {FORMATS}")


def _matlab(path: Path) -> Any:
    import scipy.io

    with reading(path, "a MATLAB file of version 7 or earlier"):
        given = scipy.io.loadmat(path, simplify_cells=True)
    found = {name: value for name, value in given.items() if not name.startswith("__")}
    for name, struct in [*found.items()]:  # the SuiteSparse collection has Problem.A
        if isinstance(struct, dict):
            found |= {f"{name}.{field}": value for field, value in struct.items()}
    matrices = [name for name, value in found.items() if getattr(value, "ndim", 0) == 2]
    square = [name for name in matrices if len(set(found[name].shape)) == 1]
    usual = [name for name in square if name.lower() in _USUAL_NAMES]
    if len(chosen := usual or square or matrices) != 1:
        raise ValueError(
            f"{path} has the variables {shown(found) or 'none'}, but needs just one square matrix, "
            "or one that is called A"
        )
    unused = shown(name for name in found if name not in chosen)
    note(
        f"{path}: the edges are {shown(chosen)}, numbered from 0"
        + f"; not used: {unused}" * bool(unused)
    )
    return found[chosen[0]]
