"""A graph that has been appended to.

The engine samples neighbours from it as it is. All else reads a folded copy, which the first such
use builds.
"""

from functools import cached_property
from typing import NamedTuple

import torch

from khop._base.arguments import as_int, as_int64, as_integers, as_weights
from khop._base.engine import C, context
from khop._base.growing import Growing
from khop._graph.block import Block, TypedBlock
from khop._graph.build import MAX_NODES, as_pairs
from khop._graph.structure import Arrays, Structure, native_types


class _Weights(NamedTuple):
    """One relation's, by edge id."""

    first: torch.Tensor
    later: Growing  # of float64
    dtype: torch.dtype

    @staticmethod
    def of(first: torch.Tensor) -> "_Weights":
        return _Weights(first, Growing(first.new_empty(0, dtype=torch.float64)), first.dtype)

    def extended(self, more: torch.Tensor) -> "_Weights":
        dtype = torch.promote_types(self.dtype, more.dtype) if len(more) else self.dtype
        return _Weights(self.first, self.later.extended(more), dtype)

    def joined(self) -> torch.Tensor:
        return torch.cat([self.first.to(self.dtype), self.later.rows.to(self.dtype)])


class Grown(Structure):
    def __init__(
        self, base: Structure, native: C.Graph, counts: list[int], weights: list[_Weights | None]
    ) -> None:
        self.base, self.native, self._counts, self.weights = base, native, counts, weights
        self.schema, self.device, self.pinned = base.schema, base.device, base.pinned
        self.node_arrays = [
            {"times": own.times} if "times" in arrays else {}
            for own, arrays in zip(self.types, base.node_arrays, strict=True)
        ]
        self.hidden, self._residents, self._loops, self._prints = [], {}, {}, {}

    @property
    def edge_counts(self) -> list[int]:
        return list(self._counts)

    @cached_property
    def edge_arrays(self) -> list[Arrays]:  # type: ignore[override]
        groups, relations = [], self.native.folded().relations
        for relation, old, weights in zip(
            relations, self.base.edge_arrays, self.weights, strict=True
        ):
            kept = {"indices", "times"} & old.keys()
            groups.append({n: a for n, a in relation.arrays().items() if len(a) or n in kept})
            groups[-1] |= {"weights": weights.joined()} if weights else {}
        return groups

    @cached_property
    def _on_host(self) -> Structure:
        return Structure(self.schema, self.native.folded(), self.node_arrays, self.edge_arrays)

    @cached_property
    def folded(self) -> Structure:
        return self._on_host.to(self.device, self.pinned)

    def has(self, array: str, relation: int | None = None) -> bool:
        return self.base.has(array, relation)

    def to(self, device: torch.device, pinned: bool = False) -> Structure:
        return (
            self
            if (device, pinned) == (self.device, self.pinned)
            else self._on_host.to(device, pinned)
        )

    def resident(self, device: torch.device) -> C.ResidentGraph:
        return self.folded.resident(device)

    def lists_on(
        self, device: torch.device, options: C.SampleOptions | None = None
    ) -> C.ResidentGraph:
        # Whoever has positions to exclude, or self-loops to count, has folded the graph for them.
        if self.native.is_folded or (options is not None and "induced" in options.flags):
            return self.resident(device)
        if device not in self._residents:
            self._residents[device] = C.follow(
                context(device), self.base.resident(device), self.native
            )
        return self._residents[device]

    @property
    def block(self) -> Block | TypedBlock:
        return self.folded.block


