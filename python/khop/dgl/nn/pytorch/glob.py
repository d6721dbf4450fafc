"""The layers that pool each graph of a batch."""

from khop.dgl._errors import absent_from
from khop.dgl.nn._pooling import AvgPooling, GlobalAttentionPooling, MaxPooling, SumPooling

__all__ = ["AvgPooling", "GlobalAttentionPooling", "MaxPooling", "SumPooling"]
__getattr__ = absent_from("dgl.nn.pytorch.glob")
