"""The kernels with their gradients, on matrices whose shapes have been checked.

Every backward pass is made of the operators in this file, so gradients of any order follow: an
aggregation's derivatives are the aggregation the other way and `edge_dot`, and theirs are it.
Forward mode has no rule here, so torch refuses it.
"""

from typing import Any, Protocol

import torch

from khop._base.rows import has_tangent
from khop._data import gathered
from khop._graph import Adjacency
from khop.ops import _kernels as kernels
from khop.ops._kernels import Maybe, Source, sum_dtype

Gradients = tuple[Maybe, ...]  # one for each argument of `forward`


class Saved(Protocol):
    """What a forward pass leaves for the backward one, under names of its choice."""

    def __getattr__(self, name: str) -> Any: ...
    def __setattr__(self, name: str, value: object) -> None: ...


def inverse_degrees(adjacency: Adjacency, dtype: torch.dtype) -> torch.Tensor:
    """A column of factors that turn sums into means."""
    degrees = adjacency.indptr.diff().clamp(min=1)
    return degrees.to(sum_dtype(dtype)).reciprocal().unsqueeze(1)


def _save(ctx: Saved, x: Source, other: Maybe) -> None:
    ctx.rows = None if isinstance(x, torch.Tensor) else x
    ctx.save_for_backward(x if ctx.rows is None else None, other)


def _saved(ctx: Saved) -> tuple[Source, torch.Tensor]:
    x, other = ctx.saved_tensors
    return x if ctx.rows is None else ctx.rows, other


class _Aggregate(torch.autograd.Function):
    """`backwards` sends rows against the edges. `mean` divides by in-degrees either way."""

    @staticmethod
    def forward(
        ctx: Saved,
        edges: Adjacency,
        x: Source,
        weights: Maybe,
        mean: bool,
        backwards: bool,
        columns: int,
        dtype: torch.dtype,
    ) -> torch.Tensor:
        ctx.edges, ctx.mean, ctx.backwards, ctx.width = edges, mean, backwards, x.shape[1]
        if weights is not None:
            _save(ctx, x, weights)
        ctx.weighted = weights is not None
        scale = inverse_degrees(edges, x.dtype) if mean and backwards else None
        mean = mean and not backwards
        return kernels.aggregate(edges, x, weights, scale, mean, backwards, columns, dtype)

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        x, weights = _saved(ctx) if ctx.weighted else (grad, None)
        edges, grad_x, grad_weights = ctx.edges, None, None
        if ctx.needs_input_grad[1]:
            grad_x = send(edges, grad, weights, ctx.mean, not ctx.backwards, ctx.width)
        if weights is not None and ctx.needs_input_grad[2]:
            sources, destinations = (grad, gathered(x)) if ctx.backwards else (x, grad)
            if ctx.mean:
                destinations = destinations * inverse_degrees(edges, destinations.dtype)
            heads = weights.shape[1]
            if isinstance(sources, torch.Tensor) and heads == x.shape[1] == grad.shape[1] > 1:
                wide = sum_dtype(x.dtype)  # a weight for each column, so nothing to sum
                grad_weights = combine_ends(edges, sources.to(wide), destinations.to(wide), "mul")
            else:
                grad_weights = edge_dot(edges, sources, destinations, heads)
        return None, grad_x, grad_weights, None, None, None, None


def send(
    edges: Adjacency, x: Source, weights: Maybe, mean: bool, backwards: bool, columns: int
) -> torch.Tensor:
    """Aggregates either way. Heads share a narrower `x`, and sum into a narrower result."""
    out: torch.Tensor = _Aggregate.apply(edges, x, weights, mean, backwards, columns, x.dtype)
    return out


def aggregate(
    edges: Adjacency,
    x: Source,
    weights: Maybe = None,
    mean: bool = False,
    shared: bool = False,
    wide: bool = False,
) -> torch.Tensor:
    """The sum over each destination's edges of weights[e, h] * x[source, h, :].

    With `shared`, every head takes the whole row of `x`. With `wide`, the result is not narrowed.
    """
    columns = x.shape[1] * (weights.shape[1] if shared and weights is not None else 1)
    dtype = sum_dtype(x.dtype) if wide else x.dtype
    out: torch.Tensor = _Aggregate.apply(edges, x, weights, mean, False, columns, dtype)
    return out


class _SumEdges(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Saved, edges: Adjacency, values: torch.Tensor, by_source: bool
    ) -> torch.Tensor:
        ctx.edges, ctx.by_source = edges, by_source
        return kernels.sum_edges(edges, values, by_source, sum_dtype(values.dtype))

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        ends = (grad, None) if ctx.by_source else (None, grad)
        return None, combine_ends(ctx.edges, *ends), None


def sum_edges(edges: Adjacency, values: torch.Tensor, by_source: bool = False) -> torch.Tensor:
    """The sum of each destination's edges' rows, or each source's, not narrowed."""
    out: torch.Tensor = _SumEdges.apply(edges, values, by_source)
    return out


