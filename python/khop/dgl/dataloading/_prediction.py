"""Samplers that start from edges."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from khop._base.arguments import as_choice, as_function, as_int64, as_selection
from khop._base.engine import C, context
from khop._graph import RelationKey
from khop.dgl._errors import DGLError
from khop.dgl._frame import NID
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._parts import EdgeType, Parts
from khop.dgl._subgraphs import compact_pairs, pairs_by_id
from khop.dgl.dataloading._blocks import ByEdgeType, Ids
from khop.dgl.dataloading._samplers import FieldNames, Sampler, check_sampler

Exclude: TypeAlias = str | Callable[[Any], Ids] | None
Negatives: TypeAlias = Callable[[DGLGraph, Any], Any]
Edges = tuple[RelationKey, torch.Tensor]  # ids within one relation
Seeds = dict[RelationKey, torch.Tensor]


def _checked(g: Parts, key: RelationKey, ids: torch.Tensor, name: str) -> Edges:
    C.check_row_ids(context(), f"{name}[{key}]", ids, g.edges[key].count)
    return key, ids


def seed_edges(g: Parts, indices: object) -> Seeds:
    if not (given := g.by_relation(indices)):
        raise DGLError("indices must hold the edges to predict")
    return dict(
        _checked(g, key, as_selection(ids, "indices", g.edges[key].count, "edges"), "indices")
        for key, ids in given.items()
    )


@dataclass(frozen=True)
class EdgePredictionSampler:
    sampler: Any
    exclude: Exclude
    reverse_eids: object
    reverse_etypes: object
    negative_sampler: Negatives | None

    def hidden_with(self, g: Parts, seeds: Edges) -> list[Edges]:
        """The edges that each of the seeds hides in its batch."""
        key, ids = seeds
        if self.exclude == "reverse_id":
            if key not in (given := g.by_relation(self.reverse_eids)):
                raise DGLError(f"reverse_eids has no entry for {key}")
            reverses = as_int64(given[key], "reverse_eids", g.edges[key].count, "edges")
            return [seeds, _checked(g, key, reverses[ids], "reverse_eids")]
        names = g.by_relation(self.reverse_etypes) if self.exclude == "reverse_types" else {}
        if names.get(key) is not None:
            return [seeds, _checked(g, g.relation(names[key]).key, ids, "the indices' reverses")]
        return [seeds] if self.exclude else []

    def sample(self, graph: DGLGraph, indices: Any) -> tuple[Any, ...]:
        """One batch in Python, for a loader with parts that the engine does not have."""
        g = parts_of(graph, "sample")
        seeds = seed_edges(g, indices)
        listed = [pairs_by_id(g, seeds)]
        if self.negative_sampler is not None:
            drawn = self.negative_sampler(graph, indices)
            listed.append(
                {k: (torch.stack(e).long(), None) for k, e in g.by_relation(drawn).items()}
            )
        pair_graphs = compact_pairs(g, listed)
        hidden: dict[RelationKey, list[torch.Tensor]] = {}
        for key, ids in (part for own in seeds.items() for part in self.hidden_with(g, own)):
            hidden.setdefault(key, []).append(ids)
        excluded: Any = {key: torch.cat(parts).to(g.device) for key, parts in hidden.items()}
        if callable(self.exclude):
            excluded = self.exclude(indices)
        elif not isinstance(indices, Mapping) or not excluded:
            excluded = next(iter(excluded.values()), None)
        inputs, _, blocks = self.sampler.sample(graph, pair_graphs[0].ndata[NID], excluded)
        return inputs, *pair_graphs, blocks


def as_edge_prediction_sampler(
    sampler: Sampler,
    exclude: Exclude = None,
    reverse_eids: Ids | None = None,
    reverse_etypes: ByEdgeType[EdgeType] | None = None,
    negative_sampler: Negatives | None = None,
    prefetch_labels: FieldNames = None,
) -> EdgePredictionSampler:
    """Makes a loader take edge ids, and sample around their ends.

    Args:
        sampler: Draws the neighbours.
        exclude: What is hidden from the blocks: nothing, a batch's edges ("self"), those and their
            `reverse_eids` ("reverse_id"), or those and the edges of the same ids in their
            `reverse_etypes` ("reverse_types"); or a function from a batch's edges to those to hide.
        reverse_eids: Each edge's reverse; by edge type if there are many.
        reverse_etypes: Each edge type's reverse.
        negative_sampler: Adds a graph of negatives to each batch. It is called with the graph and
            the edges.
        prefetch_labels: Ignored; the edges' fields are gathered when they are first read.
    """
    check_sampler(sampler)
    as_function(negative_sampler, "negative_sampler")
    if exclude is not None and not callable(exclude):
        as_choice(exclude, "exclude", ("self", "reverse_id", "reverse_types"))
    if exclude == "reverse_id" and reverse_eids is None:
        raise DGLError('exclude="reverse_id" needs reverse_eids')
    if exclude == "reverse_types" and reverse_etypes is None:
        raise DGLError('exclude="reverse_types" needs reverse_etypes')
    return EdgePredictionSampler(sampler, exclude, reverse_eids, reverse_etypes, negative_sampler)
