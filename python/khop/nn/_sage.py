"""GraphSAGE's layer (Hamilton, Ying and Leskovec, 2017)."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F

from khop._base.arguments import as_choice, as_flag, as_int
from khop._base.engine import C, context, empty
from khop._data import gathered
from khop._graph import Adjacency, Block, Graph
from khop.nn._layer import Channels, Inputs, Layer, LayerInput, as_channels, layer_inputs
from khop.nn._linear import add_bias, compute_dtype, engine_multiplies, linear
from khop.ops import _kernels
from khop.ops._autograd import Gradients, Saved, aggregate, extremum, send
from khop.ops._kernels import Source

# cuBLAS's fast kernels, and khop's 16-byte loads, need rows that start at multiples of 16 bytes.
_TENSOR_CORE_COLUMNS = 8
_LINE_COLUMNS = 32  # of bfloat16, which the CPU's products take a cache line at a time


class _OwnAndNeighbours(torch.autograd.Function):
    """[own row | aggregate of neighbours | 1], so that one product does the layer's work.

    It is `columns` wide. Ones fill the rest, and meet zeros in the weight.
    """

    @staticmethod
    def forward(
        ctx: Saved, adjacency: Adjacency, x: Source, mean: bool, columns: int, dtype: torch.dtype
    ) -> torch.Tensor:
        width = x.shape[1]
        ctx.adjacency, ctx.mean, ctx.width = adjacency, mean, width
        out = empty(adjacency.num_destinations, columns, dtype, x.device)
        _kernels.copy_into(out[:, :width], x)
        _kernels.aggregate_into(out[:, width : 2 * width], adjacency, x, mean=mean)
        out[:, 2 * width :] = 1
        return out

    @staticmethod
    def backward(ctx: Saved, grad: torch.Tensor) -> Gradients:
        width = ctx.width
        grad_x = send(ctx.adjacency, grad[:, width : 2 * width], None, ctx.mean, True, width)
        grad_x[: len(grad)] += grad[:, :width]
        return None, grad_x, None, None, None


def _whole_graph_in_place(
    edges: Adjacency,
    x: torch.Tensor,
    mean: bool,
    of_neighbours: torch.Tensor,
    of_own: torch.Tensor,
    bias: torch.Tensor | None,
    relu: bool,
) -> torch.Tensor:
    """Without gradients. It aggregates the narrower rows into the result, and finishes there."""
    x, narrows = _kernels.row_major(x), len(of_own) < x.shape[1]
    if narrows:
        out = aggregate(edges, linear(x, of_neighbours), mean=mean)
        parts, weight = [x], of_own
    else:
        out = empty(edges.num_destinations, len(of_own), x.dtype, x.device)
        sums = _kernels.aggregate_into(out[:, : x.shape[1]], edges, x, mean=mean)
        parts, weight = [x, sums], torch.cat([of_own, of_neighbours], dim=1)
    finish = C.Finish(None if bias is None else bias.contiguous().unsqueeze(0), narrows, relu)
    C.multiply(context(), parts, weight.t().contiguous(), finish, out)
    return out


def _runs_in_place(given: Inputs, weight: torch.Tensor) -> bool:
    is_plain = engine_multiplies(weight, given.sources) and not torch.is_grad_enabled()
    return is_plain and given.block.adjacency.is_lasting


def _joined_dtype(given: torch.dtype, weight: torch.Tensor) -> torch.dtype:
    """The product's own where the engine can write it. Otherwise 16-bit features are widened."""
    wanted = compute_dtype(weight)
    rounds = weight.is_cpu and (given, wanted) == (torch.float32, torch.bfloat16)
    return wanted if rounds or wanted == given else _kernels.sum_dtype(given)


def sage(
    given: Inputs,
    paired: bool,
    aggr: str,
    of_neighbours: torch.Tensor,
    of_own: torch.Tensor,
    bias: torch.Tensor | None,
    relu: bool = False,
) -> torch.Tensor:
    """Unless `paired`, the destinations' rows are the first of the sources'."""
    edges, mean, width = given.block.adjacency, aggr == "mean", len(of_own)
    if aggr == "max":
        largest = extremum(edges, gathered(given.sources).to_dense(), None, "mul", True)
        out = linear(largest, of_neighbours)
    elif not paired and _runs_in_place(given, of_own):
        x = gathered(given.sources)
        return _whole_graph_in_place(edges, x, mean, of_neighbours, of_own, bias, relu)
    elif given.projects_first(width):
        out = aggregate(edges, linear(given.sources, of_neighbours), mean=mean)
    elif paired or torch.compiler.is_compiling():
        out = linear(aggregate(edges, given.sources, mean=mean, wide=True), of_neighbours)
    else:
        last = of_own.new_zeros(width) if bias is None else bias
        weight = torch.cat([of_own, of_neighbours, last.unsqueeze(1)], dim=1)
        dtype = _joined_dtype(given.sources.dtype, weight)
        if weight.is_cuda or dtype == torch.bfloat16:
            step = _TENSOR_CORE_COLUMNS if weight.is_cuda else _LINE_COLUMNS
            weight = F.pad(weight, (0, -weight.shape[1] % step))
        joined = _OwnAndNeighbours.apply(edges, given.sources, mean, weight.shape[1], dtype)
        return linear(joined, weight, relu)
    out = add_bias(out + linear(given.destinations, of_own), bias)
    return out.relu() if relu else out


_Forward = Callable[["SAGEConv", Graph | Block, LayerInput], torch.Tensor]


def _accepting_relu(forward: _Forward) -> _Forward:
    """A released caller may pass `_relu=True`, which is no part of the documented signature."""

    @functools.wraps(forward)
    def accepting(
        self: "SAGEConv", block: Graph | Block, x: LayerInput, *, _relu: bool = False
    ) -> torch.Tensor:
        return self._pass(block, x, True) if _relu else forward(self, block, x)

    return accepting


class SAGEConv(Layer):
    """GraphSAGE's layer: one projection of a node's own row, plus one of its neighbours' mean.

    They are `lin_r` and `lin_l`, as in PyG.

    Args:
        in_channels: The width of the rows, or of the sources' and the destinations'.
        out_channels: The width of the result.
        aggr: How the neighbours' rows are joined: "mean", "sum" or "max".
        bias: Add a learned vector to the result.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.nn.SAGEConv(8, 4)(graph, torch.randn(4, 8)).shape
        torch.Size([4, 4])
    """

    def __init__(
        self, in_channels: Channels, out_channels: int, *, aggr: str = "mean", bias: bool = True
    ) -> None:
        super().__init__()
        self.in_channels = as_channels(in_channels)
        self.out_channels = as_int(out_channels, "out_channels", least=1)
        self.aggr = as_choice(aggr, "aggr", ("mean", "sum", "max"))
        self.lin_l = torch.nn.Linear(self.in_channels[0], out_channels, bias=as_flag(bias, "bias"))
        self.lin_r = torch.nn.Linear(self.in_channels[1], out_channels, bias=False)

    @_accepting_relu
    def forward(self, block: Graph | Block, x: LayerInput) -> torch.Tensor:
        """Gives a row for each destination, from `x` of shape [sources, in_channels]."""
        return self._pass(block, x, then_relu=False)

    def _pass(self, block: Graph | Block, x: LayerInput, then_relu: bool) -> torch.Tensor:
        given = layer_inputs(self, block, x, self.in_channels, sums=True)
        weights = self.lin_l.weight, self.lin_r.weight, self.lin_l.bias
        return sage(given, type(x) is tuple, self.aggr, *weights, then_relu)
