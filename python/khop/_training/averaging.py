"""A running mean of a model's weights, which scores better and more evenly than its last step."""

import contextlib
from collections.abc import Iterator

import torch

_STEPS = 100  # about how far back the mean reaches
_WARM_UP = 10  # early on, it reaches back over this fraction of the steps so far


class Average:
    """Tables of learned vectors are left out, since a step must not cost their size."""

    def __init__(self, model: torch.nn.Module, is_used: bool) -> None:
        parts = [m for m in model.modules() if is_used and not isinstance(m, torch.nn.Embedding)]
        self._weights = [weight for part in parts for weight in part.parameters(recurse=False)]
        self.means = [weight.detach().clone() for weight in self._weights]

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        share = max(1 / _STEPS, _WARM_UP / (_WARM_UP + steps_done))
        for mean, weight in zip(self.means, self._weights, strict=True):
            mean.lerp_(weight, share)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for mean, weight in zip(self.means, self._weights, strict=True):
            kept = weight.clone()
            weight.copy_(mean)
            mean.copy_(kept)
