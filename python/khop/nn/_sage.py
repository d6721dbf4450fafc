"""GraphSAGE's layer (Hamilton, Ying and Leskovec, 2017)."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from khop._block import Adjacency, Block
from khop._columns import is_sparse, readable
from khop._convert import as_choice, as_int
from khop._engine import empty
from khop._graph import Graph
from khop.nn._linear import compute_dtype, first_rows, linear
from khop.ops import _kernels
from khop.ops._aggregate import aggregate, inverse_degrees
from khop.ops._kernels import Source
from khop.ops._spmm import as_block, check_rows


class _OwnAndNeighbours(torch.autograd.Function):
    """[own row | aggregate of neighbours | 1], so that one product does the layer's work."""

    @staticmethod
    def forward(
        ctx: Any, adjacency: Adjacency, x: Source, mean: bool, dtype: torch.dtype
    ) -> torch.Tensor:
        ctx.adjacency, ctx.mean = adjacency, mean
        width = x.shape[1]
        out = empty(adjacency.num_destinations, 2 * width + 1, dtype, x.device)
        _kernels.copy_into(out[:, :width], x)
        _kernels.aggregate_into(out[:, width:-1], adjacency, x, mean=mean)
        out[:, -1] = 1
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        width = grad.shape[1] // 2
        scale = inverse_degrees(ctx.adjacency, grad.dtype) if ctx.mean else None
        grad_x = _kernels.aggregate(
            ctx.adjacency, grad[:, width:-1], width, source_scale=scale, transposed=True
        )
        grad_x[: len(grad)] += grad[:, :width]
        return None, grad_x, None, None


class SAGEConv(torch.nn.Module):
    """lin_l(aggregate of the neighbours' rows) + lin_r(own row), with PyG's parameter names."""

    def __init__(
        self, in_channels: int, out_channels: int, *, aggr: str = "mean", bias: bool = True
    ) -> None:
        super().__init__()
        self.in_channels = as_int(in_channels, "in_channels", least=1)
        self.out_channels = as_int(out_channels, "out_channels", least=1)
        self.aggr = as_choice(aggr, "aggr", ("mean", "sum"))
        self.lin_l = torch.nn.Linear(in_channels, out_channels, bias=bias)
        self.lin_r = torch.nn.Linear(in_channels, out_channels, bias=False)

    def forward(self, block: Graph | Block, x: Source, *, relu: bool = False) -> torch.Tensor:
        block = as_block(block, "SAGEConv")
        check_rows("SAGEConv", "x", x, block, block.num_src_nodes, "source nodes")
        if x.shape[1:] != (self.in_channels,):
            raise ValueError(f"SAGEConv: x has shape {list(x.shape)}, not [n, {self.in_channels}]")
        adjacency, mean, bias = block._adjacency, self.aggr == "mean", self.lin_l.bias
        x = readable(x)
        if is_sparse(x):
            out = aggregate(adjacency, linear(x, self.lin_l.weight), mean=mean)
            out = out + linear(first_rows(x, block.num_dst_nodes), self.lin_r.weight)
            out = out if bias is None else out + bias
            return out.relu() if relu else out
        last = self.lin_l.weight.new_zeros(self.out_channels) if bias is None else bias
        weight = torch.cat([self.lin_r.weight, self.lin_l.weight, last.unsqueeze(1)], dim=1)
        # 16-bit features beside wider weights are widened as they are read.
        widens = x.dtype.itemsize == 2 and compute_dtype(weight) != x.dtype
        both = _OwnAndNeighbours.apply(adjacency, x, mean, torch.float32 if widens else x.dtype)
        return linear(both, weight, relu)
