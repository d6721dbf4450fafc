"""What every model of a run has: the run's encodings before it, and a decoder after it."""

from collections.abc import Mapping
from functools import cached_property

import torch

from khop._base.growing import Growing
from khop._data import Contents, Dataset, contents_of, dataset_of
from khop._graph import Block, Graph, TypedBlock
from khop._loader import Batch, LinkBatch
from khop._sampling import Sample, hops_of
from khop._training.goals import Goal, RankingGoal, is_about_pairs
from khop._training.models.ages import prepared
from khop._training.models.decoders import decoder_for
from khop._training.models.history import History
from khop._training.models.inputs import Inputs, Preparation, describe_inputs, width_of
from khop._training.models.reading import TIME, as_read
from khop._training.objectives import Classes, Number
from khop._training.settings import Settings
from khop.nn._linear import first_rows
from khop.nn._stack import Activations, NodeIds, Stack, Stages, each

Blocks = list[Block | TypedBlock]


class Model(Stack):
    """A trained model with its run's encodings. Call it on a batch, or pass it to `khop.infer`.

    Attributes:
        data: The dataset as the model reads it. Make loaders on this one.
        fanouts: Those that it was trained with.
        classes: The name of each output, or None if the outputs are not classes.
    """

    _encodes = True

    def __init__(self, settings: Settings, goal: Goal, trained: Inputs, data: Contents) -> None:
        super().__init__()
        self.settings, self.goal, self.trained = settings, goal, trained
        self.data, self.fanouts = dataset_of(data), settings.fanouts
        objective = None if isinstance(goal, RankingGoal) else goal.objective
        self.classes = objective.classes if isinstance(objective, Classes) else None
        self.units: Number | None = None  # set, the outputs are in the labels' units
        self._depth, self._schema = len(settings.fanouts), data.schema
        self._found = found = describe_inputs(data, settings)
        self._prepare = {t: Preparation(p, found.nodes[t]) for t, p in trained.nodes.items()}
        self._widths = {t: width_of(parts) for t, parts in trained.nodes.items() if parts}
        self._out_width = settings.hidden if is_about_pairs(goal) else goal.out_channels
        self._grown_tables: dict[int, Growing] = {}
        self._build(data)
        self.decoder = decoder_for(settings, goal, trained, data)

    def _build(self, data: Contents) -> None:
        raise NotImplementedError

    def embed(self, prepared: Activations, n_id: NodeIds) -> Activations:
        """The first layer's input, from features that `prepare` has made."""
        raise NotImplementedError

    def pass_messages(self, batch: Sample | Graph, blocks: Blocks, x: Activations) -> Activations:
        for depth, block in enumerate(blocks):
            x = self._step(depth, block, x)
        return x

    def prepare(self, x: Activations, batch: Sample | Graph | None = None) -> Activations:
        """From the dataset's features to those that the model was trained on."""
        if isinstance(x, Mapping):
            return {t: prepared(self._prepare[t], rows, batch, t) for t, rows in x.items()}
        return None if x is None else prepared(self._prepare[""], x, batch, "")

    def _encode(self, x: Activations, n_id: NodeIds) -> Activations:
        return self.embed(self.prepare(x), n_id)

    def unpack(self, batch: Sample | Graph, x: Activations) -> tuple[Blocks, Activations, NodeIds]:
        has_times = isinstance(batch, Batch) and batch.batch is not None
        has_times = has_times and (TIME in batch.edges or TIME in batch.nodes)  # type: ignore[union-attr]
        if self.goal.timed and not (has_times and len(hops_of(batch).seed_times)):  # type: ignore[arg-type]
            raise ValueError(
                "the model was trained with times, so it needs the batches of a loader on "
                'model.data, with seed_time and temporal="last"'
            )
        return self._unpack(batch, x)

    def on_nodes(self, batch: Sample | Graph, x: Activations = None) -> Activations:
        blocks, x, n_id = self.unpack(batch, x)
        out = self.pass_messages(batch, blocks, self.embed(self.prepare(x, batch), n_id))
        is_subgraph = isinstance(batch, Sample) and hops_of(batch).is_subgraph
        return each(first_rows, out, batch.batch_size) if is_subgraph else out  # type: ignore[union-attr]

    @cached_property
    def history(self) -> History:
        """Of the pairs in `data`, for a decoder that takes it."""
        return History(contents_of(self.data), self.goal)

    def forward(self, batch: Sample | Graph, x: Activations = None) -> Activations:
        """A row for each seed, or for each pair of a `LinkBatch` if the run is about pairs."""
        out = self.on_nodes(batch, x)
        if self.decoder is None:
            return self._in_units(out)
        if isinstance(batch, LinkBatch):
            return self._in_units(self.decoder.on_batch(batch, out, self.history))
        return out

    def _in_units(self, out: Activations) -> Activations:
        return out if self.units is None else each(self.units.in_units, out)

    def _stages(self) -> Stages:
        def step(depth: int, block: Block | TypedBlock, x: Activations) -> Activations:
            is_output = depth == self._depth - 1 and self.decoder is None
            out = self._step(depth, block, x)
            return self._in_units(out) if is_output else out

        return super()._stages()._replace(step=step)

    def _for_inference(self, data: Dataset) -> Dataset:
        if self.goal.timed:
            raise ValueError("a model that was trained with times needs a loader, not khop.infer")
        if data is self.data:
            return data
        read, own = as_read(contents_of(data), self.settings, self.goal), contents_of(self.data)
        is_alike = read.schema == own.schema and describe_inputs(read, self.settings) == self._found
        if not is_alike or read.structure.node_counts != own.structure.node_counts:
            raise ValueError("the model was loaded for other data; pass `dataset` to khop.load")
        return dataset_of(read)

    def follow(self, data: Contents) -> None:
        """Goes on with more nodes and edges of the same dataset. New nodes learn no vector."""
        self.data = dataset_of(data)
        for t, name in self.learned_tables().items():
            table = self.get_submodule(name.removesuffix(".weight"))
            grown = self._grown_tables.get(t) or Growing(table.get_parameter("weight").detach())
            missing = data.structure.node_counts[t] - len(grown.rows)
            grown = self._grown_tables[t] = grown.extended(
                grown.rows.new_zeros(missing, *grown.rows.shape[1:])
            )
            table.weight = torch.nn.Parameter(grown.rows, requires_grad=False)

    def learned_tables(self) -> dict[int, str]:
        """The parameter name of each embedding table, by node type."""
        return {
            int(name.rsplit(".", 1)[1]): f"{name}.weight"
            for name, module in self.named_modules()
            if isinstance(module, torch.nn.Embedding)
        }
