"""The half of `DGLGraph` that answers questions: types, counts, edges, degrees and fields."""

import functools
import numbers
from collections.abc import Mapping
from typing import Any

import torch

from khop._base.arguments import as_choice, as_int64, as_tensor
from khop._graph import Block, RelationKey, bipartite_of
from khop.dgl._errors import DGLError
from khop.dgl._frame import Frame, TypedData, View
from khop.dgl._relation import Relation, canonical, of_type


class Structure:
    """Outside a block, a node type has one frame, which serves it as source and as destination."""

    def _fill(
        self,
        blocks: Mapping[RelationKey, Block],
        sources: Mapping[str, Frame],
        destinations: Mapping[str, Frame] | None,
        edges: Mapping[RelationKey, Frame],
        idtype: torch.dtype,
    ) -> None:
        self.is_block, self.idtype = destinations is not None, idtype
        self.ntypes = [*sources, *(destinations or ())]
        self._nodes = {
            t: sources[t] if t in sources else (destinations or {})[t] for t in self.ntypes
        }
        reached = {key[2] for key in blocks}
        self.is_unibipartite = self.is_block or not any(key[0] in reached for key in blocks)
        if destinations is None and self.is_unibipartite:
            destinations = {t: frame for t, frame in sources.items() if t in reached}
            sources = {t: frame for t, frame in sources.items() if t not in reached}
        self._sources, self._destinations = sources, destinations or sources
        self._relations = {
            key: Relation(
                key, block, sources[key[0]], self._destinations[key[2]], edges[key], idtype
            )
            for key, block in blocks.items()
        }

    def _relation(self, etype: Any = None) -> Relation:
        return self._relations[canonical(self._relations, etype)]

    def _node_frame(self, ntype: Any) -> Frame:
        if ntype is None and len(self.ntypes) > 1:
            raise DGLError(f"ntype must name one of the node types {self.ntypes}")
        return of_type(self._nodes, ntype)

    @property
    def device(self) -> torch.device:
        return next(iter(self._nodes.values())).device

    @property
    def is_homogeneous(self) -> bool:
        return len(self.ntypes) == len(self._relations) == 1

    @property
    def srctypes(self) -> list[str]:
        return list(self._sources)

    @property
    def dsttypes(self) -> list[str]:
        return list(self._destinations)

    @property
    def canonical_etypes(self) -> list[RelationKey]:
        return list(self._relations)

    @property
    def etypes(self) -> list[str]:
        return [key[1] for key in self._relations]

    def to_canonical_etype(self, etype: Any) -> RelationKey:
        return canonical(self._relations, etype)

    def num_nodes(self, ntype: str | None = None) -> int:
        if ntype is None and self.is_block:
            return self.num_src_nodes() + self.num_dst_nodes()
        return _count(self._nodes, ntype)

    def num_src_nodes(self, ntype: str | None = None) -> int:
        return _count(self._sources, ntype)

    def num_dst_nodes(self, ntype: str | None = None) -> int:
        return _count(self._destinations, ntype)

    def num_edges(self, etype: Any = None) -> int:
        relations = self._relations.values() if etype is None else [self._relation(etype)]
        return sum(relation.edge.count for relation in relations)

    number_of_nodes, number_of_edges = num_nodes, num_edges
    number_of_src_nodes, number_of_dst_nodes = num_src_nodes, num_dst_nodes

    def _ids(self, frame: Frame) -> torch.Tensor:
        return torch.arange(frame.count, dtype=self.idtype, device=frame.device)

    def _node_view(self, frames: Mapping[str, Frame] | None) -> View:
        find = self._node_frame if frames is None else functools.partial(of_type, frames)
        return View(find, lambda ntype=None: self._ids(find(ntype)))

    @property
    def nodes(self) -> View:
        return self._node_view(None)

    @property
    def srcnodes(self) -> View:
        return self._node_view(self._sources)

    @property
    def dstnodes(self) -> View:
        return self._node_view(self._destinations)

    @property
    def edges(self) -> View:
        return View(lambda etype: self._relation(etype).edge, self.all_edges)

    @property
    def ndata(self) -> Any:
        """Node fields by name. With many types, and in a block, each is a dict by type."""
        return _data(self._nodes, typed=len(self.ntypes) > 1)

    @property
    def srcdata(self) -> Any:
        return _data(self._sources, typed=len(self._sources) > 1)

    @property
    def dstdata(self) -> Any:
        return _data(self._destinations, typed=len(self._destinations) > 1)

    @property
    def edata(self) -> Any:
        if len(self._relations) == 1:
            return self._relation().edge
        frames = {key: relation.edge for key, relation in self._relations.items()}
        return TypedData(frames, lambda etype: self._relation(etype).edge)

    def all_edges(self, form: str = "uv", order: str | None = "eid", etype: Any = None) -> Any:
        """Sources and destinations ("uv"), ids ("eid") or all three, by id or by "srcdst"."""
        as_choice(form, "form", ("uv", "eid", "all"))
        relation = self._relation(etype)
        pairs, ids = relation.block.edge_index, self._ids(relation.edge)
        if as_choice("eid" if order is None else order, "order", ("eid", "srcdst")) == "srcdst":
            ids = (pairs[0] << 32 | pairs[1]).argsort(stable=True)
            pairs, ids = pairs[:, ids], ids.to(self.idtype)
        ends = tuple(pairs.to(self.idtype))
        return {"uv": ends, "eid": ids, "all": (*ends, ids)}[form]

    def find_edges(self, eid: Any, etype: Any = None) -> tuple[torch.Tensor, ...]:
        """The sources and destinations of the edges with these ids."""
        relation = self._relation(etype)
        rows = self._rows(eid, "find_edges", relation.edge, "edges")
        return tuple(relation.block.edge_index[:, rows].to(self.idtype))

    def in_degrees(self, v: Any = None, etype: Any = None) -> Any:
        relation = self._relation(etype)
        degrees = relation.block.in_degrees()
        return self._degrees(degrees, v, "in_degrees", relation.dst, "destinations")

    def out_degrees(self, u: Any = None, etype: Any = None) -> Any:
        relation = self._relation(etype)
        degrees = bipartite_of(relation.block).out_degrees()
        return self._degrees(degrees, u, "out_degrees", relation.src, "sources")

    def _degrees(self, degrees: torch.Tensor, ids: Any, call: str, frame: Frame, of: str) -> Any:
        if ids is not None:
            degrees = degrees[self._rows(ids, call, frame, of)]
        return int(degrees) if isinstance(ids, numbers.Integral) else degrees.to(self.idtype)

    def _rows(self, ids: Any, call: str, frame: Frame, of: str) -> torch.Tensor:
        rows = as_int64(torch.atleast_1d(as_tensor(ids, call)), call)
        outside = rows[(rows < 0) | (rows >= frame.count)]
        if len(outside):
            local = "; block ids are local: they count from 0 and are not the graph's ids"
            raise IndexError(
                f"{call}: {int(outside[0])} is not one of the {frame.count} {of} of {frame.owner}"
                + (local if self.is_block else "")
            )
        return rows.to(frame.device)

    def __repr__(self) -> str:
        def counts(frames: Mapping[Any, Frame]) -> Any:
            sizes = {key: frame.count for key, frame in frames.items()}
            return sizes if len(sizes) > 1 else sum(sizes.values())

        edges = counts({key: relation.edge for key, relation in self._relations.items()})
        if self.is_block:
            sources, destinations = counts(self._sources), counts(self._destinations)
            return (
                f"Block(num_src_nodes={sources}, num_dst_nodes={destinations}, num_edges={edges})"
            )
        fields = f"ndata={list(self.ndata)}, edata={list(self.edata)}"
        return f"Graph(num_nodes={counts(self._nodes)}, num_edges={edges}, {fields})"


def _count(frames: Mapping[str, Frame], ntype: str | None) -> int:
    return sum(f.count for f in frames.values()) if ntype is None else of_type(frames, ntype).count


def _data(frames: Mapping[str, Frame], typed: bool) -> Any:
    return TypedData(frames, functools.partial(of_type, frames)) if typed else of_type(frames, None)
