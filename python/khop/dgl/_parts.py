"""What a graph or block is inside the adapter: its edges, and the frames of its fields."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias, cast

import torch

from khop._graph import (
    Bipartite,
    Block,
    Graph,
    RelationKey,
    TypedBlock,
    bipartite_of,
    is_key,
    structure_of,
)
from khop.dgl._errors import DGLError
from khop.dgl._frame import Frame, of_type

EdgeType: TypeAlias = RelationKey | str  # a relation, or only its name
Links: TypeAlias = Graph | Mapping[RelationKey, Block]


class Relation(NamedTuple):
    """One edge type: its edges as the operators take them, and their ends' fields and their own."""

    key: RelationKey
    block: Block
    src: Frame
    dst: Frame
    edge: Frame

    @property
    def bipartite(self) -> Bipartite:
        return bipartite_of(self.block)


class Parts:
    """A block if there are `destinations`; otherwise `sources` has every node type.

    Outside a block, a node type has one frame, which serves it as source and as destination.
    """

    def __init__(
        self,
        links: Links,
        sources: Mapping[str, Frame],
        edges: Mapping[RelationKey, Frame],
        destinations: Mapping[str, Frame] | None = None,
    ) -> None:
        # What the sampler reads. A view or a batch's graph has none until `whole` is called.
        self._graph = links if isinstance(links, Graph) else None
        blocks = cast(TypedBlock, structure_of(links).block) if isinstance(links, Graph) else links
        self._blocks, self.edges, self.is_block = blocks, edges, destinations is not None
        self.ntypes = [*sources, *(destinations or ())]
        self.nodes = {
            t: sources[t] if t in sources else (destinations or {})[t] for t in self.ntypes
        }
        first = self.nodes[self.ntypes[0]]
        self.device, self.idtype = first.device, first.idtype
        reached = {key[2] for key in blocks}
        self.is_unibipartite = self.is_block or not any(key[0] in reached for key in blocks)
        if destinations is None and self.is_unibipartite:
            destinations = {t: frame for t, frame in sources.items() if t in reached}
            sources = {t: frame for t, frame in sources.items() if t not in reached}
        self.sources, self.destinations = sources, destinations or sources
        self.relations = {
            key: Relation(key, block, sources[key[0]], self.destinations[key[2]], edges[key])
            for key, block in blocks.items()
        }

    @staticmethod
    def blank(graph: Graph, idtype: torch.dtype) -> "Parts":
        """A typed graph, without fields."""
        whole = structure_of(graph)
        nodes = zip(whole.schema.types.keys, whole.node_counts, strict=True)
        edges = zip(whole.schema.relations.keys, whole.edge_counts, strict=True)
        return Parts(
            graph,
            {t: Frame(t, count, graph.device, idtype) for t, count in nodes},
            {key: Frame(key, count, graph.device, idtype) for key, count in edges},
        )

    def __reduce__(self) -> tuple[object, ...]:
        frames = (
            (self.sources, self.edges, self.destinations)
            if self.is_block
            else (self.nodes, self.edges)
        )
        return Parts, (self.links_on(self.device), *frames)

    def links_on(self, device: torch.device) -> Links:
        """The edges there, without what a sample's blocks know of their graph."""
        if self._graph:
            return self._graph.to(device)
        return {key: Block(r.bipartite.to(device)) for key, r in self.relations.items()}

    def copy(
        self, change: Callable[[Frame], Frame] = Frame.copy, links: Links | None = None
    ) -> "Parts":
        return Parts(
            links or self._graph or self._blocks,
            {t: change(f) for t, f in (self.sources if self.is_block else self.nodes).items()},
            {key: change(frame) for key, frame in self.edges.items()},
            {t: change(f) for t, f in self.destinations.items()} if self.is_block else None,
        )

    def relation(self, etype: object = None) -> Relation:
        """The relation that a triple or a name means; for None, the only one."""
        named = etype is None or is_key(etype)
        keys = [key for key in self.relations if named and etype in (None, key, key[1])]
        if not keys:
            raise DGLError(f"the graph has no edge type {etype!r}; it has {list(self.relations)}")
        if len(keys) > 1:
            raise DGLError(
                f"the edge type is {etype!r}, which could mean any of {keys}; give one of them"
            )
        return self.relations[keys[0]]

    def node_frame(self, ntype: object) -> Frame:
        if ntype is None and len(self.ntypes) > 1:
            raise DGLError(f"ntype must name one of the node types {self.ntypes}")
        return of_type(self.nodes, ntype)

    def whole(self, call: str) -> Graph:
        if self.is_block:
            raise DGLError(f"{call} takes a graph, not a block")
        self._graph = self._graph or self.rebuilt()
        return self._graph

    def rebuilt(self, weights: Mapping[RelationKey, torch.Tensor] | None = None) -> Graph:
        pairs = {key: block.edge_index for key, block in self._blocks.items()}
        counts = {t: frame.count for t, frame in self.nodes.items()}
        return Graph.from_edges(pairs, counts, weight=weights).to(self.device)
