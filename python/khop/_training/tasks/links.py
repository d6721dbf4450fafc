"""Learning which pairs are linked, from their sampled neighbourhoods."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F

from khop._base.group import Channel
from khop._data import Contents, Dataset, contents_of, dataset_of, split_links
from khop._loader import LinkBatch, LinkLoader, step_of
from khop._sampling import hops_of
from khop._training.defaults import splits_by_time, target_relations
from khop._training.goals import LinkGoal
from khop._training.models import Model
from khop._training.models.ages import edge_ages, newest
from khop._training.models.decoders import Product, ends_of, pair_counts
from khop._training.models.history import History
from khop._training.models.inputs import Inputs, describe_inputs
from khop._training.models.reading import as_read
from khop._training.models.scorers import scorer_of, vectors_of
from khop._training.models.stacking import Stacking
from khop._training.objectives import finite
from khop._training.scores import Outcome, Scores, separation
from khop._training.settings import PRODUCTS
from khop._training.task import PARTS, Setup, at_epoch, own, span_of
from khop._training.tasks import held_out
from khop._training.tasks.ranking import softmax_loss
from khop._training.tasks.ranks import RECALL, Ranker


class LinkTask:
    """A product decoder on untimed links learns to rank. Others tell links from negatives."""

    metric = "auc"

    def __init__(self, data: Dataset, setup: Setup, channel: Channel) -> None:
        self._setup, self._channel = setup, channel
        given, settings = contents_of(data), setup.settings
        (relation,) = target_relations(given.schema, settings.relation)
        self._key = key = given.schema.relations.keys[relation]
        timed = splits_by_time(settings, given, [relation])
        self._ranks = settings.decoder in PRODUCTS and not timed
        self.guide = RECALL if self._ranks else self.metric
        shares = held_out.shares(setup, given.structure.edge_counts[relation], self._ranks)
        named, seed = key if given.schema.typed else None, settings.seed
        split = split_links(data, *shares, relation=named, by_time=timed, random_seed=seed)
        self._parts = parts = dict(zip(PARTS, split, strict=True))
        self.goal = LinkGoal(timed, settings.hidden, key)
        self._stacking = Stacking(given, self.goal)
        if setup.test_edges is not None:
            if timed:
                raise ValueError('`test_edges` has no times, so it needs `split_by="random"`')
            pairs = self._stacking.stacked(held_out.given_links(setup, self._stacking), -1)[0::2]
            parts["test"] = parts["test"]._replace(
                pairs=given.schema.relations.only(relation, pairs)
            )
        self.sizes = {name: own(part.pairs, key).shape[1] for name, part in parts.items()}
        held_out.check_sizes(self.sizes)
        if timed:
            self.goal.span = span_of(own(parts["train"].time, key))
        if isinstance(setup.earlier, LinkGoal):
            if setup.earlier.timed != timed:
                raise ValueError("only one of this run and the earlier one is split by time")
            self.goal = setup.earlier
        self._seen: dict[str, Contents] = {}
        self._histories, self._loaders = {}, {}
        for name, part in parts.items():
            self._seen[name] = self.data = as_read(contents_of(part.data), settings, self.goal)
            self._histories[name] = History(self.data, self.goal)
            self._loaders[name] = setup.link_loader(
                dataset_of(self.data), part.pairs, part.time, name
            )
        self._rankers: dict[str, Ranker] = {}

    def inputs(self) -> Inputs:
        return describe_inputs(self.data, self._setup.settings)

    def loader(self, part: str) -> LinkLoader:
        return self._loaders[part]

    def _scores(self, model: Model, batch: LinkBatch, part: str) -> torch.Tensor:
        assert model.decoder is not None
        return model.decoder.on_batch(batch, model.on_nodes(batch), self._histories[part])

    def _labelled(
        self, scores: torch.Tensor, batch: LinkBatch
    ) -> tuple[torch.Tensor, torch.Tensor]:
        count = 0 if step_of(batch).padding else len(scores)
        return scores[:count], own(batch.labels, self._key)[:count]

    def loss(self, model: Model, batch: LinkBatch) -> tuple[torch.Tensor, int]:
        if self._ranks:
            return self._ranking_loss(model, batch)
        scores, labels = self._labelled(self._scores(model, batch, "train"), batch)
        return F.binary_cross_entropy_with_logits(scores, labels, reduction="sum"), len(labels)

    def _ranking_loss(self, model: Model, batch: LinkBatch) -> tuple[torch.Tensor, int]:
        """Each target is set against the negatives of all of them."""
        decoder, targets = model.decoder, len(own(batch.input_id, self._key))
        assert isinstance(decoder, Product)
        sources, destinations = ends_of(batch, model.on_nodes(batch))
        count, rows = 0 if step_of(batch).padding else targets, own(batch.pairs, self._key)[1]
        queries, keys = decoder.queries(sources[:count], None), decoder.keys(destinations)
        wrong = rows[:count, None] != rows[targets:]
        return softmax_loss(queries, keys[:count], keys[targets:], wrong), count

    def _separation(self, part: str, rule: Callable[[LinkBatch], torch.Tensor]) -> Outcome:
        batches: list[torch.Tensor] = []
        for batch in at_epoch(self.loader(part), 0):
            assert isinstance(batch, LinkBatch)
            batches.append(torch.stack(self._labelled(rule(batch).float(), batch), dim=1))
        scores, labels = self._channel.from_all(
            torch.cat(batches).cpu(), "the other ranks' scores"
        ).t()
        if labels.all():
            raise ValueError("every pair is linked, so there are no negatives to score against")
        return separation(scores, labels == 1, self.metric)

    def _ranker(self, part: str) -> Ranker:
        if part not in self._rankers:
            held = self._stacking.of_pairs(own(self._parts[part].pairs, self._key))
            known = Stacking(contents_of(self._parts[part].data), self.goal).triples()
            self._rankers[part] = held_out.ranker(self._setup, self._stacking, part, held, known)
        return self._rankers[part]

    def score(self, model: Model, part: str) -> Outcome:
        found = Outcome({})
        if self._ranks or (part == "test" and not self.goal.timed):
            rows = vectors_of(model, self._stacking, self._seen[part])
            found = self._ranker(part).score(
                scorer_of(model, self._stacking, rows, self._histories[part])
            )
        if self._ranks:
            return found
        apart = self._separation(part, lambda batch: finite(self._scores(model, batch, part)))
        return Outcome(found.scores | apart.scores, found.picture or apart.picture)

    def baselines(self) -> dict[str, Scores]:
        """With times: the destination's number of links, its latest one, and the pair's latest."""
        if not self.goal.timed:
            return self._ranker("test").baselines()
        r = self.data.schema.relations.keys.index(self._key)

        def popularity(batch: LinkBatch) -> torch.Tensor:
            degrees: torch.Tensor = hops_of(batch).degrees[r].counts(without_loops=False)
            return degrees[own(batch.pairs, self._key)[1]]

        def recency(batch: LinkBatch) -> torch.Tensor:
            hops, nodes = hops_of(batch), len(own(batch.n_id, self._key[2]))
            ages = newest(edge_ages(batch, hops, r), hops.pairs[r][1], nodes, math.inf)
            return -ages[own(batch.pairs, self._key)[1]]

        def pair_recency(batch: LinkBatch) -> torch.Tensor:
            """Pairs that have met come first, and the others go by their destination's recency."""
            strangers, counts = recency(batch), pair_counts(batch, self._histories["test"])
            ages = counts[:, [1, 3]].float().masked_fill(counts[:, [0, 2]] == 0, math.inf).amin(1)
            ages = ages.to(strangers.device)
            return torch.where(ages.isfinite(), 1 / ages, strangers)

        rules = popularity, recency, pair_recency
        return {rule.__name__: self._separation("test", rule).scores for rule in rules}
