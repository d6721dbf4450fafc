"""PyG's other loaders that start from seed nodes, and the one that zips loaders."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader

from khop._base.arguments import ArrayLike, as_flag, as_int, as_list
from khop._base.engine import C
from khop._data import Dataset, starts_of
from khop._graph import MAX_NODES, Graph, structure_of
from khop._loader import Batch, Transform
from khop._sampling import BudgetSampler, Hops, HopSampler
from khop.pyg._attributes import Attributes
from khop.pyg._base import IGNORED, ORDERING, Adapter, check_ordering
from khop.pyg._node import NeighborLoader
from khop.pyg._structure import PygData


class HGTLoader(NeighborLoader):
    """Adds `num_samples[hop]` nodes of each type in each hop, as Hu et al. (2020) do.

    `num_samples` is a list, or a dict of lists by node type. A batch has all edges among its nodes.
    """

    def __init__(
        self,
        data: PygData | Dataset,
        num_samples: Sequence[int] | Mapping[str, Sequence[int]],
        input_nodes: Any,
        is_sorted: bool = False,
        transform: Transform | None = None,
        **kwargs: Any,
    ) -> None:
        _only_loading(type(self), kwargs, "transform_sampler_output", "filter_per_worker")
        self._num_samples = num_samples
        super().__init__(
            data, [], input_nodes, subgraph_type="induced", transform=transform, **kwargs
        )

    def _hop_sampler(self) -> HopSampler:
        types, given = self._whole.schema.types, self._num_samples
        by_type = (
            types.unpack(given, "num_samples")
            if isinstance(given, Mapping)
            else [given] * len(types)
        )
        counts = [
            [as_int(n, "num_samples") for n in as_list(own, "num_samples", "a count for each hop")]
            for own in by_type
        ]
        if len({*map(len, counts)}) > 1:
            raise ValueError("num_samples must have as many hops for every node type")
        return BudgetSampler(counts)


def _only_loading(kind: type, given: Mapping[str, object], *others: str) -> None:
    for name in given.keys() - {*ORDERING, *IGNORED, "device", *others}:
        raise TypeError(f"{kind.__name__} has no argument {name!r}")


@dataclass(frozen=True)
class _ByRoot:
    """Puts a disjoint sample's nodes in order of seed and id, and leaves each edge in once."""

    inner: HopSampler
    options: None = None

    def draw(self, graph: Graph, seeds: C.Seeds) -> Hops:
        hops = self.inner.draw(graph, seeds)
        assert hops.roots is not None
        (nodes,), (roots,), (pairs,), (ids,) = hops.node_ids, hops.roots, hops.pairs, hops.edge_ids
        order = (roots << 32 | nodes).argsort()
        rows = order.argsort()
        keys, edges = (roots[pairs[1]] * structure_of(graph).edge_counts[0] + ids).sort()
        edges = edges[keys.diff(prepend=keys.new_tensor([-1])) > 0]
        return dataclasses.replace(
            hops,
            node_ids=[nodes[order]],
            roots=[roots[order]],
            pairs=[rows[pairs[:, edges]]],
            edge_ids=[ids[edges]],
            extras={"seed_rows": rows[: len(seeds.ids[0])]},
        )


class ShaDowKHopSampler(NeighborLoader):
    """Yields a subgraph for each seed, as PyG's batch of graphs, with `y` for the seeds alone.

    A subgraph has the nodes that `depth` hops of `num_neighbors` reach. `root_n_id` has the seeds'
    rows, and `batch` and `ptr` say which rows are whose.
    """

    def __init__(
        self,
        data: PygData | Dataset,
        depth: int,
        num_neighbors: int,
        node_idx: ArrayLike | None = None,
        replace: bool = False,
        **kwargs: Any,
    ) -> None:
        _only_loading(type(self), kwargs)
        if hasattr(data, "node_types") or (isinstance(data, Dataset) and data.graph.node_types):
            raise TypeError("data must not be typed; use khop.NodeLoader with subgraph=True")
        fanouts = [as_int(num_neighbors, "num_neighbors", -1, MAX_NODES)] * as_int(
            depth, "depth", 0, 99
        )
        options: dict[str, Any] = {
            "replace": as_flag(replace, "replace"),
            "subgraph_type": "induced",
            "disjoint": True,
        }
        super().__init__(data, fanouts, node_idx, **options, **kwargs)

    def _hop_sampler(self) -> HopSampler:
        return _ByRoot(super()._hop_sampler())

    def _label(self, batch: Batch, items: torch.Tensor, attributes: Attributes) -> PygData:
        out = attributes.data_of(batch, "induced", None)
        out.root_n_id, out.ptr = batch.seed_rows, starts_of(out.batch.bincount())
        out.num_graphs = len(items)
        if "y" in batch.nodes:
            out.y = out.y[out.root_n_id]
        return out


class ZipLoader(DataLoader[Any]):
    """Yields a batch from each of `loaders`, all for the same positions among their inputs."""

    def __init__(
        self, loaders: Sequence[Adapter], filter_per_worker: bool | None = None, **kwargs: Any
    ) -> None:
        self.loaders = as_list(loaders, "loaders", "loaders of khop.pyg")
        if not self.loaders or not all(isinstance(loader, Adapter) for loader in self.loaders):
            raise TypeError("loaders must list one loader of khop.pyg, or more")
        for name in kwargs.keys() - {*ORDERING, *IGNORED}:
            raise TypeError(f"ZipLoader has no argument {name!r}")
        ordering = {name: kwargs[name] for name in ORDERING if name in kwargs}
        check_ordering(**ordering)
        inputs: Any = range(min(len(loader.dataset) for loader in self.loaders))
        super().__init__(inputs, collate_fn=self, **ordering)

    def __call__(self, index: ArrayLike) -> tuple[object, ...]:
        return tuple(loader(index) for loader in self.loaders)
