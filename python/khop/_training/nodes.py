"""Learning node labels."""

from dataclasses import replace
from functools import partial

import torch

from khop._base.arguments import shown
from khop._base.group import Channel
from khop._data import (
    Dataset,
    Table,
    contents_of,
    dataset_of,
    gathered,
    import_record,
    labelled,
    table_of,
)
from khop._inference import infer_summary
from khop._loader import Batch, NodeLoader, step_of
from khop._training.ages import with_times
from khop._training.inputs import describe_inputs
from khop._training.labels import Labels
from khop._training.loop import Training, Watcher
from khop._training.models import Perceptron
from khop._training.notes import note
from khop._training.settings import Settings
from khop._training.task import PARTS, Setup, at_epoch, own
from khop.nn._linear import first_rows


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
    if settings.fanouts and (left := int(labelled.sum()) - sum(map(len, split.values()))):
        note(f"{left:,} labelled nodes are in no part of the split {settings.split!r}")
    return split


class NodeTask:
    def __init__(
        self, data: Dataset, setup: Setup, channel: Channel, labels: Labels | None = None
    ) -> None:
        self._given, self._setup, self._channel = data, setup, channel
        contents, settings = contents_of(data), setup.settings
        self._types = types = contents.schema.types
        found = [t for t, columns in enumerate(contents.nodes) if "y" in columns]
        if not found:
            raise ValueError("the dataset has no labels; import it with `label`")
        if len(found) > 1:
            names = [types.keys[t] for t in found]
            raise ValueError(f"the node types {shown(names)} all have labels, but a run learns one")
        (self._type,) = found
        name, columns = types.keys[self._type], contents.nodes[self._type]
        timed = settings.split_by == "time"
        self._times = contents.structure.node_arrays[self._type].get("times") if timed else None
        if timed and self._times is None:
            raise ValueError("""`split_by="time"` needs nodes' times; import with `node_time`""")
        self._data = dataset_of(with_times(contents)) if timed and settings.fanouts else data
        stored = columns["y"].host_rows().detach()
        classes = import_record(contents.metadata).of_type(name).label.classes
        self._labels = labels or Labels.of(stored, classes)
        self._y = y = self._labels.read(stored)
        self._parts = split_nodes(columns, labelled(table_of(y)), settings, self._times)
        self.goal = self._labels.goal(name, timed, y, self._parts["train"])
        self.metric, self.graph = self.goal.objective.metric, data.graph
        self.sizes = {part: len(seeds) for part, seeds in self._parts.items()}
        self._loaders: dict[str, NodeLoader] = {}

    def loader(self, part: str) -> NodeLoader:
        if part not in self._loaders:
            seeds, only = self._parts[part], partial(self._types.only, self._type)
            times = None if self._times is None else only(self._times[seeds] + 1)
            self._loaders[part] = self._setup.node_loader(self._data, only(seeds), times, part)
        return self._loaders[part]

    def _run(self, model: torch.nn.Module, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Outputs and labels; none for a batch that is only padding."""
        name = self.goal.node_type
        count = 0 if step_of(batch).padding else len(own(batch.input_id, name))
        y = gathered(first_rows(own(batch.nodes.lazily("y"), name), count))
        return own(model(batch), name)[:count], self._labels.read(y)

    def loss(self, model: torch.nn.Module, batch: Batch) -> tuple[torch.Tensor, int]:
        out, y = self._run(model, batch)
        return self.goal.objective.loss(out, y), len(y)

    def score(self, model: torch.nn.Module, part: str) -> float:
        objective = self.goal.objective
        # The test score is that of the predictions; validation only has to rank the epochs.
        if part == "test" and self._setup.settings.fanouts and self._times is None:
            nodes = self._parts[part][self._channel.rank :: self._channel.ranks]
            asked = self._types.only(self._type, nodes)
            out = infer_summary(model, self._data, objective.summary, asked)
            tally = objective.tally(own(out, self.goal.node_type), self._y[nodes])
        else:
            runs = (self._run(model, batch) for batch in at_epoch(self.loader(part), 0))
            tally = torch.stack([objective.tally(objective.summary(o), y) for o, y in runs]).sum(0)
        return objective.score(self._channel.sum(tally, "the other ranks' scores").tolist())

    def baselines(self) -> dict[str, float]:
        """A perceptron. Its epochs are cheap, so it gets more, and stops early."""
        settings, device = self._setup
        settings = replace(settings, fanouts=(), epochs=10 * settings.epochs, patience=5)
        task = NodeTask(self._given, Setup(settings, device), self._channel, self._labels)
        torch.manual_seed(settings.seed)
        model = Perceptron(settings, task.goal, describe_inputs(contents_of(self._given)))
        training = Training(model.to(device), task, settings, self._channel)
        training.run(Watcher(), None)
        return {"mlp": training.score("test")}
