"""Predictions of node labels, and of examples."""

from typing import Any, NamedTuple

import torch

from khop._importer import ExampleColumns, read_examples
from khop._inference import infer, infer_summary
from khop._training.goals import LabelGoal
from khop._training.notes import warn
from khop._training.objectives import Predictions, finite
from khop._training.predicting.opened import Opened, vector_columns
from khop._training.task import own
from khop._training.times import exist_by


class Seeds(NamedTuple):
    """What is to be predicted."""

    type: int
    nodes: torch.Tensor
    times: torch.Tensor | None  # a timed model sees what came strictly before them
    are_all: bool = False  # whether they are all the type's nodes, in order
    columns: Predictions | None = None  # that name them in the result, if more than an id does

    def named(self, opened: Opened, columns: Predictions, rows: Any = slice(None)) -> Predictions:
        """The columns that name some of the seeds, and then `columns`."""
        if self.columns is None:
            return opened.with_ids(self.type, self.nodes[rows], columns)
        names = {f"example_{n}" if n in columns else n: v[rows] for n, v in self.columns.items()}
        return names | columns


def seeds_of(opened: Opened, goal: LabelGoal, nodes: object, examples: object) -> Seeds:
    t, question = opened.types.index(goal.node_type, "the run"), goal.question
    if examples is None:
        chosen = opened.chosen(t, nodes)
        return Seeds(t, chosen, usual_times(opened, goal, chosen), nodes is None)
    assert question is not None
    columns = ExampleColumns(question.id, question.time, time_format=question.time_format)
    found = read_examples(examples, columns, opened.ids(t), opened.timing)
    if early := int((~exist_by(opened.given, t, found.nodes, found.times + 1)).sum()):
        warn(f"{early:,} examples come before their node's own time, and get the training mean")
    named = {question.id: opened.ids(t)[found.nodes.numpy()], question.time: found.written_times}
    return Seeds(t, found.nodes, found.times + 1, columns=named)


def usual_times(opened: Opened, goal: LabelGoal, nodes: torch.Tensor) -> torch.Tensor | None:
    """A run on examples is asked about now, and one on timed nodes about their own times."""
    if goal.question is not None:
        return torch.full_like(nodes, opened.now())
    if not goal.timed:
        return None
    t = opened.types.index(goal.node_type, "the run")
    if (times := opened.graph.node_arrays[t].get("times")) is None:
        raise ValueError("the run was split by time, so import the dataset with `node_time`")
    return times[nodes] + 1


@torch.no_grad()
def node_predictions(
    opened: Opened, goal: LabelGoal, seeds: Seeds, embeddings: bool
) -> Predictions:
    if not embeddings:
        return seeds.named(opened, goal.objective.predictions(summaries(opened, goal, seeds)))
    if goal.timed:
        raise ValueError("`embeddings` is not offered for node labels that were learned with times")
    some = None if seeds.are_all else opened.types.only(seeds.type, seeds.nodes)
    out = infer(opened.model, opened.model.data, some, embeddings=True)
    return seeds.named(opened, vector_columns(finite(own(out, goal.node_type))))


def summaries(opened: Opened, goal: LabelGoal, seeds: Seeds) -> torch.Tensor:
    """A row for each seed, from which the goal's objective makes the predictions."""
    (t, nodes, times, *_), model, objective = seeds, opened.model, goal.objective
    if times is None:
        some = None if seeds.are_all else opened.types.only(t, nodes)
        return own(infer_summary(model, model.data, objective.summary, some), goal.node_type)
    found = opened.at_times(t, nodes, times, objective.summary)
    if goal.question is not None:
        prior = objective.summary(objective.from_numbers(torch.tensor([goal.question.prior])))
        found[~exist_by(opened.given, t, nodes, times)] = prior
    return found
