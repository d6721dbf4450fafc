"""What a dataset's column "y" means, and the one form that the objectives take it in."""

from typing import NamedTuple

import torch

from khop._base.rows import is_sparse
from khop._training.notes import note, warn
from khop._training.objectives import (
    Classes,
    ClassGoal,
    NodeGoal,
    Number,
    NumberGoal,
    TagGoal,
    Tags,
)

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

    def goal(self, node_type: str, timed: bool, y: torch.Tensor, train: torch.Tensor) -> NodeGoal:
        """For all the labels, as `read` gives them."""
        if y.dim() == 2:
            tags = Tags(self.names or list(map(str, range(y.shape[1]))))
            return TagGoal(timed, tags.width, node_type, tags)
        if y.is_floating_point():
            known = y[train].double()
            number = Number(float(known.mean()), float(known.std(correction=0)) or 1.0)
            return NumberGoal(timed, number.width, node_type, number)
        classes = Classes(self.names or list(map(str, range(int(y.max()) + 1))))
        return ClassGoal(timed, classes.width, node_type, classes)
