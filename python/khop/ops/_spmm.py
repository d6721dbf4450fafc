"""Generalised sparse-dense products: messages from sources and edges, reduced by destination."""

import math

import torch

from khop._base.arguments import as_choice
from khop._graph import Adjacency, Block, Graph
from khop.ops import _autograd
from khop.ops._checks import BINARY_OPS, aligned, as_block, check_operand, flat
from khop.ops._kernels import sum_dtype

REDUCERS = ("sum", "mean", "max", "min")


def spmm(
    graph_or_block: Graph | Block,
    x: torch.Tensor | None,
    reduce: str = "sum",
    weight: torch.Tensor | None = None,
    *,
    op: str = "mul",
) -> torch.Tensor:
    """Joins the messages that reach each node. A message is `x[source] op weight[edge]`.

    Args:
        graph_or_block: The edges.
        x: A row for each source, or None to reduce `weight` alone. The result has its dtype.
        reduce: "sum", "mean", "max" or "min". A destination without edges gets zero.
        weight: A row for each edge. Rows broadcast from the left: for x of shape [n, heads, width],
            weight may be [edges], [edges, heads] or [edges, heads, width].
        op: "mul", "div", "add" or "sub".

    Returns:
        A row for each destination.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.ops.spmm(graph, torch.tensor([0.0, 1.0, 2.0, 3.0]), "sum")
        tensor([3., 3., 0., 0.])
    """
    block = as_block(graph_or_block, "spmm")
    as_choice(reduce, "spmm: reduce", REDUCERS)
    as_choice(op, "spmm: op", BINARY_OPS)
    edges, rows = block.adjacency, block.num_dst_nodes
    if weight is not None:
        check_operand("spmm", "weight", weight, block, "edge")
        if x is None:
            out = _reduce_edges(edges, flat(weight), reduce)
            return out.to(weight.dtype).view(rows, *weight.shape[1:])
    check_operand("spmm", "x", x, block, "src")
    assert x is not None
    if weight is None:
        return _reduce(edges, flat(x), None, reduce, op).to(x.dtype).view(rows, *x.shape[1:])

    # The kernels take x as [n, heads, width] and weight as [edges, heads], so the dimensions in
    # which the weight varies go first.
    x, weight, shape = aligned("spmm", x, weight)
    order = [dim for dim in range(1, x.dim()) if weight.shape[dim] != 1]
    order += [dim for dim in range(1, x.dim()) if dim not in order]
    arranged = x.expand(-1, *shape).permute(0, *order)
    values = flat(weight) if math.prod(shape) else None
    out = _reduce(edges, flat(arranged), values, reduce, op).to(x.dtype)
    back = [order.index(dim) + 1 for dim in range(1, x.dim())]
    return out.view(rows, *arranged.shape[1:]).permute(0, *back).contiguous()


def _reduce(
    edges: Adjacency, x: torch.Tensor, values: torch.Tensor | None, reduce: str, op: str
) -> torch.Tensor:
    if reduce in ("max", "min"):
        return _autograd.extremum(edges, x, values, op, reduce == "max")
    mean = reduce == "mean"
    if values is None or op == "mul":
        return _autograd.aggregate(edges, x, values, mean)
    if op == "div":
        return _autograd.aggregate(edges, x, values.to(sum_dtype(x.dtype)).reciprocal(), mean)
    heads = values.shape[1]
    left = _autograd.aggregate(edges, x, mean=mean, wide=True).unflatten(
        1, (heads, x.shape[1] // heads)
    )
    right = _reduce_edges(edges, values, reduce).unsqueeze(2)
    return flat(left + right if op == "add" else left - right)


def _reduce_edges(edges: Adjacency, values: torch.Tensor, reduce: str) -> torch.Tensor:
    if reduce in ("max", "min"):
        ids = edges.edge_ids
        ids = torch.arange(edges.indices.shape[0], device=values.device) if ids is None else ids
        by_edge = Adjacency(edges.indptr, ids, None, edges.indices.shape[0])
        return _autograd.extremum(by_edge, values, None, "mul", reduce == "max")
    sums = _autograd.sum_edges(edges, values)
    return sums * _autograd.inverse_degrees(edges, values.dtype) if reduce == "mean" else sums
