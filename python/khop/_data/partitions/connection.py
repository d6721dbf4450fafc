"""Fetches rows from the partitions of other ranks."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch

from khop._base import group
from khop._base.engine import C
from khop._data.columns.quantized import Quantized, Stored
from khop._data.columns.remote import RemoteTable
from khop._data.columns.table import Table
from khop._data.columns.tensors import DenseTable, table_of
from khop._data.contents import Contents, Place


class Connection:
    """One thread's way to the other ranks' partitions. Every method is a collective.

    `servers` has the ranks that hold each part. Quantised rows travel, and come back, as codes.
    """

    def __init__(
        self, parts: dict[int, Contents], native: list[C.Partition], servers: list[range]
    ) -> None:
        self.parts, self.channel = parts, group.Channel()
        self.owners = [a["owners"] for a in next(iter(parts.values())).structure.node_arrays]
        chosen = [ranks[self.channel.rank % len(ranks)] for ranks in servers]
        for part in parts:
            chosen[part] = self.channel.rank
        self.graph = C.PartitionedGraph(self.network(chosen), self.owners, native)

    def network(self, servers: list[int]) -> C.Network:
        return C.Network(self.channel.rank, self.channel.ranks, servers, self.channel.exchange)

    def node_rows(
        self, node_type: int, tables: Sequence[RemoteTable], ids: torch.Tensor
    ) -> list[Stored]:
        held = {
            part: (
                contents.structure.node_arrays[node_type]["rows"],
                [t.held[part] for t in tables],
            )
            for part, contents in self.parts.items()
        }
        return gather_nodes(self.graph.network, self.owners[node_type], held, ids)

    def edge_rows(
        self, relation: int, tables: Sequence[RemoteTable], drawn: C.Sample
    ) -> list[Stored]:
        held = [[table.held[part] for table in tables] for part in self.parts]
        return _as_stored(self.graph.gather_edges(relation, [*map(_natives, held)], drawn), held[0])

    def rows(
        self,
        tables: Mapping[Place, RemoteTable],
        node_ids: Sequence[torch.Tensor],
        drawn: C.Sample | None,
    ) -> dict[Place, Stored]:
        """One exchange for the columns of each node type or relation. Edges need `drawn`."""
        found: dict[Place, Stored] = {}
        for of_edges, owner in dict.fromkeys(place[:2] for place in tables):
            own = {p: table for p, table in tables.items() if p[:2] == (of_edges, owner)}
            if of_edges:
                rows = self.edge_rows(owner, [*own.values()], cast(C.Sample, drawn))
            else:
                rows = self.node_rows(owner, [*own.values()], node_ids[owner])
            found |= zip(own, rows, strict=True)
        return found


def gather_nodes(
    network: C.Network,
    owners: torch.Tensor,
    held: dict[int, tuple[torch.Tensor, list[Table]]],
    ids: torch.Tensor,
) -> list[Stored]:
    """`held` has, for each site of this rank, each node's row and the columns."""
    sites = [C.SiteRows(site, rows, _natives(columns)) for site, (rows, columns) in held.items()]
    _, like = next(iter(held.values()))
    return _as_stored(C.gather_nodes(network, owners, sites, ids), like)


def _raw(table: Table) -> DenseTable:
    stored = table.stored()
    return table_of(stored.codes if isinstance(stored, Quantized) else stored)


def _natives(tables: list[Table]) -> list[C.Column]:
    return [_raw(table).native() for table in tables]


def _as_stored(found: list[C.Column], like: list[Table]) -> list[Stored]:
    pairs = ((_raw(t).from_native(rows), t.stored()) for rows, t in zip(found, like, strict=True))
    return [
        form._replace(codes=rows) if isinstance(form, Quantized) else rows for rows, form in pairs
    ]
