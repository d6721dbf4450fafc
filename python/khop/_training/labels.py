"""What a dataset's column "y" means, and the one form that the objectives take it in."""

from typing import NamedTuple

import torch

from khop._base.rows import is_sparse
from khop._training.goals import ClassGoal, LabelGoal, NumberGoal, TagGoal
from khop._training.notes import note, warn
from khop._training.objectives import Classes, Number, Objective, Tags

MOST_CLASSES = 1_000_000


class Labels(NamedTuple):
    """Reads rows of "y" as a vector of classes or numbers, or as a matrix of 0 to 1 and NaN."""

    names: list[str]  # of the classes, if the importer knew them
    signs: bool  # whether the classes are -1 and 1

    @staticmethod
    def of(y: torch.Tensor, names: list[str]) -> "Labels":
        if is_sparse(y) or y.dim() > 2 or y.is_complex() or 0 in y.shape[1:]:
            raise ValueError(
                f"y is {y.dtype} of shape {list(y.shape)}, but labels are a dense vector or matrix "
                "of real numbers"
            )
        rows = Labels(names, False).read(y)
        if rows.dim() == 2 and ((rows < 0) | (rows > 1)).any():
            raise ValueError(f"y has {y.shape[1]} columns, so it must be multi-label, from 0 to 1")
        if rows.is_floating_point() and rows.isinf().any():
            raise ValueError("y holds an infinite number; NaN marks a node without a label")
        is_open = rows.dim() == 1 and not names and len(rows) > 0
        if is_open and rows.is_floating_point() and not rows.frac().nan_to_num().any():
            note("y holds floats, so they are learned as numbers; classes are stored as integers")
        if not is_open or rows.is_floating_point():
            return Labels(names, False)
        least, most = map(int, rows.aminmax())
        if most >= MOST_CLASSES:
            raise ValueError(
                f"y holds {most:,}, but classes are numbered from 0 and the limit is "
                f"{MOST_CLASSES:,}; number them anew, or store floats to learn numbers"
            )
        if (least, most) == (-1, 1) and rows.all():
            note("y holds only -1 and 1, so they are two classes")
            return Labels(["-1", "1"], True)
        if most >= 10 * (used := len(rows.unique())) + 100:
            warn(f"y has {used:,} different classes, but each of 0 to {most:,} gets an output")
        if least < 0:
            note("nodes with a negative y are unlabelled")
        return Labels(names, False)

    def read(self, y: torch.Tensor) -> torch.Tensor:
        y = y[:, 0] if y.shape[1:] == (1,) and not self.names else y
        if y.is_floating_point():
            return y
        if y.dim() == 2:
            return y.float().masked_fill(y.long() == -1, torch.nan)
        return (y > 0).long() if self.signs else y.long()

    def goal(self, node_type: str, timed: bool, y: torch.Tensor, train: torch.Tensor) -> LabelGoal:
        """For all the labels, as `read` gives them."""
        if y.dim() == 2:
            tags = Tags(self._names(y))
            return TagGoal(timed, tags.width, node_type, tags)
        if y.is_floating_point():
            known = y[train].double()
            number = Number(float(known.mean()), float(known.std(correction=0)) or 1.0)
            return NumberGoal(timed, number.width, node_type, number)
        names = self._names(y)
        classes = Classes(names, int(len(names) != 2 or 2 * y[train].sum() <= len(train)))
        return ClassGoal(timed, classes.width, node_type, classes)

    def _names(self, y: torch.Tensor) -> list[str]:
        count = y.shape[1] if y.dim() == 2 else int(y.max()) + 1 if len(y) else 0
        return self.names or list(map(str, range(count)))

    def in_terms_of(self, objective: Objective, y: torch.Tensor) -> tuple[torch.Tensor, list[str]]:
        """Labels as an earlier run numbers them, and the classes that it does not know.

        Those become missing labels.
        """
        kind = Tags if y.dim() == 2 else Number if y.is_floating_point() else Classes
        if type(objective) is not kind:
            raise ValueError("the dataset has another kind of label than the run was trained on")
        if isinstance(objective, Number):
            return y, []
        found, trained = self._names(y), objective.classes
        unknown = sorted(set(found).difference(trained))
        if y.dim() == 2:
            places = {name: i for i, name in enumerate(found)}
            padded = torch.cat([y, torch.full_like(y[:, :1], torch.nan)], dim=1)
            return padded[:, [places.get(name, -1) for name in trained]], unknown
        places = {name: i for i, name in enumerate(trained)}
        codes = torch.tensor([*(places.get(name, -1) for name in found), -1])
        return codes[y.clamp(min=-1)], unknown


def is_known(y: torch.Tensor) -> torch.Tensor:
    """Which labels, as `Labels.read` gives them, are not missing."""
    known = ~y.isnan() if y.is_floating_point() else y >= 0
    return known.any(dim=1) if y.dim() == 2 else known


def without(y: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
    """The labels with those of a mask's rows missing."""
    rows = hidden[:, None] if y.dim() == 2 else hidden
    return y.masked_fill(rows, torch.nan if y.is_floating_point() else -1)
