"""What users may give as a column, a kind of their own included."""

from typing import Protocol, TypeAlias, runtime_checkable

import torch

from khop._base.arguments import ArrayLike, as_tensor
from khop._base.engine import CPU
from khop._base.rows import with_contiguous_rows
from khop._data.columns.features import Features, table_for
from khop._data.columns.table import Rows, Table
from khop._data.columns.tensors import DenseTable, as_sparse_table


@runtime_checkable
class Column(Protocol):
    """A column of your own: any object with these three members can be one of a dataset's.

    Loaders call `gather` from several threads at once. Worker processes each get a copy.

    Examples:
        >>> class Parity:
        ...     shape, dtype = (4, 1), torch.float32
        ...
        ...     def gather(self, ids):
        ...         return (ids[:, None] % 2).float()
        >>> data = khop.Dataset(khop.Graph.from_edges([[3], [0]]), {"x": Parity()})
        >>> next(iter(khop.NodeLoader(data, [0], [5], batch_size=1))).x.tolist()
        [[0.0], [1.0]]
    """

    shape: tuple[int, ...]  # the number of nodes or edges, and then the shape of a row
    dtype: torch.dtype

    def gather(self, ids: torch.Tensor) -> torch.Tensor:
        """One row for each of `ids`, an int64 vector on the CPU."""


ColumnLike: TypeAlias = ArrayLike | Features | Column


class UserTable(Table):
    def __init__(self, column: Column, name: str) -> None:
        self.given = self._column = column
        self.shape, self.dtype, self._name = torch.Size(column.shape), column.dtype, name
        if not self.shape:
            raise ValueError(f"{name} must have one row per node or edge, but its shape is empty")

    def gather(self, ids: torch.Tensor) -> torch.Tensor:
        rows = as_tensor(self._column.gather(ids.to(CPU, copy=True)), f"a row of {self._name}")
        if (rows.shape, rows.dtype) != (wanted := (Rows(self, ids).shape, self.dtype)):
            raise ValueError(
                f"{self._name}.gather returned {rows.dtype} of shape {list(rows.shape)} for "
                f"{len(ids)} ids, instead of {wanted[1]} of shape {list(wanted[0])}"
            )
        return rows.to(ids.device)


def as_table(value: object, name: str) -> Table:
    """Borrows the value. Only an array whose rows are not contiguous is copied."""
    if isinstance(value, Table):
        return value
    if isinstance(value, Features):
        return table_for(value)
    if hasattr(value, "tocsr") or getattr(value, "layout", torch.strided) != torch.strided:
        return as_sparse_table(value, name)
    own = not isinstance(value, torch.Tensor) and isinstance(
        getattr(value, "dtype", 0), torch.dtype
    )
    if own and isinstance(value, Column):
        return UserTable(value, name)
    return DenseTable(with_contiguous_rows(as_tensor(value, name), name))
