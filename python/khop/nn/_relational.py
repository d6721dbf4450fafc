"""Layers for typed graphs."""

from collections.abc import Mapping, Sequence

import torch

from khop._base.arguments import as_choice, as_int, as_list, check_mapping
from khop._graph import Graph, RelationKey, Schema, TypedBlock
from khop.nn._joined import Joined, Unprojected, can_join
from khop.nn._layer import (
    Layer,
    check_module,
    check_parameters,
    glorot,
    layer_inputs,
    optional_bias,
    rows_for,
)
from khop.nn._linear import add_bias, first_rows, linear, linear_by_run
from khop.ops._autograd import aggregate
from khop.ops._checks import as_typed_block, check_rows
from khop.ops._kernels import Source
from khop.ops._relations import CROSS_REDUCERS, across_relations


def typed_inputs(
    layer: Layer, graph: object, x: Mapping[str, Source], relations: Sequence[RelationKey]
) -> TypedBlock:
    name = type(layer).__name__
    block = as_typed_block(graph, name)
    check_mapping(x, f"{name}: x", "node type")
    for t, rows in x.items():
        if t not in block.num_src_nodes:
            raise ValueError(f"{name}: x names {t!r}, which is not one of the graph's node types")
        check_rows(name, f"x[{t!r}]", rows, block, block.num_src_nodes[t], "source nodes")
    for key in relations:
        if key not in block:
            raise ValueError(f"{name}: the graph has no relation {key}")
        for t in (key[0], key[2]):
            if t not in x:
                raise ValueError(f"{name}: x has no rows for node type {t!r}")
    return block


def checked_relations(relations: list[RelationKey]) -> list[RelationKey]:
    Schema.of([], relations)
    if len(set(relations)) < len(relations):
        raise ValueError(f"a relation is named twice in {relations}")
    return relations


class HeteroConv(Layer):
    """Applies one layer per relation, and joins the results by destination type.

    Args:
        layers: A layer for each relation that should count.
        cross: "sum", "mean", "max", "min" or "stack".

    Examples:
        >>> plays = ("user", "plays", "song")
        >>> graph = khop.Graph.from_edges({plays: [[0, 1, 1], [0, 0, 1]]})
        >>> x = {"user": torch.randn(2, 8), "song": torch.randn(2, 8)}
        >>> khop.nn.HeteroConv({plays: khop.nn.SAGEConv(8, 4)})(graph, x)["song"].shape
        torch.Size([2, 4])
    """

    def __init__(self, layers: Mapping[RelationKey, torch.nn.Module], cross: str = "sum") -> None:
        super().__init__()
        check_mapping(layers, "layers", "relation")
        self.relations = sorted(checked_relations(list(layers)))
        for layer in layers.values():
            check_module(layer, "layers")
        self.layers = torch.nn.ModuleList(layers[key] for key in self.relations)
        self.cross = as_choice(cross, "cross", CROSS_REDUCERS)

    def forward(
        self, block: Graph | TypedBlock, x: Mapping[str, Source]
    ) -> dict[str, torch.Tensor]:
        """Gives the destinations' rows from the sources' rows, both as dicts by node type."""
        block = typed_inputs(self, block, x, self.relations)
        results = []
        for key, layer in zip(self.relations, self.layers, strict=True):
            x = {**x, **rows_for(layer, {t: x[t] for t in key[::2]})}  # gathered once for all
            rows = x[key[0]] if key[0] == key[2] else (x[key[0]], x[key[2]])
            results.append((key, layer(block[key], rows)))
        return across_relations(results, self.cross)


class RGCNConv(Layer):
    """The relational convolution of Schlichtkrull et al. (2018), with PyG's parameter names.

    A node gets root(own row) plus, for each relation, its neighbours' mean through weight[r].

    Args:
        in_channels: The width of every node type's rows.
        out_channels: The width of the result.
        relations: In the order of their weights.
        num_bases: Makes each relation's weight a mix of this many shared ones.

    Examples:
        >>> plays = ("user", "plays", "song")
        >>> graph = khop.Graph.from_edges({plays: [[0, 1, 1], [0, 0, 1]]})
        >>> x = {"user": torch.randn(2, 8), "song": torch.randn(2, 8)}
        >>> khop.nn.RGCNConv(8, 4, [plays])(graph, x)["song"].shape
        torch.Size([2, 4])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        relations: Sequence[RelationKey],
        *,
        num_bases: int | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = as_int(in_channels, "in_channels", least=1)
        self.out_channels = as_int(out_channels, "out_channels", least=1)
        self.relations = relations = checked_relations(as_list(relations, "relations", "triples"))
        count = len(relations) if num_bases is None else as_int(num_bases, "num_bases", least=1)
        self.weight = glorot(count, in_channels, out_channels)
        self.comp = None if num_bases is None else glorot(len(relations), count)
        self.root = glorot(in_channels, out_channels)
        self.bias = optional_bias(out_channels, bias)

    def forward(
        self, block: Graph | TypedBlock, x: Mapping[str, Source]
    ) -> dict[str, torch.Tensor]:
        """Gives the destinations' rows from the sources' rows, both as dicts by node type."""
        block = typed_inputs(self, block, x, self.relations)
        for t, rows in x.items():
            if rows.shape[1:] != (self.in_channels,) and not isinstance(x, Unprojected):
                shapes = f"{list(rows.shape)} instead of [n, {self.in_channels}]"
                raise ValueError(f"RGCNConv: x[{t!r}] has shape {shapes}")
        weights = self.weight if self.comp is None else torch.tensordot(self.comp, self.weight, 1)
        if can_join(x) and self.relations:
            check_parameters(self, block)
            joined = Joined(block, self.relations, x)
            means = aggregate(joined.lists, joined.sources, mean=True, wide=True)
            messages = linear_by_run(means, joined.counts, joined.adapted(weights.mT).unsqueeze(1))
            return joined.output(messages, self.root.t(), self.bias)
        out = {
            t: add_bias(linear(first_rows(rows, block.num_dst_nodes[t]), self.root.t()), self.bias)
            for t, rows in x.items()
        }
        for key, weight in zip(self.relations, weights, strict=True):
            pair = (x[key[0]], x[key[2]])
            given = layer_inputs(self, block[key], pair, (self.in_channels, self.in_channels))
            edges = given.block.adjacency
            if given.projects_first(self.out_channels):
                message = aggregate(edges, linear(given.sources, weight.t()), mean=True)
            else:
                message = linear(aggregate(edges, given.sources, mean=True, wide=True), weight.t())
            out[key[2]] = out[key[2]] + message
        return out
