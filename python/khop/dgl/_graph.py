"""`DGLGraph`: a graph or a block with named fields, over which messages pass."""

import contextlib
import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import torch

from khop._base.arguments import ArrayLike, as_choice, as_ids, as_tensor, check_mapping
from khop._base.devices import Device, usable_device
from khop._graph import Graph, Key, RelationKey, is_key
from khop.dgl import _messages
from khop.dgl._errors import absent, not_offered
from khop.dgl._frame import Frame, TypedData, View, as_idtype, of_type
from khop.dgl._functions import Fields, NodeFunction, apply_to
from khop.dgl._messages import CrossReducer, MessageFunction, ReduceFunction
from khop.dgl._parts import PLAIN_KEY, EdgeType, Parts

_Ids = ArrayLike | int


class DGLGraph:
    """Made by `graph`, `heterograph` or a `DataLoader`. `DGLGraph()` has no nodes yet.

    Many of the package's functions that take a graph first are also its methods.
    """

    def __init__(self, *arguments: object, **named: object) -> None:
        if arguments or named:
            raise not_offered("calling DGLGraph with arguments (use dgl.graph or dgl.heterograph)")
        self.__setstate__(Parts.blank(Graph.from_edges({PLAIN_KEY: []}), torch.int64))

    def __getattr__(self, name: str) -> NoReturn:
        raise absent(f"DGLGraph.{name}")

    def __getstate__(self) -> Parts:
        return self._parts

    def __setstate__(self, parts: Parts) -> None:
        self._parts, self.device, self.idtype = parts, parts.device, parts.idtype
        self.ntypes, self.is_homogeneous = parts.ntypes, len(parts.ntypes) == len(parts.edges) == 1
        self.is_block, self.is_unibipartite = parts.is_block, parts.is_unibipartite

    @property
    def srctypes(self) -> list[str]:
        return list(self._parts.sources)

    @property
    def dsttypes(self) -> list[str]:
        return list(self._parts.destinations)

    @property
    def canonical_etypes(self) -> list[RelationKey]:
        return list(self._parts.relations)

    @property
    def etypes(self) -> list[str]:
        return [key[1] for key in self._parts.relations]

    def to_canonical_etype(self, etype: EdgeType | None) -> RelationKey:
        return self._parts.relation(etype).key

    def num_nodes(self, ntype: str | None = None) -> int:
        if ntype is None and self.is_block:
            return self.num_src_nodes() + self.num_dst_nodes()
        return _count(self._parts.nodes, ntype)

    def num_src_nodes(self, ntype: str | None = None) -> int:
        return _count(self._parts.sources, ntype)

    def num_dst_nodes(self, ntype: str | None = None) -> int:
        return _count(self._parts.destinations, ntype)

    def num_edges(self, etype: EdgeType | None = None) -> int:
        frames = self._parts.edges.values() if etype is None else [self._edge_frame(etype)]
        return sum(frame.count for frame in frames)

    number_of_nodes, number_of_edges = num_nodes, num_edges
    number_of_src_nodes, number_of_dst_nodes = num_src_nodes, num_dst_nodes

    @property
    def batch_size(self) -> int:
        """How many graphs `dgl.batch` has joined into this one."""
        return len(next(iter(self._parts.nodes.values())).batch_sizes())

    def _edge_frame(self, etype: object) -> Frame:
        return self._parts.relation(etype).edge

    @property
    def nodes(self) -> View:
        return View(self._parts.node_frame)

    @property
    def srcnodes(self) -> View:
        return View(functools.partial(of_type, self._parts.sources))

    @property
    def dstnodes(self) -> View:
        return View(functools.partial(of_type, self._parts.destinations))

    @property
    def edges(self) -> View:
        return View(self._edge_frame, self.all_edges)

    @property
    def ndata(self) -> Any:
        """Node fields by name. With many types, and in a block, each is a dict by type."""
        return _data(self._parts.nodes, typed=self.is_block)

    @property
    def srcdata(self) -> Any:
        return _data(self._parts.sources)

    @property
    def dstdata(self) -> Any:
        return _data(self._parts.destinations)

    @property
    def edata(self) -> Any:
        frames = self._parts.edges
        return TypedData(frames, self._edge_frame) if len(frames) > 1 else self._edge_frame(None)

    def all_edges(
        self, form: str = "uv", order: str | None = "eid", etype: EdgeType | None = None
    ) -> Any:
        """Sources and destinations ("uv"), ids ("eid") or all three, by id or by "srcdst"."""
        as_choice(form, "form", ("uv", "eid", "all"))
        relation = self._parts.relation(etype)
        pairs, ids = relation.block.edge_index, relation.edge.ids()
        if as_choice("eid" if order is None else order, "order", ("eid", "srcdst")) == "srcdst":
            ids = (pairs[0] << 32 | pairs[1]).argsort(stable=True)
            pairs, ids = pairs[:, ids], ids.to(self.idtype)
        ends = tuple(pairs.to(self.idtype))
        return {"uv": ends, "eid": ids, "all": (*ends, ids)}[form]

    def find_edges(self, eid: _Ids, etype: EdgeType | None = None) -> tuple[torch.Tensor, ...]:
        """The sources and destinations of the edges with these ids."""
        relation = self._parts.relation(etype)
        rows = self._rows(eid, "find_edges", relation.edge, "edges")
        return tuple(relation.block.edge_index[:, rows].to(self.idtype))

    def in_degrees(self, v: _Ids | None = None, etype: EdgeType | None = None) -> Any:
        one = self._parts.relation(etype)
        return self._degrees(one.block.in_degrees(), v, "in_degrees", one.dst, "destinations")

    def out_degrees(self, u: _Ids | None = None, etype: EdgeType | None = None) -> Any:
        one = self._parts.relation(etype)
        return self._degrees(one.bipartite.out_degrees(), u, "out_degrees", one.src, "sources")

    def _degrees(
        self, degrees: torch.Tensor, ids: object, call: str, frame: Frame, of: str
    ) -> object:
        if ids is not None:
            degrees = degrees[self._rows(ids, call, frame, of)]
        return int(degrees) if isinstance(ids, numbers.Integral) else degrees.to(self.idtype)

    def _rows(self, ids: object, call: str, frame: Frame, of: str) -> torch.Tensor:
        rows = as_ids(torch.atleast_1d(as_tensor(ids, call)), call, frame.count, of)
        outside = rows[(rows < 0) | (rows >= frame.count)]
        if len(outside):
            local = "; block ids are local: they count from 0 and are not the graph's ids"
            raise IndexError(
                f"{call}: {int(outside[0])} is not one of the {frame.count} {of} of {frame.owner}"
                + (local if self.is_block else "")
            )
        return rows.to(frame.device)

    def __repr__(self) -> str:
        parts, edges = self._parts, f"num_edges={_sizes(self._parts.edges)}"
        if self.is_block:
            sources, destinations = _sizes(parts.sources), _sizes(parts.destinations)
            return f"Block(num_src_nodes={sources}, num_dst_nodes={destinations}, {edges})"
        fields = f"ndata={list(self.ndata)}, edata={list(self.edata)}"
        return f"Graph(num_nodes={_sizes(parts.nodes)}, {edges}, {fields})"

    def __getitem__(self, key: EdgeType) -> "DGLGraph":
        """One edge type as a graph, which shares its fields with this one."""
        if not is_key(key):
            raise not_offered("indexing a graph by anything but one edge type")
        key, block, src, dst, edge = self._parts.relation(key)
        if self.is_block:
            return face_of(Parts({key: block}, {key[0]: src}, {key: edge}, {key[2]: dst}))
        return face_of(Parts({key: block}, {key[0]: src, key[2]: dst}, {key: edge}))

    def to(self, device: Device | None, non_blocking: bool = False) -> "DGLGraph":
        """The graph with its fields on `device`."""
        target = self.device if device is None else usable_device(device)
        if target == self.device:
            return self
        return face_of(self._parts.copy(lambda f: f.to(target), self._parts.links_on(target)))

    def cpu(self) -> "DGLGraph":
        return self.to("cpu")

    def astype(self, idtype: torch.dtype | None) -> "DGLGraph":
        """The graph with the type in which it returns ids. The engine's arrays stay as they are."""
        new = as_idtype(self.idtype if idtype is None else idtype)
        return face_of(self._parts.copy(lambda frame: replace(frame.copy(), idtype=new)))

    def formats(self, formats: str | Sequence[str] | None = None) -> Any:
        """khop keeps CSC and builds what else a call needs, so a choice of formats does nothing."""
        return {"created": ["csc"], "not created": []} if formats is None else self.local_var()

    def create_formats_(self) -> None:
        """Does nothing, like `formats`."""

    def local_var(self) -> "DGLGraph":
        """A graph with the same tensors, on which setting a field leaves this one as it is."""
        return face_of(self._parts.copy())

    clone = __copy__ = local_var

    @contextlib.contextmanager
    def local_scope(self) -> Iterator[None]:
        """Fields that are set or removed within the scope are restored at its end."""
        groups = self._parts.sources, self._parts.destinations, self._parts.edges
        before = [(frame, dict(frame.fields)) for frames in groups for frame in frames.values()]
        try:
            yield
        finally:
            for frame, fields in before:
                frame.fields = fields

    def apply_nodes(self, func: NodeFunction, v: None = None, ntype: str | None = None) -> None:
        if v is not None:
            raise not_offered("apply_nodes on some of the nodes (v)")
        frame = self._parts.node_frame(ntype)
        frame.update(apply_to(frame, func))

    def apply_edges(
        self, func: MessageFunction, edges: None = None, etype: EdgeType | None = None
    ) -> None:
        """Stores the messages of a built-in or a function as edge fields."""
        if edges is not None:
            raise not_offered("apply_edges on some of the edges (edges)")
        if etype is None and len(self._parts.relations) > 1:
            relations = _messages.having_fields(self._parts, func, "apply_edges")
        else:
            relations = [self._parts.relation(etype)]
        for frame, fields in [(r.edge, _messages.edge_fields(r, func)) for r in relations]:
            frame.update(fields)

    def update_all(
        self,
        message_func: MessageFunction,
        reduce_func: ReduceFunction,
        apply_node_func: NodeFunction | None = None,
        etype: EdgeType | None = None,
    ) -> None:
        """Reduces each destination's messages into a field, over one edge type or over all."""
        if etype is None and len(self._parts.relations) > 1:
            fields = _messages.update_together(self._parts, message_func, reduce_func)
            return self._store(fields, apply_node_func)
        one = self._parts.relation(etype)
        one.dst.update(_messages.node_fields(one, message_func, reduce_func, apply_node_func))

    def multi_update_all(
        self,
        etype_dict: Mapping[Key, Sequence[object]],
        cross_reducer: CrossReducer,
        apply_node_func: NodeFunction | None = None,
    ) -> None:
        """Runs each edge type's functions, and joins the results that reach one node type."""
        check_mapping(etype_dict, "etype_dict", "edge type")
        jobs = [(self._parts.relation(etype), given) for etype, given in etype_dict.items()]
        self._store(_messages.update_each(jobs, cross_reducer), apply_node_func)

    def _store(self, results: dict[str, Fields], apply: NodeFunction | None) -> None:
        for node_type, fields in results.items():
            frame = self._parts.destinations[node_type]
            frame.update(fields)
            if apply is not None:
                frame.update(apply_to(frame, apply))

    # Last, as these names hide the built-in types from the annotations that follow them.
    def long(self) -> "DGLGraph":
        return self.astype(torch.int64)

    def int(self) -> "DGLGraph":
        return self.astype(torch.int32)


def face_of(parts: Parts) -> DGLGraph:
    graph = object.__new__(DGLGraph)
    graph.__setstate__(parts)
    return graph


def parts_of(graph: object, call: str) -> Parts:
    """What is inside a program's graph."""
    if not isinstance(graph, DGLGraph):
        kind = f"{type(graph).__module__}.{type(graph).__name__}"
        raise TypeError(f"{call} takes a khop.dgl graph, not a {kind}")
    return graph._parts  # noqa: SLF001 (the one way into a DGLGraph)


def _count(frames: Mapping[str, Frame], ntype: str | None) -> int:
    return sum(f.count for f in frames.values()) if ntype is None else of_type(frames, ntype).count


def _sizes(frames: Mapping[Key, Frame]) -> int | dict[Key, int]:
    sizes = {key: frame.count for key, frame in frames.items()}
    return sizes if len(sizes) > 1 else sum(sizes.values())


def _data(frames: Mapping[str, Frame], typed: bool = False) -> Frame | TypedData[str]:
    find = functools.partial(of_type, frames)
    return TypedData(frames, find) if typed or len(frames) > 1 else find(None)
