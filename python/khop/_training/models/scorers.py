"""A link model as a function that scores queries against many destinations."""

from collections.abc import Callable

import torch

from khop._data import Contents, dataset_of
from khop._inference import infer_summary
from khop._training.models.history import History
from khop._training.models.model import Model
from khop._training.models.stacking import Stacking
from khop._training.objectives import finite

# For queries of shape [2, n] and a span of the stacking, a new matrix of scores.
Scorer = Callable[[torch.Tensor, slice], torch.Tensor]
_PAIRS_AT_ONCE = 1 << 16


def vectors_of(model: Model, stacking: Stacking, data: Contents) -> torch.Tensor:
    """The rows that the decoder reads, for an untimed model, with all neighbours counted."""
    out = data.schema.types.unpack(infer_summary(model, dataset_of(data), finite), "the output")
    return torch.cat([out[t] for t in stacking.types])


def scorer_of(
    model: Model,
    stacking: Stacking,
    rows: torch.Tensor,
    history: History | None = None,
    now: int | None = None,
) -> Scorer:
    """`rows` has one for each node of the stacking."""
    decoder, device = model.decoder, next(model.parameters()).device
    assert decoder is not None
    rows = rows.to(device)
    tile = decoder.all_pairs(rows)

    def scores(queries: torch.Tensor, span: slice) -> torch.Tensor:
        sources, relations = queries.to(device)
        out = tile(rows[sources], relations, span)
        if history is None or not decoder.takes_history:
            return out
        # Only the few pairs that have a past need the decoder's whole network.
        ends = torch.cartesian_prod(queries[0], torch.arange(span.start, span.stop)).t()
        pairs = ends - torch.tensor([[stacking.spans[t].start] for t in stacking.ends[0]])
        counts = history.counts(pairs, None if now is None else torch.full_like(pairs[0], now))
        for places in counts.any(dim=1).nonzero()[:, 0].split(_PAIRS_AT_ONCE):
            past = history.inputs(counts[places], device)
            out.view(-1)[places.to(device)] = decoder(*rows[ends[:, places].to(device)], past)
        return out

    return scores
