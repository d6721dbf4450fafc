"""The graph isomorphism layer of Xu et al. (2019)."""

import torch

from khop._base.arguments import as_flag, as_number
from khop._data import gathered
from khop._graph import Block, Graph
from khop.nn._layer import Layer, LayerInput, check_module, layer_inputs
from khop.nn._linear import dense
from khop.ops._autograd import aggregate


class GINConv(Layer):
    """`nn((1 + eps) * own row + the neighbours' sum)`, with PyG's arguments and parameter names.

    It tells graphs apart by their structure as well as any layer that passes messages can. Its sum
    is not scaled up for a sample, so train it on whole graphs, or with every neighbour.

    Args:
        nn: A module that treats each row alone, usually two linear layers with a ReLU between.
        eps: How much more a node's own row counts.
        train_eps: Learn `eps`.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.nn.GINConv(torch.nn.Linear(8, 4))(graph, torch.randn(4, 8)).shape
        torch.Size([4, 4])
    """

    def __init__(self, nn: torch.nn.Module, eps: float = 0.0, train_eps: bool = False) -> None:
        super().__init__()
        check_module(nn, "nn")
        self.nn, value = nn, torch.tensor([as_number(eps, "eps")])
        if as_flag(train_eps, "train_eps"):
            self.eps = torch.nn.Parameter(value)
        else:
            self.register_buffer("eps", value)

    def forward(self, block: Graph | Block, x: LayerInput) -> torch.Tensor:
        """Gives a row for each destination, from `x` of shape [sources, in_channels]."""
        given = layer_inputs(self, block, x, None)
        sums = aggregate(given.block.adjacency, dense(given.sources))
        own = gathered(dense(given.destinations))
        out: torch.Tensor = self.nn(sums + ((1 + self.eps) * own).to(sums.dtype))
        return out
