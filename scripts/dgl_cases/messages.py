"""Built-in and own functions, and the operators."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from dgl_cases.run import REDUCERS, RELATIONS, Case, Run, fill


def built_in(run: Run, kind: str, name: str, shapes: Any, reduce: str | None, at_once: bool) -> Any:
    g, out = run.graph(kind), {}
    fill(run, g, shapes)
    message = getattr(run.fn, name)(*shapes, "m")
    for key in g.canonical_etypes:
        if reduce is None:
            g.apply_edges(message, etype=None if at_once else key)
            out[key] = run.by_id(g, "e", g.edges[key].data["m"], key)
        else:
            g.update_all(message, getattr(run.fn, reduce)("m", "o"), etype=None if at_once else key)
            out[key] = g.dstnodes[key[2]].data["o"]
    # DGL's backward pass fails for a maximum or minimum over many edge types at once.
    return {k: v.detach() for k, v in out.items()} if at_once and reduce in ("max", "min") else out


def own_functions(run: Run, kind: str, own_reduce: bool) -> Any:
    def message(edges: Any) -> Any:
        return {"m": (edges.src["u"] * edges.data["e"]).tanh() - edges.dst["v"]}

    def reduce(nodes: Any) -> Any:
        return {
            "out": (nodes.mailbox["m"].softmax(1) * nodes.mailbox["m"]).sum(1) * nodes.data["v"]
        }

    g = run.graph(kind)
    fill(run, g, {"u": (3,), "v": (3,), "e": (1,)})
    reducer = reduce if own_reduce else run.fn.mean("m", "out")
    g.update_all(message, reducer, lambda nodes: {"more": nodes.data["out"] + nodes.data["v"]})
    g.apply_edges(message)
    return [str("out" in g.dstdata), g.dstdata["more"], run.by_id(g, "e", g.edata["m"])]


def across(run: Run, kind: str, reduce: str, cross: Any) -> Any:
    g = run.graph(kind)
    fill(run, g, {"u": (3,), "e": (1,)})
    functions = run.fn.u_mul_e("u", "e", "m"), getattr(run.fn, reduce)("m", "out")
    g.multi_update_all({key[1]: functions for key in RELATIONS}, cross)
    return g.dstdata["out"]


def softmax(run: Run, kind: str, norm_by: str) -> Any:
    g = run.graph(kind)
    scores = {key: run.rows(g, "e", 2, 1, key=key) for key in g.canonical_etypes}
    if len(scores) == 1:
        return run.by_id(g, "e", run.dgl.ops.edge_softmax(g, *scores.values(), norm_by=norm_by))
    shares = run.dgl.ops.edge_softmax(g, scores, norm_by=norm_by)
    return {key: run.by_id(g, "e", values, key) for key, values in shares.items()}


def message_cases() -> Iterator[Case]:
    kinds = [
        f"{shape} {what}"
        for shape in ("plain", "bipartite", "typed")
        for what in ("graph", "block")
    ]
    sizes = [((4,), (4,)), ((2, 4), (2, 1)), ((2, 4), (4,)), ((), ())]
    messages = [(f"copy_{at}", {at: shape}) for at in "ue" for shape in ((), (2, 3))]
    for (a, b), op in itertools.product(
        itertools.permutations("uve", 2), ("add", "sub", "mul", "div", "dot")
    ):
        usable = [
            pair for pair in sizes if op != "dot" or (pair[0] and pair[0][-1:] == pair[1][-1:])
        ]
        messages += [(f"{a}_{op}_{b}", {a: left, b: right}) for left, right in usable]
    for kind, (name, shapes), reduce in itertools.product(kinds, messages, (None, *REDUCERS)):
        case = partial(built_in, kind=kind, name=name, shapes=shapes, reduce=reduce)
        yield f"{name} {shapes} {reduce}, {kind}", partial(case, at_once=False)
        # Over many edge types at once DGL has no blocks, mean or broadcasting, and few messages.
        runs = ("copy_u", "copy_e", "u_add_e", "u_mul_e") if reduce else ("u_add_v", "u_dot_v")
        alike = {*shapes.values()} <= {(4,), (2, 3)}
        if kind == "typed graph" and name in runs and alike and reduce != "mean":
            yield f"{name} {shapes} {reduce}, {kind} at once", partial(case, at_once=True)
    for kind, own in itertools.product(kinds[:4], (False, True)):
        yield f"own functions {own}, {kind}", partial(own_functions, kind=kind, own_reduce=own)
    # On a typed block, DGL's edge_softmax ends the process.
    for kind, by in [*itertools.product(kinds[:4], ("dst", "src")), ("typed graph", "dst")]:
        yield f"edge_softmax by {by}, {kind}", partial(softmax, kind=kind, norm_by=by)
    crosses = {name: name for name in (*REDUCERS, "stack")} | {
        "own": lambda parts: parts[0] - parts[1]
    }
    for kind, reduce, cross in itertools.product(kinds[4:], REDUCERS, crosses):
        if cross != "own" or reduce in ("sum", "mean"):  # or DGL hands the function infinities
            yield (
                f"multi_update_all {reduce} {cross}, {kind}",
                partial(across, kind=kind, reduce=reduce, cross=crosses[cross]),
            )


def finite(out: torch.Tensor) -> torch.Tensor:
    """DGL gives the gradient of an empty list's infinity to the first row, so none goes back."""
    return torch.where(out.isinf(), out.detach(), out)


def operator(run: Run, kind: str, name: str) -> Any:
    g = run.graph(kind)
    operands = [run.rows(g, part, 2, 3) for part in name.split("_") if part in "uve"]
    out = getattr(run.dgl.ops, name)(g, *operands)
    return finite(out) if name.endswith(REDUCERS) else run.by_id(g, "e", out)


def general_operators(run: Run) -> Any:
    g, ops, sizes = run.graph("plain graph"), run.dgl.ops, torch.tensor([4, 0, 26])
    u, v, e = (run.rows(g, place, 3) for place in "uve")
    out = [finite(ops.gspmm(g, "copy_rhs", "max", None, e)), ops.gspmm(g, "div", "mean", u, e)]
    out += [ops.gsddmm(g, "dot", u, v), ops.gsddmm(g, "sub", e, u, "e", "u")]
    return [
        *out,
        ops.segment_softmax(sizes, e),
        *(ops.segment_reduce(sizes, e, r) for r in REDUCERS),
    ]


def operator_cases() -> Iterator[Case]:
    ops = ("add", "sub", "mul", "div")
    names = [f"{a}_{op}_{b}" for a, b in itertools.permutations("uve", 2) for op in (*ops, "dot")]
    messages = ["copy_u", "copy_e", *(f"u_{op}_e" for op in ops)]
    names += ["copy_u", "copy_v", "copy_e", *(f"{m}_{r}" for m in messages for r in REDUCERS)]
    for kind, name in itertools.product(("plain graph", "bipartite block"), names):
        yield f"ops.{name}, {kind}", partial(operator, kind=kind, name=name)
    yield "general operators", general_operators
