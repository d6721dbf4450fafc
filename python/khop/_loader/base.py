"""What the loaders share: epochs and resuming."""

import dataclasses
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import torch

from khop._base import checksums, group
from khop._base.arguments import as_flag, as_function, as_int, as_random_seed, check_mapping, shown
from khop._data import contents_of
from khop._graph import Structure, structure_of
from khop._loader.recipe import Recipe, Schedule, Share
from khop._loader.sources.choice import source_for
from khop._loader.sources.source import BatchSource
from khop._loader.timings import Timings
from khop._sampling import Fanouts, HopSampler, NeighbourSampler, Options, Sampler, UserSampler

# Those of torch's DataLoader that tune its worker processes. The adapters have none to tune.
WORKER_ARGUMENTS = frozenset([
    "num_workers", "persistent_workers", "prefetch_factor", "worker_init_fn", "timeout",
    "multiprocessing_context", "pin_memory", "pin_memory_device", "in_order",
])  # fmt: skip

_DIFFERENT = {
    "seeds": "its seeds or pairs, their times, its negatives or its hidden edges differ",
    "sampling": "its fanouts, their options or the kind of sampler differ",
    "graph": "its nodes or edges differ",
}

# Gives each pass an epoch of its own, when threads begin passes at once.
_beginning = threading.RLock()
os.register_at_fork(
    before=_beginning.acquire,
    after_in_parent=_beginning.release,
    after_in_child=_beginning.release,
)


@dataclass
class Cursor:
    """The next batch of one pass over a loader."""

    random_seed: int
    epoch: int = 0
    step: int = 0
    timings: Timings = dataclasses.field(default_factory=Timings)


class Pass:
    """One epoch's batches. Threads may share it, and each batch then goes to one of them."""

    def __init__(self, batches: Iterator[object]) -> None:
        self._batches, self._turn = batches, threading.RLock()

    def __iter__(self) -> "Pass":
        return self

    def __next__(self) -> object:
        with self._turn:
            return next(self._batches)


