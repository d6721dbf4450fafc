"""The names that some programs import from `dgl.base`."""

from khop.dgl._errors import DGLError, absent_from
from khop.dgl._frame import EID, NID

__all__ = ["EID", "NID", "DGLError"]
__getattr__ = absent_from("dgl.base")
