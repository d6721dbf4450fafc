"""The layers that pass messages."""

from khop.dgl._errors import absent_from
from khop.dgl.nn._attention import AGNNConv, GATv2Conv
from khop.dgl.nn._gat import GATConv
from khop.dgl.nn._gin import GINConv
from khop.dgl.nn._gmm import GMMConv
from khop.dgl.nn._graph_conv import GraphConv
from khop.dgl.nn._powers import APPNPConv, ChebConv, SGConv, TAGConv
from khop.dgl.nn._relational import RelGraphConv
from khop.dgl.nn._sage import SAGEConv

__all__ = [
    "AGNNConv",
    "APPNPConv",
    "ChebConv",
    "GATConv",
    "GATv2Conv",
    "GINConv",
    "GMMConv",
    "GraphConv",
    "RelGraphConv",
    "SAGEConv",
    "SGConv",
    "TAGConv",
]
__getattr__ = absent_from("dgl.nn.pytorch.conv")
