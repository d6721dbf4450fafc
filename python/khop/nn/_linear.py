"""Projections that suit a layer's inputs: large, sparse, or still in their table."""

from typing import Any

import torch
import torch.nn.functional as F
from torch.autograd.function import once_differentiable

from khop._block import Adjacency
from khop._columns import Rows, is_sparse, take
from khop._engine import POOLED_BYTES, empty
from khop.ops._aggregate import aggregate
from khop.ops._kernels import Source


class _PooledLinear(torch.autograd.Function):
    """x @ weight.T into pooled memory; on the CPU, fresh pages cost as much as the product."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, relu: bool) -> torch.Tensor:
        out = torch.mm(x, weight.t(), out=empty(len(x), len(weight), x.dtype, x.device))
        ctx.save_for_backward(x, weight, out.relu_() if relu else None)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        x, weight, active = ctx.saved_tensors
        if active is not None:
            masked = empty(len(grad), grad.shape[1], grad.dtype, grad.device)
            grad = torch.ops.aten.threshold_backward(grad, active, 0, grad_input=masked)
        grad_x = grad_weight = None
        if ctx.needs_input_grad[0]:
            grad_x = torch.mm(grad, weight, out=empty(len(x), x.shape[1], x.dtype, x.device))
        if ctx.needs_input_grad[1]:
            grad_weight = torch.mm(grad.t(), x)
        return grad_x, grad_weight, None


def compute_dtype(weight: torch.Tensor) -> torch.dtype:
    device = weight.device.type
    casts = torch.is_autocast_enabled(device) and weight.dtype != torch.float64
    return torch.get_autocast_dtype(device) if casts else weight.dtype


def linear(x: Source, weight: torch.Tensor, relu: bool = False) -> torch.Tensor:
    """x @ weight.T, and then ReLU if asked."""
    x = take(x) if isinstance(x, Rows) else x
    dtype = compute_dtype(weight)
    if is_sparse(x):  # each row is a weighted sum of the weight's columns
        pattern = Adjacency(x.crow_indices(), x.col_indices(), None, x.shape[1])
        out = aggregate(pattern, weight.t(), x.values().unsqueeze(1)).to(dtype)
    elif x.is_cpu and len(x) * max(weight.shape) * dtype.itemsize >= POOLED_BYTES:
        out = _PooledLinear.apply(x.to(dtype), weight.to(dtype), relu)
        return out
    else:
        out = F.linear(x.to(dtype), weight.to(dtype))
    return out.relu() if relu else out


def first_rows(x: Source, count: int) -> Source:
    if x.shape[0] == count:
        return x
    if isinstance(x, Rows):
        return Rows(x.column, x.ids[:count])
    return Rows(x, torch.arange(count, device=x.device)) if is_sparse(x) else x[:count]
