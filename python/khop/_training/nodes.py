"""Learning node labels."""

import dataclasses
from typing import Any

import torch

from khop._base.group import Channel
from khop._data import Dataset, contents_of, labelled, table_of
from khop._graph import structure_of
from khop._inference import infer
from khop._loader import Batch, NodeLoader, step_of
from khop._training.ages import timed_options, with_times
from khop._training.objectives import objective_for
from khop._training.settings import Settings
from khop._training.splits import split_nodes
from khop._training.task import at_epoch, node_record


def node_loader(
    data: Dataset,
    t: int,
    seeds: torch.Tensor,
    times: torch.Tensor | None,
    settings: Settings,
    **options: Any,
) -> NodeLoader:
    """With `times`, each seed sees the latest edges up to its own."""
    types = structure_of(data.graph).schema.types
    if times is not None:
        options |= timed_options(types.only(t, times))
    # Models read "x" from its table, unless that is on other ranks.
    names = [(place.name, table) for place, table in contents_of(data).tables()]
    fetch = {n for n, table in names if n == "y" or (n == "x" and not table.is_local)}
    options |= {"batch_size": settings.batch_size, "random_seed": settings.seed, "fetch": fetch}
    return NodeLoader(data, types.only(t, seeds), settings.fanouts, **options)


class NodeTask:
    def __init__(
        self, data: Dataset, settings: Settings, device: torch.device, channel: Channel
    ) -> None:
        self._types = types = structure_of(data.graph).schema.types
        found = [t for t, columns in enumerate(contents_of(data).nodes) if "y" in columns]
        if not found:
            raise ValueError("the dataset has no labels; import it with --label")
        if len(found) > 1:
            names = [types.keys[t] for t in found]
            raise ValueError(f"the node types {names} all have labels, but a run learns one")
        (self._type,) = found
        columns, self._times = contents_of(data).nodes[self._type], None
        if settings.split_by == "time":
            self._times = structure_of(data.graph).node_arrays[self._type].get("times")
            if self._times is None:
                raise ValueError("--split-by time needs the nodes' times; import with --node-time")
            data = with_times(data) if settings.fanouts else data
        self._y = y = columns["y"].host_rows()
        if y.dim() > 2:
            raise ValueError(f"y has shape {list(y.shape)}, but labels are a vector or a matrix")
        self._parts = split_nodes(columns, labelled(table_of(y)), settings, self._times)
        names = node_record(data, types.keys[self._type]).get("label", {}).get("classes")
        self.objective = objective_for(y, self._parts["train"], names)
        self.metric = self.objective.metric
        self.sizes = {part: len(seeds) for part, seeds in self._parts.items()}
        self._data, self._settings, self._device, self._channel = data, settings, device, channel
        self._loaders: dict[str, NodeLoader] = {}

    def loader(self, part: str) -> NodeLoader:
        if part not in self._loaders:
            seeds = self._parts[part]
            times = None if self._times is None else self._times[seeds] + 1
            options = {"shuffle": part == "train", "device": self._device, "distributed": True}
            self._loaders[part] = node_loader(
                self._data, self._type, seeds, times, self._settings, **options
            )
        return self._loaders[part]

    def _own(self, values: Any) -> torch.Tensor:
        own: torch.Tensor = self._types.unpack(values, "values")[self._type]
        return own

    def _run(self, model: Any, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Outputs and labels; none for a batch that is only padding."""
        count = 0 if step_of(batch).padding else len(self._own(batch.input_id))
        return self._own(model(batch))[:count], self._own(batch.y)[:count]

    def loss(self, model: Any, batch: Batch) -> tuple[torch.Tensor, int]:
        out, y = self._run(model, batch)
        return self.objective.loss(out, y), len(y)

    def score(self, model: Any, part: str) -> float:
        # The test score is that of the predictions; validation only has to rank the epochs.
        if part == "test" and self._settings.fanouts and self._times is None:
            own = self._parts[part][self._channel.rank :: self._channel.ranks]
            out = infer(model, self._data, self._types.only(self._type, own))
            tally = self.objective.tally(self._own(out), self._y[own])
        else:
            tallies = [
                self.objective.tally(*self._run(model, b)) for b in at_epoch(self.loader(part), 0)
            ]
            tally = torch.stack(tallies).sum(dim=0)
        return self.objective.score(self._channel.sum(tally, "the other ranks' scores").tolist())

    def record(self) -> dict[str, Any]:
        return {
            "kind": self.objective.kind,
            "objective": dataclasses.asdict(self.objective),
            "node_type": self._types.keys[self._type],
            "timed": self._times is not None,
            "out_channels": self.objective.width,
        }
