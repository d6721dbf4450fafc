"""The best new destinations for each query, a tile of scores at a time."""

import math

import torch

from khop._training.models.scorers import Scorer
from khop._training.models.stacking import Answers

_SOURCES, _DESTINATIONS = 256, 4096  # a tile of scores


def top_k(
    scorer: Scorer, queries: torch.Tensor, span: slice, known: Answers, k: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Scores and destinations in `span`, of shape [queries, k], best first, but for known answers.

    Where fewer than k are left, the rest score -inf.
    """
    best, found = [], []
    for asked in queries.split(_SOURCES, dim=1):
        taken, kept = known.of(asked, span), None
        for start in range(span.start, span.stop, _DESTINATIONS):
            tile = scorer(asked, slice(start, min(start + _DESTINATIONS, span.stop)))
            columns = taken[1] - (start - span.start)
            inside = (columns >= 0) & (columns < tile.shape[1])
            tile[taken[0, inside], columns[inside]] = -math.inf
            scores, ids = tile.topk(min(k, tile.shape[1]))
            ids += start
            if kept is not None:
                scores, ids = torch.cat([kept[0], scores], dim=1), torch.cat([kept[1], ids], dim=1)
                scores, order = scores.topk(min(k, scores.shape[1]))
                ids = ids.gather(1, order)
            kept = scores, ids
        assert kept is not None
        best.append(kept[0].cpu())
        found.append(kept[1].cpu())
    return torch.cat(best), torch.cat(found)
