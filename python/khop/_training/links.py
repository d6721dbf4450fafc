"""Learning which pairs are linked."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from khop._base.group import Channel
from khop._data import Dataset, contents_of, dataset_of, split_links, table_of
from khop._graph import (
    REVERSE_PREFIX,
    Graph,
    add_reverse_relations,
    edges_of,
    structure_of,
    with_relations,
)
from khop._loader import LinkLoader, step_of
from khop._sampling import hops_of
from khop._training.ages import BACKWARDS, edge_ages, newest, timed_options, with_times
from khop._training.settings import Settings
from khop._training.task import PARTS, at_epoch

_HELD_OUT = 0.15  # for validation, and again for testing


def target_relation(graph: Graph, name: str | None) -> int:
    """`name` is a relation's own, or "source,name,destination"."""
    keys = structure_of(graph).schema.relations.keys
    if name is None:
        found = [key for key in keys if not key[1].startswith(REVERSE_PREFIX)]
    else:
        found = [key for key in keys if name in (key[1], ",".join(key))]
    if len(found) != 1:
        known = (
            "; ".join(map(",".join, keys))
            if structure_of(graph).schema.typed
            else "none, as it is plain"
        )
        raise ValueError(f"--relation must name one relation to predict; the graph has {known}")
    return keys.index(found[0])


def both_ways(data: Dataset, timed: bool) -> Dataset:
    """The nodes' columns on a graph in which a link's source hears from its destination too."""
    graph, columns = data.graph, {}
    if structure_of(graph).schema.typed:
        graph = add_reverse_relations(graph)
    elif (
        structure_of(graph).fingerprint(0, reverse=False)
        != structure_of(graph).fingerprint(0, reverse=True)
        or timed
    ):
        edges = edges_of(graph, 0)
        twice = edges.select(torch.arange(graph.num_edges).repeat(2))
        twice = twice._replace(pairs=torch.cat([edges.pairs, edges.pairs.flip(0)], dim=1))
        columns = {
            BACKWARDS: table_of(torch.arange(2).repeat_interleave(graph.num_edges).to(torch.int8))
        }
        graph = with_relations(graph, {structure_of(graph).schema.relations.keys[0]: twice})
    edges = [dict(columns) for _ in structure_of(graph).edge_arrays]
    joined = dataset_of(contents_of(data).with_graph(graph)._replace(edges=edges))
    return with_times(joined) if timed else joined


def link_loader(
    data: Dataset, pairs: Any, times: Any, settings: Settings, **options: Any
) -> LinkLoader:
    if times is not None:  # a pair that has met may meet again, so it is a fair negative
        options |= {**timed_options(times), "filter_negatives": False}
    options |= {"batch_size": settings.batch_size, "random_seed": settings.seed, "fetch": ()}
    return LinkLoader(data, pairs, settings.fanouts, **options)


def _own(value: Any, key: Any) -> torch.Tensor:
    own: torch.Tensor = value[key] if isinstance(value, dict) else value
    return own


def pair_scores(model: Any, batch: Any, key: tuple[str, str, str]) -> torch.Tensor:
    out, (sources, destinations) = model(batch), _own(batch.pairs, key)
    scores: torch.Tensor = model.decoder(
        _own(out, key[0])[sources], _own(out, key[2])[destinations]
    )
    return scores


def area_under_curve(scores: torch.Tensor, labels: torch.Tensor) -> float:
    """The chance that a target outscores a negative, with ties counting half."""
    negatives, targets = scores[labels == 0].sort().values, scores[labels == 1]
    if not len(negatives):
        raise ValueError("every pair is linked, so there are no negatives to score against")
    below = sum(int(torch.searchsorted(negatives, targets, right=r).sum()) for r in (False, True))
    return below / (2 * len(targets) * len(negatives))


class LinkTask:
    metric = "auc"

    def __init__(
        self, data: Dataset, settings: Settings, device: torch.device, channel: Channel
    ) -> None:
        if settings.split is not None:
            raise ValueError("links have no split column; use --split-by random or time")
        graph, self._channel, self._width = data.graph, channel, settings.hidden
        relation = target_relation(graph, settings.relation)
        self._key = structure_of(graph).schema.relations.keys[relation]
        has_times = "times" in structure_of(graph).edge_arrays[relation]
        self._timed = settings.split_by == "time" or (has_times and settings.split_by is None)
        if self._timed and not has_times:
            raise ValueError("--split-by time needs the edges' times; import with --time")
        parts = split_links(
            data,
            _HELD_OUT,
            _HELD_OUT,
            relation=self._key if structure_of(graph).schema.typed else None,
            by_time=self._timed,
            random_seed=settings.seed,
        )
        self.sizes = {
            n: _own(part.pairs, self._key).shape[1] for n, part in zip(PARTS, parts, strict=True)
        }
        if not (self.sizes["train"] and self.sizes["test"]):
            raise ValueError(f"there are too few links, or too few times, to split: {self.sizes}")
        seen = [both_ways(part.data, self._timed) for part in parts]
        self._loaders = {
            name: link_loader(
                visible,
                part.pairs,
                part.time,
                settings,
                shuffle=name == "train",
                fixed_negatives=name != "train",
                device=device,
                distributed=True,
            )
            for name, part, visible in zip(PARTS, parts, seen, strict=True)
        }
        self.graph = seen[-1].graph

    def loader(self, part: str) -> LinkLoader:
        return self._loaders[part]

    def _labelled(self, scores: torch.Tensor, batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        count = 0 if step_of(batch).padding else len(scores)
        return scores[:count], _own(batch.labels, self._key)[:count]

    def loss(self, model: Any, batch: Any) -> tuple[torch.Tensor, int]:
        scores, labels = self._labelled(pair_scores(model, batch, self._key), batch)
        return F.binary_cross_entropy_with_logits(scores, labels, reduction="sum"), len(labels)

    def _auc(self, part: str, rule: Callable[[Any], torch.Tensor]) -> float:
        found = [self._labelled(rule(b).float(), b) for b in at_epoch(self.loader(part), 0)]
        own = torch.cat([torch.stack(pair, dim=1) for pair in found]).cpu()
        return area_under_curve(*self._channel.from_all(own, "the other ranks' scores").unbind(1))

    def score(self, model: Any, part: str) -> float:
        return self._auc(part, lambda batch: pair_scores(model, batch, self._key))

    def baselines(self) -> dict[str, float]:
        """Rules that look at the destination alone: its number of links, and its latest one."""
        r = structure_of(self.graph).schema.relations.keys.index(self._key)

        def popularity(batch: Any) -> torch.Tensor:
            degrees: torch.Tensor = hops_of(batch).degrees[r].counts(without_loops=False)
            return degrees[_own(batch.pairs, self._key)[1]]

        def recency(batch: Any) -> torch.Tensor:
            nodes = len(_own(batch.n_id, self._key[2]))
            ages = newest(edge_ages(batch, r), hops_of(batch).pairs[r][1], nodes, math.inf)
            return -ages[_own(batch.pairs, self._key)[1]]

        rules = [popularity, recency][: 1 + self._timed]
        return {rule.__name__: self._auc("test", rule) for rule in rules}

    def record(self) -> dict[str, Any]:
        return {
            "kind": "links",
            "relation": self._key,
            "timed": self._timed,
            "out_channels": self._width,
        }
