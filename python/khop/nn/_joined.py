"""A typed layer's input as one problem, whose cost follows its edges and not its relations.

The node types' rows are stacked, and the relations' lists that are not empty become the rows of one
adjacency. A layer aggregates those lists, multiplies each relation's run of them by its own weight,
and adds the results up by destination.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F

from khop._base.devices import moved
from khop._base.engine import C, context, empty
from khop._base.rows import is_sparse
from khop._data import gathered, readable
from khop._graph import Adjacency, RelationKey, TypedBlock, bipartite_of
from khop.nn._linear import add, add_bias, linear, linear_by_run
from khop.ops._autograd import Gradients, Saved, send
from khop.ops._kernels import Source, copy_into

_LINE_COLUMNS = 16  # rows then start on cache lines


class Unprojected(dict[str, Source]):
    """Features that stand for their projections, by node type.

    A layer that begins with linear maps applies `projections` to its weights instead of to every
    source, and then needs no gradient for the sources either.
    """

    def __init__(self, x: Mapping[str, Source], projections: Mapping[str, torch.nn.Linear]) -> None:
        super().__init__({t: x[t] for t in projections})
        self.projections = projections
        # Each type's columns are followed by zeros, and in the last column by a one for its bias.
        widest = max(layer.in_features for layer in projections.values())
        self.columns = widest + _LINE_COLUMNS - widest % _LINE_COLUMNS

    def through(self, node_type: str, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The weight and bias that take a type's features to `weight` times their projection."""
        projection = self.projections[node_type]
        return weight @ projection.weight, weight @ projection.bias

    def matrices(self) -> torch.Tensor:
        """[types, out, columns]"""
        parts = [self.projections[t] for t in self]
        padded = (F.pad(p.weight, (0, self.columns - 1 - p.in_features)) for p in parts)
        biases = torch.stack([p.bias for p in parts]).unsqueeze(2)
        return torch.cat([torch.stack([*padded]), biases], dim=2)


class _Stack(torch.autograd.Function):
    """All the types' rows in one matrix, and their first `counts` rows in another."""

    @staticmethod
    def forward(
        ctx: Saved, counts: list[int], columns: int, dtype: torch.dtype, *parts: Source
    ) -> tuple[torch.Tensor, torch.Tensor]:
        sizes = [rows.shape[0] for rows in parts]
        ctx.counts, ctx.sizes, ctx.widths = counts, sizes, [rows.shape[1] for rows in parts]
        stacked, own = (empty(sum(n), columns, dtype, parts[0].device) for n in (sizes, counts))
        for to, first, rows in zip(stacked.split(sizes), own.split(counts), parts, strict=True):
            copy_into(to[:, : rows.shape[1]], rows)
            if rows.shape[1] < columns:
                to[:, rows.shape[1] :] = F.pad(to.new_ones(1), (columns - rows.shape[1] - 1, 0))
            first.copy_(to[: len(first)])
        return stacked, own

    @staticmethod
    def backward(ctx: Saved, stacked: torch.Tensor, own: torch.Tensor) -> Gradients:
        grads, start = [], 0
        for first, size, width in zip(own.split(ctx.counts), ctx.sizes, ctx.widths, strict=True):
            stacked[start : start + len(first)] += first  # only the layer has seen this gradient
            grads.append(stacked[start : start + size, :width])
            start += size
        wanted = ctx.needs_input_grad[3:]
        return None, None, None, *(g if w else None for g, w in zip(grads, wanted, strict=True))


def can_join(x: Mapping[str, Source]) -> bool:
    """The lists' number depends on the data, which would make a compiler start over each time."""
    return bool(x) and not torch.compiler.is_compiling() and not any(map(is_sparse, x.values()))


def _starts(sizes: Sequence[int]) -> list[int]:
    return [0, *itertools.accumulate(sizes)]


class Joined:
    """For rows of which `can_join` holds.

    Attributes:
        sources: Every type's rows.
        own: The destinations' rows.
        lists: The sources in each list.
        counts: How many lists each relation has.
    """

    def __init__(
        self, block: TypedBlock, relations: Sequence[RelationKey], x: Mapping[str, Source]
    ) -> None:
        self._relations, self._index = relations, {t: i for i, t in enumerate(x)}
        self._sizes = [block.num_dst_nodes[t] for t in x]
        self._matrices = x.matrices() if isinstance(x, Unprojected) else None
        parts = [readable(rows) for rows in x.values()]
        dtype = functools.reduce(torch.promote_types, (rows.dtype for rows in parts))
        parts = [rows if rows.dtype == dtype else gathered(rows) for rows in parts]
        columns = x.columns if isinstance(x, Unprojected) else parts[0].shape[1]
        self.sources, self.own = _Stack.apply(self._sizes, columns, dtype, *parts)

        sources, destinations = _starts([rows.shape[0] for rows in parts]), _starts(self._sizes)
        edges = [bipartite_of(block[key]).adjacency for key in relations]
        placed = [
            C.PlacedRelation(own.native(), sources[self._index[s]], destinations[self._index[d]])
            for own, (s, _, d) in zip(edges, relations, strict=True)
        ]
        joined = C.join_relations(context(block.device), placed, sources[-1])
        self.lists = Adjacency(joined.lists.indptr, joined.lists.indices[:, 0], None, sources[-1])
        self.counts, self._destinations = joined.counts, joined.destinations
        self._edge_counts = [own.num_edges for own in edges]

    def _by_relation(self, sizes: list[int], rows: torch.Tensor, of: torch.Tensor) -> Adjacency:
        indptr = moved(torch.tensor(_starts(sizes), device="cpu"), of.device)
        return Adjacency(indptr, rows.detach(), None, len(of))

    def edges_by_relation(self) -> Adjacency:
        """A row for each relation, with each of its edges' rows in `sources`."""
        return self._by_relation(self._edge_counts, self.lists.indices, self.sources)

    def lists_by_relation(self) -> Adjacency:
        """A row for each relation, with each of its lists' rows in `own`."""
        return self._by_relation(self.counts, self._destinations, self.own)

    def adapted(self, weights: torch.Tensor, of_destinations: bool = False) -> torch.Tensor:
        """Weights of [relations, out, in], for the rows of each relation's sources as they are."""
        if self._matrices is None:
            return weights
        ends = (key[2 if of_destinations else 0] for key in self._relations)
        return weights @ torch.stack([self._matrices[self._index[t]] for t in ends])

    def output(
        self, messages: torch.Tensor, root: torch.Tensor, bias: torch.Tensor | None
    ) -> dict[str, torch.Tensor]:
        """By node type: own rows times `root` of [out, in], the bias, and their lists' messages."""
        if self._matrices is None:
            out = linear(self.own, root)
        else:
            out = linear_by_run(self.own, self._sizes, (root @ self._matrices).unsqueeze(1))
        singles = torch.arange(len(messages) + 1, device=messages.device)
        targets = Adjacency(singles, self._destinations.detach(), None, len(out))
        out = add(add_bias(out, bias), send(targets, messages, None, False, True, out.shape[1]))
        # Unlike those of `split`, these parts may be changed in place.
        return dict(zip(self._index, out.unsafe_split_with_sizes(self._sizes), strict=True))
