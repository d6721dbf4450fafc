"""DGL's message passing, in terms of khop's operators."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from khop._base.arguments import as_choice
from khop._base.rows import FLOATS
from khop._graph import Block
from khop.dgl._errors import DGLError
from khop.dgl._frame import Frame, rows_of
from khop.dgl._functions import EdgeBatch, Fields, NodeFunction, apply_to, by_degree, run
from khop.dgl._parts import Parts, Relation
from khop.ops import sddmm, spmm
from khop.ops._relations import CROSS_REDUCERS, joined

_NO_MESSAGE = {"max": -math.inf, "min": math.inf}


@dataclass(frozen=True)
class Message:
    """One field's rows, or two combined by `op`. Each is at "src", "dst" or "edge"."""

    places: tuple[str, ...]
    fields: tuple[str, ...]
    out: str
    op: str = "mul"

    def reads(self, relation: Relation) -> list[tuple[Frame, str]]:
        return [(getattr(relation, at), f) for at, f in zip(self.places, self.fields, strict=True)]

    def operands(self, relation: Relation) -> list[torch.Tensor]:
        return at_one_rank(*(frame.operand(name) for frame, name in self.reads(relation)))


@dataclass(frozen=True)
class Reducer:
    name: str
    message: str
    out: str


MessageFunction = Message | Callable[[EdgeBatch], Mapping[str, torch.Tensor]]
ReduceFunction = Reducer | NodeFunction
CrossReducer = str | Callable[[list[torch.Tensor]], torch.Tensor]
Results = list[tuple[Block, torch.Tensor]]  # of the relations that share their destinations


def at_one_rank(*operands: torch.Tensor) -> list[torch.Tensor]:
    """DGL's rows broadcast from the right, and khop's from the left; at one rank they agree."""
    rank = max(x.dim() for x in operands)
    return [x.reshape(len(x), *[1] * (rank - x.dim()), *x.shape[1:]) for x in operands]


