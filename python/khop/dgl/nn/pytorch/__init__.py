"""The layers, under the name that many of DGL's programs import them by."""

from khop.dgl._errors import absent_from
from khop.dgl.nn._attention import AGNNConv, GATv2Conv
from khop.dgl.nn._gat import GATConv
from khop.dgl.nn._gin import GINConv
from khop.dgl.nn._gmm import GMMConv
from khop.dgl.nn._graph_conv import GraphConv
from khop.dgl.nn._pooling import AvgPooling, GlobalAttentionPooling, MaxPooling, SumPooling
from khop.dgl.nn._powers import APPNPConv, ChebConv, SGConv, TAGConv
from khop.dgl.nn._relational import HeteroGraphConv, RelGraphConv
from khop.dgl.nn._sage import SAGEConv
from khop.dgl.nn._tables import HeteroEmbedding, WeightBasis
from khop.dgl.nn.pytorch import conv, glob, utils
from khop.dgl.ops import edge_softmax

__all__ = [
    "AGNNConv",
    "APPNPConv",
    "AvgPooling",
    "ChebConv",
    "GATConv",
    "GATv2Conv",
    "GINConv",
    "GMMConv",
    "GlobalAttentionPooling",
    "GraphConv",
    "HeteroEmbedding",
    "HeteroGraphConv",
    "MaxPooling",
    "RelGraphConv",
    "SAGEConv",
    "SGConv",
    "SumPooling",
    "TAGConv",
    "WeightBasis",
    "conv",
    "edge_softmax",
    "glob",
    "utils",
]
__getattr__ = absent_from("dgl.nn.pytorch")
