"""A loader's batches from sampling servers. The trainer plans each, and they do the rest."""

import itertools
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from typing import cast

from khop._base.engine import C
from khop._base.links import Message
from khop._data import ServedDataset, contents_of, home_of, read_rows, widened
from khop._graph import structure_of
from khop._loader.batch import Batch
from khop._loader.plans import NodePlan
from khop._loader.recipe import Recipe, Schedule, Seconds
from khop._loader.sources.partitions import refuse_python_parts, remote_fetches
from khop._loader.sources.source import BatchSource
from khop._loader.timings import stage
from khop._sampling import read_hops, request_message


class Served(BatchSource):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._options = refuse_python_parts(recipe)
        if not isinstance(recipe.plan, NodePlan):
            raise ValueError("sampling servers make the batches of a NodeLoader, and no others")
        self._servers = cast(ServedDataset, home_of(contents_of(recipe.data))).servers
        self.placement = f"{recipe.device}: batches from {len(self._servers)} sampling servers"

    def batches(self, schedule: Schedule, steps: range, seconds: Seconds) -> Iterator[Batch]:
        recipe, places = self.recipe, list(remote_fetches(self.recipe))
        epoch, graph = recipe.plan.epoch(schedule.native()), structure_of(recipe.data.graph)
        upcoming, asked = iter(steps), deque[tuple[C.BatchPlan, Future[Message]]]()
        for _ in steps:
            for step in itertools.islice(upcoming, len(self._servers) + 2 - len(asked)):
                planned = epoch.plan(step)
                asked.append(
                    (
                        planned,
                        self._servers.ask(request_message(self._options, planned.seeds, places)),
                    )
                )
            planned, answer = asked.popleft()
            with stage(seconds, "sample"):
                (sample, kinds), given = answer.result()
                hops = read_hops(
                    sample, tensors := iter(given), graph, self._options, planned.seeds
                )
            with stage(seconds, "gather"):
                rows = dict(zip(places, map(widened, read_rows(kinds, tensors)), strict=True))
            yield recipe.deliver(recipe.assemble(planned, hops, rows))
