"""Answers about pairs: scores of links, a source's best new ones, or the labels of edges."""

import math

import numpy as np
import torch

from khop._base.arguments import shown
from khop._importer import Indexes
from khop._serving.kept import GPU_FROM, PIECE
from khop._serving.nodes import sampled_edges
from khop._serving.questions import (
    MOST_ROWS,
    Id,
    Job,
    Question,
    Work,
    nodes_of,
    shared_out,
    times_of,
)
from khop._training import LinkPredictor, Opened, Predictions, RankingGoal, pair_predictions

_USUAL_K = 10
_SCORES_AN_EDGE = 16  # a product of two vectors is that much cheaper than a message


class PairAnswers:
    """A link run works out all its nodes' vectors when it is made, so that no request waits."""

    def __init__(self, models: list[Opened], indexes: Indexes) -> None:
        self._models, self._indexes, opened = models, indexes, models[0]
        self._goal, self._clock, self._links = opened.model.goal, opened.clock(), []
        if isinstance(self._goal, RankingGoal):
            self._links = [LinkPredictor(own, self._goal) for own in models]
            self._ends = self._links[0].stacking.ends
            for links in self._links:
                links.prepare()
        else:
            schema = opened.given.schema
            self._ends = [schema.endpoints[schema.relations.index(self._goal.relation, "the run")]]
        for t in {t for ends in self._ends for t in ends}:
            indexes(t)

    def job(self, question: Question) -> Job:
        relations, times = self._relations(question), times_of(question, self._clock)
        rows = [self._nodes(question.ids, relations, 0), relations]
        if question.targets is not None:
            rows.append(self._nodes(question.targets, relations, 1))
            if self._clock is not None and times is None:
                times = torch.full_like(relations, self._clock.latest)
        elif not self._links:
            raise ValueError("the run predicts the labels of edges, so it needs pairs")
        elif times is not None:
            raise ValueError("the best links are those of now, so time goes only with pairs")
        stacked = (
            self._links[0].stacking.stacked(torch.stack(rows)) if self._links else torch.stack(rows)
        )
        return Job(
            question, None if question.targets else question.top_k or _USUAL_K, stacked, times
        )

    def _relations(self, question: Question) -> torch.Tensor:
        names = self._links[0].stacking.names if len(self._ends) > 1 else []
        if not names and question.relations:
            raise ValueError("the run is about one relation, so it takes no relation")
        if names and not set(question.relations or [""]) <= set(names):
            raise ValueError(f"relation must be one of {shown(names)}")
        numbers = map(names.index, question.relations or ()) if names else [0] * len(question.ids)
        return torch.tensor([*numbers])

    def _nodes(self, ids: list[Id], relations: torch.Tensor, end: int) -> torch.Tensor:
        types, nodes = (
            torch.tensor([ends[end] for ends in self._ends])[relations],
            torch.empty_like(relations),
        )
        for t in types.unique().tolist():
            own = np.array(ids, dtype=object)[(types == t).numpy()].tolist()
            nodes[types == t] = nodes_of(
                own, self._indexes(t), self._models[0].graph.types[t].count
            )[0]
        return nodes

    def _cost(self, job: Job) -> float:
        """Of one of its pairs or queries."""
        if job.kind is not None:
            return self._links[0].stacking.count / _SCORES_AN_EDGE
        samples = self._goal.timed or not self._links
        return 2 * sampled_edges(self._models[0]) if samples else 1

    def is_kept(self, job: Job) -> bool:
        return False

    def costs(self, jobs: list[Job]) -> list[float]:
        return [job.rows.shape[1] * self._cost(job) for job in jobs]

    def work(self, jobs: list[Job]) -> Work:
        if not (self._links or self._goal.timed) and len(jobs) > 1:
            # Such a model draws neighbours by a pair's place, so each request has its own batches.
            answers = []
            for job in jobs:
                answers += yield from self.work([job])
            return answers
        rows, each, k = (
            torch.cat([job.rows for job in jobs], dim=1),
            self._cost(jobs[0]),
            jobs[0].kind,
        )
        times = [job.times for job in jobs if job.times is not None]
        step = math.ceil(PIECE / each) if self._links or self._goal.timed else MOST_ROWS
        pieces, counts = [], []
        for start in range(0, rows.shape[1], step):
            own = rows[:, start : start + step]
            at, which = (
                torch.cat(times)[start : start + step] if times else None,
                -(own.shape[1] * each >= GPU_FROM),
            )
            if isinstance(k, int):
                columns, queries = self._links[which].best_of(k, own)
                counts.append(queries.bincount(minlength=own.shape[1]))
            else:
                columns = self._scored(which, own, at)
                counts.append(torch.ones_like(own[0]))
            pieces.append(columns)
            yield
        sizes = [
            int(own.sum()) for own in torch.cat(counts).split([job.rows.shape[1] for job in jobs])
        ]
        return shared_out(
            {name: np.concatenate([p[name] for p in pieces]) for name in pieces[0]}, sizes
        )

    def _scored(self, which: int, triples: torch.Tensor, times: torch.Tensor | None) -> Predictions:
        if isinstance(self._goal, RankingGoal):
            return self._links[which].scores_of(triples, times)
        return pair_predictions(self._models[which], self._goal, triples[0::2], times, {})

    def work_ahead(self) -> bool:
        return False

    def tidy(self) -> None:
        pass
