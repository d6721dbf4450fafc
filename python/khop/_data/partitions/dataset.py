"""A dataset of which this rank holds some partitions."""

from functools import cached_property
from pathlib import Path
from typing import NoReturn, cast

import torch

from khop._base import group
from khop._base.engine import C, context
from khop._base.records import explaining
from khop._data.columns.quantized import widened
from khop._data.columns.remote import Home, RemoteTable
from khop._data.columns.table import Table
from khop._data.columns.tensors import table_of
from khop._data.contents import Contents, Tables
from khop._data.dataset import Dataset
from khop._data.manifest import NEVER
from khop._data.partitions import store
from khop._data.partitions.connection import Connection
from khop._data.partitions.part import checked_part
from khop._data.storage import MANIFEST
from khop._graph import Structure, graph_of


class PartialStructure(Structure):
    """It knows the whole graph's sizes, but has the edges of one partition, or none."""

    def __init__(
        self, home: Home, part: Structure, edge_counts: list[int], prints: list[list[str]]
    ) -> None:
        super().__init__(part.schema, part.native, part.node_arrays, part.edge_arrays)
        self.home, self._edge_counts, self.prints = home, edge_counts, prints

    def require_whole(self, use: str) -> NoReturn:
        raise ValueError(f"{use} needs the whole graph; on partitions, use the loaders and infer")

    @property
    def edge_counts(self) -> list[int]:
        return list(self._edge_counts)

    def positions_of(self, relation: int, ids: torch.Tensor) -> torch.Tensor:
        C.check_row_ids(context(), "exclude", ids, self._edge_counts[relation])
        distinct: torch.Tensor = ids.unique()
        return distinct

    def _ids_at(self, relation: int, positions: torch.Tensor) -> torch.Tensor:
        return positions

    def fingerprint(self, relation: int, reverse: bool) -> int:
        return int(self.prints[relation][reverse])

    def times(self) -> list[torch.Tensor]:
        """A collective."""
        if not isinstance(self.home, PartitionedDataset):
            self.require_whole("the span of the times")
        own = [times for part in self.home.parts.values() for times in part.structure.times()]
        ends = [
            torch.stack(times[times != NEVER].aminmax()) for times in own if (times != NEVER).any()
        ]
        found = torch.cat([torch.empty(0, dtype=torch.int64, device="cpu"), *ends])
        return [self.home.shared_connection.channel.from_all(found, "the other ranks' times")]


def home_of(data: Contents) -> Home | None:
    """Where the edges or rows are that this rank lacks, if it lacks any."""
    if isinstance(data.structure, PartialStructure):
        return data.structure.home
    return next((table.home for _, table in data.tables() if isinstance(table, RemoteTable)), None)


def edge_times(data: Contents, relation: int) -> Table:
    """As a column, by edge id."""
    graph = data.structure
    if not (isinstance(graph, PartialStructure) and isinstance(graph.home, PartitionedDataset)):
        graph.require_whole("a run with times")
        return table_of(cast(torch.Tensor, graph.edges(relation).time))
    held = {part: edge_times(own, relation) for part, own in graph.home.parts.items()}
    like = next(iter(held.values()))
    return RemoteTable(graph.home, "time", None, graph.edge_counts[relation], like, held)


def ranks_of(part: int, parts: int, ranks: int) -> range:
    """Ranks share a partition if there are enough, and otherwise each holds several."""
    if ranks < parts:
        return range(part * ranks // parts, part * ranks // parts + 1)
    return range(-(-part * ranks // parts), -(-(part + 1) * ranks // parts))


class PartitionedDataset(Dataset):
    def __init__(self, path: Path) -> None:
        self._path, index = path, store.read_index(path)
        self._opened_as = rank, ranks = group.rank(), group.world_size()
        self.servers = [ranks_of(part, index.parts, ranks) for part in range(index.parts)]
        self.parts = {
            part: store.read_part(path, index, part)
            for part, servers in enumerate(self.servers)
            if rank in servers
        }
        first = next(iter(self.parts.values()))
        counts, self.native = index.num_edges, []
        for part, contents in self.parts.items():
            with explaining(path / f"part{part}", MANIFEST):
                self.native.append(checked_part(contents, part, len(self.servers), counts, first))
        whole = PartialStructure(self, first.structure, counts, index.fingerprints)
        self.owners = [arrays["owners"] for arrays in whole.node_arrays]
        groups: tuple[Tables, Tables] = [{} for _ in first.nodes], [{} for _ in first.edges]
        for (of_edges, owner, name), like in first.tables():
            held = {
                n: (own.edges if of_edges else own.nodes)[owner][name]
                for n, own in self.parts.items()
            }
            count = (counts if of_edges else whole.node_counts)[owner]
            groups[of_edges][owner][name] = RemoteTable(
                self, name, None if of_edges else owner, count, like, held
            )
        self._fill(Contents(graph_of(whole), *groups, first.ids, first.metadata))

    def __reduce__(self) -> tuple[object, ...]:
        return PartitionedDataset, (self._path.resolve(),)

    def _catch_up(self) -> None:
        if self._opened_as != (group.rank(), group.world_size()):  # opened before they joined
            PartitionedDataset.__init__(self, self._path)

    def connect(self) -> Connection:
        """All ranks call this together."""
        self._catch_up()
        return Connection(self.parts, self.native, self.servers)

    @cached_property
    def shared_connection(self) -> Connection:
        return self.connect()

    def node_rows(self, table: RemoteTable, ids: torch.Tensor) -> torch.Tensor:
        link, t = self.shared_connection, cast(int, table.node_type)
        return widened(link.node_rows(t, [cast(RemoteTable, self._nodes[t][table.name])], ids)[0])

    def keepers(self, node_type: int, nodes: torch.Tensor) -> torch.Tensor:
        """The one rank that counts each node as its own. Ranks that share a part take turns."""
        self._catch_up()
        firsts, sizes = torch.tensor([(r.start, len(r)) for r in self.servers], device="cpu").T
        owners = self.owners[node_type][nodes].long()
        return torch.add(firsts[owners], nodes % sizes[owners])
