"""The graph attention layer of Veličković et al. (2018)."""

from typing import Any

import torch
import torch.nn.functional as F

from khop._block import Block
from khop._convert import as_int
from khop._graph import Graph
from khop.nn._layer import (
    Channels,
    Layer,
    as_channels,
    glorot,
    glorot_linear,
    layer_inputs,
    optional_bias,
    with_self_loops,
)
from khop.nn._linear import add_bias, gathered, linear, linear_by_head
from khop.ops._autograd import aggregate, softmax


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
        self.concat, self.negative_slope, self.dropout = concat, float(negative_slope), dropout
        self.add_self_loops = add_self_loops
        self._paired = isinstance(in_channels, tuple)
        if self._paired:
            self.lin_src = glorot_linear(self.in_channels[0], heads * out_channels)
            self.lin_dst = glorot_linear(self.in_channels[1], heads * out_channels)
        else:
            self.lin = glorot_linear(self.in_channels[0], heads * out_channels)
        self.att_src, self.att_dst = glorot(1, heads, out_channels), glorot(1, heads, out_channels)
        self.bias = optional_bias(heads * out_channels if concat else out_channels, bias)

    def forward(self, block: Graph | Block, x: Any) -> torch.Tensor:
        given = layer_inputs(self, block, x, self.in_channels)
        edges = (
            with_self_loops(self, given.block) if self.add_self_loops else given.block._adjacency
        )
        weights = (self.lin_src, self.lin_dst) if self._paired else (self.lin, self.lin)
        to_source, to_destination = (lin.weight.unflatten(0, (self.heads, -1)) for lin in weights)
        sources = gathered(given.sources)
        # A score is linear in the input, so it does not need the projected rows.
        shares = softmax(
            edges,
            None,
            linear(sources, (to_source * self.att_src.permute(1, 2, 0)).sum(1)),
            linear(given.destinations, (to_destination * self.att_dst.permute(1, 2, 0)).sum(1)),
            self.negative_slope,
        )
        shares = F.dropout(shares, self.dropout, self.training)
        if given.projects_first(self.out_channels):
            out = aggregate(edges, linear(sources, weights[0].weight), shares)
        else:
            out = linear_by_head(
                aggregate(edges, sources, shares, shared=True, wide=True), to_source
            )
        if not self.concat:
            out = out.unflatten(1, (self.heads, self.out_channels)).mean(1)
        return add_bias(out, self.bias)
