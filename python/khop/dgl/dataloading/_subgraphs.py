"""Samplers whose batches are subgraphs."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from khop._base.arguments import ArrayLike, as_int64
from khop._base.engine import C, context
from khop._graph import structure_of
from khop._loader import all_nodes, cut_into
from khop._sampling import hops_of, sample
from khop.dgl._copies import graph_to_draw_from
from khop.dgl._errors import DGLError, not_offered
from khop.dgl._frame import NID
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._seeds import next_random_seed
from khop.dgl._subgraphs import induced, node_subgraph
from khop.dgl.dataloading._blocks import ByEdgeType, Ids
from khop.dgl.dataloading._samplers import FieldNames, NeighborSampler, Sampler, request_of


class ClusterGCNSampler(Sampler):
    """Cuts a graph into `k` clusters. A loader's indices then name clusters, and it yields graphs.

    khop's partitioner balances nodes and edges and needs no cache, so `cache_path`, `balance_edges`
    and `mode` are ignored. So are the fields to prefetch: each is gathered when it is first read.
    """

    def __init__(
        self,
        g: DGLGraph,
        k: int,
        cache_path: str = "cluster_gcn.pkl",
        balance_ntypes: None = None,
        balance_edges: bool = False,
        mode: str = "k-way",
        prefetch_ndata: FieldNames = None,
        prefetch_edata: FieldNames = None,
        output_device: None = None,
    ) -> None:
        if balance_ntypes is not None or output_device is not None:
            raise not_offered("balance_ntypes or output_device")
        whole = structure_of(parts_of(g, "ClusterGCNSampler").whole("ClusterGCNSampler"))
        if len(whole.types) > 1:
            raise DGLError("ClusterGCNSampler takes a graph of one node type")
        (labels,) = cut_into(whole, k, "k", all_nodes(whole))
        starts, members = C.group_nodes(context(), labels, k)
        self._clusters = members.split(starts.diff().tolist())

    def sample(self, g: DGLGraph, partition_ids: ArrayLike) -> DGLGraph:
        """The subgraph of these clusters' nodes."""
        chosen = as_int64(partition_ids, "partition_ids")
        C.check_row_ids(context(), "partition_ids", chosen, len(self._clusters))
        nodes = [
            self._clusters[0][:0],
            *(self._clusters[i] for i in dict.fromkeys(chosen.tolist())),
        ]
        return node_subgraph(g, torch.cat(nodes))


class ShaDowKHopSampler(Sampler):
    """Draws as `NeighborSampler` does, and gives the subgraph of all the nodes, the seeds first."""

    def __init__(
        self,
        fanouts: Sequence[ByEdgeType[int]],
        replace: bool = False,
        prob: str | None = None,
        prefetch_node_feats: FieldNames = None,
        prefetch_edge_feats: FieldNames = None,
        output_device: None = None,
    ) -> None:
        fields = prefetch_node_feats, None, prefetch_edge_feats, output_device
        self._draws = NeighborSampler(fanouts, "in", prob, None, replace, *fields)

    def sample(self, g: DGLGraph, seed_nodes: Ids, exclude_eids: Ids | None = None) -> Any:
        """The subgraph's nodes, the seeds, and the subgraph."""
        parts = parts_of(g, "sample")
        graph = graph_to_draw_from(parts, "a sampler", self._draws.prob)
        fanouts, options = request_of(self._draws, parts, exclude_eids)
        seeds = parts.by_node_type(seed_nodes)
        drawn = sample(graph, seeds, fanouts, random_seed=next_random_seed(), **vars(options))
        hops = hops_of(drawn)
        nodes = dict(zip(hops.schema.types.keys, hops.node_ids, strict=True))
        subgraph = induced(parts, nodes, options.exclude)
        ids = {t: subgraph.nodes[t].data[NID] for t in nodes}
        is_typed = isinstance(seed_nodes, Mapping) and len(ids) > 1
        return ids if is_typed else ids[parts.ntypes[0]], seed_nodes, subgraph
