"""Operators that take their operands as arguments.

Each built-in message is here under its own name, as `u_add_v(g, x, y)`, and with a reducer, as
`u_mul_e_sum(g, x, y)` or `copy_u_mean(g, x)`. As in DGL, the maximum or minimum of no message is
infinite here, though `update_all` makes it zero.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import TypeVar, cast

import torch

import khop.ops as own
from khop._base.arguments import as_choice, as_int64, is_dense
from khop._data import starts_of
from khop._graph import Block, RelationKey
from khop.dgl._errors import DGLError, absent_from, not_offered
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._messages import Message, Reducer, edge_fields, marked_empty, node_fields
from khop.nn._readout import runs
from khop.ops._relations import softmax_together
from khop.ops._spmm import REDUCERS

__all__ = ["edge_softmax", "gsddmm", "gspmm", "segment_reduce", "segment_softmax"]
__getattr__ = absent_from("dgl.ops")
_Logits = TypeVar("_Logits")


def edge_softmax(
    graph: DGLGraph, logits: _Logits, eids: None = None, norm_by: str = "dst"
) -> _Logits:
    """The softmax of `logits` over the edges that share a destination, or with "src" a source.

    For a dict by edge type, it runs over all those types together and returns such a dict.
    """
    parts = parts_of(graph, "edge_softmax")
    if eids is not None:
        raise not_offered("edge_softmax on some of the edges (eids)")
    by_source = as_choice(norm_by, "norm_by", ("dst", "src")) == "src"
    given = logits if isinstance(logits, Mapping) else {None: logits}
    groups: dict[str, dict[RelationKey, tuple[Block, torch.Tensor]]] = {}
    for etype, values in given.items():
        relation = parts.relation(etype)
        block = Block(relation.bipartite.reversed) if by_source else relation.block
        group = groups.setdefault(relation.key[0 if by_source else 2], {})
        group[relation.key] = block, relation.edge.checked("logits", values)
    out: dict[RelationKey, torch.Tensor] = {}
    for group in groups.values():
        out.update(zip(group, softmax_together(dict(group.values())), strict=True))
    return cast(_Logits, out if isinstance(logits, Mapping) else next(iter(out.values())))


_PLACES = {"u": "src", "v": "dst", "e": "edge"}
_OPS = ("add", "sub", "mul", "div")
_Operand = torch.Tensor | None


def _run(
    g: DGLGraph, op: str, reduce: str | None, operands: Mapping[str, tuple[str, object]]
) -> torch.Tensor:
    """`operands` has each one's place and rows, by its argument's name."""
    one = parts_of(g, "an operator").relation()
    one = one._replace(src=one.src.blank(), dst=one.dst.blank(), edge=one.edge.blank())
    if op.startswith("copy"):
        operands, op = dict([list(operands.items())[-1 if op == "copy_rhs" else 0]]), "mul"
    places = tuple(_PLACES[place] for place, _ in operands.values())
    for at, (name, (_, rows)) in zip(places, operands.items(), strict=True):
        getattr(one, at)[name] = rows
    message = Message(places, tuple(operands), "m", op)
    if reduce is None:
        return edge_fields(one, message)["m"]
    return marked_empty(
        one.block, node_fields(one, message, Reducer(reduce, "m", "m"))["m"], reduce
    )


def gspmm(
    g: DGLGraph, op: str, reduce_op: str, lhs_data: _Operand, rhs_data: _Operand
) -> torch.Tensor:
    """Reduces, for each destination, a source's row `op` an edge's row."""
    op = as_choice(op, "op", (*_OPS, "copy_lhs", "copy_rhs"))
    operands = {"lhs_data": ("u", lhs_data), "rhs_data": ("e", rhs_data)}
    return _run(g, op, as_choice(reduce_op, "reduce_op", REDUCERS), operands)


def gsddmm(
    g: DGLGraph,
    op: str,
    lhs_data: _Operand,
    rhs_data: _Operand,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> torch.Tensor:
    """A value for each edge, from rows of its source ("u"), destination ("v") or its own ("e")."""
    operands = {
        "lhs_data": (as_choice(lhs_target, "lhs_target", [*_PLACES]), lhs_data),
        "rhs_data": (as_choice(rhs_target, "rhs_target", [*_PLACES]), rhs_data),
    }
    return _run(g, as_choice(op, "op", (*_OPS, "dot", "copy_lhs", "copy_rhs")), None, operands)


def _copy(at: str, reduce: str | None) -> Callable[..., torch.Tensor]:
    def copy(g: DGLGraph, x: torch.Tensor) -> torch.Tensor:
        return _run(g, "copy_lhs", reduce, {"x": (at, x)})

    return copy


def _binary(left: str, op: str, right: str, reduce: str | None) -> Callable[..., torch.Tensor]:
    def binary(g: DGLGraph, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return _run(g, op, reduce, {"x": (left, x), "y": (right, y)})

    return binary


_NAMED = {f"copy_{at}": _copy(at, None) for at in _PLACES}
_NAMED |= {f"copy_{at}_{reduce}": _copy(at, reduce) for at in "ue" for reduce in REDUCERS}
_NAMED |= {
    f"u_{op}_e_{reduce}": _binary("u", op, "e", reduce) for op in _OPS for reduce in REDUCERS
}
_NAMED |= {
    f"{left}_{op}_{right}": _binary(left, op, right, None)
    for left, right in itertools.permutations(_PLACES, 2)
    for op in (*_OPS, "dot")
}
for _name, _function in _NAMED.items():
    _function.__name__ = _function.__qualname__ = _name
    _function.__doc__ = "`gspmm` or `gsddmm`, with the operands and operations in its name."
globals().update(_NAMED)
__all__ += _NAMED


def _segments(seglen: object, value: object) -> Block:
    sizes = as_int64(seglen, "seglen")
    if not is_dense(value) or not value.dim() or not value.is_floating_point() or value.is_meta:
        raise TypeError(f"value must be a floating-point tensor of rows, not {value!r:.60}")
    if ((sizes < 0) | (sizes > len(value))).any() or sizes.sum() != len(value):
        raise DGLError(f"seglen must split the {len(value)} rows of value into lengths")
    return runs(starts_of(sizes).to(value.device), len(value))


def segment_reduce(seglen: torch.Tensor, value: torch.Tensor, reducer: str = "sum") -> torch.Tensor:
    """Reduces each run of seglen[i] rows."""
    return own.spmm(_segments(seglen, value), value, as_choice(reducer, "reducer", REDUCERS))


def segment_softmax(seglen: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """The softmax within each run of seglen[i] rows."""
    return own.edge_softmax(_segments(seglen, value), value)
