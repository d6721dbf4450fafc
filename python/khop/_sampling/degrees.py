"""What normalising a block needs to know about the whole graph, worked out on first use."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import torch

from khop._base.devices import moved
from khop._base.engine import CPU, C, context
from khop._base.sharing import TensorMap, map_tensors
from khop._graph import Structure
from khop._sampling.options import NO_IDS


class KnownDegrees(NamedTuple):
    """Counts that came with the sample, because its graph is elsewhere."""

    with_loops: torch.Tensor
    without_loops: torch.Tensor
    nodes: torch.Tensor

    def counts(self, without_loops: bool) -> torch.Tensor:
        return self.without_loops if without_loops else self.with_loops

    def loop_test(self) -> tuple[torch.Tensor, bool]:
        return self.nodes, True

    def map_tensors(self, function: TensorMap) -> "KnownDegrees":
        return KnownDegrees(*map(function, self))


@dataclass(eq=False)
class LazyDegrees:
    """Counted where the sample was drawn, and delivered where it is now."""

    graph: Structure
    relation: int
    options: C.SampleOptions
    seeds: C.Seeds
    drawn: tuple[torch.Tensor, torch.Tensor]  # the nodes of the destination type, and their roots
    nodes: torch.Tensor  # the same nodes, wherever the sample has moved

    def __post_init__(self) -> None:
        self._known: dict[bool, torch.Tensor] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return KnownDegrees, tuple(self.known())

    def known(self) -> KnownDegrees:
        return KnownDegrees(self.counts(False), self.counts(True), self.nodes)

    def map_tensors(self, function: TensorMap) -> "LazyDegrees":
        nodes, drawn = function(self.nodes), self.drawn
        if nodes.device == drawn[0].device:  # a copy that is refilled must count its own nodes
            drawn = map_tensors(drawn, function)
        return dataclasses.replace(self, nodes=nodes, drawn=drawn)

    def counts(self, without_loops: bool) -> torch.Tensor:
        without_loops = without_loops and self.loop_test()[1]
        if without_loops not in self._known:
            device = self.drawn[0].device
            loops = self.graph.self_loops(self.relation, device) if without_loops else None
            asked = (
                self.relation,
                self.options,
                self.seeds,
                *self.drawn,
                loops or C.SelfLoops(NO_IDS, NO_IDS),
            )
            counted = (
                C.eligible_degrees(context(), self.graph.native, *asked)
                if device == CPU
                else self.graph.lists_on(device).eligible_degrees(context(device), *asked)
            )
            self._known[without_loops] = moved(counted, self.nodes.device)
        return self._known[without_loops]

    def loop_test(self) -> tuple[torch.Tensor, bool]:
        return self.nodes, len(self.graph.self_loops(self.relation, CPU).positions) > 0
