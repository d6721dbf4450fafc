"""Projections that suit a layer's inputs: large, sparse, or still in their table."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from khop._base.arguments import as_random_seed
from khop._base.engine import POOLED_BYTES, C, context, empty
from khop._base.rows import is_sparse, sparse_matrix
from khop._data import Rows, gathered
from khop._graph import Adjacency
from khop.ops._autograd import Gradients, Saved, aggregate
from khop.ops._kernels import Maybe, Source, row_major

_OWN_PRODUCTS = C.prefers_own_products() and torch.backends.mkl.is_available()
_FEW_RUNS = 8


def is_float32(x: Source) -> bool:
    """Whether the engine's own products can read it."""
    return x.device.type == "cpu" and x.dtype == torch.float32 and not is_sparse(x)


def _is_own(x: torch.Tensor) -> bool:
    return _OWN_PRODUCTS and is_float32(x)


def _multiply_into(out: torch.Tensor, a: torch.Tensor, b: torch.Tensor, relu: bool = False) -> None:
    if _is_own(a):
        C.multiply(context(), [row_major(a)], row_major(b), C.Finish(None, False, relu), out)
        return
    torch.mm(a, b, out=out)
    if relu:
        out.relu_()


def _transposed_product(out: torch.Tensor, a: torch.Tensor, b: torch.Tensor, gate: Maybe) -> None:
    """a.T @ b. Only the engine takes a gate, and b is then zero where that is not positive."""
    if gate is not None or _is_own(a):
        C.multiply_transposed(context(), row_major(a), row_major(b), gate, out)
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


def _tiles(matrix: torch.Tensor, sizes: Sequence[int], heads: int) -> list[torch.Tensor]:
    """Each head's columns of each run of rows."""
    runs = matrix.split_with_sizes(sizes)
    return [*runs] if heads == 1 else [tile for run in runs for tile in run.chunk(heads, 1)]


def _has_many_runs(x: torch.Tensor, sizes: Sequence[int]) -> bool:
    """Then the engine's threads take whole tiles. torch's would meet after each small product."""
    return len(sizes) > _FEW_RUNS and is_float32(x) and x.numel() > 0


def _multiply_tiles(
    out: torch.Tensor, x: torch.Tensor, sizes: Sequence[int], by: torch.Tensor, relu: bool = False
) -> torch.Tensor:
    """Each tile of `x` times its matrix of `by`, which is [runs, heads, in, out]."""
    heads = by.shape[1]
    if _has_many_runs(x, sizes) and not relu:
        turned = by.stride(3) != 1
        stack = row_major((by.mT if turned else by).flatten(0, 2))
        C.multiply_tiles(context(), C.Tiling(sizes, heads), row_major(x), stack, turned, out)
        return out
    tiles = _tiles(out, sizes, heads), _tiles(x, sizes, heads), by.flatten(0, 1)
    for part, rows, matrix in zip(*tiles, strict=True):
        if len(rows):
            _multiply_into(part, rows, matrix, relu)
    return out


class _PooledLinear(torch.autograd.Function):
    """x[run r, head h] @ weight[r, h].T for each run of rows and each head, into pooled memory.

    On the CPU, fresh pages cost as much as the product.
    """

    @staticmethod
    def forward(
        ctx: Saved, x: torch.Tensor, sizes: Sequence[int], weight: torch.Tensor, relu: bool
    ) -> torch.Tensor:
        heads = weight.shape[1]
        out = empty(len(x), heads * weight.shape[2], x.dtype, x.device)
        _multiply_tiles(out, x, sizes, weight.mT, relu)
        ctx.sizes = sizes
        ctx.save_for_backward(x, weight, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        x, weight, active = ctx.saved_tensors
        sizes, (runs, heads, after, before) = ctx.sizes, weight.shape
        # Where only the weight's product reads the gradient, that can apply ReLU's mask itself.
        is_read_once = not torch.is_grad_enabled() and not ctx.needs_input_grad[0]
        if active is not None and not (is_read_once and runs * heads == 1 and is_float32(x)):
            grad, active = _through_relu(grad, active), None
        grad_x, grad_weight = None, None
        if torch.is_grad_enabled():  # these gradients need ones of their own
            pairs = zip(_tiles(grad, sizes, heads), _tiles(x, sizes, heads), strict=True)
            grad_weight = torch.stack([given.t() @ rows for given, rows in pairs]).view(
                weight.shape
            )
            return linear_by_run(grad, sizes, weight.mT), None, grad_weight, None
        if ctx.needs_input_grad[0]:
            grad_x = _multiply_tiles(_like(x), grad, sizes, weight)
        if ctx.needs_input_grad[2]:
            grad_weight = empty(runs * heads * before, after, x.dtype, x.device)
            if _has_many_runs(x, sizes):
                factors = row_major(x), row_major(grad)
                C.multiply_tiles_transposed(
                    context(), C.Tiling(sizes, heads), *factors, grad_weight
                )
            else:
                tiles = (
                    grad_weight.split(before),
                    _tiles(x, sizes, heads),
                    _tiles(grad, sizes, heads),
                )
                for part, rows, given in zip(*tiles, strict=True):
                    _transposed_product(part, rows, given, active)
            grad_weight = grad_weight.view(runs, heads, before, after).mT
        return grad_x, None, grad_weight, None


class _PooledRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Saved, x: torch.Tensor) -> torch.Tensor:
        out = torch.clamp(x, min=0, out=_like(x))
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> torch.Tensor:
        return _through_relu(grad, *ctx.saved_tensors)


