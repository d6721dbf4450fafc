"""The training loop, which knows nothing of any one task or model."""

import contextlib
import copy
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from khop._base.group import Channel
from khop._loader import Batch, Loader
from khop._training.settings import Settings
from khop._training.task import Task, at_epoch
from khop._training.together import SavedProgress, Tensors, sum_gradients
from khop.nn import Adam


class Watcher:
    """Hears how a run is going, and by default says nothing."""

    def start(self, placement: str, epochs_done: int) -> None: ...

    def step(self, epoch: int, done: int, steps: int) -> None: ...

    def epoch(self, summary: dict[str, Any]) -> None: ...


@dataclass
class History:
    epochs: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - start


class Training:
    def __init__(self, model: torch.nn.Module, task: Task, settings: Settings, channel: Channel):
        self.model, self.task, self.settings, self.channel = model, task, settings, channel
        self.optimizer = Adam(model.parameters(), lr=settings.lr)
        self.history = History()
        self.best_weights: Tensors = {}

    def run(self, watcher: Watcher, progress: SavedProgress | None) -> History:
        """Leaves the model at its best epoch by validation, or at its last if there is none."""
        history, loader, name = (
            self.history,
            self.task.loader("train"),
            f"validation_{self.task.metric}",
        )
        if progress and (saved := progress.load()):
            self._restore(*saved)
        watcher.start(loader.placement, len(history.epochs))
        for epoch in range(len(history.epochs) + 1, self.settings.epochs + 1):
            if epoch > history.best_epoch + self.settings.patience:
                break
            loss = self._epoch(loader, epoch, watcher)
            score = evaluate(self.model, self.task, "validation", history)
            history.epochs.append({"epoch": epoch, "loss": loss, name: score})
            if epoch == 1 or score is None or score > history.epochs[history.best_epoch - 1][name]:
                history.best_epoch, self.best_weights = (
                    epoch,
                    copy.deepcopy(self.model.state_dict()),
                )
            if progress:
                progress.save(vars(history), self._tensors())
            watcher.epoch(history.epochs[-1])
        self.model.load_state_dict(self.best_weights)
        return history

    def _epoch(self, loader: Loader, epoch: int, watcher: Watcher) -> float:
        # Nothing random carries over from the epoch before, so a resumed run is the same run.
        at_epoch(loader, epoch - 1)
        torch.manual_seed(hash((self.settings.seed, epoch, self.channel.rank)))
        self.model.train()
        total, examples, batches = 0.0, 0.0, iter(loader)
        for step in range(len(loader)):
            with self.history.timing("loading"):
                batch = next(batches)
            loss, count = self._step(batch)
            total, examples = total + loss, examples + count
            watcher.step(epoch, step + 1, len(loader))
        return total / examples

    def _step(self, batch: Batch) -> tuple[float, float]:
        """Returns the loss summed over all ranks' examples, and their number."""
        with self.history.timing("forward"):
            loss, own = self.task.loss(self.model, batch)
            sums = torch.tensor([loss.item(), own], dtype=torch.float64)
            total, count = self.channel.sum(sums, "the other ranks' losses").tolist()
        if not math.isfinite(total):
            raise ValueError(f"the loss became {total}; lower --lr, or scale the features down")
        with self.history.timing("backward"):
            self.optimizer.zero_grad()
            (loss / count).backward()
            sum_gradients(self.model, self.channel)
        with self.history.timing("optimizer"):
            self.optimizer.step()
        return total, count

    def _tensors(self) -> Tensors:
        groups = {"model": self.model.state_dict(), "best": self.best_weights}
        groups |= {
            str(index): state for index, state in self.optimizer.state_dict()["state"].items()
        }
        return {
            f"{g}/{name}": value for g, group in groups.items() for name, value in group.items()
        }

    def _restore(self, facts: dict[str, Any], tensors: Tensors) -> None:
        groups: dict[str, Tensors] = defaultdict(dict)
        for key, value in tensors.items():
            group, name = key.split("/", 1)
            groups[group][name] = value
        self.model.load_state_dict(groups.pop("model"))
        self.best_weights = groups.pop("best")
        moments = {int(index): state for index, state in groups.items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        self.history.epochs, self.history.best_epoch = facts["epochs"], facts["best_epoch"]
        self.history.seconds.update(facts["seconds"])


def evaluate(model: torch.nn.Module, task: Task, part: str, history: History) -> float | None:
    if not task.sizes[part]:
        return None
    model.eval()
    with history.timing("evaluation"), torch.no_grad():
        return task.score(model, part)
