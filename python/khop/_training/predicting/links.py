"""Predictions of links: scores of pairs, the best new ones, and the nodes' vectors."""

from functools import cache, cached_property

import numpy as np
import torch

from khop._data import contents_of
from khop._importer import read_pairs
from khop._training.goals import RankingGoal
from khop._training.models.scorers import Scorer, scorer_of, vectors_of
from khop._training.models.stacking import Answers, Stacking
from khop._training.objectives import Predictions, finite
from khop._training.predicting.opened import Opened, vector_columns
from khop._training.predicting.top_k import top_k

_PAIRS_AT_ONCE = 1 << 16


class LinkPredictor:
    def __init__(self, opened: Opened, goal: RankingGoal) -> None:
        self._opened, self._goal, self._model = opened, goal, opened.model
        self.stacking = Stacking(opened.given, goal)
        self._ids = cache(self.stacking.ids)

    @cached_property
    def _vectors(self) -> torch.Tensor:
        opened, stacking = self._opened, self.stacking
        if not self._goal.timed:
            return vectors_of(self._model, stacking, contents_of(self._model.data))
        nodes = {t: opened.chosen(t, None) for t in stacking.types}
        now = opened.now()
        return torch.cat([opened.at_times(t, n, torch.full_like(n, now)) for t, n in nodes.items()])

    def embeddings(self, asked: object) -> Predictions:
        """`asked` chooses among the sources."""
        opened, stacking = self._opened, self.stacking
        nodes = torch.arange(stacking.count)
        if asked is not None:
            if len(sources := {source for source, _ in stacking.ends}) > 1:
                raise ValueError("`nodes` cannot tell the node types apart; leave it out")
            t = sources.pop()
            nodes = opened.chosen(t, asked) + stacking.spans[t].start
        ids = stacking.ids(stacking.types)[nodes.numpy()]
        columns = {"id": ids, **vector_columns(self._vectors[nodes])}
        names = np.array([opened.types.keys[t] for t in stacking.types], dtype=object)
        names = names.repeat([span.stop - span.start for span in stacking.spans.values()])
        return {"type": names[nodes.numpy()], **columns} if opened.types.typed else columns

    def _columns(self, triples: torch.Tensor, scores: torch.Tensor) -> Predictions:
        stacking, columns = self.stacking, {}
        for end, name in enumerate(("source", "target")):
            types = sorted({ends[end] for ends in stacking.ends})
            first = stacking.spans[types[0]].start if len(types) == 1 else 0
            ids = self._ids(tuple(types if len(types) == 1 else stacking.types))
            columns[name] = ids[(triples[2 * end] - first).numpy()]
            if stacking.has_inverses and end == 0:
                columns["relation"] = np.array(stacking.names, dtype=object)[triples[1].numpy()]
        return {**columns, "score": finite(scores).double().sigmoid().numpy()}

    def scores(self, table: object) -> Predictions:
        opened, stacking = self._opened, self.stacking
        if not self._goal.timed:
            return self.scores_of(stacking.read(table, with_targets=True), None)
        pairs, times = read_pairs(table, [*map(opened.ids, stacking.ends[0])], opened.clock())
        return self.scores_of(stacking.of_pairs(pairs), times)

    def scores_of(self, triples: torch.Tensor, times: torch.Tensor | None) -> Predictions:
        """Of links in the stacking's numbers. Without times, a timed model is asked about now."""
        opened, stacking, model = self._opened, self.stacking, self._model
        device, decoder, parts = opened.setup.device, model.decoder, [torch.zeros(0)]
        assert decoder is not None
        if self._goal.timed:
            pairs, key = stacking.stacked(triples, -1)[0::2], self._goal.relations[0]
            times = torch.full_like(pairs[0], opened.now()) if times is None else times
            asked, at = ({key: v} if opened.types.typed else v for v in (pairs, times))
            batches = opened.delivered(opened.loading.link_loader(model.data, asked, at))
            return self._columns(triples, torch.cat(parts + [model(b).cpu() for b in batches]))
        for piece in triples.split(_PAIRS_AT_ONCE, dim=1):
            more = piece[1].to(device) if stacking.has_inverses else None
            if decoder.takes_history:
                counts = model.history.counts(stacking.stacked(piece, -1)[0::2], None)
                more = model.history.inputs(counts, device)
            parts.append(decoder(*self._vectors[piece[0::2]].to(device), more).cpu())
        return self._columns(triples, torch.cat(parts))

    def best(self, k: int, asked: object) -> Predictions:
        """Of several relations, the queries are by default those that have an answer already."""
        opened, stacking = self._opened, self.stacking
        if not stacking.has_inverses:
            sources = opened.chosen(stacking.ends[0][0], asked)
            queries = stacking.stacked(torch.stack([sources, sources * 0]))
        elif asked is None:
            queries = stacking.queries_of(stacking.key(stacking.triples()).unique())
        else:
            queries = stacking.read(asked, with_targets=False)
        return self.best_of(k, queries)[0]

    @cached_property
    def _ranking(self) -> tuple[Scorer, Answers]:
        stacking, now = self.stacking, self._opened.now() if self._goal.timed else None
        scorer = scorer_of(self._model, stacking, self._vectors, self._model.history, now)
        return scorer, Answers(stacking, stacking.asked(stacking.triples()))

    def prepare(self) -> None:
        """Does now what the first question would: finds all vectors, and the known links."""
        with torch.no_grad():
            _ = self._ranking

    def best_of(self, k: int, queries: torch.Tensor) -> tuple[Predictions, torch.Tensor]:
        """The rows, and the query of each, in order."""
        (scorer, answers), k = self._ranking, min(k, self.stacking.count)
        scores = torch.full([queries.shape[1], k], -torch.inf)
        found = torch.zeros_like(scores, dtype=torch.int64)
        for span, places in self.stacking.by_candidates(queries[1]):
            best = top_k(scorer, queries[:, places], span, answers, k)
            scores[places, : best[0].shape[1]], found[places, : best[0].shape[1]] = best
        rows, ranks = (scores != -torch.inf).nonzero().unbind(1)
        triples = torch.cat([queries[:, rows], found[None, rows, ranks]])
        return {**self._columns(triples, scores[rows, ranks]), "rank": (ranks + 1).numpy()}, rows
