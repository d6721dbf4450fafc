"""What the adapters share: PyG's sampling arguments, and DataLoader's ways to order inputs."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.utils.data import DataLoader
from torch_geometric.sampler import NumNeighbors
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.typing import EdgeTypeStr

from khop._base.arguments import (
    INT64_MAX,
    ArrayLike,
    as_choice,
    as_flag,
    as_function,
    as_ids,
    as_int,
    as_int64,
    as_text,
)
from khop._base.devices import Device
from khop._data import Dataset
from khop._graph import Graph, Structure, is_key, structure_of
from khop._loader import (
    WORKER_ARGUMENTS,
    Batch,
    BatchSource,
    Plan,
    Recipe,
    Schedule,
    Transform,
    source_for,
    step_of,
)
from khop._sampling import Fanouts, HopSampler, NeighbourSampler, Options, as_hops
from khop.pyg._attributes import Attributes
from khop.pyg._structure import PygData, graph_to_sample, stores_of

ORDERING = ("batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "generator")
IGNORED = (*WORKER_ARGUMENTS, "collate_fn", "dataset")  # PyG itself discards the last two
UNSUPPORTED = {
    "transform_sampler_output": "columns are gathered with the sample; use transform",
    "neighbor_sampler": "khop does the sampling; give its arguments to the loader",
    "custom_cls": "batches have the class of data",
}
LONGEST_RUN = 256  # batches read ahead from a sampler, which may be endless
NumNeighborsLike: TypeAlias = Fanouts | NumNeighbors


class Drawing(NamedTuple):
    """PyG's arguments on how neighbours are drawn."""

    replace: bool
    subgraph_type: SubgraphType | str
    disjoint: bool
    temporal_strategy: str
    directed: bool


class Adapter(DataLoader[PygData]):
    """A subclass makes the plan for its inputs, and labels the batches."""

    _times: torch.Tensor | None = None  # of the inputs

    def _read(
        self,
        data: PygData | Dataset,
        num_neighbors: NumNeighborsLike,
        drawing: Drawing,
        time_attr: str | None,
        weight_attr: str | None,
        transform: Transform | None,
        others: dict[str, Any],
    ) -> None:
        """Checks the arguments that do not concern the inputs, and builds the graph."""
        name = type(self).__name__
        replace, subgraph_type, disjoint, temporal_strategy, directed = drawing
        for key, value in others.items():
            if key in UNSUPPORTED and value is not None:
                raise ValueError(f"{name} does not support {key}: {UNSUPPORTED[key]}")
            if key not in (*ORDERING, *IGNORED, *UNSUPPORTED):
                raise TypeError(f"{name} has no argument {key!r}")
        as_function(transform, "transform")
        replace, disjoint = as_flag(replace, "replace"), as_flag(disjoint, "disjoint")
        for key, value in (("time_attr", time_attr), ("weight_attr", weight_attr)):
            if value is not None:
                as_text(value, key)
        self._ordering = {key: others[key] for key in ORDERING if key in others}
        check_ordering(**self._ordering)
        if not as_flag(directed, "directed"):
            warnings.warn("PyG deprecates directed; use subgraph_type='induced'", stacklevel=3)
            subgraph_type = "induced"
        self._subgraph_type = as_choice(
            getattr(subgraph_type, "value", subgraph_type),
            "subgraph_type",
            ("directional", "bidirectional", "induced"),
        )
        as_choice(temporal_strategy, "temporal_strategy", ("uniform", "last"))

        self.data, self.transform = data, transform
        self._graph = graph_to_sample(data, time_attr, weight_attr)
        self._attributes = Attributes(data, self._graph)
        if replace and any("adj_t" in s for s in stores_of(self._attributes.blank)[1].values()):
            raise ValueError("replace=True repeats edges, which adj_t cannot hold; give edge_index")
        self._fanouts = _fanouts(num_neighbors, self._graph)
        timed, induced = time_attr is not None, self._subgraph_type == "induced"
        self._options = Options(
            replace, weight_attr is not None, disjoint, induced, inclusive=timed
        )
        if timed:
            self._options = dataclasses.replace(self._options, temporal=temporal_strategy)

    @property
    def _whole(self) -> Structure:
        return structure_of(self._graph)

    def _start(self, count: int, input_id: ArrayLike | None, device: Device | None) -> None:
        """Readies the batches, once the subclass has read its `count` inputs."""
        ordering = self._ordering
        super().__init__(range(count), **ordering)  # type: ignore[arg-type]
        self._own_order = any(ordering.get(key) is not None for key in ("sampler", "batch_sampler"))
        self._input_id = None
        if input_id is not None:
            self._input_id = as_int64(input_id, "input_id", count, "inputs")
        self._count, self._device, self._shuffle = count, device, bool(ordering.get("shuffle"))
        self._source = self._new_source()
        self._copies: dict[int, torch.Tensor] = {}

    def __getstate__(self) -> dict[str, object]:
        remade = ("_source", "_attributes", "_copies")
        return {name: value for name, value in vars(self).items() if name not in remade}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._attributes, self._copies = Attributes(self.data, self._graph), {}
        self._source = self._new_source()

    def _new_source(self) -> BatchSource:
        data, plan, size = (
            self._attributes.dataset,
            self._plan(slice(None)),
            self._items_per_batch(),
        )
        return source_for(Recipe.checked(data, plan, self._hop_sampler(), size, self._device))

    def _items_per_batch(self) -> int:
        return self.batch_size or 1

    def _hop_sampler(self) -> HopSampler:
        timed = self._times is not None
        return NeighbourSampler(self._options.native(self._whole, self._fanouts, timed))

    def _plan(self, items: torch.Tensor | slice) -> Plan:
        """For these of the inputs."""
        raise NotImplementedError

    def _label(self, batch: Batch, items: torch.Tensor, attributes: Attributes) -> PygData:
        """The batch as PyG's data. `items` are its positions among the inputs."""
        raise NotImplementedError

    def _pick(self, values: torch.Tensor | None, items: torch.Tensor) -> torch.Tensor | None:
        """Rows of one of the loader's own arrays, from a copy where the batch is."""
        if values is None:
            return None
        if id(values) not in self._copies:
            self._copies[id(values)] = values.to(items.device)
        return self._copies[id(values)][items]

    def _input_ids(self, items: torch.Tensor) -> torch.Tensor | None:
        return items if self._input_id is None else self._pick(self._input_id, items)

    def __iter__(self) -> Iterator[object]:  # type: ignore[override]
        if self._own_order:
            assert self.batch_sampler is not None
            return self._pass(_runs(self.batch_sampler, self._count, "the sampler"))
        return self._pass(None)

    def __call__(self, index: ArrayLike) -> object:
        """The batch of the inputs at these positions."""
        (batch,) = self._pass(_runs([index], self._count, "index"))
        return batch

    def _pass(self, runs: Iterable[list[torch.Tensor]] | None) -> Iterator[object]:
        if not self._attributes.describes(self.data):
            self._attributes = Attributes(self.data, self._graph)
            self._source = self._new_source()
        source, attributes = self._source, self._attributes
        where = "cpu" if self.generator is None else self.generator.device
        random_seed = int(torch.randint(INT64_MAX, (), generator=self.generator, device=where))

        def convert(batch: Batch, order: torch.Tensor | None) -> object:
            items = torch.cat(step_of(batch).input_ids)
            data = self._label(batch, items if order is None else order[items], attributes)
            return data if self.transform is None else self.transform(data)

        def epoch(source: BatchSource, schedule: Schedule) -> Iterator[Batch]:
            steps = range(schedule.native().steps(source.recipe.plan.size))
            return source.batches(schedule, steps, {})

        def batches() -> Iterator[object]:
            recipe = source.recipe
            if runs is None:
                schedule = Schedule(recipe.batch_size, self._shuffle, self.drop_last, random_seed)
                yield from (convert(batch, None) for batch in epoch(source, schedule))
            for number, run in enumerate(runs or ()):
                order = torch.cat(run)
                part = source_for(dataclasses.replace(recipe, plan=self._plan(order)))
                order = order.to(recipe.device)
                for batch in epoch(part, Schedule(len(run[0]), False, False, random_seed, number)):
                    yield convert(batch, order)

        return batches()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def check_ordering(
    batch_size: object = 1, shuffle: object = None, generator: object = None, **samplers: object
) -> None:
    """What torch's DataLoader takes on trust."""
    as_int(batch_size, "batch_size", least=1)
    as_flag(False if shuffle is None else shuffle, "shuffle")
    if not isinstance(generator, torch.Generator | None):
        raise TypeError(f"generator must be a torch.Generator, not {generator!r:.60}")
    for name in ("sampler", "batch_sampler"):
        given = samplers.get(name)
        ordered = isinstance(given, Iterable) and not isinstance(given, str | bytes | dict | set)
        if given is not None and (not ordered or getattr(given, "ndim", None) == 0):
            raise TypeError(f"{name} must yield positions among the inputs, not be {given!r:.60}")


