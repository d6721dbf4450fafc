"""Learning edge labels. An edge sees the labels of others, and never its own."""

from typing import Any

import torch

from khop._base.group import Channel
from khop._data import Contents, Dataset, contents_of, dataset_of, edge_parts
from khop._graph import edges_of
from khop._loader import Batch, Loader
from khop._training.defaults import labelled_relation, splits_by_time
from khop._training.labels import is_known, without
from khop._training.models.decoders import add_own_features
from khop._training.models.reading import both_ways, edge_labels, with_edge_labels, with_times
from khop._training.objectives import MOST_LISTED_CLASSES
from khop._training.scores import Scores
from khop._training.task import PARTS, Setup, own
from khop._training.tasks.labelled import LabelTask
from khop._training.tasks.rules import recent_means
from khop._training.tasks.splits import split_by_time

_HELD_OUT = 0.2, 0.2  # for validation and for testing
_RECENT = 5  # labels that the rule averages


class EdgeTask(LabelTask):
    def __init__(self, data: Dataset, setup: Setup, channel: Channel) -> None:
        self._given = given = contents_of(data)
        self._relation = r = labelled_relation(given, setup.settings.relation)
        self._key = key = given.schema.relations.keys[r]
        timed, edges = splits_by_time(setup.settings, given, [r]), edges_of(given.graph, r)
        super().__init__(setup, channel, edges.time if timed else None)
        self._pairs, (labels, y) = edges.pairs, edge_labels(given, key)
        known = is_known(y).nonzero()[:, 0]
        if self.times is None:
            found = edge_parts(given.graph, r, _HELD_OUT, setup.settings.seed)[r][known]
            parts = {part: known[found == i] for i, part in enumerate(PARTS)}
        else:
            parts = split_by_time(known, self.times)
        if not (len(parts["train"]) and len(parts["test"])):
            raise ValueError(f"the {len(known):,} labelled edges are too few to split")
        self._settle(labels, y, parts, node_type=key[0], relation=key)
        self.data = self._with_labels(self.y)
        # With times, only earlier labels are seen. Without, training must not see held-out ones.
        is_held_out = torch.ones(len(y), dtype=torch.bool).index_fill(0, self.parts["train"], False)
        self._before_test = self.data if timed else self._with_labels(without(self.y, is_held_out))

    def _with_labels(self, y: torch.Tensor) -> Contents:
        data = both_ways(with_edge_labels(self._given, self._key, y), self.goal.timed)
        return with_times(data) if self.goal.timed else data

    def _loader(self, part: str) -> Loader:
        data, ids = self.data if part == "test" else self._before_test, self.parts[part]
        r = data.schema.relations.index(self._key, "the run")
        times = None if self.times is None else data.schema.relations.only(r, self.times[ids])
        pairs = data.schema.relations.only(r, self._pairs[:, ids])
        return self.setup.edge_loader(dataset_of(data), pairs, times, part)

    def _outputs(self, model: Any, batch: Batch, part: str) -> torch.Tensor:
        add_own_features(batch, self._given.edges[self._relation], self.parts[part])
        out: torch.Tensor = model(batch)
        return out

    def _places(self, batch: Batch) -> torch.Tensor:
        return own(batch.input_id, self._key)

    def baselines(self) -> dict[str, Scores]:
        """Also the mean of the destination's last labels; without times, of its training labels."""
        found, objective, test = super().baselines(), self.goal.objective, self.parts["test"]
        if objective.width > MOST_LISTED_CLASSES:
            return found
        seen, times, last = self.parts["train"], torch.zeros(len(self.y), dtype=torch.int64), None
        times[test] = 1
        if self.times is not None:
            seen, times, last = torch.cat([*self.parts.values()]), self.times, _RECENT
        events = self._pairs[1, seen], times[seen], objective.as_numbers(self.y[seen])
        means = recent_means(events, self._pairs[1, test], times[test], last, self.prior())
        return {**found, "destination_labels": self.score_of_means(means)}
