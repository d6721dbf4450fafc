"""What the layers share."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, cast

import torch

from khop._base.arguments import as_flag, as_int
from khop._base.rows import is_sparse
from khop._data import Rows, gathered, readable
from khop._graph import Adjacency, Bipartite, TypedBlock
from khop.nn._linear import first_rows
from khop.ops._checks import as_block, check_floats, check_rows
from khop.ops._kernels import Source

Channels = int | tuple[int, int]
LayerInput = Source | tuple[Source, Source]  # the sources' rows, or both ends'
X = TypeVar("X")
MEMORY_COST = 8  # moving a number through an edge takes about as long as this many multiplications


class Layer(torch.nn.Module):
    """A module that passes messages. Subclass it to use a layer of your own in `Sequential`.

    Every layer is called as `layer(block, x)`, with a `Block` or a whole `Graph`. `x` has the shape
    [sources, in_channels], and the result a row for each destination. Between two node types `x` is
    a pair, whose second part starts with the destinations' rows.

    Examples:
        >>> class Smooth(khop.nn.Layer):
        ...     def forward(self, block, x):
        ...         return khop.ops.spmm(block, x, "mean")
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> Smooth()(graph, torch.tensor([[0.0], [1.0], [2.0], [3.0]])).flatten()
        tensor([1.5000, 3.0000, 0.0000, 0.0000])
    """


class Inputs(NamedTuple):
    block: Bipartite
    sources: Source
    destinations: Source

    def projects_first(self, head_width: int) -> bool:
        """Whether projecting each source costs less than projecting each destination's sum."""
        if is_sparse(self.sources):
            return True
        block, width = self.block, self.sources.shape[1]
        before = (block.num_src_nodes * width + MEMORY_COST * block.num_edges) * head_width
        after = (block.num_dst_nodes * head_width + MEMORY_COST * block.num_edges) * width
        return bool(before < after)


def is_private(module: torch.nn.Module) -> bool:
    """Whether only khop's own code sees what the module is given and returns."""
    if torch.compiler.is_compiling():
        return False
    watched = any(map(vars(module).get, ("forward", "_forward_hooks", "_forward_pre_hooks")))
    return type(module).forward.__module__.startswith("khop.nn.") and not watched


def rows_for(module: torch.nn.Module, x: X) -> X:
    """khop's layers read rows in their table. Any code of a user's gets ordinary tensors."""
    if is_private(module):
        return x
    if isinstance(x, Mapping):
        return cast(X, {t: gathered(rows) for t, rows in x.items()})
    return cast(X, gathered(x)) if isinstance(x, Rows) else x


def as_channels(value: Channels, name: str = "in_channels") -> tuple[int, int]:
    pair = value if isinstance(value, tuple) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be a width or a pair of them, not {value!r}")
    return as_int(pair[0], name, least=1), as_int(pair[1], name, least=1)


def layer_inputs(
    layer: Layer, graph: object, x: Any, channels: tuple[int, int] | None, sums: bool = False
) -> Inputs:
    """Without `channels`, both ends may have any one width. `sums` is as in `readable`."""
    name = type(layer).__name__
    block = as_block(graph, name)
    paired = type(x) is tuple
    if not paired and not block.same_type:
        raise ValueError(f"{name}: the block joins two node types, so x must be a pair of tensors")
    if paired and len(x) != 2:
        raise ValueError(f"{name}: x is a tuple of {len(x)}, instead of a tensor or a pair")
    sources = x[0] if paired else x
    if paired:
        check_floats(name, "x", x[1], block.device)
    check_rows(name, "x", sources, block, block.num_src_nodes, "source nodes")
    sources = readable(sources, sums)
    destinations = first_rows(x[1] if paired else sources, block.num_dst_nodes)
    check_rows(name, "x", destinations, block, block.num_dst_nodes, "destination nodes")
    widths = channels or sources.shape[-1:] * 2
    for rows, width in zip((sources, destinations), widths, strict=True):
        if rows.shape[1:] != (width,):
            raise ValueError(f"{name}: x has shape {list(rows.shape)} instead of [n, {width}]")
    check_parameters(layer, block)
    return Inputs(block, sources, readable(destinations, sums))


def check_module(value: object, name: str) -> None:
    if not isinstance(value, torch.nn.Module):
        raise TypeError(f"{name} must be instances of torch.nn.Module, not {value!r:.60}")


def check_parameters(layer: torch.nn.Module, block: Bipartite | TypedBlock) -> None:
    for weight in layer.parameters():
        if weight.device != block.device:
            raise ValueError(
                f"{type(layer).__name__} is on {weight.device}, but the block is on {block.device}"
            )


def with_self_loops(layer: Layer, block: Bipartite) -> Adjacency:
    """The block's edges without the graph's own self-loops, and one that ends each list."""
    if not block.same_type:
        raise ValueError(
            f"{type(layer).__name__}: self-loops need one node type; pass add_self_loops=False"
        )
    return block.looped


def glorot(*shape: int) -> torch.nn.Parameter:
    bound = (6 / (shape[-2] + shape[-1])) ** 0.5
    return torch.nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def glorot_linear(in_channels: int, out_channels: int, bias: bool = False) -> torch.nn.Linear:
    layer = torch.nn.Linear(in_channels, out_channels, bias=bool(bias))
    torch.nn.init.xavier_uniform_(layer.weight)
    return layer


def optional_bias(size: int, wanted: bool) -> torch.nn.Parameter | None:
    return torch.nn.Parameter(torch.zeros(size)) if as_flag(wanted, "bias") else None
