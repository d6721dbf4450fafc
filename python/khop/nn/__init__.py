"""Layers and models. A layer is called as `layer(block, x)`, and a model as `model(batch)`.

Beside the public names, `_stack` offers inference and training a model's stages, and the layers'
files offer their arithmetic to `khop.dgl`.
"""

from khop.nn._appnp import APPNP
from khop.nn._embedding import Adam
from khop.nn._gat import GATConv
from khop.nn._gatv2 import GATv2Conv
from khop.nn._gcn import GCNConv
from khop.nn._gin import GINConv
from khop.nn._gmm import GMMConv
from khop.nn._hgt import HGTConv
from khop.nn._layer import Layer
from khop.nn._models import GAT, GCN, RGAT, RGCN, GraphSAGE, MoNet
from khop.nn._node2vec import Node2Vec
from khop.nn._readout import readout
from khop.nn._relational import HeteroConv, RGCNConv
from khop.nn._sage import SAGEConv
from khop.nn._sharded import ShardedEmbedding
from khop.nn._stack import Sequential
from khop.nn._transformer import TransformerConv

__all__ = [
    "APPNP",
    "GAT",
    "GCN",
    "RGAT",
    "RGCN",
    "Adam",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GMMConv",
    "GraphSAGE",
    "HGTConv",
    "HeteroConv",
    "Layer",
    "MoNet",
    "Node2Vec",
    "RGCNConv",
    "SAGEConv",
    "Sequential",
    "ShardedEmbedding",
    "TransformerConv",
    "readout",
]
