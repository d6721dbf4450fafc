"""Learning links as a vector for each node: recommendations, and knowledge graphs."""

import math

import torch

from khop._base.devices import moved
from khop._base.group import Channel
from khop._data import Dataset, contents_of, edge_parts
from khop._graph import Graph, edges_of
from khop._loader import Batch, Loader, step_of
from khop._training.defaults import splits_by_time, target_relations
from khop._training.goals import LinkGoal, RankingGoal, TripleGoal
from khop._training.models.decoders import Product
from khop._training.models.inputs import Inputs, describe_inputs
from khop._training.models.scorers import scorer_of
from khop._training.models.stacking import Stacking
from khop._training.models.vectors import Smoothing, Vectors
from khop._training.scores import Outcome, Scores
from khop._training.settings import NEGATIVES
from khop._training.task import PARTS, Setup
from khop._training.tasks import held_out
from khop._training.tasks.ranks import RECALL, Ranker
from khop.nn._linear import dropout

_CUBE_PENALTY = 0.05  # Lacroix, Usunier and Obozinski's N3, for rows of any length


def softmax_loss(
    queries: torch.Tensor,
    answers: torch.Tensor,
    negatives: torch.Tensor,
    wrong: torch.Tensor,
    weight: float = 1,
) -> torch.Tensor:
    """Each answer against the negatives that are `wrong` for it. One stands for `weight` nodes."""
    own = (queries * answers).sum(1)
    others = (queries @ negatives.t()).masked_fill_(~wrong, torch.finfo(own.dtype).min).logsumexp(1)
    return (torch.logaddexp(others + math.log(weight), own) - own).sum()


class RankingTask:
    metric = "auc"

    def __init__(self, data: Dataset, setup: Setup, channel: Channel) -> None:
        self.data, self._setup, settings = contents_of(data), setup, setup.settings
        relations = target_relations(self.data.schema, settings.relation)
        keys = [self.data.schema.relations.keys[r] for r in relations]
        self.goal: RankingGoal = LinkGoal(False, settings.hidden, keys[0])
        if len(keys) > 1:
            self.goal = TripleGoal(False, settings.hidden, keys)
        self.guide = "mrr" if len(keys) > 1 else RECALL
        self._stacking = stacking = Stacking(self.data, self.goal)
        triples, time, seed = stacking.triples(), None, settings.seed
        if splits_by_time(settings, self.data, relations):
            time = torch.cat([edges_of(data.graph, r).time for r in relations])  # type: ignore[misc]
        merged = Graph.from_edges(triples[0::2], stacking.count, time=time)
        shares = held_out.shares(setup, triples.shape[1], is_ranked=True)
        parts = edge_parts(merged, 0, shares, seed if time is None else None)[0]
        self._links = {name: triples[:, parts == i] for i, name in enumerate(PARTS)}
        self._known = {name: triples[:, parts <= i // 2] for i, name in enumerate(PARTS)}
        if setup.test_edges is not None:
            self._links["test"] = held_out.given_links(setup, stacking)
        self.sizes = {name: links.shape[1] for name, links in self._links.items()}
        held_out.check_sizes(self.sizes)
        self._loader = setup.row_loader(self.sizes["train"])
        layers = len(settings.fanouts)
        self._smoothing = {p: Smoothing(self._known[p], stacking.count, layers) for p in PARTS[::2]}
        self._rankers: dict[str, Ranker] = {}

    def inputs(self) -> Inputs:
        return describe_inputs(self.data, self._setup.settings)

    def loader(self, part: str) -> Loader:
        return self._loader

    def loss(self, model: Vectors, batch: Batch) -> tuple[torch.Tensor, int]:
        links = self._stacking.asked(self._links["train"][:, step_of(batch).input_ids[0]])
        groups = [
            (links[:, places], _negatives(span), span.stop - span.start)
            for span, places in self._stacking.by_candidates(links[1])
        ]
        wanted = [ids for own, drawn, _ in groups for ids in (own[0], own[2], drawn)]
        found = model.rows(torch.cat(wanted), self._smoothing["train"])
        rows, losses, device = found.split([*map(len, wanted)]), [], found.device
        decoder = model.decoder
        assert isinstance(decoder, Product)
        for i, (own, drawn, candidates) in enumerate(groups):
            sources, answers, negatives = rows[3 * i : 3 * i + 3]
            relations = moved(own[1], device)
            queries = dropout(decoder.queries(sources, relations), self._setup.settings.dropout)
            wrong = moved(own[2], device)[:, None] != moved(drawn, device)
            weight = 1 if decoder.normalises else candidates / len(drawn)
            keys = decoder.keys(answers), decoder.keys(negatives)
            losses.append(softmax_loss(queries, *keys, wrong, weight))
            if decoder.relations is not None and not decoder.normalises:
                factors = sources, answers, decoder.relations.index_select(0, relations)
                losses += [_CUBE_PENALTY * (own.square() * own.abs()).sum() for own in factors]
        counts = not step_of(batch).padding
        return torch.stack(losses).sum() * counts, links.shape[1] * counts

    def _ranker(self, part: str) -> Ranker:
        if part not in self._rankers:
            links = self._links[part], self._known[part]
            self._rankers[part] = held_out.ranker(self._setup, self._stacking, part, *links)
        return self._rankers[part]

    def score(self, model: Vectors, part: str) -> Outcome:
        rows = model.rows(None, self._smoothing["test" if part == "test" else "train"])
        return self._ranker(part).score(scorer_of(model, self._stacking, rows))

    def baselines(self) -> dict[str, Scores]:
        return self._ranker("test").baselines()


def _negatives(span: slice) -> torch.Tensor:
    if span.stop - span.start <= NEGATIVES:
        return torch.arange(span.start, span.stop)
    return torch.randint(span.start, span.stop, [NEGATIVES])
