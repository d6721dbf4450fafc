"""PyG's NeighborLoader."""

from functools import partial
from typing import Any

import torch
from torch_geometric.sampler.base import SubgraphType

from khop._base.arguments import ArrayLike, as_int64, as_node_ids, as_tensor
from khop._base.devices import Device
from khop._data import Dataset
from khop._loader import Batch, NodePlan, Plan, Transform
from khop._sampling import node_seeds
from khop.pyg._attributes import Attributes
from khop.pyg._base import Adapter, Drawing, NumNeighborsLike
from khop.pyg._structure import PygData


class NeighborLoader(Adapter):
    """Yields `Data` or `HeteroData` around batches of seed nodes, as PyG's loader does.

    The arguments are those of `torch_geometric.loader.NeighborLoader`, and `data` may also be a
    `khop.Dataset`. `device` is where batches are made and delivered, as in `khop.NodeLoader`.
    """

    def __init__(
        self,
        data: PygData | Dataset,
        num_neighbors: NumNeighborsLike,
        input_nodes: ArrayLike | str | None = None,
        input_time: ArrayLike | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Transform | None = None,
        transform_sampler_output: None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: None = None,
        directed: bool = True,
        *,
        input_id: ArrayLike | None = None,
        device: Device | None = None,
        **kwargs: object,
    ) -> None:
        if input_time is not None and time_attr is None:
            raise ValueError("input_time needs time_attr, to name the times to compare it with")
        kwargs.update(
            transform_sampler_output=transform_sampler_output, neighbor_sampler=neighbor_sampler
        )
        drawing = Drawing(replace, subgraph_type, disjoint, temporal_strategy, directed)
        self._read(data, num_neighbors, drawing, time_attr, weight_attr, transform, kwargs)
        self.input_nodes, self.input_time = input_nodes, input_time
        self._type, given = self._split(input_nodes)
        node_type = self._whole.types[self._type]
        if given is None:
            self._seeds = torch.arange(node_type.count, device="cpu")
        else:
            self._seeds = as_node_ids(given, "input_nodes", node_type)
            if input_id is None and as_tensor(given, "input_nodes").dtype == torch.bool:
                input_id = self._seeds

        self._times = None
        if input_time is not None:
            self._times = as_int64(input_time, "input_time", len(self._seeds), "seeds").clone()
        elif time_attr is not None:
            if "times" not in self._whole.node_arrays[self._type]:
                raise ValueError(f"input_time is needed, since the seeds have no {time_attr!r}")
            self._times = self._whole.node_arrays[self._type]["times"][self._seeds]
        self._start(len(self._seeds), input_id, device)

    def _split(self, input_nodes: Any) -> tuple[int, object]:
        """The seeds' node type, and the seeds or None for all."""
        types = self._whole.schema.types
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
        only = partial(self._whole.schema.types.only, self._type)
        times = None if self._times is None else only(self._times[items])
        return NodePlan(self._whole, node_seeds(self._whole, only(self._seeds[items]), times))

    def _label(self, batch: Batch, items: torch.Tensor, attributes: Attributes) -> PygData:
        out = attributes.data_of(batch, self._subgraph_type, None)
        store = attributes.store(out, self._whole.schema.types.keys[self._type])
        store.input_id = self._input_ids(items)
        store.seed_time = None if self.input_time is None else self._pick(self._times, items)
        store.batch_size = len(items)
        return out
