"""Samplers: what a program asks for, and the same in the terms of khop's sampler."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard

from khop._base.arguments import (
    as_choice,
    as_flag,
    as_int,
    as_list,
    as_names,
    as_text,
)
from khop._sampling import Fanouts, Options, sample
from khop.dgl._copies import graph_to_draw_from
from khop.dgl._errors import DGLError, not_offered
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._parts import EdgeType, Parts
from khop.dgl._seeds import next_random_seed
from khop.dgl.dataloading._blocks import ByEdgeType, Ids, Sampled, blocks_of, node_batch

FieldNames: TypeAlias = ByEdgeType[Iterable[str]] | None


def _field_names(given: FieldNames, name: str) -> list[str] | dict[EdgeType, list[str]]:
    if isinstance(given, Mapping):
        return {key: as_names(names, name) for key, names in given.items()}
    return [] if given is None else as_names(given, name)


class Sampler:
    """Subclass this and write `sample`, whose results a `DataLoader` then yields."""

    def sample(self, g: DGLGraph, indices: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define the method sample")


class BlockSampler(Sampler):
    """Subclass this and write `sample_blocks`. The arguments are those of `NeighborSampler`."""

    def __init__(
        self,
        prefetch_node_feats: FieldNames = None,
        prefetch_labels: FieldNames = None,
        prefetch_edge_feats: FieldNames = None,
        output_device: None = None,
    ) -> None:
        if output_device is not None:
            raise not_offered("output_device (give the loader a device)")
        self.output_device = output_device
        self.prefetch_node_feats = _field_names(prefetch_node_feats, "prefetch_node_feats")
        self.prefetch_labels = _field_names(prefetch_labels, "prefetch_labels")
        self.prefetch_edge_feats = _field_names(prefetch_edge_feats, "prefetch_edge_feats")

    def sample_blocks(
        self, g: DGLGraph, seed_nodes: Ids, exclude_eids: Ids | None = None
    ) -> Sampled:
        raise NotImplementedError(f"{type(self).__name__} must define the method sample_blocks")

    def sample(self, g: DGLGraph, seed_nodes: Ids, exclude_eids: Ids | None = None) -> Sampled:
        return self.sample_blocks(g, seed_nodes, exclude_eids=exclude_eids)


class NeighborSampler(BlockSampler):
    """Draws each layer's in-edges afresh.

    Args:
        fanouts: For each layer, input layer first, a number or a dict by edge type; -1 takes all.
        edge_dir: Only "in".
        prob: The edge field to draw in proportion to. Edge types without it draw uniformly.
        mask: The boolean edge field that says which edges may be drawn.
        replace: Draw with replacement.
        prefetch_node_feats: The input nodes' fields to gather in the background, as a list or by
            type. Any other field is gathered when it is first read.
        prefetch_labels: Node fields that a loader on a GPU should keep there.
        prefetch_edge_feats: Likewise for edges.
        output_device: Only None; give the loader a `device`.
        fused: Ignored.
    """

    def __init__(
        self,
        fanouts: Sequence[ByEdgeType[int]],
        edge_dir: str = "in",
        prob: str | None = None,
        mask: str | None = None,
        replace: bool = False,
        prefetch_node_feats: FieldNames = None,
        prefetch_labels: FieldNames = None,
        prefetch_edge_feats: FieldNames = None,
        output_device: None = None,
        fused: bool = True,
    ) -> None:
        if as_choice(edge_dir, "edge_dir", ("in", "out")) == "out":
            raise not_offered('edge_dir="out" (build the graph with its edges reversed)')
        super().__init__(prefetch_node_feats, prefetch_labels, prefetch_edge_feats, output_device)
        if prob is not None and mask is not None:
            raise DGLError("give prob or mask, not both; multiply them into one field")
        self.fanouts = as_list(fanouts, "fanouts", "one fan-out per layer")
        field = mask if prob is None else prob
        self.prob = None if field is None else as_text(field, "prob or mask")
        if not self.fanouts:
            raise DGLError("fanouts needs at least one layer")
        self.replace = as_flag(replace, "replace")

    def sample_blocks(
        self, g: DGLGraph, seed_nodes: Ids, exclude_eids: Ids | None = None
    ) -> Sampled:
        """One batch: its input nodes, its seeds, and a block for each layer."""
        parts = parts_of(g, "sample")
        graph = graph_to_draw_from(parts, "a sampler", self.prob)
        seeds = parts.by_node_type(seed_nodes)
        fanouts, options = request_of(self, parts, exclude_eids)
        drawn = sample(graph, seeds, fanouts, random_seed=next_random_seed(), **vars(options))
        return node_batch(blocks_of(parts, drawn), seed_nodes)


def request_of(sampler: NeighborSampler, g: Parts, hide: object = None) -> tuple[Fanouts, Options]:
    """What khop's sampler is asked. Its fan-outs go by relation, the seeds' hop first."""
    layers = [
        g.by_relation(layer) if isinstance(layer, Mapping) else dict.fromkeys(g.relations, layer)
        for layer in reversed(sampler.fanouts)
    ]
    for key in g.relations:
        if any(key not in layer for layer in layers):
            raise DGLError(f"fanouts has no entry for {key}; give 0 to skip an edge type")
    hidden = None if hide is None else g.by_relation(hide)
    options = Options(sampler.replace, sampler.prob is not None, resample=True, exclude=hidden)
    return {key: [layer[key] for layer in layers] for key in g.relations}, options


class MultiLayerFullNeighborSampler(NeighborSampler):
    """Takes every in-edge, in each of `num_layers` layers."""

    def __init__(self, num_layers: int, **kwargs: Any) -> None:
        super().__init__([-1] * as_int(num_layers, "num_layers", least=1), **kwargs)


def runs_in_engine(sampler: object) -> TypeGuard[NeighborSampler]:
    """False if the engine would pass over a method of the program's own."""
    methods = "sample", "sample_blocks"
    return isinstance(sampler, NeighborSampler) and all(
        getattr(getattr(sampler, name), "__func__", None) is getattr(NeighborSampler, name)
        for name in methods
    )


def check_sampler(sampler: object) -> None:
    if not callable(getattr(sampler, "sample", None)):
        raise TypeError(f"samplers need a method `sample`, which {sampler!r:.60} lacks")
