"""Exact inference, one layer at a time.

Each layer runs over pieces of the nodes with all their neighbours, reading the previous layer's
table in place. The work follows the edges, not the product of the layers' fan-outs.
"""

import mmap
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress

from khop._columns import Column, Rows
from khop._convert import as_bytes, as_flag, as_int
from khop._dataset import Dataset, as_dataset
from khop._engine import CPU, C
from khop._features import Features
from khop._graph import Graph
from khop._options import NO_IDS, node_seeds
from khop._sample import Sample, sample
from khop.nn._linear import gathered
from khop.nn._stack import Stack

Ids = list[torch.Tensor]  # by node type
Tables = list[Column | None]

_BYTES_PER_EDGE = 128  # a sample's own, with the layers' per-edge numbers
_ROW_COPIES = 3  # how many rows of the widest kind a layer may hold for each edge or node
_PROBE_NODES = 16  # a first piece this small shows how wide the rows are


def infer(
    model: torch.nn.Module,
    data: Dataset | Graph,
    nodes: Any = None,
    *,
    embeddings: bool = False,
    time: int | None = None,
    memory: int | str = "2GiB",
    spill: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Any:
    """The model's output with every neighbour counted, on the CPU; a dict by type if typed.

    Args:
        model: One of khop's models, or a `khop.nn.Sequential`. It runs where its parameters are.
        data: The dataset, whose column "x" is the input.
        nodes: Ids or a mask, if only some rows are wanted. Only their neighbourhoods are computed.
        embeddings: Return the input of the last layer instead of its output.
        time: Use only what came strictly before this time.
        memory: A budget for the process's own memory. Tables beyond it go to memory-mapped files.
        spill: The folder for those files, which have no names and vanish with their tensors.
        progress: Show a progress bar. By default, on a terminal.
    """
    model = getattr(model, "_orig_mod", getattr(model, "module", model))  # compiled or DDP
    if not isinstance(model, Stack):
        raise TypeError(
            f"infer cannot find the layers of {type(model).__name__}; "
            "build the model as a khop.nn.Sequential"
        )
    data = as_dataset(data)
    depth = model._depth - as_flag(embeddings, "embeddings")
    asked = None if nodes is None else node_seeds(data.graph, nodes, None).ids
    modes = {module: module.training for module in model.modules()}
    console = Console(stderr=True)
    shown = console.is_terminal if progress is None else progress
    C.release_pool()  # what training left idle must not count against the budget
    try:
        with torch.no_grad(), Progress(console=console, transient=True, disable=not shown) as bar:
            run = _Run(model.eval(), data, time, as_bytes(memory, "memory"), spill, bar)
            tables = run.all_layers(depth, asked)
    finally:
        for module, mode in modes.items():
            module.training = mode
        C.release_pool()
    return run.as_given(tables)


class _Run:
    def __init__(
        self, model: Stack, data: Dataset, time: int | None, budget: int, spill: Any, bar: Progress
    ) -> None:
        self.model, self.data, self.budget, self.spill, self.bar = model, data, budget, spill, bar
        self.time = None if time is None else as_int(time, "time", least=-(2**63))
        self.types = data.graph._schema.types
        self.device = next(model.parameters(), torch.empty(0)).device
        graph = data.graph
        self.graph = (
            graph.to(CPU) if self.device == CPU else graph if graph.device != CPU else graph.pin()
        )
        self.held: dict[int, int] = {}  # the tables in memory: bytes by address

    def as_given(self, values: list[Any]) -> Any:
        """As models take them: types without a value are left out."""
        if not self.types.typed:
            return values[0]
        return {t: v for t, v in zip(self.types.keys, values, strict=True) if v is not None}

    def all_layers(self, depth: int, asked: Ids | None) -> Tables:
        needed: list[Ids | None] = [asked and [ids.unique() for ids in asked]]
        for _ in range(depth):
            needed.insert(0, needed[0] and self.with_neighbours(needed[0]))
        tables: Tables = [columns.get("x") for columns in self.data._node_columns]
        stored = None  # which nodes the tables hold, if not all
        if self.model._encodes or depth == 0:
            tables, stored = self.layer("inputs", tables, None, needed[0], None), needed[0]
        for step in range(depth):
            name = f"layer {step + 1}/{depth}"
            tables, stored = (
                self.layer(name, tables, stored, needed[step + 1], step),
                needed[step + 1],
            )
        if asked is None or stored is None:
            return tables
        return [
            table[torch.searchsorted(kept, ids)] if table is not None and len(ids) else table
            for table, kept, ids in zip(tables, stored, asked, strict=True)
        ]

    def one_hop(self, seeds: Ids, fanouts: list[int]) -> Sample:
        times = None
        if self.time is not None:
            times = self.types.pack([torch.full_like(ids, self.time) for ids in seeds])
        on_device = self.types.pack([ids.to(self.device) for ids in seeds])
        with warnings.catch_warnings():  # about seeds that no relation points at
            warnings.simplefilter("ignore", UserWarning)
            return sample(self.graph, on_device, fanouts, random_seed=0, seed_time=times)

    def with_neighbours(self, nodes: Ids) -> Ids:
        reached = list(nodes)
        for _, _, seeds in self.pieces(nodes, lambda: _BYTES_PER_EDGE, with_edges=True):
            found = self.one_hop(seeds, [-1])._node_ids
            reached = [
                torch.cat([a, b.cpu()]).unique() for a, b in zip(reached, found, strict=True)
            ]
        return reached

    def pieces(
        self, nodes: Ids | None, cost: Callable[[], int], with_edges: bool
    ) -> Iterator[tuple[int, int, Ids]]:
        """A node type, a first row and seeds, of a size that a quarter of the budget holds."""
        for t, count in enumerate(self.graph._node_counts):
            ids = torch.arange(count) if nodes is None else nodes[t]
            sizes = torch.ones_like(ids)
            for arrays, ends in zip(
                self.graph._edge_arrays, self.graph._schema.endpoints, strict=True
            ):
                if with_edges and ends[1] == t:
                    sizes += arrays["indptr"][ids + 1] - arrays["indptr"][ids]
            totals, first = sizes.cumsum_(0), 0
            while True:
                limit = (int(totals[first - 1]) if first else 0) + self.budget // 4 // cost()
                last = max(int(torch.searchsorted(totals, limit, right=True)), first + 1)
                last = min(last, len(ids), len(ids) if first else _PROBE_NODES)
                yield (
                    t,
                    first,
                    [ids[first:last] if u == t else NO_IDS for u in range(len(self.types))],
                )
                if (first := last) == len(ids):
                    break

    def layer(
        self, name: str, tables: Tables, stored: Ids | None, nodes: Ids | None, step: int | None
    ) -> Tables:
        """The tables after one step, or after the model's encoding if `step` is None."""
        counts = self.graph._node_counts if nodes is None else [*map(len, nodes)]
        task = self.bar.add_task(name, total=sum(counts))
        inputs = [self.readable(table) for table in tables]
        outputs: list[torch.Tensor | None] = [None] * len(tables)

        def cost() -> int:
            return _BYTES_PER_EDGE + _ROW_COPIES * max(map(_row_bytes, [*tables, *outputs]))

        for t, first, seeds in self.pieces(nodes, cost, with_edges=step is not None):
            drawn = self.one_hop(seeds, [] if step is None else [-1])
            ids = drawn._node_ids
            if stored is not None:
                ids = [
                    torch.searchsorted(kept.to(self.device), n)
                    for kept, n in zip(stored, ids, strict=True)
                ]
            x = self.as_given(
                [None if c is None else Rows(c, n) for c, n in zip(inputs, ids, strict=True)]
            )
            if step is None:
                out = self.model._encode(x, drawn.n_id)
            else:
                out = self.model._step(step, drawn.blocks[0], x)
            rows = gathered(out.get(self.types.keys[t]) if self.types.typed else out)
            if rows is not None:
                table = outputs[t]
                table = outputs[t] = self.new_table(counts[t], rows) if table is None else table
                table[first : first + len(rows)] = rows.to_dense()
            self.bar.advance(task, len(seeds[t]))
        kept = {table.data_ptr() for table in outputs if table is not None}
        self.held = {address: size for address, size in self.held.items() if address in kept}
        return list(outputs)

    def readable(self, table: Column | None) -> Column | None:
        on_host = isinstance(table, torch.Tensor) and table.is_cpu and table.layout == torch.strided
        if self.device != CPU and isinstance(table, torch.Tensor) and on_host:
            return Features(table.detach(), self.device, host="staged")
        return table

    def new_table(self, count: int, like: torch.Tensor) -> torch.Tensor:
        shape = (count, *like.shape[1:])
        size = torch.Size(shape).numel() * like.itemsize
        if size == 0 or sum(self.held.values()) + size <= self.budget // 2:
            table = torch.empty(shape, dtype=like.dtype)
            self.held[table.data_ptr()] = size
            return table
        with tempfile.TemporaryFile(dir=self.spill) as file:
            os.posix_fallocate(
                file.fileno(), 0, size
            )  # a full disk is an error here, not a crash later
            return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=like.dtype).view(shape)


def _row_bytes(table: Column | None) -> int:
    if table is None:
        return 0
    if isinstance(table, torch.Tensor) and table.layout == torch.sparse_csr:
        return 24 * len(table.values()) // max(len(table), 1)
    return table.shape[1:].numel() * max(table.dtype.itemsize, 4)
