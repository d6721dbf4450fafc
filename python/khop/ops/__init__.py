"""Message passing over a block or a whole graph."""

from khop.ops._spmm import spmm

__all__ = ["spmm"]
