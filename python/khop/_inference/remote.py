"""Inference on a graph whose lists are on other ranks, and on that of sampling servers."""

from typing import cast

import torch

from khop._base.engine import C
from khop._data import ServedDataset, Table, contents_of, home_of
from khop._graph import structure_of
from khop._inference.run import Ids, Layers, Run
from khop._sampling import NO_IDS, Hops, Options, Sample, read_hops, request_message

_NODES_A_QUESTION = 1 << 20


class RemoteRun(Run):
    """The tables stay on the host, and only pieces go to the model's device."""

    def draw(self, options: C.SampleOptions, seeds: C.Seeds) -> Hops:
        raise NotImplementedError

    def prepare(self) -> None:
        self.graph = self.data.graph

    def place_graph(self, reads_all: bool) -> None:
        pass

    def fits_on_gpu(self, size: int) -> bool:
        return False

    def placed(self, table: Table, reads_all: bool) -> Table:
        return table

    def whole_input(self, step: int, tables: Layers) -> None:
        return None

    def one_hop(self, seeds: Ids, fanouts: list[int]) -> Sample:
        start = C.Seeds(seeds)
        if self.time is not None:
            start.times = torch.full([sum(map(len, seeds))], self.time, device="cpu")
        options = Options().native(structure_of(self.graph), fanouts, self.time is not None)
        return Sample(self.draw(options, start)).to(self.device)


class ServedRun(RemoteRun):
    """Each trainer works alone."""

    def draw(self, options: C.SampleOptions, seeds: C.Seeds) -> Hops:
        servers = cast(ServedDataset, home_of(contents_of(self.data))).servers
        (about, _), tensors = servers.ask(request_message(options, seeds, [])).result()
        return read_hops(about, iter(tensors), structure_of(self.graph), options, seeds)

    def in_degrees(self, t: int, ids: torch.Tensor) -> torch.Tensor:
        options, pieces = Options().native(structure_of(self.graph), [], timed=False), []
        for own in ids.split(_NODES_A_QUESTION):
            hops = self.draw(
                options, C.Seeds([own if u == t else NO_IDS for u in range(len(self.types))])
            )
            ends = zip(hops.degrees, self.schema.endpoints, strict=True)
            pieces.append(sum((d.counts(False) for d, (_, u) in ends if u == t), own * 0))
        return torch.cat(pieces)
