"""Graphs with given nodes or edges added or removed. As methods, these change a graph in place."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from khop._base.arguments import as_flag, as_int, as_int64, as_tensor, check_mapping
from khop._base.engine import C, context
from khop._data import starts_of
from khop._graph import MAX_NODES
from khop.dgl._errors import DGLError
from khop.dgl._frame import Frame
from khop.dgl._graph import DGLGraph, face_of, parts_of
from khop.dgl._parts import EdgeType, Parts
from khop.dgl._queries import Ids, paired

NewFields = Mapping[str, torch.Tensor] | None


def _longer(old: Frame, count: int, data: NewFields) -> Frame:
    """A field that the old or the new rows lack is zero there."""
    added, new = (Frame(old.key, n, old.device, old.idtype) for n in (count, old.count + count))
    if data is not None:
        check_mapping(data, "data", "field")
        added.update(data)
    for name in dict.fromkeys([*old, *added]):
        like = (old if name in old else added)[name]
        parts = [
            f[name] if name in f else like.new_zeros(f.count, *like.shape[1:]) for f in (old, added)
        ]
        if (parts[0].shape[1:], parts[0].dtype) != (parts[1].shape[1:], parts[1].dtype):
            raise DGLError(f"data has the field {name!r} in another shape or dtype than the graph")
        new[name] = torch.cat(parts)
    return new


def add_nodes(g: DGLGraph, num: int, data: NewFields = None, ntype: str | None = None) -> DGLGraph:
    """A new graph with `num` more nodes, whose fields are `data` or else zeros."""
    parts = parts_of(g, "add_nodes").not_a_block("add_nodes").copy(Frame.unbatched)
    frame = parts.node_frame(ntype)
    longer = _longer(frame, as_int(num, "num", most=MAX_NODES - frame.count), data)
    nodes = {t: longer if own is frame else own for t, own in parts.nodes.items()}
    return face_of(Parts.of_pairs(parts.pairs(), nodes, parts.edges))


def add_edges(
    g: DGLGraph, u: Ids, v: Ids, data: NewFields = None, etype: EdgeType | None = None
) -> DGLGraph:
    """Appends edges from u to v, and any nodes that they need."""
    parts = parts_of(g, "add_edges").not_a_block("add_edges").copy(Frame.unbatched)
    key, nodes, ends = parts.relation(etype).key, dict(parts.nodes), []
    for t, name, ids in zip(key[::2], "uv", (u, v), strict=True):
        ends.append(as_int64(torch.atleast_1d(as_tensor(ids, name)), name))
        C.check_row_ids(context(), name, ends[-1], MAX_NODES)
        if len(ends[-1]) and (missing := int(ends[-1].max()) + 1 - nodes[t].count) > 0:
            nodes[t] = _longer(nodes[t], missing, None)
    added, pairs = paired(*ends).to(parts.device), parts.pairs()
    pairs[key] = torch.cat([pairs[key], added], 1)
    edges = {**parts.edges, key: _longer(parts.edges[key], added.shape[1], data)}
    return face_of(Parts.of_pairs(pairs, nodes, edges))


def remove_edges(
    g: DGLGraph, eids: Ids, etype: EdgeType | None = None, store_ids: bool = False
) -> DGLGraph:
    """The other edges keep their order. With `store_ids`, `EID` holds their earlier ids."""
    parts = parts_of(g, "remove_edges").not_a_block("remove_edges").copy()
    key, _, _, _, frame = parts.relation(etype)
    stays = torch.ones(frame.count, dtype=torch.bool, device=parts.device)
    stays[frame.rows(eids, "eids")] = False
    kept, pairs = stays.nonzero().flatten(), parts.pairs()
    pairs[key] = pairs[key][:, kept]
    edges = {**parts.edges, key: frame.part(kept, as_flag(store_ids, "store_ids"))}
    edges[key].sizes = sizes_left(frame, kept)
    return face_of(Parts.of_pairs(pairs, parts.nodes, edges))


def sizes_left(frame: Frame, kept: torch.Tensor) -> torch.Tensor | None:
    """How many of these ascending rows each graph of a batch has."""
    return None if frame.sizes is None else torch.searchsorted(kept, starts_of(frame.sizes)).diff()


def in_place(function: Callable[..., DGLGraph]) -> Callable[..., None]:
    @functools.wraps(function)
    def method(g: DGLGraph, *arguments: Any, **named: Any) -> None:
        g.__setstate__(parts_of(function(g, *arguments, **named), function.__name__))

    return method
