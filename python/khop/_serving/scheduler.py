"""One thread that answers all questions: the cheap ones together, and the dear ones piece by piece.

In each turn it answers a batch of cheap jobs, and then does one bounded piece of a dear one, so a
hub delays the others by a piece. Whatever changes the graph or the model also runs on this thread,
between two dear jobs, so nothing needs a lock and no answer mixes two versions.

The thread is the scheduler's own, or an event loop's. Two busy Python threads would hand each other
the interpreter at every torch call and system call, which takes longer than the work.
"""

import asyncio
import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

import torch

from khop._serving.questions import Answers, Job, Question, Work
from khop._training import Predictions

CHEAP = 20_000  # edges' worth of work
_BATCH = 5 * CHEAP
_QUIET = 0.002  # seconds without a request, after which no more are expected
_IDLE = 0.1  # and after which a server works ahead
_LINGER = 0.02  # the longest that a job gives way to those whose answers are kept
_PATIENCE = 1.0  # seconds of waiting that halve a dear job's rank


class QueueFullError(queue.Full):
    """More requests wait than the limit."""


class _Waiting(NamedTuple):
    question: Question
    future: "Future[Predictions]"
    since: float
    job: Job | None = None
    cost: float = 0


class Scheduler:
    """`on_batch` hears how many requests each batch had."""

    def __init__(self, answers: Answers, limit: int) -> None:
        self.answers, self._limit, self.waiting = answers, limit, 0
        self.on_batch: Callable[[int], object] = lambda size: None
        self._changed, self._is_closed = threading.Condition(), False
        self._new: list[_Waiting] = []
        self._changes: list[tuple[Callable[[], Answers], Future[None]]] = []
        self._held, self._latest = list[_Waiting](), 0.0  # and when a kept answer was last given
        self._cheap, self._dear = deque[_Waiting](), list[_Waiting]()
        self._under_way: tuple[list[_Waiting], Work] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.Handle | None = None
        self._is_called, self._turning = False, threading.Lock()
        self._thread = threading.Thread(target=self._run, name="khop-answers", daemon=True)
        self._thread.start()

    def submit(self, question: Question) -> "Future[Predictions]":
        future: Future[Predictions] = Future()
        future.set_running_or_notify_cancel()  # so that it cannot be cancelled
        with self._changed:
            self._check_open()
            if self.waiting >= self._limit:
                raise QueueFullError(f"{self.waiting:,} requests are waiting already; try again")
            self.waiting += 1
            self._new.append(_Waiting(question, future, time.monotonic()))
            self._wake()
        return future

    def change(self, make: Callable[[], Answers]) -> None:
        """Returns once every later answer comes from what `make` has returned."""
        done: Future[None] = Future()
        with self._changed:
            self._check_open()
            self._changes.append((make, done))
            self._wake()
        done.result()

    def close(self) -> None:
        """Answers what is waiting first."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError("the predictor is closed")

    @contextlib.contextmanager
    def driven_by(self, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        """Meanwhile the loop takes the turns, and the scheduler's own thread rests.

        The loop is a server's, so when nobody has asked for a while it works ahead.
        """
        with self._turning, self._changed:
            self._loop, self._is_called = loop, False
            self._wake()
        try:
            yield
        finally:
            with self._changed:
                self._loop = None
                self._wake()

    @property
    def _has_work(self) -> bool:
        return bool(self.waiting or self._changes)

    def _wake(self) -> None:
        if self._loop is None:
            self._changed.notify()
        elif not self._is_called:
            self._is_called = True
            self._loop.call_soon_threadsafe(self._when_called)

    def _when_called(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._loop is None:
            return
        with self._turning, torch.no_grad():
            self._is_called = False
            self._turn()
        if self._cheap or self._dear or self._under_way or self._changes:
            self._timer = self._loop.call_soon(self._when_called)
        elif self._held:
            self._timer = self._loop.call_later(_QUIET, self._when_called)
        else:
            self._timer = self._loop.call_later(_IDLE, self._work_ahead)

    def _work_ahead(self) -> None:
        with self._turning, torch.no_grad():
            if self._loop and self.answers.work_ahead():
                self._timer = self._loop.call_later(_QUIET, self._work_ahead)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._loop is None and (self._has_work or self._is_closed)
                )
                if not self._has_work:
                    return
            with self._turning, torch.no_grad():
                if self._loop is None:
                    self._turn()

    def _turn(self) -> None:
        with self._changed:
            new, self._new, changes = self._new, [], []
            if self._under_way is None:
                changes, self._changes = self._changes, []
        if changes:  # the jobs that wait were made for the version before
            new = [*self._cheap, *self._dear, *self._held, *new]
            self._cheap, self._dear, self._held = deque(), [], []
        for make, done in changes:
            try:
                self.answers = make()
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)
        if self._under_way is None:
            self.answers.tidy()
        self._answer_kept(new)
        now = time.monotonic()
        if self._held and (
            not self._loop or now > min(self._latest + _QUIET, self._held[0].since + _LINGER)
        ):
            held, self._held = self._held, []
            self._admit(held)
        if self._cheap:
            self._answer(self._cheap_batch())
        self._advance()

    def _finish(self, waiting: _Waiting, result: Predictions | Exception) -> None:
        with self._changed:
            self.waiting -= 1
        if isinstance(result, Exception):
            waiting.future.set_exception(result)
        else:
            waiting.future.set_result(result)

    def _answer_kept(self, new: list[_Waiting]) -> None:
        """The others are held while such jobs keep coming, and so make a larger batch."""
        jobs = []
        for waiting in new:
            try:
                jobs.append(waiting._replace(job=self.answers.job(waiting.question)))
            except Exception as error:
                self._finish(waiting, error)
        kept: list[_Waiting] = []
        for waiting in jobs:
            (kept if waiting.job and self.answers.is_kept(waiting.job) else self._held).append(
                waiting
            )
        if kept:
            self._answer(kept)
            self._latest = time.monotonic()

    def _admit(self, jobs: list[_Waiting]) -> None:
        try:
            costs = self.answers.costs(_jobs(jobs))
        except Exception as error:
            for waiting in jobs:
                self._finish(waiting, error)
            return
        for waiting, cost in zip(jobs, costs, strict=True):
            (self._cheap if cost <= CHEAP else self._dear).append(waiting._replace(cost=cost))

    def _cheap_batch(self) -> list[_Waiting]:
        """The oldest job, and those of its kind that fit."""
        batch, total, first = [], 0.0, self._cheap[0]
        for _ in range(len(self._cheap)):
            own = self._cheap.popleft()
            if _kind(own) == _kind(first) and total + own.cost <= _BATCH:
                batch.append(own)
                total += own.cost
            else:
                self._cheap.append(own)
        return batch

    def _answer(self, batch: list[_Waiting]) -> None:
        work = self._start(batch)
        while not self._step(batch, work):
            pass

    def _start(self, batch: list[_Waiting]) -> Work:
        self.on_batch(len(batch))
        return self.answers.work(_jobs(batch))

    def _step(self, batch: list[_Waiting], work: Work) -> bool:
        """Says whether the batch is done. One that fails is tried job by job."""
        try:
            next(work)
            return False
        except StopIteration as done:
            for waiting, answer in zip(batch, done.value, strict=True):
                self._finish(waiting, answer)
        except Exception as error:
            if len(batch) == 1:
                self._finish(batch[0], error)
            for waiting in batch if len(batch) > 1 else ():
                self._answer([waiting])
        return True

    def _advance(self) -> None:
        if self._under_way is None and self._dear:
            now = time.monotonic()
            first = min(
                self._dear, key=lambda own: own.cost / 2 ** min((now - own.since) / _PATIENCE, 60)
            )
            joins = [
                _kind(own) == _kind(first) and own.cost <= 2 * first.cost for own in self._dear
            ]
            batch = [own for own, does in zip(self._dear, joins, strict=True) if does]
            self._dear = [own for own, does in zip(self._dear, joins, strict=True) if not does]
            self._under_way = batch, self._start(batch)
        if self._under_way is not None and self._step(*self._under_way):
            self._under_way = None


def _jobs(batch: list[_Waiting]) -> list[Job]:
    return [own.job for own in batch if own.job]


def _kind(waiting: _Waiting) -> object:
    return waiting.job and waiting.job.kind
