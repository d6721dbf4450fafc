"""A sample with the dataset's columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from khop._columns import Column, Rows, take
from khop._dataset import Dataset
from khop._engine import C
from khop._sample import Sample
from khop._schema import Axis


class Columns(Mapping[str, Any]):
    """A batch's node or edge columns by name, each gathered on first use.

    For a typed graph a value is a dict over the node types or relations that have the column.
    """

    def __init__(
        self, axis: Axis[Any], tables: list[dict[str, Column]], ids: list[torch.Tensor]
    ) -> None:
        self._axis, self._tables, self._ids = axis, tables, ids
        self._gathered: dict[tuple[int, str], torch.Tensor] = {}
        self._values: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            owners = [index for index, tables in enumerate(self._tables) if name in tables]
            if not owners:
                raise KeyError(name)
            rows = {self._axis.keys[owner]: self._gather(owner, name) for owner in owners}
            self._values[name] = rows if self._axis.typed else self._gather(0, name)
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = value

    def __contains__(self, name: object) -> bool:
        return name in self._values or any(name in tables for tables in self._tables)

    def __iter__(self) -> Iterator[str]:
        stored = (name for tables in self._tables for name in tables)
        return iter(dict.fromkeys([*stored, *self._values]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _gather(self, owner: int, name: str) -> torch.Tensor:
        if (owner, name) not in self._gathered:
            self._gathered[owner, name] = take(Rows(self._tables[owner][name], self._ids[owner]))
        return self._gathered[owner, name]

    def _lazily(self, name: str) -> Any:
        """As `self[name]`, but with `Rows` in place of what is not gathered yet."""
        if name in self._values:
            return self._values[name]
        rows = {
            key: self._gathered.get((owner, name), Rows(tables[name], self._ids[owner]))
            for owner, (key, tables) in enumerate(zip(self._axis.keys, self._tables, strict=True))
            if name in tables
        }
        return rows if self._axis.typed else rows.get("")


class Batch(Sample):
    """A `Sample` with the dataset's columns. `batch.x` is short for `batch.nodes["x"]`.

    Attributes:
        nodes: The node columns, with a row for each of `n_id`.
        edges: The edge columns, with a row for each of `e_id`.
        input_id: Where the batch's seeds stand among those that the loader was given.
    """

    def __init__(
        self, data: Dataset, options: C.SampleOptions, plan: C.BatchPlan, drawn: C.Sample
    ) -> None:
        super().__init__(data.graph, options, plan.seeds, drawn)
        self._input_ids, self._padding = plan.input_ids, plan.padding
        self.input_id: Any = self._by_input(self._input_ids)
        self.nodes = Columns(self._schema.types, data._node_columns, self._node_ids)
        self.edges = Columns(self._schema.relations, data._edge_columns, self._edge_ids)

    @property
    def seed_mask(self) -> Any:
        """A flag for each of `input_id`: false in a repeat that evens out the ranks' steps."""
        return self._by_input(
            [torch.full_like(ids, not self._padding, dtype=torch.bool) for ids in self._input_ids]
        )

    def _by_input(self, values: list[torch.Tensor]) -> Any:
        return self._schema.types.pack(values)

    def __getattr__(self, name: str) -> Any:
        for columns in map(self.__dict__.get, ("nodes", "edges")):
            if columns is not None and name in columns:
                return columns[name]
        raise AttributeError(f"the batch has no field or column {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        # `batch.x = ...` must reach models too, which read `batch.nodes`.
        if "nodes" in self.__dict__ and name in self.nodes and name not in self.__dict__:
            self.nodes[name] = value
        else:
            super().__setattr__(name, value)
