"""A loader's batches on partitions, made ahead on a thread that exchanges with the other ranks.

Before each batch the ranks vote. One that has stopped, or has no batches left, goes on answering
the others until none wants more, so an early `break` on any rank hangs nobody.
"""

import atexit
import contextlib
import itertools
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import cast

from khop._base.engine import CPU, C
from khop._base.group import Channel
from khop._data import (
    PartialStructure,
    PartitionedDataset,
    Place,
    RemoteTable,
    contents_of,
    home_of,
    widened,
)
from khop._graph import structure_of
from khop._loader.batch import Batch
from khop._loader.recipe import Gathered, Recipe, Schedule, Seconds
from khop._loader.sources.parts_on_gpu import parts_on
from khop._loader.sources.source import BatchSource
from khop._loader.timings import stage
from khop._sampling import draw_across

Made = tuple[Batch, Callable[[], Gathered]]  # with what finishes the rows that a GPU caches

_AHEAD = 2
_GRACE_SECONDS = 5  # for the usual break, which all ranks take at the same step
_passes: "weakref.WeakSet[_Pass]" = weakref.WeakSet()


class _Pass:
    def __init__(self, channel: Channel, steps: range, make: Callable[[int], Made]) -> None:
        self._changed = threading.Condition()
        self._ready: deque[Made | Exception] = deque()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, args=(channel, steps, make), daemon=True)
        self._thread.start()
        _passes.add(self)

    def _run(self, channel: Channel, steps: range, make: Callable[[int], Made]) -> None:
        try:
            for step in itertools.count(steps.start):
                with self._changed:
                    self._changed.wait_for(lambda: self._stopped or len(self._ready) < _AHEAD)
                    wanted = step < steps.stop and not self._stopped
                if not channel.any(wanted, "the other ranks to begin a batch"):
                    return
                made = make(step if wanted else 0)
                if wanted:
                    self._put(made)
        except Exception as error:
            self._put(error)

    def _put(self, item: Made | Exception) -> None:
        with self._changed:
            self._ready.append(item)
            self._changed.notify_all()

    def next(self) -> Made:
        with self._changed:
            self._changed.wait_for(lambda: self._stopped or self._ready)
            if self._stopped:
                raise RuntimeError("on partitions, a new pass over a loader ends the one before")
            item = self._ready.popleft()
            self._changed.notify_all()
        if isinstance(item, Exception):
            raise item
        return item

    def stop(self, patience: float | None = None) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        if self._thread is not threading.current_thread():
            self._thread.join(patience)


@atexit.register
def _stop_all() -> None:
    crashed = hasattr(sys, "last_value")  # then the others must not be kept going
    for patience in (0, _GRACE_SECONDS if crashed else None):
        for running in list(_passes):
            running.stop(patience)


def remote_fetches(recipe: Recipe) -> dict[Place, RemoteTable]:
    tables = contents_of(recipe.data).tables()
    return {p: t for p, t in tables if p.name in recipe.fetch and isinstance(t, RemoteTable)}


def refuse_python_parts(recipe: Recipe) -> C.SampleOptions:
    if recipe.num_workers:
        raise ValueError("on partitions, only this process can fetch; drop num_workers")
    if recipe.sampler.options is None:
        raise ValueError("sampler needs the whole graph; on partitions, give fanouts instead")
    return recipe.sampler.options


class Partitions(BatchSource):
    """The rank may have all the edges, and then asks the others only for rows."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._options = refuse_python_parts(recipe)
        home = cast(PartitionedDataset, home_of(contents_of(recipe.data)))
        self.connection = home.connect()
        self._is_cut = isinstance(structure_of(recipe.data.graph), PartialStructure)
        self._gpu = None if recipe.device == CPU else parts_on(home, recipe.device, self._is_cut)
        self.placement = self._gpu.description if self._gpu else "cpu: partitions in host memory"
        self._latest: _Pass | None = None

    def batches(self, schedule: Schedule, steps: range, seconds: Seconds) -> Iterator[Batch]:
        if self._latest is not None:
            self._latest.stop()
        recipe, gpu, tables = self.recipe, self._gpu, remote_fetches(self.recipe)
        parts, graph = self.connection.graph, structure_of(recipe.data.graph)
        epoch = recipe.plan.epoch(schedule.native(), parts if self._is_cut else None)
        cached = {place: table for place, table in tables.items() if gpu and place in gpu.tables}
        others = {place: table for place, table in tables.items() if place not in cached}

        def make(step: int) -> Made:
            with stage(seconds, "sample"):
                planned, drawn = epoch.plan(step), None
                if self._is_cut:
                    with gpu.drawing() if gpu else contextlib.nullcontext() as there:
                        hops, drawn = draw_across(parts, graph, self._options, planned.seeds, there)
                else:
                    hops = recipe.sampler.draw(recipe.data.graph, planned.seeds)
            with stage(seconds, "gather"):
                rows = self.connection.rows(others, hops.node_ids, drawn)
                batch = recipe.assemble(planned, hops, {p: widened(own) for p, own in rows.items()})
                return batch, gpu.start_rows(
                    self.connection, cached, hops.node_ids
                ) if gpu else dict

        running = self._latest = _Pass(self.connection.channel, steps, make)
        try:
            for _ in steps:
                batch, finish_rows = running.next()
                batch = recipe.deliver(batch)
                for place, rows in finish_rows().items():
                    batch.nodes.groups[place.owner][place.name] = rows
                yield batch
        finally:
            running.stop(_GRACE_SECONDS)
