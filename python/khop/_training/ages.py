"""How long ago a node's sampled edges happened, as an input for timed models."""

from typing import Any

import torch

from khop._data import Dataset, contents_of, dataset_of, table_of
from khop._graph import Graph, edges_of, structure_of
from khop._loader import Batch
from khop._sampling import hops_of

TIME, BACKWARDS = "khop.time", "khop.backwards"  # edge columns
_NUMBERS = 4  # for each way in which edges arrive at a node
_LOG_SCALE = 10  # brings the logarithm of an age in seconds or microseconds near 1


def timed_options(seed_time: Any) -> dict[str, Any]:
    """The latest edges involve no draw, so what happens later cannot change a result."""
    return {"seed_time": seed_time, "temporal": "last"}


def with_times(data: Dataset) -> Dataset:
    """The dataset with its edges' times, or else their sources', as a column."""
    timed = contents_of(data).with_graph(data.graph)
    for r, (source, _) in enumerate(structure_of(data.graph).schema.endpoints):
        edges, born = (
            edges_of(data.graph, r),
            structure_of(data.graph).node_arrays[source].get("times"),
        )
        if edges.time is not None:
            timed.edges[r][TIME] = table_of(edges.time)
        elif born is not None:
            timed.edges[r][TIME] = table_of(born[edges.pairs[0]])
    return dataset_of(timed)


def age_widths(graph: Graph) -> list[int]:
    """By node type. Edges arrive forwards or backwards if plain, and by relation if typed."""
    if not structure_of(graph).schema.typed:
        return [2 * _NUMBERS]
    ends = [destination for _, destination in structure_of(graph).schema.endpoints]
    return [_NUMBERS * max(ends.count(t), 1) for t in range(len(structure_of(graph).types))]


def edge_ages(batch: Batch, relation: int) -> torch.Tensor:
    """log(1 + age) of each of a relation's edges at its seed's time; 0 for those without a time."""
    schema, destinations = hops_of(batch).schema, hops_of(batch).pairs[relation][1]
    if TIME not in batch.edges.groups[relation]:
        return torch.zeros_like(destinations, dtype=torch.float32)
    roots = schema.types.unpack(batch.batch, "batch")[schema.endpoints[relation][1]]
    now = hops_of(batch).seed_times.to(roots.device)[roots[destinations]]
    return (now - batch.edges.of(relation, TIME)).double().log1p().float() / _LOG_SCALE


def newest(
    ages: torch.Tensor, destinations: torch.Tensor, nodes: int, default: float
) -> torch.Tensor:
    return ages.new_full([nodes], default).scatter_reduce(
        0, destinations, ages, "amin", include_self=False
    )


def age_features(batch: Batch) -> list[torch.Tensor]:
    """By node type: whether a node has edges, how many, and the newest's and the mean age."""
    schema = hops_of(batch).schema
    groups: list[list[torch.Tensor]] = [[] for _ in hops_of(batch).node_ids]
    for r, (_, t) in enumerate(schema.endpoints):
        ages, rows, nodes = (
            edge_ages(batch, r),
            hops_of(batch).pairs[r][1],
            len(hops_of(batch).node_ids[t]),
        )
        ways = 1 if schema.typed else 2
        rows = rows * ways + batch.edges.get(BACKWARDS, 0)
        counts = ages.new_zeros(nodes * ways).index_add_(0, rows, torch.ones_like(ages))
        means = torch.zeros_like(counts).index_add_(0, rows, ages) / counts.clamp(min=1)
        numbers = [counts.sign(), counts.log1p(), newest(ages, rows, nodes * ways, 0), means]
        groups[t].append(torch.stack(numbers, dim=1).view(nodes, ways * _NUMBERS))
    return [
        torch.cat(group, dim=1) if group else torch.zeros(len(ids), _NUMBERS, device=ids.device)
        for group, ids in zip(groups, hops_of(batch).node_ids, strict=True)
    ]
