"""A loader's batches on partitions, made ahead on a thread that exchanges with the other ranks.

Before each batch the ranks vote. One that has stopped, or has no batches left, goes on answering
the others until none wants more, so an early `break` on any rank hangs nobody.
"""

import atexit
import itertools
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import cast

from khop._base.engine import C
from khop._base.group import Channel
from khop._data import PartitionedDataset, Place, contents_of
from khop._graph import structure_of
from khop._loader.batch import Batch
from khop._loader.recipe import Gathered, Recipe, Schedule, Seconds
from khop._loader.sources.source import BatchSource
from khop._loader.timings import stage
from khop._sampling import draw_across

_AHEAD = 2
_GRACE_SECONDS = 5  # for the usual break, which all ranks take at the same step
_passes: "weakref.WeakSet[_Pass]" = weakref.WeakSet()


class _Pass:
    def __init__(self, channel: Channel, steps: range, make: Callable[[int], Batch]) -> None:
        self._changed = threading.Condition()
        self._ready: deque[Batch | Exception] = deque()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, args=(channel, steps, make), daemon=True)
        self._thread.start()
        _passes.add(self)

    def _run(self, channel: Channel, steps: range, make: Callable[[int], Batch]) -> None:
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

    def _put(self, item: Batch | Exception) -> None:
        with self._changed:
            self._ready.append(item)
            self._changed.notify_all()

    def next(self) -> Batch:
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


class Partitions(BatchSource):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        if recipe.num_workers:
            raise ValueError("on partitions, only this process can fetch; drop num_workers")
        if recipe.sampler.options is None:
            raise ValueError("sampler needs the whole graph; on partitions, give fanouts instead")
        self._options = recipe.sampler.options
        self.connection = cast(PartitionedDataset, recipe.data).connect()
        self.placement = f"{recipe.device}: partitions in host memory"
        self._latest: _Pass | None = None

    def batches(self, schedule: Schedule, steps: range, seconds: Seconds) -> Iterator[Batch]:
        if self._latest is not None:
            self._latest.stop()
        recipe, parts = self.recipe, self.connection.graph
        epoch, graph = recipe.plan.epoch(schedule.native(), parts), structure_of(recipe.data.graph)

        def make(step: int) -> Batch:
            with stage(seconds, "sample"):
                planned = epoch.plan(step)
                hops, drawn = draw_across(parts, graph, self._options, planned.seeds)
            with stage(seconds, "gather"):
                return recipe.assemble(planned, hops, self._fetch(drawn))

        running = self._latest = _Pass(self.connection.channel, steps, make)
        try:
            for _ in steps:
                yield recipe.deliver(running.next())
        finally:
            running.stop(_GRACE_SECONDS)

    def _fetch(self, drawn: C.Sample) -> Gathered:
        """One exchange for all the columns of a node type or relation."""
        found: Gathered = {}
        wanted = (
            p for p, _ in contents_of(self.recipe.data).tables() if p.name in self.recipe.fetch
        )
        for (of_edges, owner), places in itertools.groupby(wanted, lambda place: place[:2]):
            names = [place.name for place in places]
            if of_edges:
                rows = self.connection.edge_rows(owner, names, drawn)
            else:
                rows = self.connection.node_rows(owner, names, drawn.nodes[owner].ids)
            found |= {Place(of_edges, owner, n): r for n, r in zip(names, rows, strict=True)}
        return found
