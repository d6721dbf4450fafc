"""Batches of seed edges: what the engine is asked, and the graphs of pairs that come back."""

from collections.abc import Mapping
from typing import Any

import torch

from khop._base.arguments import as_int64, as_selection
from khop._base.engine import C, context
from khop._data import Dataset, contents_of
from khop._graph import RelationKey, block_of_pairs
from khop._loader import LinkBatch, LinkPlan
from khop.dgl._errors import DGLError
from khop.dgl._frame import Frame, edge_frame
from khop.dgl._graph import DGLGraph, assemble
from khop.dgl.dataloading._blocks import by_relation, subframe
from khop.dgl.dataloading._samplers import EdgePredictionSampler

Hidden = list[tuple[RelationKey, torch.Tensor]]


def seed_edges(g: DGLGraph, indices: Any) -> dict[RelationKey, torch.Tensor]:
    ids = {}
    for key, value in by_relation(g, indices).items():
        ids[key] = as_selection(value, "indices", g.num_edges(key), "edges")
        _check_ids(g, key, ids[key], "indices")
    if not ids:
        raise DGLError("indices must hold the edges to predict")
    return ids


def _check_ids(g: DGLGraph, key: RelationKey, ids: torch.Tensor, name: str) -> None:
    C.check_row_ids(context(), f"{name}[{key}]", ids, g.num_edges(key))


def hidden_with(
    g: DGLGraph, sampler: EdgePredictionSampler, key: RelationKey, ids: torch.Tensor
) -> Hidden:
    """The edges that each of `ids` hides in its batch."""
    hidden = [(key, ids)] if sampler.exclude else []
    if sampler.exclude == "reverse_id":
        reverses = by_relation(g, sampler.reverse_eids)
        if key not in reverses:
            raise DGLError(f"reverse_eids has no entry for {key}")
        hidden.append(
            (key, as_int64(reverses[key], "reverse_eids", g.num_edges(key), "edges")[ids])
        )
        _check_ids(g, *hidden[-1], "reverse_eids")
    elif sampler.exclude == "reverse_types":
        reverse = by_relation(g, sampler.reverse_etypes).get(key)
        if reverse is not None:
            hidden.append((g.to_canonical_etype(reverse), ids))
            _check_ids(g, *hidden[-1], "the indices' reverses")
    return hidden


def edge_plan(
    data: Dataset, targets: Mapping[RelationKey, tuple[torch.Tensor, Hidden]], negatives: int
) -> LinkPlan:
    schema, native = contents_of(data).schema, {}
    relations = schema.relations.keys
    for key, (pairs, hidden) in targets.items():
        native[key] = C.LinkTargets(*schema.endpoints[relations.index(key)], *pairs)
        native[key].hidden_edges = [C.HiddenEdges(relations.index(k), ids) for k, ids in hidden]
    return LinkPlan(data, native, C.LinkOptions(negatives))


def pair_graphs(
    g: DGLGraph, batch: LinkBatch, seeds: Mapping[RelationKey, torch.Tensor], negatives: int | None
) -> list[DGLGraph]:
    """The batch's edges, and its negatives if it has a sampler for them, between its seed nodes."""
    nodes = {
        t: subframe(g._nodes[t], batch.n_id[t][:count], g.idtype)
        for t, count in batch.batch_size.items()
    }
    none = next(iter(batch.n_id.values()))[:0]
    positive, negative, fields = {}, {}, {}
    for key, relation in g._relations.items():
        ids = seeds[key][batch.input_id[key]] if key in seeds else none
        pairs = batch.pairs[key] if key in seeds else none.view(2, 0)
        positive[key], fields[key] = pairs[:, : len(ids)], subframe(relation.edge, ids, g.idtype)
        # The engine draws round by round; DGL keeps each edge's negatives together.
        negative[key] = pairs[:, len(ids) :].view(2, negatives or 0, len(ids)).mT.flatten(1)

    def between_seeds(
        pairs: Mapping[RelationKey, torch.Tensor], edges: dict[Any, Frame]
    ) -> DGLGraph:
        blocks = {
            key: block_of_pairs(ends, nodes[key[0]].count, nodes[key[2]].count, key[0] == key[2])
            for key, ends in pairs.items()
        }
        return assemble(blocks, {t: f.copy() for t, f in nodes.items()}, None, edges, g.idtype)

    if negatives is None:
        return [between_seeds(positive, fields)]
    blank = {key: edge_frame(key, ends.shape[1], none.device) for key, ends in negative.items()}
    return [between_seeds(positive, fields), between_seeds(negative, blank)]
