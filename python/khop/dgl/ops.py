"""Operators that take their operands as arguments."""

from collections.abc import Mapping
from typing import TypeVar, cast

import torch

from khop._base.arguments import as_choice
from khop._graph import Block, RelationKey
from khop.dgl._errors import absent_from, not_offered
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._messages import softmax_together

__all__ = ["edge_softmax"]
__getattr__ = absent_from("dgl.ops")
_Logits = TypeVar("_Logits")


def edge_softmax(
    graph: DGLGraph, logits: _Logits, eids: None = None, norm_by: str = "dst"
) -> _Logits:
    """The softmax of `logits` over the edges that share a destination, or with "src" a source.

    For a dict by edge type, it runs over all those types together and returns such a dict.
    """
    parts = parts_of(graph, "edge_softmax")
    if eids is not None:
        raise not_offered("edge_softmax on some of the edges (eids)")
    by_source = as_choice(norm_by, "norm_by", ("dst", "src")) == "src"
    given = logits if isinstance(logits, Mapping) else {None: logits}
    groups: dict[str, dict[RelationKey, tuple[Block, torch.Tensor]]] = {}
    for etype, values in given.items():
        relation = parts.relation(etype)
        block = Block(relation.bipartite.reversed) if by_source else relation.block
        group = groups.setdefault(relation.key[0 if by_source else 2], {})
        group[relation.key] = block, relation.edge.checked("logits", values)
    out: dict[RelationKey, torch.Tensor] = {}
    for group in groups.values():
        out.update(zip(group, softmax_together(dict(group.values())), strict=True))
    return cast(_Logits, out if isinstance(logits, Mapping) else next(iter(out.values())))
