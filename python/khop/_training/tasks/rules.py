"""Baselines that average known labels: those of nearby nodes, or those of the past."""

import torch

from khop import ops
from khop._graph import Block
from khop._training.objectives import MOST_LISTED_CLASSES
from khop._training.tasks.labelled import LabelTask

_ROUNDS, _FADING = 6, 0.5  # of label propagation: how far a label travels, and what a hop leaves
_MOST_PROPAGATED = 2**28  # numbers
_PRIOR_WEIGHT = 1e-6  # so that the prior only decides where no label arrives


def propagated_labels(task: LabelTask, node_type: int) -> torch.Tensor | None:
    """The test nodes' means of the training labels, weighted by nearness; None if too large."""
    graph, objective, train = task.data.structure, task.goal.objective, task.parts["train"]
    width = objective.width
    if width > MOST_LISTED_CLASSES or sum(graph.node_counts) * width > _MOST_PROPAGATED:
        return None
    whole = graph.block
    blocks = [whole] if isinstance(whole, Block) else [*whole.values()]
    # The last column counts how much has arrived.
    start = [torch.zeros(count, width + 1) for count in graph.node_counts]
    start[node_type][train] = torch.nn.functional.pad(
        objective.as_numbers(task.y[train]), (0, 1), value=1
    )
    rows = start
    for _ in range(_ROUNDS):
        sent, rows = rows, [own.clone() for own in start]
        for block, (source, t) in zip(blocks, graph.schema.endpoints, strict=True):
            rows[t].add_(ops.spmm(block, sent[source], "mean"), alpha=_FADING)
    found = rows[node_type][task.parts["test"]]
    return (found[:, :-1] + _PRIOR_WEIGHT * task.prior()) / (found[:, -1:] + _PRIOR_WEIGHT)


def recent_means(
    events: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    nodes: torch.Tensor,
    times: torch.Tensor,
    last: int | None,
    prior: torch.Tensor,
) -> torch.Tensor:
    """For each node, the mean of its `last` rows strictly before its time, and of the prior.

    Each event is a node, the time from which it is known, and a row.
    """
    owners, known_from, rows = events
    distinct, ranks = torch.cat([known_from, times]).unique(return_inverse=True)
    keys, order = (owners * len(distinct) + ranks[: len(owners)]).sort(stable=True)
    end = torch.searchsorted(keys, nodes * len(distinct) + ranks[len(owners) :])
    start = torch.searchsorted(keys, nodes * len(distinct))
    start = start if last is None else start.maximum(end - last)
    sums = torch.nn.functional.pad(rows[order].double().cumsum(0), (0, 0, 1, 0))
    return (sums[end] - sums[start] + prior) / (end - start + 1)[:, None]
