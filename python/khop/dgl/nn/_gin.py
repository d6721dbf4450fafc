"""DGL's GINConv."""

import torch

from khop._base.arguments import as_choice, as_flag, as_function, as_number
from khop.dgl._graph import DGLGraph
from khop.dgl.nn import _layer
from khop.dgl.nn._layer import Activation, Feat


class GINConv(torch.nn.Module):
    """`apply_func((1 + eps) * own row + the neighbours' "sum", "mean" or "max")`."""

    def __init__(
        self,
        apply_func: Activation = None,
        aggregator_type: str = "sum",
        init_eps: float = 0,
        learn_eps: bool = False,
        activation: Activation = None,
    ) -> None:
        super().__init__()
        self.apply_func = as_function(apply_func, "apply_func")
        self._reduce = as_choice(aggregator_type, "aggregator_type", ("sum", "mean", "max"))
        self.activation = as_function(activation, "activation")
        eps = torch.tensor([as_number(init_eps, "init_eps")])
        if as_flag(learn_eps, "learn_eps"):
            self.eps = torch.nn.Parameter(eps)
        else:
            self.register_buffer("eps", eps)

    def forward(
        self, graph: DGLGraph, feat: Feat, edge_weight: torch.Tensor | None = None
    ) -> torch.Tensor:
        relation = _layer.relation_of(self, graph)
        sources, own = _layer.both_ends(relation, feat, (None, None))
        scale = _layer.optional_field(relation, "edge_weight", edge_weight)
        out = (1 + self.eps) * own + _layer.reduced(relation.block, sources, self._reduce, scale)
        out = out if self.apply_func is None else self.apply_func(out)
        return out if self.activation is None else self.activation(out)
