"""Batches of seed edges: what the engine is asked, and the graphs of pairs that come back."""

from khop._base.engine import C
from khop._data import Dataset, contents_of
from khop._graph import block_of_pairs
from khop._loader import Batch, LinkPlan, step_of
from khop._sampling import hops_of
from khop.dgl._frame import Frame
from khop.dgl._graph import DGLGraph, face_of
from khop.dgl._parts import Parts
from khop.dgl.dataloading._blocks import subframe
from khop.dgl.dataloading._prediction import EdgePredictionSampler, Seeds


def edge_plan(
    g: Parts, data: Dataset, sampler: EdgePredictionSampler, seeds: Seeds, negatives: int
) -> LinkPlan:
    schema, targets = contents_of(data).schema, {}
    number_of = schema.relations.keys.index
    for key, ids in seeds.items():
        pairs = g.relations[key].block.edge_index.cpu()[:, ids].contiguous()
        targets[key] = C.LinkTargets(*schema.endpoints[number_of(key)], *pairs)
        hidden = sampler.hidden_with(g, (key, ids))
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
