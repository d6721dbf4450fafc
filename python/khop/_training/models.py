"""The models that the command line offers."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch.nn import Dropout, Linear, ReLU, Sequential

from khop import nn
from khop._base.arguments import as_choice
from khop._graph import Block, ByType, Graph, Schema, TypedBlock, structure_of
from khop._loader import Batch, step_of
from khop._sampling import Sample, hops_of
from khop._training.ages import age_features, age_widths
from khop._training.inputs import Inputs, Preparation, width_of
from khop._training.objectives import Goal, LinkGoal, NodeGoal
from khop._training.settings import Settings
from khop.nn._embedding import TypedInputs
from khop.nn._linear import first_rows, linear
from khop.nn._stack import Activations, NodeIds, Stack, each, stages_of

_HEADS = 4
_PLAIN: dict[str, Callable[..., Stack]] = {
    "sage": nn.GraphSAGE,
    "gcn": nn.GCN,
    "gat": partial(nn.GAT, heads=_HEADS),
    "monet": nn.MoNet,
}
_TYPED: dict[str, Callable[..., Stack]] = {"rgcn": nn.RGCN, "rgat": partial(nn.RGAT, heads=_HEADS)}
MODELS = [*_PLAIN, *_TYPED]


def model_name(asked: str | None, schema: Schema) -> str:
    kind, suited = ("typed", list(_TYPED)) if schema.typed else ("plain", list(_PLAIN))
    if asked is not None and as_choice(asked, "`model`", MODELS) not in suited:
        raise ValueError(f"the graph is {kind}, so `model` must be one of {', '.join(suited)}")
    return asked or suited[0]


class Decoder(torch.nn.Module):
    """Scores a directed pair. Its cost for each pair follows the width, not the width squared."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.source = Linear(width, 2 * width)
        self.destination = Linear(width, width)
        self.out = Linear(width, 1)

    def forward(self, sources: torch.Tensor, destinations: torch.Tensor) -> torch.Tensor:
        """The rows broadcast, so [n, 1, width] and [m, width] score all n * m pairs."""
        query, own = self.source(sources).chunk(2, dim=-1)
        affinity = (query * destinations).sum(-1) / destinations.shape[-1] ** 0.5
        joint = (own + self.destination(destinations)).relu()
        scores: torch.Tensor = self.out(joint).squeeze(-1) + affinity
        return scores

    def all_pairs(
        self, destinations: torch.Tensor
    ) -> Callable[[torch.Tensor, slice], torch.Tensor]:
        """A function that scores some sources against a slice of these destinations.

        It forms no row for each pair. Since relu(z) = (z + |z|) / 2, the joint term is a part for
        each end, plus one L1 distance over the positive weights and less one over the others.
        """
        halves, root = self.out.weight[0] / 2, destinations.shape[-1] ** 0.5
        signs = halves > 0, halves <= 0
        theirs = self.destination(destinations) * halves
        ends, offsets = [-theirs[:, sign] for sign in signs], theirs.sum(1) + self.out.bias

        def scores(sources: torch.Tensor, which: slice) -> torch.Tensor:
            query, own = self.source(sources).chunk(2, dim=-1)
            own = own * halves
            rising, falling = (
                torch.cdist(own[:, sign], end[which], p=1)
                for sign, end in zip(signs, ends, strict=True)
            )
            joint: torch.Tensor = rising - falling + own.sum(1, keepdim=True) + offsets[which]
            return joint.addmm_(query, destinations[which].t(), alpha=1 / root)

        return scores


class Model(Stack):
    """A network with what a task needs around it. `found` describes the dataset at hand."""

    def __init__(
        self, settings: Settings, goal: Goal, trained: Inputs, found: Inputs, graph: Graph
    ) -> None:
        super().__init__()
        structure, hidden, out = structure_of(graph), settings.hidden, goal.out_channels
        schema = structure.schema
        self._prepare = {t: Preparation(parts, found[t]) for t, parts in trained.items()}
        widths = {t: width_of(parts) for t, parts in trained.items() if parts}
        shape, name = (hidden, out, len(settings.fanouts)), model_name(settings.model, schema)
        self.inputs = None
        if name in _TYPED:
            self.network = _TYPED[name](widths, *shape, graph=graph, dropout=settings.dropout)
        else:
            if goal.timed or not widths:
                self.inputs = TypedInputs(widths, {"": structure.node_counts[0]}, hidden)
            before = widths[""] if self.inputs is None else hidden
            self.network = _PLAIN[name](before, *shape, dropout=settings.dropout)
        self.ages = None
        if goal.timed:  # they join both the input and the output
            self.ages = torch.nn.ModuleList(
                Sequential(Linear(n, hidden), ReLU(), Linear(hidden, hidden + out))
                for n in age_widths(schema)
            )
        self.decoder = Decoder(out) if isinstance(goal, LinkGoal) else None
        self._inner, self._types, self._hidden = stages_of(self.network), schema.types, hidden
        changes = any(step.changes for step in self._prepare.values())
        self._depth = self._inner.depth
        self._encodes = self._inner.encodes or self.inputs is not None or changes

    def learned_tables(self) -> dict[int, str]:
        """The parameter name of each embedding table, by node type."""
        return {
            int(name.rsplit(".", 1)[1]): f"{name}.weight"
            for name, module in self.named_modules()
            if isinstance(module, torch.nn.Embedding)
        }

    def _encode(self, x: Activations, n_id: NodeIds) -> Activations:
        if isinstance(x, Mapping):
            return self._inner.encode({t: self._prepare[t](rows) for t, rows in x.items()}, n_id)
        x = None if x is None else self._prepare[""](x)
        return x if self.inputs is None else self.inputs({"": x}, {"": n_id})[""]

    def _step(self, depth: int, block: Block | TypedBlock, x: Activations) -> Activations:
        return self._inner.step(depth, block, x)

    def _step_bytes(self, depth: int, nodes: int, edges: int) -> float:
        return self._inner.step_bytes(depth, nodes, edges)

    def forward(self, batch: Sample | Graph, x: Activations = None) -> Activations:
        if self.ages is None or not isinstance(batch, Batch):
            return super().forward(batch, x)
        blocks, x, n_id = self._unpack(batch, x)
        ages = self._types.pack([f(a) for f, a in zip(self.ages, age_features(batch), strict=True)])
        x = each(lambda rows, age: rows + age[:, : self._hidden], self._encode(x, n_id), ages)
        for depth, block in enumerate(blocks):
            x = self._step(depth, block, x)
        x = each(lambda rows, age: rows + age[: len(rows), self._hidden :], x, ages)
        return x


class Perceptron(torch.nn.Module):
    """The baseline that sees a node's own features and no graph; without features, a constant."""

    def __init__(self, settings: Settings, goal: NodeGoal, inputs: Inputs) -> None:
        super().__init__()
        self._type, parts = goal.node_type, inputs[goal.node_type]
        self._prepare = Preparation(parts, parts)
        self.first = Linear(max(width_of(parts), 1), settings.hidden)
        last = Linear(settings.hidden, goal.out_channels)
        self.rest = Sequential(ReLU(), Dropout(settings.dropout), last)

    def forward(self, batch: Batch) -> ByType[torch.Tensor]:
        types = hops_of(batch).schema.types
        t = types.index(self._type, "the task")
        x, count = types.unpack(batch.nodes.lazily("x"), "x")[t], len(step_of(batch).input_ids[t])
        hidden = self.first.bias.expand(count, -1)
        if x is not None:
            hidden = hidden + linear(self._prepare(first_rows(x, count)), self.first.weight)
        return types.only(t, self.rest(hidden))
