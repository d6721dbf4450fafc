"""k-hop neighbour sampling."""

import itertools
from functools import cached_property
from typing import Any

import torch

from khop import _gpu
from khop._block import Adjacency, Block, TypedBlock
from khop._convert import as_random_seed
from khop._degrees import Drawn, EligibleDegrees
from khop._engine import C, context
from khop._graph import Graph, check_graph
from khop._options import Options, node_seeds


class Sample:
    """A sampled neighbourhood. For a typed graph each field is a dict by node type or relation.

    Attributes:
        n_id: The seeds as given, then each hop's new nodes.
        edge_index: Each edge's source and destination, as rows of `n_id`.
        e_id: Each edge's position in the edge list that the graph was built from.
        batch: Each node's seed in a disjoint sample, or else None.
        batch_size: The number of seeds.
        num_sampled_nodes: The number of seeds, then of each hop's new nodes.
        num_sampled_edges: The number of edges drawn in each hop.
    """

    def __init__(
        self, graph: Graph, options: C.SampleOptions, seeds: C.Seeds, drawn: C.Sample
    ) -> None:
        self._schema = schema = graph._schema
        self._resampled, self._seed_times = options.resample, seeds.times
        nodes, edges = drawn.nodes, drawn.edges
        self._node_ids = [part.ids for part in nodes]
        self._edge_ids = [part.ids for part in edges]
        self._pairs = [part.index.view(2, -1) for part in edges]
        self._offsets = [part.offsets for part in edges]
        self._nodes_per_hop = [part.per_hop for part in nodes]
        self._edges_per_hop = [part.per_hop for part in edges]
        roots = [part.roots for part in nodes]
        self._degrees = [
            EligibleDegrees(graph, r, Drawn(options, seeds, self._node_ids[t], roots[t]))
            for r, (_, t) in enumerate(schema.endpoints)
        ]

        self.n_id: Any = schema.types.pack(self._node_ids)
        self.edge_index: Any = schema.relations.pack(self._pairs)
        self.e_id: Any = schema.relations.pack(self._edge_ids)
        self.batch: Any = schema.types.pack(roots) if options.has_roots else None
        self.batch_size: Any = schema.types.pack([counts[0] for counts in self._nodes_per_hop])
        self.num_sampled_nodes: Any = schema.types.pack([*map(list, self._nodes_per_hop)])
        self.num_sampled_edges: Any = schema.relations.pack([*map(list, self._edges_per_hop)])

    @cached_property
    def blocks(self) -> list[Any]:
        """A `Block` for each layer, input layer first; a `TypedBlock` for a typed graph."""
        reached = [list(itertools.accumulate(counts)) for counts in self._nodes_per_hop]
        layers: list[Any] = []
        for hop in reversed(range(len(reached[0]) - 1)):
            blocks = [self._block(r, hop, reached) for r in range(len(self._pairs))]
            if self._schema.typed:
                sources, destinations = ([ends[h] for ends in reached] for h in (hop + 1, hop))
                layers.append(TypedBlock(self._schema, blocks, sources, destinations))
            else:
                layers.append(blocks[0])
        return layers

    def _block(self, relation: int, hop: int, reached: list[list[int]]) -> Block:
        source, destination = self._schema.endpoints[relation]
        counts = self._edges_per_hop[relation]
        # Without resampling a layer takes every hop up to its own.
        first_row = sum(reached[destination][:hop]) if self._resampled else 0
        edges = slice(sum(counts[:hop]) if self._resampled else 0, sum(counts[: hop + 1]))
        indptr = self._offsets[relation][first_row : first_row + reached[destination][hop] + 1]
        adjacency = Adjacency(
            indptr - edges.start if edges.start else indptr,
            self._pairs[relation][0, edges],
            None,
            reached[source][hop + 1],
        )
        e_id = self._edge_ids[relation][edges]
        return Block(adjacency, source == destination, e_id, self._degrees[relation])

    def __repr__(self) -> str:
        nodes = self._schema.types.pack([len(ids) for ids in self._node_ids])
        edges = self._schema.relations.pack([len(ids) for ids in self._edge_ids])
        return f"{type(self).__name__}(batch_size={self.batch_size}, nodes={nodes}, edges={edges})"


def sample(
    graph: Graph,
    seeds: Any,
    fanouts: Any,
    *,
    random_seed: int | None = None,
    replace: bool = False,
    weighted: bool = False,
    disjoint: bool = False,
    induced: bool = False,
    resample: bool = False,
    exclude: Any = None,
    seed_time: Any = None,
    window: int | None = None,
    inclusive: bool = False,
    temporal: str = "uniform",
) -> Sample:
    """Samples the edges that point at `seeds`, then those that point at their sources, and so on.

    Args:
        graph: The graph to sample.
        seeds: Node ids or a boolean mask; for a typed graph, a dict of them by node type.
        fanouts: How many edges a node draws in each hop, the seeds' hop first; -1 takes all. For
            a typed graph, one list for all relations or a dict of lists.
        random_seed: Fixes every draw. None takes one from torch's generator.
        replace: Draw with replacement.
        weighted: Draw in proportion to the graph's weights.
        disjoint: Give each seed its own copy of every node that it reaches.
        induced: Add all eligible edges among the sampled nodes to `edge_index`.
        resample: Draw afresh for every node in each layer, instead of expanding each node once.
        exclude: Ids of edges that must not be drawn.
        seed_time: A time for each seed; only what came before it is eligible. Implies `disjoint`.
        window: How far back from a seed's time eligible edges and nodes may lie.
        inclusive: Make the seed's own time eligible too.
        temporal: "uniform" draws among the eligible edges; "last" takes the latest.
    """
    check_graph(graph, "khop.sample")
    asked = Options(
        replace, weighted, disjoint, induced, resample, exclude, window, inclusive, temporal
    )
    options = asked.native(graph, fanouts, timed=seed_time is not None)
    start = node_seeds(graph, seeds, seed_time)
    start.excluded = asked.excluded(graph)
    start.random_seed = as_random_seed(random_seed)
    if graph.device.type == "cpu":
        return Sample(graph, options, start, C.sample(graph._native, options, start))
    device = _gpu.usable_device(graph.device)
    for value in graph._schema.types.unpack(seeds, "seeds"):
        if graph._pinned and isinstance(value, torch.Tensor) and value.is_cuda:
            device = _gpu.usable_device(value.device)
    pending = C.PendingSample(context(device), graph._resident(device), options, start)
    return Sample(graph, options, start, pending.finish(context(device)))
