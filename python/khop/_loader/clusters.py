"""Batches of whole clusters, as in Cluster-GCN (Chiang et al., 2019)."""

import numbers
from collections.abc import Iterable, Sequence

import torch

from khop._base.arguments import ArrayLike, as_int, as_int64
from khop._base.devices import Device
from khop._base.engine import C, context
from khop._data import MAX_PARTS, Dataset, as_dataset
from khop._graph import MAX_NODES, ByType, Graph, Structure, structure_of
from khop._loader.base import Loader
from khop._loader.batch import Batch
from khop._loader.plans import all_nodes, places_of
from khop._loader.recipe import Recipe, Transform
from khop._sampling import node_ids, seeds_alone


class ClusterLoader(Loader):
    """Yields the subgraph of `batch_size` clusters at a time, with the edges between them.

    A model gives a row for each of a batch's nodes, and `batch.seed_mask` marks the seeds' rows.

    Args:
        data: The dataset, or a graph without columns.
        seeds: The nodes to train on (default: all). A cluster that has none is in no batch.
        clusters: How many to cut the graph into, or each node's cluster; by node type if typed.
        batch_size: Clusters per batch.
        shuffle: Put the clusters in a new order each epoch. The rest is as in `NodeLoader`.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> [batch.n_id.tolist() for batch in khop.ClusterLoader(graph, clusters=[0, 0, 1, 1])]
        [[0, 1], [2, 3]]
    """

    def __init__(
        self,
        data: Dataset | Graph,
        seeds: ByType[ArrayLike] | None = None,
        *,
        clusters: int | ByType[ArrayLike],
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        random_seed: int | None = None,
        device: Device | None = None,
        fetch: Iterable[str] | None = None,
        distributed: bool = False,
        transform: Transform | None = None,
        num_workers: int = 0,
    ) -> None:
        data = as_dataset(data)
        graph = structure_of(data.graph, "a ClusterLoader")
        ids = all_nodes(graph) if seeds is None else node_ids(graph, seeds, "seeds")
        if isinstance(clusters, numbers.Integral):
            labels = cut_into(graph, clusters, "clusters", ids)
        else:
            labels = _given_labels(graph, clusters)
        chosen = torch.cat([own[nodes] for own, nodes in zip(labels, ids, strict=True)]).unique()
        plan = ClusterPlan(graph, labels, chosen, ids)
        making = batch_size, device, fetch, transform, num_workers
        recipe = Recipe.checked(data, plan, seeds_alone(graph), *making)
        super().__init__(recipe, shuffle, drop_last, random_seed, distributed)


def cut_into(
    graph: Structure, count: object, name: str, seeds: list[torch.Tensor]
) -> list[torch.Tensor]:
    """Each node's cluster, by type. It is the same in every run, and so on every rank."""
    options = C.PartitionOptions(
        as_int(count, name, 1, min(sum(graph.node_counts), MAX_PARTS)), seeds, 0
    )
    return [own.long() for own in C.assign_by_streaming(context(), graph.native, options)]


def _given_labels(graph: Structure, clusters: object) -> list[torch.Tensor]:
    types, labels = graph.schema.types, []
    for t, value in enumerate(types.unpack(clusters, "clusters")):
        name = types.label("clusters", t)
        labels.append(as_int64(value, name, graph.node_counts[t], "nodes"))
        C.check_row_ids(context(), name, labels[t], MAX_NODES)
    return list(torch.cat(labels).unique(return_inverse=True)[1].split(graph.node_counts))


class ClusterPlan:
    batch = Batch

    def __init__(
        self,
        graph: Structure,
        labels: list[torch.Tensor],
        chosen: torch.Tensor,
        seeds: list[torch.Tensor],
    ) -> None:
        """An epoch has the clusters in `chosen`."""
        self.keys: Sequence[object] = graph.schema.types.keys
        count = 1 + max((int(ids.max()) for ids in (*labels, chosen) if len(ids)), default=0)
        self._groups = [C.group_nodes(context(), own, count) for own in labels]
        self._chosen, self.size, self._hidden = chosen, len(chosen), graph.hidden
        self._places = places_of(graph, seeds)

    def epoch(self, schedule: C.Schedule, parts: C.PartitionedGraph | None = None) -> C.Epoch:
        groups = [C.NodeGroups(*arrays) for arrays in self._groups]
        return C.group_epoch(schedule, groups, self._chosen, self._places, self._hidden)

    def seed_nodes(self) -> list[torch.Tensor]:
        return [members.long() for _, members in self._groups]

    def identity(self) -> list[object]:
        return [[*map(list, self._groups)], self._chosen, self._places]
