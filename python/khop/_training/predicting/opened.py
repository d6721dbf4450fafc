"""A run together with the dataset that it is to predict."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from khop._base import devices
from khop._base.arguments import as_path
from khop._base.growing import Growing
from khop._base.records import explaining
from khop._base.sharing import TensorMap
from khop._data import (
    Contents,
    Dataset,
    IdArray,
    Increment,
    contents_of,
    import_record,
    open_dataset,
    with_all_edges,
)
from khop._importer import Clock, clock_of, read_nodes
from khop._loader import Loader
from khop._training import checkpoint
from khop._training.checkpoint import Checkpoint
from khop._training.goals import is_about_pairs
from khop._training.models.reading import TIME, as_read, with_times
from khop._training.objectives import Predictions, finite
from khop._training.task import Setup, own


def run_and_dataset(run: object, dataset: object) -> tuple[Checkpoint, Path]:
    """Without `dataset`, the one that the run was trained on."""
    trained = checkpoint.read(as_path(run, "run"))
    if dataset is None:
        with explaining(trained.folder, checkpoint.CHECKPOINT.file):
            dataset = (trained.folder.resolve() / trained.run.dataset).resolve()
        if not os.path.exists(dataset):
            raise FileNotFoundError(
                f"{run} was trained on {dataset}, which is gone; name it with `dataset`"
            )
    return trained, as_path(dataset, "dataset")


class Opened:
    """`given` is the dataset as it is stored. The model has it in the form that it reads."""

    def __init__(
        self, trained: Checkpoint, path: Path, data: Dataset, device: devices.Device
    ) -> None:
        settings = trained.run.settings
        # A server makes its few batches on the host, whatever the model's device.
        self.setup = self.loading = Setup(settings, devices.usable_device(device))
        data = with_all_edges(data) if is_about_pairs(trained.run.task) else data
        self.given = given = contents_of(data)
        self.graph, self.types = given.structure, given.schema.types
        trained.check(given, path)
        read = as_read(given, settings, trained.run.task)
        self.model = trained.model(read, path, settings).to(self.setup.device).eval()
        if read is given:  # which may be partitions
            self.model.data = data
        self._edge_times: dict[int, Growing] = {}

    @staticmethod
    def of(run: object, dataset: object, device: devices.Device) -> "Opened":
        trained, path = run_and_dataset(run, dataset)
        return Opened(trained, path, open_dataset(path), device)

    def follow(self, given: Contents, increment: Increment) -> None:
        """For a run on nodes: goes on with the dataset after an append, at the cost of that."""
        read = given
        if self.model.goal.timed:
            self.timing = self.timing.after(increment)
            for r, tables in enumerate(contents_of(self.model.data).edges):
                if TIME in tables:
                    times = self._edge_times.setdefault(r, Growing(tables[TIME].host_rows()))
                    more = increment.edges[r].edges.time if r in increment.edges else None
                    self._edge_times[r] = times if more is None else times.extended(more)
            read = with_times(given, {r: times.rows for r, times in self._edge_times.items()})
        self.given, self.graph = given, given.structure
        self.model.follow(read)

    def ids(self, t: int) -> IdArray:
        return self.given.original_ids(t)

    def id_name(self, t: int) -> str:
        return import_record(self.given.metadata).of_type(self.types.keys[t]).id

    def chosen(self, t: int, nodes: object) -> torch.Tensor:
        """The nodes that the user named, or all."""
        if nodes is None:
            return torch.arange(self.graph.node_counts[t])
        return read_nodes(nodes, self.ids(t), self.id_name(t))

    def with_ids(self, t: int, nodes: torch.Tensor, columns: Predictions) -> Predictions:
        name = self.id_name(t)
        return {"id" if name.lower() in columns else name: self.ids(t)[nodes.numpy()], **columns}

    @cached_property
    def timing(self) -> Clock:
        return clock_of(self.given)

    def now(self) -> int:
        """Just after the dataset's last event."""
        return self.timing.latest

    def clock(self) -> Clock | None:
        return self.timing if self.model.goal.timed else None

    def at_times(
        self, t: int, nodes: torch.Tensor, times: torch.Tensor, summary: TensorMap = finite
    ) -> torch.Tensor:
        seeds, at = (self.types.only(t, v) for v in (nodes, times))
        batches = self.delivered(self.loading.node_loader(self.model.data, seeds, at))
        return torch.cat([summary(own(self.model(b), self.types.keys[t])).cpu() for b in batches])

    def delivered(self, loader: Loader) -> Iterator[Any]:
        """The batches of a loader that `loading` has made, on the model's device."""
        is_there = self.loading.device == self.setup.device
        return (batch if is_there else batch.to(self.setup.device) for batch in loader)


def vector_columns(rows: torch.Tensor) -> Predictions:
    return {f"embedding_{i}": column for i, column in enumerate(rows.t().contiguous().numpy())}
