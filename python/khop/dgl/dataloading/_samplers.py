"""Samplers: what a program asks for, and the same in the terms of khop's sampler."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias

import torch

from khop._base.arguments import (
    INT64_MAX,
    as_choice,
    as_flag,
    as_int,
    as_list,
    as_names,
    as_random_seed,
    as_text,
)
from khop._graph import Graph
from khop._sampling import Fanouts, Options, sample
from khop.dgl._errors import DGLError, not_offered
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._parts import EdgeType, Parts
from khop.dgl.dataloading._blocks import ByEdgeType, Ids, Sampled, T, blocks_of, node_batch
from khop.dgl.dataloading.negative_sampler import PerSourceUniform

FieldNames: TypeAlias = ByEdgeType[Iterable[str]] | None
_generator: torch.Generator | None = None


def seed(val: int) -> None:
    """Fixes the samplers' draws. Until this is called, `torch.manual_seed` does."""
    global _generator
    _generator = torch.Generator().manual_seed(as_int(val, "val"))


def next_random_seed() -> int:
    if _generator is None:
        return as_random_seed(None)
    return int(torch.randint(INT64_MAX, (), generator=_generator, device="cpu"))


class Kept(Generic[T]):
    """What was last made of a graph and some tensors, until one is replaced or written to."""

    # It holds the graph and the tensors, so that nothing else can take their ids.
    _last: tuple[object, object, T] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Kept, ()

    def get(self, graph: Graph, tensors: list[torch.Tensor], make: Callable[[], T]) -> T:
        # torch has no public count of the writes to a tensor.
        writes = [0 if t.is_inference() else t._version for t in tensors]  # noqa: SLF001
        identity = id(graph), [*map(id, tensors)], writes
        if self._last is None or self._last[0] != identity:
            self._last = identity, (graph, tensors), make()
        return self._last[2]


def _field_names(given: FieldNames, name: str) -> list[str] | dict[EdgeType, list[str]]:
    if isinstance(given, Mapping):
        return {key: as_names(names, name) for key, names in given.items()}
    return [] if given is None else as_names(given, name)


class NeighborSampler:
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
        if output_device is not None:
            raise not_offered("output_device (give the loader a device)")
        if prob is not None and mask is not None:
            raise DGLError("give prob or mask, not both; multiply them into one field")
        self.fanouts = as_list(fanouts, "fanouts", "one fan-out per layer")
        field = mask if prob is None else prob
        self.prob = None if field is None else as_text(field, "prob or mask")
        if not self.fanouts:
            raise DGLError("fanouts needs at least one layer")
        self.replace = as_flag(replace, "replace")
        self.prefetch_node_feats = _field_names(prefetch_node_feats, "prefetch_node_feats")
        self.prefetch_labels = _field_names(prefetch_labels, "prefetch_labels")
        self.prefetch_edge_feats = _field_names(prefetch_edge_feats, "prefetch_edge_feats")
        self._weighted = Kept[Graph]()

    def sample_blocks(
        self, g: DGLGraph, seed_nodes: Ids, exclude_eids: Ids | None = None
    ) -> Sampled:
        """One batch: its input nodes, its seeds, and a block for each layer."""
        parts = parts_of(g, "sample")
        graph, seeds = graph_for(self, parts), parts.by_node_type(seed_nodes)
        fanouts, options = request_of(self, parts, exclude_eids)
        drawn = sample(graph, seeds, fanouts, random_seed=next_random_seed(), **vars(options))
        return node_batch(blocks_of(parts, drawn), seed_nodes)

    def sample(self, g: DGLGraph, seed_nodes: Ids, exclude_eids: Ids | None = None) -> Sampled:
        return self.sample_blocks(g, seed_nodes, exclude_eids)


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


def graph_for(sampler: NeighborSampler, g: Parts) -> Graph:
    """khop keeps weights in the graph, so `prob` needs a copy, kept until they change."""
    whole, prob = g.whole("a sampler"), sampler.prob
    if prob is None:
        return whole
    weights = {key: frame[prob] for key, frame in g.edges.items() if prob in frame}
    if not weights:
        raise DGLError(f"prob is {prob!r}, but the graph has no such edge field")
    flat = {key: rows.squeeze(1) if rows.dim() > 1 else rows for key, rows in weights.items()}
    kept = sampler._weighted  # noqa: SLF001 (the one way into a sampler)
    return kept.get(whole, list(weights.values()), lambda: g.rebuilt(flat))


class MultiLayerFullNeighborSampler(NeighborSampler):
    """Takes every in-edge, in each of `num_layers` layers."""

    def __init__(self, num_layers: int, **kwargs: Any) -> None:
        super().__init__([-1] * as_int(num_layers, "num_layers", least=1), **kwargs)


def checked_sampler(sampler: object) -> NeighborSampler:
    """The engine makes the batches, so it would pass over a method of the program's own."""
    if isinstance(sampler, NeighborSampler):
        kind, plain = type(sampler), NeighborSampler
        if kind.sample is plain.sample and kind.sample_blocks is plain.sample_blocks:
            return sampler
    raise not_offered(f"samplers with code of their own, such as {type(sampler).__name__}")


@dataclass(frozen=True)
class EdgePredictionSampler:
    sampler: NeighborSampler
    exclude: str | None
    reverse_eids: object
    reverse_etypes: object
    negative_sampler: PerSourceUniform | None


def as_edge_prediction_sampler(
    sampler: NeighborSampler,
    exclude: str | None = None,
    reverse_eids: Ids | None = None,
    reverse_etypes: ByEdgeType[EdgeType] | None = None,
    negative_sampler: PerSourceUniform | None = None,
    prefetch_labels: FieldNames = None,
) -> EdgePredictionSampler:
    """Makes a loader take edge ids, and sample around their ends.

    Args:
        sampler: Draws the neighbours.
        exclude: What is hidden from the blocks: nothing, a batch's edges ("self"), those and their
            `reverse_eids` ("reverse_id"), or those and the edges of the same ids in their
            `reverse_etypes` ("reverse_types").
        reverse_eids: Each edge's reverse; by edge type if there are many.
        reverse_etypes: Each edge type's reverse.
        negative_sampler: Adds a graph of negatives to each batch.
        prefetch_labels: Ignored; the edges' fields are gathered when they are first read.
    """
    checked_sampler(sampler)
    if callable(exclude):
        raise not_offered("a function as exclude")
    if negative_sampler is not None and type(negative_sampler) is not PerSourceUniform:
        raise not_offered("negative samplers other than Uniform")
    if exclude is not None:
        as_choice(exclude, "exclude", ("self", "reverse_id", "reverse_types"))
    if exclude == "reverse_id" and reverse_eids is None:
        raise DGLError('exclude="reverse_id" needs reverse_eids')
    if exclude == "reverse_types" and reverse_etypes is None:
        raise DGLError('exclude="reverse_types" needs reverse_etypes')
    return EdgePredictionSampler(sampler, exclude, reverse_eids, reverse_etypes, negative_sampler)
