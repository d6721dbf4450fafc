"""DGL's SAGEConv."""

import torch

from khop._base.arguments import as_choice, as_flag, as_function, as_int
from khop.dgl._functions import Fields, NodeBatch, by_degree
from khop.dgl._graph import DGLGraph
from khop.dgl._messages import at_one_rank, per_node
from khop.dgl._parts import Relation
from khop.dgl.nn import _layer
from khop.dgl.nn._layer import Activation, Feat
from khop.nn._layer import Channels, Inputs, as_channels
from khop.nn._sage import sage
from khop.ops import sddmm


class SAGEConv(torch.nn.Module):
    """GraphSAGE's layer. `aggregator_type` is "mean", "gcn", "pool" or "lstm"."""

    def __init__(
        self,
        in_feats: Channels,
        out_feats: int,
        aggregator_type: str,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Activation = None,
        activation: Activation = None,
    ) -> None:
        super().__init__()
        self._widths = source, own = as_channels(in_feats, "in_feats")
        self._kind = as_choice(aggregator_type, "aggregator_type", ("mean", "gcn", "pool", "lstm"))
        as_int(out_feats, "out_feats", least=1)
        self.norm = as_function(norm, "norm")
        self.feat_drop, bias = _layer.dropout(feat_drop, "feat_drop"), as_flag(bias, "bias")
        self.activation = as_function(activation, "activation")
        if self._kind == "pool":
            self.fc_pool = torch.nn.Linear(source, source)
        if self._kind == "lstm":
            self.lstm = torch.nn.LSTM(source, source, batch_first=True)
        self.fc_neigh = torch.nn.Linear(source, out_feats, bias=False)
        if self._kind == "gcn":
            self.bias = torch.nn.Parameter(torch.zeros(out_feats)) if bias else None
        else:
            self.fc_self = torch.nn.Linear(own, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self._kind == "lstm":
            self.lstm.reset_parameters()
        for name in ("fc_pool", "fc_self", "fc_neigh"):
            if hasattr(self, name):
                torch.nn.init.xavier_uniform_(getattr(self, name).weight, _layer.RELU_GAIN)

    def forward(
        self, graph: DGLGraph, feat: Feat, edge_weight: torch.Tensor | None = None
    ) -> torch.Tensor:
        relation = _layer.relation_of(self, graph)
        sources, own = _layer.both_ends(relation, feat, self._widths, self.feat_drop)
        scale = _layer.optional_field(relation, "edge_weight", edge_weight)
        block, weight = relation.block, self.fc_neigh.weight
        if self._kind == "mean" and scale is None and sources.dim() == 2:
            given, root = Inputs(relation.bipartite, sources, own), self.fc_self
            out = sage(given, isinstance(feat, tuple), "mean", weight, root.weight, root.bias)
        elif self._kind == "gcn":
            out = _layer.projected(block, sources, "sum", scale, weight)
            out = (out + _layer.project(own, weight)) / per_node(block.in_degrees() + 1, out)
            out = out if self.bias is None else out + self.bias
        else:
            out = _layer.through(self.fc_self, own) + self._pooled(relation, sources, scale)
        out = out if self.activation is None else self.activation(out)
        return out if self.norm is None else self.norm(out)

    def _pooled(
        self, relation: Relation, x: torch.Tensor, scale: torch.Tensor | None
    ) -> torch.Tensor:
        block, weight = relation.block, self.fc_neigh.weight
        if self._kind == "mean":
            return _layer.projected(block, x, "mean", scale, weight)
        if self._kind == "pool":
            rows = _layer.through(self.fc_pool, x).relu()
            return _layer.project(_layer.reduced(block, rows, "max", scale), weight)

        def last_state(nodes: NodeBatch) -> Fields:
            return {"state": self.lstm(nodes.mailbox["row"])[1][0][0]}

        rows = sddmm(block, x)
        rows = rows if scale is None else torch.mul(*at_one_rank(rows, scale))
        states = by_degree(last_state, relation, {"row": rows.to(weight.dtype)})
        none = x.new_zeros(block.num_dst_nodes, x.shape[1])
        return _layer.project(states.get("state", none), weight)
