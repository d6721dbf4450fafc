"""Samples that are graphs of their own: of given nodes or edges, or of a budget for each type."""

import dataclasses
from dataclasses import dataclass

import torch

from khop._base.arguments import ArrayLike, as_selection
from khop._base.engine import CPU, C, context
from khop._graph import ByRelation, ByType, Graph, Structure, structure_of
from khop._sampling.hops import Hops
from khop._sampling.neighbours import NeighbourSampler, gpu_for, sample
from khop._sampling.options import NO_IDS, Options, node_ids
from khop._sampling.sampled import Sample, hops_of


def subgraph(
    graph: Graph,
    nodes: ByType[ArrayLike] | None = None,
    *,
    edges: ByRelation[ArrayLike] | None = None,
) -> Sample:
    """Cuts out some nodes with all the edges among them, or some edges with their ends.

    Args:
        graph: The result is on its device.
        nodes: Ids or a mask; for a typed graph, a dict of them. They keep their order.
        edges: Edge ids or a mask, in place of `nodes`. The ends come in order of id, and the edges
            by destination, each once.

    Returns:
        A sample whose nodes are all seeds, and whose one block serves every layer of a model.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.subgraph(graph, [0, 3]).e_id
        tensor([3])
    """
    whole = structure_of(graph, "khop.subgraph")
    if (nodes is None) == (edges is None):
        raise TypeError("give either nodes or edges")
    if nodes is not None:
        node_ids(whole, nodes, "nodes")  # so that an error names this argument
        return sample(graph, nodes, [], subgraph=True, random_seed=0)
    types, relations = whole.schema.types, whole.schema.relations
    given = relations.unpack(edges, "edges")
    found = [_edges_by_id(whole, r, value) for r, value in enumerate(given)]
    ends = [[NO_IDS] for _ in types.keys]
    for (pairs, _), endpoints in zip(found, whole.schema.endpoints, strict=True):
        for t, ids in zip(endpoints, pairs, strict=True):
            ends[t].append(ids)
    seeds = types.pack([torch.cat(ids).unique() for ids in ends])
    hop, e_id = (relations.pack(values) for values in zip(*found, strict=True))
    drawn = hops_of(Sample.from_hops(graph, seeds, [hop], e_id=[e_id]))
    made = Sample(dataclasses.replace(drawn, is_subgraph=True))
    return made if whole.device == CPU else made.to(gpu_for(whole, given))


def _edges_by_id(graph: Structure, relation: int, ids: object) -> tuple[torch.Tensor, torch.Tensor]:
    """The edges' ends and their ids, in the order of the relation's lists."""
    name, arrays = graph.schema.relations.label("edges", relation), graph.edge_arrays[relation]
    count = graph.edge_counts[relation]
    chosen = NO_IDS if ids is None else as_selection(ids, name, count, "edges")
    C.check_row_ids(context(), name, chosen, count)
    positions = graph.positions_of(relation, chosen)
    lists = torch.searchsorted(arrays["indptr"], positions, right=True) - 1
    pairs = torch.stack([arrays["indices"][positions].long(), lists])
    return pairs, arrays["edge_ids"][positions] if "edge_ids" in arrays else positions


def seeds_alone(graph: Structure) -> NeighbourSampler:
    """Draws the subgraph of its seeds."""
    return NeighbourSampler(Options(subgraph=True).native(graph, [], timed=False))


@dataclass(frozen=True)
class BudgetSampler:
    """HGT's sampler. Every node of its result counts as a seed, and the given ones come first."""

    counts: list[list[int]]  # by node type, and then by hop
    options: None = None

    def draw(self, graph: Graph, seeds: C.Seeds) -> Hops:
        whole = structure_of(graph)
        chosen = C.Seeds(C.nodes_by_budget(whole.native, self.counts, seeds))
        chosen.excluded = seeds.excluded
        return seeds_alone(whole).draw(graph, chosen)
