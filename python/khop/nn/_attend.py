"""Attention and the product after it as one engine call, for float32 on the CPU.

It reads each source in its table, and stores nothing as wide as the heads' sums. Each edge scores
its own source, so it suits samples, where few edges share one.
"""

from typing import Any, NamedTuple

import torch

from khop._base.engine import C, context, empty
from khop._graph import Adjacency
from khop.nn._linear import dropout, first_rows, linear, linear_by_head
from khop.ops._autograd import Gradients, Saved, aggregate, softmax
from khop.ops._kernels import Maybe, Source, row_major, source_rows


class Attention(NamedTuple):
    """What has no gradient."""

    edges: Adjacency  # by position: without edge ids
    negative_slope: float
    dropout: float
    relu: bool = False


class Weights(NamedTuple):
    scorers: torch.Tensor  # [heads, in]
    own_scores: torch.Tensor  # [destinations, heads]
    weight: torch.Tensor  # [heads * out, in]
    bias: Maybe


def _in_steps(how: Attention, x: Source, w: Weights, factors: Maybe, adds: bool) -> torch.Tensor:
    """The same result from operators whose gradients have gradients."""
    shares = softmax(how.edges, None, linear(x, w.scorers), w.own_scores, how.negative_slope)
    sums = aggregate(how.edges, x, shares if factors is None else shares * factors, shared=True)
    out = linear_by_head(sums, w.weight.unflatten(0, (len(w.scorers), -1)))
    if w.bias is not None:
        out = out + (w.bias * (how.edges.indptr.diff() > 0).unsqueeze(1) if adds else w.bias)
    return out.relu() if how.relu else out


def _native(how: Attention, x: Source, w: Weights, factors: Maybe, adds: bool) -> C.Attention:
    bias = None if w.bias is None else w.bias.contiguous().unsqueeze(0)
    scores = w.scorers.contiguous(), row_major(w.own_scores), how.negative_slope, factors
    return C.Attention(source_rows(x), *scores, row_major(w.weight), C.Finish(bias, adds, how.relu))


def _floats(rows: int, columns: int) -> torch.Tensor:
    return empty(rows, columns, torch.float32, torch.device("cpu"))


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Saved, how: Attention, onto: Maybe, x: Source, *weights: torch.Tensor
    ) -> torch.Tensor:
        w, edges = Weights(*weights), how.edges
        shares = _floats(edges.num_edges, len(w.scorers))
        factors = dropout(shares.fill_(1), how.dropout) if how.dropout > 0 else None
        out = _floats(edges.num_destinations, len(w.weight)) if onto is None else onto
        ctx.how, ctx.adds = how, onto is not None
        C.attend(context(), edges.native(), _native(how, x, w, factors, ctx.adds), out, shares)
        if onto is not None:
            ctx.mark_dirty(onto)
        ctx.rows = None if isinstance(x, torch.Tensor) else x
        kept = x if ctx.rows is None else None, out if how.relu else None, shares, factors
        ctx.save_for_backward(*kept, *w)
        return out

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        x, out, shares, factors, *weights = ctx.saved_tensors
        how, adds, wanted = ctx.how, ctx.adds, ctx.needs_input_grad[2:]
        x, w, first = x if ctx.rows is None else ctx.rows, Weights(*weights), grad if adds else None
        if torch.is_grad_enabled():
            # Through views, or an input that was made from another would count for both.
            given: list[Any] = [x, *w]
            given = [t.view_as(t) if on else t for t, on in zip(given, wanted, strict=True)]
            again = _in_steps(how, given[0], Weights(*given[1:]), factors, adds)
            inputs = [t for t, on in zip(given, wanted, strict=True) if on]
            found = iter(inputs and torch.autograd.grad(again, inputs, grad, create_graph=True))
            return None, first, *(next(found) if on else None for on in wanted)
        heads, width = w.scorers.shape
        of_x = _floats(*x.shape) if wanted[0] else None
        of_scorers, of_scores = _floats(heads, width), _floats(*w.own_scores.shape)
        of_weight, of_bias = (
            _floats(heads * width, len(w.weight) // heads),
            _floats(1, len(w.weight)),
        )
        results = C.AttentionGradients(of_x, of_scorers, of_scores, of_weight, of_bias)
        layer = _native(how, x, w, factors, adds)
        C.attend_backward(
            context(), how.edges.native(), layer, out, shares, row_major(grad), results
        )
        of_weight = of_weight.view(heads, width, -1).mT.flatten(0, 1)
        return (
            None,
            first,
            of_x,
            of_scorers,
            of_scores,
            of_weight,
            of_bias[0] if wanted[4] else None,
        )


def fused_attention(how: Attention, x: Source, w: Weights, onto: Maybe = None) -> torch.Tensor:
    """Each head's sum of rows through its weight, side by side, and then the bias.

    With `onto`, the results of the destinations that have edges are added to that, in place.
    """
    out: torch.Tensor = _Attend.apply(how, onto, x, *w)
    return out


class _WithFirstRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Saved, x: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        return x.view_as(x), x[:count]

    @staticmethod
    def backward(ctx: Saved, whole: torch.Tensor, first: torch.Tensor) -> Gradients:
        whole = whole.clone() if torch.is_grad_enabled() else whole
        whole[: len(first)] += first
        return whole, None


def with_first_rows(x: Source, count: int) -> tuple[Source, Source]:
    """`x`, for `fused_attention` alone, and its first rows.

    A plain slice's gradient is as large as `x`. This one's is added to that of `x` in place.
    """
    if isinstance(x, torch.Tensor) and x.requires_grad:
        both: tuple[Source, Source] = _WithFirstRows.apply(x, count)
        return both
    return x, first_rows(x, count)
