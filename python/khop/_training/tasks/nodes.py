"""Learning node labels."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from khop._base.arguments import shown
from khop._base.group import Channel
from khop._data import Dataset, contents_of, dataset_of, home_of, import_record
from khop._inference import infer_summary
from khop._loader import Batch, Loader
from khop._training.labels import Labels, is_known
from khop._training.loop import Training, Watcher
from khop._training.models.inputs import describe_inputs
from khop._training.models.perceptron import Perceptron
from khop._training.models.reading import with_times
from khop._training.scores import Scores
from khop._training.task import Setup, own
from khop._training.tasks.labelled import LabelTask
from khop._training.tasks.rules import propagated_labels
from khop._training.tasks.splits import split_nodes
from khop._training.tasks.trees import boosted_trees

_MOST_EXACT_NUMBERS = 2**21  # edges and outputs of a graph that is validated without sampling
_PERCEPTRON_PATIENCE = 5


class SeedTask(LabelTask):
    """Each example starts from one node.

    Attributes:
        type: The node type that the labels are about.
        nodes: Each example's node.
    """

    type: int
    nodes: torch.Tensor
    dataset: Dataset

    def examples_loader(self, setup: Setup, examples: torch.Tensor, part: str | None) -> Loader:
        only = partial(self.data.schema.types.only, self.type)
        times = None if self.times is None else only(self.times[examples])
        return setup.node_loader(self.dataset, only(self.nodes[examples]), times, part)

    def _loader(self, part: str) -> Loader:
        return self.examples_loader(self.setup, self.parts[part], part)

    def _outputs(self, model: Any, batch: Batch, part: str) -> torch.Tensor:
        return own(model(batch), self.goal.node_type)

    def _places(self, batch: Batch) -> torch.Tensor:
        return own(batch.input_id, self.goal.node_type)

    def _summaries(self, model: Any, part: str) -> torch.Tensor:
        """The test score is that of the predictions. Validation only has to rank the epochs."""
        graph, name, summary = self.data.structure, self.goal.node_type, self.goal.objective.summary
        size = sum(graph.edge_counts) + sum(graph.node_counts) * self.goal.out_channels
        is_small = size <= _MOST_EXACT_NUMBERS
        is_exact = self.times is None and not isinstance(model, Perceptron)
        if not (is_exact and (is_small or part == "test")):
            return super()._summaries(model, part)
        nodes = self.parts[part]
        if is_small:  # then all nodes at once take less time than some
            return own(infer_summary(model, self.dataset, summary), name)[nodes]
        share = nodes.tensor_split(self.channel.ranks)[self.channel.rank]
        out = infer_summary(model, self.dataset, summary, graph.schema.types.only(self.type, share))
        return self.channel.from_all(own(out, name), "the other ranks' scores")

    def baselines(self) -> dict[str, Scores]:
        found = {"mlp": self._perceptron(), **super().baselines()}
        if self.times is None and home_of(self.data) is None:
            means = propagated_labels(self, self.type)
            found |= {} if means is None else {"label_propagation": self.score_of_means(means)}
        means = boosted_trees(self, self.type, self.examples_loader)
        return found | ({} if means is None else {"lightgbm": self.score_of_means(means)})

    def _perceptron(self) -> Scores:
        """Its epochs are cheap, so it gets more, and stops early."""
        settings, name, task = self.setup.settings, self.goal.node_type, copy.copy(self)
        parts = self.inputs().nodes[name], describe_inputs(self.data, settings).nodes[name]
        epochs = 10 * settings.epochs
        settings = replace(settings, fanouts=(), epochs=epochs, patience=_PERCEPTRON_PATIENCE)
        vars(task).update(setup=self.setup._replace(settings=settings), _loaders={})
        torch.manual_seed(settings.seed)
        model = Perceptron(settings, self.goal, *parts).to(self.setup.device)
        training = Training(model, task, settings, self.channel)
        training.run(Watcher(), None)
        return training.score("test").scores


class NodeTask(SeedTask):
    """Each labelled node is an example."""

    def __init__(self, data: Dataset, setup: Setup, channel: Channel) -> None:
        contents, settings = contents_of(data), setup.settings
        types = contents.schema.types
        found = [t for t, columns in enumerate(contents.nodes) if "y" in columns]
        if not found:
            raise ValueError("the dataset has no labels; import it with `label`")
        if len(found) > 1:
            names = [types.keys[t] for t in found]
            raise ValueError(f"the node types {shown(names)} all have labels, but a run learns one")
        (self.type,) = found
        name, columns, born = types.keys[self.type], contents.nodes[self.type], None
        if settings.split_by == "time":
            born = contents.structure.node_arrays[self.type].get("times")
            if born is None:
                raise ValueError(
                    """`split_by="time"` needs nodes' times; import with `node_time`"""
                )
        super().__init__(setup, channel, None if born is None else born + 1)
        stored = columns["y"].host_rows().detach()
        labels = Labels.of(stored, import_record(contents.metadata).of_type(name).label.classes)
        y = labels.read(stored)
        self._settle(labels, y, split_nodes(columns, is_known(y), settings, born), node_type=name)
        self.nodes = torch.arange(len(y))
        self.dataset = data if born is None else dataset_of(with_times(contents))
        self.data = contents_of(self.dataset)
