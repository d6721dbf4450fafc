"""Exact inference, one layer at a time.

Each layer runs over pieces of the nodes with all their neighbours, reading the previous layer's
table in place. The work follows the edges, not the product of the layers' fan-outs.
On the CPU, a layer that fits the budget takes the whole graph at once instead, which needs no
sampling, visits communities together, and projects each row only once.
On a GPU, the graph, the input and the tables between layers each stay there if they fit.
"""

import mmap
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import torch
from rich.progress import Progress

from khop._base import devices
from khop._base.arguments import as_int
from khop._base.engine import CPU, C
from khop._base.records import naming
from khop._base.sharing import TensorMap
from khop._data import Dataset, RemoteTable, Rows, Table, contents_of, gathered, table_of, tiered
from khop._graph import Bipartite, Block, bipartite_of, structure_of
from khop._sampling import NO_IDS, Sample, hops_of, sample
from khop.nn._stack import Activations, Stack, stages_of

Ids = list[torch.Tensor]  # by node type
Layers = list[Table | None]  # the rows between two layers, by node type

_BYTES_PER_EDGE = 128  # a sample's own, with the layers' per-edge numbers
_ROW_COPIES = 3  # how many rows of the widest kind a layer may hold for each edge or node
_WHOLE_SHARE = 0.75  # of the budget; the rest is for the pieces of a later layer
_PROBE_NODES = 16  # a first piece this small shows how wide the rows are


class Limits(NamedTuple):
    budget: int  # bytes
    spill: Path | None


