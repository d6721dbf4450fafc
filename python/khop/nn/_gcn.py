"""The graph convolution of Kipf and Welling (2017)."""

import torch

from khop._base.arguments import as_flag, as_int
from khop._graph import Adjacency, Bipartite, Block, Graph
from khop.nn._layer import (
    Layer,
    LayerInput,
    glorot_linear,
    layer_inputs,
    optional_bias,
    with_self_loops,
)
from khop.nn._linear import add_bias, linear
from khop.ops._autograd import aggregate
from khop.ops._kernels import combine_ends, sum_dtype


def normalised(
    layer: Layer, lists: Bipartite, add_self_loops: bool, dtype: torch.dtype
) -> tuple[Adjacency, torch.Tensor]:
    """The edges that the convolution sums over, and the weight of each."""
    if not lists.same_type:
        raise ValueError(f"{type(layer).__name__} needs sources and destinations of one node type")
    loops = int(add_self_loops)
    edges = with_self_loops(layer, lists) if loops else lists.by_position
    eligible = lists.eligible_degrees(without_loops=bool(loops)).to(sum_dtype(dtype))
    norms = torch.where(eligible + loops > 0, (eligible + loops).rsqrt(), 0)
    sizes, own = edges.indptr.diff(), norms[: lists.num_dst_nodes]
    scales = own * eligible[: len(own)] / (sizes - loops).clamp(min=1)
    weights = combine_ends(edges, norms.unsqueeze(1), scales.unsqueeze(1), "mul")
    if loops:
        weights[edges.indptr[1:] - 1, 0] = own.square()
    return edges, weights


class GCNConv(Layer):
    """A sum over neighbours, each divided by the root of both ends' degrees in the whole graph.

    A sampled sum is scaled by eligible over drawn edges. Parameters have PyG's names.

    Args:
        in_channels: The width of the rows.
        out_channels: The width of the result.
        add_self_loops: Give every node exactly one edge from itself.
        bias: Add a learned vector to the result.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.nn.GCNConv(8, 4)(graph, torch.randn(4, 8)).shape
        torch.Size([4, 4])
    """

    def __init__(
        self, in_channels: int, out_channels: int, *, add_self_loops: bool = True, bias: bool = True
    ) -> None:
        super().__init__()
        self.in_channels = as_int(in_channels, "in_channels", least=1)
        self.out_channels = as_int(out_channels, "out_channels", least=1)
        self.add_self_loops = as_flag(add_self_loops, "add_self_loops")
        self.lin = glorot_linear(in_channels, out_channels)
        self.bias = optional_bias(out_channels, bias)

    def forward(self, block: Graph | Block, x: LayerInput) -> torch.Tensor:
        """Gives a row for each destination, from `x` of shape [sources, in_channels]."""
        given = layer_inputs(self, block, x, (self.in_channels, self.in_channels))
        edges, weights = normalised(self, given.block, self.add_self_loops, self.lin.weight.dtype)
        if given.projects_first(self.out_channels):
            return add_bias(
                aggregate(edges, linear(given.sources, self.lin.weight), weights), self.bias
            )
        return add_bias(
            linear(aggregate(edges, given.sources, weights, wide=True), self.lin.weight), self.bias
        )
