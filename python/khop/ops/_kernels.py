"""The engine's operators on matrices, without gradients or checks for users.

Each is also a torch operator, which is how torch.compile sees it. Eager calls skip the dispatcher.
"""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import torch

from khop._base.engine import C, context, empty
from khop._data import Rows
from khop._graph import Adjacency

Source = torch.Tensor | Rows
Maybe = torch.Tensor | None
P = ParamSpec("P")
R = TypeVar("R")
Kernel = Callable[Concatenate[Adjacency, P], R]

_LIBRARY = torch.library.Library("khop", "DEF")


def _operator(schema: str, shapes: Callable[..., object]) -> Callable[[Kernel[P, R]], Kernel[P, R]]:
    """`schema` goes on after the adjacency; `shapes` gives results of the right size and dtype."""

    def register(kernel: Kernel[P, R]) -> Kernel[P, R]:
        def flat(function: Callable[..., object]) -> Callable[..., object]:
            # A new tensor object, since a compiled graph may refill the one that it passes.
            return lambda *a: function(Adjacency(a[0], a[1].detach(), a[2], a[3]), *a[4:])

        name = kernel.__name__
        _LIBRARY.define(f"{name}(Tensor indptr, Tensor indices, Tensor? ids, SymInt n, {schema}")
        _LIBRARY.impl(name, flat(kernel), "CompositeExplicitAutograd")
        _LIBRARY.impl(name, flat(shapes), "Meta")
        operator = getattr(torch.ops.khop, name).default

        def call(adjacency: Adjacency, /, *arguments: P.args, **named: P.kwargs) -> R:
            if torch.compiler.is_compiling():
                result: R = operator(*adjacency, *arguments, **named)
                return result
            return kernel(adjacency, *arguments, **named)

        return call

    return register


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which the engine adds values of `dtype`, and takes factors for them."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def row_major(matrix: torch.Tensor) -> torch.Tensor:
    return matrix if matrix.shape[1] <= 1 or matrix.stride(1) == 1 else matrix.contiguous()


def _as(matrix: Maybe, dtype: torch.dtype) -> Maybe:
    return None if matrix is None else row_major(matrix.to(dtype))


def source_rows(x: Source) -> C.SourceRows:
    if isinstance(x, Rows):
        return C.SourceRows(x.native_table(), x.ids)
    return C.SourceRows(C.Table(row_major(x)), None)


def _native(adjacency: Adjacency, transposed: bool = False) -> tuple[C.Context, C.Adjacency]:
    edges = adjacency.native_transposed() if transposed else adjacency.native()
    return context(adjacency.indptr.device), edges


def aggregate_into(
    out: torch.Tensor,
    adjacency: Adjacency,
    x: Source,
    weights: Maybe = None,
    source_scale: Maybe = None,
    mean: bool = False,
    transposed: bool = False,
) -> torch.Tensor:
    factors = _as(weights, sum_dtype(x.dtype)), _as(source_scale, sum_dtype(x.dtype))
    C.aggregate(*_native(adjacency, transposed), source_rows(x), *factors, mean, out)
    return out


def copy_into(out: torch.Tensor, x: Source) -> None:
    """Fills `out` with the first rows of `x`."""
    if isinstance(x, Rows) and (x.dtype, out.dtype) == (torch.float32, torch.bfloat16):
        singles = torch.arange(len(out) + 1, device=out.device)  # a sum of one row is rounded
        aggregate_into(out, Adjacency(singles, singles[:-1], None, len(out)), x)
    elif isinstance(x, Rows):
        C.gather_into(context(out.device), x.native_table(), x.ids[: len(out)], out)
    else:
        out.copy_(x[: len(out)])


def _rows(adjacency: Adjacency, transposed: bool) -> int:
    return adjacency.num_sources if transposed else adjacency.num_destinations


@_operator(
    "Tensor x, Tensor? weights, Tensor? scale, bool mean, bool transposed, SymInt columns, "
    "ScalarType dtype) -> Tensor",
    lambda a, x, w, s, m, t, columns, dtype: x.new_empty(_rows(a, t), columns, dtype=dtype),
)
def aggregate(
    adjacency: Adjacency,
    x: Source,
    weights: Maybe,
    source_scale: Maybe,
    mean: bool,
    transposed: bool,
    columns: int,
    dtype: torch.dtype,
) -> torch.Tensor:
    """`dtype` is that of `x`, or its `sum_dtype`."""
    out = empty(_rows(adjacency, transposed), columns, dtype, x.device)
    return aggregate_into(out, adjacency, x, weights, source_scale, mean, transposed)


