"""Which links a run validates and tests on."""

import torch

from khop._training.models.stacking import Stacking
from khop._training.notes import note
from khop._training.settings import CLASSIC
from khop._training.task import Setup
from khop._training.tasks.ranks import Ranker

_SHARES = 0.15, 0.15
_RANKED_SHARES, _MOST_RANKED = (0.1, 0.05), 10_000  # whole rankings say more about fewer links
_MOST_SCORES = {"validation": 2**29, "test": 2**31}
_NETWORK_COST = 16  # of a score from a small network, in dot products


def shares(setup: Setup, edges: int, is_ranked: bool) -> tuple[float, float]:
    """Of the edges, for validation and for testing."""
    validation, test = _SHARES
    if is_ranked and setup.settings.model not in CLASSIC:
        validation, test = (min(share, _MOST_RANKED / max(edges, 1)) for share in _RANKED_SHARES)
    return validation * (not setup.merged), test * (setup.test_edges is None)


def given_links(setup: Setup, stacking: Stacking) -> torch.Tensor:
    """The triples of the user's table."""
    triples = stacking.read(setup.test_edges, with_targets=True, skips_unknown=True)
    if not triples.shape[1]:
        raise ValueError("`test_edges` has no link between nodes of the dataset")
    return triples


def ranker(
    setup: Setup, stacking: Stacking, part: str, held: torch.Tensor, known: torch.Tensor
) -> Ranker:
    cost = _NETWORK_COST if setup.settings.decoder in ("mlp", "pair") else 1
    made = Ranker(stacking, held, known, setup.settings.seed, _MOST_SCORES[part] // cost)
    if made.share < 1 and part == "test":
        note(f"the ranking scores are those of a sample of {made.share:.1%} of the test sources")
    return made


def check_sizes(sizes: dict[str, int]) -> None:
    if not (sizes["train"] and sizes["test"]):
        raise ValueError(f"there are too few links, or too few times, to split: {sizes}")