class Loader:
    """Keeps the cursor: which epoch and step come next. Its source makes the batches."""

    def __init__(
        self,
        recipe: Recipe,
        shuffle: bool,
        drop_last: bool,
        random_seed: int | None,
        distributed: bool,
        share: Share | None = None,
    ) -> None:
        shuffle, drop_last = as_flag(shuffle, "shuffle"), as_flag(drop_last, "drop_last")
        self._order = recipe.batch_size, shuffle, drop_last
        self._cursor = Cursor(as_random_seed(random_seed))
        self._share = share
        self._begun = False  # whether a pass has taken the cursor
        self._distributed = as_flag(distributed, "distributed")
        self._source = source_for(recipe)
        self._ranks: tuple[int, int] | None = None
        self._known_checksums: dict[str, int] = {}
        self._rank_and_size()

    def _rank_and_size(self) -> tuple[int, int]:
        """The first call in a process group also takes rank 0's random seed."""
        if self._ranks is None and self._distributed and group.is_active():
            channel, own = group.Channel(), self._cursor.random_seed.to_bytes(8, "little")
            shared = channel.first_ranks(own, "rank 0's random seed")
            self._cursor.random_seed = int.from_bytes(shared, "little")
            self._ranks = channel.rank, channel.ranks
        return self._ranks or (0, 1)

    @property
    def placement(self) -> str:
        """Where the graph and the columns are kept, in words."""
        return self._source.placement

    @property
    def timings(self) -> Timings:
        """How long the latest pass has waited for batches, and what making them took."""
        return self._cursor.timings

    def _schedule(self, cursor: Cursor) -> Schedule:
        ranks = self._rank_and_size()  # first, since it may change the random seed
        return Schedule(*self._order, cursor.random_seed, cursor.epoch, *ranks, self._share)

    def __len__(self) -> int:
        return self._schedule(self._cursor).native().steps(self._source.recipe.plan.size)

    def __iter__(self) -> Iterator[Any]:
        """Begins the next epoch, or goes on from a state that was just loaded."""
        with _beginning:
            if self._begun:
                self._cursor = Cursor(self._cursor.random_seed, self._cursor.epoch + 1)
            self._begun = True
            return Pass(self._batches(self._cursor, self._source))

    def _batches(self, cursor: Cursor, source: BatchSource) -> Iterator[object]:
        timings, asked = cursor.timings, perf_counter()
        steps = range(cursor.step, len(self))
        for result in source.results(self._schedule(cursor), steps, timings.stages):
            given = perf_counter()
            cursor.step += 1
            timings.batches += 1
            timings.waited += given - asked
            yield result
            asked = perf_counter()
            timings.worked += asked - given

    def _shape(self) -> dict[str, int]:
        """What must be equal for a state to mean the same batches."""
        values = self._source.recipe.plan.size, *self._order, self._rank_and_size()[1]
        names = "num_items", "batch_size", "shuffle", "drop_last", "world_size"
        return dict(zip(names, values, strict=True))

    def _checksums(self) -> dict[str, int]:
        """The rest of that, which a state holds as checksums. The first states had none."""
        if self._known_checksums:
            return self._known_checksums
        recipe = self._source.recipe
        graph, options = structure_of(recipe.data.graph), recipe.sampler.options
        pairs = [graph.fingerprint(r, reverse=False) for r in range(len(graph.edge_arrays))]
        parts = {
            "seeds": recipe.plan.identity() + ["local"] * (self._share is not None),
            "sampling": options and [options.fanouts, sorted(options.flags), options.window],
            "graph": [graph.node_counts, pairs],
        }
        self._known_checksums = {name: checksums.of_values(part) for name, part in parts.items()}
        return self._known_checksums

    def state_dict(self) -> dict[str, int]:
        """Where the latest pass stands: after the last batch that it yielded."""
        shape, cursor = self._shape(), self._cursor
        ended = self._begun and cursor.step >= len(self)
        return {
            "random_seed": cursor.random_seed,
            "epoch": cursor.epoch + ended,
            "step": 0 if ended else cursor.step,
            **shape,
            **self._checksums(),
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next pass go on from `state`, with the batches that would have come next."""
        check_mapping(state, "state", "name")
        names = self.state_dict().keys()
        if unknown := [name for name in state if name not in names]:
            warnings.warn(f"the loader does not use {shown(unknown)} of the state", stacklevel=2)
        for name in names - state.keys() - _DIFFERENT.keys():
            raise ValueError(f"the state lacks {name!r}; pass what state_dict returned")
        for name, value in self._shape().items():
            if state[name] != value:
                raise ValueError(f"the state has {name}={state[name]}, but this loader {value}")
        for name, value in self._checksums().items():
            if state.get(name, value) == value:
                continue
            problem = f"the state is of another loader, by its {name!r}: {_DIFFERENT[name]}"
            if name != "graph":
                raise ValueError(problem)
            warnings.warn(problem, stacklevel=2)  # each seed still comes once in the epoch
        self._cursor = Cursor(
            as_random_seed(as_int(state["random_seed"], "random_seed", most=2**64 - 1)),
            as_int(state["epoch"], "epoch"),
            as_int(state["step"], "step", most=len(self)),
        )
        self._begun = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} batches of {self._order[0]})"


def fetch_across_link(loader: Loader, name: str) -> None:
    """Makes the loader gather a column ahead if its GPU would read some of it from host memory."""
    source = loader._source  # noqa: SLF001 (only the source knows where it has put the column)
    if any(p.name == name and t.crosses_link for p, t in contents_of(source.data).tables()):
        source.recipe = dataclasses.replace(source.recipe, fetch=source.recipe.fetch | {name})


def sampler_of(
    loader: Loader,
    graph: Structure,
    fanouts: Fanouts | None,
    sampler: Sampler | None,
    timed: bool,
    options: dict[str, Any],
) -> tuple[HopSampler, list[torch.Tensor]]:
    """The sampler that a loader's arguments ask for, and the edges that it must never draw."""
    for name in options.keys() - Options.__dataclass_fields__.keys():
        raise TypeError(f"{type(loader).__name__} has no argument {name!r}")
    if (fanouts is None) == (sampler is None):
        raise TypeError("give either fanouts, such as [15, 10], or a sampler of your own")
    if sampler is None:
        asked = Options(**options)
        return NeighbourSampler(asked.native(graph, fanouts, timed)), asked.excluded(graph)
    for name in [*options, *["seed_time"] * timed]:
        raise ValueError(f"{name} does not reach a sampler of your own; give fanouts, or drop it")
    return UserSampler(as_function(sampler, "sampler")), []
