"""DGL's GMMConv."""

import torch

from khop._base.arguments import as_choice, as_flag, as_int
from khop.dgl._errors import DGLError
from khop.dgl._graph import DGLGraph
from khop.dgl.nn import _layer
from khop.dgl.nn._layer import Feat, NeedsInEdges
from khop.nn._gmm import mixture
from khop.nn._layer import Channels, Inputs, as_channels, optional_bias
from khop.ops import spmm


class GMMConv(NeedsInEdges):
    """MoNet's layer. `aggregator_type` is "sum", "mean" or "max"."""

    def __init__(
        self,
        in_feats: Channels,
        out_feats: int,
        dim: int,
        n_kernels: int,
        aggregator_type: str = "sum",
        residual: bool = False,
        bias: bool = True,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__()
        self._widths = source, own = as_channels(in_feats, "in_feats")
        self._reduce = as_choice(aggregator_type, "aggregator_type", ("sum", "mean", "max"))
        shape = as_int(n_kernels, "n_kernels", least=1), as_int(dim, "dim", least=1)
        self.mu = torch.nn.Parameter(torch.empty(shape))
        self.inv_sigma = torch.nn.Parameter(torch.empty(shape))
        self.fc = torch.nn.Linear(source, n_kernels * as_int(out_feats, "out_feats", 1), bias=False)
        residual = as_flag(residual, "residual")
        self.res_fc = _layer.shortcut(own, out_feats, bias=False) if residual else None
        self.bias = optional_bias(out_feats, bias)
        self.set_allow_zero_in_degree(allow_zero_in_degree)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for part in (self.fc, self.res_fc):
            if isinstance(part, torch.nn.Linear):
                torch.nn.init.xavier_normal_(part.weight, _layer.RELU_GAIN)
        torch.nn.init.normal_(self.mu, std=0.1)
        torch.nn.init.ones_(self.inv_sigma)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(self, graph: DGLGraph, feat: Feat, pseudo: torch.Tensor) -> torch.Tensor:
        relation = self._relation_of(graph)
        block, (kernels, dim) = relation.bipartite, self.mu.shape
        x = _layer.source_rows(relation, feat, self._widths[0])
        pseudo = _layer.floats(relation.edge, "pseudo", pseudo)
        if x.dim() != 2 or pseudo.numel() != len(pseudo) * dim:
            raise DGLError(
                f"GMMConv: feat has shape {list(x.shape)} and pseudo {list(pseudo.shape)}, "
                f"instead of [n, {self._widths[0]}] and [edges, {dim}]"
            )
        distances = (pseudo.reshape(len(pseudo), 1, dim) - self.mu) * self.inv_sigma
        weights = (-0.5 * distances.square().sum(2)).exp()
        if self._reduce == "max":
            rows = _layer.project(x, self.fc.weight).unflatten(1, (kernels, -1))
            out = spmm(relation.block, rows, "max", weights).sum(1)
        else:
            given, mean = Inputs(block, x, x), self._reduce == "mean"
            out = mixture(given, block.adjacency, weights, self.fc.weight, mean)
        if self.res_fc is not None:
            own = _layer.both_ends(relation, feat, self._widths)[1]
            out = out + _layer.through(self.res_fc, own)
        return out if self.bias is None else out + self.bias
