"""The training loop, which knows nothing of any one task or model."""

import copy
import math
from collections import defaultdict

import torch

from khop._base.group import Channel
from khop._loader import Batch, Loader
from khop._training.settings import Settings
from khop._training.task import Task, at_epoch
from khop._training.together import Epoch, History, SavedProgress, Tensors, sum_gradients
from khop.nn import Adam


class Watcher:
    """Hears how a run is going, and by default says nothing."""

    def start(self, placement: str, epochs_done: int) -> None: ...

    def step(self, epoch: int, done: int, steps: int) -> None: ...

    def epoch(self, summary: Epoch) -> None: ...


class Training:
    def __init__(self, model: torch.nn.Module, task: Task, settings: Settings, channel: Channel):
        self.model, self.task, self.settings, self.channel = model, task, settings, channel
        self.optimizer = Adam(model.parameters(), lr=settings.lr)
        self.history = History([], 0, {})
        self.best_weights: Tensors = {}

    def run(self, watcher: Watcher, progress: SavedProgress | None) -> History:
        """Leaves the model at its best epoch by validation, or at its last if there is none."""
        if progress and (saved := progress.load()):
            self._restore(*saved)
        history, loader = self.history, self.task.loader("train")
        name = f"validation_{self.task.metric}"
        watcher.start(loader.placement, len(history.epochs))
        for epoch in range(len(history.epochs) + 1, self.settings.epochs + 1):
            if epoch > history.best_epoch + self.settings.patience:
                break
            loss = self._epoch(loader, epoch, watcher)
            score = self.score("validation") if self.task.sizes["validation"] else None
            if score is None or (best := history.best(name)) is None or score > best:
                history.best_epoch = epoch
                self.best_weights = copy.deepcopy(self.model.state_dict())
            history.epochs.append({"epoch": epoch, "loss": loss, name: score})
            if progress:
                progress.save(history, self._tensors())
            watcher.epoch(history.epochs[-1])
        self.model.load_state_dict(self.best_weights)
        return history

    def score(self, part: str) -> float:
        self.model.eval()
        with self.history.timing("evaluation"), torch.no_grad():
            return self.task.score(self.model, part)

    def _epoch(self, loader: Loader, epoch: int, watcher: Watcher) -> float:
        # Nothing random carries over from the epoch before, so a resumed run is the same run.
        torch.manual_seed(hash((self.settings.seed, epoch, self.channel.rank)))
        self.model.train()
        total, examples, batches = 0.0, 0.0, at_epoch(loader, epoch - 1)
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
            raise ValueError(f"the loss became {total}; lower `lr`, or scale the features down")
        with self.history.timing("backward"):
            self.optimizer.zero_grad()
            (loss / count).backward()
            sum_gradients(self.model, self.channel)
        with self.history.timing("optimizer"):
            self.optimizer.step()
        return total, count

    def _tensors(self) -> Tensors:
        moments = self.optimizer.state_dict()["state"]
        groups = {"model": self.model.state_dict(), "best": self.best_weights, **moments}
        return {f"{g}/{name}": part for g, group in groups.items() for name, part in group.items()}

    def _restore(self, history: History, tensors: Tensors) -> None:
        groups: dict[str, Tensors] = defaultdict(dict)
        for key, value in tensors.items():
            group, name = key.split("/", 1)
            groups[group][name] = value
        self.model.load_state_dict(groups.pop("model"))
        self.history, self.best_weights = history, groups.pop("best")
        moments = {int(index): state for index, state in groups.items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
