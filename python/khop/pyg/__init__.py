"""PyG's neighbour loaders on khop's engine: the same arguments, defaults and batches."""

from khop.pyg import _extra  # noqa: F401 (first, as the others import torch_geometric)
from khop.pyg._link import LinkNeighborLoader
from khop.pyg._node import NeighborLoader

__all__ = ["LinkNeighborLoader", "NeighborLoader"]
