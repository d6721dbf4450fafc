"""PyG's loaders of clusters and of GraphSAINT's subgraphs."""

from functools import cached_property
from typing import Any, NoReturn

import torch

from khop._base.arguments import as_flag, as_int
from khop._base.devices import Device
from khop._data import Dataset
from khop._graph import MAX_NODES, structure_of
from khop._loader import Batch, ClusterPlan, Plan, SaintPlan, all_nodes, cut_into
from khop._sampling import NO_IDS, hops_of
from khop.pyg._attributes import Attributes
from khop.pyg._base import Adapter, Drawing
from khop.pyg._structure import PygData, graph_to_sample

_INDUCED = Drawing(False, "induced", False, "uniform", True)


class ClusterData:
    """Cuts a graph into `num_parts` clusters for `ClusterLoader`, with khop's partitioner.

    That needs no METIS and no cache, so `recursive`, `save_dir`, `filename`, `log` and
    `sparse_format` are ignored. As in PyG, a loader's batches keep the edges between their clusters
    whatever `keep_inter_cluster_edges` is.

    Attributes:
        cluster: Each node's cluster.
    """

    def __init__(
        self,
        data: PygData | Dataset,
        num_parts: int,
        recursive: bool = False,
        save_dir: str | None = None,
        filename: str | None = None,
        log: bool = True,
        keep_inter_cluster_edges: bool = False,
        sparse_format: str = "csr",
    ) -> None:
        graph = structure_of(graph_to_sample(data, None, None))
        if graph.schema.typed:
            raise TypeError("data must not be typed; for a typed graph, use khop.ClusterLoader")
        (self.cluster,) = cut_into(graph, num_parts, "num_parts", all_nodes(graph))
        self.data, self.num_parts = data, num_parts
        self.keep_inter_cluster_edges = as_flag(
            keep_inter_cluster_edges, "keep_inter_cluster_edges"
        )

    def __len__(self) -> int:
        return self.num_parts

    @cached_property
    def _loader(self) -> "ClusterLoader":
        return ClusterLoader(self)

    def __getitem__(self, idx: int) -> object:
        """One cluster's subgraph."""
        if self.keep_inter_cluster_edges:
            raise ValueError(
                "with keep_inter_cluster_edges, clusters come only from a ClusterLoader"
            )
        return self._loader([as_int(idx, "idx")])


class ClusterLoader(Adapter):
    """Yields the subgraph of `batch_size` clusters at a time. `kwargs` are `DataLoader`'s."""

    def __init__(
        self, cluster_data: ClusterData, *, device: Device | None = None, **kwargs: object
    ) -> None:
        if not isinstance(cluster_data, ClusterData):
            raise TypeError(
                f"cluster_data must be a khop.pyg.ClusterData, not {cluster_data!r:.60}"
            )
        self.cluster_data = cluster_data
        self._read(cluster_data.data, [], _INDUCED, None, None, None, kwargs)
        self._start(len(cluster_data), None, device)

    def _plan(self, items: torch.Tensor | slice) -> Plan:
        chosen = torch.arange(self._count, device="cpu")[items]
        return ClusterPlan(self._whole, [self.cluster_data.cluster], chosen, [NO_IDS])

    def _label(self, batch: Batch, items: torch.Tensor, attributes: Attributes) -> PygData:
        return attributes.data_of(batch, "induced", None)


class _SaintSampler(Adapter):
    """With `sample_coverage`, batches have PyG's `node_norm` and `edge_norm`.

    Counting those is quick, so `save_dir` and `log` are ignored.
    """

    _method: str
    _walk_length: int | None = None

    def __init__(
        self,
        data: PygData | Dataset,
        batch_size: int,
        num_steps: int = 1,
        sample_coverage: int = 0,
        save_dir: str | None = None,
        log: bool = True,
        *,
        device: Device | None = None,
        **kwargs: object,
    ) -> None:
        for name in kwargs.keys() & {"sampler", "batch_sampler"}:
            raise ValueError(f"{type(self).__name__} has no inputs for a {name} to order")
        self._read(data, [], _INDUCED, None, None, None, kwargs)
        if "adj_t" in self._attributes.blank:
            raise ValueError(f"{type(self).__name__} takes data with edge_index, and without adj_t")
        walked = self._graph.reverse() if self._method == "walk" else self._graph  # along out-edges
        self._saint = SaintPlan.checked(
            walked, [NO_IDS], self._method, batch_size, self._walk_length
        )
        self.num_steps = as_int(num_steps, "num_steps", most=MAX_NODES)
        self.sample_coverage = as_int(sample_coverage, "sample_coverage", most=10**6)
        if self.sample_coverage:
            steps, nodes, edges = self._saint.appearances(self.sample_coverage)
            by_source = nodes[self._whole.edges(0).pairs[0]] / edges
            self.edge_norm = by_source.nan_to_num(0.1).clamp(max=1e4)
            self.node_norm = steps / nodes.clamp(min=0.1) / len(nodes)
        self._start(self.num_steps, None, device)

    def _items_per_batch(self) -> int:
        return self._saint.batch_size

    def _plan(self, items: torch.Tensor | slice) -> Plan:
        return self._saint.of_steps(self.num_steps)

    def _label(self, batch: Batch, items: torch.Tensor, attributes: Attributes) -> PygData:
        out, hops = attributes.data_of(batch, "induced", None), hops_of(batch)
        out.num_nodes = len(hops.node_ids[0])
        if self.sample_coverage:
            out.node_norm = self._pick(self.node_norm, hops.node_ids[0])
            out.edge_norm = self._pick(self.edge_norm, hops.edge_ids[0])
        return out

    def __call__(self, index: Any) -> NoReturn:
        raise TypeError(f"{type(self).__name__} has no inputs to index; iterate over it")


class GraphSAINTNodeSampler(_SaintSampler):
    """Yields `num_steps` subgraphs, each of `batch_size` nodes drawn by out-degree."""

    _method = "node"


class GraphSAINTEdgeSampler(_SaintSampler):
    """Yields `num_steps` subgraphs, each of the ends of `batch_size` edges."""

    _method = "edge"


class GraphSAINTRandomWalkSampler(_SaintSampler):
    """Yields `num_steps` subgraphs, each of the nodes of `batch_size` walks."""

    _method = "walk"

    def __init__(
        self,
        data: PygData | Dataset,
        batch_size: int,
        walk_length: int,
        num_steps: int = 1,
        sample_coverage: int = 0,
        save_dir: str | None = None,
        log: bool = True,
        **kwargs: Any,
    ) -> None:
        self._walk_length = as_int(walk_length, "walk_length")
        super().__init__(data, batch_size, num_steps, sample_coverage, **kwargs)
