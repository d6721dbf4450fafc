"""The kinds of label, each with its loss, its scores and its predictions.

Scores and predictions are made from a model's `summary`, which is narrow however many classes there
are. A checkpoint stores the fields.
"""

from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt
import torch
import torch.nn.functional as F
from msgspec import Struct

from khop._base.records import Finite
from khop._training.scores import Confusion, Curve, Outcome, macro_f1, separation, thinned

Predictions = dict[str, npt.NDArray[Any]]

MOST_LISTED_CLASSES = 256  # beyond it, a summary has only the likeliest class
_MOST_DRAWN_CLASSES = 30
_RARE_SHARE = 0.05  # of the smaller of two classes
_LOPSIDED = 10  # times as many examples in the largest class as in the smallest
_LEAST_CHANCE = 1e-7
_ROBUST_FROM = 0.2  # deviations, from which on a robust loss grows with the error, not its square


def finite(out: torch.Tensor) -> torch.Tensor:
    """A NaN would otherwise pass as the first class, or as the best link."""
    if not out.isfinite().all():
        raise ValueError(
            "the model gives NaN or infinite values; look for such values in the features, scale "
            "the features down, or train with a lower `lr`"
        )
    return out


def _chance_columns(names: list[str], chances: torch.Tensor) -> Predictions:
    rows = chances.t().contiguous().numpy()
    return {f"probability_{name}": row for name, row in zip(names, rows, strict=True)}


