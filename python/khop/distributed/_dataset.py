"""A dataset of which this rank holds some partitions."""

from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import torch

from khop._columns import Column, RemoteColumn, from_native, to_native
from khop._convert import as_int, as_selection
from khop._dataset import Dataset, checked_columns
from khop._engine import C, context
from khop._graph import Graph
from khop._storage import MANIFEST, Contents, explaining
from khop.distributed import _group, _store


class PartialGraph(Graph):
    """It knows the whole graph's sizes, but has the edges of one partition."""

    _whole: dict[str, Any]

    def _require_whole(self, use: str) -> NoReturn:
        raise ValueError(f"{use} needs the whole graph; on partitions, use the loaders and infer")

    @property
    def _edge_counts(self) -> list[int]:
        return list(self._whole["num_edges"])

    def _positions_of(self, relation: int, ids: torch.Tensor) -> torch.Tensor:
        C.check_row_ids(context(), "exclude", ids, self._edge_counts[relation])
        distinct: torch.Tensor = ids.unique()
        return distinct

    def _fingerprint(self, relation: int, reverse: bool) -> int:
        return int(self._whole["fingerprints"][relation][reverse])


def ranks_of(part: int, parts: int, ranks: int) -> range:
    """Ranks share a partition if there are enough, and otherwise each holds several."""
    if ranks < parts:
        return range(part * ranks // parts, part * ranks // parts + 1)
    return range(-(-part * ranks // parts), -(-(part + 1) * ranks // parts))


class PartitionedDataset(Dataset):
    def __init__(self, path: Path) -> None:
        self._path, index = path, _store.read_index(path)
        self._opened_as = rank, ranks = _group.rank(), _group.world_size()
        self._servers = [ranks_of(part, index["parts"], ranks) for part in range(index["parts"])]
        self._parts = {
            part: _store.read_part(path, index, part)
            for part, servers in enumerate(self._servers)
            if rank in servers
        }
        first = next(iter(self._parts.values()))
        with explaining(path, MANIFEST):
            counts = [as_int(count, "num_edges") for count in index["num_edges"]]
            self._native = [
                _checked(p, held, counts, len(self._servers)) for p, held in self._parts.items()
            ]
        self._owners = [arrays["owners"] for arrays in first.graph._node_arrays]
        self._graph = graph = object.__new__(PartialGraph)
        vars(graph).update(vars(first.graph), _whole=index)
        self._ids, self.metadata = first.ids, first.metadata
        self._node_columns = [
            {name: _NodeColumn(self, t, name, rows, count) for name, rows in columns.items()}
            for t, (columns, count) in enumerate(zip(first.nodes, graph._node_counts, strict=True))
        ]
        self._edge_columns = [
            {name: RemoteColumn(name, rows, count) for name, rows in columns.items()}
            for columns, count in zip(first.edges, counts, strict=True)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return PartitionedDataset, (self._path.resolve(),)

    def _connect(self) -> "Connection":
        """All ranks call this together."""
        if self._opened_as != (_group.rank(), _group.world_size()):  # opened before they joined
            PartitionedDataset.__init__(self, self._path)
        return Connection(self)

    @cached_property
    def _shared_connection(self) -> "Connection":
        return self._connect()


def _checked(part: int, held: Contents, num_edges: list[int], parts: int) -> C.Partition:
    graph, sizes = held.graph, []
    for arrays, count in zip(graph._node_arrays, graph._node_counts, strict=True):
        owners, rows = arrays["owners"], arrays["rows"]
        if len(owners) != count or len(rows) != count or ((owners < 0) | (owners >= parts)).any():
            raise ValueError(f"part{part} does not give each node a row and a partition")
        sizes.append(int((rows >= 0).sum()))
    schema = graph._schema
    checked_columns(schema.types.pack(held.nodes), "nodes", schema.types, sizes)
    checked_columns(
        schema.relations.pack(held.edges), "edges", schema.relations, graph._edge_counts
    )
    ids = [arrays["global_ids"] for arrays in graph._edge_arrays]
    return C.Partition(context(), part, graph._native, ids, num_edges)


class Connection:
    """One thread's way to the other ranks' partitions. Every method is a collective."""

    def __init__(self, data: PartitionedDataset) -> None:
        self.parts, self.owners = data._parts, data._owners
        self.channel = _group.Channel()
        servers = [ranks[self.channel.rank % len(ranks)] for ranks in data._servers]
        for part in self.parts:
            servers[part] = self.channel.rank
        self.graph = C.PartitionedGraph(self.network(servers), self.owners, data._native)

    def network(self, servers: list[int]) -> C.Network:
        return C.Network(self.channel.rank, self.channel.ranks, servers, self.channel.exchange)

    def node_rows(self, node_type: int, names: list[str], ids: torch.Tensor) -> list[torch.Tensor]:
        held = {
            part: (
                contents.graph._node_arrays[node_type]["rows"],
                [contents.nodes[node_type][n] for n in names],
            )
            for part, contents in self.parts.items()
        }
        return gather_nodes(self.graph.network, self.owners[node_type], held, ids)

    def edge_rows(self, relation: int, names: list[str], drawn: C.Sample) -> list[torch.Tensor]:
        held = [[contents.edges[relation][n] for n in names] for contents in self.parts.values()]
        found = self.graph.gather_edges(relation, [[*map(to_native, part)] for part in held], drawn)
        return list(map(from_native, found, held[0]))


def gather_nodes(
    network: C.Network,
    owners: torch.Tensor,
    held: dict[int, tuple[torch.Tensor, list[Column]]],
    ids: torch.Tensor,
) -> list[torch.Tensor]:
    """`held` has, for each site of this rank, each node's row and the columns."""
    sites = [
        C.SiteRows(site, rows, [*map(to_native, columns)]) for site, (rows, columns) in held.items()
    ]
    _, like = next(iter(held.values()))
    return list(map(from_native, C.gather_nodes(network, owners, sites, ids), like))


class _NodeColumn(RemoteColumn):
    def __init__(
        self, data: PartitionedDataset, node_type: int, name: str, rows: Column, count: int
    ):
        super().__init__(name, rows, count)
        self._data, self._type = data, node_type

    def __getitem__(self, ids: Any) -> torch.Tensor:
        """All ranks must index the column together, though with ids of their own."""
        rows = as_selection(ids, "ids", len(self), "nodes")
        return self._data._shared_connection.node_rows(self._type, [self.name], rows)[0]
