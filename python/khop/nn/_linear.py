"""Projections that suit a layer's inputs: large, sparse, or still in their table."""

import torch
import torch.nn.functional as F

from khop._base.engine import POOLED_BYTES, C, context, empty
from khop._base.rows import is_sparse, sparse_matrix
from khop._data import Rows, gathered
from khop._graph import Adjacency
from khop.ops._autograd import Gradients, Saved, aggregate
from khop.ops._kernels import Source, row_major

_OWN_PRODUCTS = C.prefers_own_products() and torch.backends.mkl.is_available()


def _is_own(x: torch.Tensor) -> bool:
    return _OWN_PRODUCTS and x.dtype == torch.float32


def _product(out: torch.Tensor, a: torch.Tensor, b: torch.Tensor, relu: bool = False) -> None:
    if _is_own(a):
        C.multiply(context(), row_major(a), row_major(b), relu, out)
        return
    torch.mm(a, b, out=out)
    if relu:
        out.relu_()


def _transposed_product(out: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> None:
    if _is_own(a):
        C.multiply_transposed(context(), row_major(a), row_major(b), out)
    else:
        torch.mm(a.t(), b, out=out)


def _like(x: torch.Tensor) -> torch.Tensor:
    return empty(len(x), x.shape[1], x.dtype, x.device)


def _through_relu(grad: torch.Tensor, active: torch.Tensor) -> torch.Tensor:
    if torch.is_grad_enabled():  # this gradient needs one of its own
        return torch.where(active > 0, grad, 0)
    masked: torch.Tensor = torch.ops.aten.threshold_backward(
        grad, active, 0, grad_input=_like(grad)
    )
    return masked


class _PooledLinear(torch.autograd.Function):
    """x[:, h] @ weight[h].T for each head h, into pooled memory.

    On the CPU, fresh pages cost as much as the product.
    """

    @staticmethod
    def forward(ctx: Saved, x: torch.Tensor, weight: torch.Tensor, relu: bool) -> torch.Tensor:
        heads = len(weight)
        out = empty(len(x), heads * weight.shape[1], x.dtype, x.device)
        for part, rows, matrix in zip(out.chunk(heads, 1), x.chunk(heads, 1), weight, strict=True):
            _product(part, rows, matrix.t(), relu)
        ctx.save_for_backward(x, weight, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        x, weight, active = ctx.saved_tensors
        heads = len(weight)
        grad = grad if active is None else _through_relu(grad, active)
        if torch.is_grad_enabled():  # these gradients need ones of their own
            by_head = grad.unflatten(1, (heads, -1)), x.unflatten(1, (heads, -1))
            return linear_by_head(grad, weight.mT), torch.einsum("nho,nhi->hoi", *by_head), None
        grads, grad_x, grad_weight = grad.chunk(heads, 1), None, None
        if ctx.needs_input_grad[0]:
            grad_x = _like(x)
            for part, rows, matrix in zip(grad_x.chunk(heads, 1), grads, weight, strict=True):
                _product(part, rows, matrix)
        if ctx.needs_input_grad[1]:
            grad_weight = weight.new_empty(heads, weight.shape[2], weight.shape[1])
            for part, rows, given in zip(grad_weight, x.chunk(heads, 1), grads, strict=True):
                _transposed_product(part, rows, given)
            grad_weight = grad_weight.mT
        return grad_x, grad_weight, None


class _PooledRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Saved, x: torch.Tensor) -> torch.Tensor:
        out = torch.clamp(x, min=0, out=_like(x))
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> torch.Tensor:
        return _through_relu(grad, *ctx.saved_tensors)


class _PooledAdd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Saved, x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return torch.add(x, bias, out=_like(x))

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        return grad, grad.sum(0)


def _is_large(x: torch.Tensor, width: int) -> bool:
    eager = x.is_cpu and not torch.compiler.is_compiling()
    return eager and len(x) * width * x.itemsize >= POOLED_BYTES


def relu(x: torch.Tensor) -> torch.Tensor:
    out: torch.Tensor = _PooledRelu.apply(x) if _is_large(x, x.shape[1]) else x.relu()
    return out


def add_bias(x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if bias is None:
        return x
    bias = bias.to(x.dtype)
    out: torch.Tensor = _PooledAdd.apply(x, bias) if _is_large(x, x.shape[1]) else x + bias
    return out


def compute_dtype(weight: torch.Tensor) -> torch.dtype:
    device = weight.device.type
    casts = torch.is_autocast_enabled(device) and weight.dtype != torch.float64
    return torch.get_autocast_dtype(device) if casts else weight.dtype


def linear(x: Source, weight: torch.Tensor, relu: bool = False) -> torch.Tensor:
    """x @ weight.T, and then ReLU if asked."""
    x = gathered(x)
    if not is_sparse(x):
        return linear_by_head(x, weight.unsqueeze(0), relu)
    # Each row is a weighted sum of the weight's columns.
    pattern = Adjacency(x.crow_indices(), x.col_indices(), None, x.shape[1])
    out = aggregate(pattern, weight.t(), x.values().unsqueeze(1)).to(compute_dtype(weight))
    return out.relu() if relu else out


def linear_by_head(x: torch.Tensor, weight: torch.Tensor, relu: bool = False) -> torch.Tensor:
    """For x of [n, heads * in] and weight of [heads, out, in], a result of [n, heads * out]."""
    dtype, (heads, after, before) = compute_dtype(weight), weight.shape
    x, weight = x.to(dtype), weight.to(dtype)
    if _is_large(x, heads * max(before, after)):
        pooled: torch.Tensor = _PooledLinear.apply(x, weight, relu)
        return pooled
    if heads == 1:
        out = F.linear(x, weight[0])
    else:
        out = torch.einsum("nhi,hoi->nho", x.unflatten(1, (heads, before)), weight).flatten(1)
    return out.relu() if relu else out


def first_rows(x: Source, count: int) -> Source:
    if not x.shape or x.shape[0] <= count:
        return x
    if isinstance(x, Rows):
        return Rows(x.table, x.ids[:count])
    if not is_sparse(x):
        return x[:count]
    indptr = x.crow_indices()[: count + 1]
    stored = int(indptr[-1])
    return sparse_matrix(indptr, x.col_indices()[:stored], x.values()[:stored], x.shape[1])
