"""The standard models: layers with ReLU and dropout between them."""

import itertools
from collections.abc import Callable, Mapping
from typing import cast

import torch
import torch.nn.functional as F

from khop._base.arguments import as_int, as_number
from khop._graph import Block, Graph, RelationKey, TypedBlock, structure_of
from khop.nn._embedding import TypedInputs
from khop.nn._gat import GATConv
from khop.nn._gcn import GCNConv
from khop.nn._gmm import MoNetLayer
from khop.nn._layer import Layer, is_private, rows_for
from khop.nn._linear import first_rows, linear, relu
from khop.nn._relational import HeteroConv, RGCNConv
from khop.nn._sage import SAGEConv
from khop.nn._stack import Activations, NodeIds, Stack, each
from khop.ops._kernels import Source


class _Model(Stack):
    def __init__(
        self,
        make: Callable[[int, int, bool], Layer],
        channels: tuple[int, int, int],
        num_layers: int,
        dropout: float,
    ) -> None:
        """`make` takes a layer's widths, and whether it is the last."""
        super().__init__()
        self._depth = as_int(num_layers, "num_layers", least=1)
        as_int(channels[1], "hidden_channels", least=1)
        as_int(channels[2], "out_channels", least=1)
        if not 0 <= (dropout := as_number(dropout, "dropout")) < 1:
            raise ValueError(f"dropout is {dropout}, but must be at least 0 and below 1")
        self.dropout = dropout
        widths = itertools.pairwise([channels[0], *[channels[1]] * (num_layers - 1), channels[2]])
        self.convs = torch.nn.ModuleList(
            make(*pair, depth == num_layers - 1) for depth, pair in enumerate(widths)
        )

    def _step(self, depth: int, block: Block | TypedBlock, x: Activations) -> Activations:
        conv, last = self.convs[depth], depth == self._depth - 1
        if not last and type(conv) is SAGEConv and is_private(conv):
            x = conv(block, x, _relu=True)
        else:
            x = conv(block, rows_for(conv, x))
            x = x if last else each(relu, x)
        return x if last else each(self._drop, x)

    def _drop(self, x: torch.Tensor) -> torch.Tensor:
        return F.dropout(x, self.dropout, self.training)


class _PlainModel(_Model):
    _layer: Callable[[int, int], Layer]

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 3,
        *,
        dropout: float = 0.0,
    ) -> None:
        channels = (in_channels, hidden_channels, out_channels)
        super().__init__(lambda a, b, _: self._layer(a, b), channels, num_layers, dropout)


class GraphSAGE(_PlainModel):
    """`SAGEConv` layers."""

    _layer = SAGEConv


class GCN(_PlainModel):
    """`GCNConv` layers."""

    _layer = GCNConv


class MoNet(_Model):
    """`GMMConv` layers with self-loops, whose coordinates are learned from both ends' degrees."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 3,
        *,
        kernel_size: int = 3,
        dropout: float = 0.0,
    ) -> None:
        channels = (in_channels, hidden_channels, out_channels)
        super().__init__(
            lambda a, b, _: MoNetLayer(a, b, kernel_size), channels, num_layers, dropout
        )


def _head_shape(width: int, heads: int, last: bool) -> tuple[int, int]:
    if not last and width % as_int(heads, "heads", least=1):
        raise ValueError(f"hidden_channels is {width}, which {heads} heads cannot share equally")
    return (width, 1) if last else (width // heads, heads)


class GAT(_Model):
    """`GATConv` layers. `hidden_channels` is the total over heads; the last layer has one head.

    `dropout` also applies to the attention weights.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 3,
        *,
        heads: int = 1,
        dropout: float = 0.0,
    ) -> None:
        def make(before: int, after: int, last: bool) -> Layer:
            return GATConv(before, *_head_shape(after, heads, last), dropout=dropout)

        super().__init__(make, (in_channels, hidden_channels, out_channels), num_layers, dropout)


class _TypedModel(_Model):
    _encodes = True

    def __init__(
        self,
        make: Callable[[int, int, bool, list[RelationKey]], Layer],
        graph: Graph,
        channels: tuple[Mapping[str, int], int, int],
        num_layers: int,
        dropout: float,
    ) -> None:
        relations = graph.relations if structure_of(graph).schema.typed else None
        inputs, hidden, out = channels
        if relations is None or not isinstance(inputs, Mapping):
            raise TypeError(
                f"{type(self).__name__} needs a typed graph, and in_channels by node type"
            )
        super().__init__(
            lambda a, b, last: make(a, b, last, relations),
            (hidden, hidden, out),
            num_layers,
            dropout,
        )
        self.inputs = TypedInputs(inputs, cast(Mapping[str, int], graph.num_nodes), hidden)

    def _encode(self, x: Activations, n_id: NodeIds) -> Activations:
        return each(self._drop, self.inputs(rows_for(self.inputs, x) or {}, n_id))


class RGCN(_TypedModel):
    """`RGCNConv` layers on a typed graph. It returns a dict by node type.

    The node types in `in_channels` are first projected to `hidden_channels`. The others get learned
    embeddings, whose gradients are sparse: train them with `khop.nn.Adam`.
    """

    def __init__(
        self,
        in_channels: Mapping[str, int],
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 3,
        *,
        graph: Graph,
        num_bases: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        def make(before: int, after: int, _: bool, relations: list[RelationKey]) -> Layer:
            return RGCNConv(before, after, relations, num_bases=num_bases)

        channels = (in_channels, hidden_channels, out_channels)
        super().__init__(make, graph, channels, num_layers, dropout)


class _RGATLayer(Layer):
    """Attention within each relation, summed, plus the node's own row."""

    def __init__(self, before: int, width: int, heads: int, relations: list[RelationKey]) -> None:
        super().__init__()
        self.attention = HeteroConv(
            {
                key: GATConv(before, width, heads, add_self_loops=False, bias=False)
                for key in relations
            }
        )
        self.root = torch.nn.Linear(before, width * heads)

    def forward(self, block: TypedBlock, x: Mapping[str, Source]) -> dict[str, torch.Tensor]:
        messages = self.attention(block, rows_for(self.attention, x))
        own = {t: first_rows(rows, block.num_dst_nodes[t]) for t, rows in x.items()}
        return {
            t: linear(own[t], self.root.weight) + self.root.bias + messages.get(t, 0) for t in own
        }


class RGAT(_TypedModel):
    """A `GATConv` for each relation, beside each node's own row. Used like `RGCN`."""

    def __init__(
        self,
        in_channels: Mapping[str, int],
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 3,
        *,
        graph: Graph,
        heads: int = 1,
        dropout: float = 0.0,
    ) -> None:
        def make(before: int, after: int, last: bool, relations: list[RelationKey]) -> Layer:
            return _RGATLayer(before, *_head_shape(after, heads, last), relations)

        channels = (in_channels, hidden_channels, out_channels)
        super().__init__(make, graph, channels, num_layers, dropout)
