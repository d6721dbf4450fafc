"""Splitting labelled examples into the three parts."""

import torch

from khop._base.arguments import shown
from khop._data import Table
from khop._training.notes import note
from khop._training.settings import Settings
from khop._training.task import PARTS


def _cuts(count: int) -> list[int]:
    return [count * 3 // 5, count * 4 // 5]


def split_by_time(examples: torch.Tensor, times: torch.Tensor) -> dict[str, torch.Tensor]:
    """60/20/20, where the examples of one time stay together."""
    ordered, order = times[examples].sort(stable=True)
    cuts = torch.searchsorted(ordered, ordered[_cuts(len(order))]).tolist() if len(order) else [0]
    if cuts[0] == 0:
        raise ValueError("most labels share the earliest time, so none is left to train on")
    return dict(zip(PARTS, examples[order].tensor_split(cuts), strict=True))


def split_nodes(
    columns: dict[str, Table],
    labelled: torch.Tensor,
    settings: Settings,
    times: torch.Tensor | None = None,
) -> dict[str, torch.Tensor]:
    """60/20/20 at random or by `times`, or by a column of 0, 1 and 2."""
    if settings.split is None:
        nodes = labelled.nonzero().flatten()
        if len(nodes) < 5:
            raise ValueError(f"the dataset has {len(nodes)} labelled nodes, but a split needs 5")
        if times is not None:
            return split_by_time(nodes, times)
        order = torch.randperm(len(nodes), generator=torch.Generator().manual_seed(settings.seed))
        return dict(zip(PARTS, nodes[order].tensor_split(_cuts(len(nodes))), strict=True))

    known = [n for n, column in columns.items() if n not in ("x", "y") and len(column.shape) == 1]
    alike = [name for name in known if name.casefold() == settings.split.casefold()]
    if not alike:
        raise ValueError(
            f"the dataset has no split {settings.split!r}, only {shown(known) or 'none'}; a "
            "split is a column of the node table that holds the words train, val and test"
        )
    column = columns[settings.split if settings.split in known else alike[0]].host_rows()
    if column.dtype == torch.bool or ("mask" in settings.split.casefold() and 2 not in column):
        raise ValueError(
            f"{settings.split!r} is a mask, but a split holds 0 for train, 1 for validation and 2 "
            "for test"
        )
    split = {p: ((column == i) & labelled).nonzero().flatten() for i, p in enumerate(PARTS)}
    for part in ("train", "test"):
        if not len(split[part]):
            raise ValueError(f"the split {settings.split!r} has no labelled {part} nodes")
    if left := int(labelled.sum()) - sum(map(len, split.values())):
        note(f"{left:,} labelled nodes are in no part of the split {settings.split!r}")
    return split
