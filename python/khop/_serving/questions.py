"""What a request asks, checked as far as that needs no dataset."""

import datetime
import math
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from khop._base.arguments import as_int, as_plain, as_text, shown
from khop._data import IdArray
from khop._importer import Clock, IdIndex
from khop._training import Predictions

MOST_IDS = 10_000
MOST_TOP_K = 1000
MOST_ROWS = 100_000  # of an answer
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)

Id = int | str
Work = Generator[None, None, list[Predictions]]  # pauses after each bounded piece


class Question(NamedTuple):
    ids: list[Id]  # of the nodes, or of the pairs' sources
    targets: list[Id] | None
    relations: list[str] | None
    times: list[object] | None
    top_k: int | None


class Job(NamedTuple):
    """A question in the dataset's terms. Jobs of one `kind` can be answered together."""

    question: Question
    kind: object
    rows: torch.Tensor  # nodes, or along the last axis pairs or queries
    times: torch.Tensor | None
    ids: IdArray | None = None


class Answers(Protocol):
    """Only the scheduler's thread calls it."""

    def job(self, question: Question) -> Job: ...

    def is_kept(self, job: Job) -> bool:
        """Whether its answer only needs looking up. All such jobs are of one kind."""

    def costs(self, jobs: list[Job]) -> list[float]:
        """About how many edges' worth of work each takes."""

    def work(self, jobs: list[Job]) -> Work: ...

    def work_ahead(self) -> bool:
        """Does one piece of what later requests may need, and says whether there was any."""

    def tidy(self) -> None:
        """Called while no work is under way."""


def question_of(
    ids: object, pairs: object, relation: object, time: object, top_k: object
) -> Question:
    if (ids is None) == (pairs is None):
        raise ValueError("give either ids or pairs")
    targets = None
    if pairs is not None:
        listed = _listed(pairs, "pairs")
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in listed):
            raise ValueError("each of pairs must be a source and a target")
        if top_k is not None:
            raise ValueError("top_k goes with ids, not with pairs")
        ids, targets = [pair[0] for pair in listed], _ids([pair[1] for pair in listed])
    sources = _ids(_listed(ids, "ids"))
    k = None if top_k is None else as_int(top_k, "top_k", 1, MOST_TOP_K)
    if len(sources) * (k or 1) > MOST_ROWS:
        raise ValueError(f"ids times top_k is over the limit of {MOST_ROWS:,} rows")
    relations = _for_each(relation, len(sources), "relation")
    names = None if relations is None else [as_text(name, "relation") for name in relations]
    return Question(sources, targets, names, _for_each(time, len(sources), "time"), k)


def _listed(values: object, name: str) -> list[Any]:
    listed = as_plain(values, name)
    if not isinstance(listed, list | tuple | range):
        raise TypeError(f"{name} must be a list, not {type(values).__name__}")
    if not 0 < len(listed) <= MOST_IDS:
        raise ValueError(f"{name} has {len(listed):,} entries, but must have 1 to {MOST_IDS:,}")
    return list(listed)


def _ids(values: list[object]) -> list[Id]:
    if not set(map(type, values)) <= {int, str, np.int64, np.str_}:
        odd = next(v for v in values if type(v) not in (int, str, np.int64, np.str_))
        raise TypeError(f"an id is an integer or text, not {odd!r:.60}")
    return values  # type: ignore[return-value]


def _for_each(value: object, count: int, name: str) -> list[object] | None:
    if value is None or not (isinstance(value, list | tuple) or getattr(value, "shape", None)):
        return None if value is None else [value] * count
    if len(listed := _listed(value, name)) != count:
        raise ValueError(f"{name} has {len(listed):,} entries for {count:,} ids")
    return listed


def nodes_of(ids: Sequence[Id], index: IdIndex, count: int) -> tuple[torch.Tensor, IdArray]:
    """Their numbers, and the ids as the dataset has them. The index may be ahead of `count`."""
    if (keys := index.keys(ids)) is not None:
        nodes = index.find(keys)
        if nodes.view(np.uint64).max() < count:  # which also refuses a -1
            return torch.from_numpy(nodes), keys
    unknown = (
        i for i in ids if (k := index.keys([i])) is None or not 0 <= index.find(k)[0] < count
    )
    raise ValueError(f"the dataset has no node with the id {shown([next(unknown)])}")


def times_of(question: Question, clock: Clock | None) -> torch.Tensor | None:
    if question.times is None:
        return None
    if clock is None:
        raise ValueError("the run was trained without times, so it takes no time")
    return torch.tensor([_time(value, clock) for value in question.times])


def _time(value: object, clock: Clock) -> int:
    """Beside dates, a number is seconds since 1970."""
    if clock.unit == "integer":
        return as_int(value, "time, like the dataset's times,", -(2**62), 2**62 - 1)
    if isinstance(value, int | float) and not isinstance(value, bool):
        if not (abs(value) < 1e11 and math.isfinite(value)):
            raise ValueError(f"time is {value!r:.60}, which cannot be seconds since 1970")
        return round(value * 1_000_000)
    try:
        date = datetime.datetime.fromisoformat(str(value).replace("Z", "+00:00"))
    except ValueError:
        raise ValueError(f"time is {value!r:.60}, but must be like 2024-01-31 09:30:00") from None
    return (date.replace(tzinfo=date.tzinfo or _EPOCH.tzinfo) - _EPOCH) // _EPOCH.resolution


def shared_out(columns: Predictions, sizes: Sequence[int]) -> list[Predictions]:
    """One answer's rows, as many to each job as it asked for."""
    ends = np.cumsum(sizes).tolist()
    return [
        {n: v[end - size : end] for n, v in columns.items()}
        for end, size in zip(ends, sizes, strict=True)
    ]
