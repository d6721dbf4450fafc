"""Generalised sampled dense-dense products: a value for each edge."""

import math

import torch

from khop._base.arguments import as_choice
from khop._graph import Bipartite, Block, Graph
from khop.ops import _autograd
from khop.ops._checks import BINARY_OPS, aligned, as_block, check_operand, flat

_PLACES = ("src", "dst", "edge")


def sddmm(
    graph_or_block: Graph | Block,
    left: torch.Tensor,
    right: torch.Tensor | None = None,
    op: str = "dot",
    *,
    left_at: str = "src",
    right_at: str = "dst",
) -> torch.Tensor:
    """Computes a value for each edge from its ends: `left op right`, or a copy of `left` alone.

    Args:
        graph_or_block: The edges.
        left: A row for each source, destination or edge, as `left_at` says.
        right: Likewise. The rows of the two broadcast from the left, as in `spmm`.
        op: "add", "sub", "mul", "div", or "dot", which sums the product over the last dimension.
        left_at: "src", "dst" or "edge".
        right_at: "src", "dst" or "edge".

    Returns:
        A row for each edge.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> x = torch.tensor([0.0, 1.0, 2.0, 3.0])
        >>> khop.ops.sddmm(graph, x, x, "sub")
        tensor([ 1.,  2.,  2., -3.])
    """
    block = as_block(graph_or_block, "sddmm")
    as_choice(op, "sddmm: op", (*BINARY_OPS, "dot"))
    check_operand("sddmm", "left", left, block, as_choice(left_at, "sddmm: left_at", _PLACES))
    if right is None:
        return _at_edges(block, left, left_at)
    check_operand("sddmm", "right", right, block, as_choice(right_at, "sddmm: right_at", _PLACES))
    dtype = torch.promote_types(left.dtype, right.dtype)
    left, right, shape = aligned("sddmm", left.to(dtype), right.to(dtype))
    if op == "dot" and not shape:
        op = "mul"
    if left_at == right_at:
        return _at_edges(block, _apply(op, left, right), left_at)
    if (left_at, right_at) == ("dst", "src") and op in ("add", "mul", "dot"):
        left, right, left_at, right_at = right, left, "src", "dst"
    if (left_at, right_at) != ("src", "dst") or math.prod(shape) == 0:
        return _apply(op, _at_edges(block, left, left_at), _at_edges(block, right, right_at))
    left, right = flat(left.expand(-1, *shape)), flat(right.expand(-1, *shape))
    if op == "dot":
        dots = _autograd.edge_dot(block.adjacency, left, right, math.prod(shape[:-1]))
        return dots.to(dtype).view(block.num_edges, *shape[:-1])
    return _autograd.combine_ends(block.adjacency, left, right, op).view(block.num_edges, *shape)


def _apply(op: str, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    out: torch.Tensor = (left * right).sum(-1) if op == "dot" else getattr(torch, op)(left, right)
    return out


def _at_edges(block: Bipartite, x: torch.Tensor, at: str) -> torch.Tensor:
    if at == "edge":
        return x
    ends = (flat(x), None) if at == "src" else (None, flat(x))
    return _autograd.combine_ends(block.adjacency, *ends).view(block.num_edges, *x.shape[1:])
