"""DGL's `DataLoader` over khop's node and link loaders."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch

from khop._base import devices
from khop._base.arguments import as_flag, as_int
from khop._base.engine import CPU
from khop._data import Contents, Dataset, contents_of
from khop._graph import Graph, structure_of
from khop._loader import WORKER_ARGUMENTS, Loader, NodePlan, Plan, Recipe, source_for
from khop._sampling import NeighbourSampler, Options, node_seeds
from khop.dgl._errors import DGLError, absent, not_offered
from khop.dgl._frame import Frame
from khop.dgl._graph import DGLGraph, check_graph
from khop.dgl.dataloading import _edges
from khop.dgl.dataloading._blocks import as_given, blocks_of, by_node_type, by_relation, input_nodes
from khop.dgl.dataloading._samplers import (
    EdgePredictionSampler,
    NeighborSampler,
    checked_sampler,
    identity,
    next_random_seed,
)


class _Reloadable(Loader):
    def reload(self, data: Dataset) -> None:
        """Goes on with the same edges, under other weights or columns."""
        self._source = source_for(dataclasses.replace(self._source.recipe, data=data))

    @property
    def contents(self) -> Contents:
        return contents_of(self._source.data)


class DataLoader:
    """Yields `(input_nodes, output_nodes, blocks)`, made ahead on the engine's threads.

    With an edge prediction sampler it yields `(input_nodes, pair_graph, blocks)`, with the graph of
    negatives before the blocks if there is one.

    Args:
        graph: Its fields may change between passes.
        indices: The seed nodes or edges; a dict by type if the graph has many.
        graph_sampler: A `NeighborSampler`, or what `as_edge_prediction_sampler` returns.
        device: Where batches are delivered; by default, where `indices` are. A GPU also samples,
            and keeps as much of the graph and the prefetched fields as fits half its free memory.
        use_ddp: Split each epoch's batches among the ranks of torch.distributed.
        ddp_seed: Mixed into the random seed that the ranks share.
        batch_size: Seeds per batch, over all types.
        drop_last: Leave out a last batch that is not full.
        shuffle: Put the seeds in a new order each epoch.
        use_uva: Keep the graph in host memory, where the GPU samples it.
        use_prefetch_thread: Ignored, as are `use_alternate_streams`, `pin_prefetcher`, `gpu_cache`
            and torch's arguments for worker processes.
    """

    def __init__(
        self,
        graph: DGLGraph,
        indices: Any,
        graph_sampler: NeighborSampler | EdgePredictionSampler,
        device: Any = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        batch_size: int = 1,
        drop_last: bool = False,
        shuffle: bool = False,
        use_prefetch_thread: bool | None = None,
        use_alternate_streams: bool | None = None,
        pin_prefetcher: bool | None = None,
        use_uva: bool = False,
        gpu_cache: Any = None,
        **kwargs: Any,
    ) -> None:
        check_graph(graph, "DataLoader")
        for name in kwargs.keys() - WORKER_ARGUMENTS:
            raise not_offered(f"DataLoader's argument {name!r}")
        links = graph_sampler if isinstance(graph_sampler, EdgePredictionSampler) else None
        self.graph, self.indices, self.graph_sampler = graph, indices, graph_sampler
        self._sampler = checked_sampler(links.sampler if links else graph_sampler)
        self.device = devices.usable_device(_device_of(indices) if device is None else device)
        self.batch_size, self.use_uva = batch_size, as_flag(use_uva, "use_uva")
        if self.use_uva and (self.device.type, graph.device.type) != ("cuda", "cpu"):
            raise DGLError(
                f"use_uva needs the graph on the CPU and a GPU as the device, but the graph is on "
                f"{graph.device} and the device is {self.device}"
            )
        random_seed = next_random_seed() ^ as_int(ddp_seed, "ddp_seed")
        self._source: tuple[Graph, list[torch.Tensor], Any] | None = None
        data, self._seed_edges, self._negatives = self._changed_data(), None, None
        assert data is not None
        whole, where = (
            structure_of(data.graph),
            graph.device if graph.device != CPU else self.device,
        )
        options = Options(**self._sampler._options()).native(
            whole, self._sampler._hops(graph), False
        )
        plan: Plan
        if links is None:
            plan = NodePlan(whole, node_seeds(whole, by_node_type(graph, indices), None))
        else:
            seeds = _edges.seed_edges(graph, indices)
            targets = {
                key: (
                    graph._relations[key].block.edge_index.cpu()[:, ids].contiguous(),
                    _edges.hidden_with(graph, links, key, ids),
                )
                for key, ids in seeds.items()
            }
            self._negatives = None if links.negative_sampler is None else links.negative_sampler.k
            plan = _edges.edge_plan(data, targets, self._negatives or 0)
            self._seed_edges = {key: ids.to(where) for key, ids in seeds.items()}
        fetch = _names(self._sampler.prefetch_node_feats)
        recipe = Recipe.checked(data, plan, NeighbourSampler(options), batch_size, where, fetch)
        self._loader = _Reloadable(
            recipe, shuffle, drop_last, random_seed, as_flag(use_ddp, "use_ddp")
        )

    def __getattr__(self, name: str) -> Any:
        raise absent(f"DataLoader.{name}")

    def _changed_data(self) -> Dataset | None:
        """The graph with its prefetched fields, unless the loader already reads just those."""
        g, sampler = self.graph, self._sampler
        whole = sampler._graph_of(g)
        nodes = _named_fields(g._nodes, sampler.prefetch_node_feats)
        for t, fields in _named_fields(g._nodes, sampler.prefetch_labels).items():
            nodes[t] |= fields
        names = sampler.prefetch_edge_feats
        edges = _named_fields(
            {key: relation.edge for key, relation in g._relations.items()},
            by_relation(g, names) if isinstance(names, Mapping) else names,
        )
        tensors = [t for fields in (*nodes.values(), *edges.values()) for t in fields.values()]
        known = self._source
        if known is not None and known[0] is whole and known[2] == identity(tensors):
            return None
        self._source = whole, tensors, identity(tensors)
        return Dataset(whole.pin() if self.use_uva else whole, nodes, edges)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        if (data := self._changed_data()) is not None:
            self._loader.reload(data)
        return map(partial(self._as_tuple, self._loader.contents), self._loader)

    def _as_tuple(self, loaded: Contents, batch: Any) -> tuple[Any, ...]:
        blocks = [block.to(self.device) for block in blocks_of(self.graph, batch, loaded)]
        if self._seed_edges is None:
            return input_nodes(blocks), as_given(blocks, self.indices), blocks
        graphs = _edges.pair_graphs(self.graph, batch, self._seed_edges, self._negatives)
        return input_nodes(blocks), *(graph.to(self.device) for graph in graphs), blocks


def _device_of(indices: Any) -> Any:
    given = indices.values() if isinstance(indices, Mapping) else [indices]
    return next((ids.device for ids in given if isinstance(ids, torch.Tensor)), "cpu")


def _names(given: Any) -> list[str]:
    return [n for names in given.values() for n in names] if isinstance(given, Mapping) else given


def _named_fields(frames: Mapping[Any, Frame], names: Any) -> dict[Any, dict[str, torch.Tensor]]:
    """A list names fields of whichever types have them; a dict, fields that must be there."""
    if isinstance(names, Mapping):
        for key in names.keys() - frames.keys():
            raise DGLError(f"fields of {key!r} are to be prefetched, but there is no such type")
        for key, frame in frames.items():
            for name in set(names.get(key, ())) - set(frame):
                raise DGLError(
                    f"the field {name!r} is to be prefetched, but {frame.owner} has none"
                )
        return {key: {n: f.operand(n) for n in names.get(key, ())} for key, f in frames.items()}
    for name in names:
        if not any(name in frame for frame in frames.values()):
            raise DGLError(f"the field {name!r} is to be prefetched, but the graph has none")
    return {key: {n: f.operand(n) for n in names if n in f} for key, f in frames.items()}
