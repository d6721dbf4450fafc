"""What a run learns: its examples, its loss and its score."""

from typing import Any, Protocol

import torch

from khop._data import Dataset
from khop._loader import Batch, Loader

PARTS = ("train", "validation", "test")


class Task(Protocol):
    metric: str  # the score's name; more is better
    sizes: dict[str, int]  # by part

    def loader(self, part: str) -> Loader: ...

    def loss(self, model: Any, batch: Batch) -> tuple[torch.Tensor, int]:
        """The sum over the batch's examples, and their number."""

    def score(self, model: Any, part: str) -> float: ...

    def record(self) -> dict[str, Any]:
        """What a checkpoint must keep to predict. It has `kind`, `timed` and `out_channels`."""


def node_record(data: Dataset, node_type: str) -> dict[str, Any]:
    """What the importer noted about a node type; nothing if Python built the dataset."""
    return dict(data.metadata.get("import", {}).get("nodes", {}).get(node_type, {}))


def at_epoch(loader: Loader, epoch: int) -> Loader:
    loader.load_state_dict({**loader.state_dict(), "epoch": epoch, "step": 0})
    return loader
