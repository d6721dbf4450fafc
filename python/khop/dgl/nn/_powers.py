"""DGL's layers that multiply by a normalised adjacency several times, on a whole graph."""

import warnings
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F

from khop._base.arguments import as_flag, as_function, as_int, as_share, as_tensor
from khop.dgl._errors import DGLError
from khop.dgl._graph import DGLGraph
from khop.dgl._messages import per_node
from khop.dgl._parts import Relation
from khop.dgl.nn import _layer
from khop.dgl.nn._layer import Activation, NeedsInEdges
from khop.ops import sddmm, spmm
from khop.ops._kernels import sum_dtype


def _inputs(
    layer: torch.nn.Module, graph: DGLGraph, feat: torch.Tensor, width: int | None
) -> tuple[Relation, torch.Tensor]:
    relation = _layer.relation_of(layer, graph)
    if relation.src is not relation.dst or isinstance(feat, tuple):
        name = type(layer).__name__
        raise DGLError(
            f"{name} takes a graph of one node type, not a block, and one tensor as feat"
        )
    return relation, _layer.source_rows(relation, feat, width)


def _norms(
    relation: Relation, x: torch.Tensor, weight: object, by_out_degree: bool = False
) -> torch.Tensor:
    """Each edge's weight, over the roots of its ends' degrees."""
    block, dtype = relation.block, sum_dtype(x.dtype)
    scale = _layer.optional_field(relation, "edge_weight", weight)
    if scale is None:
        sources = relation.bipartite.out_degrees() if by_out_degree else block.in_degrees()
        left, right = (n.clamp(min=1).to(dtype).rsqrt() for n in (sources, block.in_degrees()))
        return sddmm(block, left, right, "mul")
    if scale.dim() != 1 or not (scale > 0).all():
        raise DGLError("edge_weight must be a vector of positive numbers")
    leaving = scale.new_zeros(relation.src.count).index_add(0, block.edge_index[0], scale)
    return scale * sddmm(block, leaving, spmm(block, None, "sum", scale), "mul").rsqrt()


def _step(relation: Relation, norms: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda rows: spmm(relation.block, rows, "sum", norms)


class APPNPConv(torch.nn.Module):
    """Spreads rows over `k` steps, and each time gives a share `alpha` back to the first rows."""

    def __init__(self, k: int, alpha: float, edge_drop: float = 0.0) -> None:
        super().__init__()
        self._k, self._alpha = as_int(k, "k"), as_share(alpha, "alpha")
        self.edge_drop = _layer.dropout(edge_drop, "edge_drop")

    def forward(
        self, graph: DGLGraph, feat: torch.Tensor, edge_weight: torch.Tensor | None = None
    ) -> torch.Tensor:
        relation, out = _inputs(self, graph, feat, None)
        norms = _norms(relation, out, edge_weight, by_out_degree=True)
        for _ in range(self._k):
            out = _step(relation, self.edge_drop(norms))(out).lerp(feat, self._alpha)
        return out


class SGConv(NeedsInEdges):
    """One linear layer after `k` steps. With `cached`, only the first call takes them."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 1,
        cached: bool = False,
        bias: bool = True,
        norm: Activation = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__()
        self.fc = _layer.dense_layer(as_int(in_feats, "in_feats", least=1), out_feats, bias)
        self._k, self._cached = as_int(k, "k"), as_flag(cached, "cached")
        self._cached_h: torch.Tensor | None = None
        self.norm = as_function(norm, "norm")
        self.set_allow_zero_in_degree(allow_zero_in_degree)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.xavier_uniform_(self.fc.weight)
        if self.fc.bias is not None:
            torch.nn.init.zeros_(self.fc.bias)

    def forward(
        self, graph: DGLGraph, feat: torch.Tensor, edge_weight: torch.Tensor | None = None
    ) -> torch.Tensor:
        self._relation_of(graph)
        relation, rows = _inputs(self, graph, feat, self.fc.in_features)
        if self._cached_h is not None:
            return _layer.through(self.fc, self._cached_h)
        step = _step(relation, _norms(relation, rows, edge_weight))
        for _ in range(self._k):
            rows = step(rows)
        rows = rows if self.norm is None else self.norm(rows)
        self._cached_h = rows if self._cached else None
        return _layer.through(self.fc, rows)


class TAGConv(torch.nn.Module):
    """One linear layer over the rows after 0 to `k` steps."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 2,
        bias: bool = True,
        activation: Activation = None,
    ) -> None:
        super().__init__()
        self._in_feats, self._k = as_int(in_feats, "in_feats", least=1), as_int(k, "k")
        self.lin = _layer.dense_layer(in_feats * (k + 1), out_feats, bias)
        self._activation = as_function(activation, "activation")
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.xavier_normal_(self.lin.weight, _layer.RELU_GAIN)

    def forward(
        self, graph: DGLGraph, feat: torch.Tensor, edge_weight: torch.Tensor | None = None
    ) -> torch.Tensor:
        relation, rows = _inputs(self, graph, feat, self._in_feats)
        step, powers = _step(relation, _norms(relation, rows, edge_weight)), [rows]
        for _ in range(self._k):
            powers.append(step(powers[-1]))
        out = _layer.through(self.lin, torch.cat(powers, -1))
        return out if self._activation is None else self._activation(out)


class ChebConv(torch.nn.Module):
    """One linear layer over the first `k` Chebyshev polynomials of the scaled Laplacian."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int,
        activation: Activation = F.relu,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self._in_feats, self._k = as_int(in_feats, "in_feats", least=1), as_int(k, "k", least=1)
        self.linear = _layer.dense_layer(in_feats * k, out_feats, bias)
        self.activation = as_function(activation, "activation")

    def forward(
        self,
        graph: DGLGraph,
        feat: torch.Tensor,
        lambda_max: Sequence[float] | torch.Tensor | None = None,
    ) -> torch.Tensor:
        """`lambda_max` has the Laplacian's largest eigenvalue for each graph of the batch."""
        relation, rows = _inputs(self, graph, feat, self._in_feats)
        sizes = relation.src.batch_sizes()
        if lambda_max is None:
            warnings.warn("lambda_max is taken as 2; see dgl.laplacian_lambda_max", stacklevel=2)
        largest = as_tensor([2] * len(sizes) if lambda_max is None else lambda_max, "lambda_max")
        is_valid = largest.dim() and largest.numel() == len(sizes) and not largest.is_complex()
        if not is_valid or largest.dtype == torch.bool:
            raise DGLError(f"lambda_max must list a number for each of the {len(sizes)} graphs")
        scale = per_node(2 / largest.to(rows).flatten().repeat_interleave(sizes), rows)
        step, terms = _step(relation, _norms(relation, rows, None)), [rows]
        for _ in range(1, self._k):
            scaled = (scale - 1) * terms[-1] - scale * step(terms[-1])
            terms.append(2 * scaled - terms[-2] if len(terms) > 1 else scaled)
        out = _layer.through(self.linear, torch.cat(terms, -1))
        return out if self.activation is None else self.activation(out)
