"""How long ago a node's sampled edges happened, as an input for timed models."""

import math

import torch

from khop._base.devices import moved
from khop._graph import Schema
from khop._importer import DAY
from khop._loader import Batch
from khop._sampling import Hops, hops_of
from khop._training.models.inputs import Preparation
from khop._training.models.reading import BACKWARDS, TIME
from khop.ops._kernels import Source

_SCALES = 12  # each a third of the one before, from the training period down
AGE_WIDTH = _SCALES + 1
_NUMBERS = 4  # for each way in which edges arrive at a node
_LOG_SCALE = 10  # brings the logarithm of an age in seconds or microseconds near 1


def ages_of(batch: Batch, relation: int) -> torch.Tensor | None:
    """How long before its seed's time each of a relation's edges, or else its source, came."""
    hops = hops_of(batch)
    source = hops.schema.endpoints[relation][0]
    if TIME in batch.edges.groups[relation]:
        times = batch.edges.of(relation, TIME)
    elif TIME in batch.nodes.groups[source]:
        times = batch.nodes.of(source, TIME)[hops.pairs[relation][0]]
    else:
        return None
    assert hops.roots is not None
    roots = hops.roots[hops.schema.endpoints[relation][1]]
    now = moved(hops.seed_times, roots.device)[roots[hops.pairs[relation][1]]]
    return now - times


def prepared(preparation: Preparation, x: Source, batch: object, node_type: str) -> Source:
    """The rows of a batch's first nodes of one type, whose dates count from their seeds' times."""
    if not preparation.has_dates:
        return preparation(x)
    assert isinstance(batch, Batch)
    hops = hops_of(batch)
    assert hops.roots is not None
    roots = hops.roots[hops.schema.types.index(node_type, "the run")][: x.shape[0]]
    return preparation(x, moved(hops.seed_times, roots.device)[roots].double() / DAY)


def age_inputs(ages: torch.Tensor, span: int) -> torch.Tensor:
    """`AGE_WIDTH` numbers for each age, whatever its unit: a 1, and its freshness on each scale."""
    rates = 3.0 ** torch.arange(-1, _SCALES, device=ages.device)
    rates[0] = 0
    fresh: torch.Tensor = 1 / (1 + (ages.double() / max(span, 1)).float()[:, None] * rates)
    return fresh


def log_ages(rows: torch.Tensor) -> torch.Tensor:
    """A column of about log(age), less a constant, from rows that end with `age_inputs`."""
    return -math.log(3) * rows[:, -_SCALES:].sum(1, keepdim=True)


def age_widths(schema: Schema) -> list[int]:
    """By node type. Edges arrive forwards or backwards if plain, and by relation if typed."""
    ends = [destination for _, destination in schema.endpoints] * (1 if schema.typed else 2)
    return [_NUMBERS * max(ends.count(t), 1) for t in range(len(schema.types))]


def edge_ages(batch: Batch, hops: Hops, relation: int) -> torch.Tensor:
    """log(1 + age) of each of a relation's edges at its seed's time; 0 for those without a time."""
    if (ages := ages_of(batch, relation)) is None:
        return torch.zeros_like(hops.edge_ids[relation], dtype=torch.float32)
    return ages.double().log1p().float() / _LOG_SCALE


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
