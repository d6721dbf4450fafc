"""Message passing over a block or a whole graph, without a feature tensor for the edges.

Every operator has gradients of any order, takes float16, bfloat16, float32 and float64, and sums in
at least float32. Per-edge values are in the order of the graph's edge list or the block's `e_id`.
"""

from khop.ops._attention import attention, edge_softmax
from khop.ops._relations import segment_matmul, typed_spmm
from khop.ops._sddmm import sddmm
from khop.ops._spmm import spmm

__all__ = ["attention", "edge_softmax", "sddmm", "segment_matmul", "spmm", "typed_spmm"]
