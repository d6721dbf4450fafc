"""Answers about nodes: from kept rows, or for a timed run from the neighbourhood of the time."""

import math

import numpy as np
import torch

from khop._data import Contents, Increment
from khop._importer import Indexes
from khop._serving.kept import GPU_FROM, PIECE, Kept
from khop._serving.questions import Job, Question, Work, nodes_of, shared_out, times_of
from khop._training import LabelGoal, Opened, Predictions, Seeds, summaries, usual_times


def sampled_edges(opened: Opened) -> float:
    """About how many a timed model reads for one seed."""
    graph, fanouts = opened.graph, opened.setup.settings.fanouts
    usual = sum(graph.edge_counts) / max(sum(graph.node_counts), 1)
    each = [1 + (usual if fanout < 0 else fanout) for fanout in fanouts]
    return math.prod(each) * len(graph.edge_counts) / len(graph.node_counts)


class NodeAnswers:
    def __init__(
        self, models: list[Opened], goal: LabelGoal, indexes: Indexes, budget: int, may_grow: bool
    ) -> None:
        self._models, self._goal, opened = models, goal, models[0]
        self._type = opened.types.index(goal.node_type, "the run")
        self._index = indexes(self._type)
        self.kept = None if goal.timed else Kept(models, goal.objective.summary, budget, may_grow)
        nothing = goal.objective.predictions(
            goal.objective.summary(torch.zeros(0, goal.out_channels))
        )
        name = goal.question.id if goal.question else opened.id_name(self._type)
        self._id_name, self._clock = "id" if name.lower() in nothing else name, opened.clock()

    def follow(self, given: Contents, increment: Increment) -> "NodeAnswers":
        for opened in self._models:
            opened.follow(given, increment)
        if self.kept:
            self.kept.follow(increment)
        return self

    def job(self, question: Question) -> Job:
        if question.targets or question.top_k or question.relations:
            raise ValueError("the run predicts nodes, so it takes no pairs, top_k or relation")
        opened = self._models[0]
        nodes, ids = nodes_of(question.ids, self._index, opened.graph.types[self._type].count)
        times = times_of(question, self._clock)
        times = usual_times(opened, self._goal, nodes) if times is None else times + 1
        return Job(question, None, nodes, times, ids)

    def is_kept(self, job: Job) -> bool:
        return self.kept is not None and self.kept.has(self._type, job.rows)

    def costs(self, jobs: list[Job]) -> list[float]:
        sizes = [len(job.question.ids) for job in jobs]
        if self.kept is None:
            each = sampled_edges(self._models[0])
            return [size * each for size in sizes]
        costs = self.kept.costs(self._type, torch.cat([job.rows for job in jobs]))
        found: list[float] = np.add.reduceat(costs.numpy(), np.cumsum([0, *sizes[:-1]])).tolist()
        return found

    def work(self, jobs: list[Job]) -> Work:
        nodes, goal = torch.cat([job.rows for job in jobs]), self._goal
        if self.kept is not None:
            if not self.kept.has(self._type, nodes):
                yield from self.kept.compute(self._type, nodes)
            pieces = [self.kept.summaries(self._type, nodes)]
        else:
            times, each = (
                torch.cat([job.times for job in jobs if job.times is not None]),
                sampled_edges(self._models[0]),
            )
            pieces, step = [], math.ceil(PIECE / each)
            for own, at in zip(nodes.split(step), times.split(step), strict=True):
                opened = self._models[-(len(own) * each >= GPU_FROM)]
                pieces.append(summaries(opened, goal, Seeds(self._type, own, at)))
                yield
        answers = shared_out(
            goal.objective.predictions(torch.cat(pieces)), [len(job.question.ids) for job in jobs]
        )
        return [self._names(job) | answer for job, answer in zip(jobs, answers, strict=True)]

    def _names(self, job: Job) -> Predictions:
        assert job.ids is not None
        if self._goal.question is None or job.question.times is None:
            return {self._id_name: job.ids}
        return {self._id_name: job.ids, self._goal.question.time: np.array(job.question.times)}

    def work_ahead(self) -> bool:
        return self.kept is not None and self.kept.fill(self._type)

    def tidy(self) -> None:
        if self.kept:
            self.kept.tidy()
