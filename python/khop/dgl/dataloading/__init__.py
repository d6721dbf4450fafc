"""Samplers, and the loader that runs them on khop's engine."""

from khop.dgl._errors import absent_from
from khop.dgl.dataloading import negative_sampler
from khop.dgl.dataloading._graphs import GraphDataLoader
from khop.dgl.dataloading._loader import DataLoader
from khop.dgl.dataloading._prediction import as_edge_prediction_sampler
from khop.dgl.dataloading._samplers import (
    BlockSampler,
    MultiLayerFullNeighborSampler,
    NeighborSampler,
    Sampler,
)
from khop.dgl.dataloading._subgraphs import ClusterGCNSampler, ShaDowKHopSampler

MultiLayerNeighborSampler = NeighborSampler

__all__ = [
    "BlockSampler",
    "ClusterGCNSampler",
    "DataLoader",
    "GraphDataLoader",
    "MultiLayerFullNeighborSampler",
    "MultiLayerNeighborSampler",
    "NeighborSampler",
    "Sampler",
    "ShaDowKHopSampler",
    "as_edge_prediction_sampler",
    "negative_sampler",
]
__getattr__ = absent_from("dgl.dataloading")
