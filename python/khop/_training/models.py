"""The models that the command line offers, and how they take a dataset's features."""

import hashlib
from collections.abc import Callable
from typing import Any

import torch

from khop._columns import sparse_matrix
from khop._convert import as_choice
from khop._dataset import Dataset
from khop._loader.batch import Batch
from khop._training.settings import Settings
from khop._training.task import node_record
from khop.nn import GraphSAGE

MODELS: dict[str, Callable[..., torch.nn.Module]] = {"sage": GraphSAGE}


def describe_inputs(data: Dataset) -> list[dict[str, Any]]:
    """The parts of a feature row. Without features, each node is its own category."""
    if "x" in data.nodes:
        x = data.nodes["x"]
        if x.dim() != 2 or not x.is_floating_point():
            raise ValueError(f"x is {x.dtype} of shape {list(x.shape)}, not a matrix of floats")
        return node_record(data).get("features") or [{"encoding": "array", "width": x.shape[1]}]
    ids = data._ids[0]
    digest = ids and hashlib.sha256(ids.stored.numpy().data).hexdigest()
    return [{"encoding": "identity", "width": data.graph.num_nodes, "ids": digest}]


def with_inputs(data: Dataset) -> Dataset:
    """The dataset, with the sparse identity as its features if it has none."""
    if "x" in data.nodes:
        return data
    count = data.graph.num_nodes
    x = sparse_matrix(torch.arange(count + 1), torch.arange(count), torch.ones(count), count)
    return Dataset(data.graph, {**data.nodes, "x": x}, ids=data._ids[0], metadata=data.metadata)


class Model(torch.nn.Module):
    """A network behind the standardising of a table's numeric columns, whose units are arbitrary.

    Features that came as an array are left alone, and are read straight from their table.
    """

    def __init__(self, settings: Settings, inputs: list[dict[str, Any]], out_channels: int) -> None:
        super().__init__()
        network = MODELS[as_choice(settings.model, "--model", list(MODELS))]
        widths = torch.tensor([part["width"] for part in inputs])
        self.network = network(
            int(widths.sum()),
            settings.hidden,
            out_channels,
            num_layers=len(settings.fanouts),
            dropout=settings.dropout,
        )
        self._standardises = any("mean" in part for part in inputs)
        if self._standardises:
            self._mean = torch.tensor([p.get("mean", 0.0) for p in inputs]).repeat_interleave(
                widths
            )
            self._std = torch.tensor([p.get("std") or 1.0 for p in inputs]).repeat_interleave(
                widths
            )

    def forward(self, batch: Batch) -> torch.Tensor:
        if self._standardises:
            batch.x = (batch.x - self._mean) / self._std
        out: torch.Tensor = self.network(batch)
        return out
