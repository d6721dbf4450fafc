"""PyG's NeighborLoader."""

from collections.abc import Callable
from typing import Any

import torch

from khop._base.arguments import as_int64, as_selection, as_tensor
from khop._base.engine import C, context
from khop._graph import structure_of
from khop._loader import NodePlan, Plan
from khop._sampling import node_seeds
from khop.pyg._attributes import Attributes
from khop.pyg._base import Adapter


class NeighborLoader(Adapter):
    """Yields `Data` or `HeteroData` around batches of seed nodes, as PyG's loader does.

    The arguments are those of `torch_geometric.loader.NeighborLoader`, and `data` may also be a
    `khop.Dataset`. `device` is where batches are made and delivered, as in `khop.NodeLoader`.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: None = None,
        directed: bool = True,
        *,
        input_id: Any = None,
        device: Any = None,
        **kwargs: Any,
    ) -> None:
        if input_time is not None and time_attr is None:
            raise ValueError("input_time needs time_attr, to name the times to compare it with")
        kwargs.update(
            transform_sampler_output=transform_sampler_output, neighbor_sampler=neighbor_sampler
        )
        self._read(
            data,
            num_neighbors,
            replace=replace,
            subgraph_type=subgraph_type,
            disjoint=disjoint,
            temporal_strategy=temporal_strategy,
            time_attr=time_attr,
            weight_attr=weight_attr,
            transform=transform,
            directed=directed,
            others=kwargs,
        )
        self.input_nodes, self.input_time = input_nodes, input_time
        self._type, given = self._split(input_nodes)
        node_type = structure_of(self._graph).types[self._type]
        if given is None:
            self._seeds = torch.arange(node_type.count)
        else:
            given = as_tensor(given, "input_nodes")
            self._seeds = as_selection(given, "input_nodes", node_type.count, "nodes")
            C.check_node_ids(context(), "input_nodes", self._seeds, node_type)
            if input_id is None and given.dtype == torch.bool:
                input_id = self._seeds

        self._times = None
        if input_time is not None:
            self._times = as_int64(input_time, "input_time", len(self._seeds), "seeds").clone()
        elif time_attr is not None:
            if "times" not in structure_of(self._graph).node_arrays[self._type]:
                raise ValueError(f"input_time is needed, since the seeds have no {time_attr!r}")
            self._times = structure_of(self._graph).node_arrays[self._type]["times"][self._seeds]
        self._start(len(self._seeds), input_id, device)

    def _split(self, input_nodes: Any) -> tuple[int, Any]:
        """The seeds' node type, and the seeds or None for all."""
        types = structure_of(self._graph).schema.types
        if not types.typed:
            return 0, input_nodes
        if isinstance(input_nodes, str):
            input_nodes = input_nodes, None
        is_pair = isinstance(input_nodes, list | tuple) and len(input_nodes) == 2
        if not is_pair or not isinstance(input_nodes[0], str):
            raise TypeError(
                "input_nodes must be a node type or (node type, ids), since the graph is typed; "
                f"for example {types.keys[0]!r}"
            )
        return types.index(input_nodes[0], "input_nodes"), input_nodes[1]

    def _plan(self, items: torch.Tensor | slice) -> Plan:
        graph = structure_of(self._graph)
        ids = graph.schema.types.only(self._type, self._seeds[items])
        times = (
            None if self._times is None else graph.schema.types.only(self._type, self._times[items])
        )
        return NodePlan(graph, node_seeds(graph, ids, times))

    def _label(self, batch: Any, items: torch.Tensor, attributes: Attributes) -> Any:
        out = attributes.data_of(batch, self._subgraph_type, None)
        store = attributes.store(out, structure_of(self._graph).schema.types.keys[self._type])
        store.input_id = self._input_ids(items)
        store.seed_time = None if self.input_time is None else self._pick(self._times, items)
        store.batch_size = len(items)
        return out
