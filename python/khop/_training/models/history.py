"""Pair features: how often and how lately two nodes have met, and their common neighbours."""

from functools import cached_property

import torch

from khop._base.devices import moved
from khop._base.engine import C, context
from khop._data import Contents
from khop._graph import structure_of, with_only
from khop._sampling import NO_IDS
from khop._training.goals import Goal, TripleGoal
from khop._training.models.ages import AGE_WIDTH, age_inputs
from khop._training.models.reading import BACKWARDS

PAIR_WIDTH = 2 * (1 + AGE_WIDTH) + 1


class History:
    """Of the goal's relation in a dataset that `as_read` gave. It is indexed on first use."""

    def __init__(self, data: Contents, goal: Goal) -> None:
        self._data, self._goal = data, goal

    @cached_property
    def _native(self) -> C.PairHistory:
        data = self._data
        assert not isinstance(self._goal, TripleGoal)
        r, graph = data.schema.relations.index(self._goal.relation, "the run"), data.graph
        if BACKWARDS in data.edges[r]:  # then the reverses follow the edges
            graph = with_only(graph, {r: torch.arange(data.structure.edge_counts[r] // 2)})
        return C.PairHistory(context(), structure_of(graph).native, r)

    def counts(self, pairs: torch.Tensor, times: torch.Tensor | None) -> torch.Tensor:
        """The engine's row for each pair. Without times, meetings would give a link away."""
        sources, destinations = pairs.cpu().contiguous()
        at = NO_IDS if times is None else times.cpu().contiguous()
        found = self._native.features(context(), sources, destinations, at).view(-1, 5)
        if times is None:
            found[:, :4] = 0
        return found

    def inputs(self, counts: torch.Tensor, device: torch.device) -> torch.Tensor:
        """`PAIR_WIDTH` numbers for each row of `counts`, which are all 0 if the row is."""
        counts = moved(counts, device)
        parts = [counts[:, 0::2].log1p()]
        for met, age in ((0, 1), (2, 3)):
            parts.append(age_inputs(counts[:, age], self._goal.span) * (counts[:, met, None] > 0))
        return torch.cat(parts, dim=1)
