"""The least that some work can take on this machine: its bytes alone, or its products alone."""

from collections.abc import Callable

import torch
import workload as w

from khop.nn._linear import linear

LINE = 64  # a read from a random place moves this many bytes


def _best_ms(call: Callable[[], object]) -> float:
    return min(w.ms_of(call) for _ in range(10))


def moving(size: float) -> Callable[[], float]:
    """At the rate of a plain copy, whose reads and writes both count."""

    def measure() -> float:
        source, target = torch.ones(2, 2**27)
        return size / (2 * source.nbytes) * _best_ms(lambda: target.copy_(source))

    return measure


def multiplying(products: float, dtype: torch.dtype = torch.float32) -> Callable[[], float]:
    """So many multiply-adds, at the rate of one large product of a layer's width."""

    def measure() -> float:
        rows, weight = (torch.randn(n, w.HIDDEN, dtype=dtype) for n in (2**15, w.HIDDEN))
        return products / (rows.numel() * w.HIDDEN) * _best_ms(lambda: linear(rows, weight))

    return measure
