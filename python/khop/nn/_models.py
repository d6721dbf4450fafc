"""The standard models: layers with ReLU and dropout between them."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import torch

from khop._base.arguments import as_int, as_number
from khop._graph import Block, Graph, RelationKey, TypedBlock, structure_of
from khop.nn._embedding import TypedInputs
from khop.nn._gat import GATConv
from khop.nn._gcn import GCNConv
from khop.nn._gmm import MoNetLayer
from khop.nn._joined import can_join
from khop.nn._layer import Layer, is_private, rows_for
from khop.nn._linear import dropout as drop_rows
from khop.nn._memory import whole_graph_floats
from khop.nn._relational import RGCNConv
from khop.nn._rgat import RGATLayer
from khop.nn._sage import SAGEConv
from khop.nn._stack import Activations, NodeIds, Stack, each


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
        drops = self.training and self.dropout > 0
        if not last and not drops and type(conv) in (SAGEConv, GATConv) and is_private(conv):
            return cast(torch.Tensor, cast(Any, conv)._pass(block, x, then_relu=True))  # noqa: SLF001
        x = conv(block, rows_for(conv, x))
        return x if last else each(partial(self._drop, after_relu=True), x)

    def _step_bytes(self, depth: int, nodes: int, edges: int) -> float:
        conv = self.convs[depth]
        floats = whole_graph_floats(conv, nodes, edges) if is_private(conv) else math.inf
        return floats * max(next(conv.parameters()).itemsize, 4)

    def _drop(self, x: torch.Tensor, after_relu: bool = False) -> torch.Tensor:
        return drop_rows(x, self.dropout if self.training else 0.0, after_relu)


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
    """`SAGEConv` layers with a ReLU between them: the usual first model for a large graph.

    Call it as `model(batch)` for a row for each seed, or as `model(graph, x)` for every node.

    Args:
        in_channels: The width of the column "x".
        hidden_channels: The width between layers.
        out_channels: The width of the result, such as the number of classes.
        num_layers: One for each of the loader's fan-outs.
        dropout: The share of hidden values to drop in training.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.nn.GraphSAGE(8, 16, 2)(graph, torch.randn(4, 8)).shape
        torch.Size([4, 2])
    """

    _layer = SAGEConv


class GCN(_PlainModel):
    """A graph convolutional network: `GCNConv` layers with a ReLU between them.

    Call it as `model(batch)` for a row for each seed, or as `model(graph, x)` for every node.

    Args:
        in_channels: The width of the column "x".
        hidden_channels: The width between layers.
        out_channels: The width of the result, such as the number of classes.
        num_layers: One for each of the loader's fan-outs.
        dropout: The share of hidden values to drop in training.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.nn.GCN(8, 16, 2)(graph, torch.randn(4, 8)).shape
        torch.Size([4, 2])
    """

    _layer = GCNConv


class MoNet(_Model):
    """`GMMConv` layers with self-loops, whose coordinates are learned from both ends' degrees.

    Call it as `model(batch)` for a row for each seed, or as `model(graph, x)` for every node.

    Args:
        in_channels: The width of the column "x".
        hidden_channels: The width between layers.
        out_channels: The width of the result, such as the number of classes.
        num_layers: One for each of the loader's fan-outs.
        kernel_size: How many Gaussians a layer has.
        dropout: The share of hidden values to drop in training.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.nn.MoNet(8, 16, 2)(graph, torch.randn(4, 8)).shape
        torch.Size([4, 2])
    """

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
    """A graph attention network: `GATConv` layers with a ReLU between them.

    Call it as `model(batch)` for a row for each seed, or as `model(graph, x)` for every node.

    Args:
        in_channels: The width of the column "x".
        hidden_channels: The width between layers, over all heads.
        out_channels: The width of the result, such as the number of classes.
        num_layers: One for each of the loader's fan-outs.
        heads: How many attend. The last layer has one.
        dropout: The share of hidden values to drop in training, and of attention weights.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.nn.GAT(8, 16, 2, heads=4)(graph, torch.randn(4, 8)).shape
        torch.Size([4, 2])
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
        self._relations, self._hidden = len(relations), hidden
        self.inputs = TypedInputs(inputs, cast(Mapping[str, int], graph.num_nodes), hidden)

    def _encode(self, x: Activations, n_id: NodeIds) -> Activations:
        return each(self._drop, self.inputs(rows_for(self.inputs, x) or {}, n_id))

    def _encode_for_batch(self, x: Activations, n_id: NodeIds) -> Activations:
        """Leaves the projections to the first layer, where no one could tell and it costs less."""
        first, drops = self.convs[0], self.training and self.dropout > 0
        joins = type(first) is RGCNConv or (type(first) is RGATLayer and first.joins())
        unseen = joins and is_private(first) and is_private(self.inputs) and not drops
        if unseen and isinstance(x, Mapping) and can_join(x):
            lazy = self.inputs.unprojected(x)
            # Each relation's weight is projected in place of the rows, and may meet wider ones.
            if lazy and lazy.columns <= 2 * self._hidden:
                rows = sum(part.shape[0] for part in lazy.values())
                return lazy if self._relations * self._hidden < rows else self._encode(x, n_id)
        return self._encode(x, n_id)


