"""Neighbours, walks and negatives, one call at a time. As in DGL, a walk follows out-edges."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from khop._base.arguments import (
    ArrayLike,
    as_choice,
    as_flag,
    as_int,
    as_list,
    as_number,
    as_share,
    as_tensor,
    as_text,
    is_dense,
)
from khop._base.devices import Device
from khop._graph import MAX_NODES, RelationKey, Structure, structure_of
from khop._sampling import hops_of, most_visited, round_trips, sample, walk, walk_options
from khop.dgl._copies import graph_to_draw_from
from khop.dgl._errors import DGLError, absent_from
from khop.dgl._frame import Frame
from khop.dgl._graph import DGLGraph, face_of, parts_of
from khop.dgl._parts import EdgeType, Parts
from khop.dgl._queries import joining
from khop.dgl._seeds import next_generator, next_random_seed
from khop.dgl._subgraphs import nodes_by_type, on_all_nodes

__all__ = [
    "PinSAGESampler",
    "RandomWalkNeighborSampler",
    "global_uniform_negative_sampling",
    "node2vec_random_walk",
    "random_walk",
    "sample_neighbors",
]
__getattr__ = absent_from("dgl.sampling")
_NEGATIVE_ROUNDS = 8


def _turned(key: RelationKey, outwards: bool = True) -> RelationKey:
    return (key[2], key[1], key[0]) if outwards else key


def sample_neighbors(
    g: DGLGraph,
    nodes: Any,
    fanout: int | Mapping[Any, int],
    edge_dir: str = "in",
    prob: str | None = None,
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    *,
    exclude_edges: Any = None,
    output_device: Device | None = None,
) -> DGLGraph:
    """A graph with all the nodes, and `fanout` of each given node's edges of each type.

    `edge_dir` is "in" or "out". `EID` holds the edges' ids. The rest is as in `NeighborSampler`.
    """
    parts, out = (
        parts_of(g, "sample_neighbors"),
        as_choice(edge_dir, "edge_dir", ("in", "out")) == "out",
    )
    graph = graph_to_draw_from(parts, "sample_neighbors", prob, reverse=out)
    counts = parts.by_relation(fanout) if isinstance(fanout, Mapping) else None
    if counts is not None and len(counts) < len(parts.edges):
        raise DGLError("fanout needs an entry for every edge type; give 0 to skip one")
    fanouts = {
        _turned(key, out): [as_int(counts[key] if counts else fanout, "fanout", -1, MAX_NODES)]
        for key in parts.edges
    }
    hidden = {} if exclude_edges is None else parts.by_relation(exclude_edges)
    seeds = nodes_by_type(parts, nodes, "nodes")
    drawn = sample(
        graph,
        seeds,
        fanouts,
        random_seed=next_random_seed(),
        replace=replace,
        disjoint=True,  # so that each copy of a repeated node draws for itself
        weighted=prob is not None,
        exclude={
            _turned(k, out): parts.edges[k].rows(e, "exclude_edges") for k, e in hidden.items()
        },
    )
    hops, listed = hops_of(drawn), {}
    for r, key in enumerate(hops.schema.relations.keys):
        rows = zip(hops.schema.endpoints[r], hops.pairs[r], strict=True)
        pairs = torch.stack([hops.node_ids[t][own] for t, own in rows])
        listed[_turned(key, out)] = pairs.flip(0) if out else pairs, hops.edge_ids[r]
    ndata, edata = as_flag(copy_ndata, "copy_ndata"), as_flag(copy_edata, "copy_edata")
    source = parts.copy(lambda f: f if (ndata if isinstance(f.key, str) else edata) else f.blank())
    return on_all_nodes(source, listed).to(output_device)


def _path(g: Parts, metapath: object) -> list[RelationKey]:
    """The relations of the reversed graph that follow these edge types forwards."""
    keys = [g.relation(etype).key for etype in as_list(metapath, "metapath", "edge types")]
    for before, after in itertools.pairwise(keys):
        if before[2] != after[0]:
            raise DGLError(f"metapath does not chain: {before} is followed by {after}")
    return [_turned(key) for key in keys]


def _forwards(g: Parts, prob: str | None) -> Structure:
    return structure_of(graph_to_draw_from(g, "a walk", prob, reverse=True))


def _traces(g: Parts, graph: Structure, options: Any, nodes: object) -> list[torch.Tensor]:
    options.random_seed = next_random_seed()
    traces, ids = walk(graph, options, nodes, "nodes")
    ids = ids.view(len(traces), options.length if options.with_edge_ids else 0)
    return [traces.to(g.idtype), ids.to(g.idtype)]


def random_walk(
    g: DGLGraph,
    nodes: ArrayLike,
    *,
    metapath: Sequence[EdgeType] | None = None,
    length: int | None = None,
    prob: str | None = None,
    restart_prob: float | torch.Tensor | None = None,
    return_eids: bool = False,
) -> tuple[torch.Tensor, ...]:
    """One walk from each node. Returns their nodes, perhaps their edges, and each column's type.

    Args:
        g: The graph.
        nodes: The starts. A walk that has ended holds -1.
        metapath: The edge type of each step.
        length: The number of steps, in place of a metapath on a graph of one edge type.
        prob: The edge field to choose edges in proportion to.
        restart_prob: The chance that a walk ends before a step; or one chance for each step.
        return_eids: Also return the edges' ids.
    """
    parts = parts_of(g, "random_walk")
    if metapath is None:
        steps, path = as_int(length, "length", most=2**20), [_turned(parts.relation().key)]
    else:
        steps = len(path := _path(parts, metapath))
        if length is not None and as_int(length, "length") != steps:
            raise DGLError(f"length is {length}, but metapath has {steps} steps")
    graph = _forwards(parts, prob)
    options = walk_options(graph, steps, path, prob is not None)
    options.with_edge_ids = as_flag(return_eids, "return_eids")
    if restart_prob is not None:
        by_step = is_dense(restart_prob) and restart_prob.dim() == 1
        chances = (
            as_tensor(restart_prob, "restart_prob").tolist() if by_step else [restart_prob] * steps
        )
        if len(chances) != steps:
            raise DGLError(f"restart_prob has {len(chances)} chances for {steps} steps")
        options.stops = [as_share(chance, "restart_prob") for chance in chances]
    names = [path[0][2], *(path[step % len(path)][0] for step in range(steps))]
    types = torch.tensor([*map(parts.ntypes.index, names)], dtype=g.idtype, device=g.device)
    return *_traces(parts, graph, options, nodes)[: 1 + return_eids], types


def node2vec_random_walk(
    g: DGLGraph,
    nodes: ArrayLike,
    p: float,
    q: float,
    walk_length: int,
    prob: str | None = None,
    return_eids: bool = False,
) -> Any:
    """The walks of `khop.random_walks`, along out-edges; with `return_eids`, their edges too."""
    parts = parts_of(g, "node2vec_random_walk")
    graph = _forwards(parts, prob)
    steps = as_int(walk_length, "walk_length", most=MAX_NODES - 1)
    options = walk_options(graph, steps, [_turned(parts.relation().key)], prob is not None)
    options.p, options.q = as_number(p, "p"), as_number(q, "q")
    options.with_edge_ids = as_flag(return_eids, "return_eids")
    traces, ids = _traces(parts, graph, options, nodes)
    return (traces, ids) if return_eids else traces


class RandomWalkNeighborSampler:
    """Called with nodes, it gives a graph of edges to each from those that its walks visit most.

    Args:
        G: The graph.
        num_traversals: The most times that a walk follows the metapath.
        termination_prob: The chance that it ends after each.
        num_random_walks: How many start from each node.
        num_neighbors: The most neighbours that a node gets. It may be one of its own.
        metapath: Edge types that lead back to the node type that they leave from.
        weight_column: The edge field for the number of visits.
    """

    def __init__(
        self,
        G: DGLGraph,
        num_traversals: int,
        termination_prob: float,
        num_random_walks: int,
        num_neighbors: int,
        metapath: Sequence[EdgeType] | None = None,
        weight_column: str = "weights",
    ) -> None:
        self.G, parts = G, parts_of(G, type(self).__name__)
        self._walks = (
            _path(parts, [None] if metapath is None else metapath),
            as_int(num_traversals, "num_traversals", 1, 2**16),
            as_share(termination_prob, "termination_prob"),
        )
        round_trips(_forwards(parts, None), *self._walks, False)  # checks the metapath
        self.num_random_walks = as_int(num_random_walks, "num_random_walks", 1, MAX_NODES)
        self.num_neighbors = as_int(num_neighbors, "num_neighbors")
        self.weight_column = as_text(weight_column, "weight_column")

    def __call__(self, seed_nodes: ArrayLike) -> DGLGraph:
        parts = parts_of(self.G, type(self).__name__)
        graph, t = _forwards(parts, None), self._walks[0][0][2]
        options, nodes = round_trips(graph, *self._walks, False), parts.nodes[t].blank()
        options.random_seed = next_random_seed()
        seeds, limits = (
            nodes.rows(seed_nodes, "seed_nodes"),
            (self.num_random_walks, self.num_neighbors),
        )
        pairs, counts = most_visited(graph, options, seeds, *limits, counts_start=True)
        edges = Frame(key := (t, "_E", t), len(counts), nodes.device, nodes.idtype)
        edges[self.weight_column] = counts.to(nodes.idtype)
        return face_of(Parts.of_pairs({key: pairs}, {t: nodes}, {key: edges}))


class PinSAGESampler(RandomWalkNeighborSampler):
    """Its metapath goes from `ntype` to `other_type` and back, by the one edge type each way."""

    def __init__(
        self,
        G: DGLGraph,
        ntype: str,
        other_type: str,
        num_traversals: int,
        termination_prob: float,
        num_random_walks: int,
        num_neighbors: int,
        weight_column: str = "weights",
    ) -> None:
        ends, keys = (
            (as_text(ntype, "ntype"), as_text(other_type, "other_type")),
            parts_of(G, "PinSAGESampler").edges,
        )
        there, back = ([key for key in keys if key[::2] == way] for way in (ends, ends[::-1]))
        if len(there) != 1 or len(back) != 1:
            raise DGLError(f"ntype and other_type need one edge type each way, not {there + back}")
        counts = num_traversals, termination_prob, num_random_walks, num_neighbors
        super().__init__(G, *counts, there + back, weight_column)


def global_uniform_negative_sampling(
    g: DGLGraph,
    num_samples: int,
    exclude_self_loops: bool = True,
    replace: bool = False,
    etype: EdgeType | None = None,
) -> tuple[torch.Tensor, ...]:
    """Sources and destinations that no edge joins. A nearly complete graph may give too few."""
    one = parts_of(g, "global_uniform_negative_sampling").relation(etype)
    count, generator = as_int(num_samples, "num_samples", most=MAX_NODES), next_generator()
    no_loops = as_flag(exclude_self_loops, "exclude_self_loops") and one.key[0] == one.key[2]
    distinct, width = not as_flag(replace, "replace"), one.dst.count
    found = torch.empty(0, dtype=torch.int64, device="cpu")  # as source * width + destination
    for _ in range(_NEGATIVE_ROUNDS if one.src.count * width else 0):
        if len(found) >= count:
            break
        size = [2 * (count - len(found)) + 16]
        drawn = torch.randint(one.src.count * width, size, generator=generator, device="cpu")
        pairs = torch.stack([drawn // width, drawn % width])
        is_free = pairs[0] != pairs[1] if no_loops else torch.ones_like(drawn, dtype=torch.bool)
        is_free[joining(one, pairs.to(g.device))[0].cpu()] = False
        found = torch.cat([found, drawn[is_free]])
        found = found.unique() if distinct else found
    found = found[torch.randperm(len(found), generator=generator, device="cpu")[:count]]
    return tuple(
        ids.to(g.device, g.idtype) for ids in (found // max(width, 1), found % max(width, 1))
    )
