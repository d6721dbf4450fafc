"""What a run learns: its examples, its loss, its score and its predictions."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt
import torch
import torch.nn.functional as F

from khop._dataset import Dataset
from khop._loader.batch import Batch
from khop._loader.node import NodeLoader
from khop._training.settings import Settings

PARTS = ("train", "validation", "test")


class Task(Protocol):
    """`metric` names the score, of which more is better."""

    metric: str
    out_channels: int
    sizes: dict[str, int]

    def loader(self, part: str) -> NodeLoader:
        """The examples of one of `PARTS`."""

    def loss(self, out: torch.Tensor, batch: Batch) -> torch.Tensor: ...

    def score(self, results: Iterable[tuple[torch.Tensor, Batch]]) -> float: ...

    def record(self) -> dict[str, Any]:
        """What a checkpoint must keep in order to predict."""


def node_record(data: Dataset) -> dict[str, Any]:
    """What the importer noted about a plain graph's nodes; nothing if Python built the dataset."""
    return dict(data.metadata.get("import", {}).get("nodes", {}).get("", {}))


def check_plain(data: Dataset) -> None:
    if data.graph.node_types is not None:
        raise ValueError("the dataset is a typed graph, but the model takes plain graphs only")


def node_loader(
    data: Dataset, seeds: torch.Tensor, settings: Settings, exact: bool, shuffle: bool = False
) -> NodeLoader:
    return NodeLoader(
        data,
        seeds,
        [-1] * len(settings.fanouts) if exact else list(settings.fanouts),
        batch_size=settings.batch_size,
        shuffle=shuffle,
        random_seed=settings.seed,
        fetch=(),
    )


class NodeClassification:
    metric = "accuracy"

    def __init__(self, data: Dataset, settings: Settings) -> None:
        check_plain(data)
        if "y" not in data.nodes:
            raise ValueError("the dataset has no labels; import it with --label")
        y, label = data.nodes["y"], node_record(data).get("label", {})
        if label.get("kind", "class") != "class" or y.is_floating_point() or y.dim() != 1:
            raise ValueError(
                f"training needs one class for each node, but the labels are of the kind "
                f"{label.get('kind', str(y.dtype))!r}; import them with --label-kind class"
            )
        self._data, self._settings, self._y = data, settings, y.long()
        self._parts = _split(data, self._y >= 0, settings)
        self._classes = label.get("classes") or list(map(str, range(int(y.max()) + 1)))
        self.out_channels = len(self._classes)
        self.sizes = {part: len(seeds) for part, seeds in self._parts.items()}

    def loader(self, part: str) -> NodeLoader:
        # The test score is that of the predictions; validation only has to rank the epochs.
        seeds = self._parts[part]
        return node_loader(self._data, seeds, self._settings, part == "test", part == "train")

    def _labels(self, batch: Batch) -> torch.Tensor:
        labels: torch.Tensor = self._y[batch.n_id[: batch.batch_size]]
        return labels

    def loss(self, out: torch.Tensor, batch: Batch) -> torch.Tensor:
        return F.cross_entropy(out, self._labels(batch))

    def score(self, results: Iterable[tuple[torch.Tensor, Batch]]) -> float:
        right = total = 0
        for out, batch in results:
            right += int((out.argmax(dim=1) == self._labels(batch)).sum())
            total += len(out)
        return right / total

    def record(self) -> dict[str, Any]:
        return {"kind": "node-classification", "classes": self._classes}


def class_predictions(
    record: dict[str, Any], outputs: Iterable[torch.Tensor]
) -> dict[str, npt.NDArray[Any]]:
    best = [out.softmax(dim=1).max(dim=1) for out in outputs]
    classes = np.array(record["classes"], dtype=object)
    return {
        "prediction": classes[torch.cat([part.indices for part in best]).numpy()],
        "probability": torch.cat([part.values for part in best]).numpy(),
    }


def _split(data: Dataset, labelled: torch.Tensor, settings: Settings) -> dict[str, torch.Tensor]:
    """The labelled nodes of each part: 60/20/20 at random, or by a column of 0, 1 and 2."""
    if settings.split is None:
        nodes = labelled.nonzero().flatten()
        if len(nodes) < 5:
            raise ValueError(f"the dataset has {len(nodes)} labelled nodes, but a split needs 5")
        order = torch.randperm(len(nodes), generator=torch.Generator().manual_seed(settings.seed))
        parts = nodes[order].tensor_split([len(nodes) * 3 // 5, len(nodes) * 4 // 5])
        return dict(zip(PARTS, parts, strict=True))

    known = [n for n, column in data.nodes.items() if n not in ("x", "y") and column.dim() == 1]
    alike = [name for name in known if name.casefold() == settings.split.casefold()]
    if not alike:
        raise ValueError(
            f"the dataset has no split {settings.split!r}, only {known}; a split is a column of "
            "the node table that holds the words train, val and test"
        )
    column = data.nodes[settings.split if settings.split in known else alike[0]]
    split = {p: ((column == i) & labelled).nonzero().flatten() for i, p in enumerate(PARTS)}
    for part in ("train", "test"):
        if not len(split[part]):
            raise ValueError(f"the split {settings.split!r} has no labelled {part} nodes")
    return split