def append(
    old: Structure,
    edge_index: object,
    num_nodes: object,
    weight: object,
    time: object,
    node_time: object,
) -> Structure:
    if old.hidden:
        raise ValueError("a graph that hides a batch's targets cannot be appended to")
    gpus = old.gpus()
    old = old.folded if isinstance(old, Grown) and old.native.is_folded else old
    base, relations = old.base if isinstance(old, Grown) else old, old.schema.relations
    given = relations.unpack(edge_index, "edge_index")
    if edge_index is None:
        raise TypeError("edge_index must be edges, or [] for none, not None")
    pairs = [
        as_pairs([] if v is None else v, relations.label("edge_index", r))
        for r, v in enumerate(given)
    ]
    times, weights = _per_edge(base, pairs, time, "time"), _per_edge(base, pairs, weight, "weight")
    kept = (
        old.weights
        if isinstance(old, Grown)
        else [
            _Weights.of(arrays["weights"]) if "weights" in arrays else None
            for arrays in base.edge_arrays
        ]
    )
    kept = [
        w.extended(more) if w and more is not None else w
        for w, more in zip(kept, weights, strict=True)
    ]
    added = []
    for r, ends in enumerate(old.schema.endpoints):
        edges = C.EdgeList(*ends, pairs[r][0])
        edges.destinations = pairs[r][1]
        if (own := times[r]) is not None:
            edges.times = own
        added.append(C.NewEdges(edges))
        if (both := kept[r]) and pairs[r].numel():
            added[r].first_weights, added[r].later_weights = both.first, both.later.rows
    native = old.native.append(context(), _grown_types(old, pairs, num_nodes, node_time), added)
    counts = [count + own.shape[1] for count, own in zip(old.edge_counts, pairs, strict=True)]
    new = Grown(base, native, counts, kept)
    if native.wants_folding():
        return new.folded
    for device in gpus:  # while `old` still has the shared memory locked
        new.lists_on(device)
    return new


def _per_edge(
    graph: Structure, pairs: list[torch.Tensor], values: object, name: str
) -> list[torch.Tensor | None]:
    relations, found = graph.schema.relations, list[torch.Tensor | None]()
    for r, value in enumerate(relations.unpack(values, name)):
        label, count, is_wanted = (
            relations.label(name, r),
            pairs[r].shape[1],
            graph.has(f"{name}s", r),
        )
        if value is None and is_wanted and count:
            raise ValueError(f"the graph's edges have {name}s, so the new ones need {label}")
        if value is not None and not is_wanted:
            raise ValueError(f"{label} is given, but the graph's edges have no {name}s")
        read = as_int64 if name == "time" else as_weights
        found.append(None if value is None else read(value, label, count, "edges"))
    return found


def _grown_types(
    old: Structure, pairs: list[torch.Tensor], num_nodes: object, node_time: object
) -> list[C.NodeType]:
    """Their new counts, with the times of the new nodes."""
    types, counts, new_times = old.schema.types, [], []
    given = zip(
        types.unpack(num_nodes, "num_nodes"), types.unpack(node_time, "node_time"), strict=True
    )
    for t, (count, times) in enumerate(given):
        label, before, known = (
            types.label("node_time", t),
            old.node_counts[t],
            old.node_arrays[t].get("times"),
        )
        if count is not None:
            count = as_int(count, types.label("num_nodes", t), before, MAX_NODES)
        if times is not None:
            if known is None:
                raise ValueError(f"{label} is given, but those nodes have no times")
            times = as_integers(times, label).long()
            may_be_all = len(times) >= before and count in (None, len(times))
            times = times[before:] if may_be_all and torch.equal(times[:before], known) else times
            count = before + len(times) if count is None else count
            times = as_int64(times, label, count - before, "new nodes")
        elif count is None:
            ends = (
                ids
                for own, two in zip(pairs, old.schema.endpoints, strict=True)
                for ids, u in zip(own, two, strict=True)
                if u == t
            )
            count = max([before, *(int(ids.max()) + 1 for ids in ends if len(ids))])
            count = as_int(
                count,
                f"{types.label('num_nodes', t)} (one more than the largest id)",
                most=MAX_NODES,
            )
        if times is None and known is not None and count > before:
            raise ValueError(
                f"the graph's nodes have times, so the {count - before:,} new ones need {label}"
            )
        counts.append(count)
        new_times.append(times)
    grown = native_types(old.schema, counts)
    for own, times in zip(grown, new_times, strict=True):
        if times is not None:
            own.times = times
    return grown
