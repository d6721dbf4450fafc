"""DGL's layers that give a row for each graph of a batch."""

from typing import Any

import torch

from khop._base.arguments import as_flag, as_function
from khop._graph import Block
from khop.dgl._errors import DGLError
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._readout import members_of
from khop.dgl.nn import _layer
from khop.nn._layer import check_module
from khop.ops import edge_softmax, spmm


def _members(layer: torch.nn.Module, graph: DGLGraph, feat: torch.Tensor) -> Block:
    nodes = parts_of(graph, type(layer).__name__).node_frame(None)
    _layer.floats(nodes, "feat", feat)
    return members_of(nodes)


class _Pooling(torch.nn.Module):
    _reduce: str

    def __init__(self) -> None:
        super().__init__()

    def forward(self, graph: DGLGraph, feat: torch.Tensor) -> torch.Tensor:
        return spmm(_members(self, graph, feat), feat, self._reduce)


class SumPooling(_Pooling):
    """The sum of each graph's node rows."""

    _reduce = "sum"


class AvgPooling(_Pooling):
    """The mean of each graph's node rows."""

    _reduce = "mean"


class MaxPooling(_Pooling):
    """The maximum of each graph's node rows."""

    _reduce = "max"


class GlobalAttentionPooling(torch.nn.Module):
    """The sum of `feat_nn(row)`, weighted by the softmax of `gate_nn(row)` within each graph."""

    def __init__(self, gate_nn: torch.nn.Module, feat_nn: torch.nn.Module | None = None) -> None:
        super().__init__()
        check_module(gate_nn, "gate_nn")
        self.gate_nn, self.feat_nn = gate_nn, as_function(feat_nn, "feat_nn")

    def forward(self, graph: DGLGraph, feat: torch.Tensor, get_attention: bool = False) -> Any:
        members = _members(self, graph, feat)
        scores = self.gate_nn(feat)
        if scores.shape[-1] != 1:
            raise DGLError(
                f"gate_nn must give one number for a row of feat, not {scores.shape[-1]}"
            )
        shares = edge_softmax(members, scores)
        out = spmm(members, feat if self.feat_nn is None else self.feat_nn(feat), "sum", shares)
        return (out, shares) if as_flag(get_attention, "get_attention") else out
