"""Softmax over each destination's edges, and sums weighted by it."""

import torch
import torch.nn.functional as F

from khop._base.arguments import as_number, as_share
from khop._graph import Block, Graph
from khop.ops import _autograd
from khop.ops._checks import as_block, check_operand, flat


def edge_softmax(graph_or_block: Graph | Block, scores: torch.Tensor) -> torch.Tensor:
    """Turns scores into weights that sum to 1 over the edges that point at each node.

    Args:
        graph_or_block: The edges.
        scores: [edges] or [edges, ...], such as one for each head.

    Returns:
        The softmax, in the shape of `scores`.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.ops.edge_softmax(graph, torch.zeros(4))
        tensor([0.5000, 0.5000, 1.0000, 1.0000])
    """
    block = as_block(graph_or_block, "edge_softmax")
    check_operand("edge_softmax", "scores", scores, block, "edge")
    return _autograd.softmax(block.adjacency, flat(scores)).to(scores.dtype).view(scores.shape)


def attention(
    graph_or_block: Graph | Block,
    x: torch.Tensor,
    src_scores: torch.Tensor,
    dst_scores: torch.Tensor,
    *,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
) -> torch.Tensor:
    """Sums each head of the sources' rows, weighted by the softmax of their edges' scores.

    An edge scores leaky_relu(src_scores[source] + dst_scores[destination]). One kernel makes the
    weights from the two ends and another sums, so only one number per edge and head is stored.

    Args:
        graph_or_block: The edges.
        x: [sources, heads, width], or [sources, width] for rows that all heads share.
        src_scores: [sources, heads].
        dst_scores: [destinations, heads].
        negative_slope: The leaky ReLU's.
        dropout: The chance that a weight is dropped.

    Returns:
        [destinations, heads, width].

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> x, scores = torch.randn(4, 2, 8), torch.randn(4, 2)
        >>> khop.ops.attention(graph, x, scores, scores).shape
        torch.Size([4, 2, 8])
    """
    block = as_block(graph_or_block, "attention")
    check_operand("attention", "x", x, block, "src")
    check_operand("attention", "src_scores", src_scores, block, "src")
    check_operand("attention", "dst_scores", dst_scores, block, "dst")
    heads = src_scores.shape[1:]
    fits = x.dim() == 2 or (x.dim() == 3 and x.shape[1:2] == heads)
    if not fits or len(heads) != 1 or heads[0] == 0 or dst_scores.shape[1:] != heads:
        shapes = [list(given.shape) for given in (x, src_scores, dst_scores)]
        raise ValueError(f"attention: x and the scores have shapes {shapes}, whose heads differ")
    shares = _autograd.softmax(
        block.adjacency, None, src_scores, dst_scores, as_number(negative_slope, "negative_slope")
    )
    shares = F.dropout(shares, as_share(dropout, "dropout"))
    out = _autograd.aggregate(block.adjacency, flat(x), shares, shared=x.dim() == 2)
    return out.view(block.num_dst_nodes, heads[0], x.shape[-1])
