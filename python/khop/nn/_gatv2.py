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

    It has PyG's parameter names. Unlike `GATConv`, it keeps a row for each edge until the backward
    pass.

    Args:
        in_channels: The width of the rows, or of the sources' and the destinations'.
        out_channels: The width of each head.
        heads: How many attend.
        concat: Put the heads side by side; otherwise take their mean.
        negative_slope: That of the leaky ReLU in the scores.
        dropout: The chance that an attention weight is dropped.
        add_self_loops: Give every node exactly one edge from itself.
        bias: Add a learned vector to the result.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.nn.GATv2Conv(8, 4, heads=3)(graph, torch.randn(4, 8)).shape
        torch.Size([4, 12])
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
        """Gives a row for each destination, from `x` of shape [sources, in_channels]."""
        given = layer_inputs(self, block, x, self.in_channels)
        edges = self._edges(given)
        sources, own = affine(given.sources, self.lin_l), affine(given.destinations, self.lin_r)
        shares = dynamic_shares(edges, sources, own, self.att, self.negative_slope)
        out = aggregate(edges, sources, dropout(shares, self.dropout if self.training else 0.0))
        return self._joined(out)
