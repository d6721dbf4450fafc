"""The baseline that sees a node's own features and no graph; without features, a constant."""

import torch
from torch.nn import Dropout, Linear, ReLU, Sequential

from khop._graph import ByType
from khop._loader import Batch, step_of
from khop._sampling import hops_of
from khop._training.goals import LabelGoal
from khop._training.models.ages import prepared
from khop._training.models.inputs import Parts, Preparation, width_of
from khop._training.settings import Settings
from khop.nn._linear import first_rows, linear


class Perceptron(torch.nn.Module):
    def __init__(self, settings: Settings, goal: LabelGoal, trained: Parts, found: Parts) -> None:
        super().__init__()
        self._type, self._prepare = goal.node_type, Preparation(trained, found)
        self.first = Linear(max(width_of(trained), 1), settings.hidden)
        last = Linear(settings.hidden, goal.out_channels)
        self.rest = Sequential(ReLU(), Dropout(settings.dropout), last)

    def forward(self, batch: Batch) -> ByType[torch.Tensor]:
        types = hops_of(batch).schema.types
        t = types.index(self._type, "the task")
        x, count = types.unpack(batch.nodes.lazily("x"), "x")[t], len(step_of(batch).input_ids[t])
        hidden = self.first.bias.expand(count, -1)
        if x is not None:
            own = prepared(self._prepare, first_rows(x, count), batch, self._type)
            hidden = hidden + linear(own, self.first.weight)
        return types.only(t, self.rest(hidden))
