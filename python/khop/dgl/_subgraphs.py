"""Graphs and blocks of some of a graph's nodes and edges. `NID` and `EID` say which."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch

from khop._base.arguments import as_flag, as_list
from khop._base.devices import Device
from khop._graph import RelationKey
from khop._sampling import hops_of, sample
from khop.dgl._errors import DGLError, not_offered
from khop.dgl._frame import EID, NID, Frame, of_type
from khop.dgl._graph import DGLGraph, face_of, parts_of
from khop.dgl._parts import Parts
from khop.dgl._queries import incident

# By relation: some sources and destinations, and their ids if they are the graph's edges.
Listed: TypeAlias = Mapping[RelationKey, tuple[torch.Tensor, torch.Tensor | None]]
Nodes: TypeAlias = dict[str, torch.Tensor]


def _no_ids(g: Parts) -> torch.Tensor:
    return torch.empty(0, dtype=torch.int64, device=g.device)


def nodes_by_type(g: Parts, nodes: object, name: str) -> Nodes:
    """Checked ids for every node type."""
    given = {
        t: of_type(g.nodes, t).rows(ids, name, True) for t, ids in g.by_node_type(nodes).items()
    }
    return {t: given.get(t, _no_ids(g)) for t in g.nodes}


def pairs_by_id(g: Parts, ids: Mapping[RelationKey, torch.Tensor]) -> Listed:
    moved = {key: own.to(g.device) for key, own in ids.items()}
    return {key: (g.relations[key].block.edge_index[:, own], own) for key, own in moved.items()}


def _edges(
    g: Parts, listed: Listed, store_ids: bool
) -> tuple[dict[RelationKey, torch.Tensor], dict[RelationKey, Frame]]:
    """Pairs and a frame for every relation."""
    pairs, frames, none = {}, {}, _no_ids(g)
    for key, frame in g.edges.items():
        pairs[key], ids = listed.get(key, (none.view(2, 0), none))
        blank = Frame(key, pairs[key].shape[1], g.device, g.idtype)
        frames[key] = blank if ids is None else frame.part(ids, store_ids)
    return pairs, frames


def on_all_nodes(g: Parts, listed: Listed, store_ids: bool = True) -> DGLGraph:
    pairs, edges = _edges(g, listed, store_ids)
    nodes = {t: frame.unbatched() for t, frame in g.nodes.items()}
    return face_of(Parts.of_pairs(pairs, nodes, edges))


def _in_order_of_appearance(ids: list[torch.Tensor]) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """The distinct ids, and the place among them of each one that was given."""
    joined = torch.cat(ids)
    distinct, inverse = joined.unique(return_inverse=True)
    places = torch.arange(len(joined), device=joined.device)
    order = torch.empty_like(distinct).scatter_reduce(
        0, inverse, places, "amin", include_self=False
    )
    order = order.argsort()
    return distinct[order], list(order.argsort()[inverse].split([*map(len, ids)]))


def compact_pairs(
    g: Parts, lists: Sequence[Listed], kept: Nodes | None = None, store_ids: bool = True
) -> list[DGLGraph]:
    """A graph for each list of edges, all on the nodes that are kept or that any edge touches."""
    return _compacted(g, [_edges(g, listed, store_ids) for listed in lists], kept, store_ids)


def _compacted(
    g: Parts,
    graphs: list[tuple[dict[RelationKey, torch.Tensor], dict[RelationKey, Frame]]],
    kept: Nodes | None,
    store_ids: bool,
) -> list[DGLGraph]:
    ends = {t: [kept[t] if kept else _no_ids(g)] for t in g.nodes}
    for key, pairs in (item for own, _ in graphs for item in own.items()):
        for t, ids in zip(key[::2], pairs, strict=True):
            ends[t].append(g.nodes[t].rows(ids, "the edges' ends"))
    numbered = {t: _in_order_of_appearance(ids) for t, ids in ends.items()}
    rows, out = {t: iter(places[1:]) for t, (_, places) in numbered.items()}, []
    for own, edges in graphs:
        relabelled = {key: torch.stack([next(rows[t]) for t in key[::2]]) for key in own}
        nodes = {t: g.nodes[t].part(ids, store_ids) for t, (ids, _) in numbered.items()}
        out.append(face_of(Parts.of_pairs(relabelled, nodes, edges)))
    return out


def _of_edges(
    g: Parts, listed: Listed, relabel: bool, store: bool, device: Device | None
) -> DGLGraph:
    store = as_flag(store, "store_ids")
    if as_flag(relabel, "relabel_nodes"):
        return compact_pairs(g, [listed], None, store)[0].to(device)
    return on_all_nodes(g, listed, store).to(device)


def induced(g: Parts, nodes: Nodes, exclude: Any = None, store_ids: bool = True) -> DGLGraph:
    whole = g.whole("a subgraph")
    hops = hops_of(sample(whole, nodes, [], induced=True, exclude=exclude, random_seed=0))
    keys = hops.schema.relations.keys
    pairs, edges = _edges(
        g, dict(zip(keys, zip(hops.pairs, hops.edge_ids, strict=True), strict=True)), store_ids
    )
    frames = {t: frame.part(nodes[t], store_ids) for t, frame in g.nodes.items()}
    return face_of(Parts.of_pairs(pairs, frames, edges))


def node_subgraph(
    graph: DGLGraph,
    nodes: Any,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Device | None = None,
) -> DGLGraph:
    """These nodes, given as ids or a mask, with the edges among them in order of destination."""
    g = parts_of(graph, "node_subgraph").not_a_block("node_subgraph")
    ids, store = nodes_by_type(g, nodes, "nodes"), as_flag(store_ids, "store_ids")
    if any(len(own.unique()) < len(own) for own in ids.values()):
        raise DGLError("nodes holds a node twice")
    if as_flag(relabel_nodes, "relabel_nodes"):
        return induced(g, ids, None, store).to(output_device)
    edges = parts_of(induced(g, ids), "node_subgraph").edges
    listed = pairs_by_id(g, {key: frame[EID].long() for key, frame in edges.items()})
    return on_all_nodes(g, listed, store).to(output_device)


def edge_subgraph(
    graph: DGLGraph,
    edges: Any,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Device | None = None,
) -> DGLGraph:
    """These edges, given as ids or a mask, with their ends; without `relabel_nodes`, all nodes."""
    g = parts_of(graph, "edge_subgraph").not_a_block("edge_subgraph")
    ids = {key: g.edges[key].rows(own, "edges", True) for key, own in g.by_relation(edges).items()}
    return _of_edges(g, pairs_by_id(g, ids), relabel_nodes, store_ids, output_device)


def _around(g: Parts, nodes: object, outwards: bool) -> Listed:
    ids, listed = nodes_by_type(g.not_a_block("a subgraph"), nodes, "nodes"), {}
    for key, one in g.relations.items():
        *ends, own = incident(one, ids[key[0 if outwards else 2]], outwards)
        listed[key] = torch.stack(ends), own
    return listed


def in_subgraph(
    graph: DGLGraph,
    nodes: Any,
    *,
    relabel_nodes: bool = False,
    store_ids: bool = True,
    output_device: Device | None = None,
) -> DGLGraph:
    """The edges that point at these nodes."""
    g = parts_of(graph, "in_subgraph")
    return _of_edges(g, _around(g, nodes, False), relabel_nodes, store_ids, output_device)


def out_subgraph(
    graph: DGLGraph,
    nodes: Any,
    *,
    relabel_nodes: bool = False,
    store_ids: bool = True,
    output_device: Device | None = None,
) -> DGLGraph:
    """The edges that leave these nodes."""
    g = parts_of(graph, "out_subgraph")
    return _of_edges(g, _around(g, nodes, True), relabel_nodes, store_ids, output_device)


def compact_graphs(
    graphs: Any, always_preserve: Any = None, copy_ndata: bool = True, copy_edata: bool = True
) -> Any:
    """Drops the nodes that no edge touches, from a graph or from a list of graphs together."""
    given = [graphs] if isinstance(graphs, DGLGraph) else as_list(graphs, "graphs", "graphs")
    parts = [parts_of(g, "compact_graphs").not_a_block("compact_graphs") for g in given]
    if len({tuple((t, f.count) for t, f in g.nodes.items()) for g in parts}) != 1:
        raise DGLError("graphs must hold one graph or more, all with the same nodes")
    kept = (
        None
        if always_preserve is None
        else nodes_by_type(parts[0], always_preserve, "always_preserve")
    )
    edata, ndata = as_flag(copy_edata, "copy_edata"), as_flag(copy_ndata, "copy_ndata")
    edges = [{key: f.copy() if edata else f.blank() for key, f in g.edges.items()} for g in parts]
    out = _compacted(parts[0], [*zip((g.pairs() for g in parts), edges, strict=True)], kept, True)
    for old, new in zip(parts, out, strict=True):
        for t, frame in parts_of(new, "compact_graphs").nodes.items():
            source = old.nodes[t] if ndata else old.nodes[t].blank()
            frame.fields = source.part(frame[NID].long()).fields
    return out[0] if isinstance(graphs, DGLGraph) else out


def to_block(
    g: DGLGraph, dst_nodes: Any = None, include_dst_in_src: bool = True, src_nodes: None = None
) -> DGLGraph:
    """The graph's edges as a block, whose sources are the destinations and then the other ends.

    `dst_nodes` must hold every edge's destination, and by default has just those.
    """
    if src_nodes is not None:
        raise not_offered("to_block with src_nodes")
    parts = parts_of(g, "to_block").not_a_block("to_block")
    pairs, includes = parts.pairs(), as_flag(include_dst_in_src, "include_dst_in_src")
    given = None if dst_nodes is None else nodes_by_type(parts, dst_nodes, "dst_nodes")
    sources, destinations = {}, {}
    rows: dict[tuple[RelationKey, int], torch.Tensor] = {}  # by relation and end
    for t, frame in parts.nodes.items():
        leaving, reaching = ([key for key in pairs if key[end] == t] for end in (0, 2))
        reached = [pairs[key][1] for key in reaching]
        own = given[t] if given else torch.cat([_no_ids(parts), *reached]).unique()
        ids, (_, *places) = _in_order_of_appearance([own, *reached])
        if not torch.equal(ids, own):
            raise DGLError("dst_nodes must hold every edge's destination, and no node twice")
        destinations[t] = frame.part(ids)
        rows |= {(key, 1): values for key, values in zip(reaching, places, strict=True)}
        first = own if includes else own[:0]
        ids, (_, *places) = _in_order_of_appearance([first, *(pairs[key][0] for key in leaving)])
        sources[t] = frame.part(ids)
        rows |= {(key, 0): values for key, values in zip(leaving, places, strict=True)}
    relabelled = {key: torch.stack([rows[key, 0], rows[key, 1]]) for key in pairs}
    edges = {key: frame.part(frame.ids().long()) for key, frame in parts.edges.items()}
    return face_of(Parts.of_pairs(relabelled, sources, edges, destinations))
