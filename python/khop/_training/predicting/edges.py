"""Predictions of edge labels."""

import torch

from khop._data import Table
from khop._graph import edges_of
from khop._importer import read_pairs
from khop._training.goals import LabelGoal
from khop._training.models.decoders import add_own_features
from khop._training.objectives import Predictions
from khop._training.predicting.opened import Opened


@torch.no_grad()
def edge_predictions(opened: Opened, goal: LabelGoal, table: object) -> Predictions:
    """For the pairs of a table, or for every edge in order of id, each at its own time."""
    given = opened.given
    r = given.schema.relations.index(goal.relation, "the run")
    ids = [opened.ids(t) for t in given.schema.endpoints[r]]
    if table is None:
        pairs, _, times = edges_of(given.graph, r)
        if goal.timed and times is None:
            raise ValueError("the run was split by time, so import the dataset with `time`")
    else:
        pairs, times = read_pairs(table, ids, opened.clock())
    return pair_predictions(opened, goal, pairs, times, given.edges[r] if table is None else {})


def pair_predictions(
    opened: Opened,
    goal: LabelGoal,
    pairs: torch.Tensor,
    times: torch.Tensor | None,
    columns: dict[str, Table],
) -> Predictions:
    """`columns` has a row for each pair. Without times, a timed model is asked about now."""
    given, model = opened.given, opened.model
    ends = given.schema.endpoints[given.schema.relations.index(goal.relation, "the run")]
    if goal.timed and times is None:
        times = torch.full_like(pairs[0], opened.now())

    def only(value: torch.Tensor | None) -> object:
        return {goal.relation: value} if given.schema.typed else value

    found = [goal.objective.summary(torch.zeros(0, goal.out_channels))]
    at, edges = only(times) if goal.timed else None, torch.arange(pairs.shape[1])
    loader = opened.loading.edge_loader(model.data, only(pairs), at)  # type: ignore[arg-type]
    for batch in opened.delivered(loader):
        add_own_features(batch, columns, edges)
        found.append(goal.objective.summary(model(batch)).cpu())
    sources, targets = (opened.ids(t)[nodes.numpy()] for t, nodes in zip(ends, pairs, strict=True))
    return {"source": sources, "target": targets, **goal.objective.predictions(torch.cat(found))}