class _CombineEnds(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Saved, edges: Adjacency, left: Maybe, right: Maybe, op: str) -> torch.Tensor:
        ctx.edges, ctx.op = edges, op
        ctx.save_for_backward(left, right)
        return kernels.combine_ends(edges, left, right, op)

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        edges, op, (_, needs_left, needs_right, _) = ctx.edges, ctx.op, ctx.needs_input_grad
        if op in ("add", "sub"):
            grad_left = sum_edges(edges, grad, by_source=True) if needs_left else None
            grad_right = (
                sum_edges(edges, grad) * (1 if op == "add" else -1) if needs_right else None
            )
            return None, grad_left, grad_right, None
        left, right = (end.to(sum_dtype(grad.dtype)) for end in ctx.saved_tensors)
        if op == "div":  # a destination without edges divides nothing, even if it is zero
            right = torch.where(edges.indptr.diff().unsqueeze(1) > 0, right, 1).reciprocal()
        grad_left = send(edges, right, grad, False, True, grad.shape[1]) if needs_left else None
        grad_right = send(edges, left, grad, False, False, grad.shape[1]) if needs_right else None
        if op == "div" and grad_right is not None:
            grad_right = -grad_right * right.square()
        return None, grad_left, grad_right, None


def combine_ends(edges: Adjacency, left: Maybe, right: Maybe, op: str = "add") -> torch.Tensor:
    """left[source] op right[destination] for each edge, or just the one that is given."""
    out: torch.Tensor = _CombineEnds.apply(edges, left, right, op)
    return out


class _EdgeDot(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Saved, edges: Adjacency, left: Source, right: torch.Tensor, heads: int
    ) -> torch.Tensor:
        ctx.edges = edges
        _save(ctx, left, right)
        return kernels.edge_dot(edges, left, right, heads)

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        (left, right), grad_left, grad_right = _saved(ctx), None, None
        if ctx.needs_input_grad[1]:
            grad_left = send(ctx.edges, right, grad, False, True, left.shape[1])
        if ctx.needs_input_grad[2]:
            grad_right = send(ctx.edges, left, grad, False, False, right.shape[1])
        return None, grad_left, grad_right, None


def edge_dot(edges: Adjacency, left: Source, right: torch.Tensor, heads: int) -> torch.Tensor:
    """left[source] times right[destination], summed within each head. Heads may share `left`."""
    out: torch.Tensor = _EdgeDot.apply(edges, left, right, heads)
    return out


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Saved, edges: Adjacency, own: Maybe, sources: Maybe, destinations: Maybe, slope: float
    ) -> torch.Tensor:
        shares = kernels.softmax(edges, own, sources, destinations, slope)
        ctx.edges, ctx.slope = edges, slope
        ctx.save_for_backward(own, sources, destinations, shares)
        return shares

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        own, sources, destinations, shares = ctx.saved_tensors
        edges, slope = ctx.edges, ctx.slope
        if not torch.is_grad_enabled():
            grad = kernels.softmax_backward(edges, own, sources, destinations, slope, shares, grad)
        else:  # the same in steps that have gradients of their own
            grad = shares * (grad - combine_ends(edges, None, sum_edges(edges, shares * grad)))
            scores = torch.zeros_like(grad) if own is None else own
            if sources is not None or destinations is not None:
                scores = scores + combine_ends(edges, sources, destinations)
            grad = torch.where(scores > 0, grad, grad * slope)
        _, needs_own, needs_sources, needs_destinations, _ = ctx.needs_input_grad
        return (
            None,
            grad if needs_own else None,
            sum_edges(edges, grad, by_source=True) if needs_sources else None,
            sum_edges(edges, grad) if needs_destinations else None,
            None,
        )


def softmax(
    edges: Adjacency,
    own: Maybe,
    sources: Maybe = None,
    destinations: Maybe = None,
    slope: float = 1.0,
) -> torch.Tensor:
    """The softmax, over each destination's edges, of leaky_relu(own + source + destination)."""
    terms = [own, sources, destinations]
    double = any(term is not None and term.dtype == torch.float64 for term in terms)
    wide = [t if t is None else t.to(torch.float64 if double else torch.float32) for t in terms]
    out: torch.Tensor = _Softmax.apply(edges, *wide, slope)
    return out


def extremum(
    edges: Adjacency, x: torch.Tensor, values: Maybe, op: str, largest: bool
) -> torch.Tensor:
    """The largest or least x[source, h, :] op values[e, h], not narrowed."""
    plain = None if values is None else values.detach()
    best, positions = kernels.extremum(edges, x.detach(), plain, op, largest)
    given = [x] if values is None else [x, values]
    if not any((t.requires_grad and torch.is_grad_enabled()) or has_tangent(t) for t in given):
        return best
    if edges.indices.shape[0] == 0:
        return best + x[:0].sum() + (0 if values is None else values.sum())
    # Each result comes from one edge, so torch can redo it at the size of the output.
    found, at = positions >= 0, positions.clamp(min=0)
    out = torch.where(found, x.to(best.dtype).gather(0, edges.indices[at].long()), 0)
    if values is None:
        return out
    ids = at if edges.edge_ids is None else edges.edge_ids[at]
    heads = torch.arange(x.shape[1], device=x.device) // (x.shape[1] // values.shape[1])
    chosen = values.flatten().gather(0, (ids * values.shape[1] + heads).flatten()).view_as(ids)
    combined: torch.Tensor = getattr(torch, op)(out, torch.where(found, chosen, int(op == "div")))
    return combined
