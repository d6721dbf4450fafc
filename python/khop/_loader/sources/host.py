"""Makes batches ahead on host threads: the engine's own, unless a part of the recipe is Python."""

import itertools
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from khop._base.engine import CPU, C
from khop._data import EngineTable
from khop._loader.batch import Batch
from khop._loader.recipe import EngineTables, Recipe, Schedule, Seconds, seconds_of
from khop._loader.sources.source import BatchSource
from khop._loader.timings import add_seconds


class HostThreads(BatchSource):
    def batches(self, schedule: Schedule, steps: range, seconds: Seconds) -> Iterator[Batch]:
        recipe = self.recipe
        epoch, fetches = recipe.plan.epoch(schedule.native()), recipe.fetches(CPU)
        options = recipe.sampler.options
        tables = {place: t for place, t in fetches.items() if isinstance(t, EngineTable)}
        process = None
        for step in steps:
            if process != os.getpid():  # a forked child has none of its parent's threads
                process, rest = os.getpid(), range(step, steps.stop)
                if options is not None and len(tables) == len(fetches):
                    batches = _in_engine(recipe, tables, epoch, rest)
                else:
                    batches = _in_python(recipe, epoch, rest)
            batch, spent = next(batches)
            add_seconds(seconds, spent)
            yield batch


def _in_engine(
    recipe: Recipe, tables: EngineTables, epoch: C.Epoch, steps: range
) -> Iterator[tuple[Batch, Seconds]]:
    pipeline = C.Pipeline(recipe.native(epoch, tables), steps.start, torch.get_num_threads())

    def converted(made: C.Batch) -> tuple[Batch, Seconds]:
        return recipe.from_native(made, tables), seconds_of(made)

    return (converted(pipeline.next()) for _ in steps)


def _in_python(recipe: Recipe, epoch: C.Epoch, steps: range) -> Iterator[tuple[Batch, Seconds]]:
    def make(step: int) -> tuple[Batch, Seconds]:
        spent: Seconds = {}
        return recipe.make(epoch, step, spent), spent

    threads, process = torch.get_num_threads(), os.getpid()
    pool, upcoming = ThreadPoolExecutor(threads, "khop-loader"), iter(steps)
    ahead: deque[Future[tuple[Batch, Seconds]]] = deque()
    try:
        for _ in steps:
            more = itertools.islice(upcoming, threads + 1 - len(ahead))
            ahead.extend(pool.submit(make, step) for step in more)
            yield ahead.popleft().result()
    finally:
        if process == os.getpid():  # in a forked child, its locks may be in any state
            pool.shutdown(wait=False, cancel_futures=True)
