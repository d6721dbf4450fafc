"""`DGLGraph`: a graph or a block with named fields, over which messages pass."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from khop._base import devices
from khop._base.arguments import check_mapping
from khop._graph import Block, Graph, RelationKey, bipartite_of, is_key, structure_of
from khop.dgl import _functions, _messages
from khop.dgl._errors import DGLError, absent, not_offered
from khop.dgl._frame import Frame
from khop.dgl._functions import Fields
from khop.dgl._structure import Structure


class DGLGraph(Structure):
    """Made by `graph`, `heterograph` or a `DataLoader`. Its edges never change."""

    _graph: Graph | None  # what the sampler reads; a view or a batch's graph has none until asked

    def __init__(self, *arguments: Any, **named: Any) -> None:
        raise not_offered("calling DGLGraph (use dgl.graph or dgl.heterograph)")

    def __getattr__(self, name: str) -> Any:
        raise absent(f"DGLGraph.{name}")

    def _parts(self, change: Callable[[Frame], Frame] = Frame.copy) -> tuple[Any, ...]:
        """The frames and the id type, as `assemble` takes them."""

        def changed(frames: Mapping[Any, Frame]) -> dict[Any, Frame]:
            return {key: change(frame) for key, frame in frames.items()}

        return (
            changed(self._sources if self.is_block else self._nodes),
            changed(self._destinations) if self.is_block else None,
            changed({key: relation.edge for key, relation in self._relations.items()}),
            self.idtype,
        )

    def _edges(self) -> Graph | dict[RelationKey, Block]:
        return self._graph or {key: relation.block for key, relation in self._relations.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        edges = self._graph or {
            k: Block(bipartite_of(r.block).to(self.device)) for k, r in self._relations.items()
        }
        return assemble, (edges, *self._parts())

    def __copy__(self) -> "DGLGraph":
        return self.local_var()

    def _whole(self, call: str) -> Graph:
        if self.is_block:
            raise DGLError(f"{call} takes a graph, not a block")
        if self._graph is None:
            pairs = {key: relation.block.edge_index for key, relation in self._relations.items()}
            counts = {t: frame.count for t, frame in self._nodes.items()}
            self._graph = Graph.from_edges(pairs, counts).to(self.device)
        return self._graph

    def __getitem__(self, key: Any) -> "DGLGraph":
        """One edge type as a graph, which shares its fields with this one."""
        if not is_key(key):
            raise not_offered("indexing a graph by anything but one edge type")
        key, block, src, dst, edge, idtype = self._relation(key)
        if self.is_block:
            return assemble({key: block}, {key[0]: src}, {key[2]: dst}, {key: edge}, idtype)
        return assemble({key: block}, {key[0]: src, key[2]: dst}, None, {key: edge}, idtype)

    def to(self, device: Any, non_blocking: bool = False) -> "DGLGraph":
        """The graph with its fields on `device`."""
        target = self.device if device is None else devices.usable_device(device)
        if target == self.device:
            return self
        edges = self._graph.to(target) if self._graph else None
        blocks = edges or {
            k: Block(bipartite_of(relation.block).to(target))
            for k, relation in self._relations.items()
        }
        return assemble(blocks, *self._parts(lambda frame: frame.to(target)))

    def cpu(self) -> "DGLGraph":
        return self.to("cpu")

    def astype(self, idtype: torch.dtype | None) -> "DGLGraph":
        """The graph with the type in which it returns ids. The engine's arrays stay as they are."""
        sources, destinations, edges, own = self._parts()
        return assemble(
            self._edges(),
            sources,
            destinations,
            edges,
            as_idtype(own if idtype is None else idtype),
        )

    def formats(self, formats: Any = None) -> Any:
        """khop keeps CSC and builds what else a call needs, so a choice of formats does nothing."""
        return {"created": ["csc"], "not created": []} if formats is None else self.local_var()

    def create_formats_(self) -> None:
        """Does nothing, like `formats`."""

    def local_var(self) -> "DGLGraph":
        """A graph with the same tensors, on which setting a field leaves this one as it is."""
        return assemble(self._edges(), *self._parts())

    clone = local_var

    @contextlib.contextmanager
    def local_scope(self) -> Iterator[None]:
        """Fields that are set or removed within the scope are restored at its end."""
        edges = (relation.edge for relation in self._relations.values())
        frames = [*self._sources.values(), *self._destinations.values(), *edges]
        before = [dict(frame.fields) for frame in frames]
        try:
            yield
        finally:
            for frame, fields in zip(frames, before, strict=True):
                frame.fields = fields

    def apply_nodes(self, func: Any, v: Any = None, ntype: str | None = None) -> None:
        if v is not None:
            raise not_offered("apply_nodes on some of the nodes (v)")
        frame = self._node_frame(ntype)
        frame.update(_functions.on_nodes(func, ntype or self.ntypes[0], frame.copy(), self.idtype))

    def apply_edges(self, func: Any, edges: Any = None, etype: Any = None) -> None:
        """Stores the messages of a built-in or a function as edge fields."""
        if edges is not None:
            raise not_offered("apply_edges on some of the edges (edges)")
        if etype is None and len(self._relations) > 1:
            relations = _messages.having_fields(self._relations.values(), func, "apply_edges")
        else:
            relations = [self._relation(etype)]
        results = [_messages.edge_fields(relation, func) for relation in relations]
        for relation, fields in zip(relations, results, strict=True):
            relation.edge.update(fields)

    def update_all(
        self, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Any = None
    ) -> None:
        """Reduces each destination's messages into a field, over one edge type or over all."""
        if etype is None and len(self._relations) > 1:
            fields = _messages.update_together(self._relations.values(), message_func, reduce_func)
            self._store(fields, apply_node_func)
            return
        relation = self._relation(etype)
        relation.dst.update(
            _messages.node_fields(relation, message_func, reduce_func, apply_node_func)
        )

    def multi_update_all(
        self, etype_dict: Mapping[Any, Any], cross_reducer: Any, apply_node_func: Any = None
    ) -> None:
        """Runs each edge type's functions, and joins the results that reach one node type."""
        check_mapping(etype_dict, "etype_dict", "edge type")
        jobs = [(self._relation(etype), functions) for etype, functions in etype_dict.items()]
        self._store(_messages.update_each(jobs, cross_reducer), apply_node_func)

    def _store(self, results: dict[str, Fields], apply: Any) -> None:
        for node_type, fields in results.items():
            frame = self._destinations[node_type]
            frame.update(fields)
            if apply is not None:
                frame.update(_functions.on_nodes(apply, node_type, frame.copy(), self.idtype))

    # Last, as these names hide the built-in types from the annotations that follow them.
    def long(self) -> "DGLGraph":
        return self.astype(torch.int64)

    def int(self) -> "DGLGraph":
        return self.astype(torch.int32)


def assemble(
    edges: Graph | Mapping[RelationKey, Block],
    sources: Mapping[str, Frame],
    destinations: Mapping[str, Frame] | None,
    edge_frames: Mapping[RelationKey, Frame],
    idtype: torch.dtype,
) -> DGLGraph:
    """A block if there are `destinations`; otherwise `sources` has every node type."""
    graph = object.__new__(DGLGraph)
    graph._graph = edges if isinstance(edges, Graph) else None
    blocks: Any = structure_of(edges).block if isinstance(edges, Graph) else edges
    graph._fill(blocks, sources, destinations, edge_frames, idtype)
    return graph


def as_idtype(value: Any) -> torch.dtype:
    if not isinstance(value, torch.dtype) or value not in (torch.int32, torch.int64):
        raise TypeError(f"idtype must be torch.int32 or torch.int64, not {value!r}")
    return value


def check_graph(graph: Any, call: str) -> None:
    if not isinstance(graph, DGLGraph):
        kind = f"{type(graph).__module__}.{type(graph).__name__}"
        raise TypeError(f"{call} takes a khop.dgl graph, not a {kind}")
