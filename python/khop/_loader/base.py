"""What the loaders share: epochs, background work and resuming."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from khop._columns import Column, engine_reads, from_native, to_native
from khop._convert import as_flag, as_int, as_random_seed
from khop._dataset import Dataset
from khop._engine import C
from khop._graph import Graph
from khop._loader.batch import Batch
from khop._options import Options


class Fetch(NamedTuple):
    of_edges: bool
    owner: int
    name: str
    column: Column


class Cursor:
    """The next batch of one pass over a loader."""

    def __init__(self, random_seed: int, epoch: int, step: int) -> None:
        self.random_seed, self.epoch, self.step = random_seed, epoch, step


class Loader:
    """A subclass says what an epoch's batches start from; this class makes and delivers them."""

    _num_items: int

    def __init__(
        self,
        data: Dataset | Graph,
        fanouts: Any,
        *,
        timed: bool,
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        random_seed: int | None,
        fetch: Iterable[str] | None,
        sample_options: dict[str, Any],
    ) -> None:
        if not isinstance(data, Dataset | Graph):
            raise TypeError(f"data must be a khop.Dataset or khop.Graph, not {type(data).__name__}")
        for name in sample_options.keys() - Options.__dataclass_fields__.keys():
            raise TypeError(f"{type(self).__name__} has no argument {name!r}")
        self._data = Dataset(data) if isinstance(data, Graph) else data
        asked = Options(**sample_options)
        self._options = asked.native(self._data.graph, fanouts, timed)
        self._excluded = asked.excluded(self._data.graph)
        self._batch_size = as_int(batch_size, "batch_size", least=1)
        self._shuffle = as_flag(shuffle, "shuffle")
        self._drop_last = as_flag(drop_last, "drop_last")
        self._fetches = _fetches(self._data, fetch)
        self._cursor = Cursor(as_random_seed(random_seed), 0, 0)
        self._begun = False  # whether a pass has taken the cursor

    def _epoch(self, schedule: C.Schedule) -> C.Epoch:
        raise NotImplementedError

    def _schedule(self, cursor: Cursor) -> C.Schedule:
        return C.Schedule(
            self._batch_size, self._shuffle, self._drop_last, cursor.random_seed, cursor.epoch, 0, 1
        )

    def __len__(self) -> int:
        return self._schedule(self._cursor).steps(self._num_items)

    def __iter__(self) -> Iterator[Batch]:
        """Begins the next epoch, or goes on from a state that was just loaded."""
        if self._begun:
            self._cursor = Cursor(self._cursor.random_seed, self._cursor.epoch + 1, 0)
        self._begun = True
        return self._batches(self._cursor)

    def _batches(self, cursor: Cursor) -> Iterator[Batch]:
        fetches = [fetch for fetch in self._fetches if engine_reads(fetch.column)]
        recipe = C.BatchRecipe(
            self._data.graph._native,
            self._options,
            self._epoch(self._schedule(cursor)),
            [C.Fetch(f.of_edges, f.owner, to_native(f.column)) for f in fetches],
        )
        steps, process = len(self), None
        while cursor.step < steps:
            if process != os.getpid():  # a forked child has none of its parent's threads
                process = os.getpid()
                pipeline = C.Pipeline(recipe, cursor.step, torch.get_num_threads())
            yield self._deliver(pipeline.next(), fetches, cursor)

    def _deliver(self, made: C.Batch, fetches: list[Fetch], cursor: Cursor) -> Batch:
        batch = Batch(self._data, self._options, made.plan, made.sample)
        for fetch, rows in zip(fetches, made.columns, strict=True):
            columns = batch.edges if fetch.of_edges else batch.nodes
            columns._gathered[fetch.owner, fetch.name] = from_native(rows, fetch.column)
        cursor.step += 1
        return batch

    def _shape(self) -> dict[str, int]:
        """What must be equal for a state to mean the same batches."""
        return {
            "num_items": self._num_items,
            "batch_size": self._batch_size,
            "shuffle": self._shuffle,
            "drop_last": self._drop_last,
        }

    def state_dict(self) -> dict[str, int]:
        """Where the latest pass stands: after the last batch that it yielded."""
        cursor = self._cursor
        ended = self._begun and cursor.step >= len(self)
        return {
            "random_seed": cursor.random_seed,
            "epoch": cursor.epoch + ended,
            "step": 0 if ended else cursor.step,
            **self._shape(),
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next pass go on from `state`, with the batches that would have come next."""
        for name in self.state_dict().keys() - state.keys():
            raise ValueError(f"the state lacks {name!r}; pass what state_dict returned")
        for name, value in self._shape().items():
            if state[name] != value:
                raise ValueError(f"the state has {name}={state[name]}, but this loader {value}")
        self._cursor = Cursor(
            as_random_seed(state["random_seed"]),
            as_int(state["epoch"], "epoch"),
            as_int(state["step"], "step", most=len(self)),
        )
        self._begun = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} batches of {self._batch_size})"


def _fetches(data: Dataset, names: Iterable[str] | None) -> list[Fetch]:
    every = [
        Fetch(of_edges, owner, name, column)
        for of_edges, groups in ((False, data._node_columns), (True, data._edge_columns))
        for owner, columns in enumerate(groups)
        for name, column in columns.items()
    ]
    if names is None:
        return every
    wanted = {names} if isinstance(names, str) else set(names)
    known = sorted({fetch.name for fetch in every})
    for name in wanted.difference(known):
        raise ValueError(f"fetch names the column {name!r}, but the dataset has {known}")
    return [fetch for fetch in every if fetch.name in wanted]
