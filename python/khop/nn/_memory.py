"""How much memory khop's layers take on a whole graph, without gradients."""

import math

import torch

from khop.nn._gat import GATConv
from khop.nn._gcn import GCNConv
from khop.nn._linear import engine_multiplies
from khop.nn._sage import SAGEConv

_PER_NODE = 24  # degrees, scales, offsets and the order of communities


def whole_graph_floats(layer: torch.nn.Module, nodes: int, edges: int) -> float:
    """A bound on the numbers held at once beside the input, with the result and its ReLU.

    It is infinite for a layer of which nothing is known.
    """
    if type(layer) is SAGEConv and layer.aggr != "max":
        before, after = layer.in_channels[0], layer.out_channels
        per_node, per_edge = after * (1 + (after < before)), 0
        if not engine_multiplies(layer.lin_r.weight):
            per_node = 3 * max(before, after) + after
    elif type(layer) is GCNConv:
        per_node, per_edge = max(layer.in_channels, layer.out_channels) + layer.out_channels, 2
    elif type(layer) is GATConv:
        after = layer.heads * layer.out_channels
        per_node = max(layer.heads * layer.in_channels[0], after) + after + 2 * layer.heads
        per_edge = 1 + layer.heads
    else:
        return math.inf
    return nodes * (per_node + per_edge + _PER_NODE) + edges * per_edge
