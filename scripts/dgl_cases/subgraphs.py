"""Batches, subgraphs, conversions and the samplers, set so that chance decides nothing."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import networkx
import scipy.sparse
import torch

from dgl_cases.run import Case, Run, fill
from dgl_cases.structure import described

T = torch.tensor
NODES, EDGES = T([9, 2, 5, 0, 13, 7]), T([20, 3, 11, 4])
BY_TYPE = {"user": NODES, "item": T([7, 0, 3, 9, 1])}


def by_ids(g: Any) -> Any:
    """For a graph whose edges, or nodes, the two libraries put in different orders."""
    out = {}
    for key in g.canonical_etypes:
        sides = zip((g.srcnodes[key[0]], g.dstnodes[key[2]]), g.edges(etype=key), strict=True)
        ends = [[side.data[n][rows] for n in sorted(side.data)] for side, rows in sides]
        order = g.edges[key].data["_ID"].argsort()
        out[key] = [[x[order] for x in own] for own in (*ends, [g.edges[key].data["e"]])]
    return [out, str([g.num_src_nodes(), g.num_dst_nodes()])]


def sorted_pairs(g: Any) -> Any:
    return [
        g.edges("uv", "srcdst"),
        str(g.canonical_etypes),
        {t: dict(g.nodes[t].data) for t in g.ntypes},
    ]


def sizes(g: Any) -> Any:
    counts = [*map(g.batch_num_nodes, g.ntypes), *map(g.batch_num_edges, g.canonical_etypes)]
    return [described(g), counts, str(g.batch_size)]


def readouts(dgl: Any, g: Any) -> Any:
    joined, out = dgl.batch([g, dgl.remove_edges(g, EDGES), g]), []
    for of, name in (("nodes", "u"), ("edges", "e")):
        for op in ("sum", "mean", "max"):
            out += [getattr(dgl, f"{op}_{of}")(joined, name, w) for w in (None, name)]
        out.append(getattr(dgl, f"readout_{of}")(joined, name, op="min"))
        out.append(getattr(dgl, f"softmax_{of}")(joined, name))
        out.append(getattr(dgl, f"broadcast_{of}")(joined, out[0]))
    return out


def grown(dgl: Any, g: Any) -> Any:
    g.add_nodes(2, {"new": torch.ones(2)})
    g.add_edges(T([1, 20]), 3, {"e": torch.ones(2, 2)})
    g.remove_edges(EDGES, store_ids=True)
    empty = dgl.DGLGraph()
    empty.add_edges([0, 3], [1, 1])
    return [described(g), described(empty)]


def queries(dgl: Any, g: Any) -> Any:
    u, v = g.find_edges(EDGES)
    found = [g.in_edges(NODES, "all"), g.out_edges(NODES, "all"), g.edge_ids(u, v, True)]
    found += [g.has_edges_between(u, v.flip(0)), str(g.has_edges_between(0, 1))]
    matrix = g.adj_external(True, scipy_fmt="csr")
    return [
        *found,
        g.adj_external().to_dense(),
        T(matrix.toarray()),
        dgl.to_simple(g).edge_ids(u, v),
    ]


def converted(dgl: Any, g: Any) -> Any:
    matrix = scipy.sparse.random(6, 6, 0.4, "csr", random_state=0)
    there = dgl.to_networkx(g, ["u"], ["e"])
    graphs = [dgl.from_scipy(matrix, "w"), dgl.from_networkx(there, ["u"], ["e"], "id")]
    graphs += [dgl.bipartite_from_scipy(matrix[:4].tocoo(), "a", "r", "b", "w")]
    graphs += [dgl.from_networkx(networkx.Graph([("c", "a"), ("b", "c")]))]
    largest = dgl.laplacian_lambda_max(dgl.batch([dgl.to_bidirected(g), graphs[-1]]))
    return [*map(described, graphs), T(largest).float()]


def walks(dgl: Any, _: Any) -> Any:
    path, sampling = dgl.graph((T([0, 1, 2, 3, 0]), T([1, 2, 3, 4, 4]))), dgl.sampling
    path.edata["p"] = T([1.0, 1, 1, 1, 0])
    typed = dgl.heterograph(
        {("a", "r", "b"): (T([0, 1]), T([1, 0])), ("b", "s", "a"): (T([1, 0]), T([1, 0]))}
    )
    visited = sampling.PinSAGESampler(typed, "a", "b", 3, 0.0, 4, 1)(T([0]))
    return [
        sampling.random_walk(path, T([0, 3]), length=3, prob="p", return_eids=True),
        sampling.random_walk(
            typed, T([0, 1]), metapath=["r", "s", "r"], restart_prob=T([0.0, 0, 1])
        ),
        sampling.node2vec_random_walk(path, T([1]), 0.5, 2, 3),
        described(visited),
    ]


def graph_loader(dgl: Any, g: Any) -> Any:
    items = [(g, 3), (dgl.remove_edges(g, EDGES), 1), (g, 2)]
    return [
        [sizes(joined), y] for joined, y in dgl.dataloading.GraphDataLoader(items, batch_size=2)
    ]


def own_sampler(dgl: Any, g: Any, exclude: str | None) -> Any:
    loading = dgl.dataloading

    class Own(loading.BlockSampler):
        def sample_blocks(self, g: Any, seed_nodes: Any, exclude_eids: Any = None) -> Any:
            frontier = g.sample_neighbors(seed_nodes, -1, exclude_edges=exclude_eids)
            block = dgl.to_block(frontier, seed_nodes)
            block.edata[dgl.EID] = frontier.edata[dgl.EID]
            return block.srcdata[dgl.NID], seed_nodes, [block]

    sampler = loading.as_edge_prediction_sampler(Own(), exclude) if exclude else Own()
    # In order, since DGL can sort the ids of a pair graph's edges and not the edges.
    batches = loading.DataLoader(g, NODES.sort().values, sampler, batch_size=4)
    return [[by_ids(own) if exclude else own, by_ids(block)] for _, own, (block,) in batches]


def shadow(dgl: Any, g: Any) -> Any:
    inputs, seeds, part = dgl.dataloading.ShaDowKHopSampler([-1, -1]).sample(g, NODES[:2])
    return [inputs[:2], inputs.sort().values, seeds, by_ids(part)]


EITHER = {
    "batch": lambda dgl, g: sizes(dgl.batch([dgl.batch([g, g]), g], ["u"], None)),
    "unbatch": lambda dgl, g: [*map(sizes, dgl.unbatch(dgl.batch([g, g])))],
    "reverse": lambda dgl, g: {  # DGL leaves the order of the edge types to chance
        key: value
        for key, value in described(dgl.reverse(g, copy_edata=True)).items()
        if key != "canonical_etypes"
    },
    "to_simple": lambda dgl, g: [described(dgl.to_simple(g)), dgl.to_simple(g, None, True)[1]],
    "ToSimple": lambda dgl, g: described(dgl.ToSimple("n", "mean")(g)),
    "AddReverse": lambda dgl, g: described(dgl.AddReverse()(g)),
    "AddReverse apart": lambda dgl, g: described(dgl.AddReverse(True, True)(g)),
    "AddSelfLoop": lambda dgl, g: described(
        dgl.Compose([dgl.AddSelfLoop(), dgl.AddSelfLoop(True, True)])(g)
    ),
    "RemoveSelfLoop": lambda dgl, g: sizes(dgl.RemoveSelfLoop()(dgl.batch([g, g]))),
    "to_bfloat16": lambda dgl, g: described(dgl.to_bfloat16(g)),
}
AROUND = {  # which take nodes
    "node_subgraph": lambda dgl, g, nodes: by_ids(g.subgraph(nodes)),
    "in_subgraph": lambda dgl, g, nodes: described(dgl.in_subgraph(g, nodes)),
    "out_subgraph": lambda dgl, g, nodes: by_ids(g.out_subgraph(nodes, relabel_nodes=True)),
    "to_block": lambda dgl, g, nodes: by_ids(dgl.to_block(g.in_subgraph(nodes), nodes)),
    "to_block apart": lambda dgl, g, nodes: by_ids(dgl.to_block(g.in_subgraph(nodes), None, False)),
    "in-neighbours": lambda dgl, g, nodes: by_ids(g.sample_neighbors(nodes, -1)),
    "out-neighbours": lambda dgl, g, nodes: by_ids(g.sample_neighbors(nodes, 99, "out")),
    "compact_graphs": lambda dgl, g, nodes: [
        *map(described, dgl.compact_graphs([g.in_subgraph(nodes), g.out_subgraph(nodes)], nodes))
    ],
}
PLAIN = {
    "edge_subgraph": lambda dgl, g: described(g.edge_subgraph(EDGES)),
    "edges by mask": lambda dgl, g: described(
        g.edge_subgraph(torch.arange(30) % 3 == 0, relabel_nodes=False)
    ),
    "own sampler": partial(own_sampler, exclude=None),
    "own sampler of edges": partial(own_sampler, exclude="self"),
    **{
        case.__name__: case
        for case in (readouts, grown, queries, converted, walks, graph_loader, shadow)
    },
}
TYPED = {
    "edge_subgraph": lambda dgl, g: described(g.edge_subgraph({"rates": EDGES, "marks": EDGES})),
    "metapath": lambda dgl, g: sorted_pairs(dgl.metapath_reachable_graph(g, ["rates", "rated_by"])),
}


def on_filled(run: Run, kind: str, case: Any, more: Any = ()) -> Any:
    g = run.graph(kind)
    fill(run, g, {"u": (2,), "e": (2,)})
    return case(run.dgl, g, *more)


def subgraph_cases() -> Iterator[Case]:
    for kind, own, nodes in (("plain graph", PLAIN, NODES), ("typed graph", TYPED, BY_TYPE)):
        for name, case in (EITHER | own | AROUND).items():
            more = [nodes] * (name in AROUND)
            yield f"{name}, {kind}", partial(on_filled, kind=kind, case=case, more=more)
