"""Where the samplers take their random seeds from."""

import torch

from khop._base.arguments import INT64_MAX, as_int, as_random_seed

_generator: torch.Generator | None = None


def seed(val: int) -> None:
    """Fixes the samplers' draws. Until this is called, `torch.manual_seed` does."""
    global _generator
    _generator = torch.Generator().manual_seed(as_int(val, "val"))


def next_random_seed() -> int:
    if _generator is None:
        return as_random_seed(None)
    return int(torch.randint(INT64_MAX, (), generator=_generator, device="cpu"))


def next_generator() -> torch.Generator:
    return torch.Generator().manual_seed(next_random_seed())
