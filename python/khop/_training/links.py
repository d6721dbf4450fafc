"""Learning which pairs are linked."""

import math
from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F

from khop._base.arguments import shown
from khop._base.group import Channel
from khop._data import Contents, Dataset, contents_of, dataset_of, split_links, table_of
from khop._graph import (
    REVERSE_PREFIX,
    RelationKey,
    Schema,
    add_reverse_relations,
    edges_of,
    structure_of,
    with_relations,
)
from khop._loader import Batch, LinkLoader, step_of
from khop._sampling import hops_of
from khop._training.ages import BACKWARDS, edge_ages, newest, with_times
from khop._training.objectives import LinkGoal, finite
from khop._training.task import PARTS, Setup, at_epoch, own

_HELD_OUT = 0.15, 0.15  # for validation and for testing


def target_relation(schema: Schema, name: str | None) -> int:
    """`name` is a relation's own, or "source,name,destination"."""
    keys = schema.relations.keys
    if name is None:
        found = [key for key in keys if not key[1].startswith(REVERSE_PREFIX)]
    else:
        found = [key for key in keys if name in (key[1], ",".join(key))]
    if len(found) != 1:
        known = shown(map(",".join, keys)) if schema.typed else "none, as it is plain"
        raise ValueError(f"`relation` must name one relation to predict; the graph has {known}")
    return keys.index(found[0])


def both_ways(data: Contents, timed: bool) -> Dataset:
    """The nodes' columns on a graph in which a link's source hears from its destination too."""
    graph, given, columns = data.graph, data.structure, {}
    if given.schema.typed:
        graph = add_reverse_relations(graph)
    elif timed or given.fingerprint(0, reverse=False) != given.fingerprint(0, reverse=True):
        edges, count = edges_of(graph, 0), given.edge_counts[0]
        twice = edges.select(torch.arange(count).repeat(2))
        twice = twice._replace(pairs=torch.cat([edges.pairs, edges.pairs.flip(0)], dim=1))
        columns = {BACKWARDS: table_of(torch.arange(2, dtype=torch.int8).repeat_interleave(count))}
        graph = with_relations(graph, {given.schema.relations.keys[0]: twice})
    joined = data._replace(
        graph=graph, edges=[{**columns} for _ in structure_of(graph).edge_arrays]
    )
    return dataset_of(with_times(joined) if timed else joined)


def pair_scores(model: torch.nn.Module, batch: Batch, key: RelationKey) -> torch.Tensor:
    out, (sources, destinations) = model(batch), own(batch.pairs, key)
    decoder = model.get_submodule("decoder")
    return cast(torch.Tensor, decoder(own(out, key[0])[sources], own(out, key[2])[destinations]))


def area_under_curve(scores: torch.Tensor, labels: torch.Tensor) -> float:
    """The chance that a target outscores a negative, with ties counting half."""
    negatives, targets = scores[labels == 0].sort().values, scores[labels == 1]
    if not len(negatives):
        raise ValueError("every pair is linked, so there are no negatives to score against")
    below = sum(int(torch.searchsorted(negatives, targets, right=r).sum()) for r in (False, True))
    return below / (2 * len(targets) * len(negatives))


class LinkTask:
    metric = "auc"

    def __init__(self, data: Dataset, setup: Setup, channel: Channel) -> None:
        settings = setup.settings
        if settings.split is not None:
            raise ValueError("links have no split column; use `split_by`, random or time")
        graph, self._channel = structure_of(data.graph), channel
        relation = target_relation(graph.schema, settings.relation)
        self._key = key = graph.schema.relations.keys[relation]
        has_times = "times" in graph.edge_arrays[relation]
        timed = settings.split_by == "time" or (has_times and settings.split_by is None)
        if timed and not has_times:
            raise ValueError("""`split_by="time"` needs the edges' times; import with `time`""")
        self.goal = LinkGoal(timed, settings.hidden, key)
        named, seed = key if graph.schema.typed else None, settings.seed
        split = split_links(data, *_HELD_OUT, relation=named, by_time=timed, random_seed=seed)
        parts = dict(zip(PARTS, split, strict=True))
        self.sizes = {name: own(part.pairs, key).shape[1] for name, part in parts.items()}
        if not (self.sizes["train"] and self.sizes["test"]):
            raise ValueError(f"there are too few links, or too few times, to split: {self.sizes}")
        self._loaders = {}
        for name, part in parts.items():
            seen = both_ways(contents_of(part.data), timed)
            self._loaders[name] = setup.link_loader(seen, part.pairs, part.time, name)
        self.graph = seen.graph

    def loader(self, part: str) -> LinkLoader:
        return self._loaders[part]

    def _labelled(self, scores: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        count = 0 if step_of(batch).padding else len(scores)
        return scores[:count], own(batch.labels, self._key)[:count]

    def loss(self, model: torch.nn.Module, batch: Batch) -> tuple[torch.Tensor, int]:
        scores, labels = self._labelled(pair_scores(model, batch, self._key), batch)
        return F.binary_cross_entropy_with_logits(scores, labels, reduction="sum"), len(labels)

    def _auc(self, part: str, rule: Callable[[Batch], torch.Tensor]) -> float:
        found = [self._labelled(rule(b).float(), b) for b in at_epoch(self.loader(part), 0)]
        rows = torch.cat([torch.stack(pair, dim=1) for pair in found]).cpu()
        return area_under_curve(*self._channel.from_all(rows, "the other ranks' scores").unbind(1))

    def score(self, model: torch.nn.Module, part: str) -> float:
        return self._auc(part, lambda batch: finite(pair_scores(model, batch, self._key)))

    def baselines(self) -> dict[str, float]:
        """Rules that look at the destination alone: its number of links, and its latest one."""
        r = structure_of(self.graph).schema.relations.keys.index(self._key)

        def popularity(batch: Batch) -> torch.Tensor:
            degrees: torch.Tensor = hops_of(batch).degrees[r].counts(without_loops=False)
            return degrees[own(batch.pairs, self._key)[1]]

        def recency(batch: Batch) -> torch.Tensor:
            hops, nodes = hops_of(batch), len(own(batch.n_id, self._key[2]))
            ages = newest(edge_ages(batch, hops, r), hops.pairs[r][1], nodes, math.inf)
            return -ages[own(batch.pairs, self._key)[1]]

        rules = [popularity, recency][: 1 + self.goal.timed]
        return {rule.__name__: self._auc("test", rule) for rule in rules}
