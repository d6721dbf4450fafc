"""The training loop, which knows nothing of any one task or model."""

import copy
import math
from collections import defaultdict

import torch

from khop._base.group import Channel
from khop._loader import Batch, Loader
from khop._training.averaging import Average
from khop._training.gradients import GradientSum
from khop._training.scores import Outcome, merit
from khop._training.settings import RESIDUAL, Settings
from khop._training.task import Task, at_epoch
from khop._training.together import Epoch, History, SavedProgress, Tensors
from khop.nn import Adam

_STEPS_A_READING = 32  # how soon a loss that is not finite ends the run


class DivergedError(ValueError):
    """The loss is no longer finite."""


class Watcher:
    """Hears how a run is going, and by default says nothing."""

    def stage(self, is_refit: bool, epochs: int, scores: list[str]) -> None:
        """Comes before `start`, with the most epochs and the names of the main scores."""

    def start(self, placement: str, epochs_done: int) -> None: ...

    def step(self, epoch: int, done: int, steps: int) -> None: ...

    def epoch(self, summary: Epoch) -> None: ...


class Training:
    def __init__(self, model: torch.nn.Module, task: Task, settings: Settings, channel: Channel):
        self.model, self.task, self.settings, self.channel = model, task, settings, channel
        self.optimizer = Adam(model.parameters(), lr=settings.lr)
        self._gradients = GradientSum(model, channel)
        self.average = Average(model, settings.model in RESIDUAL)
        self.history = History([], 0, {})
        self.best_weights: Tensors = {}

    def run(self, watcher: Watcher, progress: SavedProgress | None) -> History:
        """Leaves the model at its best epoch by validation, or at its last if there is none."""
        if progress and (saved := progress.load()):
            self._restore(*saved)
        history, loader = self.history, self.task.loader("train")
        watcher.start(loader.placement, len(history.epochs))
        for epoch in range(len(history.epochs) + 1, self.settings.epochs + 1):
            if self.task.sizes["validation"] and epoch > self._last_gain() + self.settings.patience:
                break
            row: Epoch = {"epoch": epoch, "loss": self._epoch(loader, epoch, watcher)}
            with self.average.applied():
                scores = {self.task.metric: None}
                if self.task.sizes["validation"]:
                    with history.timing("evaluation"):
                        scores = self.score("validation").scores  # type: ignore[assignment]
                history.epochs.append(row | {f"validation_{n}": v for n, v in scores.items()})
                if self._is_best():
                    history.best_epoch = epoch
                    self.best_weights = copy.deepcopy(self.model.state_dict())
            if progress:
                progress.save(history, self._tensors())
            watcher.epoch(history.epochs[-1])
        self.model.load_state_dict(self.best_weights)
        return history

    def _merit(self, row: Epoch) -> tuple[float, ...]:
        """Of two epochs with one score, as on easy data, the surer one is better."""
        names = self.task.guide, "log_loss"
        return tuple(merit(name, row.get(f"validation_{name}")) for name in names)

    def _is_best(self) -> bool:
        *earlier, latest = self.history.epochs
        if not (earlier and self.task.sizes["validation"]):
            return True
        return self._merit(latest) > self._merit(earlier[self.history.best_epoch - 1])

    def _last_gain(self) -> int:
        """The first epoch with the best score."""
        scores = [self._merit(row)[0] for row in self.history.epochs]
        return scores.index(max(scores)) + 1 if scores else 0

    def score(self, part: str) -> Outcome:
        self.model.eval()
        with torch.no_grad():
            return self.task.score(self.model, part)

    def _epoch(self, loader: Loader, epoch: int, watcher: Watcher) -> float:
        # Nothing random carries over from the epoch before, so a resumed run is the same run.
        torch.manual_seed(hash((self.settings.seed, epoch, self.channel.rank)))
        self.model.train()
        total, examples, batches = 0.0, 0, at_epoch(loader, epoch - 1)
        losses: list[torch.Tensor] = []
        for step in range(1, len(loader) + 1):
            with self.history.timing("loading"):
                batch = next(batches)
            loss, count = self._step(batch)
            self.average.update((epoch - 1) * len(loader) + step)
            losses.append(loss)
            examples += count
            if step % _STEPS_A_READING == 0 or step == len(loader):
                total += self._read(losses)
                losses.clear()
            watcher.step(epoch, step, len(loader))
        return total / examples

    def _step(self, batch: Batch) -> tuple[torch.Tensor, int]:
        """Returns this rank's summed loss, unread, and the number of all ranks' examples."""
        with self.history.timing("forward"):
            loss, own = self.task.loss(self.model, batch)
            count = int(self.channel.sum(torch.tensor(own), "the other ranks' batches"))
        with self.history.timing("backward"):
            self.optimizer.zero_grad()
            self._gradients.backward(loss / count)
        with self.history.timing("optimizer"):
            self.optimizer.step()
        return loss.detach(), count

    def _read(self, losses: list[torch.Tensor]) -> float:
        """Their sum over all ranks. On a GPU, this waits for the steps."""
        own = torch.stack(losses).cpu().double().sum()
        if not math.isfinite(total := float(self.channel.sum(own, "the other ranks' losses"))):
            raise DivergedError(f"the loss became {total}; lower `lr`, or scale the features down")
        return total

    def _tensors(self) -> Tensors:
        moments = self.optimizer.state_dict()["state"]
        groups = {"model": self.model.state_dict(), "best": self.best_weights, **moments}
        groups["mean"] = dict(enumerate(self.average.means))
        return {f"{g}/{name}": part for g, group in groups.items() for name, part in group.items()}

    def _restore(self, history: History, tensors: Tensors) -> None:
        groups: dict[str, Tensors] = defaultdict(dict)
        for key, value in tensors.items():
            group, name = key.split("/", 1)
            groups[group][name] = value
        self.model.load_state_dict(groups.pop("model"))
        self.history, self.best_weights = history, groups.pop("best")
        for index, mean in groups.pop("mean", {}).items():
            self.average.means[int(index)].copy_(mean)
        moments = {int(index): state for index, state in groups.items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
