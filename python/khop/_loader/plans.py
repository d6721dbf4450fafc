"""Plans: which seeds or pairs each step of an epoch starts from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import torch

from khop._base import checksums
from khop._base.engine import C
from khop._base.sharing import portable
from khop._data import Dataset
from khop._graph import RelationKey, Structure, structure_of
from khop._loader.batch import Batch, Columns, LinkBatch, Step
from khop._sampling import NO_IDS, Hops


class Plan(Protocol):
    keys: Sequence[object]  # what its inputs are given by: node types or relations
    size: int  # how many items an epoch has

    @property
    def batch(self) -> Callable[[Hops, Step, Columns, Columns], Batch]:
        """Makes the kind of batch that has this plan's fields."""

    def epoch(self, schedule: C.Schedule, parts: C.PartitionedGraph | None = None) -> C.Epoch:
        """`parts` is where to look edges up, if the graph is partitioned."""

    def seed_nodes(self) -> list[torch.Tensor]:
        """Where an epoch's batches start, by node type."""

    def identity(self) -> list[object]:
        """Tensors and plain values that differ between plans whose batches differ."""


class NodePlan:
    batch = Batch

    def __init__(self, graph: Structure, seeds: C.Seeds) -> None:
        self.keys: Sequence[object] = graph.schema.types.keys
        self._seeds, self.size = seeds, sum(map(len, seeds.ids))
        self._excluded = checksums.of_values(graph.ids_at(seeds.excluded))

    def epoch(self, schedule: C.Schedule, parts: C.PartitionedGraph | None = None) -> C.Epoch:
        return C.node_epoch(schedule, self._seeds)

    def seed_nodes(self) -> list[torch.Tensor]:
        return self._seeds.ids

    def identity(self) -> list[object]:
        return [self._seeds.ids, self._seeds.times, self._excluded]


class LinkPlan:
    batch = LinkBatch

    def __init__(
        self,
        data: Dataset,
        targets: Mapping[RelationKey, C.LinkTargets],
        options: C.LinkOptions,
        excluded: Sequence[torch.Tensor] = (),
    ) -> None:
        self.keys: Sequence[object] = list(targets)
        self._arguments, self._inputs = (data, targets, options, excluded), [*targets.values()]
        self._graph = structure_of(data.graph)
        self._task = C.LinkTask(self._graph.native, self._inputs, options, excluded)
        self.size = sum(len(given.sources) for given in self._inputs)

    def __reduce__(self) -> tuple[object, ...]:
        return LinkPlan, portable(self._arguments)

    def epoch(self, schedule: C.Schedule, parts: C.PartitionedGraph | None = None) -> C.Epoch:
        return (
            self._task.epoch(schedule) if parts is None else parts.link_epoch(self._task, schedule)
        )

    def seed_nodes(self) -> list[torch.Tensor]:
        ends = [[NO_IDS] for _ in self._graph.types]
        for given in self._inputs:
            ends[given.source_type].append(given.sources)
            ends[given.destination_type].append(given.destinations)
        return [torch.cat(ids) for ids in ends]

    def identity(self) -> list[object]:
        _, _, options, excluded = self._arguments
        inputs = [
            [
                [t.sources, t.destinations, t.times, t.destination_weights],
                [t.avoided_relation, t.hidden_in, t.hidden_reversed_in, t.reverses_anywhere],
            ]
            for t in self._inputs
        ]
        return [self.keys, inputs, options.negatives, options.fixed, self._graph.ids_at(excluded)]


def all_nodes(graph: Structure) -> list[torch.Tensor]:
    return [torch.arange(count, device="cpu") for count in graph.node_counts]


def places_of(graph: Structure, seeds: list[torch.Tensor]) -> list[torch.Tensor]:
    """Each node's position among the seeds of its type, or -1."""
    places = [torch.full([count], -1, device="cpu") for count in graph.node_counts]
    for own, ids in zip(places, seeds, strict=True):
        own[ids] = torch.arange(len(ids), device="cpu")
        if (own >= 0).sum() < len(ids):
            raise ValueError("seeds holds a node twice, but a subgraph has each node once")
    return places
