"""Makes batches for columns that cache by what is to come, such as those on disk.

A batch is a pure function of its step, so a second pass samples the batches well ahead of the first
and keeps only which rows they read. That costs less memory than holding them would.
"""

import dataclasses
import itertools
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from khop._base.engine import CPU, C
from khop._loader.batch import Batch
from khop._loader.recipe import Recipe, Schedule, Seconds
from khop._loader.sources.host import HostThreads
from khop._loader.sources.source import BatchSource
from khop._loader.timings import stage
from khop._sampling import hops_of

_AHEAD = 2  # a batch that reads much of the file also fetches the next one's rows


class Foreseeing(BatchSource):
    @staticmethod
    def suits(recipe: Recipe) -> bool:
        # A sampler of the user's is called once for each batch, and may have effects of its own.
        tables = recipe.fetches(CPU).values()
        return recipe.sampler.options is not None and any(table.looks_ahead for table in tables)

    def batches(self, schedule: Schedule, steps: range, seconds: Seconds) -> Iterator[Batch]:
        recipe = self.recipe
        tables: dict[Any, Any] = {p: t for p, t in recipe.fetches(CPU).items() if t.looks_ahead}
        sights = {place: C.Foresight(table.shape[0]) for place, table in tables.items()}
        bare = HostThreads(dataclasses.replace(recipe, fetch=frozenset()))
        scouts, drawn = bare.batches(schedule, steps, {}), bare.batches(schedule, steps, seconds)

        def make(announced: int) -> Batch:
            for later in itertools.islice(scouts, announced):
                for place, sight in sights.items():
                    sight.announce(hops_of(later).ids(place.of_edges)[place.owner])
            batch = next(drawn)
            with stage(seconds, "gather"):
                for (of_edges, owner, name), table in tables.items():
                    ids, sight = hops_of(batch).ids(of_edges)[owner], sights[of_edges, owner, name]
                    (batch.edges if of_edges else batch.nodes).groups[owner][name] = table.gather(
                        ids, sight
                    )
                return recipe.gather(batch, CPU)

        reader = ThreadPoolExecutor(1, "khop-disk")
        try:
            counts = (1 if step > steps.start else C.FORESEEN_BATCHES for step in steps)
            submitted = (reader.submit(make, count) for count in counts)
            upcoming = deque(itertools.islice(submitted, _AHEAD))
            while upcoming:
                batch = upcoming.popleft().result()
                upcoming.extend(itertools.islice(submitted, 1))
                yield batch
        finally:
            reader.shutdown(cancel_futures=True)
