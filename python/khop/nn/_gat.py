"""The graph attention layer of Veličković et al. (2018)."""

import torch

from khop._base.arguments import as_flag, as_int, as_number, as_share
from khop._data import gathered
from khop._graph import Adjacency, Block, Graph
from khop.nn._layer import (
    Channels,
    Inputs,
    Layer,
    LayerInput,
    as_channels,
    glorot,
    glorot_linear,
    layer_inputs,
    optional_bias,
    with_self_loops,
)
from khop.nn._linear import add_bias, dropout, linear, linear_by_head
from khop.ops._autograd import aggregate, softmax
from khop.ops._kernels import Source


def _scorer(weight: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    by_head: torch.Tensor = weight.unflatten(0, (vector.shape[1], -1))
    return (by_head * vector.permute(1, 2, 0)).sum(1)


def scores(x: Source, weight: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    """Each head's projected rows times its vector. That is linear in x, so they are not formed."""
    return linear(x, _scorer(weight, vector))


def attend(
    given: Inputs, edges: Adjacency, shares: torch.Tensor, weight: torch.Tensor
) -> torch.Tensor:
    """Each head's sum of projected rows, side by side."""
    by_head = weight.unflatten(0, (shares.shape[1], -1))
    if given.projects_first(by_head.shape[1]):
        return aggregate(edges, linear(given.sources, weight), shares)
    return linear_by_head(aggregate(edges, given.sources, shares, shared=True, wide=True), by_head)


class GATConv(Layer):
    """Attention over neighbours, with PyG's arguments and parameter names.

    `out_channels` is the width of each head. `dropout` applies to the attention weights.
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
        self._paired = isinstance(in_channels, tuple)
        if self._paired:
            self.lin_src = glorot_linear(self.in_channels[0], heads * out_channels)
            self.lin_dst = glorot_linear(self.in_channels[1], heads * out_channels)
        else:
            self.lin = glorot_linear(self.in_channels[0], heads * out_channels)
        self.att_src, self.att_dst = glorot(1, heads, out_channels), glorot(1, heads, out_channels)
        self.bias = optional_bias(heads * out_channels if concat else out_channels, bias)

    def forward(self, block: Graph | Block, x: LayerInput) -> torch.Tensor:
        given = layer_inputs(self, block, x, self.in_channels)
        edges = with_self_loops(self, given.block) if self.add_self_loops else given.block.adjacency
        weights = (self.lin_src, self.lin_dst) if self._paired else (self.lin, self.lin)
        given = given._replace(sources=gathered(given.sources))
        scorers = _scorer(weights[0].weight, self.att_src), _scorer(weights[1].weight, self.att_dst)
        if type(x) is tuple:
            sources, destinations = map(linear, (given.sources, given.destinations), scorers)
        else:  # a slice of the rows would have a gradient as large as all of them
            sources, destinations = linear(given.sources, torch.cat(scorers)).chunk(2, 1)
            destinations = destinations[: given.block.num_dst_nodes]
        shares = softmax(edges, None, sources, destinations, self.negative_slope)
        shares = dropout(shares, self.dropout if self.training else 0.0)
        out = attend(given, edges, shares, weights[0].weight)
        if not self.concat:
            out = out.unflatten(1, (self.heads, self.out_channels)).mean(1)
        return add_bias(out, self.bias)
