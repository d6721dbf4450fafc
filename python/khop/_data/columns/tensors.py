"""Columns that are one tensor, in memory or in a mapped file: dense, learned or sparse."""

from typing import Any

import torch

from khop._base.arguments import as_tensor
from khop._base.engine import CPU, C, context
from khop._base.rows import (
    engine_rows,
    from_engine_rows,
    has_tangent,
    is_sparse,
    quiet_beta,
    sparse_matrix,
)
from khop._base.sharing import portable
from khop._data.columns.table import EngineTable


class DenseTable(EngineTable):
    """Its rows are contiguous. Autograd gathers them for as long as they require a gradient."""

    def __init__(self, rows: torch.Tensor) -> None:
        self.given = self.rows = rows

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (portable(self.rows),)

    # Asked each time, since `module.to` moves a parameter in place.
    shape = property(lambda self: self.rows.shape)
    dtype = property(lambda self: self.rows.dtype)
    device = property(lambda self: self.rows.device)

    def native(self) -> C.Column:
        return C.Column(C.Table(engine_rows(self.rows)))

    def gather(self, ids: torch.Tensor) -> torch.Tensor:
        if not self.gathers_on(self.device):
            return self.rows.index_select(0, ids.to(self.device)).to(ids.device)
        return super().gather(ids)

    def gathers_on(self, device: torch.device) -> bool:
        return self.device == device and not (self.rows.requires_grad or has_tangent(self.rows))

    def host_rows(self) -> torch.Tensor:
        return self.rows

    def movable_rows(self) -> torch.Tensor | None:
        return self.rows if self.gathers_on(CPU) else None


class SparseTable(DenseTable):
    """A CSR matrix in host memory, whose indices have been checked."""

    def native(self) -> C.Column:
        column = C.Column(C.Table(engine_rows(self.rows.values())))
        column.indptr, column.indices = self.rows.crow_indices(), self.rows.col_indices()
        return column

    def from_native(self, gathered: C.Column) -> torch.Tensor:
        values = from_engine_rows(gathered.values.rows, self.dtype, ())
        return sparse_matrix(gathered.indptr, gathered.indices, values, self.shape[1])

    def readable_on(self, device: torch.device) -> bool:
        return False

    def row_bytes(self) -> int:
        return 24 * len(self.rows.values()) // max(len(self.rows), 1)

    def movable_rows(self) -> None:
        return None


def table_of(rows: torch.Tensor) -> DenseTable:
    """For a tensor of khop's own, which needs no check."""
    return SparseTable(rows) if is_sparse(rows) else DenseTable(rows)


def as_sparse_table(value: Any, name: str) -> SparseTable:
    """From any of torch's or SciPy's sparse matrices."""
    if len(value.shape) != 2:
        raise ValueError(f"{name} is sparse, so it must have 2 dimensions")
    if isinstance(value, torch.Tensor):
        if value.requires_grad:
            raise ValueError(f"{name} is sparse, so no gradient can reach it; detach it")
        with quiet_beta():
            matrix = value.cpu().to_sparse_csr()
        parts = matrix.crow_indices(), matrix.col_indices(), matrix.values()
    else:
        csr = value.tocsr()
        parts = as_tensor(csr.indptr, name), as_tensor(csr.indices, name), as_tensor(csr.data, name)
    indptr, indices, values = (part.contiguous() for part in parts)
    table = SparseTable(sparse_matrix(indptr.long(), indices.long(), values, value.shape[1]))
    C.check_sparse(context(), table.native(), value.shape[1])
    return table
