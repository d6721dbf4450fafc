"""Building graphs, changing them, and the loader."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from dgl_cases.run import EDGES, REDUCERS, Case, Run, fill


def described(g: Any) -> Any:
    names = (
        "ntypes srctypes dsttypes canonical_etypes is_block is_homogeneous is_unibipartite idtype"
    )
    facts: dict[Any, Any] = {name: str(getattr(g, name)) for name in names.split()}
    facts["counts"] = str([g.num_nodes(), g.num_src_nodes(), g.num_dst_nodes(), g.num_edges()])
    if g.is_block:
        return facts | {"fields": str([sorted(data) for data in (g.srcdata, g.dstdata, g.edata)])}
    for key in g.canonical_etypes:
        edges = g.edges("all", etype=key), g.edges("uv", "srcdst", key)
        facts[key] = [
            *edges,
            g.in_degrees(etype=key),
            g.out_degrees(etype=key),
            dict(g.edges[key].data),
        ]
    return facts | {t: dict(g.nodes[t].data) for t in g.ntypes}


def transformed(run: Run, kind: str, name: str, options: Any) -> Any:
    g = run.graph(kind)
    fill(run, g, {"u": (2,), "e": (2,)})
    return described(getattr(run.dgl, name)(g, **options))


def two_layers(run: Run, kind: str, exclude: str | None) -> Any:
    """The edges of each layer of a batch, by id."""
    loading, g = run.dgl.dataloading, run.graph(kind)
    # In order, since DGL's exclusion can sort a batch's edge ids and not its edges.
    sampler, seeds = loading.NeighborSampler([-1, -1]), torch.tensor([2, 7, 10])
    if exclude is not None:
        reverses = {
            "reverse_eids": torch.arange(EDGES).flip(0),
            "reverse_etypes": {"rates": "rated_by"},
        }
        sampler = loading.as_edge_prediction_sampler(sampler, exclude or None, **reverses)
    if kind.startswith("typed"):
        seeds = {"item" if exclude is None else "rates": seeds}
    _, middle, blocks = next(iter(loading.DataLoader(g, seeds, sampler, batch_size=3)))
    out = [[run.ids(b, "e", key).sort().values for key in g.canonical_etypes] for b in blocks]
    if exclude is None:
        return [out, middle]
    for key in g.canonical_etypes:
        nodes = (middle.nodes[key[i]].data["_ID"] for i in (0, 2))
        out.append([ids[rows] for ids, rows in zip(nodes, middle.edges(etype=key), strict=True)])
    return [out, middle.edata["_ID"]]


def structure_cases() -> Iterator[Case]:
    for shape, what in itertools.product(("plain", "typed", "bipartite"), ("graph", "block")):
        yield f"{shape} {what}", lambda run, kind=f"{shape} {what}": described(run.graph(kind))
    indptr, indices, ids = map(torch.tensor, ([0, 2, 2, 5], [1, 2, 0, 2, 1], [3, 0, 4, 1, 2]))
    for form, count in itertools.product(("csr", "csc"), (0, 5)):
        yield (
            f"{form} {count}",
            lambda run, data=(form, (indptr, indices, ids[:count])): described(run.dgl.graph(data)),
        )
    yield "int32", lambda run: described(run.dgl.graph((indices.int(), ids.int())))
    yield "list of edges", lambda run: described(run.dgl.graph([(0, 1), (2, 3)]))
    changes = [("add_self_loop", {"fill_data": value}) for value in (1.0, 3, *REDUCERS)]
    changes += [
        ("remove_self_loop", {}),
        ("to_bidirected", {}),
        ("to_bidirected", {"copy_ndata": True}),
    ]
    changes += [
        ("add_reverse_edges", {"copy_edata": a, "exclude_self": b})
        for a in (True, False)
        for b in (True, False)
    ]
    for name, options in changes:
        yield (
            f"{name} {options}",
            partial(transformed, kind="plain graph", name=name, options=options),
        )
    typed = {
        "add_self_loop": {"etype": "follows"},
        "remove_self_loop": {"etype": "follows"},
        "add_reverse_edges": {"ignore_bipartite": True, "copy_edata": True},
    }
    for name, options in typed.items():
        yield f"{name}, typed", partial(transformed, kind="typed graph", name=name, options=options)
    for kind, reverse in (("plain graph", "reverse_id"), ("typed graph", "reverse_types")):
        for exclude in (None, "", "self", reverse):
            yield (
                f"loader, exclude {exclude!r}, {kind}",
                partial(two_layers, kind=kind, exclude=exclude),
            )
