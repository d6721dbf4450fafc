"""The kinds of node label, each with its loss, its score and its predictions.

Scores and predictions are made from a model's `summary`, which is narrow however many classes there
are. A score comes from a tally that sums over batches and ranks. A checkpoint stores the fields.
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


def finite(out: torch.Tensor) -> torch.Tensor:
    """A NaN would otherwise pass as the first class, or as the best link."""
    if not out.isfinite().all():
        raise ValueError(
            "the model gives NaN or infinite values; look for such values in the features, scale "
            "the features down, or train with a lower `lr`"
        )
    return out


class Classes(Struct):
    classes: list[str]
    metric: ClassVar[str] = "accuracy"

    @property
    def width(self) -> int:
        return len(self.classes)

    def loss(self, out: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(out, y.long(), reduction="sum")

    def summary(self, out: torch.Tensor) -> torch.Tensor:
        """The likeliest class, and its chance."""
        best = finite(out).softmax(dim=1).max(dim=1)
        return torch.stack([best.indices.double(), best.values.double()], dim=1)

    def tally(self, out: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.tensor([int((out[:, 0] == y).sum()), len(y)], dtype=torch.float64)

    def score(self, tally: list[float]) -> float:
        return tally[0] / tally[1]

    def predictions(self, out: torch.Tensor) -> Predictions:
        names = np.array(self.classes, dtype=object)[out[:, 0].long().numpy()]
        return {"prediction": names, "probability": out[:, 1].float().numpy()}


class Tags(Classes):
    """Any number of classes for each node, scored by micro-averaged F1."""

    metric: ClassVar[str] = "f1"

    def loss(self, out: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        known = y.nan_to_num().to(out.dtype)
        losses = F.binary_cross_entropy_with_logits(out, known, reduction="none")
        return (losses * ~y.isnan()).sum() / self.width

    def summary(self, out: torch.Tensor) -> torch.Tensor:
        return finite(out)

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

    def summary(self, out: torch.Tensor) -> torch.Tensor:
        return finite(out)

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