class _Dropout(torch.autograd.Function):
    """Dropout, and zero where `gate` is not positive. It is its own derivative."""

    @staticmethod
    def forward(
        ctx: Saved, x: torch.Tensor, gate: torch.Tensor | None, chance: float, seed: int, relu: bool
    ) -> torch.Tensor:
        x, out = row_major(x), _like(x)
        C.dropout(context(), x, x if relu else gate, chance, seed, out)
        ctx.mask = chance, seed
        ctx.save_for_backward(out if relu else gate)
        return out

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        (gate,) = ctx.saved_tensors
        gate = gate if gate is None else gate.detach()
        return _Dropout.apply(grad, gate, *ctx.mask, False), None, None, None, None


class _PooledAdd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Saved, x: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        ctx.shape = other.shape
        return torch.add(x, other, out=_like(x))

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        return grad, grad.sum_to_size(ctx.shape)


def _is_large(x: torch.Tensor, width: int) -> bool:
    eager = x.is_cpu and not torch.compiler.is_compiling()
    return eager and len(x) * width * x.itemsize >= POOLED_BYTES


def relu(x: torch.Tensor) -> torch.Tensor:
    out: torch.Tensor = _PooledRelu.apply(x) if _is_large(x, x.shape[1]) else x.relu()
    return out


def dropout(x: torch.Tensor, chance: float, after_relu: bool = False) -> torch.Tensor:
    """F.dropout, of relu(x) if asked. On the CPU it is one pass, seeded by torch's generator."""
    if not 0 < chance < 1 or x.dim() != 2 or not _is_large(x, x.shape[1]):
        return F.dropout(relu(x) if after_relu else x, chance)
    out: torch.Tensor = _Dropout.apply(x, None, chance, as_random_seed(None), after_relu)
    return out


def add(x: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """In the shape and dtype of `x`."""
    other = other.to(x.dtype)
    out: torch.Tensor = _PooledAdd.apply(x, other) if _is_large(x, x.shape[1]) else x + other
    return out


def add_bias(x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return x if bias is None else add(x, bias)


def compute_dtype(weight: torch.Tensor) -> torch.dtype:
    device = weight.device.type
    casts = torch.is_autocast_enabled(device) and weight.dtype != torch.float64
    return torch.get_autocast_dtype(device) if casts else weight.dtype


def engine_multiplies(weight: torch.Tensor, *inputs: Source) -> bool:
    """Whether a layer can use the engine's operators that end in a product."""
    if torch.compiler.is_compiling() or compute_dtype(weight) != torch.float32:
        return False
    return all(map(is_float32, (weight, *inputs)))


def linear(x: Source, weight: torch.Tensor, relu: bool = False) -> torch.Tensor:
    """x @ weight.T, and then ReLU if asked."""
    x = gathered(x)
    if not is_sparse(x):
        return linear_by_head(x, weight.unsqueeze(0), relu)
    # Each row is a weighted sum of the weight's columns.
    pattern = Adjacency(x.crow_indices(), x.col_indices(), None, x.shape[1])
    out = aggregate(pattern, weight.t(), x.values().unsqueeze(1)).to(compute_dtype(weight))
    return out.relu() if relu else out


def affine(x: Source, layer: torch.nn.Module) -> torch.Tensor:
    """What a `torch.nn.Linear` gives."""
    assert isinstance(layer, torch.nn.Linear)
    return add_bias(linear(x, layer.weight), layer.bias)


def dense(x: Source) -> Source:
    """For a layer that adds rows up before it projects them."""
    return gathered(x).to_dense() if is_sparse(x) else x


def linear_by_head(x: torch.Tensor, weight: torch.Tensor, relu: bool = False) -> torch.Tensor:
    """For x of [n, heads * in] and weight of [heads, out, in], a result of [n, heads * out]."""
    dtype, (heads, after, before) = compute_dtype(weight), weight.shape
    x, weight = x.to(dtype), weight.to(dtype)
    if _is_large(x, heads * max(before, after)):
        pooled: torch.Tensor = _PooledLinear.apply(x, [len(x)], weight.unsqueeze(0), relu)
        return pooled
    if heads == 1:
        out = F.linear(x, weight[0])
    else:
        out = torch.einsum("nhi,hoi->nho", x.unflatten(1, (heads, before)), weight).flatten(1)
    return out.relu() if relu else out


def linear_by_run(x: torch.Tensor, sizes: Sequence[int], weight: torch.Tensor) -> torch.Tensor:
    """`linear_by_head` with weight[r] for the r-th run of sizes[r] rows."""
    dtype = compute_dtype(weight)
    out: torch.Tensor = _PooledLinear.apply(x.to(dtype), sizes, weight.to(dtype), False)
    return out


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
