"""The models of `khop.nn`, as `khop train` offers them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

import torch
from torch.nn import Linear, ReLU, Sequential

from khop import nn
from khop._data import Contents
from khop._graph import Block, Graph, TypedBlock
from khop._loader import Batch
from khop._sampling import Sample
from khop._training.models.ages import age_features, age_widths
from khop._training.models.model import Blocks, Model
from khop.nn._embedding import TypedInputs
from khop.nn._stack import Activations, NodeIds, Stack, each, stages_of

_HEADS = 4
PLAIN: dict[str, Callable[..., Stack]] = {
    "sage": nn.GraphSAGE,
    "gcn": nn.GCN,
    "gat": partial(nn.GAT, heads=_HEADS),
    "monet": nn.MoNet,
}
TYPED: dict[str, Callable[..., Stack]] = {"rgcn": nn.RGCN, "rgat": partial(nn.RGAT, heads=_HEADS)}


class Classic(Model):
    def _build(self, data: Contents) -> None:
        settings, widths, out = self.settings, self._widths, self._out_width
        hidden, name = settings.hidden, str(settings.model)
        kind, suited = ("typed", TYPED) if data.schema.typed else ("plain", PLAIN)
        if name not in suited:
            raise ValueError(
                f"the graph is {kind}, so `model` must be one of {', '.join(suited)}, or left out"
            )
        make = partial(suited[name], dropout=settings.dropout)
        self.inputs = None
        if data.schema.typed:
            self.network = make(widths, hidden, out, self._depth, graph=data.graph)
        else:
            if self.goal.timed or not widths:
                self.inputs = TypedInputs(widths, {"": data.structure.node_counts[0]}, hidden)
            before = widths[""] if self.inputs is None else hidden
            self.network = make(before, hidden, out, self._depth)
        self.ages = None
        if self.goal.timed:  # they join both the input and the output
            self.ages = torch.nn.ModuleList(
                Sequential(Linear(n, hidden), ReLU(), Linear(hidden, hidden + out))
                for n in age_widths(data.schema)
            )
        self._inner = stages_of(self.network)
        changes = any(step.changes for step in self._prepare.values())
        self._encodes = self._inner.encodes or self.inputs is not None or changes

    def embed(self, prepared: Activations, n_id: NodeIds) -> Activations:
        if isinstance(prepared, Mapping):
            return self._inner.encode(prepared, n_id)
        return prepared if self.inputs is None else self.inputs({"": prepared}, {"": n_id})[""]

    def _step(self, depth: int, block: Block | TypedBlock, x: Activations) -> Activations:
        return self._inner.step(depth, block, x)

    def _step_bytes(self, depth: int, nodes: int, edges: int) -> float:
        return self._inner.step_bytes(depth, nodes, edges)

    def pass_messages(self, batch: Sample | Graph, blocks: Blocks, x: Activations) -> Activations:
        if self.ages is None:
            return super().pass_messages(batch, blocks, x)
        found, hidden = age_features(cast(Batch, batch)), self.settings.hidden
        ages = self._schema.types.pack([f(a) for f, a in zip(self.ages, found, strict=True)])
        x = each(lambda rows, age: rows + age[: len(rows), :hidden], x, ages)
        x = super().pass_messages(batch, blocks, x)
        return each(lambda rows, age: rows + age[: len(rows), hidden:], x, ages)
