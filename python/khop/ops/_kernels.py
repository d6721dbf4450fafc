"""The engine's operators on matrices, without gradients or checks for users."""

import torch

from khop._block import Adjacency
from khop._columns import Rows, to_native
from khop._engine import C, context, empty

Source = torch.Tensor | Rows


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which the engine adds values of `dtype`, and takes factors for them."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def row_major(matrix: torch.Tensor) -> torch.Tensor:
    return matrix if matrix.shape[1] <= 1 or matrix.stride(1) == 1 else matrix.contiguous()


def _factors(matrix: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor | None:
    return None if matrix is None else row_major(matrix.to(sum_dtype(dtype)))


def _source(x: Source) -> C.SourceRows:
    if isinstance(x, Rows):
        return C.SourceRows(to_native(x.column).values, x.ids)
    return C.SourceRows(C.Table(row_major(x)), None)


def _native(adjacency: Adjacency, transposed: bool) -> C.Adjacency:
    if not transposed:
        return C.Adjacency(*adjacency)
    # Kept on the tensor, which lives as long as its block or graph.
    cache = adjacency.indices.__dict__
    if "_khop_transposed" not in cache:
        cache["_khop_transposed"] = C.transpose(
            context(adjacency.indptr.device), C.Adjacency(*adjacency)
        )
    native: C.Adjacency = cache["_khop_transposed"]
    return native


def aggregate_into(
    out: torch.Tensor,
    adjacency: Adjacency,
    x: Source,
    weights: torch.Tensor | None = None,
    source_scale: torch.Tensor | None = None,
    mean: bool = False,
    transposed: bool = False,
) -> torch.Tensor:
    factors = _factors(weights, x.dtype), _factors(source_scale, x.dtype)
    C.aggregate(
        context(out.device), _native(adjacency, transposed), _source(x), *factors, mean, out
    )
    return out


def aggregate(
    adjacency: Adjacency,
    x: Source,
    columns: int,
    weights: torch.Tensor | None = None,
    source_scale: torch.Tensor | None = None,
    mean: bool = False,
    transposed: bool = False,
) -> torch.Tensor:
    rows = adjacency.num_sources if transposed else adjacency.num_destinations
    out = empty(rows, columns, x.dtype, x.device)
    return aggregate_into(out, adjacency, x, weights, source_scale, mean, transposed)


def edge_dot(adjacency: Adjacency, x: Source, y: torch.Tensor, heads: int) -> torch.Tensor:
    out = empty(adjacency.num_edges, heads, sum_dtype(x.dtype), x.device)
    C.edge_dot(context(out.device), _native(adjacency, False), _source(x), row_major(y), out)
    return out


def copy_into(out: torch.Tensor, x: Source) -> None:
    """Fills `out` with the first rows of `x`."""
    if isinstance(x, Rows):
        C.gather_into(context(out.device), to_native(x.column).values, x.ids[: len(out)], out)
    else:
        out.copy_(x[: len(out)])
