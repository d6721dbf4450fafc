"""Sums the ranks' gradients, and begins to while the backward pass is still running.

Unlike DDP it takes sparse gradients on any back end, and parameters that no rank used. Every rank
runs the same operations, on empty tensors if need be, so all agree on which weights have one.
"""

from typing import Any

import torch

from khop._base.group import Channel, awaiting

_BUCKET_BYTES = 1 << 18
_WHAT = "the other ranks' gradients"


class GradientSum:
    """Buckets hold the weights that the step before used, last first, and start in that order."""

    def __init__(self, model: torch.nn.Module, channel: Channel) -> None:
        self._weights, self._channel = [*model.parameters()][::-1], channel
        self._buckets: list[list[torch.Tensor]] = []
        self._ready: set[int] = set()
        self._started: list[tuple[list[torch.Tensor], torch.Tensor, Any]] = []

    def backward(self, loss: torch.Tensor) -> None:
        if self._channel.ranks == 1:
            loss.backward()
            return
        hooks = [w.register_post_accumulate_grad_hook(self._hear) for b in self._buckets for w in b]
        try:
            loss.backward()
        finally:
            for hook in hooks:
                hook.remove()
        self._finish()

    def _hear(self, weight: torch.Tensor) -> None:
        self._ready.add(id(weight))
        for bucket in self._buckets[len(self._started) :]:
            if not self._ready.issuperset(map(id, bucket)):
                return
            self._start(bucket)

    def _start(self, bucket: list[torch.Tensor]) -> None:
        grads = [weight.grad for weight in bucket if weight.grad is not None]
        flat = torch.cat([grad.flatten() for grad in grads])
        with awaiting(_WHAT):
            self._started.append((grads, flat, self._channel.start_sum(flat)))

    def _finish(self) -> None:
        dense = [w for w in self._weights if w.grad is not None and not w.grad.is_sparse]
        begun = {id(weight) for bucket in self._buckets[: len(self._started)] for weight in bucket}
        # The same buckets as later steps have, so that a resumed run adds in the same order.
        for bucket in _in_buckets([weight for weight in dense if id(weight) not in begun]):
            self._start(bucket)
        for grads, flat, work in self._started:
            with awaiting(_WHAT):
                work.wait()
            for grad, total in zip(grads, flat.split([own.numel() for own in grads]), strict=True):
                grad.copy_(total.view(grad.shape))
        self._buckets, self._ready, self._started = _in_buckets(dense), set(), []
        for weight in self._weights:
            if weight.grad is not None and weight.grad.is_sparse:
                weight.grad = self._sparse_sum(weight.grad)

    def _sparse_sum(self, grad: torch.Tensor) -> torch.Tensor:
        own = grad.coalesce().cpu()
        rows, values = (
            self._channel.from_all(part, "the other ranks' embedding gradients").to(grad.device)
            for part in (own.indices()[0], own.values())
        )
        return torch.sparse_coo_tensor(rows[None], values, grad.shape, check_invariants=True)


def _in_buckets(weights: list[Any]) -> list[list[torch.Tensor]]:
    buckets: list[list[torch.Tensor]] = []
    size = _BUCKET_BYTES
    for weight in weights:
        if size >= _BUCKET_BYTES:
            buckets.append([])
            size = 0
        buckets[-1].append(weight)
        size += weight.nbytes
    return buckets
