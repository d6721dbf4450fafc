"""Prepares batches on a side stream of the GPU, from the thread that trains.

Nothing here waits for the training stream. While batch i is in use, batch i + 1 is being written
and gathered, and batch i + 2 sampled; the one wait, for a batch's sizes, has usually passed.
"""

import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterator

import torch

from khop._base.engine import C, context
from khop._data import EngineTable
from khop._graph import structure_of
from khop._loader.batch import Batch
from khop._loader.recipe import Recipe, Schedule, Seconds
from khop._loader.sources.host import HostThreads
from khop._loader.sources.placement import place
from khop._loader.sources.source import BatchSource
from khop._loader.timings import stage
from khop._sampling import start_on_gpu


class GpuStream(BatchSource):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        draws_there = recipe.sampler.options is not None
        self._placed = place(recipe.data, recipe.device, draws_there, self._chances)
        self.data, self.placement = self._placed.data, self._placed.description

    def _chances(self) -> list[torch.Tensor]:
        """How likely a batch is to read each node; for a sampler of a user's, its out-degree."""
        graph, options = structure_of(self.recipe.data.graph), self.recipe.sampler.options
        if options is None:
            return [graph.out_degrees(t) for t in range(len(graph.types))]
        start = C.Seeds(self.recipe.plan.seed_nodes())
        if "timed" in options.flags:
            start.times = torch.zeros(sum(map(len, start.ids)), dtype=torch.int64, device="cpu")
        return C.access_probability(context(), graph.native, options, start, self.recipe.batch_size)

    def batches(self, schedule: Schedule, steps: range, seconds: Seconds) -> Iterator[Batch]:
        recipe = dataclasses.replace(self.recipe, data=self.data)
        graph = structure_of(recipe.data.graph)
        device = recipe.device
        options = recipe.sampler.options
        if options is None:
            return map(recipe.deliver, HostThreads(recipe).batches(schedule, steps, seconds))
        epoch, fetches = recipe.plan.epoch(schedule.native()), recipe.fetches(device).items()
        columns = [(place, t, t.native()) for place, t in fetches if isinstance(t, EngineTable)]

        def start(step: int) -> Callable[[C.Context], Batch]:
            with stage(seconds, "sample"):
                planned = epoch.plan(step)
                drawing = start_on_gpu(graph, device, options, planned.seeds)

            def finish(output: C.Context) -> Batch:
                with stage(seconds, "sample"):
                    hops = drawing(output)
                with stage(seconds, "gather"):
                    rows = {
                        p: t.from_native(C.gather(output, native, hops.ids(p.of_edges)[p.owner]))
                        for p, t, native in columns
                    }
                return recipe.assemble(planned.to(output), hops, rows)

            return finish

        return prepare_ahead(device, steps, start)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all passes, since torch reuses memory only on the stream that first had it."""
    return torch.cuda.Stream(device, priority=-1)


def prepare_ahead(
    device: torch.device,
    steps: range,
    start: Callable[[int], Callable[[C.Context], Batch]],
) -> Iterator[Batch]:
    """`start` queues a step's sampling, and returns the function that completes the batch."""
    side = _side_stream(device)
    side.wait_stream(torch.cuda.current_stream(device))
    started: deque[Callable[[C.Context], Batch]] = deque()
    ready: deque[tuple[Batch, list[torch.Tensor], torch.cuda.Event]] = deque()
    upcoming = iter(steps)

    def advance() -> None:
        # Alone, the stream's scope would end by selecting the current GPU, and so start CUDA on it.
        with torch.cuda.device(device), torch.cuda.stream(side):
            if started:
                memory: list[torch.Tensor] = []
                made = started.popleft()(context(device, memory))
                ready.append((made, memory, side.record_event()))
            if (step := next(upcoming, None)) is not None:
                started.append(start(step))

    def hand_over() -> Batch:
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
