"""The propagation by personalised PageRank of Gasteiger, Bojchevski and Günnemann (2019)."""

import torch

from khop._base.arguments import as_flag, as_int, as_share
from khop._data import gathered
from khop._graph import Block, Graph
from khop.nn._gcn import normalised
from khop.nn._layer import Layer, LayerInput, layer_inputs
from khop.nn._linear import dense, dropout
from khop.ops._autograd import aggregate


class APPNP(Layer):
    """Spreads rows over the graph, each time giving a share back to the first rows.

    It has no parameters, and follows a network that treats each node alone. It takes a whole graph
    or a subgraph, since a sampled block holds only one step. The arguments are PyG's.

    Args:
        K: The number of steps.
        alpha: The share that goes back in each.
        dropout: The chance that an edge is dropped.
        add_self_loops: Give every node exactly one edge from itself.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.nn.APPNP(10, 0.1)(graph, torch.randn(4, 8)).shape
        torch.Size([4, 8])
    """

    def __init__(
        self, K: int, alpha: float, *, dropout: float = 0.0, add_self_loops: bool = True
    ) -> None:
        super().__init__()
        self.K, self.alpha = as_int(K, "K"), as_share(alpha, "alpha")
        self.dropout = as_share(dropout, "dropout")
        self.add_self_loops = as_flag(add_self_loops, "add_self_loops")

    def forward(self, block: Graph | Block, x: LayerInput) -> torch.Tensor:
        """Gives rows of the same shape as `x`, which has one for each node."""
        given = layer_inputs(self, block, x, None)
        if given.block.degrees is not None or type(x) is tuple:
            raise ValueError(
                "APPNP needs a whole graph or a subgraph as its block, and one tensor as x: call "
                "model(graph, x), or sample with subgraph=True"
            )
        out = first = gathered(dense(given.sources))
        edges, weights = normalised(self, given.block, self.add_self_loops, first.dtype)
        weights = weights * (1 - self.alpha)
        for _ in range(self.K):
            kept = dropout(weights, self.dropout if self.training else 0.0)
            out = aggregate(edges, out, kept).add(first, alpha=self.alpha)
        return out
