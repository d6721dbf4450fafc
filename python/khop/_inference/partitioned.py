"""Inference on partitions: each rank computes its share of its partition's nodes, keeps those rows,
and fetches the rest from the ranks that keep them."""

import torch

from khop._base.engine import CPU, C
from khop._data import PartitionedDataset, Table, gather_nodes, table_of
from khop._graph import structure_of
from khop._inference.run import Ids, Run
from khop._sampling import Options, Sample, draw_across

_PIECE_BYTES = 1 << 26


class PartitionedRun(Run):
    def prepare(self) -> None:
        assert isinstance(self.data, PartitionedDataset)
        self.link = self.data.shared_connection
        self.graph, channel = self.data.graph, self.link.channel
        self.network = self.link.network(list(range(channel.ranks)))
        firsts, sizes = (
            torch.tensor([(r.start, len(r)) for r in self.data.servers], device="cpu").int().T
        )
        self.keepers = [
            firsts[owners]
            + torch.arange(len(owners), dtype=torch.int32, device="cpu") % sizes[owners]
            for owners in self.link.owners
        ]
        own = [keepers == channel.rank for keepers in self.keepers]
        self.own = [mask.nonzero().flatten() for mask in own]
        self.rows = [torch.where(mask, mask.cumsum(0) - 1, -1).int() for mask in own]

    # The graph and the tables stay on the host, which serves them to the other ranks.

    def fits_on_gpu(self, size: int) -> bool:
        return False

    def place_graph(self, reads_all: bool) -> None:
        pass

    def placed(self, table: Table, reads_all: bool) -> Table:
        return table

    def needed(self, depth: int, asked: Ids | None) -> list[Ids | None]:
        return [self.own] * (depth + 1)

    def edge_arrays(self) -> list[list[dict[str, torch.Tensor]]]:
        return [part.structure.edge_arrays for part in self.link.parts.values()]

    def goes_on(self, wanted: bool) -> bool:
        return self.link.channel.any(wanted, "the other ranks to go on with inference")

    def one_hop(self, seeds: Ids, fanouts: list[int]) -> Sample:
        graph, start = structure_of(self.graph), C.Seeds(seeds)
        options = Options().native(graph, fanouts, self.time is not None)
        if self.time is not None:
            start.times = torch.full([sum(map(len, seeds))], self.time, device="cpu")
        return Sample(draw_across(self.link.graph, graph, options, start)[0]).to(self.device)

    def fetch(self, t: int, table: Table, ids: torch.Tensor) -> torch.Tensor:
        if not table.is_local:
            return self.link.node_rows(t, ["x"], ids)[0]
        held = {self.link.channel.rank: (self.rows[t], [table])}
        return gather_nodes(self.network, self.keepers[t], held, ids)[0]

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
