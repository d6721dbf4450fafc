"""A column of a partitioned dataset, whose rows only a collective can fetch."""

import torch

from khop._base.arguments import ArrayLike, as_selection
from khop._base.sharing import TensorMap
from khop._data.columns.table import MissingTable, Table


class RemoteTable(MissingTable):
    """Users see it as it is. `fetch` is the collective, which only node columns have."""

    is_local = requires_grad = False

    def __init__(self, name: str, held: Table, count: int, fetch: TensorMap | None = None) -> None:
        reason = f"on partitions, a column must be fetched by a loader; add {name!r} to fetch"
        super().__init__(torch.Size([count, *held.shape[1:]]), held.dtype, reason)
        self.given, self._held, self._fetch = self, held, fetch or self.gather

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, ids: ArrayLike) -> torch.Tensor:
        """All ranks must index the column together, though with ids of their own."""
        return self._fetch(as_selection(ids, "ids", len(self), "nodes"))

    def host_rows(self) -> torch.Tensor:
        return self._fetch(torch.arange(len(self), device="cpu"))

    def row_bytes(self) -> int:
        return self._held.row_bytes()
