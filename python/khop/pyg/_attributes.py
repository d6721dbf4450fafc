"""PyG's attributes as a dataset's columns, and a khop batch as PyG's data."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput
from torch_geometric.utils import is_sparse as is_sparse_in_pyg

from khop._base.arguments import ArrayLike
from khop._data import Dataset, contents_of, dataset_of
from khop._graph import Graph, RelationKey, structure_of
from khop._loader import Batch
from khop._sampling import hops_of
from khop.pyg._structure import NO_EDGES, PygData, entries_of, stores_of

STRUCTURE = ("edge_index", "adj_t", "num_nodes")
Select = Callable[[torch.Tensor], object]


class Attributes:
    """The attributes that `data` has now.

    Attributes:
        dataset: The graph, and a column for each numeric attribute of nodes or edges.
        blank: What each batch starts as a copy of. It carries the attributes of the whole graph.
    """

    def __init__(self, data: PygData | Dataset, graph: Graph) -> None:
        self._schema = schema = structure_of(graph).schema
        self._seen = _contents(data)
        # By (of edges, owner, name): what undoes a column's conversion, and what selects by id
        # from an attribute that the engine cannot read.
        self._restore: dict[tuple[bool, int, str], Select] = {}
        self._objects: dict[tuple[bool, int, str], Select] = {}
        if isinstance(data, Dataset):
            self.blank = _blank_of(data)
            self.dataset = (
                data if graph is data.graph else dataset_of(contents_of(data).with_graph(graph))
            )
            return
        self.blank = copy.copy(data)
        nodes, edges = stores_of(self.blank)
        types, relations = enumerate(schema.types.keys), enumerate(schema.relations.keys)
        self.dataset = Dataset(
            graph,
            schema.types.pack([self._columns(nodes.get(k), False, t) for t, k in types]),
            schema.relations.pack([self._columns(edges[k], True, r) for r, k in relations]),
        )

    def describes(self, data: PygData | Dataset) -> bool:
        """False once an attribute of `data` was added, removed or replaced."""
        now = _contents(data)
        return now.keys() == self._seen.keys() and all(now[k] is self._seen[k] for k in now)

    def _columns(
        self, store: BaseStorage | None, of_edges: bool, owner: int
    ) -> dict[str, ArrayLike]:
        columns: dict[str, ArrayLike] = {}
        if store is None or (of_edges and "edge_index" not in store and "adj_t" not in store):
            return columns
        if of_edges and "adj_t" in store:
            columns["adj_t"] = entries_of(store)[1]
        belongs = store.is_edge_attr if of_edges else store.is_node_attr
        for name, value in store.items():
            if name in STRUCTURE:
                continue
            if _is_adjacency(store, name) or not belongs(name):
                _check_shared(store, name)
                continue
            key, dim = (of_edges, owner, name), self.blank.__cat_dim__(name, value, store)
            if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
                columns[name] = np.moveaxis(value, dim, 0)
            elif not isinstance(value, torch.Tensor):
                self._objects[key] = _selector(value, dim)
                continue
            elif value.layout == torch.strided:
                columns[name] = value.as_subclass(torch.Tensor).movedim(dim, 0)
            else:
                columns[name] = value
            self._restore[key] = _restorer(value, dim)
        return columns

    def data_of(self, batch: Batch, subgraph_type: str, roots: torch.Tensor | None) -> PygData:
        """`roots` maps a disjoint batch's seeds to the numbers that PyG's `batch` gives them."""
        out, schema, hops = copy.copy(self.blank), self._schema, hops_of(batch)
        device = hops.node_ids[0].device
        if device.type != "cpu":
            self._move_shared(out, device)
        by_hop = subgraph_type == "directional"  # other edges are not in order of hop
        for t, key in enumerate(schema.types.keys):
            store, ids = self.store(out, key), hops.node_ids[t]
            store.update(self._rows(batch, False, t))
            if "num_nodes" in store:
                store.num_nodes = len(ids)
            if "n_id" not in store:
                store.n_id = ids
            if hops.roots is not None:
                store.batch = hops.roots[t] if roots is None else roots[hops.roots[t]]
            elif not schema.typed:
                store.batch = None
            store.num_sampled_nodes = list(hops.nodes_per_hop[t]) if by_hop else None

        mirrored = self._mirrored(batch) if subgraph_type == "bidirectional" else None
        for r, relation in enumerate(schema.relations.keys):
            if relation[1] == NO_EDGES:
                continue
            store, pairs = self.store(out, relation), hops.pairs[r]
            chosen: torch.Tensor | None = None
            has_ids = True
            if mirrored is not None:
                pairs, chosen = mirrored[r]
                has_ids = chosen is not None
            if "adj_t" in store:
                shape = [len(hops.node_ids[t]) for t in reversed(schema.endpoints[r])]
                order = (pairs[1] * shape[1] + pairs[0]).argsort(stable=True)
                pairs, chosen = pairs[:, order], order if chosen is None else chosen[order]
            rows = self._rows(batch, True, r, chosen if has_ids else None)
            if not has_ids:
                rows = dict.fromkeys(rows)
            if "adj_t" in store:
                rows["adj_t"] = _matrix(pairs, rows["adj_t"], shape, store["adj_t"])
            if "edge_index" in store:
                store.edge_index = pairs
            for name, value in rows.items():
                store[name] = value
            if has_ids and "e_id" not in store:
                ids = hops.edge_ids[r]
                store.e_id = ids if chosen is None else ids[chosen]
            store.num_sampled_edges = list(hops.edges_per_hop[r]) if by_hop else None
        return out

    def store(self, data: PygData, key: str | RelationKey) -> BaseStorage:
        return data[key] if self._schema.typed else data.stores[0]

    def _rows(
        self, batch: Batch, of_edges: bool, owner: int, chosen: torch.Tensor | None = None
    ) -> dict[str, Any]:
        """Each attribute for the batch's nodes or edges, or for the `chosen` ones among them."""
        columns = batch.edges if of_edges else batch.nodes
        values = {}
        for name in columns.groups[owner]:
            rows = columns.of(owner, name)
            if chosen is not None:
                sparse = rows.layout != torch.strided
                rows = (rows.to_sparse_coo() if sparse else rows).index_select(0, chosen)
            restore = self._restore.get((of_edges, owner, name))
            values[name] = rows if restore is None else restore(rows)
        for key, select in self._objects.items():
            if key[:2] == (of_edges, owner):
                ids = hops_of(batch).ids(of_edges)[owner]
                values[key[2]] = select(ids if chosen is None else ids[chosen])
        return values

    def _move_shared(self, out: PygData, device: torch.device) -> None:
        """Moves the tensors that a batch takes whole from the blank."""
        axes = self._schema.types.keys, self._schema.relations.keys
        replaced = {
            (id(self.store(out, axes[of_edges][owner])), name)
            for (of_edges, owner, name), _ in contents_of(self.dataset).tables()
        }
        for store in out.stores:
            for name, value in list(store.items()):
                whole = name not in STRUCTURE and (id(store), name) not in replaced
                if whole and isinstance(value, torch.Tensor):
                    store[name] = value.to(device)

    def _mirrored(self, batch: Batch) -> list[tuple[torch.Tensor, torch.Tensor | None]]:
        """Each relation's edges in both directions, and the drawn edge that each comes from."""
        keys = self._schema.relations.keys
        sources, destinations = (
            {key: pairs[end] for key, pairs in zip(keys, hops_of(batch).pairs, strict=True)}
            for end in (0, 1)
        )
        places = {key: torch.arange(len(ids), device=ids.device) for key, ids in sources.items()}
        if self._schema.typed:
            both = HeteroSamplerOutput(batch.n_id, sources, destinations, places).to_bidirectional()
            return [(torch.stack([both.row[k], both.col[k]]), both.edge[k]) for k in keys]
        both = SamplerOutput(batch.n_id, *batch.edge_index, places[keys[0]]).to_bidirectional()
        return [(torch.stack([both.row, both.col]), both.edge)]


