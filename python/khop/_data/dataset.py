"""A graph together with its columns."""

import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

from khop._base.arguments import ArrayLike, as_path, check_mapping
from khop._data import storage
from khop._data.columns.given import ColumnLike
from khop._data.contents import Contents, Tables, checked_tables
from khop._data.ids import IdArray, OriginalIds
from khop._graph import Axis, ByRelation, ByType, Graph, Key, structure_of


class Dataset:
    """A graph, and named columns with one row per node or per edge.

    Args:
        graph: The structure.
        nodes: Columns by name; for a typed graph, such dicts by node type. A column is a tensor
            or NumPy array of any dtype, a sparse matrix, a `Features` table or a `Column` of your
            own. It is borrowed.
        edges: Likewise, with rows in the order of the edge list that built the graph.
        ids: What the nodes are called outside khop: integers or text, one for each node.
        metadata: Anything that JSON can hold, to be stored with the dataset.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> data = khop.Dataset(graph, {"x": torch.randn(4, 8)}, ids=["ann", "bob", "cy", "di"])
        >>> data.nodes["x"].shape
        torch.Size([4, 8])
    """

    def __init__(
        self,
        graph: Graph,
        nodes: ByType[Mapping[str, ColumnLike]] | None = None,
        edges: ByRelation[Mapping[str, ColumnLike]] | None = None,
        *,
        ids: ByType[ArrayLike] | None = None,
        metadata: Mapping[str, object] | None = None,
    ) -> None:
        whole = structure_of(graph, "a new Dataset")
        types, relations = whole.schema.types, whole.schema.relations
        self._graph = graph
        self._nodes = checked_tables(nodes, "nodes", types, whole.node_counts)
        self._edges = checked_tables(edges, "edges", relations, whole.edge_counts)
        self._ids = [
            None if value is None else OriginalIds.of(value, types.label("ids", t), count)
            for t, (value, count) in enumerate(
                zip(types.unpack(ids, "ids"), whole.node_counts, strict=True)
            )
        ]
        self.metadata = _as_metadata({} if metadata is None else metadata)
        for t, tables in enumerate(self._nodes):
            for table in tables.values():
                table.prefer(partial(whole.out_degrees, t))

    def _contents(self) -> Contents:
        return Contents(self._graph, self._nodes, self._edges, self._ids, self.metadata)

    def _fill(self, contents: Contents) -> None:
        self._graph, self._nodes, self._edges, self._ids, self.metadata = contents

    @property
    def graph(self) -> Graph:
        """The structure that the columns belong to."""
        return self._graph

    @property
    def nodes(self) -> Mapping[Any, Any]:
        """The node columns, arranged as they were given. Read-only."""
        return _read_only(structure_of(self._graph).schema.types, self._nodes)

    @property
    def edges(self) -> Mapping[Any, Any]:
        """The edge columns, arranged as they were given. Read-only."""
        return _read_only(structure_of(self._graph).schema.relations, self._edges)

    @property
    def ids(self) -> ByType[IdArray | None]:
        """Each node's original id as a NumPy array, or None; a dict for a typed graph."""
        arrays = [None if ids is None else ids.array for ids in self._ids]
        return structure_of(self._graph).schema.types.pack(arrays)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder that `khop.open` reads. Only a dataset or an empty folder is replaced."""
        structure_of(self._graph, "save")
        storage.write(as_path(path, "path"), self._contents())

    def __repr__(self) -> str:
        schema = structure_of(self._graph).schema
        nodes = schema.types.pack([*map(list, self._nodes)])
        edges = schema.relations.pack([*map(list, self._edges)])
        return f"Dataset({self._graph}, nodes={nodes}, edges={edges})"


def contents_of(data: Dataset) -> Contents:
    return data._contents()  # noqa: SLF001 (the one way into a Dataset)


def dataset_of(contents: Contents) -> Dataset:
    """A dataset of contents that need no check."""
    data = object.__new__(Dataset)
    data._fill(contents)
    return data


def open_whole(path: Path) -> Dataset:
    """Maps a saved dataset into memory, after checking its structure."""
    graph, nodes, edges, ids, metadata = storage.read(path)
    types, relations = structure_of(graph).schema.types, structure_of(graph).schema.relations
    given: Any = types.pack(nodes), relations.pack(edges), types.pack(ids)
    return Dataset(graph, *given[:2], ids=given[2], metadata=metadata)


def as_dataset(data: object) -> Dataset:
    if not isinstance(data, Dataset | Graph):
        raise TypeError(f"data must be a khop.Dataset or khop.Graph, not {type(data).__name__}")
    return Dataset(data) if isinstance(data, Graph) else data


def _as_metadata(given: Mapping[str, object]) -> dict[str, Any]:
    check_mapping(given, "metadata", "name")
    try:
        return dict(json.loads(json.dumps(dict(given))))
    except TypeError as error:
        raise TypeError(f"metadata must be something that JSON can hold: {error}") from error


def _read_only(axis: Axis[Key], groups: Tables) -> Mapping[Any, object]:
    given = [MappingProxyType({name: t.given for name, t in group.items()}) for group in groups]
    return MappingProxyType(dict(zip(axis.keys, given, strict=True))) if axis.typed else given[0]
