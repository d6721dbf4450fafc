"""What a batch is made of, wherever it is made: plan, sample, gather."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from khop._base import devices
from khop._base.arguments import as_flag, as_function, as_int, as_names, shown
from khop._base.devices import Device
from khop._base.engine import CPU, C
from khop._data import Contents, Dataset, EngineTable, MissingTable, Place, Rows, Table, contents_of
from khop._graph import structure_of
from khop._loader.batch import Batch, Columns, LazyRows, Step
from khop._loader.plans import Plan
from khop._loader.timings import stage
from khop._sampling import Hops, HopSampler, hops_of, mapped

Gathered = dict[Place, torch.Tensor]
EngineTables = dict[Place, EngineTable]
Seconds = dict[str, float]  # by stage
Transform = Callable[[Any], object]
_NO_EDGE_IDS = "the batch has no edge columns, since its sampler gave no e_id of this graph"


class Schedule(NamedTuple):
    """One epoch's order, in which a batch is a pure function of its step."""

    batch_size: int
    shuffle: bool
    drop_last: bool
    random_seed: int
    epoch: int = 0
    rank: int = 0
    world_size: int = 1
    share: "Share | None" = None

    def native(self) -> C.Schedule:
        native = C.Schedule(*self[:7])
        if self.share is not None:
            native.own_items, native.most_items = self.share
        return native


class Share(NamedTuple):
    """The items that one rank keeps to, in place of its turn among all."""

    own: torch.Tensor
    most: int  # that any rank has


@dataclass(frozen=True)
class Recipe:
    data: Dataset
    plan: Plan
    sampler: HopSampler
    batch_size: int
    device: torch.device  # where batches are delivered
    fetch: frozenset[str]  # the columns to gather ahead
    transform: Transform | None = None
    num_workers: int = 0
    mixed: bool = False  # whether host threads sample beside the GPU
    padding: C.Padding | None = None

    @staticmethod
    def checked(
        data: Dataset,
        plan: Plan,
        sampler: HopSampler,
        batch_size: int,
        device: Device | None = None,
        fetch: Iterable[str] | None = None,
        transform: Transform | None = None,
        num_workers: int = 0,
        mixed: bool = False,
    ) -> "Recipe":
        """From a loader's arguments."""
        size = as_int(batch_size, "batch_size", least=1)
        known = {place.name for place, _ in contents_of(data).tables()}
        names = frozenset(known if fetch is None else as_names(fetch, "fetch"))
        for name in names - known:
            raise ValueError(
                f"fetch names the column {name!r}, but the dataset has "
                f"{shown(sorted(known)) or 'none'}"
            )
        found = _device_of(contents_of(data))
        target = devices.usable_device(found if device is None else device)
        if target == CPU != found:
            raise ValueError(f"device is cpu, but the graph or a column is placed on {found}")
        transform, workers = as_function(transform, "transform"), as_int(num_workers, "num_workers")
        mixed = as_flag(mixed, "mixed")
        return Recipe(data, plan, sampler, size, target, names, transform, workers, mixed)

    def fetches(self, device: torch.device) -> dict[Place, Table]:
        """The columns to gather ahead on that device."""
        tables = contents_of(self.data).tables()
        return {p: t for p, t in tables if p.name in self.fetch and t.gathers_on(device)}

    def make(self, epoch: C.Epoch, step: int, seconds: Seconds) -> Batch:
        """Makes one batch on the calling thread, in host memory."""
        with stage(seconds, "sample"):
            if self.padding is None:
                planned = epoch.plan(step)
                batch = self.assemble(
                    planned, self.sampler.draw(self.data.graph, planned.seeds), {}
                )
            else:
                batch = self.from_native(self.native(epoch, {}).draw(step), {})
        with stage(seconds, "gather"):
            return self.gather(batch, CPU)

    def native(self, epoch: C.Epoch, tables: EngineTables) -> C.BatchRecipe:
        """For the engine's own sampler, and those of the columns that the engine gathers."""
        assert self.sampler.options is not None
        fetches = [C.Fetch(place.of_edges, place.owner, t.native()) for place, t in tables.items()]
        graph = structure_of(self.data.graph).native
        return C.BatchRecipe(graph, self.sampler.options, epoch, fetches, self.padding)

    def from_native(self, made: C.Batch, tables: EngineTables) -> Batch:
        """The batch that the engine made from `native(epoch, tables)`."""
        assert self.sampler.options is not None
        planned, columns = made.plan, zip(tables.items(), made.columns, strict=True)
        rows = {place: table.from_native(found) for (place, table), found in columns}
        graph, options = structure_of(self.data.graph), self.sampler.options
        return self.assemble(planned, Hops.of(graph, options, planned.seeds, made.sample), rows)

    def gather(self, batch: Batch, device: torch.device) -> Batch:
        for of_edges, owner, name in self.fetches(device):
            if not of_edges or hops_of(batch).has_edge_ids:
                (batch.edges if of_edges else batch.nodes).of(owner, name)
        return batch

    def deliver(self, batch: Batch) -> Batch:
        """Takes a batch from host memory to the loader's device."""
        if self.device == CPU:
            return batch
        return self.gather(
            mapped(batch, lambda rows: devices.moved(rows, self.device)), self.device
        )

    def assemble(self, planned: C.BatchPlan, hops: Hops, rows: Gathered) -> Batch:
        """The batch with these rows. It can still fetch those of the other columns."""
        contents = contents_of(self.data)
        groups: list[list[dict[str, LazyRows]]] = [[{} for _ in hops.ids(e)] for e in (False, True)]
        for place, table in contents.tables():
            if place.of_edges and not hops.has_edge_ids:
                table = MissingTable(table.shape, table.dtype, _NO_EDGE_IDS)
            lazy = Rows(table, hops.ids(place.of_edges)[place.owner])
            groups[place.of_edges][place.owner][place.name] = rows.get(place, lazy)
        links = planned.links
        pairs = [link.pairs.view(2, -1) for link in links]
        targets = [link.targets_of_negatives for link in links]
        padded = self.padding is not None  # then `input_ids` alone mark a repeat
        step = Step(
            self.plan.keys,
            planned.input_ids,
            planned.padding and not padded,
            pairs,
            targets,
            padded,
        )
        nodes = Columns(hops.schema.types, groups[0])
        edges = Columns(hops.schema.relations, groups[1])
        return self.plan.batch(hops, step, nodes, edges)

    def transformed(self, batch: Batch, seconds: Seconds) -> object:
        if self.transform is None:
            return batch
        with stage(seconds, "transform"):
            return self.transform(batch)


def seconds_of(made: C.Batch) -> Seconds:
    return {"sample": made.sample_seconds, "gather": made.gather_seconds}


def _device_of(data: Contents) -> torch.device:
    """Where the user put the graph or a column; the CPU if nowhere."""
    found = [data.graph.device, *(table.device for _, table in data.tables())]
    gpus = [device for device in found if device.type == "cuda"]
    return max(gpus, key=lambda gpu: gpu.index is not None, default=found[0])
