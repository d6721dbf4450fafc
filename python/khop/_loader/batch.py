"""A sample with the dataset's columns."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch

from khop._base.sharing import TensorMap, map_tensors
from khop._data import Rows, gathered
from khop._graph import Axis, ByRelation
from khop._sampling import Hops, Sample

B = TypeVar("B", bound="Batch")
LazyRows = torch.Tensor | Rows


class Columns(Mapping[str, Any]):
    """A batch's node or edge columns by name, each gathered on first use.

    For a typed graph a value is a dict over the node types or relations that have the column.
    """

    def __init__(self, axis: Axis[Any], groups: list[dict[str, LazyRows]]) -> None:
        self._axis, self.groups = axis, groups  # by node type or relation, and then by name
        self._values: dict[str, object] = {}  # what users have read or set

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            if not [self.of(owner, name) for owner, g in enumerate(self.groups) if name in g]:
                raise KeyError(name)
            self._values[name] = self.lazily(name)
        return self._values[name]

    def __setitem__(self, name: str, value: object) -> None:
        self._values[name] = value

    def __contains__(self, name: object) -> bool:
        return name in self._values or any(name in group for group in self.groups)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(itertools.chain(*self.groups, self._values)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def of(self, owner: int, name: str) -> torch.Tensor:
        """The dataset's rows for one node type or relation."""
        rows = self.groups[owner][name] = gathered(self.groups[owner][name])
        return rows

    def lazily(self, name: str) -> Any:
        """As `self[name]`, but with `Rows` in place of what is not gathered yet."""
        if name in self._values:
            return self._values[name]
        rows = {k: g[name] for k, g in zip(self._axis.keys, self.groups, strict=True) if name in g}
        return rows if self._axis.typed else self.groups[0].get(name)

    def detach_from_dataset(self) -> None:
        """Gathers whatever can still be gathered."""
        for group in self.groups:
            for name, rows in group.items():
                group[name] = rows.table.to_keep(rows.ids) if isinstance(rows, Rows) else rows

    def __getstate__(self) -> dict[str, object]:
        self.detach_from_dataset()
        return vars(self)

    def map_tensors(self, function: TensorMap) -> "Columns":
        twin = object.__new__(Columns)
        vars(twin).update(map_tensors(vars(self), function))
        return twin


class Step(NamedTuple):
    """Which of a loader's inputs a batch holds. The lists go by node type or by target relation."""

    keys: Sequence[object]
    input_ids: list[torch.Tensor]
    padding: bool  # whether the batch is a repeat that only evens out the ranks' steps
    link_pairs: list[torch.Tensor]
    targets_of_negatives: list[torch.Tensor]
    fixed_shape: bool = False  # whether the loader pads its batches

    def map_tensors(self, function: TensorMap) -> "Step":
        return Step(*map_tensors(tuple(self), function))


class Batch(Sample):
    """A `Sample` with the dataset's columns. `batch.x` is short for `batch.nodes["x"]`.

    Pickling or pinning it first gathers the columns that have not been read yet.

    Attributes:
        nodes: The node columns, with a row for each of `n_id`.
        edges: The edge columns, with a row for each of `e_id`.
        input_id: Where the batch's seeds stand among those that the loader was given.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> data = khop.Dataset(graph, {"x": torch.randn(4, 8)})
        >>> batch = next(iter(khop.NodeLoader(data, [0], [-1], batch_size=1)))
        >>> batch.n_id, batch.x.shape
        (tensor([0, 1, 2]), torch.Size([3, 8]))
    """

    def __init__(self, hops: Hops, step: Step, nodes: Columns, edges: Columns) -> None:
        super().__init__(hops)
        self._step = step
        self.input_id = self._by_input(step.input_ids)
        self.nodes, self.edges = nodes, edges
        for name, value in hops.extras.items():
            if hasattr(type(self), name) or name in (*vars(self), *nodes, *edges):
                raise ValueError(f"sampler set the attribute {name!r}, which a batch has already")
            vars(self)[name] = value

    @property
    def seed_mask(self) -> torch.Tensor | dict[Any, torch.Tensor]:
        """A flag for each of `input_id`: false where the loader only fills up a batch.

        That is a repeat that evens out the ranks' steps, a row that `pad=True` has added, or a
        node of a subgraph that is none of the loader's seeds.
        """
        return self._by_input(
            [(ids >= 0) & (not self._step.padding) for ids in self._step.input_ids]
        )

    def pin_memory(self: B) -> B:
        """A copy in page-locked memory, from which `to(device, non_blocking=True)` never waits."""
        self.nodes.detach_from_dataset()
        self.edges.detach_from_dataset()
        return super().pin_memory()

    def _by_input(self, values: list[torch.Tensor]) -> torch.Tensor | dict[Any, torch.Tensor]:
        typed = self._hops.schema.typed
        return dict(zip(self._step.keys, values, strict=True)) if typed else values[0]

    def _shapes(self) -> dict[str, object]:
        columns = {name: part.lazily(name) for part in (self.edges, self.nodes) for name in part}
        return {**super()._shapes(), **{n: v for n, v in columns.items() if n not in vars(self)}}

    def __getattr__(self, name: str) -> Any:
        for columns in map(self.__dict__.get, ("nodes", "edges")):
            if columns is not None and name in columns:
                return columns[name]
        raise AttributeError(f"the batch has no field or column {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        # `batch.x = ...` must reach models too, which read `batch.nodes`.
        if "nodes" in self.__dict__ and name in self.nodes and name not in self.__dict__:
            self.nodes[name] = value
        else:
            super().__setattr__(name, value)


class LinkBatch(Batch):
    """A `Batch` whose seeds are the ends of its pairs, and whose `input_id` counts targets.

    For a typed graph, `input_id` and the fields below are dicts by target relation.
    """

    @cached_property
    def pairs(self) -> ByRelation[torch.Tensor]:
        """Sources and destinations as rows of `n_id`: the targets, then their negatives."""
        return self._by_input(self._step.link_pairs)

    @cached_property
    def labels(self) -> ByRelation[torch.Tensor]:
        """For each pair, 1.0 if it is a target and 0.0 if it is a negative."""
        parts = zip(self._step.link_pairs, self._step.input_ids, strict=True)
        return self._by_input(
            [(torch.arange(p.shape[1], device=p.device) < len(ids)).float() for p, ids in parts]
        )

    @cached_property
    def triplets(self) -> ByRelation[torch.Tensor]:
        """For each negative, the rows of its source, its target's destination and its own."""
        step = self._step
        parts = zip(step.link_pairs, step.targets_of_negatives, step.input_ids, strict=True)
        return self._by_input([torch.cat([p[:, t], p[1:, len(ids) :]]) for p, t, ids in parts])

    def _shapes(self) -> dict[str, object]:
        return {**super()._shapes(), "pairs": self.pairs}


def step_of(batch: Batch) -> Step:
    return batch._step  # noqa: SLF001 (the one way into a Batch)
