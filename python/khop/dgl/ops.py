"""Operators that take their operands as arguments."""

from collections.abc import Mapping
from typing import Any

import torch

import khop.ops
from khop._base.arguments import as_choice
from khop._graph import Block, RelationKey, bipartite_of
from khop.dgl._errors import absent_from, not_offered
from khop.dgl._graph import DGLGraph, check_graph
from khop.dgl._messages import softmax_together

__all__ = ["edge_softmax"]
__getattr__ = absent_from("dgl.ops")


def edge_softmax(graph: DGLGraph, logits: Any, eids: Any = None, norm_by: str = "dst") -> Any:
    """The softmax of `logits` over the edges that share a destination, or with "src" a source.

    For a dict by edge type, it runs over all those types together and returns such a dict.
    """
    check_graph(graph, "edge_softmax")
    if eids is not None:
        raise not_offered("edge_softmax on some of the edges (eids)")
    by_source = as_choice(norm_by, "norm_by", ("dst", "src")) == "src"
    given = logits if isinstance(logits, Mapping) else {None: logits}
    groups: dict[str, dict[RelationKey, tuple[Block, torch.Tensor]]] = {}
    for etype, values in given.items():
        relation = graph._relation(etype)
        block = Block(bipartite_of(relation.block).reversed) if by_source else relation.block
        group = groups.setdefault(relation.key[0 if by_source else 2], {})
        group[relation.key] = block, relation.edge.checked("logits", values)
    out: dict[RelationKey, torch.Tensor] = {}
    for group in groups.values():
        (first, *others) = group.values()
        shares = (
            softmax_together(dict(group.values())) if others else [khop.ops.edge_softmax(*first)]
        )
        out.update(zip(group, shares, strict=True))
    return out if isinstance(logits, Mapping) else next(iter(out.values()))
