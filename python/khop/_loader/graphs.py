"""Batches of whole small graphs."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from khop._base.arguments import ArrayLike, as_selection
from khop._base.devices import Device
from khop._base.engine import CPU, C, context
from khop._data import GraphDataset, Rows, Table, as_table, gathered, starts_of, table_of
from khop._graph import structure_of
from khop._loader.base import Loader
from khop._loader.batch import Batch, Columns, LazyRows, Step
from khop._loader.recipe import Recipe, Transform
from khop._sampling import Hops, seeds_alone


class GraphBatch(Batch):
    """Small graphs joined into one, each with consecutive rows. Its `input_id` counts graphs.

    A model gives a row for each node, and `khop.nn.readout` turns those into one for each graph.

    Attributes:
        graphs: The columns with a row for each graph. `batch.y` finds those too.
        num_graphs: How many the batch holds.
    """

    def __init__(self, hops: Hops, step: Step, columns: Sequence[Columns], sizes: LazyRows) -> None:
        nodes, edges, self.graphs = columns
        super().__init__(hops, step, nodes, edges)
        self._sizes, self.num_graphs = sizes, len(step.input_ids[0])
        del self.batch

    @cached_property
    def ptr(self) -> torch.Tensor:
        """The first row of each graph, and the end of the last."""
        return starts_of(gathered(self._sizes))

    @cached_property
    def batch(self) -> torch.Tensor:  # type: ignore[override]
        """Each node's graph, counted within the batch."""
        return torch.repeat_interleave(self.ptr.diff(), output_size=len(self._hops.node_ids[0]))

    def __getstate__(self) -> dict[str, object]:
        self._sizes = gathered(self._sizes)
        return super().__getstate__()

    def pin_memory(self) -> "GraphBatch":
        """A copy in page-locked memory, from which `to(device, non_blocking=True)` never waits."""
        self.graphs.detach_from_dataset()
        return super().pin_memory()

    def _shapes(self) -> dict[str, object]:
        return {**{name: self.graphs.lazily(name) for name in self.graphs}, **super()._shapes()}

    def __getattr__(self, name: str) -> Any:
        found = [self.__dict__.get(kind, ()) for kind in ("nodes", "edges", "graphs")]
        is_own = [name in columns for columns in found] == [False, False, True]
        return self.graphs[name] if is_own else super().__getattr__(name)


class GraphLoader(Loader):
    """Yields a `GraphBatch` for each `batch_size` graphs, joined on the engine's threads.

    Args:
        data: The graphs.
        graphs: Ids or a mask of those to load, each at most once (default: all).
        batch_size: Graphs per batch.
        shuffle: Put the graphs in a new order each epoch. The rest is as in `NodeLoader`.

    Examples:
        >>> graph = khop.Graph.from_edges([[0, 1, 2], [1, 2, 0]])
        >>> ring = khop.Dataset(graph, {"x": torch.ones(3, 2)})
        >>> rings = khop.GraphDataset.from_list([ring, ring], {"y": torch.tensor([0, 1])})
        >>> next(iter(khop.GraphLoader(rings, batch_size=2))).batch
        tensor([0, 0, 0, 1, 1, 1])
    """

    def __init__(
        self,
        data: GraphDataset,
        graphs: ArrayLike | None = None,
        *,
        batch_size: int,
        shuffle: bool = False,
        drop_last: bool = False,
        random_seed: int | None = None,
        device: Device | None = None,
        fetch: Iterable[str] | None = None,
        distributed: bool = False,
        transform: Transform | None = None,
        num_workers: int = 0,
    ) -> None:
        if not isinstance(data, GraphDataset):
            raise TypeError(f"data must be a khop.GraphDataset, not {type(data).__name__}")
        chosen = torch.arange(len(data), device="cpu")
        if graphs is not None:
            chosen = as_selection(graphs, "graphs", len(data), "graphs")
            C.check_row_ids(context(), "graphs", chosen, len(data))
        if len(chosen.unique()) < len(chosen):
            raise ValueError("graphs holds a graph twice, but a batch has each node once")
        plan = GraphPlan(starts_of(data.sizes), chosen, table_of(data.sizes[chosen]), {})
        sampler = seeds_alone(structure_of(data.data.graph))
        making = batch_size, device, fetch, transform, num_workers
        recipe = Recipe.checked(data.data, plan, sampler, *making)
        # These rows are few, so they are kept where the batches are delivered.
        plan = dataclasses.replace(plan, sizes=table_of(data.sizes[chosen].to(recipe.device)))
        for name, column in data.graphs.items():
            rows = as_table(column, name).gather(chosen)
            plan.tables[name] = as_table(rows.to(recipe.device), name)
        recipe = dataclasses.replace(recipe, plan=plan)
        super().__init__(recipe, shuffle, drop_last, random_seed, distributed)


@dataclass
class GraphPlan:
    starts: torch.Tensor  # each graph's first node
    chosen: torch.Tensor
    sizes: Table  # this and the tables have a row for each of `chosen`
    tables: dict[str, Table]
    keys: Sequence[object] = ("",)

    def __post_init__(self) -> None:
        self.size = len(self.chosen)

    def batch(self, hops: Hops, step: Step, nodes: Columns, edges: Columns) -> GraphBatch:
        def rows(table: Table) -> LazyRows:
            """On a GPU they wait for the stream that uses them."""
            lazy = Rows(table, step.input_ids[0])
            return gathered(lazy) if lazy.device == CPU else lazy

        graphs = Columns(hops.schema.types, [{name: rows(t) for name, t in self.tables.items()}])
        return GraphBatch(hops, step, (nodes, edges, graphs), rows(self.sizes))

    def epoch(self, schedule: C.Schedule, parts: C.PartitionedGraph | None = None) -> C.Epoch:
        groups = C.NodeGroups(self.starts, self.starts[:0].int())
        return C.group_epoch(schedule, [groups], self.chosen, [], [])

    def seed_nodes(self) -> list[torch.Tensor]:
        return [torch.arange(int(self.starts[-1]), device="cpu")]

    def identity(self) -> list[object]:
        return [self.starts, self.chosen]
