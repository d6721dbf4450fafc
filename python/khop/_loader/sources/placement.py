"""Where a GPU loader keeps the graph and each column, unless the user has placed them."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch

from khop._base import devices
from khop._data import Dataset, contents_of, dataset_of, table_of, tiered
from khop._graph import structure_of

SHARE_OF_FREE_MEMORY = 0.5  # the rest is for batches, activations and the model
Scores = Callable[[], list[torch.Tensor]]  # how much each node is read, by type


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


# Loaders of one dataset share its copies for as long as one of them lives.
_placed: "weakref.WeakValueDictionary[tuple[int, torch.device, bool], Placed]" = (
    weakref.WeakValueDictionary()
)


class Placed:
    """A dataset as a GPU reads it. The graph stays where it is unless the GPU `draws` from it."""

    def __init__(self, data: Dataset, device: torch.device, draws: bool, scores: Scores) -> None:
        self.original = data  # keeps its id from being reused
        graph, contents = data.graph, contents_of(data)
        rows = {place: table.movable_rows() for place, table in contents.tables()}
        movable = {place: host for place, host in rows.items() if host is not None}
        moves = draws and graph.device.type != "cuda"
        sizes = [host.nbytes for host in movable.values()]
        budget = divide(devices.free_bytes(device), graph.nbytes if moves else 0, sizes)
        if moves:
            graph = graph.to(device) if budget.graph_on_gpu else graph.pin()
        notes = ["graph in host memory"]
        if draws:
            structure_of(graph).lists_on(device)
            notes = [f"graph in {'pinned host' if structure_of(graph).pinned else 'GPU'} memory"]

        contents, chances = contents.with_graph(graph), None
        for ((of_edges, owner, name), host), size in zip(
            movable.items(), budget.column_bytes, strict=True
        ):
            tables = (contents.edges if of_edges else contents.nodes)[owner]
            dtype = tables[name].dtype
            if size == host.nbytes and dtype == host.dtype:
                tables[name] = table_of(host.to(device))
                continue
            if size and not of_edges:
                chances = chances or scores()
            hot = None if of_edges or not chances else chances[owner]
            tables[name] = tiered(tables[name], device, size, scores=hot)
        for (of_edges, owner, name), table in contents.tables():
            axis = contents.schema.relations if of_edges else contents.schema.types
            notes.append(f"{axis.label(name, owner)} {table.settle(device, name)}")
        self.data, self.description = dataset_of(contents), f"{device}: {'; '.join(notes)}"


def place(data: Dataset, device: torch.device, draws: bool, scores: Scores) -> Placed:
    placed = _placed.get((id(data), device, draws))
    if placed is None:
        placed = _placed[id(data), device, draws] = Placed(data, device, draws, scores)
    return placed
