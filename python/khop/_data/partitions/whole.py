"""Gives every rank all the edges of a partitioned dataset. The nodes' rows stay on their parts."""

from typing import Any

import torch

from khop._data.columns.table import Table
from khop._data.columns.tensors import table_of
from khop._data.dataset import Dataset, contents_of, dataset_of
from khop._data.partitions.dataset import PartitionedDataset
from khop._graph import Graph


def with_all_edges(data: Dataset) -> Dataset:
    """A collective. Any other dataset is returned as it is."""
    if not isinstance(data, PartitionedDataset):
        contents_of(data).structure.require_whole("learning about pairs of nodes")
        return data
    channel = data.shared_connection.channel
    given, lists, columns = contents_of(data), [], list[dict[str, Table]]()
    # Of the ranks that share a part, the first speaks for it.
    speaks = [channel.rank == data.servers[part].start for part in data.parts]

    def gathered(pieces: list[torch.Tensor]) -> torch.Tensor:
        own = [rows if does else rows[:0] for rows, does in zip(pieces, speaks, strict=True)]
        return channel.from_all(torch.cat(own), "the other ranks' edges")

    for r, tables in enumerate(given.edges):
        parts = [part.structure for part in data.parts.values()]
        order = gathered([part.edge_arrays[r]["global_ids"] for part in parts]).argsort()
        pairs, weights, times = zip(*(part.edges(r) for part in parts), strict=True)
        others = (None if own[0] is None else gathered([*own])[order] for own in (weights, times))
        lists.append((gathered([own.t() for own in pairs])[order].t(), *others))
        columns.append(
            {
                name: table_of(
                    gathered(
                        [p.edges[r][name].host_rows().to_dense() for p in data.parts.values()]
                    )[order]
                )
                for name in tables
            }
        )
    types, graph = given.schema.types, given.structure
    edges, weight, time = map(given.schema.relations.pack, zip(*lists, strict=True))
    born: Any = types.pack([arrays.get("times") for arrays in graph.node_arrays])
    whole = Graph.from_edges(
        edges, types.pack(graph.node_counts), weight=weight, time=time, node_time=born
    )
    return dataset_of(given._replace(graph=whole, edges=columns))
