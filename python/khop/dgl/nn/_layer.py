"""What the layers share."""

import math
from collections.abc import Callable

import torch

from khop._base.arguments import as_flag, as_int, as_share
from khop._base.rows import FLOATS
from khop._graph import Block, bipartite_of
from khop.dgl._errors import DGLError
from khop.dgl._frame import Frame
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._messages import at_one_rank
from khop.dgl._parts import Relation
from khop.nn._layer import Inputs, check_parameters
from khop.nn._linear import compute_dtype, linear
from khop.ops import spmm

Activation = Callable[[torch.Tensor], torch.Tensor] | None
Feat = torch.Tensor | tuple[torch.Tensor, torch.Tensor]  # the sources' rows, or both ends'
RELU_GAIN = math.sqrt(2)


class NeedsInEdges(torch.nn.Module):
    """A layer that, like DGL's, refuses a destination without edges unless told otherwise."""

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        self._allow_zero_in_degree = as_flag(set_value, "allow_zero_in_degree")

    def _relation_of(self, graph: DGLGraph) -> Relation:
        relation = relation_of(self, graph)
        if not self._allow_zero_in_degree and not relation.block.in_degrees().all():
            raise DGLError(
                f"{type(self).__name__}: a node has no in-edges, so its output would ignore its "
                "input; use dgl.add_self_loop, or pass allow_zero_in_degree=True"
            )
        return relation


def relation_of(layer: torch.nn.Module, graph: DGLGraph) -> Relation:
    name = type(layer).__name__
    relation, *others = parts_of(graph, name).relations.values()
    if others:
        raise DGLError(f"{name} takes one edge type; index the graph, or use HeteroGraphConv")
    check_parameters(layer, relation.bipartite)
    return relation


def source_rows(relation: Relation, feat: Feat, width: int | None) -> torch.Tensor:
    if isinstance(feat, tuple) and len(feat) != 2:
        raise DGLError(f"feat is a tuple of {len(feat)}, instead of a tensor or a pair")
    return _checked(relation.src, feat[0] if isinstance(feat, tuple) else feat, width)


def floats(frame: Frame, name: str, values: object) -> torch.Tensor:
    rows = frame.checked(name, values)
    if rows.dtype not in FLOATS:
        raise TypeError(f"{name} must be a floating-point tensor, not {rows.dtype}")
    return rows


def _checked(frame: Frame, feat: object, width: int | None) -> torch.Tensor:
    rows = floats(frame, "feat", feat)
    if width is not None and (rows.dim() < 2 or rows.shape[-1] != width):
        raise DGLError(f"feat has shape {list(rows.shape)}, but the layer takes [n, {width}]")
    return rows


def both_ends(
    relation: Relation,
    feat: Feat,
    widths: tuple[int | None, int | None],
    drop: Callable[[torch.Tensor], torch.Tensor] = lambda rows: rows,
) -> tuple[torch.Tensor, torch.Tensor]:
    sources = drop(source_rows(relation, feat, widths[0]))
    if isinstance(feat, tuple):
        return sources, drop(_checked(relation.dst, feat[1], widths[1]))
    if relation.key[0] != relation.key[2]:
        raise DGLError(f"{relation.key} joins two node types, so feat must be a pair of tensors")
    return sources, _checked(relation.dst, sources[: relation.dst.count], widths[1])


def project(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """x @ weight.T, for rows of any rank."""
    return linear(x.flatten(0, -2), weight).view(*x.shape[:-1], len(weight))


def reduced(block: Block, x: torch.Tensor, reduce: str, scale: torch.Tensor | None) -> torch.Tensor:
    if scale is not None:
        x, scale = at_one_rank(x, scale)
    return spmm(block, x, reduce, scale)


def projected(
    block: Block, x: torch.Tensor, reduce: str, scale: torch.Tensor | None, weight: torch.Tensor
) -> torch.Tensor:
    """The projection of the neighbours' sum or mean, in whichever order is cheaper."""
    if scale is None or scale.dim() == 1 or scale.shape[-1] == 1:
        first = Inputs(bipartite_of(block), x.flatten(0, -2), x).projects_first(len(weight))
    else:  # a scale for each column does not commute with the projection, so DGL's rule decides
        first = x.shape[-1] > len(weight)
    if first:
        return reduced(block, project(x, weight), reduce, scale)
    return project(reduced(block, x, reduce, scale), weight)


def optional_field(relation: Relation, name: str, values: object) -> torch.Tensor | None:
    """Edge weights, which may be counts or masks."""
    if values is None:
        return None
    weights = relation.edge.checked(name, values)
    if weights.is_complex():
        raise TypeError(f"{name} must hold real numbers, not {weights.dtype}")
    return weights if weights.is_floating_point() else weights.float()


def dropout(share: object, name: str) -> torch.nn.Dropout:
    return torch.nn.Dropout(as_share(share, name))


def through(module: torch.nn.Module | None, x: torch.Tensor) -> torch.Tensor:
    """A linear layer's result for rows of any floating-point type. Any other module's is x."""
    if not isinstance(module, torch.nn.Linear):
        return x
    out: torch.Tensor = module(x.to(compute_dtype(module.weight)))
    return out


def shortcut(before: int, after: int, bias: bool) -> torch.nn.Module:
    """A residual connection."""
    return torch.nn.Identity() if before == after else torch.nn.Linear(before, after, bias=bias)


def dense_layer(before: int, out_feats: int, bias: bool) -> torch.nn.Linear:
    return torch.nn.Linear(before, as_int(out_feats, "out_feats", least=1), as_flag(bias, "bias"))


def reset_attention(layer: torch.nn.Module) -> None:
    for name, parameter in layer.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.zeros_(parameter)
        elif not name.startswith("activation."):
            torch.nn.init.xavier_normal_(parameter, RELU_GAIN)