def _fanouts(num_neighbors: NumNeighborsLike, graph: Graph) -> object:
    if isinstance(num_neighbors, dict):
        for key in num_neighbors:
            if not is_key(key):
                raise TypeError(f"num_neighbors has the key {key!r}, which is no edge type")
        hops = {key: as_hops(value, "num_neighbors") for key, value in num_neighbors.items()}
        num_neighbors = NumNeighbors(hops)
    if not isinstance(num_neighbors, NumNeighbors):
        return as_hops(num_neighbors, "num_neighbors")
    if isinstance(num_neighbors.values, dict):
        if graph.relations is None:
            raise TypeError("num_neighbors must be a list, since the graph has no edge types")
        if unknown := num_neighbors.values.keys() - set(map(EdgeTypeStr, graph.relations)):
            raise ValueError(
                f"num_neighbors has the edge type {min(unknown)!r}, which the graph lacks"
            )
    # A copy, as NumNeighbors remembers its answer for the first graph that asks.
    return NumNeighbors(num_neighbors.values, num_neighbors.default).get_values(graph.relations)


def _runs(batches: Iterable[object], count: int, name: str) -> Iterator[list[torch.Tensor]]:
    """Groups batches into what the engine makes in one pass: equal sizes, but for a short last."""
    run: list[torch.Tensor] = []
    for indices in batches:
        items = as_ids(indices, name, count, "inputs").clone()
        if not len(items):
            raise ValueError(f"{name} gives an empty batch")
        for value in map(int, items.aminmax()):
            if not 0 <= value < count:
                raise IndexError(f"{name} gives {value}, but the loader has {count} inputs")
        if run and len(items) > len(run[0]):
            yield run
            run = []
        run.append(items)
        if len(items) < len(run[0]) or len(run) == LONGEST_RUN:
            yield run
            run = []
    if run:
        yield run
