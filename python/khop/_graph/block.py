"""Blocks: the bipartite graphs that one layer passes messages over."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import torch

from khop._base.arguments import ArrayLike, as_ids
from khop._base.engine import C, context
from khop._graph.schema import RelationKey, Schema


class Adjacency(NamedTuple):
    """Edges by destination, whose indices the kernels trust.

    Code that torch.compile follows reads only the fields: older torch cannot trace the properties.
    """

    indptr: torch.Tensor
    indices: torch.Tensor
    edge_ids: torch.Tensor | None  # each position's row in per-edge values, if not the position
    num_sources: int

    @property
    def num_destinations(self) -> int:
        return self.indptr.shape[0] - 1

    @property
    def num_edges(self) -> int:
        return self.indices.shape[0]

    def to(self, device: torch.device) -> "Adjacency":
        ids = None if self.edge_ids is None else self.edge_ids.to(device)
        indptr, indices = self.indptr.to(device), self.indices.detach().to(device)
        return Adjacency(indptr, indices, ids, self.num_sources)

    # What the engine works out about the edges is kept on the tensor of indices, which lives as
    # long as its block or graph, and passes through autograd and torch's operators.

    def make_lasting(self) -> "Adjacency":
        """For a whole relation within one node type, over which the engine may plan its visits."""
        vars(self.indices)["_khop_native"] = C.Adjacency(
            *self._replace(indices=self.indices.detach()), True
        )
        return self

    @property
    def is_lasting(self) -> bool:
        return hasattr(self.indices, "_khop_native")

    def native(self) -> C.Adjacency:
        kept: C.Adjacency | None = getattr(self.indices, "_khop_native", None)
        return kept or C.Adjacency(*self)

    def ends(self) -> torch.Tensor:
        """Each edge's source and destination, in the order of per-edge values."""
        return C.edge_ends(context(self.indptr.device), self.native()).view(2, self.num_edges)

    def native_transposed(self) -> C.Adjacency:
        """The edges by source."""
        kept = vars(self.indices)
        if "_khop_transposed" not in kept:
            kept["_khop_transposed"] = C.transpose(context(self.indptr.device), self.native())
        transposed: C.Adjacency = kept["_khop_transposed"]
        return transposed


class Degrees(Protocol):
    """What normalising one relation of a sample needs to know about the whole graph."""

    def counts(self, without_loops: bool) -> torch.Tensor:
        """How many edges each node of the destination type could have drawn from."""

    def loop_test(self) -> tuple[torch.Tensor, bool]:
        """The node in each row, and whether any edge can join a node to itself."""


@dataclass(eq=False)
class Bipartite:
    """What a block is inside khop: its edges, and the other forms of them that layers need."""

    adjacency: Adjacency
    same_type: bool
    e_id: torch.Tensor | None = None
    degrees: Degrees | None = None  # None for a whole graph, which knows its own
    nodes: torch.Tensor | None = None  # the node in each row of a subgraph, where one may repeat

    def __reduce__(self) -> tuple[object, ...]:
        edges = self.adjacency.to(self.device)  # without what the engine has worked out
        return Bipartite, (edges, self.same_type, self.e_id, self.degrees, self.nodes)

    @property
    def num_src_nodes(self) -> int:
        return self.adjacency.num_sources

    @property
    def num_dst_nodes(self) -> int:
        return self.adjacency.indptr.shape[0] - 1

    @property
    def num_edges(self) -> int:
        return self.adjacency.indices.shape[0]

    @property
    def device(self) -> torch.device:
        return self.adjacency.indptr.device

    def out_degrees(self) -> torch.Tensor:
        return self.adjacency.indices.bincount(minlength=self.num_src_nodes)

    def to(self, device: torch.device) -> "Bipartite":
        """Only the edges, without what the block knows of its graph."""
        return Bipartite(self.adjacency.to(device), self.same_type)

    @cached_property
    def reversed(self) -> "Bipartite":
        """The same edges, under the same ids, pointing the other way."""
        edges = self.adjacency.native_transposed()
        ids = edges.edge_ids if len(edges.edge_ids) else None
        return Bipartite(
            Adjacency(edges.indptr, edges.indices[:, 0], ids, self.num_dst_nodes), False
        )

    def eligible_degrees(self, without_loops: bool) -> torch.Tensor:
        if self.degrees is None:
            return self.looped.indptr.diff() - 1 if without_loops else self.adjacency.indptr.diff()
        counts = self.degrees.counts(without_loops)
        return counts[: self.num_src_nodes if self.same_type else self.num_dst_nodes]

    @cached_property
    def by_position(self) -> Adjacency:
        """The same edges, for per-edge values that are in the order of `indices`."""
        edges = self.adjacency
        if edges.edge_ids is None:
            return edges
        return self._like(Adjacency(edges.indptr, edges.indices.detach(), None, edges.num_sources))

    @cached_property
    def looped(self) -> Adjacency:
        """The edges without the graph's self-loops, and then one loop at the end of each list."""
        loops = (self.nodes, True) if self.degrees is None else self.degrees.loop_test()
        made = C.with_self_loops(context(self.device), self.adjacency.native(), *loops)
        return self._like(Adjacency(made.indptr, made.indices[:, 0], None, self.num_src_nodes))

    def _like(self, derived: Adjacency) -> Adjacency:
        return derived.make_lasting() if self.adjacency.is_lasting else derived


