"""Runs the message, reduce and apply functions that a program defines itself."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from khop._graph import bipartite_of
from khop.dgl._frame import Frame
from khop.dgl._relation import Relation

Fields = dict[str, torch.Tensor]


class EdgeBatch:
    """All edges of one type. `src`, `dst` and `data` hold fields with a row for each."""

    def __init__(self, relation: Relation) -> None:
        self._relation, self._pairs = relation, relation.block.edge_index
        self.canonical_etype = relation.key
        self.src = relation.src.select(self._pairs[0])
        self.dst = relation.dst.select(self._pairs[1])
        self.data = relation.edge.copy()

    def edges(self) -> tuple[torch.Tensor, ...]:
        ids = torch.arange(len(self), device=self._pairs.device)
        return tuple(part.to(self._relation.idtype) for part in (*self._pairs, ids))

    def __len__(self) -> int:
        return self.data.count

    batch_size = __len__


class NodeBatch:
    """Nodes of one type. In a reduce function, `mailbox` holds fields of [nodes, degree, ...]."""

    def __init__(
        self, ntype: str, data: Frame, ids: torch.Tensor, mailbox: Fields | None = None
    ) -> None:
        self.ntype, self.data, self.mailbox, self._ids = ntype, data, mailbox, ids

    def nodes(self) -> torch.Tensor:
        return self._ids

    def __len__(self) -> int:
        return self.data.count

    batch_size = __len__


def _call(function: Any, batch: EdgeBatch | NodeBatch) -> Fields:
    if not callable(function):
        raise TypeError(f"expected a built-in of the right kind or a function, not {function!r}")
    result = function(batch)
    if not isinstance(result, Mapping):
        raise TypeError(f"{function!r} must return a dict of fields, not {type(result).__name__}")
    return {name: batch.data.checked(name, value) for name, value in result.items()}


def on_edges(function: Callable[[EdgeBatch], Any], relation: Relation) -> Fields:
    return _call(function, EdgeBatch(relation))


def on_nodes(
    function: Callable[[NodeBatch], Any], ntype: str, data: Frame, idtype: torch.dtype
) -> Fields:
    ids = torch.arange(data.count, dtype=idtype, device=data.device)
    return _call(function, NodeBatch(ntype, data, ids))


def by_degree(function: Callable[[NodeBatch], Any], relation: Relation, messages: Fields) -> Fields:
    """Calls a reduce function once for each in-degree but zero. Nodes without messages get zero."""
    edges = bipartite_of(relation.block).adjacency
    degrees, order = relation.block.in_degrees().sort(stable=True)
    distinct, sizes = degrees.unique_consecutive(return_counts=True)
    done, results = [], []
    for degree, nodes in zip(distinct.tolist(), order.split(sizes.tolist()), strict=True):
        if degree == 0:
            continue
        positions = edges.indptr[nodes].unsqueeze(1) + torch.arange(degree, device=nodes.device)
        ids = positions if edges.edge_ids is None else edges.edge_ids[positions]
        mailbox = {name: values[ids] for name, values in messages.items()}
        data, named = relation.dst.select(nodes), nodes.to(relation.idtype)
        results.append(_call(function, NodeBatch(relation.key[2], data, named, mailbox)))
        done.append(nodes)
    out = {}
    for name in results[0] if results else ():
        rows = torch.cat([result[name] for result in results])
        out[name] = rows.new_zeros(len(order), *rows.shape[1:]).index_copy(0, torch.cat(done), rows)
    return out
