"""The best new destinations for each source, a tile of scores at a time."""

import math

import torch

from khop._training.models import Decoder

_SOURCES, _DESTINATIONS = 256, 2048  # a tile of scores


def top_k(
    decoder: Decoder, sources: torch.Tensor, destinations: torch.Tensor, known: torch.Tensor, k: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Scores and destinations of shape [sources, k], best first, but for the pairs in `known`.

    Where fewer than k are left, the rest score -inf.
    """
    known, device = known[:, known[0].argsort()], decoder.out.weight.device
    k, scores_of = min(k, len(destinations)), decoder.all_pairs(destinations.to(device))
    best, found = torch.empty(len(sources), k), torch.empty(len(sources), k, dtype=torch.int64)
    for first in range(0, len(sources), _SOURCES):
        rows = sources[first : first + _SOURCES].to(device)
        low, high = torch.searchsorted(known[0], torch.tensor([first, first + len(rows)])).tolist()
        taken = known[:, low:high].to(device)
        scores, ids = rows.new_empty(len(rows), 0), taken.new_empty(len(rows), 0)
        for start in range(0, len(destinations), _DESTINATIONS):
            tile = scores_of(rows, slice(start, start + _DESTINATIONS))
            inside = taken[:, (taken[1] >= start) & (taken[1] < start + tile.shape[1])]
            tile[inside[0] - first, inside[1] - start] = -math.inf
            numbers = torch.arange(start, start + tile.shape[1], device=device).expand_as(tile)
            scores, ids = torch.cat([scores, tile], dim=1), torch.cat([ids, numbers], dim=1)
            scores, order = scores.topk(min(k, scores.shape[1]))
            ids = ids.gather(1, order)
        best[first : first + len(rows)], found[first : first + len(rows)] = scores, ids
    return best, found
