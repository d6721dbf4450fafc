"""Prepares batches on a side stream of the GPU, from the thread that trains.

Nothing here waits for the training stream. While batch i is in use, batch i + 1 is being written
and gathered, and batch i + 2 sampled; the one wait, for a batch's sizes, has usually passed.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from khop._engine import C, context

Made = TypeVar("Made")


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all passes, since torch reuses memory only on the stream that first had it."""
    return torch.cuda.Stream(device, priority=-1)


def prepare_ahead(
    device: torch.device,
    steps: range,
    start: Callable[[C.Context, int], Callable[[C.Context], Made]],
) -> Iterator[Made]:
    """`start` queues a step's sampling, and returns the function that completes the batch."""
    side = _side_stream(device)
    side.wait_stream(torch.cuda.current_stream(device))
    started: deque[Callable[[C.Context], Made]] = deque()
    ready: deque[tuple[Made, list[torch.Tensor], torch.cuda.Event]] = deque()
    upcoming = iter(steps)

    def advance() -> None:
        # Alone, the stream's scope would end by selecting the current GPU, and so start CUDA on it.
        with torch.cuda.device(device), torch.cuda.stream(side):
            if started:
                memory: list[torch.Tensor] = []
                made = started.popleft()(context(device, memory))
                ready.append((made, memory, side.record_event()))
            if (step := next(upcoming, None)) is not None:
                started.append(start(context(device), step))

    def hand_over() -> Made:
        made, memory, done = ready.popleft()
        consumer = torch.cuda.current_stream(device)
        consumer.wait_event(done)
        for tensor in memory:  # or the side stream could reuse it while the consumer reads it
            tensor.record_stream(consumer)
        return made

    try:
        for _ in steps:
            while len(ready) < 2 and (started or not ready):
                advance()
            yield hand_over()
    finally:
        side.synchronize()  # the graph and the tables may be freed next
