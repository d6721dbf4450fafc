"""Inference on partitions: each rank computes its share of its partition's nodes, keeps those rows,
and fetches the rest from the ranks that keep them."""

from typing import cast

import torch

from khop._base.engine import CPU, C
from khop._data import (
    PartitionedDataset,
    RemoteTable,
    Table,
    contents_of,
    gather_nodes,
    home_of,
    table_of,
    widened,
)
from khop._graph import structure_of
from khop._inference.remote import RemoteRun
from khop._inference.run import Ids
from khop._sampling import Hops, draw_across

_PIECE_BYTES = 1 << 26


class PartitionedRun(RemoteRun):
    def prepare(self) -> None:
        home = cast(PartitionedDataset, home_of(contents_of(self.data)))
        self.link = home.shared_connection
        self.graph, channel = self.data.graph, self.link.channel
        self.network = self.link.network(list(range(channel.ranks)))
        every = (torch.arange(count, device="cpu") for count in self.counts)
        self.keepers = [home.keepers(t, nodes).int() for t, nodes in enumerate(every)]
        own = [keepers == channel.rank for keepers in self.keepers]
        self.own = [mask.nonzero().flatten() for mask in own]
        self.rows = [torch.where(mask, mask.cumsum(0) - 1, -1).int() for mask in own]

    def needed(self, depth: int, asked: Ids | None) -> list[Ids | None]:
        return [self.own] * (depth + 1)

    def in_degrees(self, t: int, ids: torch.Tensor) -> torch.Tensor:
        return sum(
            (part.structure.in_degrees(t, ids) for part in self.link.parts.values()), ids * 0
        )

    def goes_on(self, wanted: bool) -> bool:
        return self.link.channel.any(wanted, "the other ranks to go on with inference")

    def draw(self, options: C.SampleOptions, seeds: C.Seeds) -> Hops:
        return draw_across(self.link.graph, structure_of(self.graph), options, seeds)[0]

    def fetch(self, t: int, table: Table, ids: torch.Tensor) -> torch.Tensor:
        if isinstance(table, RemoteTable):
            return table.fetched(ids)
        held = {self.link.channel.rank: (self.rows[t], [table])}
        return widened(gather_nodes(self.network, self.keepers[t], held, ids)[0])

    def input_rows(
        self, t: int, table: Table, stored: Ids | None, ids: torch.Tensor
    ) -> torch.Tensor:
        return self.fetch(t, table, ids.to(CPU)).to(self.device)

    def result(
        self, t: int, table: torch.Tensor, stored: Ids | None, asked: Ids | None
    ) -> torch.Tensor:
        ids = torch.arange(len(self.keepers[t]), device="cpu") if asked is None else asked[t]
        out, first = self.new_table(len(ids), table, is_result=True), 0
        step = _PIECE_BYTES // max(table.shape[1:].numel() * table.itemsize, 1) + 1
        while self.goes_on(first < len(ids)):
            out[first : first + step] = self.fetch(t, table_of(table), ids[first : first + step])
            first += step
        return out
