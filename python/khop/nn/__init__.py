"""Layers and models. A layer is called as `layer(block, x)`, and a model as `model(batch)`.

Beside the public names, `_stack` offers inference and training a model's stages, and the layers'
files offer their arithmetic to `khop.dgl`.
"""

from khop.nn._embedding import Adam
from khop.nn._gat import GATConv
from khop.nn._gcn import GCNConv
from khop.nn._gmm import GMMConv
from khop.nn._layer import Layer
from khop.nn._models import GAT, GCN, RGAT, RGCN, GraphSAGE, MoNet
from khop.nn._relational import HeteroConv, RGCNConv
from khop.nn._sage import SAGEConv
from khop.nn._stack import Sequential

__all__ = [
    "GAT",
    "GCN",
    "RGAT",
    "RGCN",
    "Adam",
    "GATConv",
    "GCNConv",
    "GMMConv",
    "GraphSAGE",
    "HeteroConv",
    "Layer",
    "MoNet",
    "RGCNConv",
    "SAGEConv",
    "Sequential",
]
