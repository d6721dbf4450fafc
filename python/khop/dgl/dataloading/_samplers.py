"""Samplers: what a program asks for, and the same in the terms of khop's sampler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
from khop._graph import Graph, RelationKey
from khop._sampling import sample
from khop.dgl._errors import DGLError, not_offered
from khop.dgl._graph import DGLGraph, check_graph
from khop.dgl.dataloading._blocks import as_given, blocks_of, by_node_type, by_relation, input_nodes
from khop.dgl.dataloading.negative_sampler import PerSourceUniform

_generator: torch.Generator | None = None


def seed(val: int) -> None:
    """Fixes the samplers' draws. Until this is called, `torch.manual_seed` does."""
    global _generator
    _generator = torch.Generator().manual_seed(as_int(val, "val"))


def next_random_seed() -> int:
    if _generator is None:
        return as_random_seed(None)
    return int(torch.randint(INT64_MAX, (), generator=_generator, device="cpu"))


def identity(tensors: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    """Changes when one is replaced or written to, provided that the old ones are kept alive."""
    return [(id(tensor), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]


def _field_names(given: Any, name: str) -> Any:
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
        fanouts: Sequence[Any],
        edge_dir: str = "in",
        prob: str | None = None,
        mask: str | None = None,
        replace: bool = False,
        prefetch_node_feats: Any = None,
        prefetch_labels: Any = None,
        prefetch_edge_feats: Any = None,
        output_device: None = None,
        fused: bool = True,
    ) -> None:
        if as_choice(edge_dir, "edge_dir", ("in", "out")) == "out":
            raise not_offered('edge_dir="out" (build the graph with its edges reversed)')
        if output_device is not None:
            raise not_offered("output_device (give the loader a device)")
        if prob is not None and mask is not None:
            raise DGLError("give prob or mask, not both; multiply them into one field")
        self.fanouts, field = (
            as_list(fanouts, "fanouts", "one fan-out per layer"),
            mask if prob is None else prob,
        )
        self.prob = None if field is None else as_text(field, "prob or mask")
        if not self.fanouts:
            raise DGLError("fanouts needs at least one layer")
        self.replace = as_flag(replace, "replace")
        self.prefetch_node_feats = _field_names(prefetch_node_feats, "prefetch_node_feats")
        self.prefetch_labels = _field_names(prefetch_labels, "prefetch_labels")
        self.prefetch_edge_feats = _field_names(prefetch_edge_feats, "prefetch_edge_feats")
        self._weighted: tuple[Any, list[torch.Tensor], Graph, Graph] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_weighted": None}

    def _hops(self, g: DGLGraph) -> dict[RelationKey, list[Any]]:
        hops: dict[RelationKey, list[Any]] = {key: [] for key in g.canonical_etypes}
        for layer in reversed(self.fanouts):
            each = (
                by_relation(g, layer) if isinstance(layer, Mapping) else dict.fromkeys(hops, layer)
            )
            for key in hops.keys() - each.keys():
                raise DGLError(f"fanouts has no entry for {key}; give 0 to skip an edge type")
            for key, fanout in each.items():
                hops[key].append(fanout)
        return hops

    def _options(self) -> dict[str, Any]:
        return {"resample": True, "replace": self.replace, "weighted": self.prob is not None}

    def _graph_of(self, g: DGLGraph) -> Graph:
        """khop keeps weights in the graph, so `prob` needs a copy, kept until they change."""
        whole = g._whole("a sampler")
        if self.prob is None:
            return whole
        weights = {key: r.edge[self.prob] for key, r in g._relations.items() if self.prob in r.edge}
        if not weights:
            raise DGLError(f"prob is {self.prob!r}, but the graph has no such edge field")
        tensors, known = list(weights.values()), self._weighted
        if known is None or known[0] != identity(tensors) or known[2] is not whole:
            pairs = {key: relation.block.edge_index for key, relation in g._relations.items()}
            flat = {
                key: values.squeeze(1) if values.dim() > 1 else values
                for key, values in weights.items()
            }
            weighted = Graph.from_edges(pairs, whole.num_nodes, weight=flat).to(g.device)
            self._weighted = known = identity(tensors), tensors, whole, weighted
        return known[3]

    def sample_blocks(
        self, g: DGLGraph, seed_nodes: Any, exclude_eids: Any = None
    ) -> tuple[Any, Any, list[DGLGraph]]:
        """One batch: its input nodes, its seeds, and a block for each layer."""
        check_graph(g, "sample")
        drawn = sample(
            self._graph_of(g),
            by_node_type(g, seed_nodes),
            self._hops(g),
            random_seed=next_random_seed(),
            exclude=None if exclude_eids is None else by_relation(g, exclude_eids),
            **self._options(),
        )
        blocks = blocks_of(g, drawn)
        return input_nodes(blocks), as_given(blocks, seed_nodes), blocks

    def sample(
        self, g: DGLGraph, seed_nodes: Any, exclude_eids: Any = None
    ) -> tuple[Any, Any, list[DGLGraph]]:
        return self.sample_blocks(g, seed_nodes, exclude_eids)


class MultiLayerFullNeighborSampler(NeighborSampler):
    """Takes every in-edge, in each of `num_layers` layers."""

    def __init__(self, num_layers: int, **kwargs: Any) -> None:
        super().__init__([-1] * as_int(num_layers, "num_layers", least=1), **kwargs)


def checked_sampler(sampler: Any) -> NeighborSampler:
    """The engine makes the batches, so it would pass over a method of the program's own."""
    if not isinstance(sampler, NeighborSampler) or any(
        getattr(type(sampler), name) is not getattr(NeighborSampler, name)
        for name in ("sample", "sample_blocks")
    ):
        raise not_offered(f"samplers with code of their own, such as {type(sampler).__name__}")
    return sampler


@dataclass(frozen=True)
class EdgePredictionSampler:
    sampler: NeighborSampler
    exclude: str | None
    reverse_eids: Any
    reverse_etypes: Any
    negative_sampler: PerSourceUniform | None


def as_edge_prediction_sampler(
    sampler: NeighborSampler,
    exclude: str | None = None,
    reverse_eids: Any = None,
    reverse_etypes: Mapping[Any, Any] | None = None,
    negative_sampler: PerSourceUniform | None = None,
    prefetch_labels: Any = None,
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
