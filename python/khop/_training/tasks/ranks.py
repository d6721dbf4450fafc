"""Scores of held-out links, each ranked among all the nodes that could be its destination."""

import math
from collections.abc import Callable

import numpy as np
import scipy.sparse
import torch

from khop._training.models.scorers import Scorer
from khop._training.models.stacking import Answers, Stacking
from khop._training.objectives import finite
from khop._training.scores import Curve, Outcome, Scores, separation

TOP = 20
RECALL, NDCG = f"recall@{TOP}", f"ndcg@{TOP}"
_TILE = 2**23  # scores
_LEAST_LINKS = 1000
_DRAWN_RANKS = 100


class Ranker:
    """`held` and `known` are triples. Beyond `most` scores, a fixed sample of queries is ranked.

    Attributes:
        share: Of the queries that are ranked.
    """

    def __init__(
        self, stacking: Stacking, held: torch.Tensor, known: torch.Tensor, seed: int, most: int
    ) -> None:
        self._stacking, self._seed, self._known = stacking, seed, stacking.asked(known)
        held = stacking.asked(held)
        keys, places = stacking.key(held).unique(return_inverse=True)
        self.share = min(max(most // stacking.count, _LEAST_LINKS) / held.shape[1], 1)
        order = torch.randperm(len(keys), generator=torch.Generator().manual_seed(seed))
        self._held = held[:, order[places] < math.ceil(self.share * len(keys))].unique(dim=1)
        self._answers = Answers(stacking, self._known), Answers(stacking, self._held)

    def score(self, scorer: Scorer) -> Outcome:
        generator, found = torch.Generator().manual_seed(self._seed), []
        for span, places in self._stacking.by_candidates(self._held[1]):
            for links in self._held[:, places].split(_TILE // (span.stop - span.start) + 1, dim=1):
                found.append(self._rank(links, finite(scorer(links[:2], span)), span, generator))
        keys, ranks, own, negatives = (torch.cat(parts) for parts in zip(*found, strict=True))
        if not len(keys):
            raise ValueError("every held-out link is among the known ones, so none can be ranked")
        negatives = negatives[negatives.isfinite()]
        is_link = torch.arange(len(own) + len(negatives)) < len(own)
        apart = separation(torch.cat([own, negatives]), is_link, "auc")
        top, curve = _top_scores(keys, ranks)
        return Outcome({**apart.scores, **top, "mrr": float(ranks.reciprocal().mean())}, curve)

    def _rank(
        self, links: torch.Tensor, scores: torch.Tensor, span: slice, generator: torch.Generator
    ) -> list[torch.Tensor]:
        """Of each link that is new: its query's key, its rank among wrong answers, its score, and
        that of a random wrong answer. A tie counts half."""
        rows, answers = torch.arange(links.shape[1]), links[2] - span.start
        known, held = (own.of(links[:2], span) for own in self._answers)
        scores[known[0], known[1]] = -math.inf
        own = scores[rows, answers]
        scores[held[0], held[1]] = -math.inf
        ranks = 1 + ((scores > own[:, None]).sum(1) + (scores >= own[:, None]).sum(1)) / 2
        negatives = scores[rows, torch.randint(scores.shape[1], rows.shape, generator=generator)]
        is_new = own.isfinite().cpu()
        return [
            v.cpu()[is_new] for v in (self._stacking.key(links), ranks.double(), own, negatives)
        ]

    def baselines(self) -> dict[str, Scores]:
        rules: dict[str, Callable[[], Scorer]] = {"popularity": self._popularity}
        rules |= {} if self._stacking.has_inverses else {"similar_items": self._similar_items}
        return {name: self.score(rule()).scores for name, rule in rules.items()}

    def _counts(self, by: int, rows: int) -> scipy.sparse.csr_matrix:
        """The known links of each source or relation, to each destination."""
        places = self._known[by].numpy(), self._known[2].numpy()
        ones = np.ones(len(places[0]), np.float32)
        return scipy.sparse.csr_matrix((ones, places), (rows, self._stacking.count))

    def _popularity(self) -> Scorer:
        """How many links of the query's relation a destination has."""
        counts = self._counts(1, len(self._stacking.ends))
        return lambda queries, span: torch.from_numpy(counts[queries[1].numpy()][:, span].toarray())

    def _similar_items(self) -> Scorer:
        """The sum of a destination's cosines with those that the source has already."""
        links = self._counts(0, self._stacking.count).sign()
        scales = np.maximum(np.asarray(links.sum(0)).ravel(), 1) ** -0.5
        normal = (links @ scipy.sparse.diags(scales)).tocsr()
        turned = normal.T.tocsr()
        return lambda queries, span: torch.from_numpy(
            (links[queries[0].numpy()] @ turned @ normal)[:, span].toarray()
        )


def _top_scores(keys: torch.Tensor, ranks: torch.Tensor) -> tuple[Scores, Curve]:
    """Means over queries, in whose lists the held-out links compete with each other too."""
    ranks, order = ranks.sort()
    keys, order = keys[order].sort(stable=True)
    _, query, sizes = keys.unique_consecutive(return_inverse=True, return_counts=True)
    better = torch.arange(len(keys)) - (sizes.cumsum(0) - sizes)[query]
    places, shares = ranks[order] + better, 1 / (sizes[query].double() * len(sizes))

    def gains(places: torch.Tensor) -> torch.Tensor:
        each = torch.where(places <= TOP, (places.double() + 1).log2().reciprocal(), 0)
        return each.new_zeros(len(sizes)).index_add_(0, query, each)

    counts = range(1, _DRAWN_RANKS + 1)
    recalls = [float(shares[places <= count].sum()) for count in counts]
    scores: Scores = {
        RECALL: recalls[TOP - 1],
        NDCG: float((gains(places) / gains(better + 1)).mean()),
    }
    return scores, Curve("Recall at k", "k", "recall", [*counts], recalls)
