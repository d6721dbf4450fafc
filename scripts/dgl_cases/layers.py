"""The layers, with the parameters of DGL's own."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from dgl_cases.run import NODES, REDUCERS, RELATIONS, Case, Run


def layer(run: Run, kind: str, name: str, made: Any, options: Any, given: Any, extra: Any) -> Any:
    g = run.graph(kind)
    module = run.loaded(getattr(run.dgl.nn, name)(*made, **options))
    widths = made[0] if isinstance(made[0], tuple) else (made[0], made[0])
    x = run.rows(g, "u", *extra, widths[0])
    if kind.startswith("bipartite") or isinstance(made[0], tuple):
        x = x, run.rows(g, "v", *extra, widths[1])
    named = {key: run.rows(g, "e", *shape, name=key) for key, shape in given.items()}
    if name == "RelGraphConv":
        named["etypes"] = run.ids(g, "e") % 3  # the fourth kind has no edge
    if name == "GraphConv" and not options.get("weight", True):
        named["weight"] = torch.linspace(-1, 1, made[0] * made[1]).view(made)
    if name != "GATConv":
        return module(g, x, **named)
    out, shares = module(g, x, get_attention=True, **named)
    return [out, run.by_id(g, "e", shares)]


def typed_layer(run: Run, kind: str, aggregate: str) -> Any:
    g, nn = run.graph(kind), run.dgl.nn
    modules = {
        "rates": nn.SAGEConv(6, 4, "mean"),
        "rated_by": nn.SAGEConv((6, 6), 4, "pool"),
        RELATIONS[2]: nn.GraphConv(6, 4),
        "marks": nn.GMMConv(6, 4, 2, 3),
    }
    module = run.loaded(nn.HeteroGraphConv(modules, aggregate))
    x = {t: run.rows(g, "u", 6, key=t) for t in NODES}
    weight = {"follows": {"edge_weight": run.rows(g, "e", key="follows")}}
    return module(g, x, {"marks": (run.rows(g, "e", 2, key="marks"),)}, weight)


def layer_cases() -> Iterator[Case]:
    allow, act = {"allow_zero_in_degree": True}, {"activation": torch.tanh}
    variants: list[tuple[Any, ...]] = []
    for widths, weighted in itertools.product([(6, 2), (4, 32)], ({}, {"edge_weight": ()})):
        for kind, bias in itertools.product(("mean", "gcn", "pool", "lstm"), (True, False)):
            variants.append(("SAGEConv", (*widths, kind), {"bias": bias, **act}, weighted, ()))
        for norm, own in itertools.product(("both", "left", "right", "none"), (True, False)):
            variants.append(
                ("GraphConv", widths, {"norm": norm, "weight": own, **allow, **act}, weighted, ())
            )
        for residual, bias in itertools.product((True, False), repeat=2):
            variants.append(
                (
                    "GATConv",
                    (*widths, 3),
                    {"residual": residual, "bias": bias, **allow},
                    weighted,
                    (),
                )
            )
    for widths in [(6, 6), (4, 32), (6, 2)]:
        for reduce, residual in itertools.product(("sum", "mean", "max"), (True, False)):
            variants.append(
                ("GMMConv", (*widths, 2, 3, reduce, residual), allow, {"pseudo": (2,)}, ())
            )
        for form, plain in itertools.product((None, "basis", "bdd"), (True, False)):
            options = {} if plain else {"bias": False, "self_loop": False, **act}
            variants.append(
                (
                    "RelGraphConv",
                    (*widths, 4, form, 2),
                    options,
                    {} if plain else {"norm": (1,)},
                    (),
                )
            )
    variants += [
        ("RelGraphConv", (6, 16, 4), {"layer_norm": True}, {}, ()),
        ("SAGEConv", ((6, 3), 4, "mean"), {"norm": torch.sigmoid}, {"edge_weight": (1,)}, ()),
        ("SAGEConv", (6, 4, "mean"), {}, {"edge_weight": (4,)}, ()),
        ("SAGEConv", (6, 4, "mean"), {}, {}, (2,)),
        ("GraphConv", (6, 4), allow, {}, (2,)),
        (
            "GATConv",
            ((6, 3), 4, 2),
            {"residual": True, "negative_slope": 0.5, **allow, **act},
            {},
            (),
        ),
        ("GATConv", (6, 4, 2), {"residual": True, **allow}, {}, (2,)),
        ("GMMConv", ((6, 3), 4, 2, 3), {"residual": True, **allow}, {"pseudo": (2,)}, ()),
    ]
    for kind in ("plain graph", "plain block", "bipartite graph", "bipartite block"):
        for name, made, options, given, extra in variants:
            paired = kind.startswith("bipartite") or isinstance(made[0], tuple)
            shuffled = "lstm" in made and kind.endswith("block")  # DGL draws a list in any order
            if not shuffled and not (paired and name == "RelGraphConv"):
                call = partial(
                    layer,
                    kind=kind,
                    name=name,
                    made=made,
                    options=options,
                    given=given,
                    extra=extra,
                )
                shown = {key: callable(value) or value for key, value in options.items()}
                yield f"{name}{made} {shown} {given} {extra}, {kind}", call
    for kind, aggregate in itertools.product(("typed graph", "typed block"), (*REDUCERS, "stack")):
        yield (
            f"HeteroGraphConv {aggregate}, {kind}",
            partial(typed_layer, kind=kind, aggregate=aggregate),
        )


def other_layer(run: Run, kind: str, make: Any, weighted: bool, more: Any) -> Any:
    g = run.graph(kind)
    if kind == "plain graph":
        g = run.dgl.batch([g.edge_subgraph(torch.arange(n), relabel_nodes=False) for n in (22, 8)])
    module = run.loaded(make(run.dgl.nn))
    x = run.rows(g, "u", 6)
    x = (x, run.rows(g, "v", 6)) if kind.startswith("bipartite") else x
    named = {"edge_weight": run.rows(g, "e").abs()} if weighted else {}
    return module(g, x, *more, **named)


def tables(run: Run) -> Any:
    nn = run.dgl.nn
    basis, rows = nn.WeightBasis((2, 3), 2, 4), nn.HeteroEmbedding({"a": 4, ("a", "r", "b"): 2}, 3)
    run.loaded(torch.nn.ModuleList([basis, rows]))
    return [basis(), rows({"a": torch.tensor([3, 0])}), rows.weight]


def other_layer_cases() -> Iterator[Case]:
    allow, dense = {"allow_zero_in_degree": True}, torch.nn.Linear
    whole, every = ["plain graph"], ["plain graph", "plain block", "bipartite graph"]
    made = {
        "APPNPConv": (lambda nn: nn.APPNPConv(3, 0.2), whole, True),
        "SGConv": (lambda nn: nn.SGConv(6, 4, 2, norm=torch.tanh, **allow), whole, True),
        "TAGConv": (lambda nn: nn.TAGConv(6, 4, 3, activation=torch.tanh), whole, True),
        "ChebConv": (lambda nn: nn.ChebConv(6, 4, 4), whole, False),
        "AGNNConv": (lambda nn: nn.AGNNConv(0.7, **allow), every, False),
        "GINConv": (lambda nn: nn.GINConv(dense(6, 4), "sum", 0.2, True, torch.tanh), every, True),
        "GINConv max": (lambda nn: nn.GINConv(None, "max"), every, True),
        "GATv2Conv": (lambda nn: nn.GATv2Conv(6, 4, 2, residual=True, **allow), every, False),
        "GATv2Conv shared": (
            lambda nn: nn.GATv2Conv(6, 3, 2, 0, 0, 0.5, True, torch.tanh, True, False, True),
            every,
            False,
        ),
        "SumPooling": (lambda nn: nn.pytorch.glob.SumPooling(), whole, False),
        "AvgPooling": (lambda nn: nn.AvgPooling(), whole, False),
        "MaxPooling": (lambda nn: nn.MaxPooling(), whole, False),
        "attention pooling": (
            lambda nn: nn.GlobalAttentionPooling(dense(6, 1), dense(6, 2)),
            whole,
            False,
        ),
    }
    for name, (make, kinds, takes_weights) in made.items():
        for kind, weighted in itertools.product(kinds, {False, takes_weights}):
            more = [[1.5, 1.8]] * (name == "ChebConv")
            case = partial(other_layer, kind=kind, make=make, weighted=weighted, more=more)
            yield f"{name} {weighted}, {kind}", case
    yield "tables", tables
