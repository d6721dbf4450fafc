"""Fixing the samplers' draws."""

from khop.dgl._errors import absent_from
from khop.dgl._seeds import seed

__all__ = ["seed"]
__getattr__ = absent_from("dgl.random")
