"""What a sample is inside khop: its tensors, listed by node type and by relation."""

import itertools
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import torch

from khop._base.engine import C
from khop._base.sharing import TensorMap, map_tensors
from khop._graph import (
    Adjacency,
    Bipartite,
    Block,
    Degrees,
    Schema,
    Structure,
    TypedBlock,
    bipartite_of,
    block_of_pairs,
)
from khop._sampling.degrees import LazyDegrees


@dataclass(eq=False)
class Hops:
    """What every sampler returns. `khop.Sample` gives the meaning of the fields."""

    schema: Schema
    node_ids: list[torch.Tensor]
    roots: list[torch.Tensor] | None
    nodes_per_hop: list[list[int]]
    pairs: list[torch.Tensor]
    edge_ids: list[torch.Tensor]
    offsets: list[torch.Tensor]  # where each destination's edges start, hop after hop
    edges_per_hop: list[list[int]]
    resampled: bool
    seed_times: torch.Tensor
    degrees: list[Degrees]
    has_edge_ids: bool = True  # whether `edge_ids` are rows of the dataset's edge columns
    graph: Structure | None = None  # what it was drawn from, until it is pickled
    extras: dict[str, object] = field(default_factory=dict)  # a user's own attributes
    is_subgraph: bool = False  # whether every layer takes all the nodes and edges

    @staticmethod
    def of(graph: Structure, options: C.SampleOptions, seeds: C.Seeds, drawn: C.Sample) -> "Hops":
        nodes, edges = drawn.nodes, drawn.edges
        ids, roots = [part.ids for part in nodes], [part.roots for part in nodes]
        return Hops(
            graph.schema,
            ids,
            roots if options.has_roots else None,
            [part.per_hop for part in nodes],
            [part.index.view(2, -1) for part in edges],
            [part.ids for part in edges],
            [part.offsets for part in edges],
            [part.per_hop for part in edges],
            "resample" in options.flags,
            seeds.times,
            [
                LazyDegrees(graph, r, options, seeds, (ids[t], roots[t]), ids[t])
                for r, (_, t) in enumerate(graph.schema.endpoints)
            ],
            graph=graph,
            is_subgraph="subgraph" in options.flags,
        )

    def __getstate__(self) -> dict[str, object]:
        return {**{f.name: getattr(self, f.name) for f in fields(self)}, "graph": None}

    def map_tensors(self, function: TensorMap) -> "Hops":
        return Hops(*(map_tensors(getattr(self, f.name), function) for f in fields(self)))

    def ids(self, of_edges: bool) -> list[torch.Tensor]:
        return self.edge_ids if of_edges else self.node_ids

    @cached_property
    def blocks(self) -> list[Block | TypedBlock]:
        if self.is_subgraph:
            return [self._whole_block()]
        reached = [list(itertools.accumulate(counts)) for counts in self.nodes_per_hop]
        layers: list[Block | TypedBlock] = []
        for hop in reversed(range(len(reached[0]) - 1)):
            blocks = [self._block(r, hop, reached) for r in range(len(self.pairs))]
            if self.schema.typed:
                sources, destinations = ([ends[h] for ends in reached] for h in (hop + 1, hop))
                layers.append(TypedBlock(self.schema, blocks, sources, destinations))
            else:
                layers.append(blocks[0])
        return layers

    def _whole_block(self) -> Block | TypedBlock:
        """The sample as a graph of its own, whose degrees are its own too."""
        counts, blocks = [*map(len, self.node_ids)], []
        for pairs, ids, (source, t) in zip(
            self.pairs, self.edge_ids, self.schema.endpoints, strict=True
        ):
            edges = bipartite_of(block_of_pairs(pairs, counts[source], counts[t], source == t))
            blocks.append(Block(replace(edges, e_id=ids, nodes=self.node_ids[t])))
        return TypedBlock(self.schema, blocks, counts, counts) if self.schema.typed else blocks[0]

    def _block(self, relation: int, hop: int, reached: list[list[int]]) -> Block:
        source, destination = self.schema.endpoints[relation]
        counts = self.edges_per_hop[relation]
        # Without resampling a layer takes every hop up to its own.
        first_row = sum(reached[destination][:hop]) if self.resampled else 0
        edges = slice(sum(counts[:hop]) if self.resampled else 0, sum(counts[: hop + 1]))
        indptr = self.offsets[relation][first_row : first_row + reached[destination][hop] + 1]
        adjacency = Adjacency(
            indptr - edges.start if edges.start else indptr,
            self.pairs[relation][0, edges],
            None,
            reached[source][hop + 1],
        )
        e_id = self.edge_ids[relation][edges]
        return Block(Bipartite(adjacency, source == destination, e_id, self.degrees[relation]))
