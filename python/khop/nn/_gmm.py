"""The Gaussian mixture layer of MoNet (Monti et al., 2017)."""

import torch

from khop._base.arguments import as_choice, as_flag, as_int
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
from khop.nn._linear import add_bias, linear
from khop.ops._autograd import aggregate
from khop.ops._checks import check_operand
from khop.ops._kernels import combine_ends, sum_dtype


def _degree_coordinates(edges: Adjacency, degrees: torch.Tensor) -> torch.Tensor:
    """Both ends' degrees to the power -1/2, for each position."""
    norms = degrees.clamp(min=1).rsqrt().unsqueeze(1)
    zeros = torch.zeros_like(norms)
    own = torch.cat([zeros, norms], 1)[: edges.num_destinations]
    return combine_ends(edges, torch.cat([norms, zeros], 1), own, "add")


def mixture(
    given: Inputs, edges: Adjacency, weights: torch.Tensor, matrices: torch.Tensor, mean: bool
) -> torch.Tensor:
    """The sum over kernels k of matrices[k] times the neighbours' rows, scaled by weights[e, k]."""
    by_kernel = matrices.unflatten(0, (weights.shape[1], -1))
    if given.projects_first(by_kernel.shape[1]):
        out = aggregate(edges, linear(given.sources, matrices), weights, mean)
        return torch.sum(out.unflatten(1, by_kernel.shape[:2]), 1)
    sums = aggregate(edges, given.sources, weights, mean, shared=True, wide=True)
    return linear(sums, by_kernel.transpose(0, 1).flatten(1))


class GMMConv(Layer):
    """Weighs each edge by Gaussians of its coordinates. Parameters have PyG's names.

    Args:
        in_channels: The width of the rows, or of the sources' and the destinations'.
        out_channels: The width of the result.
        dim: How many coordinates an edge has.
        kernel_size: How many Gaussians there are.
        aggr: How messages are joined: "mean" or "sum".
        root_weight: Add a projection of each node's own row.
        bias: Add a learned vector to the result.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.nn.GMMConv(8, 4)(graph, torch.randn(4, 8)).shape
        torch.Size([4, 4])
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        dim: int = 2,
        kernel_size: int = 3,
        *,
        aggr: str = "mean",
        root_weight: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = as_channels(in_channels)
        self.out_channels = as_int(out_channels, "out_channels", least=1)
        self.dim = as_int(dim, "dim", least=1)
        self.kernel_size = as_int(kernel_size, "kernel_size", least=1)
        self.aggr = as_choice(aggr, "aggr", ("mean", "sum"))
        self.g = glorot(self.in_channels[0], kernel_size * out_channels)
        # Wide and centred, so that every edge starts with a weight and a gradient.
        self.mu = torch.nn.Parameter(0.1 * torch.randn(kernel_size, dim))
        self.sigma = torch.nn.Parameter(torch.ones(kernel_size, dim))
        root_weight = as_flag(root_weight, "root_weight")
        self.root = glorot_linear(self.in_channels[1], out_channels) if root_weight else None
        self.bias = optional_bias(out_channels, bias)

    def forward(
        self, block: Graph | Block, x: LayerInput, pseudo: torch.Tensor | None = None
    ) -> torch.Tensor:
        """`pseudo` is [edges, dim]. Default: both ends' eligible degrees to the power -1/2."""
        given = layer_inputs(self, block, x, self.in_channels)
        if pseudo is None:
            if self.dim != 2 or not given.block.same_type:
                raise ValueError("GMMConv: default coordinates need dim=2 and one node type")
            edges, degrees = given.block.by_position, given.block.eligible_degrees(False)
            return self._pass(
                given, edges, _degree_coordinates(edges, degrees.to(sum_dtype(self.g.dtype)))
            )
        check_operand("GMMConv", "pseudo", pseudo, given.block, "edge")
        if pseudo.shape[1:] != (self.dim,):
            raise ValueError(
                f"GMMConv: pseudo has shape {list(pseudo.shape)}, but dim is {self.dim}"
            )
        return self._pass(given, given.block.adjacency, pseudo)

    def _pass(self, given: Inputs, edges: Adjacency, pseudo: torch.Tensor) -> torch.Tensor:
        distances = (pseudo.unsqueeze(1) - self.mu).square() / (1e-15 + self.sigma.square())
        weights = (-0.5 * distances.sum(2)).exp()
        out = mixture(given, edges, weights, self.g.t(), self.aggr == "mean")
        if self.root is not None:
            out = out + linear(given.destinations, self.root.weight)
        return add_bias(out, self.bias)


class MoNetLayer(GMMConv):
    """As in the paper's citation experiments: self-loops, and learned degree coordinates."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__(in_channels, out_channels, 2, kernel_size, root_weight=False)
        self.coordinates = torch.nn.Linear(2, 2)

    def forward(
        self, block: Graph | Block, x: LayerInput, pseudo: torch.Tensor | None = None
    ) -> torch.Tensor:
        given = layer_inputs(self, block, x, self.in_channels)
        edges = with_self_loops(self, given.block)
        degrees = given.block.eligible_degrees(without_loops=True) + 1
        pseudo = _degree_coordinates(edges, degrees.to(sum_dtype(self.g.dtype))).to(self.g.dtype)
        return self._pass(given, edges, self.coordinates(pseudo).tanh())
