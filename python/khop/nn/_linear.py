"""Projections that suit a layer's inputs: large, sparse, or still in their table."""

from typing import Any

import torch
import torch.nn.functional as F
from torch.autograd.function import once_differentiable

from khop._block import Adjacency
from khop._columns import Rows, is_sparse, sparse_matrix, take
from khop._engine import POOLED_BYTES, C, context, empty
from khop.ops._aggregate import aggregate
from khop.ops._kernels import Source, row_major

_OWN_PRODUCTS = C.prefers_own_products() and torch.backends.mkl.is_available()


def _is_own(x: torch.Tensor) -> bool:
    return _OWN_PRODUCTS and x.dtype == torch.float32


def _product(a: torch.Tensor, b: torch.Tensor, relu: bool = False) -> torch.Tensor:
    out = empty(len(a), b.shape[1], a.dtype, a.device)
    if _is_own(a):
        C.multiply(context(), row_major(a), row_major(b), relu, out)
        return out
    torch.mm(a, b, out=out)
    return out.relu_() if relu else out


def _transposed_product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if not _is_own(a):
        return torch.mm(a.t(), b)
    out = a.new_empty(a.shape[1], b.shape[1])
    C.multiply_transposed(context(), row_major(a), row_major(b), out)
    return out


class _PooledLinear(torch.autograd.Function):
    """x @ weight.T into pooled memory; on the CPU, fresh pages cost as much as the product."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, relu: bool) -> torch.Tensor:
        out = _product(x, weight.t(), relu)
        ctx.save_for_backward(x, weight, out if relu else None)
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
            grad_x = _product(grad, weight)
        if ctx.needs_input_grad[1]:
            grad_weight = _transposed_product(x, grad).t()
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
        pooled: torch.Tensor = _PooledLinear.apply(x.to(dtype), weight.to(dtype), relu)
        return pooled
    else:
        out = F.linear(x.to(dtype), weight.to(dtype))
    return out.relu() if relu else out


def first_rows(x: Source, count: int) -> Source:
    if x.shape[0] == count:
        return x
    if isinstance(x, Rows):
        return Rows(x.column, x.ids[:count])
    if not is_sparse(x):
        return x[:count]
    indptr = x.crow_indices()[: count + 1]
    stored = int(indptr[-1])
    return sparse_matrix(indptr, x.col_indices()[:stored], x.values()[:stored], x.shape[1])
