"""Where the samplers take their random seeds from."""

import os

import torch

from khop._base.arguments import INT64_MAX, as_int, as_random_seed

_generator: torch.Generator | None = None


def seed(val: int) -> None:
    """Fixes the samplers' draws. Until this is called, `torch.manual_seed` does."""
    global _generator
    _generator = torch.Generator().manual_seed(as_int(val, "val"))


def _forget_seed() -> None:
    """Workers would all repeat their parent's draws. torch's generator is seeded anew for each."""
    global _generator
    _generator = None


os.register_at_fork(after_in_child=_forget_seed)


def next_random_seed() -> int:
    if _generator is None:
        return as_random_seed(None)
    return int(torch.randint(INT64_MAX, (), generator=_generator, device="cpu"))


def next_generator() -> torch.Generator:
    return torch.Generator().manual_seed(next_random_seed())
