"""The graph transformer layer of Shi et al. (2021)."""

import torch

from khop._base.arguments import as_flag, as_int, as_share
from khop._data import gathered
from khop._graph import Block, Graph
from khop.nn._layer import Channels, Layer, LayerInput, as_channels, layer_inputs
from khop.nn._linear import affine, dropout
from khop.ops._autograd import aggregate, edge_dot, softmax


class TransformerConv(Layer):
    """Scaled dot-product attention over neighbours, with PyG's arguments and parameter names.

    Args:
        in_channels: The width of the rows, or of the sources' and the destinations'.
        out_channels: The width of each head.
        heads: How many attend.
        concat: Put the heads side by side; otherwise take their mean.
        dropout: The chance that an attention weight is dropped.
        root_weight: Add a projection of each node's own row.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.nn.TransformerConv(8, 4, heads=3)(graph, torch.randn(4, 8)).shape
        torch.Size([4, 12])
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        *,
        concat: bool = True,
        dropout: float = 0.0,
        root_weight: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = source, own = as_channels(in_channels)
        self.out_channels = as_int(out_channels, "out_channels", least=1)
        self.heads = as_int(heads, "heads", least=1)
        self.concat, self.dropout = as_flag(concat, "concat"), as_share(dropout, "dropout")
        self.root_weight, width = as_flag(root_weight, "root_weight"), heads * out_channels
        self.lin_key, self.lin_query = torch.nn.Linear(source, width), torch.nn.Linear(own, width)
        self.lin_value = torch.nn.Linear(source, width)
        # Unused without `root_weight`, but PyG's state holds it all the same.
        self.lin_skip = torch.nn.Linear(own, width if concat else out_channels)
        self.lin_skip.requires_grad_(self.root_weight)

    def forward(self, block: Graph | Block, x: LayerInput) -> torch.Tensor:
        """Gives a row for each destination, from `x` of shape [sources, in_channels]."""
        given = layer_inputs(self, block, x, self.in_channels)
        edges, sources, own = given.block.by_position, *map(gathered, given[1:])
        queries = affine(own, self.lin_query) * self.out_channels**-0.5
        shares = softmax(edges, edge_dot(edges, affine(sources, self.lin_key), queries, self.heads))
        shares = dropout(shares, self.dropout if self.training else 0.0)
        out = aggregate(edges, affine(sources, self.lin_value), shares)
        if not self.concat:
            out = out.unflatten(1, (self.heads, self.out_channels)).mean(1)
        return out + affine(own, self.lin_skip) if self.root_weight else out