def _is_adjacency(store: BaseStorage, name: str) -> bool:
    """PyG joins these along two axes, and before 2.7 fails when asked whose attribute one is."""
    return "adj" in name and is_sparse_in_pyg(store[name])


def _check_shared(store: BaseStorage, name: str) -> None:
    """Refuses an attribute that every batch would get whole, though it follows the nodes."""
    value, is_of_edges = store[name], "edge_index" in store or "adj_t" in store
    is_sparse = hasattr(value, "tocsr") or getattr(value, "layout", torch.strided) != torch.strided
    if not is_sparse or (
        not _is_adjacency(store, name) and (store.is_node_attr(name) or store.is_edge_attr(name))
    ):
        return
    sizes = tuple(store.size()) if is_of_edges else (store.num_nodes,) * 2
    if getattr(value, "shape", ())[:2] in (sizes, sizes[::-1]):
        raise ValueError(
            f"the sparse attribute {name!r} has a row and a column for each node, so a batch "
            "cannot take its rows alone; call it adj_t, or delete it"
        )


def _contents(data: PygData | Dataset) -> dict[tuple[int, str], object]:
    stores = [] if isinstance(data, Dataset) else data.stores
    return {(id(store), name): value for store in stores for name, value in store.items()}


def _blank_of(data: Dataset) -> PygData:
    graph, no_edges = data.graph, torch.empty(2, 0, dtype=torch.int64, device="cpu")
    if graph.relations is None:
        for name in data.nodes.keys() & data.edges.keys():
            raise ValueError(f"Data cannot hold both the node and the edge column {name!r}")
        return Data(edge_index=no_edges, num_nodes=graph.num_nodes)
    blank = HeteroData()
    for node_type, count in zip(
        graph.node_types or (), structure_of(graph).node_counts, strict=True
    ):
        blank[node_type].num_nodes = count
    for relation in graph.relations:
        blank[relation].edge_index = no_edges
    return blank


def _restorer(value: object, dim: int) -> Select:
    layout = getattr(value, "layout", torch.strided)
    if layout != torch.strided:
        return lambda rows: rows.to_sparse(layout=layout)
    return lambda rows: rows.movedim(0, dim).contiguous() if dim else rows


def _selector(value: Any, dim: int) -> Select:
    if isinstance(value, list | tuple):
        items = np.fromiter(value, dtype=object, count=len(value))
        return lambda ids: items[ids.cpu().numpy()].tolist()
    if isinstance(value, np.ndarray):
        return lambda ids: value.take(ids.cpu().numpy(), axis=dim)
    return lambda ids: value[ids.to(value.device)]  # a TensorFrame


def _matrix(
    pairs: torch.Tensor, values: torch.Tensor | None, shape: list[int], like: torch.Tensor
) -> torch.Tensor:
    """`pairs` are sorted by destination, then source. Only CSR keeps a pair's repeats apart."""
    if values is None:
        values = torch.ones(pairs.shape[1], dtype=like.dtype, device=pairs.device)
    size, is_csr = (*shape, *values.shape[1:]), like.layout == torch.sparse_csr
    matrix = torch.sparse_coo_tensor(
        pairs.flip(0),
        values,
        size,
        device=values.device,
        is_coalesced=is_csr,
        check_invariants=False,
    )
    return matrix.coalesce().to_sparse(layout=like.layout)
