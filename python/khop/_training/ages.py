"""How long ago a node's sampled edges happened, as an input for timed models."""

import torch

from khop._base.devices import moved
from khop._data import Contents, table_of
from khop._graph import Schema, edges_of
from khop._loader import Batch
from khop._sampling import Hops, hops_of

TIME, BACKWARDS = "khop.time", "khop.backwards"  # edge columns
_NUMBERS = 4  # for each way in which edges arrive at a node
_LOG_SCALE = 10  # brings the logarithm of an age in seconds or microseconds near 1


def with_times(data: Contents) -> Contents:
    """The dataset with its edges' times, or else their sources', as a column."""
    timed, graph = data.with_graph(data.graph), data.structure
    for r, (source, _) in enumerate(graph.schema.endpoints):
        edges, born = edges_of(data.graph, r), graph.node_arrays[source].get("times")
        if edges.time is not None:
            timed.edges[r][TIME] = table_of(edges.time)
        elif born is not None:
            timed.edges[r][TIME] = table_of(born[edges.pairs[0]])
    return timed


def age_widths(schema: Schema) -> list[int]:
    """By node type. Edges arrive forwards or backwards if plain, and by relation if typed."""
    ends = [destination for _, destination in schema.endpoints] * (1 if schema.typed else 2)
    return [_NUMBERS * max(ends.count(t), 1) for t in range(len(schema.types))]


def edge_ages(batch: Batch, hops: Hops, relation: int) -> torch.Tensor:
    """log(1 + age) of each of a relation's edges at its seed's time; 0 for those without a time."""
    schema, destinations = hops.schema, hops.pairs[relation][1]
    if TIME not in batch.edges.groups[relation]:
        return torch.zeros_like(destinations, dtype=torch.float32)
    roots = schema.types.unpack(batch.batch, "batch")[schema.endpoints[relation][1]]
    now = moved(hops.seed_times, roots.device)[roots[destinations]]
    return (now - batch.edges.of(relation, TIME)).double().log1p().float() / _LOG_SCALE


def newest(ages: torch.Tensor, rows: torch.Tensor, nodes: int, default: float) -> torch.Tensor:
    return ages.new_full([nodes], default).scatter_reduce(0, rows, ages, "amin", include_self=False)


def age_features(batch: Batch) -> list[torch.Tensor]:
    """By node type: whether a node has edges, how many, and the newest's and the mean age."""
    hops = hops_of(batch)
    ways = 1 if hops.schema.typed else 2
    groups: list[list[torch.Tensor]] = [[] for _ in hops.node_ids]
    for r, (_, t) in enumerate(hops.schema.endpoints):
        ages, nodes = edge_ages(batch, hops, r), len(hops.node_ids[t])
        rows = hops.pairs[r][1] * ways + batch.edges.get(BACKWARDS, 0)
        counts = ages.new_zeros(nodes * ways).index_add_(0, rows, torch.ones_like(ages))
        means = torch.zeros_like(counts).index_add_(0, rows, ages) / counts.clamp(min=1)
        numbers = [counts.sign(), counts.log1p(), newest(ages, rows, nodes * ways, 0), means]
        groups[t].append(torch.stack(numbers, dim=1).view(nodes, ways * _NUMBERS))
    return [
        torch.cat(group, dim=1) if group else torch.zeros(len(ids), _NUMBERS, device=ids.device)
        for group, ids in zip(groups, hops.node_ids, strict=True)
    ]
