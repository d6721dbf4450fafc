"""Batches of seed edges: what the engine is asked, and the graphs of pairs that come back."""

from collections.abc import Iterator, Mapping

import torch

from khop._base.arguments import as_int64, as_selection
from khop._base.engine import C, context
from khop._data import Dataset, contents_of
from khop._graph import RelationKey, block_of_pairs
from khop._loader import Batch, LinkPlan, step_of
from khop._sampling import hops_of
from khop.dgl._errors import DGLError
from khop.dgl._frame import Frame
from khop.dgl._graph import DGLGraph, face_of
from khop.dgl._parts import Parts
from khop.dgl.dataloading._blocks import by_relation, subframe
from khop.dgl.dataloading._samplers import EdgePredictionSampler

Seeds = dict[RelationKey, torch.Tensor]


def _checked(g: Parts, key: RelationKey, ids: torch.Tensor, name: str) -> torch.Tensor:
    C.check_row_ids(context(), f"{name}[{key}]", ids, g.edges[key].count)
    return ids


def seed_edges(g: Parts, indices: object) -> Seeds:
    if not (given := by_relation(g, indices)):
        raise DGLError("indices must hold the edges to predict")
    return {
        key: _checked(g, key, as_selection(ids, "indices", g.edges[key].count, "edges"), "indices")
        for key, ids in given.items()
    }


def _hidden_with(
    g: Parts, sampler: EdgePredictionSampler, key: RelationKey, ids: torch.Tensor
) -> Iterator[tuple[RelationKey, torch.Tensor]]:
    """The edges that each of `ids` hides in its batch."""
    if sampler.exclude:
        yield key, ids
    if sampler.exclude == "reverse_id":
        if key not in (given := by_relation(g, sampler.reverse_eids)):
            raise DGLError(f"reverse_eids has no entry for {key}")
        reverses = as_int64(given[key], "reverse_eids", g.edges[key].count, "edges")
        yield key, _checked(g, key, reverses[ids], "reverse_eids")
    elif sampler.exclude == "reverse_types":
        name = by_relation(g, sampler.reverse_etypes).get(key)
        if name is not None:
            reverse = g.relation(name).key
            yield reverse, _checked(g, reverse, ids, "the indices' reverses")


def edge_plan(g: Parts, data: Dataset, sampler: EdgePredictionSampler, seeds: Seeds) -> LinkPlan:
    schema, targets, options = contents_of(data).schema, {}, C.LinkOptions()
    number_of, options.negatives = schema.relations.keys.index, sampler.negatives
    for key, ids in seeds.items():
        pairs = g.relations[key].block.edge_index.cpu()[:, ids].contiguous()
        targets[key] = C.LinkTargets(*schema.endpoints[number_of(key)], *pairs)
        hidden = _hidden_with(g, sampler, key, ids)
        targets[key].hidden_edges = [C.HiddenEdges(number_of(k), edges) for k, edges in hidden]
    return LinkPlan(data, targets, options)


def pair_graphs(
    g: Parts, batch: Batch, sampler: EdgePredictionSampler, seeds: Seeds
) -> list[DGLGraph]:
    """The batch's edges, and its negatives if it has a sampler for them, between its seed nodes."""
    hops, step = hops_of(batch), step_of(batch)
    nodes = {
        t: subframe(g.nodes[t], ids[: counts[0]])
        for t, ids, counts in zip(
            hops.schema.types.keys, hops.node_ids, hops.nodes_per_hop, strict=True
        )
    }
    drawn = zip(seeds.items(), step.input_ids, step.link_pairs, strict=True)
    found = {key: (ids[rows], pairs) for (key, ids), rows, pairs in drawn}
    none = hops.node_ids[0][:0]
    positive, negative = {}, {}
    for key, frame in g.edges.items():
        ids, pairs = found.get(key, (none, none.view(2, 0)))
        positive[key] = pairs[:, : len(ids)], subframe(frame, ids)
        # The engine draws round by round; DGL keeps each edge's negatives together.
        ends = pairs[:, len(ids) :].view(2, sampler.negatives, len(ids)).mT.flatten(1)
        negative[key] = ends, Frame(key, ends.shape[1], ids.device, g.idtype)

    def between_seeds(edges: Mapping[RelationKey, tuple[torch.Tensor, Frame]]) -> DGLGraph:
        blocks = {
            key: block_of_pairs(ends, nodes[key[0]].count, nodes[key[2]].count, key[0] == key[2])
            for key, (ends, _) in edges.items()
        }
        frames = {key: frame for key, (_, frame) in edges.items()}
        return face_of(Parts(blocks, {t: f.copy() for t, f in nodes.items()}, frames))

    return [*map(between_seeds, [positive, negative] if sampler.negative_sampler else [positive])]
