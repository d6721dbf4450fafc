"""Runs the message, reduce and apply functions that a program defines itself."""

from collections.abc import Callable, Mapping
from typing import cast

import torch

from khop.dgl._frame import Frame
from khop.dgl._parts import Relation

Fields = dict[str, torch.Tensor]


class _Batch:
    data: Frame

    def __len__(self) -> int:
        return self.data.count

    batch_size = __len__


class EdgeBatch(_Batch):
    """All edges of one type. `src`, `dst` and `data` hold fields with a row for each."""

    def __init__(self, relation: Relation) -> None:
        self.canonical_etype, self._pairs = relation.key, relation.block.edge_index
        self.src = relation.src.select(self._pairs[0])
        self.dst = relation.dst.select(self._pairs[1])
        self.data = relation.edge.copy()

    def edges(self) -> tuple[torch.Tensor, ...]:
        return *self._pairs.to(self.data.idtype), self.data.ids()


class NodeBatch(_Batch):
    """Nodes of one type. In a reduce function, `mailbox` holds fields of [nodes, degree, ...]."""

    def __init__(self, data: Frame, ids: torch.Tensor, mailbox: Fields | None = None) -> None:
        self.ntype, self.data, self._ids = data.key, data, ids
        self.mailbox = cast(Fields, mailbox)  # None only where there is no cause to read it

    def nodes(self) -> torch.Tensor:
        return self._ids


NodeFunction = Callable[[NodeBatch], Mapping[str, torch.Tensor]]


def run(function: object, batch: EdgeBatch | NodeBatch) -> Fields:
    if not callable(function):
        raise TypeError(f"expected a built-in of the right kind or a function, not {function!r}")
    result = function(batch)
    if not isinstance(result, Mapping):
        raise TypeError(f"{function!r} must return a dict of fields, not {type(result).__name__}")
    return {name: batch.data.checked(name, value) for name, value in result.items()}


def apply_to(nodes: Frame, function: object, more: Fields | None = None) -> Fields:
    """What an apply function returns for all the nodes, whose own fields it cannot change."""
    data = nodes.copy()
    data.update(more or {})
    return run(function, NodeBatch(data, data.ids()))


def by_degree(function: object, relation: Relation, messages: Fields) -> Fields:
    """Calls a reduce function once for each in-degree but zero. Nodes without messages get zero."""
    edges = relation.bipartite.adjacency
    degrees, order = relation.block.in_degrees().sort(stable=True)
    distinct, sizes = degrees.unique_consecutive(return_counts=True)
    done, results = [], []
    for degree, nodes in zip(distinct.tolist(), order.split(sizes.tolist()), strict=True):
        if degree == 0:
            continue
        positions = edges.indptr[nodes].unsqueeze(1) + torch.arange(degree, device=nodes.device)
        ids = positions if edges.edge_ids is None else edges.edge_ids[positions]
        mailbox = {name: values[ids] for name, values in messages.items()}
        data = relation.dst.select(nodes)
        results.append(run(function, NodeBatch(data, nodes.to(data.idtype), mailbox)))
        done.append(nodes)
    out = {}
    for name in results[0] if results else ():
        rows = torch.cat([result[name] for result in results])
        out[name] = rows.new_zeros(len(order), *rows.shape[1:]).index_copy(0, torch.cat(done), rows)
    return out
