"""Batches from a sampler that is written in Python, one at a time on the calling thread."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from khop._base.arguments import as_int64
from khop._graph import Graph
from khop._loader import NodeLoader
from khop.dgl._graph import DGLGraph


class OwnBatches:
    def __init__(
        self,
        graph: DGLGraph,
        indices: object,
        sampler: Any,
        device: torch.device,
        order: tuple[int, bool, bool, int, bool],
    ) -> None:
        """Only the sampler knows what the indices mean. `order` has arguments of `NodeLoader`."""
        self._graph, self._sampler, self._device = graph, sampler, device
        given = indices if isinstance(indices, Mapping) else {None: indices}
        self._indices = {key: as_int64(ids, "indices").clone() for key, ids in given.items()}
        self._starts = [0, *itertools.accumulate(map(len, self._indices.values()))]
        batch_size, shuffle, drop_last, random_seed, distributed = order
        self._positions = NodeLoader(  # over a node for each index
            Graph.from_edges([], self._starts[-1]),
            torch.arange(self._starts[-1], device="cpu"),
            [],
            batch_size=batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            random_seed=random_seed,
            distributed=distributed,
        )

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[Any]:
        return (self._batch(batch.n_id) for batch in self._positions)

    def _batch(self, positions: torch.Tensor) -> object:
        graph, chosen = self._graph, {}
        for (key, ids), first in zip(self._indices.items(), self._starts, strict=False):
            own = positions[(positions >= first) & (positions < first + len(ids))] - first
            if len(own):
                chosen[key] = ids[own].to(graph.device, graph.idtype)
        return _moved(self._sampler.sample(graph, chosen.get(None, chosen)), self._device)


def _moved(value: object, device: torch.device) -> object:
    if isinstance(value, Mapping):
        return {key: _moved(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_moved(item, device) for item in value]
    return value.to(device) if isinstance(value, torch.Tensor | DGLGraph) else value
