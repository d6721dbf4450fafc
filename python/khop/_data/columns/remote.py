"""A column whose rows are on other ranks, so that only a loader or a collective can fetch them."""

from typing import Protocol

import torch

from khop._base.arguments import ArrayLike, as_selection
from khop._base.engine import C, context
from khop._data.columns.table import MissingTable, Table


class Home(Protocol):
    """Where such rows come from: partitions, or sampling servers."""

    def node_rows(self, table: "RemoteTable", ids: torch.Tensor) -> torch.Tensor: ...


class RemoteTable(MissingTable):
    """Users see it as it is.

    Attributes:
        node_type: Whose column it is; None for one of edges.
        held: The rows of each part that this rank has. `like` has none, or some.
    """

    is_local = requires_grad = False

    def __init__(
        self,
        home: Home,
        name: str,
        node_type: int | None,
        count: int,
        like: Table,
        held: dict[int, Table],
    ) -> None:
        reason = f"on partitions, a column must be fetched by a loader; add {name!r} to fetch"
        super().__init__(torch.Size([count, *like.shape[1:]]), like.dtype, reason)
        self.given, self.home, self.name, self.node_type = self, home, name, node_type
        self.like, self.held = like, held

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, ids: ArrayLike) -> torch.Tensor:
        """On partitions all ranks must index the column together, though with ids of their own."""
        return self.fetched(as_selection(ids, "ids", len(self), "nodes"))

    def fetched(self, chosen: torch.Tensor) -> torch.Tensor:
        C.check_row_ids(context(), "ids", chosen, len(self))
        return self.gather(chosen) if self.node_type is None else self.home.node_rows(self, chosen)

    def host_rows(self) -> torch.Tensor:
        return self.fetched(torch.arange(len(self), device="cpu"))

    def row_bytes(self) -> int:
        return self.like.row_bytes()
