"""Many graphs as one, and back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from khop._base.arguments import ArrayLike, as_int64, as_list, as_names
from khop._data import starts_of
from khop.dgl._errors import DGLError
from khop.dgl._frame import Frame
from khop.dgl._graph import DGLGraph, face_of, parts_of
from khop.dgl._parts import EdgeType, Parts

ALL = "__ALL__"


def _joined(frames: list[Frame], names: Iterable[str] | None, argument: str) -> Frame:
    """A graph without rows need not have the fields."""
    filled, first = [frame for frame in frames if frame.count] or frames[:1], frames[0]
    sizes = torch.cat([frame.batch_sizes() for frame in frames])
    out = Frame(first.key, sum(f.count for f in frames), first.device, first.idtype, {}, sizes)
    wanted = [] if names is None else as_names(names, argument)
    for name in dict.fromkeys(n for f in filled for n in f) if wanted == [ALL] else wanted:
        kinds = {(f[name].shape[1:], f[name].dtype) if name in f else None for f in filled}
        if len(kinds) > 1 or None in kinds:
            raise DGLError(
                f"{argument}: the field {name!r} of {first.owner} must have one shape and dtype in "
                f"every graph, but has {kinds}"
            )
        out[name] = torch.cat([frame[name] for frame in filled])
    return out


def batch(
    graphs: Sequence[DGLGraph], ndata: Iterable[str] | None = ALL, edata: Iterable[str] | None = ALL
) -> DGLGraph:
    """One graph with the nodes and edges of these in turn, and with the named fields."""
    parts = [parts_of(g, "batch").not_a_block("batch") for g in as_list(graphs, "graphs", "graphs")]
    if len({(*g.nodes, *g.edges, g.device, g.idtype) for g in parts}) != 1:
        raise DGLError("graphs must hold one graph or more, with the same types, device and idtype")
    nodes = {t: _joined([g.nodes[t] for g in parts], ndata, "ndata") for t in parts[0].nodes}
    edges = {key: _joined([g.edges[key] for g in parts], edata, "edata") for key in parts[0].edges}
    device, pairs = parts[0].device, {}
    for key in edges:
        counts = [[g.nodes[key[0]].count, g.nodes[key[2]].count, g.edges[key].count] for g in parts]
        sizes = torch.tensor(counts, device=device).t()
        shifts = (sizes.cumsum(1) - sizes)[:2].repeat_interleave(sizes[2], 1)
        pairs[key] = torch.cat([g.relations[key].block.edge_index for g in parts], 1) + shifts
    return face_of(Parts.of_pairs(pairs, nodes, edges))


def _checked_sizes(frame: Frame, value: object, name: str) -> torch.Tensor:
    sizes = as_int64(value, name)
    if ((sizes < 0) | (sizes > frame.count)).any() or sizes.sum() != frame.count:
        raise DGLError(f"{name} must split the {frame.count} rows of {frame.owner} into sizes")
    return sizes.to(frame.device, copy=True)


def _set_sizes(frames: Mapping[Any, Frame], given: Mapping[Any, object], name: str) -> None:
    sizes = {key: _checked_sizes(frames[key], given[key], name) for key in frames if key in given}
    if given.keys() != frames.keys() or len({*map(len, sizes.values())}) > 1:
        raise DGLError(f"{name} must have as many sizes for each of {list(frames)}")
    for key, frame in frames.items():
        frame.sizes = sizes[key]


def _pieces(frame: Frame) -> list[Frame]:
    sizes = frame.batch_sizes().tolist()
    pieces = [Frame(frame.key, size, frame.device, frame.idtype) for size in sizes]
    for name, values in frame.items():
        for piece, rows in zip(pieces, values.split(sizes), strict=True):
            piece.fields[name] = rows
    return pieces


def unbatch(g: DGLGraph, node_split: Any = None, edge_split: Any = None) -> list[DGLGraph]:
    """The graphs that `batch` has joined, or those with the given numbers of nodes and edges."""
    whole = parts_of(g, "unbatch").not_a_block("unbatch").copy()
    if node_split is not None:
        _set_sizes(whole.nodes, whole.by_node_type(node_split), "node_split")
    if edge_split is not None:
        _set_sizes(whole.edges, whole.by_relation(edge_split), "edge_split")
    nodes = {t: _pieces(frame) for t, frame in whole.nodes.items()}
    edges = {key: _pieces(frame) for key, frame in whole.edges.items()}
    counts = {*map(len, [*nodes.values(), *edges.values()])}
    if len(counts) > 1:
        raise DGLError("node_split and edge_split must count the same graphs")
    pairs = {}
    for key, ends in whole.pairs().items():
        sizes = whole.edges[key].batch_sizes()
        starts = torch.stack([starts_of(whole.nodes[t].batch_sizes()) for t in key[::2]])
        first, last = (side.repeat_interleave(sizes, 1) for side in (starts[:, :-1], starts[:, 1:]))
        if ((ends < first) | (ends >= last)).any():
            raise DGLError(f"by node_split and edge_split, an edge of {key} joins two graphs")
        pairs[key] = (ends - first).split(sizes.tolist(), 1)

    def one(i: int) -> Parts:
        own: list[Any] = [
            {key: lists[i] for key, lists in by.items()} for by in (pairs, nodes, edges)
        ]
        return Parts.of_pairs(*own)

    return [face_of(one(i)) for i in range(counts.pop())]


def batch_num_nodes(self: DGLGraph, ntype: str | None = None) -> torch.Tensor:
    """How many nodes each graph of the batch has."""
    return (
        parts_of(self, "batch_num_nodes").node_frame(ntype).batch_sizes().to(self.idtype, copy=True)
    )


def batch_num_edges(self: DGLGraph, etype: EdgeType | None = None) -> torch.Tensor:
    """How many edges each graph of the batch has."""
    frame = parts_of(self, "batch_num_edges").relation(etype).edge
    return frame.batch_sizes().to(self.idtype, copy=True)


def set_batch_num_nodes(self: DGLGraph, val: ArrayLike | Mapping[str, ArrayLike]) -> None:
    """Declares how many nodes each graph of the batch has."""
    g = parts_of(self, "set_batch_num_nodes")
    _set_sizes(g.nodes, g.by_node_type(val), "val")


def set_batch_num_edges(self: DGLGraph, val: ArrayLike | Mapping[Any, ArrayLike]) -> None:
    """Declares how many edges each graph of the batch has."""
    g = parts_of(self, "set_batch_num_edges")
    _set_sizes(g.edges, g.by_relation(val), "val")
