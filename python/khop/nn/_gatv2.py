"""The attention layer of Brody, Alon and Yahav (2022)."""

import torch
import torch.nn.functional as F

from khop._base.arguments import as_flag, as_int, as_number, as_share
from khop._graph import Adjacency, Block, Graph
from khop.nn._layer import (
    Channels,
    Layer,
    LayerInput,
    as_channels,
    glorot,
    glorot_linear,
    layer_inputs,
    optional_bias,
    with_self_loops,
)
from khop.nn._linear import add_bias, affine, dropout
from khop.ops._autograd import aggregate, combine_ends, softmax


def dynamic_shares(
    edges: Adjacency, sources: torch.Tensor, own: torch.Tensor, vector: torch.Tensor, slope: float
) -> torch.Tensor:
    """[edges, heads], from both ends' projected rows and a vector of [1, heads, width]."""
    mixed = F.leaky_relu(combine_ends(edges, sources, own), slope).unflatten(1, vector.shape[1:])
    return softmax(edges, (mixed * vector).sum(2))


class GATv2Conv(Layer):
    """Attention whose ranking of the neighbours can depend on the node that attends.

    It has the arguments of `GATConv` and PyG's parameter names. Unlike that layer, it keeps a row
    for each edge until the backward pass.
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        *,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = as_channels(in_channels)
        self.out_channels = as_int(out_channels, "out_channels", least=1)
        self.heads = as_int(heads, "heads", least=1)
        self.concat, self.dropout = as_flag(concat, "concat"), as_share(dropout, "dropout")
        self.negative_slope = as_number(negative_slope, "negative_slope")
        self.add_self_loops = as_flag(add_self_loops, "add_self_loops")
        width = heads * out_channels
        self.bias = optional_bias(width if concat else out_channels, bias)
        self.lin_l, self.lin_r = (glorot_linear(n, width, bias) for n in self.in_channels)
        self.att = glorot(1, heads, out_channels)

    def forward(self, block: Graph | Block, x: LayerInput) -> torch.Tensor:
        given = layer_inputs(self, block, x, self.in_channels)
        lists = given.block
        edges = with_self_loops(self, lists) if self.add_self_loops else lists.by_position
        sources, own = affine(given.sources, self.lin_l), affine(given.destinations, self.lin_r)
        shares = dynamic_shares(edges, sources, own, self.att, self.negative_slope)
        out = aggregate(edges, sources, dropout(shares, self.dropout if self.training else 0.0))
        if not self.concat:
            out = out.unflatten(1, (self.heads, self.out_channels)).mean(1)
        return add_bias(out, self.bias)