class RGCN(_TypedModel):
    """A model for typed graphs: `RGCNConv` layers with a ReLU between them.

    It returns a dict by node type. Node types without features get learned embeddings, whose
    gradients are sparse: train them with `khop.nn.Adam`.

    Args:
        in_channels: The width of "x" for each node type that has it.
        hidden_channels: The width between layers, to which the features are first projected.
        out_channels: The width of the result.
        num_layers: One for each of the loader's fan-outs.
        graph: It gives the relations, and the number of nodes of each type.
        num_bases: Makes each relation's weight a mix of this many shared ones.
        dropout: The share of hidden values to drop in training.

    Examples:
        >>> plays = ("user", "plays", "song")
        >>> graph = khop.Graph.from_edges({plays: [[0, 1, 1], [0, 0, 1]]})
        >>> data = khop.Dataset(graph, {"user": {"x": torch.randn(2, 8)}})
        >>> model = khop.nn.RGCN({"user": 8}, 16, 3, num_layers=1, graph=graph)
        >>> model(next(iter(khop.NodeLoader(data, {"song": [0]}, [5], batch_size=1))))["song"].shape
        torch.Size([1, 3])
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


class RGAT(_TypedModel):
    """A model for typed graphs: attention within each relation, beside each node's own row.

    It returns a dict by node type. Node types without features get learned embeddings, whose
    gradients are sparse: train them with `khop.nn.Adam`.

    Args:
        in_channels: The width of "x" for each node type that has it.
        hidden_channels: The width between layers, to which the features are first projected.
        out_channels: The width of the result.
        num_layers: One for each of the loader's fan-outs.
        graph: It gives the relations, and the number of nodes of each type.
        heads: How many attend. The last layer has one.
        dropout: The share of hidden values to drop in training.

    Examples:
        >>> plays = ("user", "plays", "song")
        >>> graph = khop.Graph.from_edges({plays: [[0, 1, 1], [0, 0, 1]]})
        >>> data = khop.Dataset(graph, {"user": {"x": torch.randn(2, 8)}})
        >>> model = khop.nn.RGAT({"user": 8}, 16, 3, num_layers=1, graph=graph)
        >>> model(next(iter(khop.NodeLoader(data, {"song": [0]}, [5], batch_size=1))))["song"].shape
        torch.Size([1, 3])
    """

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
            return RGATLayer(before, *_head_shape(after, heads, last), relations)

        channels = (in_channels, hidden_channels, out_channels)
        super().__init__(make, graph, channels, num_layers, dropout)
