"""The graph attention layer of Veličković et al. (2018)."""

import torch

from khop._base.arguments import as_flag, as_int, as_number, as_share
from khop._data import gathered
from khop._graph import Adjacency, Block, Graph
from khop.nn._attend import Attention, Weights, fused_attention, with_first_rows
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
from khop.nn._linear import add_bias, dropout, engine_multiplies, linear, linear_by_head, relu
from khop.ops._autograd import aggregate, softmax
from khop.ops._kernels import Source

_EDGES_PER_SOURCE = 4  # beyond this, scoring each source once beats the fused operator


def scorer(weight: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    """[heads, in]: what gives each head's score from a row that is not yet projected."""
    by_head: torch.Tensor = weight.unflatten(0, (vector.shape[1], -1))
    return (by_head * vector.permute(1, 2, 0)).sum(1)


def scores(x: Source, weight: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    """Each head's projected rows times its vector. That is linear in x, so they are not formed."""
    return linear(x, scorer(weight, vector))


def attend(
    given: Inputs, edges: Adjacency, shares: torch.Tensor, weight: torch.Tensor
) -> torch.Tensor:
    """Each head's sum of projected rows, side by side."""
    by_head = weight.unflatten(0, (shares.shape[1], -1))
    if given.projects_first(by_head.shape[1]):
        return aggregate(edges, linear(given.sources, weight), shares)
    return linear_by_head(aggregate(edges, given.sources, shares, shared=True, wide=True), by_head)


def _shares(
    how: Attention, given: Inputs, paired: bool, scorers: tuple[torch.Tensor, torch.Tensor]
) -> torch.Tensor:
    if paired:
        sources, destinations = map(linear, (given.sources, given.destinations), scorers)
    else:  # a slice of the rows would have a gradient as large as all of them
        sources, destinations = linear(given.sources, torch.cat(scorers)).chunk(2, 1)
        destinations = destinations[: given.block.num_dst_nodes]
    return dropout(softmax(how.edges, None, sources, destinations, how.negative_slope), how.dropout)


class HeadsLayer(Layer):
    """The options and the steps that GAT and GATv2 share."""

    bias: torch.nn.Parameter | None

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int,
        concat: bool,
        negative_slope: float,
        dropout: float,
        add_self_loops: bool,
    ) -> None:
        super().__init__()
        self.in_channels = as_channels(in_channels)
        self.out_channels = as_int(out_channels, "out_channels", least=1)
        self.heads = as_int(heads, "heads", least=1)
        self.concat, self.dropout = as_flag(concat, "concat"), as_share(dropout, "dropout")
        self.negative_slope = as_number(negative_slope, "negative_slope")
        self.add_self_loops = as_flag(add_self_loops, "add_self_loops")

    def _edges(self, given: Inputs) -> Adjacency:
        lists = given.block
        return with_self_loops(self, lists) if self.add_self_loops else lists.by_position

    def _joined(self, out: torch.Tensor) -> torch.Tensor:
        if not self.concat:
            out = out.unflatten(1, (self.heads, self.out_channels)).mean(1)
        return add_bias(out, self.bias)


class GATConv(HeadsLayer):
    """Sums a node's neighbours with learned weights: graph attention, with PyG's parameter names.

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
        >>> khop.nn.GATConv(8, 4, heads=3)(graph, torch.randn(4, 8)).shape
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
        self._paired = isinstance(in_channels, tuple)
        if self._paired:
            self.lin_src = glorot_linear(self.in_channels[0], heads * out_channels)
            self.lin_dst = glorot_linear(self.in_channels[1], heads * out_channels)
        else:
            self.lin = glorot_linear(self.in_channels[0], heads * out_channels)
        self.att_src, self.att_dst = glorot(1, heads, out_channels), glorot(1, heads, out_channels)
        self.bias = optional_bias(heads * out_channels if concat else out_channels, bias)

    def forward(self, block: Graph | Block, x: LayerInput) -> torch.Tensor:
        """Gives a row for each destination, from `x` of shape [sources, in_channels]."""
        return self._pass(block, x, False)

    def _pass(self, block: Graph | Block, x: LayerInput, then_relu: bool) -> torch.Tensor:
        given = layer_inputs(self, block, x, self.in_channels)
        edges = self._edges(given)
        weight, of_own = (self.lin_src, self.lin_dst) if self._paired else (self.lin, self.lin)
        scorers = scorer(weight.weight, self.att_src), scorer(of_own.weight, self.att_dst)
        how = Attention(edges, self.negative_slope, self.dropout if self.training else 0.0)
        if self._fuses(given, weight.weight):
            rows, own = given.sources, given.destinations
            if type(x) is not tuple:
                rows, own = with_first_rows(rows, edges.num_destinations)
            parts = scorers[0], linear(own, scorers[1]), weight.weight
            if self.concat:
                return fused_attention(
                    how._replace(relu=then_relu), rows, Weights(*parts, self.bias)
                )
            out = fused_attention(how, rows, Weights(*parts, None))
        else:
            given = given._replace(sources=gathered(given.sources))
            shares = _shares(how, given, type(x) is tuple, scorers)
            out = attend(given, edges, shares, weight.weight)
        out = self._joined(out)
        return relu(out) if then_relu else out

    def _fuses(self, given: Inputs, weight: torch.Tensor) -> bool:
        if not engine_multiplies(weight, given.sources, given.destinations):
            return False
        is_thin = given.block.num_edges <= _EDGES_PER_SOURCE * given.block.num_src_nodes
        return is_thin and not given.projects_first(self.out_channels)
