"""The kernels with their gradients, on matrices whose shapes have been checked."""

from typing import Any, Protocol

import torch
from torch.autograd.function import once_differentiable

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


def _weighted(edges: Adjacency, x: torch.Tensor, weights: Maybe, by_source: bool) -> torch.Tensor:
    return kernels.aggregate(edges, x, weights, None, False, by_source, x.shape[1], x.dtype)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Saved, edges: Adjacency, x: Source, weights: Maybe, mean: bool, copies: int, wide: bool
    ) -> torch.Tensor:
        ctx.edges, ctx.mean, ctx.copies = edges, mean, copies
        ctx.rows = None if isinstance(x, torch.Tensor) else x
        ctx.save_for_backward(x if weights is not None and ctx.rows is None else None, weights)
        dtype = sum_dtype(x.dtype) if wide else x.dtype
        return kernels.aggregate(edges, x, weights, None, mean, False, x.shape[1] * copies, dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        x, weights = ctx.saved_tensors
        scale = inverse_degrees(ctx.edges, grad.dtype) if ctx.mean else None
        grad_x = grad_weights = None
        if ctx.needs_input_grad[1]:
            width = grad.shape[1] // ctx.copies
            grad_x = kernels.aggregate(
                ctx.edges, grad, weights, scale, False, True, width, grad.dtype
            )
        if ctx.needs_input_grad[2]:
            scaled = grad if scale is None else grad * scale
            source = x if ctx.rows is None else ctx.rows
            if ctx.rows is None and weights.shape[1] == x.shape[1] == grad.shape[1] > 1:
                wide = sum_dtype(x.dtype)  # a weight for each column, so nothing to sum
                grad_weights = kernels.combine_ends(ctx.edges, x.to(wide), scaled.to(wide), "mul")
            else:
                grad_weights = kernels.edge_dot(ctx.edges, source, scaled, weights.shape[1])
        return None, grad_x, grad_weights, None, None, None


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
    copies = weights.shape[1] if shared and weights is not None else 1
    out: torch.Tensor = _Aggregate.apply(edges, x, weights, mean, copies, wide)
    return out


class _SumEdges(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Saved, edges: Adjacency, values: torch.Tensor) -> torch.Tensor:
        ctx.edges = edges
        return kernels.sum_edges(edges, values, False, sum_dtype(values.dtype))

    @staticmethod
    @once_differentiable
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        return None, kernels.combine_ends(ctx.edges, None, grad, "add")


def sum_edges(edges: Adjacency, values: torch.Tensor) -> torch.Tensor:
    """The sum of each destination's edges' rows, not narrowed."""
    out: torch.Tensor = _SumEdges.apply(edges, values)
    return out


class _CombineEnds(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Saved, edges: Adjacency, left: Maybe, right: Maybe, op: str) -> torch.Tensor:
        ctx.edges, ctx.op = edges, op
        ctx.save_for_backward(left, right)
        return kernels.combine_ends(edges, left, right, op)

    @staticmethod
    @once_differentiable
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        edges, op, wide = ctx.edges, ctx.op, sum_dtype(grad.dtype)
        left, right = (None if end is None else end.to(wide) for end in ctx.saved_tensors)
        grad_left = grad_right = None
        if op in ("add", "sub"):
            if ctx.needs_input_grad[1]:
                grad_left = kernels.sum_edges(edges, grad, True, wide)
            if ctx.needs_input_grad[2]:
                grad_right = kernels.sum_edges(edges, grad, False, wide) * (
                    1 if op == "add" else -1
                )
            return None, grad_left, grad_right, None
        assert left is not None
        assert right is not None
        if op == "div":  # a destination without edges divides nothing, even if it is zero
            right = torch.where(edges.indptr.diff().unsqueeze(1) > 0, right.reciprocal(), 0)
        if ctx.needs_input_grad[1]:
            grad_left = _weighted(edges, right, grad, by_source=True)
        if ctx.needs_input_grad[2]:
            grad_right = _weighted(edges, left, grad, by_source=False)
            grad_right = -grad_right * right.square() if op == "div" else grad_right
        return None, grad_left, grad_right, None


def combine_ends(edges: Adjacency, left: Maybe, right: Maybe, op: str = "add") -> torch.Tensor:
    """left[source] op right[destination] for each edge, or just the one that is given."""
    out: torch.Tensor = _CombineEnds.apply(edges, left, right, op)
    return out


class _EdgeDot(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Saved, edges: Adjacency, left: torch.Tensor, right: torch.Tensor, heads: int
    ) -> torch.Tensor:
        ctx.edges = edges
        ctx.save_for_backward(left, right)
        return kernels.edge_dot(edges, left, right, heads)

    @staticmethod
    @once_differentiable
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        left, right = ctx.saved_tensors
        grad_left = _weighted(ctx.edges, right, grad, True) if ctx.needs_input_grad[1] else None
        grad_right = _weighted(ctx.edges, left, grad, False) if ctx.needs_input_grad[2] else None
        return None, grad_left, grad_right, None


def edge_dot(edges: Adjacency, left: torch.Tensor, right: torch.Tensor, heads: int) -> torch.Tensor:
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
    @once_differentiable
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        own, sources, destinations, shares = ctx.saved_tensors
        grad = kernels.softmax_backward(
            ctx.edges, own, sources, destinations, ctx.slope, shares, grad
        )
        _, needs_own, needs_sources, needs_destinations, _ = ctx.needs_input_grad
        return (
            None,
            grad if needs_own else None,
            kernels.sum_edges(ctx.edges, grad, True, grad.dtype) if needs_sources else None,
            kernels.sum_edges(ctx.edges, grad, False, grad.dtype) if needs_destinations else None,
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
    trained = x.requires_grad or (values is not None and values.requires_grad)
    if not (trained and torch.is_grad_enabled()):
        return best
    if edges.num_edges == 0:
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
