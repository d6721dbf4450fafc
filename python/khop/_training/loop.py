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

_STEPS_A_READING = 32  # how soon a loss that is not finite ends the run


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
        total, examples, batches = 0.0, 0, at_epoch(loader, epoch - 1)
        losses: list[torch.Tensor] = []
        for step in range(1, len(loader) + 1):
            with self.history.timing("loading"):
                batch = next(batches)
            loss, count = self._step(batch)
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
            (loss / count).backward()
            sum_gradients(self.model, self.channel)
        with self.history.timing("optimizer"):
            self.optimizer.step()
        return loss.detach(), count

    def _read(self, losses: list[torch.Tensor]) -> float:
        """Their sum over all ranks. On a GPU, this waits for the steps."""
        own = torch.stack(losses).cpu().double().sum()
        if not math.isfinite(total := float(self.channel.sum(own, "the other ranks' losses"))):
            raise ValueError(f"the loss became {total}; lower `lr`, or scale the features down")
        return total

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