class Block:
    """One layer's edges, from source nodes to destination nodes.

    Both are numbered by their rows in the sample, and the destinations are a prefix of the nodes
    of their type. A block is a view of its sample: do not change either in place.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> block = khop.sample(graph, [0], [-1]).blocks[0]
        >>> block.num_src_nodes, block.num_dst_nodes, block.num_edges
        (3, 1, 2)
    """

    def __init__(self, edges: Bipartite) -> None:
        self._edges = edges

    @property
    def num_src_nodes(self) -> int:
        """How many rows a layer's input has."""
        return self._edges.num_src_nodes

    @property
    def num_dst_nodes(self) -> int:
        """How many rows a layer's output has."""
        return self._edges.num_dst_nodes

    @property
    def num_edges(self) -> int:
        """How many messages the layer passes."""
        return self._edges.num_edges

    @property
    def device(self) -> torch.device:
        """Where its tensors are."""
        return self._edges.device

    @property
    def e_id(self) -> torch.Tensor:
        """Each edge's id in the graph."""
        ids = self._edges.e_id
        return torch.arange(self.num_edges, device=self.device) if ids is None else ids

    @property
    def edge_index(self) -> torch.Tensor:
        """Each edge's source and destination, in the order of `e_id`."""
        return self._edges.adjacency.ends()

    def in_degrees(self, ids: ArrayLike | None = None) -> torch.Tensor:
        """How many of the block's edges point at each destination, or at those in `ids`."""
        degrees = self._edges.adjacency.indptr.diff()
        if ids is None:
            return degrees
        rows = as_ids(ids, "ids", len(degrees), "destinations")
        outside = rows[(rows < 0) | (rows >= len(degrees))]
        if len(outside):
            raise IndexError(
                f"in_degrees: {int(outside[0])} is not one of the block's {len(degrees)} "
                "destinations; block ids are local: they count from 0 and are not the graph's ids"
            )
        return degrees[rows.to(self.device)]

    def eligible_degrees(self) -> torch.Tensor:
        """How many edges each node could have drawn from in the whole graph.

        Where sources and destinations are of one type there is an entry for every source, and so
        for every destination; otherwise for the destinations only.
        """
        return self._edges.eligible_degrees(without_loops=False)

    def __repr__(self) -> str:
        return (
            f"Block(num_src_nodes={self.num_src_nodes}, num_dst_nodes={self.num_dst_nodes}, "
            f"num_edges={self.num_edges})"
        )


def bipartite_of(block: Block) -> Bipartite:
    return block._edges  # noqa: SLF001 (the one way into a Block)


def block_of_pairs(pairs: torch.Tensor, sources: int, destinations: int, same_type: bool) -> Block:
    """The edges of a [2, n] tensor whose ids are known to be in range, on its device."""
    singles = torch.arange(pairs.shape[1] + 1, device=pairs.device)
    grouped = Adjacency(singles, pairs[1].contiguous(), None, destinations).native_transposed()
    ids = grouped.indices[:, 0].long()
    return Block(Bipartite(Adjacency(grouped.indptr, pairs[0][ids], ids, sources), same_type))


class TypedBlock(Mapping[RelationKey, Block]):
    """One layer of a typed sample: a block for each relation.

    Examples:
        >>> plays = ("user", "plays", "song")
        >>> graph = khop.Graph.from_edges({plays: [[0, 1, 1], [0, 0, 1]]})
        >>> khop.sample(graph, {"song": [0]}, [-1]).blocks[0][plays].num_edges
        2
    """

    def __init__(
        self, schema: Schema, blocks: list[Block], sources: list[int], destinations: list[int]
    ) -> None:
        self._blocks = dict(zip(schema.relations.keys, blocks, strict=True))
        self.num_src_nodes = dict(zip(schema.types.keys, sources, strict=True))
        self.num_dst_nodes = dict(zip(schema.types.keys, destinations, strict=True))

    @property
    def device(self) -> torch.device:
        """Where its tensors are."""
        return next(iter(self._blocks.values())).device

    def __getitem__(self, relation: RelationKey) -> Block:
        return self._blocks[relation]

    def __iter__(self) -> Iterator[RelationKey]:
        return iter(self._blocks)

    def __len__(self) -> int:
        return len(self._blocks)

    def __repr__(self) -> str:
        return f"TypedBlock({self._blocks})"
