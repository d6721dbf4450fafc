"""Scores of predictions against the truth, and the data of the picture that shows them."""

from typing import NamedTuple

import torch

Scores = dict[str, float | None]  # None where a part cannot give a score, as with a single class
LOWER_IS_BETTER = ("mae", "log_loss")
_MOST_POINTS = 500  # of a picture


class Curve(NamedTuple):
    title: str
    x_name: str
    y_name: str
    x: list[float]
    y: list[float]
    is_line: bool = True


class Confusion(NamedTuple):
    classes: list[str]
    counts: list[list[int]]  # by true class, and then by predicted class


class Outcome(NamedTuple):
    scores: Scores
    picture: Curve | Confusion | None = None


def spelled(name: str) -> str:
    """A score's or a baseline's name as it stands in a sentence."""
    short = ("roc", "auc", "mae", "mrr", "f1", "r2", "mlp")
    words = (word.upper() if word in short else word for word in name.split("_"))
    return " ".join(words).replace("lightgbm", "LightGBM").replace("ndcg", "NDCG")


def merit(name: str, score: float | None) -> float:
    """A number of which more is better, whichever way the score runs."""
    return -torch.inf if score is None else -score if name in LOWER_IS_BETTER else score


def thinned(values: torch.Tensor) -> list[float]:
    """Evenly spaced entries, with the first and the last."""
    places = torch.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS), dtype=torch.float64)
    kept: list[float] = values[places.long()].tolist()
    return kept


def separation(scores: torch.Tensor, positive: torch.Tensor, auc: str = "roc_auc") -> Outcome:
    """How well scores set positives apart: the area under the ROC curve, and average precision.

    Equal scores share one threshold, so a tie counts half in the area.
    """
    if positive.all() or not positive.any():
        return Outcome({auc: None, "average_precision": None})
    ordered, order = scores.sort(descending=True)
    taken = ordered.unique_consecutive(return_counts=True)[1].cumsum(0)
    hits = positive[order].cumsum(0)[taken - 1].double()
    recall, precision, alarms = hits / hits[-1], hits / taken, taken - hits
    start = hits.new_zeros(1)
    area = torch.trapezoid(torch.cat([start, recall]), torch.cat([start, alarms / alarms[-1]]))
    average = (recall.diff(prepend=start) * precision).sum()
    points = thinned(recall), thinned(precision)
    curve = Curve("Precision and recall", "recall", "precision", *points)
    return Outcome({auc: float(area), "average_precision": float(average)}, curve)


def macro_f1(said: torch.Tensor, true: torch.Tensor, classes: int) -> float:
    """The mean over the classes that occur, or are predicted."""
    hits = true[said == true].bincount(minlength=classes).double()
    totals = said.bincount(minlength=classes) + true.bincount(minlength=classes)
    return float((2 * hits / totals)[totals > 0].mean())
