"""DGL's attention layers other than GATConv."""

from typing import Any

import torch
import torch.nn.functional as F

from khop._base.arguments import as_flag, as_function, as_int, as_number
from khop.dgl._errors import DGLError
from khop.dgl._graph import DGLGraph
from khop.dgl.nn import _layer
from khop.dgl.nn._layer import Activation, Feat, NeedsInEdges
from khop.nn._gatv2 import dynamic_shares
from khop.nn._layer import Channels, as_channels
from khop.ops import edge_softmax, sddmm, spmm
from khop.ops._autograd import aggregate


class GATv2Conv(NeedsInEdges):
    """The arguments are those of `GATConv`. With `share_weights`, both ends have one projection."""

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
        share_weights: bool = False,
    ) -> None:
        super().__init__()
        self._widths = source, own = as_channels(in_feats, "in_feats")
        self._shape = as_int(num_heads, "num_heads", 1), as_int(out_feats, "out_feats", 1)
        width, self.share_weights = num_heads * out_feats, as_flag(share_weights, "share_weights")
        if share_weights and isinstance(in_feats, tuple):
            raise DGLError("share_weights needs one width as in_feats, not a pair")
        self.fc_src = _layer.dense_layer(source, width, bias)
        self.fc_dst = self.fc_src if share_weights else _layer.dense_layer(own, width, bias)
        self.attn = torch.nn.Parameter(torch.empty(1, *self._shape))
        self.feat_drop = _layer.dropout(feat_drop, "feat_drop")
        self.attn_drop = _layer.dropout(attn_drop, "attn_drop")
        self._slope = as_number(negative_slope, "negative_slope")
        self.res_fc = _layer.shortcut(own, width, bias) if as_flag(residual, "residual") else None
        self.activation = as_function(activation, "activation")
        self.set_allow_zero_in_degree(allow_zero_in_degree)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _layer.reset_attention(self)

    def forward(self, graph: DGLGraph, feat: Feat, get_attention: bool = False) -> Any:
        relation = self._relation_of(graph)
        sources, own = _layer.both_ends(relation, feat, self._widths, self.feat_drop)
        if sources.dim() != 2 or own.dim() != 2:
            raise DGLError(f"feat has shape {list(sources.shape)}, but the layer takes matrices")
        edges, rows = relation.bipartite.adjacency, _layer.through(self.fc_src, sources)
        shares = dynamic_shares(
            edges, rows, _layer.through(self.fc_dst, own), self.attn, self._slope
        )
        shares = self.attn_drop(shares)
        out = aggregate(edges, rows, shares)
        out = out if self.res_fc is None else out + _layer.through(self.res_fc, own)
        out = out.unflatten(1, self._shape)
        out = out if self.activation is None else self.activation(out)
        return (out, shares.unsqueeze(2)) if as_flag(get_attention, "get_attention") else out


class AGNNConv(NeedsInEdges):
    """A sum of the neighbours' rows, weighted by the softmax of beta times the ends' cosine."""

    def __init__(
        self, init_beta: float = 1.0, learn_beta: bool = True, allow_zero_in_degree: bool = False
    ) -> None:
        super().__init__()
        beta = torch.tensor([as_number(init_beta, "init_beta")])
        if as_flag(learn_beta, "learn_beta"):
            self.beta = torch.nn.Parameter(beta)
        else:
            self.register_buffer("beta", beta)
        self.set_allow_zero_in_degree(allow_zero_in_degree)

    def forward(self, graph: DGLGraph, feat: Feat) -> torch.Tensor:
        relation = self._relation_of(graph)
        sources, own = _layer.both_ends(relation, feat, (None, None))
        cosines = sddmm(relation.block, F.normalize(sources, dim=-1), F.normalize(own, dim=-1))
        return spmm(
            relation.block, sources, "sum", edge_softmax(relation.block, self.beta * cosines)
        )
