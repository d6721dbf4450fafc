"""What the operators and layers ask of their arguments."""

import math

import torch

from khop._base.arguments import is_dense
from khop._base.rows import FLOATS, is_sparse
from khop._data import Rows
from khop._graph import Bipartite, Block, Graph, TypedBlock, bipartite_of, structure_of
from khop.ops._kernels import Source

BINARY_OPS = ("add", "sub", "mul", "div")


def as_block(graph: object, operation: str) -> Bipartite:
    block = structure_of(graph).block if isinstance(graph, Graph) else graph
    if isinstance(block, TypedBlock):
        raise TypeError(f"{operation}: the graph is typed; pass the block of one relation")
    if not isinstance(block, Block):
        raise TypeError(f"{operation}: expected a khop.Graph or Block, not {type(graph).__name__}")
    return bipartite_of(block)


def as_typed_block(graph: object, operation: str) -> TypedBlock:
    block = structure_of(graph).block if isinstance(graph, Graph) else graph
    if not isinstance(block, TypedBlock):
        raise TypeError(
            f"{operation}: expected a typed khop.Graph or a TypedBlock, not {graph!r:.60}"
        )
    return block


def check_floats(operation: str, name: str, x: object, device: torch.device) -> Source:
    if not isinstance(x, (torch.Tensor, Rows)) or x.dtype not in FLOATS:
        what = x.dtype if isinstance(x, (torch.Tensor, Rows)) else type(x).__name__
        raise TypeError(f"{operation}: {name} must be a floating-point tensor, not {what}")
    if not (isinstance(x, Rows) or is_dense(x) or is_sparse(x)):
        raise TypeError(f"{operation}: {name} must be a dense tensor, or sparse in the CSR layout")
    if x.device != device:
        raise ValueError(
            f"{operation}: {name} is on {x.device}, but the block is on {device}; "
            f'move it with {name}.to("{device}")'
        )
    return x


def check_rows(
    operation: str, name: str, x: object, block: Bipartite | TypedBlock, rows: int, of: str
) -> None:
    shape = check_floats(operation, name, x, block.device).shape
    if shape[:1] != (rows,):
        raise ValueError(f"{operation}: {name} has shape {list(shape)} for {rows} {of}")


def check_operand(operation: str, name: str, x: object, block: Bipartite, at: str) -> None:
    """A dense tensor with a row for each "src", "dst" or "edge"."""
    rows, of = {
        "src": (block.num_src_nodes, "source nodes"),
        "dst": (block.num_dst_nodes, "destination nodes"),
        "edge": (block.num_edges, "edges"),
    }[at]
    check_rows(operation, name, x, block, rows, of)
    if not is_dense(x):
        raise TypeError(f"{operation}: {name} must be dense; project sparse rows first")


def flat(x: torch.Tensor) -> torch.Tensor:
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))


def aligned(
    operation: str, a: torch.Tensor, b: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, list[int]]:
    """Both at one rank, with ones added at the end, and their rows' joint shape."""
    rank = max(a.dim(), b.dim())
    left, right = (x.reshape(*x.shape, *[1] * (rank - x.dim())) for x in (a, b))
    sizes = list(zip(left.shape[1:], right.shape[1:], strict=True))
    if any(m != n and m != 1 and n != 1 for m, n in sizes):
        raise ValueError(
            f"{operation}: rows of {list(a.shape[1:])} and {list(b.shape[1:])} do not broadcast"
        )
    return left, right, [n if m == 1 else m for m, n in sizes]
