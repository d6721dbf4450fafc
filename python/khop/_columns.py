"""Columns: tables with one row per node or edge, dense or sparse, and how rows are read."""

import math
import warnings
from typing import Any, NamedTuple

import torch

from khop._convert import as_tensor
from khop._engine import C, context

Column = torch.Tensor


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


def sparse_matrix(
    indptr: torch.Tensor, indices: torch.Tensor, values: torch.Tensor, width: int
) -> torch.Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        shape = (len(indptr) - 1, width)
        return torch.sparse_csr_tensor(indptr, indices, values, shape, check_invariants=False)


def as_column(value: Any, name: str) -> Column:
    """Borrows the value. Only one whose rows are not contiguous is copied."""
    if hasattr(value, "tocsr") or getattr(value, "layout", torch.strided) != torch.strided:
        return _as_sparse(value, name)
    tensor = as_tensor(value, name)
    if tensor.dim() == 0:
        raise ValueError(f"{name} must have one row per node or edge, but is a single value")
    return tensor if len(tensor) == 0 or tensor[0].is_contiguous() else tensor.contiguous()


def _as_sparse(value: Any, name: str) -> Column:
    if len(value.shape) != 2:
        raise ValueError(f"{name} is sparse, so it must have 2 dimensions")
    if isinstance(value, torch.Tensor):
        matrix = value.detach().cpu().to_sparse_csr()
        parts = matrix.crow_indices(), matrix.col_indices(), matrix.values()
    else:
        csr = value.tocsr()
        parts = as_tensor(csr.indptr, name), as_tensor(csr.indices, name), as_tensor(csr.data, name)
    indptr, indices, values = (part.contiguous() for part in parts)
    column = sparse_matrix(indptr.long(), indices.long(), values, value.shape[1])
    C.check_sparse(context(), to_native(column), value.shape[1])
    return column


def _as_byte_rows(tensor: torch.Tensor) -> torch.Tensor:
    width = math.prod(tensor.shape[1:])
    if tensor.numel() == 0:
        return tensor.new_empty(len(tensor), width * tensor.itemsize, dtype=torch.uint8)
    rows = tensor.detach().as_strided((len(tensor), width), (tensor.stride(0), 1))
    return rows.view(torch.uint8)


def _from_byte_rows(rows: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    shape = (len(rows), *like.shape[1:])
    if rows.numel() == 0:
        return rows.new_empty(shape, dtype=like.dtype)
    return rows.view(-1).view(like.dtype).view(shape)


def to_native(column: Column) -> C.Column:
    if not is_sparse(column):
        return C.Column(C.Table(_as_byte_rows(column)))
    native = C.Column(C.Table(_as_byte_rows(column.values())))
    native.indptr, native.indices = column.crow_indices(), column.col_indices()
    return native


def from_native(gathered: C.Column, column: Column) -> torch.Tensor:
    """Rows that the engine gathered from `column`, as a tensor."""
    if not is_sparse(column):
        return _from_byte_rows(gathered.values.rows, column)
    values = _from_byte_rows(gathered.values.rows, column.values())
    return sparse_matrix(gathered.indptr, gathered.indices, values, column.shape[1])


def engine_reads(column: Column) -> bool:
    """False for a column that is being trained, whose rows autograd must gather."""
    return not column.requires_grad


def take(rows: Rows) -> torch.Tensor:
    column, ids = rows
    if not engine_reads(column):
        return column.index_select(0, ids)
    return from_native(C.gather(context(), to_native(column), ids), column)
