"""A dataset of which this rank holds some partitions."""

from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn, cast

import torch

from khop._base import group
from khop._base.engine import C, context
from khop._base.records import explaining
from khop._data.columns.remote import RemoteTable
from khop._data.columns.table import EngineTable, Table
from khop._data.contents import Contents, Tables
from khop._data.dataset import Dataset
from khop._data.partitions import store
from khop._data.partitions.part import checked_part
from khop._data.storage import MANIFEST
from khop._graph import Structure, graph_of


class PartialStructure(Structure):
    """It knows the whole graph's sizes, but has the edges of one partition."""

    def __init__(self, part: Structure, edge_counts: list[int], prints: list[list[str]]) -> None:
        super().__init__(part.schema, part.native, part.node_arrays, part.edge_arrays)
        self._edge_counts, self._fingerprints = edge_counts, prints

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
        return int(self._fingerprints[relation][reverse])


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
        for part, held in self.parts.items():
            with explaining(path / f"part{part}", MANIFEST):
                self.native.append(checked_part(held, part, len(self.servers), counts, first))
        whole = PartialStructure(first.structure, counts, index.fingerprints)
        self.owners = [arrays["owners"] for arrays in whole.node_arrays]
        nodes: Tables = [
            {
                name: RemoteTable(name, held, count, partial(self._node_rows, t, name))
                for name, held in tables.items()
            }
            for t, (tables, count) in enumerate(zip(first.nodes, whole.node_counts, strict=True))
        ]
        edges: Tables = [
            {name: RemoteTable(name, held, count) for name, held in tables.items()}
            for tables, count in zip(first.edges, counts, strict=True)
        ]
        self._fill(Contents(graph_of(whole), nodes, edges, first.ids, first.metadata))

    def __reduce__(self) -> tuple[object, ...]:
        return PartitionedDataset, (self._path.resolve(),)

    def connect(self) -> "Connection":
        """All ranks call this together."""
        if self._opened_as != (group.rank(), group.world_size()):  # opened before they joined
            PartitionedDataset.__init__(self, self._path)
        return Connection(self)

    @cached_property
    def shared_connection(self) -> "Connection":
        return self.connect()

    def _node_rows(self, node_type: int, name: str, ids: torch.Tensor) -> torch.Tensor:
        return self.shared_connection.node_rows(node_type, [name], ids)[0]


class Connection:
    """One thread's way to the other ranks' partitions. Every method is a collective."""

    def __init__(self, data: PartitionedDataset) -> None:
        self.parts, self.owners = data.parts, data.owners
        self.channel = group.Channel()
        servers = [ranks[self.channel.rank % len(ranks)] for ranks in data.servers]
        for part in self.parts:
            servers[part] = self.channel.rank
        self.graph = C.PartitionedGraph(self.network(servers), self.owners, data.native)

    def network(self, servers: list[int]) -> C.Network:
        return C.Network(self.channel.rank, self.channel.ranks, servers, self.channel.exchange)

    def node_rows(self, node_type: int, names: list[str], ids: torch.Tensor) -> list[torch.Tensor]:
        held = {}
        for part, contents in self.parts.items():
            rows = contents.structure.node_arrays[node_type]["rows"]
            held[part] = rows, [contents.nodes[node_type][name] for name in names]
        return gather_nodes(self.graph.network, self.owners[node_type], held, ids)

    def edge_rows(self, relation: int, names: list[str], drawn: C.Sample) -> list[torch.Tensor]:
        held = [[contents.edges[relation][n] for n in names] for contents in self.parts.values()]
        found = self.graph.gather_edges(relation, [*map(_natives, held)], drawn)
        return _as_tensors(found, held[0])


def gather_nodes(
    network: C.Network,
    owners: torch.Tensor,
    held: dict[int, tuple[torch.Tensor, list[Table]]],
    ids: torch.Tensor,
) -> list[torch.Tensor]:
    """`held` has, for each site of this rank, each node's row and the columns."""
    sites = [C.SiteRows(site, rows, _natives(columns)) for site, (rows, columns) in held.items()]
    _, like = next(iter(held.values()))
    return _as_tensors(C.gather_nodes(network, owners, sites, ids), like)


# What a part holds is always a tensor.
def _natives(tables: list[Table]) -> list[C.Column]:
    return [cast(EngineTable, table).native() for table in tables]


def _as_tensors(found: list[C.Column], like: list[Table]) -> list[torch.Tensor]:
    return [cast(EngineTable, t).from_native(rows) for rows, t in zip(found, like, strict=True)]
