"""Layers and models. A layer is called as `layer(block, x)`, and a model as `model(batch)`."""

from khop.nn._models import GraphSAGE
from khop.nn._sage import SAGEConv

__all__ = ["GraphSAGE", "SAGEConv"]
