"""New graphs with edges added or removed."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from khop._base.arguments import as_choice, as_flag, as_names, as_text
from khop._base.engine import C, context
from khop._graph import Edges, RelationKey, structure_of, with_relations
from khop.dgl._editing import sizes_left
from khop.dgl._errors import DGLError
from khop.dgl._frame import EID, Frame
from khop.dgl._graph import DGLGraph, face_of, parts_of
from khop.dgl._messages import per_node
from khop.dgl._parts import EdgeType, Parts, Relation
from khop.ops import spmm
from khop.ops._spmm import REDUCERS

Change = tuple[torch.Tensor, Mapping[str, torch.Tensor]]  # a relation's new pairs and edge fields


def _within_one_type(g: Parts, etype: object, call: str) -> Relation:
    g.whole(call)
    relation = g.relation(etype)
    if relation.key[0] != relation.key[2]:
        raise DGLError(f"{call} needs edges within one node type, but {relation.key} joins two")
    return relation


def _in_engine(g: Parts, key: RelationKey) -> tuple[C.Context, C.Graph, int]:
    whole = structure_of(g.whole("a transform"))
    return context(), whole.native, whole.schema.relations.keys.index(key)


def _changed(
    g: Parts, changes: Mapping[RelationKey, Change], ndata: bool = True, edata: bool = True
) -> DGLGraph:
    lists = {key: Edges(pairs, None, None) for key, (pairs, _) in changes.items()}
    new = Parts.blank(with_relations(g.whole("a transform"), lists), g.idtype)
    for t, frame in g.nodes.items() if ndata else ():
        new.nodes[t].fields.update(frame.fields)
    for key, frame in g.edges.items() if edata else ():
        new.edges[key].update(changes[key][1] if key in changes else frame)
    return face_of(new)


def add_self_loop(
    g: DGLGraph,
    edge_feat_names: Iterable[str] | None = None,
    fill_data: float | str = 1.0,
    etype: EdgeType | None = None,
) -> DGLGraph:
    """Appends a loop for every node, also for one that has a loop.

    The loops' fields in `edge_feat_names` (default: all) are `fill_data`: a number, or the "sum",
    "mean", "max" or "min" over the node's edges. Their other fields are zero.
    """
    parts = parts_of(g, "add_self_loop")
    relation = _within_one_type(parts, etype, "add_self_loop")
    count, fields = relation.dst.count, {}
    names = list(relation.edge) if edge_feat_names is None else edge_feat_names
    filled = as_names(names, "edge_feat_names")
    for name in set(filled) - set(relation.edge):
        raise DGLError(f"edge_feat_names has {name!r}, but the fields are {list(relation.edge)}")
    for name, values in relation.edge.items():
        fill = fill_data if name in filled else 0
        if isinstance(fill, numbers.Real):
            try:
                new = values.new_full((count, *values.shape[1:]), fill)
            except (OverflowError, RuntimeError) as error:
                raise DGLError(
                    f"fill_data is {fill}, but the field {name!r} is {values.dtype}"
                ) from error
        else:
            new = spmm(relation.block, None, as_choice(fill, "fill_data", REDUCERS), values)
        fields[name] = torch.cat([values, new])
    pairs = C.pairs_with_loops(*_in_engine(parts, relation.key))
    return _changed(parts, {relation.key: (pairs.view(2, -1), fields)})


def remove_self_loop(g: DGLGraph, etype: EdgeType | None = None) -> DGLGraph:
    """A new graph without the edges that run from a node to itself."""
    parts = parts_of(g, "remove_self_loop")
    relation = _within_one_type(parts, etype, "remove_self_loop")
    kept = C.ids_without_loops(*_in_engine(parts, relation.key))
    pairs, _ = C.list_edges(*_in_engine(parts, relation.key), kept)
    fields = relation.edge.select(kept.to(g.device))
    out = _changed(parts, {relation.key: (pairs.view(2, -1), fields)})
    new = parts_of(out, "remove_self_loop")
    for t, frame in parts.nodes.items():
        new.nodes[t].sizes = frame.sizes
    for key, frame in parts.edges.items():
        changed = key == relation.key
        new.edges[key].sizes = sizes_left(frame, kept.to(g.device)) if changed else frame.sizes
    return out


def add_reverse_edges(
    g: DGLGraph,
    readonly: None = None,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    ignore_bipartite: bool = False,
    exclude_self: bool = True,
) -> DGLGraph:
    """Appends the reverse of each edge, in order; with `exclude_self`, not of loops.

    With `copy_edata`, the field `EID` holds the id of each edge's original.
    """
    parts = parts_of(g, "add_reverse_edges")
    copy_edata = as_flag(copy_edata, "copy_edata")
    ignore_bipartite = as_flag(ignore_bipartite, "ignore_bipartite")
    exclude_self = as_flag(exclude_self, "exclude_self")
    changes: dict[RelationKey, Change] = {}
    for key in g.canonical_etypes:
        kept = ignore_bipartite and key[0] != key[2]
        relation = (
            parts.relations[key] if kept else _within_one_type(parts, key, "add_reverse_edges")
        )
        pairs, ids = relation.block.edge_index, torch.arange(relation.edge.count, device=g.device)
        mirrored = ids[:0] if kept else ids[pairs[0] != pairs[1]] if exclude_self else ids
        originals = torch.cat([ids, mirrored])
        fields = {**relation.edge.select(originals), EID: originals} if copy_edata else {}
        changes[key] = torch.cat([pairs, pairs[:, mirrored].flip(0)], 1), fields
    return _changed(parts, changes, as_flag(copy_ndata, "copy_ndata"), copy_edata)


def to_bidirected(g: DGLGraph, copy_ndata: bool = False, readonly: None = None) -> DGLGraph:
    """One edge each way between linked nodes, in order of source and destination."""
    parts = parts_of(g, "to_bidirected")
    changes: dict[RelationKey, Change] = {}
    for key in g.canonical_etypes:
        _within_one_type(parts, key, "to_bidirected")
        pairs = C.both_ways(*_in_engine(parts, key))
        changes[key] = pairs.unflatten(0, (2, len(pairs) // 2)), {}
    return _changed(parts, changes, as_flag(copy_ndata, "copy_ndata"), edata=False)


def reverse(g: DGLGraph, copy_ndata: bool = True, copy_edata: bool = False) -> DGLGraph:
    """Every edge points the other way, under the same id."""
    parts = parts_of(g, "reverse").not_a_block("reverse")
    ndata, edata = as_flag(copy_ndata, "copy_ndata"), as_flag(copy_edata, "copy_edata")
    nodes = {t: frame.unbatched() if ndata else frame.blank() for t, frame in parts.nodes.items()}
    edges = {
        (v, e, u): Frame((v, e, u), f.count, f.device, f.idtype, dict(f.fields) if edata else {})
        for (u, e, v), f in parts.edges.items()
    }
    pairs = {(v, e, u): ends.flip(0) for (u, e, v), ends in parts.pairs().items()}
    return face_of(Parts.of_pairs(pairs, nodes, dict(sorted(edges.items()))))


def to_simple(
    g: DGLGraph,
    return_counts: str | None = "count",
    writeback_mapping: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    aggregator: str = "arbitrary",
) -> Any:
    """One edge for each pair of nodes that any joins, in order of source and destination.

    Args:
        g: The graph.
        return_counts: The field for how many edges each one stands for.
        writeback_mapping: Also return the new id of every earlier edge.
        copy_ndata: Keep the nodes' fields.
        copy_edata: Keep the edges' fields, as the `aggregator` joins them.
        aggregator: "sum", "mean", or "arbitrary" for the first edge's.
    """
    parts, edata = (
        parts_of(g, "to_simple").not_a_block("to_simple"),
        as_flag(copy_edata, "copy_edata"),
    )
    how = as_choice(aggregator, "aggregator", ("arbitrary", "sum", "mean"))
    changes: dict[RelationKey, Change] = {}
    new_ids = {}
    for key, ends in parts.pairs().items():
        keys, inverse, counts = (ends[0] << 32 | ends[1]).unique(True, True, True)
        first, fields = inverse.argsort(stable=True)[counts.cumsum(0) - counts], {}
        for name, values in parts.edges[key].items() if edata else ():
            fields[name] = values[first]
            if how != "arbitrary":
                sums = torch.zeros_like(fields[name]).index_add(0, inverse, values)
                fields[name] = sums if how == "sum" else sums / per_node(counts, sums)
        if return_counts is not None:
            fields[as_text(return_counts, "return_counts")] = counts.to(g.idtype)
        changes[key] = torch.stack([keys >> 32, keys & 0xFFFFFFFF]), fields
        new_ids[key] = inverse.to(g.idtype)
    out = _changed(parts, changes, as_flag(copy_ndata, "copy_ndata"))
    mapping = new_ids if len(new_ids) > 1 else next(iter(new_ids.values()))
    return (out, mapping) if as_flag(writeback_mapping, "writeback_mapping") else out


def to_bfloat16(g: DGLGraph) -> DGLGraph:
    """The graph with its floating-point fields in bfloat16."""

    def narrowed(frame: Frame) -> Frame:
        new = frame.copy()
        new.update({name: x.bfloat16() for name, x in frame.items() if x.is_floating_point()})
        return new

    return face_of(parts_of(g, "to_bfloat16").copy(narrowed))
