"""DGL's GraphConv."""

import torch

from khop._base.arguments import as_choice, as_flag, as_function, as_int, is_dense
from khop.dgl._errors import DGLError
from khop.dgl._graph import DGLGraph
from khop.dgl._messages import at_one_rank
from khop.dgl.nn import _layer
from khop.dgl.nn._layer import Activation, Feat, NeedsInEdges
from khop.nn._layer import optional_bias
from khop.ops import sddmm
from khop.ops._checks import check_floats
from khop.ops._kernels import sum_dtype

# The powers of a source's out-degree and a destination's in-degree that scale an edge.
_POWERS = {"both": (-0.5, -0.5), "left": (-1.0, 0.0), "right": (0.0, -1.0), "none": None}


class GraphConv(NeedsInEdges):
    """Kipf and Welling's layer. As in DGL, a block is normalised by its own degrees."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: str = "both",
        weight: bool = True,
        bias: bool = True,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__()
        shape = as_int(in_feats, "in_feats", least=1), as_int(out_feats, "out_feats", least=1)
        self._norm = as_choice(norm, "norm", tuple(_POWERS))
        self.weight = torch.nn.Parameter(torch.empty(shape)) if as_flag(weight, "weight") else None
        self.bias = optional_bias(out_feats, bias)
        self._activation = as_function(activation, "activation")
        self.set_allow_zero_in_degree(allow_zero_in_degree)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            torch.nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(
        self,
        graph: DGLGraph,
        feat: Feat,
        weight: torch.Tensor | None = None,
        edge_weight: torch.Tensor | None = None,
    ) -> torch.Tensor:
        relation = self._relation_of(graph)
        block = relation.block
        if weight is not None and self.weight is not None:
            raise DGLError("GraphConv has a weight and is given another; make it with weight=False")
        if weight is None:
            weight = self.weight
        elif not is_dense(weight) or weight.dim() != 2:
            raise TypeError(f"weight must be a dense matrix, not {weight!r:.60}")
        else:
            check_floats("GraphConv", "weight", weight, block.device)
        x = _layer.source_rows(relation, feat, None if weight is None else len(weight))
        scale = _layer.optional_field(relation, "edge_weight", edge_weight)
        if powers := _POWERS[self._norm]:
            degrees = relation.bipartite.out_degrees(), block.in_degrees()
            left, right = (counts.clamp(min=1).to(sum_dtype(x.dtype)) for counts in degrees)
            norms = sddmm(block, left.pow(powers[0]), right.pow(powers[1]), "mul")
            scale = norms if scale is None else torch.mul(*at_one_rank(scale, norms))
        if weight is None:
            out = _layer.reduced(block, x, "sum", scale)
        else:
            out = _layer.projected(block, x, "sum", scale, weight.t())
        if self.bias is not None:
            if out.shape[-1:] != self.bias.shape:
                raise DGLError(
                    f"feat and weight give rows of {list(out.shape[1:])}, "
                    f"but out_feats is {len(self.bias)}"
                )
            out = out + self.bias
        return out if self._activation is None else self._activation(out)
