"""Columns: tables with one row per node or edge, dense or sparse, and how rows are read."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from khop._convert import as_tensor
from khop._engine import CPU, C, context
from khop._features import Features
from khop._rows import FLOATS, engine_rows, from_engine_rows, with_contiguous_rows


class RemoteColumn:
    """A column of a partitioned dataset, whose rows only a collective can fetch."""

    requires_grad = False
    device = CPU

    def __init__(self, name: str, local_rows: "Column", count: int) -> None:
        self.name, self.local_rows = name, local_rows
        self.shape: torch.Size = torch.Size([count, *local_rows.shape[1:]])
        self.dtype: torch.dtype = local_rows.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, ids: Any) -> torch.Tensor:
        raise self.unfetched()

    def unfetched(self) -> ValueError:
        return ValueError(
            f"on partitions, a column must be fetched by a loader; add {self.name!r} to fetch"
        )


Column = torch.Tensor | Features | RemoteColumn


class Rows(NamedTuple):
    """column[ids], not yet gathered. The ids are known to be in range."""

    column: Column
    ids: torch.Tensor

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self.ids), *self.column.shape[1:]])

    @property
    def dtype(self) -> torch.dtype:
        return self.column.dtype

    @property
    def device(self) -> torch.device:
        return self.ids.device


def is_sparse(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.sparse_csr


def host_rows(column: Column) -> torch.Tensor:
    """The tensor behind a column. On partitions, all ranks must ask together."""
    if isinstance(column, RemoteColumn):
        return column[torch.arange(len(column))]
    return column._source if isinstance(column, Features) else column


@contextlib.contextmanager
def _quiet_beta() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        yield


def sparse_matrix(
    indptr: torch.Tensor, indices: torch.Tensor, values: torch.Tensor, width: int
) -> torch.Tensor:
    with _quiet_beta():
        shape = (len(indptr) - 1, width)
        return torch.sparse_csr_tensor(indptr, indices, values, shape, check_invariants=False)


def as_column(value: Any, name: str) -> Column:
    """Borrows the value. Only one whose rows are not contiguous is copied."""
    if isinstance(value, Features):
        return value
    if hasattr(value, "tocsr") or getattr(value, "layout", torch.strided) != torch.strided:
        return _as_sparse(value, name)
    return with_contiguous_rows(as_tensor(value, name), name)


def _as_sparse(value: Any, name: str) -> Column:
    if len(value.shape) != 2:
        raise ValueError(f"{name} is sparse, so it must have 2 dimensions")
    if isinstance(value, torch.Tensor):
        with _quiet_beta():
            matrix = value.detach().cpu().to_sparse_csr()
        parts = matrix.crow_indices(), matrix.col_indices(), matrix.values()
    else:
        csr = value.tocsr()
        parts = as_tensor(csr.indptr, name), as_tensor(csr.indices, name), as_tensor(csr.data, name)
    indptr, indices, values = (part.contiguous() for part in parts)
    column = sparse_matrix(indptr.long(), indices.long(), values, value.shape[1])
    C.check_sparse(context(), to_native(column), value.shape[1])
    return column


def to_native(column: Column) -> C.Column:
    if isinstance(column, RemoteColumn):
        raise column.unfetched()
    if isinstance(column, Features):
        return column._column(column._table())
    if not is_sparse(column):
        return C.Column(C.Table(engine_rows(column)))
    native = C.Column(C.Table(engine_rows(column.values())))
    native.indptr, native.indices = column.crow_indices(), column.col_indices()
    return native


def from_native(gathered: C.Column, column: Column) -> torch.Tensor:
    """Rows that the engine gathered from `column`, as a tensor."""
    if not is_sparse(column):
        return from_engine_rows(gathered.values.rows, column.dtype, column.shape[1:])
    values = from_engine_rows(gathered.values.rows, column.dtype, ())
    return sparse_matrix(gathered.indptr, gathered.indices, values, column.shape[1])


def engine_reads(column: Column, device: torch.device) -> bool:
    """False for a column that is elsewhere, or that autograd must gather since it is trained."""
    return column.device == device and not column.requires_grad


def take(rows: Rows) -> torch.Tensor:
    column, ids = rows.column, rows.ids.to(rows.column.device)
    if isinstance(column, torch.Tensor) and column.requires_grad:
        return column.index_select(0, ids).to(rows.device)
    gathered = C.gather(context(column.device), to_native(column), ids)
    return from_native(gathered, column).to(rows.device)


def readable(x: torch.Tensor | Rows) -> torch.Tensor | Rows:
    """Gathers `x`, unless the kernels can read it where it is."""
    if not isinstance(x, Rows):
        return x
    if torch.compiler.is_compiling():
        return take(x)
    column = x.column
    in_place = engine_reads(column, x.device) and column.dtype in FLOATS and not is_sparse(column)
    if in_place and not (isinstance(column, Features) and column._table().staged):
        return x
    return take(x)