class Classes(Struct):
    classes: list[str]
    positive: int = 1  # of two classes, the one that precision and recall are about: the rarer
    metric: ClassVar[str] = "accuracy"
    trivial_rule: ClassVar[str] = "majority"

    def __post_init__(self) -> None:
        if self.positive not in (0, 1):
            raise ValueError(f"positive is {self.positive}, but must be 0 or 1")

    @property
    def width(self) -> int:
        return len(self.classes)

    def loss(self, out: torch.Tensor, y: torch.Tensor, robust: bool) -> torch.Tensor:
        return F.cross_entropy(out, y.long(), reduction="sum")

    def summary(self, out: torch.Tensor) -> torch.Tensor:
        """The likeliest class, its chance, and unless there are too many, each class's chance."""
        chances = finite(out).float().softmax(dim=1)
        best, listed = chances.max(dim=1, keepdim=True), self.width <= MOST_LISTED_CLASSES
        return torch.cat([best.indices.float(), best.values, *[chances] * listed], dim=1)

    def guide(self, y: torch.Tensor) -> str:
        """The score that suits these training labels best, and so chooses the epoch."""
        counts = y.bincount(minlength=self.width)
        if self.width == 2:
            return "average_precision" if counts.min() < _RARE_SHARE * len(y) else "roc_auc"
        return "macro_f1" if counts.max() > _LOPSIDED * counts[counts > 0].min() else "accuracy"

    def score(self, summary: torch.Tensor, y: torch.Tensor) -> Outcome:
        said, chances = summary[:, 0].long(), summary[:, 2:]
        found = Outcome({"accuracy": float((said == y).double().mean())})
        if self.width == 2:
            apart = separation(chances[:, self.positive], y == self.positive)
            found = Outcome(found.scores | apart.scores, apart.picture)
        found.scores["macro_f1"] = macro_f1(said, y, self.width)
        if chances.numel():
            own = chances.gather(1, y[:, None]).double().clamp(min=_LEAST_CHANCE)
            found.scores["log_loss"] = float(-own.log().mean())
        if found.picture or self.width > _MOST_DRAWN_CLASSES:
            return found
        counts = (y * self.width + said).bincount(minlength=self.width**2).view(self.width, -1)
        return Outcome(found.scores, Confusion(self.classes, counts.tolist()))

    def predictions(self, out: torch.Tensor) -> Predictions:
        names = np.array(self.classes, dtype=object)[out[:, 0].long().numpy()]
        listed = _chance_columns(self.classes, out[:, 2:]) if out.shape[1] > 2 else {}
        return {"prediction": names, "probability": out[:, 1].contiguous().numpy(), **listed}

    def as_numbers(self, y: torch.Tensor) -> torch.Tensor:
        """Labels as `width` numbers each that can be averaged. A missing label is zeros."""
        return (y[:, None] == torch.arange(self.width, device=y.device)).float()

    def mean_numbers(self, y: torch.Tensor) -> torch.Tensor:
        return y.bincount(minlength=self.width) / len(y)

    def from_numbers(self, means: torch.Tensor) -> torch.Tensor:
        """What a model would output in order to predict these means of `as_numbers`."""
        return means.clamp(min=_LEAST_CHANCE).log()

    def evidence(self, out: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        """The score of one output in each row: its logit, less the mean of the others'."""
        own = out.gather(1, chosen[:, None])[:, 0]
        return own - (out.sum(1) - own) / max(self.width - 1, 1)


class Tags(Classes):
    """Any number of classes for each example. NaN marks a class of which nothing is known."""

    metric: ClassVar[str] = "f1"

    def loss(self, out: torch.Tensor, y: torch.Tensor, robust: bool) -> torch.Tensor:
        known = y.nan_to_num().to(out.dtype)
        losses = F.binary_cross_entropy_with_logits(out, known, reduction="none")
        return (losses * ~y.isnan()).sum() / self.width

    def summary(self, out: torch.Tensor) -> torch.Tensor:
        return finite(out)

    def guide(self, y: torch.Tensor) -> str:
        return self.metric

    def score(self, summary: torch.Tensor, y: torch.Tensor) -> Outcome:
        known = ~y.isnan()
        said, true = (summary > 0) & known, y == 1
        hits, totals = 2 * (said & true).sum(0).double(), said.sum(0) + true.sum(0)
        f1, macro = (hits.sum() / totals.sum(), (hits / totals)[totals > 0].mean())
        apart = separation(summary[known], true[known])
        loss = self.loss(summary.double(), y, False) * self.width / known.sum()
        scores = {"f1": f1.nan_to_num(1), "macro_f1": macro.nan_to_num(1), "log_loss": loss}
        return Outcome({n: float(v) for n, v in scores.items()} | apart.scores, apart.picture)

    def predictions(self, out: torch.Tensor) -> Predictions:
        return _chance_columns(self.classes, out.sigmoid())

    def as_numbers(self, y: torch.Tensor) -> torch.Tensor:
        return y.nan_to_num().float()

    def mean_numbers(self, y: torch.Tensor) -> torch.Tensor:
        return y.float().nanmean(dim=0).nan_to_num()

    def from_numbers(self, means: torch.Tensor) -> torch.Tensor:
        return means.logit(_LEAST_CHANCE)

    def evidence(self, out: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        return out.gather(1, chosen[:, None])[:, 0]


class Number(Struct):
    """The model learns the standardised label. R2 is 0 for the part's mean and 1 at best."""

    mean: Finite
    deviation: Finite
    metric: ClassVar[str] = "r2"
    trivial_rule: ClassVar[str] = "mean"
    width: ClassVar[int] = 1

    def in_units(self, out: torch.Tensor) -> torch.Tensor:
        return out.double() * self.deviation + self.mean

    def loss(self, out: torch.Tensor, y: torch.Tensor, robust: bool) -> torch.Tensor:
        y = self.as_numbers(y).to(out.dtype)
        if robust:
            return F.smooth_l1_loss(out, y, reduction="sum", beta=_ROBUST_FROM)
        return F.mse_loss(out, y, reduction="sum")

    def summary(self, out: torch.Tensor) -> torch.Tensor:
        return finite(out)

    def guide(self, y: torch.Tensor) -> str:
        return "mae"

    def score(self, summary: torch.Tensor, y: torch.Tensor) -> Outcome:
        said, true = self.in_units(summary[:, 0]), y.double()
        errors = (said - true) / self.deviation
        spread = float((true / self.deviation).var(correction=0))
        squares, mae = float(errors.square().mean()), float((said - true).abs().mean())
        r2 = 1 - squares / spread if spread > 1e-12 else -squares
        points = Curve("Predictions", "label", "prediction", thinned(true), thinned(said), False)
        return Outcome({"r2": r2, "mae": mae}, points)

    def predictions(self, out: torch.Tensor) -> Predictions:
        return {"prediction": self.in_units(out[:, 0]).numpy()}

    def as_numbers(self, y: torch.Tensor) -> torch.Tensor:
        return ((y.double() - self.mean) / self.deviation).nan_to_num().float()[:, None]

    def mean_numbers(self, y: torch.Tensor) -> torch.Tensor:
        return self.as_numbers(y).mean(dim=0)

    def from_numbers(self, means: torch.Tensor) -> torch.Tensor:
        return means

    def evidence(self, out: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        return out[:, 0] * self.deviation


Objective = Classes | Number
