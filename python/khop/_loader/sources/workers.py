"""Batches made and transformed in worker processes.

The workers take the steps in turn, each a fixed number ahead, so reading them in turn keeps order.
"""

import contextlib
import functools
import multiprocessing
import os
import pickle
import random
import signal
import threading
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection

import numpy as np
import torch

from khop._base.engine import CPU, C
from khop._data import contents_of
from khop._loader.recipe import Recipe, Schedule, Seconds
from khop._loader.sources.host import HostThreads
from khop._loader.sources.transport import Receiver, Sender
from khop._loader.timings import add_seconds

STEPS_AHEAD = 2

# Threads start workers one at a time: filelock, which torch loads, refuses a fork during another.
# A fork must not wait for this lock: other libraries' fork hooks may hold what its owner needs.
_starting = threading.Lock()


def _renew_lock() -> None:
    global _starting
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class _Failure:
    """An exception on its way to the trainer. Its text gets there even if its class cannot."""

    def __init__(self, error: BaseException) -> None:
        self._trace, self._pickled = "".join(traceback.format_exception(error)), b""
        # Raised in a generator, StopIteration would lose its message.
        if not isinstance(error, StopIteration):
            with contextlib.suppress(Exception):
                self._pickled = pickle.dumps(error)

    def error(self) -> BaseException:
        remote = RuntimeError(f"in a loader's worker process:\n{self._trace}")
        try:
            error: BaseException = pickle.loads(self._pickled)
        except Exception:
            return remote
        error.__cause__ = remote
        return error


def _common_objects(recipe: Recipe) -> list[object]:
    """What a batch refers to, but does not own."""
    contents = contents_of(recipe.data)
    schema, tables = contents.schema, [table for _, table in contents.tables()]
    graph = [contents.graph, contents.structure, schema, schema.types, schema.relations]
    return [recipe.data, *graph, *tables, *(table.given for table in tables)]


def _seed_generators(*counters: int) -> None:
    words = np.random.SeedSequence(counters).generate_state(3).tolist()
    torch.default_generator.manual_seed(words[0])
    np.random.seed(words[1])
    random.seed(words[2])


def _end_with_trainer() -> None:
    if trainer := multiprocessing.parent_process():
        trainer.join()
        os._exit(1)


def _work(recipe: Recipe, schedule: Schedule, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the trainer, which ends us
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_trainer, daemon=True).start()
    torch.set_num_threads(1)  # OpenMP's threads did not survive a fork
    sender = Sender(pipe, _common_objects(recipe))
    epoch = functools.cache(lambda: recipe.plan.epoch(schedule.native()))  # its errors travel too
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            step = pipe.recv()
            try:
                _seed_generators(schedule.random_seed, schedule.epoch, schedule.rank, step)
                spent: Seconds = {}
                result = recipe.transformed(recipe.make(epoch(), step, spent), spent)
                sender.send((result, spent))
                del result
            except Exception as error:
                # A send that failed part-way may have left records behind, or a queue unannounced.
                sender = Sender(pipe, [])
                sender.send(_Failure(error))
                signal.pause()


class _Worker:
    def __init__(self, recipe: Recipe, schedule: Schedule, seconds: Seconds) -> None:
        self._trainer, self._seconds = os.getpid(), seconds
        self._pipe, theirs = multiprocessing.Pipe()
        self._receiver = Receiver(self._pipe, _common_objects(recipe))
        self.process = multiprocessing.Process(
            target=_work, args=(recipe, schedule, theirs), name="khop-worker", daemon=True
        )
        with theirs, _starting:
            self.process.start()

    def ask(self, step: int) -> None:
        with contextlib.suppress(ConnectionError):  # `result` reports the death
            self._pipe.send(step)

    def result(self, team: list["_Worker"]) -> object:
        while not self._pipe.poll(0.1):
            for worker in team:
                if not worker.process.is_alive():
                    raise worker.death()
        try:
            result = self._receiver.receive()
        except (EOFError, OSError, C.BrokenQueue):
            self.process.join(2)
            if self.process.is_alive():
                raise
            raise self.death() from None
        if isinstance(result, _Failure):
            raise result.error()
        add_seconds(self._seconds, result[1])
        return result[0]

    def death(self) -> RuntimeError:
        code = self.process.exitcode or 0
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        hint = "; the system may be out of memory" if code == -signal.SIGKILL else ""
        return RuntimeError(f"the loader's worker process {self.process.pid} {how}{hint}")

    def stop(self) -> None:
        if self._trainer == os.getpid():  # not in a forked child that drops its copy of the pass
            self.process.kill()
            self.process.join()
            self._receiver.close()
            self._pipe.close()


class Workers(HostThreads):
    """Runs the transform too, in the process that made the batch."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        if recipe.device != CPU:
            raise ValueError("worker processes make batches on the CPU; drop num_workers or device")

    def results(self, schedule: Schedule, steps: range, seconds: Seconds) -> Iterator[object]:
        count = self.recipe.num_workers
        with contextlib.ExitStack() as running:
            team: list[_Worker] = []
            for first in range(min(count, len(steps))):
                team.append(_Worker(self.recipe, schedule, seconds))
                running.callback(team[-1].stop)
                for step in steps[first::count][:STEPS_AHEAD]:
                    team[-1].ask(step)
            trainer = os.getpid()
            for index, step in enumerate(steps):
                if trainer != os.getpid():  # a forked child must not take its parent's batches
                    yield from self.results(schedule, steps[index:], seconds)
                    return
                worker, later = team[index % len(team)], step + STEPS_AHEAD * len(team)
                results = [worker.result(team)]
                if later in steps:
                    worker.ask(later)
                if step == steps[-1]:  # a loop that counts its steps never asks again
                    running.close()
                yield results.pop()  # a reference kept here would keep the batch's room
