"""The training loop, which knows nothing of any one task or model."""

import contextlib
import copy
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from khop._loader.batch import Batch
from khop._training.settings import Settings
from khop._training.task import Task
from khop.nn import Adam


class Watcher(Protocol):
    def start(self, placement: str) -> None: ...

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


def train(model: torch.nn.Module, task: Task, settings: Settings, watcher: Watcher) -> History:
    """Leaves the model at its best epoch by validation, or at its last if there is none."""
    history, loader = History(), task.loader()
    watcher.start(loader.placement)
    optimizer = Adam(model.parameters(), lr=settings.lr)
    best_score, best_weights = -math.inf, {}
    for epoch in range(1, settings.epochs + 1):
        model.train()
        total, batches = 0.0, iter(loader)
        for step in range(len(loader)):
            with history.timing("loading"):
                batch = next(batches)
            total += _step(model, task, optimizer, batch, history)
            watcher.step(epoch, step + 1, len(loader))
        score = evaluate(model, task, "validation", history)
        history.epochs.append(
            {
                "epoch": epoch,
                "loss": total / task.sizes["train"],
                f"validation_{task.metric}": score,
            }
        )
        watcher.epoch(history.epochs[-1])
        if score is None or score > best_score:
            best_score = best_score if score is None else score
            history.best_epoch, best_weights = epoch, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_weights)
    return history


def _step(
    model: torch.nn.Module,
    task: Task,
    optimizer: torch.optim.Optimizer,
    batch: Batch,
    history: History,
) -> float:
    """Returns the loss, summed over the batch."""
    with history.timing("forward"):
        loss, count = task.loss(model(batch), batch)
    if not math.isfinite(loss.item()):
        raise ValueError(f"the loss became {loss.item()}; lower --lr, or scale the features down")
    with history.timing("backward"):
        optimizer.zero_grad()
        (loss / count).backward()
    with history.timing("optimizer"):
        optimizer.step()
    return loss.item()


def evaluate(model: torch.nn.Module, task: Task, part: str, history: History) -> float | None:
    if not task.sizes[part]:
        return None
    model.eval()
    with history.timing("evaluation"), torch.no_grad():
        return task.score(model, part)
