"""What a graph or block is inside the adapter: its edges, and the frames of its fields."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, cast

import torch

from khop._graph import (
    Bipartite,
    Block,
    Graph,
    RelationKey,
    bipartite_of,
    block_of_pairs,
    is_key,
    structure_of,
)
from khop.dgl._errors import DGLError
from khop.dgl._frame import Frame, of_type

PLAIN_KEY = ("_N", "_E", "_N")  # the relation of a graph without types
EdgeType: TypeAlias = RelationKey | str  # a relation, or only its name
FrameMap: TypeAlias = Callable[[Frame], Frame]
Blocks: TypeAlias = Mapping[RelationKey, Block]
Links: TypeAlias = Graph | Blocks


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
        blocks = cast(Blocks, structure_of(links).block) if isinstance(links, Graph) else links
        self._blocks, self._frames = blocks, (sources, edges, destinations)
        self.edges, self.is_block = edges, destinations is not None
        self.ntypes = [*sources, *(destinations or ())]
        added = {t: frame for t, frame in (destinations or {}).items() if t not in sources}
        self.nodes = {**sources, **added}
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
        whole, device = structure_of(graph), graph.device
        nodes = zip(whole.schema.types.keys, whole.node_counts, strict=True)
        edges = zip(whole.schema.relations.keys, whole.edge_counts, strict=True)
        sources = {t: Frame(t, count, device, idtype) for t, count in nodes}
        return Parts(graph, sources, {key: Frame(key, n, device, idtype) for key, n in edges})

    @staticmethod
    def of_pairs(
        pairs: Mapping[RelationKey, torch.Tensor],
        sources: Mapping[str, Frame],
        edges: Mapping[RelationKey, Frame],
        destinations: Mapping[str, Frame] | None = None,
    ) -> "Parts":
        """From int64 sources and destinations that are known to be in range."""
        ends = destinations or sources
        blocks = {
            (u, e, v): block_of_pairs(pairs[u, e, v], sources[u].count, ends[v].count, u == v)
            for u, e, v in edges
        }
        return Parts(blocks, sources, edges, destinations)

    def pairs(self) -> dict[RelationKey, torch.Tensor]:
        return {key: block.edge_index for key, block in self._blocks.items()}

    def __reduce__(self) -> tuple[object, ...]:
        return Parts, (self.links_on(self.device), *self._frames)

    def links_on(self, device: torch.device) -> Links:
        """The edges there, without what a sample's blocks know of their graph."""
        if self._graph:
            return self._graph.to(device)
        return {key: Block(r.bipartite.to(device)) for key, r in self.relations.items()}

    def copy(self, change: FrameMap = Frame.copy, links: Links | None = None) -> "Parts":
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

    def by_relation(self, value: object) -> dict[RelationKey, Any]:
        """An argument that is yet to be checked, by the relations that it names."""
        given = value if isinstance(value, Mapping) else {None: value}
        return {self.relation(etype).key: item for etype, item in given.items()}

    def by_node_type(self, nodes: object) -> Mapping[str, Any]:
        if isinstance(nodes, Mapping):
            return nodes
        if nodes is None:
            raise TypeError("the seeds must be node ids, not None")
        if len(types := self.ntypes) > 1:
            raise DGLError(f"the graph has the node types {types}, so nodes must be a dict by type")
        return {types[0]: nodes}

    def node_frame(self, ntype: object) -> Frame:
        if ntype is None and len(self.ntypes) > 1:
            raise DGLError(f"ntype must name one of the node types {self.ntypes}")
        return of_type(self.nodes, ntype)

    def not_a_block(self, call: str) -> "Parts":
        if self.is_block:
            raise DGLError(f"{call} takes a graph, not a block")
        return self

    def whole(self, call: str) -> Graph:
        self.not_a_block(call)
        self._graph = self._graph or self.rebuilt()
        return self._graph

    def rebuilt(self, weights: Mapping[RelationKey, torch.Tensor] | None = None) -> Graph:
        counts = {t: frame.count for t, frame in self.nodes.items()}
        return Graph.from_edges(self.pairs(), counts, weight=weights).to(self.device)
