"""Where a GPU loader keeps the graph and each column, unless the user has placed them."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch

from khop import _gpu
from khop._columns import Column, host_rows, is_sparse
from khop._dataset import Dataset
from khop._features import Features

SHARE_OF_FREE_MEMORY = 0.5  # the rest is for batches, activations and the model


class Budget(NamedTuple):
    graph_on_gpu: bool
    column_bytes: list[int]


def divide(free_bytes: int, graph_bytes: int, column_bytes: list[int]) -> Budget:
    """The graph comes first, as its small random reads suit PCIe least; then small columns."""
    left = int(free_bytes * SHARE_OF_FREE_MEMORY)
    graph_on_gpu = graph_bytes <= left
    left -= graph_bytes * graph_on_gpu
    given = [0] * len(column_bytes)
    for done, index in enumerate(sorted(range(len(given)), key=column_bytes.__getitem__)):
        given[index] = min(column_bytes[index], left // (len(given) - done))
        left -= given[index]
    return Budget(graph_on_gpu, given)


def device_of(data: Dataset) -> torch.device:
    """Where the user put the graph or a column; the CPU if nowhere."""
    devices = [data.graph.device, *(column.device for *_, column in data._columns())]
    gpus = [device for device in devices if device.type == "cuda"]
    return max(gpus, key=lambda gpu: gpu.index is not None, default=devices[0])


# Loaders of one dataset share its copies for as long as one of them lives.
_placed: "weakref.WeakValueDictionary[tuple[int, torch.device], Placed]" = (
    weakref.WeakValueDictionary()
)


class Placed:
    """A dataset as a GPU reads it."""

    def __init__(
        self, data: Dataset, device: torch.device, scores: Callable[[], list[torch.Tensor]]
    ):
        self.original = data  # keeps its id from being reused
        graph = data.graph
        movable = [
            (of_edges, owner, name, host_rows(column))
            for of_edges, owner, name, column in data._columns()
            if column.device.type == "cpu" and not is_sparse(column) and not column.requires_grad
        ]
        told = graph.device.type == "cuda"
        budget = divide(
            _gpu.free_bytes(device), 0 if told else graph.nbytes, [m[3].nbytes for m in movable]
        )
        if not told:
            graph = graph.to(device) if budget.graph_on_gpu else graph.pin()
        graph._resident(device)
        notes = [f"graph in {'pinned host' if graph._pinned else 'GPU'} memory"]

        self.data = data._with_graph(graph)
        chances = None
        for (of_edges, owner, name, rows), size in zip(movable, budget.column_bytes, strict=True):
            columns = (self.data._edge_columns if of_edges else self.data._node_columns)[owner]
            dtype = columns[name].dtype
            if size == rows.nbytes and dtype == rows.dtype:
                columns[name] = rows.to(device)
                continue
            if size and not of_edges:
                chances = chances or scores()
            hot = None if of_edges or not chances else chances[owner]
            columns[name] = Features(rows, device, size, scores=hot, dtype=dtype)
        for of_edges, owner, name, column in self.data._columns():
            axis = graph._schema.relations if of_edges else graph._schema.types
            notes.append(f"{axis.label(name, owner)} {_settle(column, name, device)}")
        self.description = f"{device}: {'; '.join(notes)}"


def _settle(column: Column, name: str, device: torch.device) -> str:
    """Readies a column, off the path of any batch, and says where it is."""
    if isinstance(column, Features):
        way = "staged from" if column._table(device).staged else "pinned in"
        cached = _gpu.size_text(min(column._cache, column._source.nbytes))
        return f"{way} host memory, with {cached} cached"
    if column.device.type == "cuda" and column.device != device:
        raise ValueError(f"the column {name!r} is on {column.device}, but the loader on {device}")
    return "in GPU memory" if column.device.type == "cuda" else "gathered on the host"


def place(data: Dataset, device: torch.device, scores: Callable[[], list[torch.Tensor]]) -> Placed:
    placed = _placed.get((id(data), device))
    if placed is None:
        placed = _placed[id(data), device] = Placed(data, device, scores)
    return placed
