"""DGL's GATConv."""

from typing import Any

import torch

from khop._base.arguments import as_flag, as_function, as_int, as_number
from khop.dgl._errors import DGLError
from khop.dgl._graph import DGLGraph
from khop.dgl.nn import _layer
from khop.dgl.nn._layer import Activation, Feat, NeedsInEdges
from khop.nn._gat import attend, scores
from khop.nn._layer import Channels, Inputs, as_channels, optional_bias
from khop.nn._linear import add_bias
from khop.ops._autograd import aggregate, softmax


class GATConv(NeedsInEdges):
    """Attention over neighbours. The result is [destinations, num_heads, out_feats]."""

    def __init__(
        self,
        in_feats: Channels,
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self._widths = source, own = as_channels(in_feats, "in_feats")
        self._shape = as_int(num_heads, "num_heads", 1), as_int(out_feats, "out_feats", 1)
        width = num_heads * out_feats
        if isinstance(in_feats, tuple):
            self.fc_src = torch.nn.Linear(source, width, bias=False)
            self.fc_dst = torch.nn.Linear(own, width, bias=False)
        else:
            self.fc = torch.nn.Linear(source, width, bias=False)
        self.attn_l = torch.nn.Parameter(torch.empty(1, *self._shape))
        self.attn_r = torch.nn.Parameter(torch.empty(1, *self._shape))
        self.feat_drop = _layer.dropout(feat_drop, "feat_drop")
        self.attn_drop = _layer.dropout(attn_drop, "attn_drop")
        self._slope = as_number(negative_slope, "negative_slope")
        self.activation = as_function(activation, "activation")
        bias, residual = as_flag(bias, "bias"), as_flag(residual, "residual")
        self.res_fc = _layer.shortcut(own, width, bias) if residual else None
        self.bias = optional_bias(width, bias and not isinstance(self.res_fc, torch.nn.Linear))
        self.set_allow_zero_in_degree(allow_zero_in_degree)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _layer.reset_attention(self)

    def forward(
        self,
        graph: DGLGraph,
        feat: Feat,
        edge_weight: torch.Tensor | None = None,
        get_attention: bool = False,
    ) -> Any:
        relation = self._relation_of(graph)
        edges = relation.bipartite.adjacency
        sources, own = _layer.both_ends(relation, feat, self._widths, self.feat_drop)
        if sources.shape[1:-1] != own.shape[1:-1]:
            raise DGLError(f"feat has rows of {list(sources.shape[1:])} and {list(own.shape[1:])}")
        left, right = (self.fc, self.fc) if hasattr(self, "fc") else (self.fc_src, self.fc_dst)
        # Dimensions between the first and the last count as more heads.
        heads = (*sources.shape[1:-1], self._shape[0])
        of_sources, of_own = (
            scores(x.flatten(0, -2), lin.weight, vector).view(len(x), *heads).flatten(1)
            for x, lin, vector in ((sources, left, self.attn_l), (own, right, self.attn_r))
        )
        shares = self.attn_drop(softmax(edges, None, of_sources, of_own, self._slope))
        if (scale := _layer.optional_field(relation, "edge_weight", edge_weight)) is not None:
            if scale.numel() != len(scale):
                raise DGLError(f"edge_weight has shape {list(scale.shape)} instead of [edges]")
            shares = shares * scale.view(len(scale), 1)
        if sources.dim() == 2:
            out = attend(Inputs(relation.bipartite, sources, own), edges, shares, left.weight)
        else:
            out = aggregate(edges, _layer.project(sources, left.weight).flatten(1), shares)
        out = out.view(-1, left.out_features)
        if self.res_fc is not None:
            out = out + _layer.through(self.res_fc, own).flatten(0, -2)
        out = add_bias(out, self.bias).view(len(own), *heads, self._shape[1])
        out = out if self.activation is None else self.activation(out)
        both = as_flag(get_attention, "get_attention")
        return (out, shares.view(len(shares), *heads, 1)) if both else out
