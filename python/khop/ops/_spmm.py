"""Aggregation of neighbours' rows."""

import math
from typing import Any

import torch

from khop._block import Block, TypedBlock
from khop._convert import as_choice
from khop._graph import Graph
from khop._rows import FLOATS
from khop.ops._aggregate import aggregate


def as_block(graph: Any, operation: str) -> Block:
    block = graph._block if isinstance(graph, Graph) else graph
    if isinstance(block, TypedBlock):
        raise TypeError(f"{operation}: the graph is typed; pass the block of one relation")
    if not isinstance(block, Block):
        raise TypeError(f"{operation}: expected a khop.Graph or Block, not {type(graph).__name__}")
    return block


def check_rows(operation: str, name: str, x: Any, block: Block, rows: int, of: str) -> None:
    if not hasattr(x, "device") or x.dtype not in FLOATS:
        what = x.dtype if isinstance(x, torch.Tensor) else type(x).__name__
        raise TypeError(f"{operation}: {name} must be a floating-point tensor, not {what}")
    if x.device != block.device:
        raise ValueError(
            f"{operation}: {name} is on {x.device}, but the block is on {block.device}; "
            f'move it with {name}.to("{block.device}")'
        )
    if len(x.shape) == 0 or x.shape[0] != rows:
        raise ValueError(f"{operation}: {name} has shape {list(x.shape)} for {rows} {of}")


def spmm(
    graph_or_block: Graph | Block,
    x: torch.Tensor,
    reduce: str = "sum",
    weight: torch.Tensor | None = None,
) -> torch.Tensor:
    """Reduces, for each destination, the rows of `x` at the sources of its edges.

    Args:
        graph_or_block: The edges.
        x: A row for each source.
        reduce: "sum" or "mean". A destination without edges gets zero.
        weight: A factor for each edge, in the order of the graph's edge list or the block's `e_id`.
    """
    block = as_block(graph_or_block, "spmm")
    mean = as_choice(reduce, "spmm: reduce", ("sum", "mean")) == "mean"
    check_rows("spmm", "x", x, block, block.num_src_nodes, "source nodes")
    if weight is not None:
        check_rows("spmm", "weight", weight, block, block.num_edges, "edges")
        weight = weight.reshape(block.num_edges, 1)
    rows = x.reshape(x.shape[0], math.prod(x.shape[1:]))
    return aggregate(block._adjacency, rows, weight, mean).view(-1, *x.shape[1:])
