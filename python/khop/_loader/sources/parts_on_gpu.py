"""A rank's partitions as its GPU reads them: their lists, and their hot rows."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping

import torch

from khop._base import devices
from khop._base.engine import C, context
from khop._base.rows import engine_rows
from khop._data import Connection, PartitionedDataset, Place, RemoteTable, Table, tiered, widened
from khop._graph import structure_of
from khop._loader.recipe import Gathered
from khop._loader.sources.placement import divide

# Loaders of one dataset share its copies for as long as one of them lives.
_placed: "weakref.WeakValueDictionary[tuple[int, torch.device, bool], PartsOnGpu]" = (
    weakref.WeakValueDictionary()
)


class PartsOnGpu:
    """`tables` has each dense node column by part. The rows that most edges leave are cached."""

    def __init__(self, data: PartitionedDataset, device: torch.device, draws: bool) -> None:
        self._data, self._device, self._stream = (
            data,
            device,
            torch.cuda.Stream(device, priority=-1),
        )
        movable = {
            (place, part): (table, rows.nbytes)
            for part, held in data.parts.items()
            for place, table in held.tables()
            if not place.of_edges and (rows := table.movable_rows()) is not None
        }
        graphs = [held.graph for held in data.parts.values()] * draws
        sizes = [size for _, size in movable.values()]
        budget = divide(devices.free_bytes(device), sum(graph.nbytes for graph in graphs), sizes)
        placed = [graph.to(device) if budget.graph_on_gpu else graph.pin() for graph in graphs]
        self._graphs = [structure_of(graph).resident(device) for graph in placed]
        self.tables: dict[Place, dict[int, Table]] = {}
        for ((place, part), (table, _)), size in zip(
            movable.items(), budget.column_bytes, strict=True
        ):
            graph = data.parts[part].structure
            scores = graph.out_degrees(place.owner)[graph.node_arrays[place.owner]["rows"] >= 0]
            own = self.tables.setdefault(place, {})[part] = tiered(
                table, device, size, scores=scores
            )
            own.settle(device, place.name)
        torch.cuda.current_stream(device).synchronize()  # the side stream will read the copies
        where = "GPU" if budget.graph_on_gpu else "pinned host"
        lists = f"own lists in {where} memory" if draws else "graph in host memory"
        cached = devices.size_text(sum(budget.column_bytes))
        self.description = f"{device}: {lists}; {cached} of own rows cached"

    @contextlib.contextmanager
    def drawing(self) -> Iterator[C.PartitionsOnGpu]:
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            yield C.PartitionsOnGpu(context(self._device), self._graphs)

    def start_rows(
        self, link: Connection, tables: Mapping[Place, RemoteTable], node_ids: list[torch.Tensor]
    ) -> Callable[[], Gathered]:
        """Fetches the other ranks' rows. The result adds this rank's, on its caller's stream."""
        local: dict[int, dict[int, tuple[torch.Tensor, torch.Tensor]]] = {}
        remote, wanted = {}, list(node_ids)
        for t in {place.owner for place in tables}:
            local[t], is_open = {}, torch.ones_like(node_ids[t], dtype=torch.bool)
            for part, held in self._data.parts.items():
                rows = held.structure.node_arrays[t]["rows"][node_ids[t]].long()
                places = (is_open & (rows >= 0)).nonzero()[:, 0]
                local[t][part], is_open[places] = (places, rows[places]), False
            remote[t] = is_open.nonzero()[:, 0]
            wanted[t] = node_ids[t][remote[t]]
        fetched = {place: widened(rows) for place, rows in link.rows(tables, wanted, None).items()}

        def finish() -> Gathered:
            found, device = {}, self._device
            for place, rows in fetched.items():
                t, out = (
                    place.owner,
                    rows.new_empty((len(node_ids[place.owner]), *rows.shape[1:]), device=device),
                )
                pieces = [(remote[t], devices.moved(rows, device))]
                for part, (places, own) in local[t].items():
                    pieces.append(
                        (places, self.tables[place][part].gather(devices.moved(own, device)))
                    )
                for places, own in pieces:
                    engine_rows(out).index_copy_(0, devices.moved(places, device), engine_rows(own))
                found[place] = out
            return found

        return finish


def parts_on(data: PartitionedDataset, device: torch.device, draws: bool) -> PartsOnGpu:
    placed = _placed.get((id(data), device, draws))
    if placed is None:
        placed = _placed[id(data), device, draws] = PartsOnGpu(data, device, draws)
    return placed
