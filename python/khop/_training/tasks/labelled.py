"""What tasks with labels share, whether the labels are on nodes or on edges."""

from typing import Any

import torch
from msgspec.structs import replace

from khop._base.arguments import shown
from khop._base.devices import moved
from khop._base.group import Channel
from khop._data import Contents
from khop._loader import Batch, Loader, step_of
from khop._training.goals import LabelGoal, RankingGoal
from khop._training.labels import Labels
from khop._training.models.inputs import Inputs, describe_inputs
from khop._training.scores import Outcome, Scores
from khop._training.settings import RESIDUAL
from khop._training.task import Setup, at_epoch, span_of


class LabelTask:
    """An example is a row of `y`. A subclass loads examples, and runs the model on them.

    Attributes:
        y: The labels, as the goal numbers them.
        parts: The examples of each part.
        times: Each example's time, of which it sees only what came strictly before; or None.
    """

    data: Contents

    def __init__(self, setup: Setup, channel: Channel, times: torch.Tensor | None) -> None:
        self.setup, self.channel, self.times = setup, channel, times
        self._loaders: dict[str, Loader] = {}
        self._labels: dict[torch.device, torch.Tensor] = {}  # of the training part

    def _settle(
        self, labels: Labels, y: torch.Tensor, parts: dict[str, torch.Tensor], **about: Any
    ) -> None:
        """`about` has the goal's fields that say where the labels are, such as `node_type`."""
        earlier, timed = self.setup.earlier, self.times is not None
        if earlier is None:
            goal = labels.goal(about["node_type"], timed, y, parts["train"])
            span = 1 if self.times is None else span_of(self.times[parts["train"]])
            self.goal: LabelGoal = replace(goal, span=span, **about)
        else:
            wanted = {**about, "timed": timed}
            if isinstance(earlier, RankingGoal) or replace(earlier, **wanted) != earlier:
                raise ValueError("the earlier run learned other labels, or split them another way")
            self.goal, (y, unknown) = earlier, labels.in_terms_of(earlier.objective, y)
            if unknown:
                raise ValueError(f"the earlier run has no output for the classes {shown(unknown)}")
        objective, validation = self.goal.objective, y[parts["validation"]]
        self.metric, self.guide = objective.metric, objective.guide(y[parts["train"]])
        if y.dim() == 1 and len(validation.unique()) < 2 and self.guide != "mae":
            self.guide = self.metric
        if self.setup.merged:
            both = torch.cat([parts["train"], parts["validation"]])
            parts = {**parts, "train": both, "validation": both[:0]}
        self.y, self.parts = y, parts
        self.sizes = {part: len(examples) for part, examples in parts.items()}

    def _loader(self, part: str) -> Loader:
        raise NotImplementedError

    def _outputs(self, model: Any, batch: Batch, part: str) -> torch.Tensor:
        """A row for each of the batch's examples, and perhaps more after those."""
        raise NotImplementedError

    def _places(self, batch: Batch) -> torch.Tensor:
        """Where the batch's examples stand in their part."""
        raise NotImplementedError

    def inputs(self) -> Inputs:
        return describe_inputs(self.data, self.setup.settings)

    def loader(self, part: str) -> Loader:
        if part not in self._loaders:
            self._loaders[part] = self._loader(part)
        return self._loaders[part]

    def _run(self, model: Any, batch: Batch, part: str) -> tuple[torch.Tensor, torch.Tensor]:
        """Outputs and their places; none for a batch that is only padding."""
        places = self._places(batch)[: 0 if step_of(batch).padding else None]
        return self._outputs(model, batch, part)[: len(places)], places

    def loss(self, model: Any, batch: Batch) -> tuple[torch.Tensor, int]:
        out, places = self._run(model, batch, "train")
        if out.device not in self._labels:
            self._labels[out.device] = moved(self.y[self.parts["train"]], out.device)
        y = self._labels[out.device][moved(places, out.device)]
        return self.goal.objective.loss(out, y, self.setup.settings.model in RESIDUAL), len(y)

    def _summaries(self, model: Any, part: str) -> torch.Tensor:
        """Of all the part's examples, in order, on every rank."""
        runs = (self._run(model, batch, part) for batch in at_epoch(self.loader(part), 0))
        found = [(self.goal.objective.summary(out).cpu(), places.cpu()) for out, places in runs]
        rows, places = (
            self.channel.from_all(torch.cat(own), "the other ranks' scores")
            for own in zip(*found, strict=True)
        )
        return rows[places.argsort()]

    def score(self, model: Any, part: str) -> Outcome:
        return self.goal.objective.score(self._summaries(model, part), self.y[self.parts[part]])

    def score_of_means(self, means: torch.Tensor, part: str = "test") -> Scores:
        """The scores of a rule that gives each of the part's examples, or all, a mean of labels."""
        objective, y = self.goal.objective, self.y[self.parts[part]]
        summary = objective.summary(objective.from_numbers(means.float()))
        return objective.score(summary.expand(len(y), -1), y).scores

    def prior(self) -> torch.Tensor:
        """The mean training label, as one row."""
        return self.goal.objective.mean_numbers(self.y[self.parts["train"]])[None]

    def baselines(self) -> dict[str, Scores]:
        return {self.goal.objective.trivial_rule: self.score_of_means(self.prior())}
