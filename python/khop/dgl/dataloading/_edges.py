"""Batches of seed edges: what the engine is asked, and the graphs of pairs that come back."""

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
from khop.dgl.dataloading._blocks import subframe
from khop.dgl.dataloading._samplers import EdgePredictionSampler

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


def _hidden_with(g: Parts, sampler: EdgePredictionSampler, seeds: Edges) -> list[Edges]:
    """The edges that each of the seeds hides in its batch."""
    key, ids = seeds
    if sampler.exclude == "reverse_id":
        if key not in (given := g.by_relation(sampler.reverse_eids)):
            raise DGLError(f"reverse_eids has no entry for {key}")
        reverses = as_int64(given[key], "reverse_eids", g.edges[key].count, "edges")
        return [seeds, _checked(g, key, reverses[ids], "reverse_eids")]
    names = g.by_relation(sampler.reverse_etypes) if sampler.exclude == "reverse_types" else {}
    if names.get(key) is not None:
        return [seeds, _checked(g, g.relation(names[key]).key, ids, "the indices' reverses")]
    return [seeds] if sampler.exclude else []


def edge_plan(g: Parts, data: Dataset, sampler: EdgePredictionSampler, seeds: Seeds) -> LinkPlan:
    schema, targets = contents_of(data).schema, {}
    number_of = schema.relations.keys.index
    negatives = sampler.negative_sampler.k if sampler.negative_sampler else 0
    for key, ids in seeds.items():
        pairs = g.relations[key].block.edge_index.cpu()[:, ids].contiguous()
        targets[key] = C.LinkTargets(*schema.endpoints[number_of(key)], *pairs)
        hidden = _hidden_with(g, sampler, (key, ids))
        targets[key].hidden_edges = [C.HiddenEdges(number_of(k), edges) for k, edges in hidden]
    return LinkPlan(data, targets, C.LinkOptions(negatives))


def pair_graphs(g: Parts, batch: Batch, seeds: Seeds, negatives: int | None) -> list[DGLGraph]:
    """The batch's edges, and its negatives if it has a sampler for them, between its seed nodes."""
    hops, step = hops_of(batch), step_of(batch)
    by_type = zip(hops.schema.types.keys, hops.node_ids, hops.nodes_per_hop, strict=True)
    nodes = {t: subframe(g.nodes[t], ids[: counts[0]]) for t, ids, counts in by_type}
    by_target = zip(seeds.items(), step.input_ids, step.link_pairs, strict=True)
    found = {key: (ids[rows], pairs) for (key, ids), rows, pairs in by_target}
    none = hops.node_ids[0][:0]

    def between_seeds(negative: bool) -> DGLGraph:
        blocks, edges = {}, {}
        for key, frame in g.edges.items():
            ids, pairs = found.get(key, (none, none.view(2, 0)))
            if negative:
                # The engine draws round by round; DGL keeps each edge's negatives together.
                pairs = pairs[:, len(ids) :].view(2, negatives or 0, len(ids)).mT.flatten(1)
                edges[key] = Frame(key, pairs.shape[1], ids.device, g.idtype)
            else:
                pairs, edges[key] = pairs[:, : len(ids)], subframe(frame, ids)
            counts = nodes[key[0]].count, nodes[key[2]].count
            blocks[key] = block_of_pairs(pairs, *counts, key[0] == key[2])
        return face_of(Parts(blocks, {t: frame.copy() for t, frame in nodes.items()}, edges))

    return [between_seeds(False)] + ([] if negatives is None else [between_seeds(True)])
