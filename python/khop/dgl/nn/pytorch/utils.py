"""Modules that other layers are built from."""

from khop.dgl._errors import absent_from
from khop.dgl.nn._tables import WeightBasis

__all__ = ["WeightBasis"]
__getattr__ = absent_from("dgl.nn.pytorch.utils")
