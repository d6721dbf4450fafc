"""PyG's loaders on khop's engine: the same arguments, defaults and batches."""

from khop.pyg import _extra  # noqa: F401 (first, as the others import torch_geometric)
from khop.pyg._link import LinkNeighborLoader
from khop.pyg._node import NeighborLoader
from khop.pyg._seeded import HGTLoader, ShaDowKHopSampler, ZipLoader
from khop.pyg._subgraphs import (
    ClusterData,
    ClusterLoader,
    GraphSAINTEdgeSampler,
    GraphSAINTNodeSampler,
    GraphSAINTRandomWalkSampler,
)

__all__ = [
    "ClusterData",
    "ClusterLoader",
    "GraphSAINTEdgeSampler",
    "GraphSAINTNodeSampler",
    "GraphSAINTRandomWalkSampler",
    "HGTLoader",
    "LinkNeighborLoader",
    "NeighborLoader",
    "ShaDowKHopSampler",
    "ZipLoader",
]
