"""Prepares batches on a side stream of the GPU, from the thread that trains.

Nothing here waits for the training stream. While batch i is in use, batch i + 1 is being written
and gathered, and batch i + 2 sampled; the one wait, for a batch's sizes, has usually passed.
"""

import dataclasses
import functools
import itertools
from collections import deque
from collections.abc import Iterator

import torch

from khop._base.engine import C, context
from khop._data import EngineTable
from khop._graph import structure_of
from khop._loader.batch import Batch
from khop._loader.recipe import Recipe, Schedule, Seconds, seconds_of
from khop._loader.sources.host import HostThreads
from khop._loader.sources.placement import place
from khop._loader.sources.source import BatchSource
from khop._loader.timings import add_seconds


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
        if recipe.sampler.options is None:
            return map(recipe.deliver, HostThreads(recipe).batches(schedule, steps, seconds))
        return _prepared_ahead(recipe, schedule, steps, seconds)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all passes, since torch reuses memory only on the stream that first had it."""
    return torch.cuda.Stream(device, priority=-1)


def _prepared_ahead(
    recipe: Recipe, schedule: Schedule, steps: range, seconds: Seconds
) -> Iterator[Batch]:
    if not steps:
        return
    device, side = recipe.device, _side_stream(recipe.device)
    tables = {p: t for p, t in recipe.fetches(device).items() if isinstance(t, EngineTable)}
    native = recipe.native(recipe.plan.epoch(schedule.native()), tables)
    graph = structure_of(recipe.data.graph).lists_on(device, recipe.sampler.options)
    host_threads = max(torch.get_num_threads() - 1, 1) if recipe.mixed else 0
    ready: deque[tuple[Batch, list[torch.Tensor], torch.cuda.Event]] = deque()
    unfinished = iter(steps)

    def finish_and_start_next(step: int) -> None:
        memory: list[torch.Tensor] = []
        # Alone, the stream's scope would end by selecting the current GPU, and so start CUDA on it.
        with torch.cuda.device(device), torch.cuda.stream(side):
            made = pipeline.finish(context(device, memory))
            ready.append((recipe.from_native(made, tables), memory, side.record_event()))
            if step + 1 < steps.stop:
                pipeline.start(step + 1)
        spent = seconds_of(made)
        if made.drawn_on_host:
            spent["sample on the host"] = spent.pop("sample")
        add_seconds(seconds, spent)

    def hand_over() -> Batch:
        made, memory, done = ready.popleft()
        consumer = torch.cuda.current_stream(device)
        consumer.wait_event(done)
        for tensor in memory:  # or the side stream could reuse it while the consumer reads it
            tensor.record_stream(consumer)
        return made

    side.wait_stream(torch.cuda.current_stream(device))
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            pipeline = C.GpuPipeline(context(device), native, graph, host_threads)
            pipeline.start(steps.start)
        for _ in steps:
            for step in itertools.islice(unfinished, 2 - len(ready)):
                finish_and_start_next(step)
            yield hand_over()
    finally:
        side.synchronize()  # the graph and the tables may be freed next