def per_node(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return values.view(len(values), *[1] * (like.dim() - 1))


def edge_fields(relation: Relation, message: object) -> Fields:
    if not isinstance(message, Message):
        return run(message, EdgeBatch(relation))
    (left, *others), at = message.operands(relation), message.places
    right = others[0] if others else None
    if right is None and left.dtype not in FLOATS:  # a copy needs no arithmetic
        ends = dict(zip(("src", "dst"), relation.block.edge_index, strict=True))
        return {message.out: rows_of(left, ends[at[0]]) if at[0] in ends else left}
    out = sddmm(relation.block, left, right, message.op, left_at=at[0], right_at=at[-1])
    return {message.out: out.unsqueeze(-1) if message.op == "dot" and left.dim() > 1 else out}


def _fused(relation: Relation, message: Message, reduce: str) -> torch.Tensor | None:
    """The reduction, if it needs no row for each edge."""
    if message.places == ("src",):
        return spmm(relation.block, message.operands(relation)[0], reduce)
    if message.places == ("src", "edge") and message.op != "dot":
        x, weight = message.operands(relation)
    elif message.places == ("edge", "src") and message.op in ("add", "mul"):
        weight, x = message.operands(relation)
    else:
        return None
    return spmm(relation.block, x, reduce, weight, op=message.op)


def _reduced(relation: Relation, message: object, reducer: object) -> Fields:
    if not isinstance(reducer, Reducer):
        return by_degree(reducer, relation, edge_fields(relation, message))
    if isinstance(message, Message) and message.out == reducer.message:
        out = _fused(relation, message, reducer.name)
        if out is not None:
            return {reducer.out: out}
    messages = edge_fields(relation, message)
    if reducer.message not in messages:
        raise DGLError(
            f"the reduce function reads {reducer.message!r}, but the messages are {list(messages)}"
        )
    return {reducer.out: spmm(relation.block, None, reducer.name, messages[reducer.message])}


def node_fields(
    relation: Relation, message: object, reducer: object, apply: object = None
) -> Fields:
    """What one relation's messages give its destinations; with `apply`, only what that returns."""
    fields = _reduced(relation, message, reducer)
    return fields if apply is None else apply_to(relation.dst, apply, fields)


def having_fields(g: Parts, message: object, call: str) -> list[Relation]:
    """The relations on which a call that names no edge type runs."""
    if not isinstance(message, Message):
        raise DGLError(f"on many edge types, {call} takes only built-ins; name one with etype=")
    found = [r for r in g.relations.values() if all(n in frame for frame, n in message.reads(r))]
    if not found:
        names = list(message.fields)
        raise DGLError(f"{call}: no edge type has the fields {names} that the message reads")
    return found


def marked_empty(block: Block, rows: torch.Tensor, reduce: str) -> torch.Tensor:
    """Makes a maximum or minimum infinite where no message arrives."""
    if reduce not in _NO_MESSAGE:
        return rows
    return rows.masked_fill(per_node(block.in_degrees() == 0, rows), _NO_MESSAGE[reduce])


def _extreme(parts: Results, reduce: str, cross: str) -> torch.Tensor:
    """As in DGL, a relation without a message counts as infinite, and an infinite result is 0."""
    out = joined([marked_empty(block, rows, reduce) for block, rows in parts], cross)
    return out.masked_fill(out.isinf(), 0)


def over_all_edges(parts: Results, reduce: str) -> torch.Tensor:
    """Joins relations' maxima, minima or sums, the last also into a mean, as if they were one."""
    if reduce in _NO_MESSAGE:
        return _extreme(parts, reduce, reduce)
    out = joined([rows for _, rows in parts], "sum")
    if reduce == "sum":
        return out
    degrees = torch.stack([block.in_degrees() for block, _ in parts]).sum(0)
    return out / per_node(degrees.clamp(min=1), out)


def update_together(g: Parts, message: object, reducer: object) -> dict[str, Fields]:
    """`update_all` over many edge types: the new fields by node type."""
    found = having_fields(g, message, "update_all")
    if not isinstance(reducer, Reducer):
        raise DGLError("on many edge types, update_all takes only built-ins; use multi_update_all")
    each = Reducer("sum", reducer.message, reducer.out) if reducer.name == "mean" else reducer
    parts: dict[str, Results] = {}
    for relation in found:
        rows = _reduced(relation, message, each)[reducer.out]
        parts.setdefault(relation.key[2], []).append((relation.block, rows))
    return {t: {reducer.out: over_all_edges(given, reducer.name)} for t, given in parts.items()}


def update_each(jobs: Sequence[tuple[Relation, object]], cross: CrossReducer) -> dict[str, Fields]:
    """`multi_update_all`: the new fields by node type."""
    if not callable(cross):
        as_choice(cross, "cross_reducer", CROSS_REDUCERS)
    if cross == "stack":
        jobs = sorted(jobs, key=lambda job: job[0].key)
    parts: dict[tuple[str, str], Results] = {}
    reducers: dict[tuple[str, str], set[str | None]] = {}
    for relation, functions in jobs:
        if not isinstance(functions, Sequence) or len(functions) not in (2, 3):
            raise DGLError(
                f"{relation.key} needs a message, a reduce and perhaps an apply function"
            )
        _, reducer, apply = (*functions, None)[:3]
        plain = reducer.name if isinstance(reducer, Reducer) and apply is None else None
        for name, rows in node_fields(relation, *functions).items():
            parts.setdefault((relation.key[2], name), []).append((relation.block, rows))
            reducers.setdefault((relation.key[2], name), set()).add(plain)
    out: dict[str, Fields] = {}
    for (node_type, name), given in parts.items():
        values, (reduce, *others) = [rows for _, rows in given], reducers[node_type, name]
        if callable(cross):
            result = cross(values) if len(values) > 1 else values[0]
        elif reduce in _NO_MESSAGE and not others:
            result = _extreme(given, reduce, cross)
        else:
            result = joined(values, cross)
        out.setdefault(node_type, {})[name] = result
    return out
