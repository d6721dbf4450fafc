"""Weighted sums over neighbours, with gradients."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from khop._block import Adjacency
from khop.ops import _kernels
from khop.ops._kernels import Source


def inverse_degrees(adjacency: Adjacency, dtype: torch.dtype) -> torch.Tensor:
    """A column of factors that turn sums into means."""
    degrees = adjacency.indptr.diff().clamp(min=1)
    return degrees.to(_kernels.sum_dtype(dtype)).reciprocal().unsqueeze(1)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, adjacency: Adjacency, x: Source, weights: torch.Tensor | None, mean: bool
    ) -> torch.Tensor:
        ctx.adjacency, ctx.mean, ctx.x_rows = adjacency, mean, x.shape[0]
        needs_x = weights is not None and weights.requires_grad
        ctx.rows = x if needs_x and not isinstance(x, torch.Tensor) else None
        ctx.save_for_backward(x if needs_x and ctx.rows is None else None, weights)
        return _kernels.aggregate(adjacency, x, x.shape[1], weights, mean=mean)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        x, weights = ctx.saved_tensors
        scale = inverse_degrees(ctx.adjacency, grad.dtype) if ctx.mean else None
        grad_x = grad_weights = None
        if ctx.needs_input_grad[1]:
            grad_x = _kernels.aggregate(
                ctx.adjacency, grad, grad.shape[1], weights, scale, transposed=True
            )
        if ctx.needs_input_grad[2]:
            scaled = grad if scale is None else grad * scale
            source = x if ctx.rows is None else ctx.rows
            grad_weights = _kernels.edge_dot(ctx.adjacency, source, scaled, weights.shape[1])
        return None, grad_x, grad_weights, None


def aggregate(
    adjacency: Adjacency, x: Source, weights: torch.Tensor | None = None, mean: bool = False
) -> torch.Tensor:
    """The sum over each destination's edges of weights[e, h] * x[source, h, :], on matrices."""
    out: torch.Tensor = _Aggregate.apply(adjacency, x, weights, mean)
    return out
