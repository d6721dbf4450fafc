"""k-hop neighbour sampling, which the engine does on the host, on a GPU or across partitions."""

from dataclasses import dataclass

import torch

from khop._base import devices
from khop._base.arguments import ArrayLike, as_random_seed
from khop._base.engine import CPU, C, context
from khop._graph import ByRelation, ByType, Graph, Structure, structure_of
from khop._sampling.degrees import KnownDegrees
from khop._sampling.hops import Hops
from khop._sampling.options import Fanouts, Options, node_seeds
from khop._sampling.sampled import Sample


@dataclass(frozen=True)
class NeighbourSampler:
    options: C.SampleOptions

    def draw(self, graph: Graph, seeds: C.Seeds) -> Hops:
        whole = structure_of(graph)
        return Hops.of(whole, self.options, seeds, C.sample(whole.native, self.options, seeds))


def draw_across(
    parts: C.PartitionedGraph,
    graph: Structure,
    options: C.SampleOptions,
    seeds: C.Seeds,
    gpu: C.PartitionsOnGpu | None = None,
) -> tuple[Hops, C.Sample]:
    """A collective. The degrees come at once, since later the other ranks would not answer."""
    drawn = parts.sample(options, seeds, gpu)
    hops = Hops.of(graph, options, seeds, drawn)
    counts = parts.eligible_degrees(options, seeds, drawn)
    hops.degrees = [
        KnownDegrees(known.all, known.without_loops, hops.node_ids[t])
        for known, (_, t) in zip(counts, graph.schema.endpoints, strict=True)
    ]
    return hops, drawn


def sample(
    graph: Graph,
    seeds: ByType[ArrayLike],
    fanouts: Fanouts,
    *,
    random_seed: int | None = None,
    replace: bool = False,
    weighted: bool = False,
    disjoint: bool = False,
    induced: bool = False,
    resample: bool = False,
    exclude: ByRelation[ArrayLike] | None = None,
    seed_time: ByType[ArrayLike] | None = None,
    window: int | None = None,
    inclusive: bool = False,
    temporal: str = "uniform",
    labor: bool = False,
    subgraph: bool = False,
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
        labor: Let the nodes of a hop agree on which neighbours to draw, for a smaller sample.
        subgraph: Pass messages over all edges among the sampled nodes, in every layer.

    Returns:
        A `Sample` on the graph's device.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> drawn = khop.sample(graph, [0], [2, 2])
        >>> drawn.n_id, drawn.num_sampled_nodes
        (tensor([0, 1, 2, 3]), [1, 2, 1])
    """
    whole = structure_of(graph, "khop.sample")
    flags = replace, weighted, disjoint, induced, resample
    asked = Options(*flags, exclude, window, inclusive, temporal, labor, subgraph)
    options = asked.native(whole, fanouts, timed=seed_time is not None)
    start = node_seeds(whole, seeds, seed_time, draws=bool(options.fanouts[0]))
    start.excluded, start.random_seed = asked.excluded(whole), as_random_seed(random_seed)
    if whole.device == CPU:
        return Sample(NeighbourSampler(options).draw(graph, start))
    device = gpu_for(whole, whole.schema.types.unpack(seeds, "seeds"))
    drawn = C.sample_on_gpu(context(device), whole.lists_on(device, options), options, start)
    return Sample(Hops.of(whole, options, start, drawn))


def gpu_for(graph: Structure, given: list[object]) -> torch.device:
    """The graph's GPU; for a pinned graph, the one that holds the given ids, if any does."""
    device = devices.usable_device(graph.device)
    for value in given:
        if graph.pinned and isinstance(value, torch.Tensor) and value.is_cuda:
            device = devices.usable_device(value.device)
    return device
