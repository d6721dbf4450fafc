"""The kinds of node label, each with its loss, its score and its predictions.

A score is made from a tally that sums over batches and ranks. A checkpoint stores the fields.
"""

from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt
import torch
import torch.nn.functional as F
from msgspec import Struct

from khop._base.records import Count, Finite
from khop._graph import RelationKey

Predictions = dict[str, npt.NDArray[Any]]


class Classes(Struct):
    classes: list[str]
    metric: ClassVar[str] = "accuracy"

    @property
    def width(self) -> int:
        return len(self.classes)

    def loss(self, out: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(out, y.long(), reduction="sum")

    def tally(self, out: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.tensor([int((out.argmax(dim=1) == y).sum()), len(y)], dtype=torch.float64)

    def score(self, tally: list[float]) -> float:
        return tally[0] / tally[1]

    def predictions(self, out: torch.Tensor) -> Predictions:
        best, names = out.softmax(dim=1).max(dim=1), np.array(self.classes, dtype=object)
        return {"prediction": names[best.indices.numpy()], "probability": best.values.numpy()}


class Tags(Classes):
    """Any number of classes for each node, scored by micro-averaged F1."""

    metric: ClassVar[str] = "f1"

    def loss(self, out: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        known = y.nan_to_num().to(out.dtype)
        losses = F.binary_cross_entropy_with_logits(out, known, reduction="none")
        return (losses * ~y.isnan()).sum() / self.width

    def tally(self, out: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        said, true = (out > 0) & ~y.isnan(), y == 1
        return torch.stack([2 * (said & true).sum(), said.sum() + true.sum()]).cpu().double()

    def score(self, tally: list[float]) -> float:
        return tally[0] / tally[1] if tally[1] else 1.0

    def predictions(self, out: torch.Tensor) -> Predictions:
        chances = out.sigmoid().t().contiguous().numpy()
        return {f"probability_{name}": row for name, row in zip(self.classes, chances, strict=True)}


class Number(Struct):
    """The model learns the standardised label. R2 is 0 for the part's mean and 1 at best."""

    mean: Finite
    deviation: Finite
    metric: ClassVar[str] = "r2"
    width: ClassVar[int] = 1

    def _standard(self, y: torch.Tensor) -> torch.Tensor:
        return (y.double() - self.mean) / self.deviation

    def loss(self, out: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return F.mse_loss(out[:, 0], self._standard(y).to(out.dtype), reduction="sum")

    def tally(self, out: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        y = self._standard(y)
        return torch.stack([(out[:, 0] - y).square(), y.square(), y, y**0]).sum(dim=1).cpu()

    def score(self, tally: list[float]) -> float:
        errors, squares, total, count = tally
        spread = squares - total**2 / count
        return 1 - errors / spread if spread > 1e-12 else -errors / count

    def predictions(self, out: torch.Tensor) -> Predictions:
        return {"prediction": (out[:, 0].double() * self.deviation + self.mean).numpy()}


class _Goal(Struct, tag_field="kind"):
    """What a checkpoint must keep of a task in order to predict."""

    timed: bool
    out_channels: Count


class LinkGoal(_Goal, tag="links"):
    relation: RelationKey


class ClassGoal(_Goal, tag="class"):
    node_type: str
    objective: Classes


class TagGoal(ClassGoal, tag="multi-label"):
    objective: Tags


class NumberGoal(_Goal, tag="number"):
    node_type: str
    objective: Number


NodeGoal = ClassGoal | TagGoal | NumberGoal
Goal = NodeGoal | LinkGoal


def node_goal(
    node_type: str, timed: bool, y: torch.Tensor, train: torch.Tensor, names: list[str]
) -> NodeGoal:
    if y.dim() == 2:
        tags = Tags(names or list(map(str, range(y.shape[1]))))
        return TagGoal(timed, tags.width, node_type, tags)
    if y.is_floating_point():
        known = y[train].double()
        number = Number(float(known.mean()), float(known.std(correction=0)) or 1.0)
        return NumberGoal(timed, number.width, node_type, number)
    classes = Classes(names or list(map(str, range(int(y.max()) + 1))))
    return ClassGoal(timed, classes.width, node_type, classes)
