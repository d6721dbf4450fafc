"""The attention layer of Brody, Alon and Yahav (2022)."""

import torch
import torch.nn.functional as F

from khop._graph import Adjacency, Block, Graph
from khop.nn._gat import HeadsLayer
from khop.nn._layer import (
    Channels,
    LayerInput,
    glorot,
    glorot_linear,
    layer_inputs,
    optional_bias,
)
from khop.nn._linear import affine, dropout
from khop.ops._autograd import aggregate, combine_ends, softmax


def dynamic_shares(
    edges: Adjacency, sources: torch.Tensor, own: torch.Tensor, vector: torch.Tensor, slope: float
) -> torch.Tensor:
    """[edges, heads], from both ends' projected rows and a vector of [1, heads, width]."""
    mixed = F.leaky_relu(combine_ends(edges, sources, own), slope).unflatten(1, vector.shape[1:])
    return softmax(edges, (mixed * vector).sum(2))


class GATv2Conv(HeadsLayer):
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
        super().__init__(
            in_channels, out_channels, heads, concat, negative_slope, dropout, add_self_loops
        )
        width = heads * out_channels
        self.bias = optional_bias(width if concat else out_channels, bias)
        self.lin_l, self.lin_r = (glorot_linear(n, width, bias) for n in self.in_channels)
        self.att = glorot(1, heads, out_channels)

    def forward(self, block: Graph | Block, x: LayerInput) -> torch.Tensor:
        given = layer_inputs(self, block, x, self.in_channels)
        edges = self._edges(given)
        sources, own = affine(given.sources, self.lin_l), affine(given.destinations, self.lin_r)
        shares = dynamic_shares(edges, sources, own, self.att, self.negative_slope)
        out = aggregate(edges, sources, dropout(shares, self.dropout if self.training else 0.0))
        return self._joined(out)