class Run:
    def __init__(
        self,
        model: Stack,
        data: Dataset,
        time: int | None,
        limits: Limits,
        bar: Progress,
    ) -> None:
        self.model, self.data = stages_of(model), data
        (self.budget, self.spill), self.bar = limits, bar
        self.time = None if time is None else as_int(time, "time", least=-(2**63))
        self.schema = structure_of(data.graph).schema
        self.counts = structure_of(data.graph).node_counts
        self.types = self.schema.types
        weight = next(model.parameters(), torch.empty(0, device="cpu"))
        self.device, self.dtype = weight.device, weight.dtype
        self.held: dict[int, int] = {}  # the tables in memory: bytes by address
        self.prepare()

    def prepare(self) -> None:
        self.graph = self.data.graph.to(CPU) if self.device == CPU else self.data.graph

    def fits_on_gpu(self, size: int) -> bool:
        """The other half of the free memory is for the pieces."""
        return self.device.type == "cuda" and size <= devices.free_bytes(self.device) // 2

    def place_graph(self, reads_all: bool) -> None:
        if self.device != CPU and self.graph.device == CPU:
            moves = reads_all and self.fits_on_gpu(self.graph.nbytes)
            self.graph = self.graph.to(self.device) if moves else self.graph.pin()

    def placed(self, table: Table, reads_all: bool) -> Table:
        """The table as the model's device reads it."""
        if self.device == CPU or (rows := table.movable_rows()) is None:
            return table
        cache = rows.nbytes if reads_all and self.fits_on_gpu(rows.nbytes) else 0
        return tiered(table, self.device, cache, host="staged")

    def in_degrees(self, t: int, ids: torch.Tensor) -> torch.Tensor:
        return structure_of(self.graph).in_degrees(t, ids)

    def goes_on(self, wanted: bool) -> bool:
        return wanted

    def as_given(self, values: Sequence[torch.Tensor | Rows | None]) -> Activations:
        """As models take them: types without a value are left out."""
        if not self.types.typed:
            return values[0]
        return {t: v for t, v in zip(self.types.keys, values, strict=True) if v is not None}

    def needed(self, depth: int, asked: Ids | None) -> list[Ids | None]:
        """The nodes of the input, and then of each layer's output. None is all."""
        needed: list[Ids | None] = [asked and [ids.unique() for ids in asked]]
        for _ in range(depth):
            needed.insert(0, needed[0] and self.with_neighbours(needed[0]))
        return needed

    def all_layers(
        self, depth: int, asked: Ids | None, summary: TensorMap | None
    ) -> list[torch.Tensor | None]:
        self.place_graph(reads_all=asked is None)
        needed = self.needed(depth, asked)
        tables: Layers = [columns.get("x") for columns in contents_of(self.data).nodes]
        stored = None  # which nodes the tables hold, if not all
        if self.model.encodes or depth == 0:
            tables = self.layer("inputs", tables, None, needed[0], None, depth == 0)
            stored = needed[0]
        for step, nodes in enumerate(needed[1:]):
            name, last = f"layer {step + 1}/{depth}", step + 1 == depth
            summing_up = summary if last else None
            if nodes is None and (x := self.whole_input(step, tables)) is not None:
                tables = [table_of(self.whole_layer(name, step, x, summing_up))]
                del x
            else:
                tables = self.layer(name, tables, stored, nodes, step, last, summing_up)
            stored = nodes
        rows = [None if table is None else table.host_rows() for table in tables]
        return [x if x is None else self.result(t, x, stored, asked) for t, x in enumerate(rows)]

    def result(
        self, t: int, table: torch.Tensor, stored: Ids | None, asked: Ids | None
    ) -> torch.Tensor:
        if asked is None or stored is None:
            return table
        return table[torch.searchsorted(stored[t], asked[t])]

    def input_rows(
        self, t: int, table: Table, stored: Ids | None, ids: torch.Tensor
    ) -> torch.Tensor | Rows:
        if isinstance(table, RemoteTable):
            return table.fetched(ids.cpu()).to(self.device)
        return Rows(table, ids if stored is None else torch.searchsorted(stored[t], ids))

    def one_hop(self, seeds: Ids, fanouts: list[int]) -> Sample:
        times = None
        if self.time is not None:
            times = self.types.pack([torch.full_like(ids, self.time) for ids in seeds])
        gpu = self.device.index if self.device.type == "cuda" else -1  # for a pinned graph
        with warnings.catch_warnings(), torch.cuda.device(gpu):
            warnings.simplefilter("ignore", UserWarning)  # about seeds that no relation points at
            return sample(
                self.graph, self.types.pack(seeds), fanouts, random_seed=0, seed_time=times
            )

    def with_neighbours(self, nodes: Ids) -> Ids:
        reached = list(nodes)
        for _, _, seeds in self.pieces(nodes, lambda: _BYTES_PER_EDGE, with_edges=True):
            found = hops_of(self.one_hop(seeds, [-1])).node_ids
            reached = [
                torch.cat([a, b.cpu()]).unique() for a, b in zip(reached, found, strict=True)
            ]
        return reached

    def pieces(
        self, nodes: Ids | None, cost: Callable[[], int], with_edges: bool
    ) -> Iterator[tuple[int, int, Ids]]:
        """A node type, a first row and seeds, of a size that a quarter of the budget holds."""
        for t, count in enumerate(self.counts):
            ids = torch.arange(count, device="cpu") if nodes is None else nodes[t]
            sizes = 1 + self.in_degrees(t, ids) if with_edges else torch.ones_like(ids)
            totals, first = sizes.cumsum_(0), 0
            while True:
                limit = (int(totals[first - 1]) if first else 0) + self.budget // 4 // cost()
                last = max(int(torch.searchsorted(totals, limit, right=True)), first + 1)
                last = min(last, len(ids), len(ids) if first else _PROBE_NODES)
                seeds = [NO_IDS] * len(self.types)
                seeds[t] = ids[first:last]
                yield t, first, seeds
                if not self.goes_on((first := last) < len(ids)):
                    break

    def whole_input(self, step: int, tables: Layers) -> torch.Tensor | None:
        """The input of a step, if the step can take the whole graph at once within the budget."""
        graph, table = structure_of(self.graph), tables[0]
        if self.device != CPU or self.time is not None or self.types.typed or graph.hidden:
            return None
        rows = table.movable_rows() if table else None
        if table is None or rows is None or table.given is not rows:  # not one plain tensor
            return None
        if rows.dtype != self.dtype or torch.is_autocast_enabled("cpu"):
            return None
        size = self.model.step_bytes(step, self.counts[0], graph.edge_counts[0])
        return rows if sum(self.held.values()) + size <= self.budget * _WHOLE_SHARE else None

    def whole_layer(
        self, name: str, step: int, x: torch.Tensor, summary: TensorMap | None
    ) -> torch.Tensor:
        task = self.bar.add_task(name, total=1)
        C.release_pool()  # the tables of earlier layers
        # A block of its own, so that the graph does not keep the edges that the layer derives.
        edges = bipartite_of(cast(Block, structure_of(self.graph).block)).adjacency
        out = cast(torch.Tensor, self.model.step(step, Block(Bipartite(edges, True)), x))
        if summary is not None:
            piece = self.budget // 8 // (_ROW_COPIES * out.shape[1:].numel() * out.itemsize) + 1
            out = torch.cat([summary(rows) for rows in out.split(piece)])
        self.held = {out.data_ptr(): out.nbytes}
        self.bar.advance(task)
        return out

    def layer(
        self,
        name: str,
        tables: Layers,
        stored: Ids | None,
        nodes: Ids | None,
        step: int | None,
        is_last: bool,
        summary: TensorMap | None = None,
    ) -> Layers:
        """The tables after one step, or after the model's encoding if `step` is None."""
        counts = self.counts if nodes is None else [*map(len, nodes)]
        task = self.bar.add_task(name, total=sum(counts))
        outputs: Layers = [None] * len(tables)
        widths = {table.row_bytes() for table in tables if table}
        tables = [table and self.placed(table, reads_all=nodes is None) for table in tables]
        stored = stored and [ids.to(self.device) for ids in stored]

        def cost() -> int:
            return _BYTES_PER_EDGE + _ROW_COPIES * max(widths, default=0)

        for t, first, seeds in self.pieces(nodes, cost, with_edges=step is not None):
            drawn = self.one_hop(seeds, [] if step is None else [-1])
            x = self.as_given(
                [
                    None
                    if table is None
                    else self.input_rows(u, table, stored, hops_of(drawn).node_ids[u])
                    for u, table in enumerate(tables)
                ]
            )
            if step is None:
                out = self.model.encode(x, drawn.n_id)
            else:
                out = self.model.step(step, drawn.blocks[0], x)
            rows = self.types.unpack(out, "the output")[t]
            if rows is not None:
                rows = gathered(rows)
                widths.add(rows.shape[1:].numel() * max(rows.itemsize, 4))
                rows = rows if summary is None else summary(rows)
                table = outputs[t] = outputs[t] or table_of(
                    self.new_table(counts[t], rows, is_last)
                )
                table.host_rows()[first : first + len(rows)] = rows.to_dense()
            self.bar.advance(task, len(seeds[t]))
        kept = {table.host_rows().data_ptr() for table in outputs if table}
        self.held = {address: size for address, size in self.held.items() if address in kept}
        return outputs

    def new_table(self, count: int, like: torch.Tensor, is_result: bool) -> torch.Tensor:
        shape = (count, *like.shape[1:])
        size = torch.Size(shape).numel() * like.itemsize
        if not is_result and self.fits_on_gpu(size):
            return torch.empty(shape, dtype=like.dtype, device=self.device)
        if size == 0 or sum(self.held.values()) + size <= self.budget // 2:
            table = torch.empty(shape, dtype=like.dtype, device="cpu")
            self.held[table.data_ptr()] = size
            return table
        folder = self.spill or Path(tempfile.gettempdir())
        with naming(folder), tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, size)  # or a full disk would be a crash later
            return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=like.dtype).view(shape)