@_operator(
    "Tensor values, bool by_source, ScalarType dtype) -> Tensor",
    lambda a, values, t, dtype: values.new_empty(_rows(a, t), values.shape[1], dtype=dtype),
)
def sum_edges(
    adjacency: Adjacency, values: torch.Tensor, by_source: bool, dtype: torch.dtype
) -> torch.Tensor:
    """The sum of each node's edges' rows: an aggregation whose sources are the edges."""
    where, edges = _native(adjacency, by_source)
    ids = edges.edge_ids if len(edges.edge_ids) else torch.arange(len(values), device=values.device)
    out = empty(_rows(adjacency, by_source), values.shape[1], dtype, values.device)
    by_edge = C.Adjacency(edges.indptr, ids, None, len(values))
    C.aggregate(where, by_edge, source_rows(values), None, None, False, out)
    return out


@_operator(
    "Tensor x, Tensor y, SymInt heads) -> Tensor",
    lambda a, x, y, heads: x.new_empty(a.num_edges, heads, dtype=sum_dtype(x.dtype)),
)
def edge_dot(adjacency: Adjacency, x: Source, y: torch.Tensor, heads: int) -> torch.Tensor:
    out = empty(adjacency.num_edges, heads, sum_dtype(x.dtype), x.device)
    y = y if y.dtype == x.dtype else y.to(out.dtype)
    C.edge_dot(*_native(adjacency), source_rows(x), row_major(y), out)
    return out


@_operator(
    "Tensor x, Tensor? values, str op, bool largest) -> (Tensor, Tensor)",
    lambda a, x, *_: tuple(
        x.new_empty(a.num_destinations, x.shape[1], dtype=dtype)
        for dtype in (sum_dtype(x.dtype), torch.int64)
    ),
)
def extremum(
    adjacency: Adjacency, x: torch.Tensor, values: Maybe, op: str, largest: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    out, positions = (
        empty(adjacency.num_destinations, x.shape[1], dtype, x.device)
        for dtype in (sum_dtype(x.dtype), torch.int64)
    )
    values = _as(values, out.dtype)
    C.extremum(*_native(adjacency), source_rows(x), values, C.BinaryOp[op], largest, out, positions)
    return out, positions


def _first(*terms: Maybe) -> torch.Tensor:
    return next(term for term in terms if term is not None)


def _per_edge(adjacency: Adjacency, *arguments: Maybe) -> torch.Tensor:
    like = _first(*arguments)
    return like.new_empty(adjacency.num_edges, like.shape[1])


@_operator("Tensor? sources, Tensor? destinations, str op) -> Tensor", _per_edge)
def combine_ends(
    adjacency: Adjacency, sources: Maybe, destinations: Maybe, op: str
) -> torch.Tensor:
    like = _first(sources, destinations)
    out = empty(adjacency.num_edges, like.shape[1], like.dtype, like.device)
    ends = _as(sources, like.dtype), _as(destinations, like.dtype)
    C.combine_ends(*_native(adjacency), *ends, C.BinaryOp[op], out)
    return out


def _scores(
    adjacency: Adjacency, terms: tuple[Maybe, Maybe, Maybe], slope: float
) -> tuple[C.Scores, torch.Tensor]:
    like = _first(*terms)
    edges, sources, destinations = (_as(term, like.dtype) for term in terms)
    out = empty(adjacency.num_edges, like.shape[1], like.dtype, like.device)
    return C.Scores(edges, sources, destinations, slope), out


_TERMS = "Tensor? edges, Tensor? sources, Tensor? destinations, float slope"


@_operator(f"{_TERMS}) -> Tensor", _per_edge)
def softmax(
    adjacency: Adjacency, edges: Maybe, sources: Maybe, destinations: Maybe, slope: float
) -> torch.Tensor:
    scores, out = _scores(adjacency, (edges, sources, destinations), slope)
    C.edge_softmax(*_native(adjacency), scores, out)
    return out


@_operator(f"{_TERMS}, Tensor shares, Tensor grad) -> Tensor", _per_edge)
def softmax_backward(
    adjacency: Adjacency,
    edges: Maybe,
    sources: Maybe,
    destinations: Maybe,
    slope: float,
    shares: torch.Tensor,
    grad: torch.Tensor,
) -> torch.Tensor:
    scores, out = _scores(adjacency, (edges, sources, destinations), slope)
    C.edge_softmax_backward(*_native(adjacency), scores, shares, row_major(grad), out)
    return out
