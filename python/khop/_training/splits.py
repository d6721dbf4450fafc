"""Which labelled nodes are for training, validation and testing."""

import torch

from khop._training.objectives import Table
from khop._training.settings import Settings
from khop._training.task import PARTS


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
        cuts = [len(nodes) * 3 // 5, len(nodes) * 4 // 5]
        order = torch.randperm(len(nodes), generator=torch.Generator().manual_seed(settings.seed))
        if times is not None:  # nodes of one time stay together
            ordered, order = times[nodes].sort(stable=True)
            cuts = torch.searchsorted(ordered, ordered[cuts]).tolist()
            if cuts[0] == 0:
                raise ValueError("most nodes share the earliest time, so none is left to train on")
        return dict(zip(PARTS, nodes[order].tensor_split(cuts), strict=True))

    known = [n for n, column in columns.items() if n not in ("x", "y") and len(column.shape) == 1]
    alike = [name for name in known if name.casefold() == settings.split.casefold()]
    if not alike:
        raise ValueError(
            f"the dataset has no split {settings.split!r}, only {known}; a split is a column of "
            "the node table that holds the words train, val and test"
        )
    column = columns[settings.split if settings.split in known else alike[0]].host_rows()
    split = {p: ((column == i) & labelled).nonzero().flatten() for i, p in enumerate(PARTS)}
    for part in ("train", "test"):
        if not len(split[part]):
            raise ValueError(f"the split {settings.split!r} has no labelled {part} nodes")
    return split
