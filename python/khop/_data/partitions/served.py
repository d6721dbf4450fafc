"""A dataset as a trainer sees it when sampling servers hold the partitions."""

from collections.abc import Iterator
from typing import Any

import torch

from khop._base.links import Message, Servers
from khop._base.rows import is_sparse, sparse_matrix
from khop._data.columns.features import stored_table
from khop._data.columns.quantized import Quantized, Stored, widened
from khop._data.columns.remote import RemoteTable
from khop._data.columns.tensors import as_sparse_table
from khop._data.contents import Contents, Tables
from khop._data.dataset import Dataset
from khop._data.ids import OriginalIds
from khop._data.partitions.dataset import PartialStructure
from khop._graph import PLAIN, Schema, from_edges, graph_of


def rows_message(columns: list[Stored]) -> Message:
    """It says of each column whether it is dense, quantised, or sparse and how wide."""
    kinds, tensors = list[object](), list[torch.Tensor]()
    for rows in columns:
        if isinstance(rows, Quantized):
            kinds.append("int8")
            tensors += rows
        elif is_sparse(rows):
            kinds.append(rows.shape[1])
            tensors += rows.crow_indices(), rows.col_indices(), rows.values()
        else:
            kinds.append("dense")
            tensors.append(rows)
    return Message(kinds, tensors)


def read_rows(kinds: list[Any], tensors: Iterator[torch.Tensor]) -> Iterator[Stored]:
    for kind in kinds:
        if isinstance(kind, int):
            matrix = sparse_matrix(next(tensors), next(tensors), next(tensors), kind)
            yield as_sparse_table(matrix, "a server's rows").rows
        else:
            yield Quantized(next(tensors), next(tensors)) if kind == "int8" else next(tensors)


def description(data: Contents) -> Message:
    """What a server tells a trainer of its partitions: all but their edges and rows."""
    graph, places, empties = data.structure, [], list[Stored]()
    assert isinstance(graph, PartialStructure)
    for place, table in data.tables():
        assert isinstance(table, RemoteTable)
        stored, none = table.like.stored(), torch.empty(0, dtype=torch.int64, device="cpu")
        places.append(place)
        empties.append(
            stored._replace(codes=stored.codes[:0])
            if isinstance(stored, Quantized)
            else table.like.gather(none)
        )
    columns, times = rows_message(empties), [arrays.get("times") for arrays in graph.node_arrays]
    extras = [*times, *(None if ids is None else ids.in_one_piece() for ids in data.ids)]
    about = {
        "types": data.graph.node_types,
        "relations": data.graph.relations,
        "sizes": [graph.node_counts, graph.edge_counts, graph.prints],
        "arrays": [[name for name in ("weights", "times") if name in a] for a in graph.edge_arrays],
        "extras": [own is not None for own in extras],
        "columns": [places, columns.about],
        "metadata": data.metadata,
    }
    return Message(about, [*(own for own in extras if own is not None), *columns.tensors])


class ServedDataset(Dataset):
    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        about, given = servers.ask(Message({"ask": "description"})).result()
        tensors, (nodes, edges, prints) = iter(given), about["sizes"]
        extras = [next(tensors) if is_there else None for is_there in about["extras"]]
        schema = (
            Schema.of(about["types"], [*map(tuple, about["relations"])])
            if about["types"]
            else PLAIN
        )
        types, relations = schema.types, schema.relations
        no_edges = [torch.empty(2, 0, dtype=torch.int64, device="cpu")] * len(relations)
        weight: Any
        time: Any
        weight, time = (
            relations.pack([[] if name in own else None for own in about["arrays"]])
            for name in ("weights", "times")
        )
        born = types.pack(extras[: len(nodes)])
        shape = from_edges(relations.pack(no_edges), types.pack(nodes), weight, time, born)
        groups: tuple[Tables, Tables] = [{} for _ in nodes], [{} for _ in edges]
        places, kinds = about["columns"]
        for (of_edges, owner, name), rows in zip(places, read_rows(kinds, tensors), strict=True):
            count, t = (edges[owner], None) if of_edges else (nodes[owner], owner)
            groups[of_edges][owner][name] = RemoteTable(
                self, name, t, count, stored_table(rows), {}
            )
        ids = [
            None if own is None else OriginalIds(own, n)
            for own, n in zip(extras[len(nodes) :], nodes, strict=True)
        ]
        self._fill(
            Contents(
                graph_of(PartialStructure(self, shape, edges, prints)),
                *groups,
                ids,
                about["metadata"],
            )
        )

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a dataset of sampling servers belongs to the rank that has connected")

    def node_rows(self, table: RemoteTable, ids: torch.Tensor) -> torch.Tensor:
        asked = {"ask": "rows", "places": [(False, table.node_type, table.name)]}
        kinds, tensors = self.servers.ask(Message(asked, [ids])).result()
        return widened(next(read_rows(kinds, iter(tensors))))
