"""What a run learns: its examples, its loss, its score and its predictions."""

from typing import Any, Protocol

import numpy as np
import numpy.typing as npt
import torch
import torch.nn.functional as F

from khop._columns import Column, RemoteColumn, host_rows
from khop._dataset import Dataset
from khop._inference.api import infer
from khop._loader.batch import Batch
from khop._loader.node import NodeLoader
from khop._training.settings import Settings
from khop.distributed._group import Channel

PARTS = ("train", "validation", "test")


class Task(Protocol):
    """`metric` names the score, of which more is better."""

    metric: str
    out_channels: int
    sizes: dict[str, int]

    def loader(self) -> NodeLoader:
        """The training examples."""

    def loss(self, out: Any, batch: Batch) -> tuple[torch.Tensor, int]:
        """The sum over the batch's examples, and their number."""

    def score(self, model: torch.nn.Module, part: str) -> float: ...

    def record(self) -> dict[str, Any]:
        """What a checkpoint must keep in order to predict."""


def node_record(data: Dataset, node_type: str) -> dict[str, Any]:
    """What the importer noted about a node type; nothing if Python built the dataset."""
    return dict(data.metadata.get("import", {}).get("nodes", {}).get(node_type, {}))


class NodeClassification:
    metric = "accuracy"

    def __init__(
        self, data: Dataset, settings: Settings, device: torch.device, channel: Channel
    ) -> None:
        self._types = types = data.graph._schema.types
        labelled = [t for t, columns in enumerate(data._node_columns) if "y" in columns]
        if not labelled:
            raise ValueError("the dataset has no labels; import it with --label")
        if len(labelled) > 1:
            names = [types.keys[t] for t in labelled]
            raise ValueError(f"the node types {names} all have labels, but a run learns one")
        (self._type,) = labelled
        columns = data._node_columns[self._type]
        y, label = (
            host_rows(columns["y"]),
            node_record(data, types.keys[self._type]).get("label", {}),
        )
        if label.get("kind", "class") != "class" or y.is_floating_point() or y.dim() != 1:
            raise ValueError(
                f"training needs one class for each node, but the labels are of the kind "
                f"{label.get('kind', str(y.dtype))!r}; import them with --label-kind class"
            )
        self._data, self._settings, self._device, self._y = data, settings, device, y.long()
        self._channel = channel
        self._loaders: dict[str, NodeLoader] = {}
        self._parts = _split(columns, self._y >= 0, settings)
        self._classes = label.get("classes") or list(map(str, range(int(y.max()) + 1)))
        self.out_channels = len(self._classes)
        self.sizes = {part: len(seeds) for part, seeds in self._parts.items()}

    def _given(self, value: torch.Tensor) -> Any:
        return {self._types.keys[self._type]: value} if self._types.typed else value

    def _own(self, values: Any) -> torch.Tensor:
        own: torch.Tensor = self._types.unpack(values, "values")[self._type]
        return own

    def loader(self, part: str = "train") -> NodeLoader:
        if part not in self._loaders:
            # Models read "x" from its table, unless that is on other ranks.
            remote = {n for _, _, n, c in self._data._columns() if isinstance(c, RemoteColumn)}
            self._loaders[part] = NodeLoader(
                self._data,
                self._given(self._parts[part]),
                self._settings.fanouts,
                batch_size=self._settings.batch_size,
                shuffle=part == "train",
                random_seed=self._settings.seed,
                device=self._device,
                fetch={"y"} | remote & {"x"},
                distributed=True,
            )
        return self._loaders[part]

    def _labels(self, batch: Batch) -> torch.Tensor:
        """None for a batch that is only padding."""
        return self._own(batch.y)[: 0 if batch._padding else len(self._own(batch.input_id))].long()

    def loss(self, out: Any, batch: Batch) -> tuple[torch.Tensor, int]:
        labels = self._labels(batch)
        return F.cross_entropy(self._own(out)[: len(labels)], labels, reduction="sum"), len(labels)

    def score(self, model: torch.nn.Module, part: str) -> float:
        # The test score is that of the predictions; validation only has to rank the epochs.
        nodes = self._parts[part]
        if part == "test":
            own = nodes[self._channel.rank :: self._channel.ranks]
            right = _count_right(
                self._own(infer(model, self._data, self._given(own))), self._y[own]
            )
        else:
            loader = self.loader(part)
            loader.load_state_dict({**loader.state_dict(), "epoch": 0, "step": 0})
            right = sum(_count_right(self._own(model(b)), self._labels(b)) for b in loader)
        return int(self._channel.sum(torch.tensor(right), "the other ranks' scores")) / len(nodes)

    def record(self) -> dict[str, Any]:
        node_type = self._types.keys[self._type]
        return {"kind": "node-classification", "node_type": node_type, "classes": self._classes}


def _count_right(scores: torch.Tensor, labels: torch.Tensor) -> int:
    return int((scores[: len(labels)].argmax(dim=1) == labels).sum())


def class_predictions(record: dict[str, Any], scores: torch.Tensor) -> dict[str, npt.NDArray[Any]]:
    best = scores.softmax(dim=1).max(dim=1)
    classes = np.array(record["classes"], dtype=object)
    return {"prediction": classes[best.indices.numpy()], "probability": best.values.numpy()}


def _split(
    columns: dict[str, Column], labelled: torch.Tensor, settings: Settings
) -> dict[str, torch.Tensor]:
    """The labelled nodes of each part: 60/20/20 at random, or by a column of 0, 1 and 2."""
    if settings.split is None:
        nodes = labelled.nonzero().flatten()
        if len(nodes) < 5:
            raise ValueError(f"the dataset has {len(nodes)} labelled nodes, but a split needs 5")
        order = torch.randperm(len(nodes), generator=torch.Generator().manual_seed(settings.seed))
        parts = nodes[order].tensor_split([len(nodes) * 3 // 5, len(nodes) * 4 // 5])
        return dict(zip(PARTS, parts, strict=True))

    known = [n for n, column in columns.items() if n not in ("x", "y") and len(column.shape) == 1]
    alike = [name for name in known if name.casefold() == settings.split.casefold()]
    if not alike:
        raise ValueError(
            f"the dataset has no split {settings.split!r}, only {known}; a split is a column of "
            "the node table that holds the words train, val and test"
        )
    column = host_rows(columns[settings.split if settings.split in known else alike[0]])
    split = {p: ((column == i) & labelled).nonzero().flatten() for i, p in enumerate(PARTS)}
    for part in ("train", "test"):
        if not len(split[part]):
            raise ValueError(f"the split {settings.split!r} has no labelled {part} nodes")
    return split
