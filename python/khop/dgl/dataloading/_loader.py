"""DGL's `DataLoader` over khop's node and link loaders."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NoReturn

import torch

from khop._base.arguments import as_flag, as_int
from khop._base.devices import Device, usable_device
from khop._base.engine import CPU
from khop._data import Contents, Dataset, contents_of
from khop._graph import Key, structure_of
from khop._loader import WORKER_ARGUMENTS, Batch, Loader, NodePlan, Plan, Recipe, source_for
from khop._sampling import NeighbourSampler, node_seeds
from khop.dgl._copies import Kept, graph_to_draw_from
from khop.dgl._errors import DGLError, absent, not_offered
from khop.dgl._frame import NID, Frame
from khop.dgl._functions import Fields
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._seeds import next_random_seed
from khop.dgl.dataloading import _edges, _samplers
from khop.dgl.dataloading._blocks import Ids, blocks_of, node_batch
from khop.dgl.dataloading._own import OwnBatches
from khop.dgl.dataloading._prediction import EdgePredictionSampler, seed_edges
from khop.dgl.dataloading._samplers import Sampler
from khop.dgl.dataloading.negative_sampler import PerSourceUniform


class _Reloadable(Loader):
    def reload(self, data: Dataset) -> None:
        """Goes on with the same edges, under other weights or columns."""
        if data is not self._source.recipe.data:
            self._source = source_for(dataclasses.replace(self._source.recipe, data=data))


class DataLoader:
    """Yields `(input_nodes, output_nodes, blocks)`, made ahead on the engine's threads.

    With an edge prediction sampler it yields `(input_nodes, pair_graph, blocks)`, with the graph of
    negatives before the blocks if there is one.

    Args:
        graph: Its fields may change between passes.
        indices: The seed nodes or edges; a dict by type if the graph has many.
        graph_sampler: A `NeighborSampler`, or what `as_edge_prediction_sampler` makes of one. Of
            any other sampler, the loader yields what its method `sample` returns.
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
        indices: Ids,
        graph_sampler: Sampler | EdgePredictionSampler,
        device: Device | None = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        batch_size: int = 1,
        drop_last: bool = False,
        shuffle: bool = False,
        use_prefetch_thread: bool | None = None,
        use_alternate_streams: bool | None = None,
        pin_prefetcher: bool | None = None,
        use_uva: bool = False,
        gpu_cache: object = None,
        **kwargs: object,
    ) -> None:
        g = parts_of(graph, "DataLoader")
        for name in kwargs.keys() - WORKER_ARGUMENTS:
            raise not_offered(f"DataLoader's argument {name!r}")
        links = graph_sampler if isinstance(graph_sampler, EdgePredictionSampler) else None
        self.graph, self.indices, self.graph_sampler = graph, indices, graph_sampler
        _samplers.check_sampler(graph_sampler)
        self.device = usable_device(_device_of(indices) if device is None else device)
        self.batch_size, self.use_uva = batch_size, as_flag(use_uva, "use_uva")
        if self.use_uva and (self.device.type, graph.device.type) != ("cuda", "cpu"):
            raise DGLError(
                f"use_uva needs the graph on the CPU and a GPU as the device, but the graph is on "
                f"{graph.device} and the device is {self.device}"
            )
        random_seed = next_random_seed() ^ as_int(ddp_seed, "ddp_seed")
        self._parts, self._own, use_ddp = g, None, as_flag(use_ddp, "use_ddp")
        inner, negatives = (
            (links.sampler, links.negative_sampler) if links else (graph_sampler, None)
        )
        is_plain = negatives is None or type(negatives) is PerSourceUniform
        if not (_samplers.runs_in_engine(inner) and is_plain) or (
            links and callable(links.exclude)
        ):
            if self.use_uva:
                raise not_offered("use_uva with a sampler that runs in Python")
            order = batch_size, shuffle, drop_last, random_seed, use_ddp
            self._own = OwnBatches(graph, indices, graph_sampler, self.device, order)
            return
        self._sampler = inner
        self._data, self._seed_edges, self._negatives = Kept[Dataset](), None, None
        data, where = self._dataset(), graph.device if graph.device != CPU else self.device
        whole, (fanouts, options) = structure_of(data.graph), _samplers.request_of(self._sampler, g)
        draw = NeighbourSampler(options.native(whole, fanouts, False))
        plan: Plan
        if links is None:
            plan = NodePlan(whole, node_seeds(whole, g.by_node_type(indices), None))
        else:
            seeds = seed_edges(g, indices)
            self._negatives = negatives.k if isinstance(negatives, PerSourceUniform) else None
            plan = _edges.edge_plan(g, data, links, seeds, self._negatives or 0)
            self._seed_edges = {key: ids.to(where) for key, ids in seeds.items()}
        names = self._sampler.prefetch_node_feats
        fetch = itertools.chain(*names.values()) if isinstance(names, Mapping) else names
        recipe = Recipe.checked(data, plan, draw, batch_size, where, fetch)
        self._loader = _Reloadable(recipe, shuffle, drop_last, random_seed, use_ddp)

    def __getattr__(self, name: str) -> NoReturn:
        raise absent(f"DataLoader.{name}")

    def _dataset(self) -> Dataset:
        """The graph with its prefetched fields: the same object until they change."""
        g, sampler = parts_of(self.graph, "DataLoader"), self._sampler
        whole = graph_to_draw_from(g, "a sampler", sampler.prob)
        nodes = _named_fields(g.nodes, sampler.prefetch_node_feats)
        for t, fields in _named_fields(g.nodes, sampler.prefetch_labels).items():
            nodes[t] |= fields
        names = sampler.prefetch_edge_feats
        named = g.by_relation(names) if isinstance(names, Mapping) else names
        edges = _named_fields(g.edges, named)
        tensors = [t for fields in (*nodes.values(), *edges.values()) for t in fields.values()]
        graph = whole.pin() if self.use_uva else whole
        return self._data.get(whole, tensors, lambda: Dataset(graph, nodes, edges))

    def __len__(self) -> int:
        return len(self._loader if self._own is None else self._own)

    def __iter__(self) -> Iterator[Any]:
        if parts_of(self.graph, "DataLoader") is not self._parts:
            raise DGLError("the graph has gained or lost nodes or edges; make a new DataLoader")
        if self._own is not None:
            return iter(self._own)
        self._loader.reload(data := self._dataset())
        return map(partial(self._as_tuple, contents_of(data)), self._loader)

    def _as_tuple(self, loaded: Contents, batch: Batch) -> tuple[object, ...]:
        g = parts_of(self.graph, "DataLoader")
        blocks = [block.to(self.device) for block in blocks_of(g, batch, loaded)]
        if self._seed_edges is None:
            return node_batch(blocks, self.indices)
        graphs = _edges.pair_graphs(g, batch, self._seed_edges, self._negatives)
        return blocks[0].srcdata[NID], *(graph.to(self.device) for graph in graphs), blocks


def _device_of(indices: object) -> Device:
    given = indices.values() if isinstance(indices, Mapping) else [indices]
    return next((ids.device for ids in given if isinstance(ids, torch.Tensor)), "cpu")


def _named_fields(
    frames: Mapping[Key, Frame], names: list[str] | Mapping[Any, list[str]]
) -> dict[Key, Fields]:
    """A list names fields of whichever types have them; a dict, fields that must be there."""
    if not isinstance(names, Mapping):
        for name in set(names).difference(*frames.values()):
            raise DGLError(f"the field {name!r} is to be prefetched, but the graph has none")
        return {key: {n: f.operand(n) for n in names if n in f} for key, f in frames.items()}
    for key in names.keys() - frames.keys():
        raise DGLError(f"fields of {key!r} are to be prefetched, but there is no such type")
    for key, frame in frames.items():
        for name in set(names.get(key, ())) - set(frame):
            raise DGLError(f"the field {name!r} is to be prefetched, but {frame.owner} has none")
    return {key: {n: f.operand(n) for n in names.get(key, ())} for key, f in frames.items()}
