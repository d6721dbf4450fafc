"""Many small graphs, kept as one graph whose edges never join two of them."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import torch

from khop._base.arguments import ArrayLike, as_int64, as_list
from khop._base.engine import C, context
from khop._base.rows import is_sparse
from khop._data.columns.given import ColumnLike
from khop._data.contents import Tables, checked_tables
from khop._data.dataset import Dataset, as_dataset, contents_of
from khop._graph import PLAIN, Graph, Structure, structure_of


class GraphDataset:
    """Many small plain graphs, such as molecules, for `khop.GraphLoader`.

    Args:
        data: All the graphs as one. The first has the first sizes[0] nodes, and so on.
        sizes: How many nodes each graph has. A graph may have none.
        graphs: Columns with a row for each graph, such as `{"y": labels}`.

    Examples:
        >>> graph = khop.Graph.from_edges([[0, 1, 2], [1, 2, 0]])
        >>> ring = khop.Dataset(graph, {"x": torch.ones(3, 2)})
        >>> rings = khop.GraphDataset.from_list([ring, ring], {"y": torch.tensor([0, 1])})
        >>> rings.sizes
        tensor([3, 3])
    """

    def __init__(
        self,
        data: Dataset | Graph,
        sizes: ArrayLike,
        graphs: Mapping[str, ColumnLike] | None = None,
    ) -> None:
        self._data, self._sizes = as_dataset(data), as_int64(sizes, "sizes").clone()
        whole = _plain(self._data, "data")
        (nodes,) = whole.node_counts
        if ((self._sizes < 0) | (self._sizes > nodes)).any() or self._sizes.sum() != nodes:
            raise ValueError(f"sizes must not be negative, and must sum to the {nodes} nodes")
        if (edge := C.edge_between_groups(context(), whole.native, starts_of(self._sizes))) >= 0:
            raise ValueError(f"edge {edge} joins two of the graphs that sizes describes")
        (tables,) = checked_tables(graphs, "graphs", PLAIN.types, [len(self._sizes)])
        self._graphs = {name: table.given for name, table in tables.items()}

    @staticmethod
    def from_list(
        items: Sequence[Dataset | Graph], graphs: Mapping[str, ColumnLike] | None = None
    ) -> "GraphDataset":
        """Joins graphs, or datasets that have the same dense columns."""
        parts = as_list(items, "items", "graphs or datasets")
        if not parts or not all(isinstance(part, Dataset | Graph) for part in parts):
            raise TypeError("items must list one khop.Graph or khop.Dataset, or more")
        contents = [contents_of(as_dataset(part)) for part in parts]
        wholes = [_plain(as_dataset(part), f"items[{i}]") for i, part in enumerate(parts)]
        sizes = torch.tensor([whole.node_counts[0] for whole in wholes], device="cpu")
        starts, edges = starts_of(sizes).tolist(), [whole.edges(0) for whole in wholes]
        graph = Graph.from_edges(
            torch.cat([own.pairs + first for own, first in zip(edges, starts, strict=False)], 1),
            starts[-1],
            weight=_joined([own.weight for own in edges], "the weights"),
            time=_joined([own.time for own in edges], "the edge times"),
            node_time=_joined([w.node_arrays[0].get("times") for w in wholes], "the node times"),
        )
        columns = _columns([c.nodes for c in contents]), _columns([c.edges for c in contents])
        return GraphDataset(Dataset(graph, *columns), sizes, graphs)

    @property
    def data(self) -> Dataset:
        """All the graphs as one dataset."""
        return self._data

    @property
    def sizes(self) -> torch.Tensor:
        """How many nodes each graph has."""
        return self._sizes.clone()

    @property
    def graphs(self) -> Mapping[str, Any]:
        """The columns with a row for each graph. Read-only."""
        return MappingProxyType(self._graphs)

    def __len__(self) -> int:
        return len(self._sizes)

    def __repr__(self) -> str:
        return f"GraphDataset({len(self)} graphs, {self._data}, graphs={[*self._graphs]})"


def starts_of(sizes: torch.Tensor) -> torch.Tensor:
    """Where each run starts, and where the last ends."""
    return torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])


def _plain(data: Dataset, name: str) -> Structure:
    whole = structure_of(data.graph, "a GraphDataset")
    if whole.schema.typed:
        raise ValueError(f"{name} is typed, but a GraphDataset holds plain graphs")
    return whole


def _joined(parts: list[torch.Tensor | None], what: str) -> torch.Tensor | None:
    kinds = [part if part is None else (list(part.shape[1:]), part.dtype) for part in parts]
    for i in (i for i, kind in enumerate(kinds) if kind != kinds[0]):
        raise ValueError(f"{what}: items[0] has {kinds[0]}, but items[{i}] has {kinds[i]}")
    present = [part for part in parts if part is not None]
    if any(map(is_sparse, present)):
        raise TypeError(f"items have {what} as sparse rows; join them first, and give sizes")
    return torch.cat(present) if present else None


def _columns(tables: list[Tables]) -> dict[str, Any]:
    groups = [own[0] for own in tables]
    return {
        name: _joined(
            [own[name].host_rows() if name in own else None for own in groups],
            f"the column {name!r}",
        )
        for name in dict.fromkeys(name for own in groups for name in own)
    }
