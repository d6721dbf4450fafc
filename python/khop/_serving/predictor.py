"""`khop.Predictor`."""

import os
import threading
from concurrent.futures import Future
from pathlib import Path
from types import TracebackType

import torch

from khop._base import devices
from khop._base.arguments import as_bytes, as_flag, as_int
from khop._base.devices import Device
from khop._base.engine import CPU
from khop._data import dataset_of
from khop._importer import Appender, tables_of
from khop._serving.nodes import NodeAnswers
from khop._serving.pairs import PairAnswers
from khop._serving.questions import question_of
from khop._serving.scheduler import Scheduler
from khop._training import (
    Checkpoint,
    Opened,
    Predictions,
    RankingGoal,
    is_about_pairs,
    run_and_dataset,
)


class Predictor:
    """A trained run that stays open and answers small questions quickly, as `khop serve` does.

    Any number of threads may ask at once. Questions that arrive together are answered as one
    batch, with the results of `khop.predict`. Close it when done, or use it in a `with` block.

    Args:
        run: A folder that `khop train` wrote.
        dataset: A dataset other than the one that was trained on.
        device: A GPU for the costly questions. The cheap ones stay on the CPU.
        writable: Allow `append`.
        cache: How much memory to keep hidden rows in.
        queue: How many questions may wait. Beyond that, `predict` raises `queue.Full`.

    Examples:
        >>> with khop.Predictor("run", writable=True) as predictor:
        ...     predictor.append(pandas.DataFrame({"source": [3], "target": [7]}))
        ...     predictor.predict([7])["id"]
        array([7])
    """

    @devices.host_by_default()
    def __init__(
        self,
        run: str | os.PathLike[str],
        *,
        dataset: str | os.PathLike[str] | None = None,
        device: Device = "cpu",
        writable: bool = False,
        cache: int | str = "1GiB",
        queue: int = 1024,
    ) -> None:
        self._writable, self._cache = as_flag(writable, "writable"), as_bytes(cache, "cache")
        self._devices = list(dict.fromkeys([CPU, devices.usable_device(device)]))
        limit, self._changing = as_int(queue, "`queue`", least=1), threading.Lock()
        self._trained, path = run_and_dataset(run, dataset)
        # As absolute paths, so that a later change of the working folder does not matter.
        self._run, self._dataset = (
            Path(run).absolute(),
            None if dataset is None else path.absolute(),
        )
        self._appender = Appender(path.resolve())
        self._answered = self._appender.contents
        self._scheduler = Scheduler(self._answers(self._trained, self._appender), limit)

    def _answers(self, trained: Checkpoint, appender: Appender) -> NodeAnswers | PairAnswers:
        data, goal = dataset_of(appender.contents), trained.run.task
        with torch.random.fork_rng([]):
            models = [Opened(trained, appender.path, data, device) for device in self._devices]
        for opened in models:
            opened.loading = opened.setup._replace(device=CPU)
        if isinstance(goal, RankingGoal) or is_about_pairs(goal):
            return PairAnswers(models, appender.indexes)
        return NodeAnswers(models, goal, appender.indexes, self._cache, self._writable)

    def predict(
        self,
        ids: object = None,
        *,
        pairs: object = None,
        relation: object = None,
        time: object = None,
        top_k: int | None = None,
    ) -> Predictions:
        """The columns of `khop.predict` for some nodes or pairs, as NumPy arrays by name.

        Args:
            ids: Up to 10,000 original ids: the nodes to predict, or for a link run the sources.
            pairs: Or a list of (source, target), for a run on links or on edge labels.
            relation: For a knowledge graph, the relation's name; one for all, or one for each.
            time: For a timed run, a number or a date; one for all, or one for each.
            top_k: For a link run, how many new links each source gets; 10 by default.
        """
        return submit(self, ids, pairs, relation, time, top_k).result()

    @devices.host_by_default()
    def append(self, edges: object = None, *, nodes: object = None) -> None:
        """As `khop.append_tables`. When it returns, the rows are on disk and in every answer."""
        if not self._writable:
            raise PermissionError("it is read-only; start it with `writable=True` to append")
        with self._changing:
            before, increment = self._appender.append(tables_of(nodes), tables_of(edges))
            after, answers = self._appender.contents, self._scheduler.answers
            is_next = before is self._answered and before.metadata == after.metadata
            if is_next and isinstance(answers, NodeAnswers):
                self._scheduler.change(lambda: answers.follow(after, increment))
            elif after is not self._answered:
                made = self._answers(self._trained, self._appender)
                self._scheduler.change(lambda: made)
            self._answered = after

    @devices.host_by_default()
    def reload(self) -> None:
        """Opens the run and its dataset again. Meanwhile, or if that fails, the old ones answer."""
        with self._changing:
            trained, path = run_and_dataset(self._run, self._dataset)
            made = self._answers(trained, appender := Appender(path.resolve()))
            self._scheduler.change(lambda: made)
            self._trained, self._appender, self._answered = trained, appender, appender.contents

    def close(self) -> None:
        """Answers the questions that wait, and ends the predictor's thread."""
        with self._changing:
            self._scheduler.close()

    def __enter__(self) -> "Predictor":
        return self

    def __exit__(self, kind: type | None, error: object, traceback: TracebackType | None) -> None:
        self.close()


def scheduler_of(predictor: Predictor) -> Scheduler:
    return predictor._scheduler  # noqa: SLF001 (the one way into a Predictor)


def submit(predictor: Predictor, *asked: object) -> "Future[Predictions]":
    """As `predictor.predict`, with all its arguments in order, but without waiting."""
    return scheduler_of(predictor).submit(question_of(*asked))
