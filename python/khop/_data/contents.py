"""What a dataset is inside khop: its columns as tables, listed by node type and by relation."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from khop._base.rows import is_sparse
from khop._data.columns.given import as_table
from khop._data.columns.table import Table
from khop._data.ids import IdArray, OriginalIds
from khop._graph import Axis, Graph, Key, Schema, Structure, structure_of

Tables = list[dict[str, Table]]  # by node type or by relation, and then by name
EDGE_X, EDGE_Y = "edge_x", "edge_y"  # the edge columns of features and of labels


class Place(NamedTuple):
    """Where a column stands in a dataset."""

    of_edges: bool
    owner: int  # its node type or relation
    name: str


class Contents(NamedTuple):
    graph: Graph
    nodes: Tables
    edges: Tables
    ids: list[OriginalIds | None]
    metadata: dict[str, Any]

    @property
    def structure(self) -> Structure:
        return structure_of(self.graph)

    @property
    def schema(self) -> Schema:
        return self.structure.schema

    def tables(self) -> Iterator[tuple[Place, Table]]:
        for of_edges, groups in ((False, self.nodes), (True, self.edges)):
            for owner, tables in enumerate(groups):
                for name, table in tables.items():
                    yield Place(of_edges, owner, name), table

    def original_ids(self, node_type: int) -> IdArray:
        """Nodes that were given none go by their numbers."""
        ids = self.ids[node_type]
        return np.arange(self.structure.node_counts[node_type]) if ids is None else ids.array

    def with_graph(self, graph: Graph) -> "Contents":
        """A copy for the same nodes and edges, whose tables can be replaced."""
        nodes, edges = [*map(dict, self.nodes)], [*map(dict, self.edges)]
        return Contents(graph, nodes, edges, self.ids, self.metadata)


def checked_tables(given: object, what: str, axis: Axis[Key], counts: list[int]) -> Tables:
    groups: Tables = []
    for index, group in enumerate(axis.unpack(given, what)):
        owner = axis.label(what, index)
        if not isinstance(group, Mapping | None):
            raise TypeError(f"{owner} must be a dict of columns, such as {{'x': x}}")
        groups.append({})
        for name, value in (group or {}).items():
            if not isinstance(name, str):
                raise TypeError(f"{owner} has the key {name!r}, but columns are named by text")
            table = groups[index][name] = as_table(value, f"{owner}[{name!r}]")
            if table.shape[0] != counts[index]:
                raise ValueError(
                    f"{owner}[{name!r}] has {table.shape[0]} rows for {counts[index]} {what}"
                )
    return groups


def labelled(table: Table) -> torch.Tensor:
    """Which rows have a label: a missing class is negative, and a missing number NaN."""
    y = table.host_rows().detach()
    if is_sparse(y):
        return torch.ones(len(y), dtype=torch.bool, device="cpu")
    missing = y.isnan() if y.is_floating_point() else y.long() < 0
    return ~missing.reshape(len(y), math.prod(y.shape[1:])).all(dim=1).cpu()
