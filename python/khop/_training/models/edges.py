"""What the residual models know about an edge: its features, age, direction and label."""

from collections.abc import Callable
from functools import cache

import torch

from khop._data import EDGE_X, EDGE_Y, Contents, gathered
from khop._graph import Block, Graph
from khop._loader import Batch, LinkBatch, step_of
from khop._sampling import Sample, hops_of
from khop._training.goals import Goal, RankingGoal, is_about_pairs
from khop._training.labels import is_known, without
from khop._training.models.ages import AGE_WIDTH, age_inputs, ages_of
from khop._training.models.inputs import Inputs, Preparation, width_of
from khop._training.models.reading import BACKWARDS, original_of
from khop._training.objectives import MOST_LISTED_CLASSES

EdgeRows = Callable[[int, Block], torch.Tensor]  # for a relation's edges in a block
_Column = Callable[[str], torch.Tensor | None]  # some edges' rows of a column, if there is one


class EdgeInputs:
    """`widths` has each relation's. They are all 0 if the edges have nothing to tell."""

    def __init__(self, goal: Goal, trained: Inputs, found: Inputs, data: Contents) -> None:
        self._goal, keys = goal, data.schema.relations.keys
        self._prepare = [
            Preparation(old, new) if old else None
            for old, new in zip(trained.edges or [[]] * len(keys), found.edges, strict=True)
        ]
        labelled = None if isinstance(goal, RankingGoal) else goal.relation
        self._has_labels = [labelled in (key, original_of(key)) for key in keys]
        self._label_width = 0
        if not isinstance(goal, RankingGoal) and goal.objective.width <= MOST_LISTED_CLASSES:
            self._label_width = goal.objective.width
        self._has_direction = is_about_pairs(goal) and not data.schema.typed
        self.widths = [
            width_of(parts) + AGE_WIDTH * goal.timed + (self._label_width + 2) * has_labels
            for parts, has_labels in zip(
                trained.edges or [[]] * len(keys), self._has_labels, strict=True
            )
        ]
        self._has_direction &= any(self.widths)
        self.widths[0] += self._has_direction

    def of_tables(self, data: Contents) -> EdgeRows:
        def rows(r: int, block: Block) -> torch.Tensor:
            tables, ids = data.edges[r], block.e_id
            return self._rows(r, ids, lambda n: tables[n].gather(ids) if n in tables else None)

        return rows

    def of_batch(self, batch: Sample | Graph) -> EdgeRows:
        if any(self.widths) and (not isinstance(batch, Batch) or hops_of(batch).resampled):
            raise ValueError(
                "the model reads edge columns, so it needs the batches of a loader on model.data, "
                "without resample"
            )

        @cache
        def whole(r: int) -> torch.Tensor:
            assert isinstance(batch, Batch)
            hops, columns = hops_of(batch), batch.edges
            ages = ages_of(batch, r) if self._goal.timed else None
            joins = _joins_own_pair(batch, r) if self._has_labels[r] else None

            def column(name: str) -> torch.Tensor | None:
                return columns.of(r, name) if name in columns.groups[r] else None

            return self._rows(r, hops.edge_ids[r], column, ages, joins)

        return lambda r, block: whole(r)[: block.num_edges]  # a layer takes the first hops

    def _rows(
        self,
        r: int,
        ids: torch.Tensor,
        column: _Column,
        ages: torch.Tensor | None = None,
        joins: torch.Tensor | None = None,
    ) -> torch.Tensor:
        def zeros(width: int) -> torch.Tensor:
            return torch.zeros(len(ids), width, device=ids.device)

        parts, goal = [zeros(0)], self._goal
        if (prepare := self._prepare[r]) is not None:
            if (x := column(EDGE_X)) is None:
                raise ValueError("the model needs edge features; make the loader on model.data")
            parts.append(gathered(prepare(x)).to_dense())
        if goal.timed:
            parts.append(zeros(AGE_WIDTH) if ages is None else age_inputs(ages, goal.span))
        if self._has_labels[r] and not isinstance(goal, RankingGoal):
            joins = zeros(1)[:, 0].bool() if joins is None else joins
            if (y := column(EDGE_Y)) is None:
                parts.append(zeros(self._label_width + 1))
            else:  # with times, the sampler has kept an edge's own label away
                y = y if goal.timed else without(y, joins)
                parts += [goal.objective.as_numbers(y)] if self._label_width else []
                parts.append(is_known(y)[:, None])
            parts.append(joins[:, None])
        if self._has_direction:
            backwards = column(BACKWARDS)
            parts.append(zeros(1) if backwards is None else backwards[:, None])
        return torch.cat([part.float() for part in parts], dim=1)


def _joins_own_pair(batch: Batch, r: int) -> torch.Tensor:
    """Which of a relation's edges run, either way, between the pair that they were drawn for."""
    hops = hops_of(batch)
    if not isinstance(batch, LinkBatch) or hops.roots is None:
        raise ValueError(
            "the model learns edge labels, so it needs a LinkLoader's batches, with disjoint=True "
            "or seed_time: only then can it keep each edge's own label away"
        )
    step, schema = step_of(batch), hops.schema
    (key,), (pairs,) = step.keys, step.link_pairs
    ends = schema.endpoints[schema.relations.index(key, "the batch")]
    seeds = sum(counts[0] for counts in hops.nodes_per_hop)
    wanted = pairs.new_empty(2, seeds)  # each seed's pair, as the graph numbers it
    ids = torch.stack([hops.node_ids[t][rows] for t, rows in zip(ends, pairs, strict=True)])
    for t, rows in zip(ends, pairs, strict=True):
        wanted[:, hops.roots[t][rows]] = ids
    own = schema.endpoints[r]
    found = torch.stack(
        [hops.node_ids[t][rows] for t, rows in zip(own, hops.pairs[r], strict=True)]
    )
    wanted = wanted[:, hops.roots[own[1]][hops.pairs[r][1]]]
    forwards, backwards = (found == wanted).all(0), (found == wanted.flip(0)).all(0)
    return (forwards & (own == ends)) | (backwards & (own == ends[::-1]))
