"""The graph to sample, from PyG's data or a khop dataset, with the named times and weights."""

from dataclasses import replace
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData

from khop._base.arguments import as_integers
from khop._data import Dataset, Tables, contents_of
from khop._graph import PLAIN, Graph, Structure, edges_of, graph_of, structure_of


def stores_of(data: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The stores by node type and by relation, under khop's keys. `Data` has one for both."""
    if isinstance(data, HeteroData):
        return dict(data.node_items()), dict(data.edge_items())
    return {PLAIN.types.keys[0]: data.stores[0]}, {PLAIN.relations.keys[0]: data.stores[0]}


def entries_of(adj_t: Any) -> torch.Tensor:
    """The matrix in sorted coordinate form. An edge's id is its position there."""
    if not isinstance(adj_t, torch.Tensor) or adj_t.layout == torch.strided:
        raise TypeError(
            f"adj_t must be a torch.sparse tensor, not a {type(adj_t).__name__}; use "
            "ToSparseTensor(layout=torch.sparse_csr), or give edge_index"
        )
    entries: torch.Tensor = adj_t.to_sparse_coo().coalesce()
    return entries


def graph_to_sample(data: Any, time_attr: str | None, weight_attr: str | None) -> Graph:
    if isinstance(data, Dataset):
        return _of_dataset(data, time_attr, weight_attr)
    if not isinstance(data, Data | HeteroData):
        raise TypeError(
            f"data must be a Data, HeteroData or khop.Dataset, not {type(data).__name__}; "
            "(FeatureStore, GraphStore) pairs are not supported"
        )
    nodes, edges = stores_of(data)
    typed = isinstance(data, HeteroData)

    def pack(values: dict[Any, Any]) -> Any:
        return values if typed else next(iter(values.values()), None)

    def named(name: str | None, stores: dict[Any, Any]) -> dict[Any, Any]:
        return {key: store[name] for key, store in stores.items() if name in store}

    node_time, time, weight = (
        named(time_attr, nodes),
        named(time_attr, edges),
        named(weight_attr, edges),
    )
    if not typed and time:
        (time if data.is_node_attr(time_attr) else node_time).clear()
    if time_attr is not None and not (node_time or time):
        raise ValueError(f"time_attr is {time_attr!r}, but no nodes or edges have that attribute")
    if weight_attr is not None and not weight:
        raise ValueError(f"weight_attr is {weight_attr!r}, but no edges have that attribute")
    graph = Graph.from_edges(
        pack({key: _pairs(store) for key, store in edges.items()}),
        pack({key: store.num_nodes for key, store in nodes.items()}),
        weight=pack(weight),
        time=pack(time),
        node_time=pack(node_time),
    )
    return _in_order(graph, list(edges))


def _pairs(store: Any) -> torch.Tensor:
    if "adj" in store:
        raise ValueError("the attribute adj is not supported; give edge_index or adj_t")
    if "adj_t" in store:
        return entries_of(store["adj_t"]).indices().flip(0)
    if "edge_index" not in store:
        return torch.empty(2, 0, dtype=torch.int64)
    pairs = store["edge_index"]
    return as_integers(pairs.as_tensor() if hasattr(pairs, "as_tensor") else pairs, "edge_index", 2)


def _in_order(graph: Graph, keys: list[Any]) -> Graph:
    """The graph with its relations in PyG's order, which decides the order of a batch's nodes."""
    schema = structure_of(graph).schema
    order = [schema.relations.keys.index(key) for key in keys]
    if order == sorted(order):
        return graph
    schema = replace(
        schema,
        relations=replace(schema.relations, keys=tuple(keys)),
        endpoints=tuple(schema.endpoints[r] for r in order),
    )
    arrays = [structure_of(graph).edge_arrays[r] for r in order]
    return graph_of(
        Structure.adopt(
            schema, structure_of(graph).node_counts, structure_of(graph).node_arrays, arrays
        )
    )


def _of_dataset(data: Dataset, time_attr: str | None, weight_attr: str | None) -> Graph:
    """A name is that of a column, or else "time" or "weight" for what the graph was built with."""
    graph = data.graph
    types, relations = structure_of(graph).schema.types, structure_of(graph).schema.relations
    node_time = _whole(contents_of(data).nodes, time_attr)
    time = _whole(contents_of(data).edges, time_attr)
    weight = _whole(contents_of(data).edges, weight_attr)
    has_weights = any("weights" in arrays for arrays in structure_of(graph).edge_arrays)
    for what, name, found, built_in in (
        ("time", time_attr, node_time or time, structure_of(graph).has("times")),
        ("weight", weight_attr, weight, has_weights),
    ):
        if name is not None and not found and not (name == what and built_in):
            raise ValueError(
                f"{what}_attr is {name!r}, but must name a column of the dataset, or be "
                f"{what!r} for a graph that was built with {what}="
            )
    if not (node_time or time or weight):
        return graph
    edges = [edges_of(graph, r) for r in range(len(relations))]
    if not (node_time or time):
        node_time = [arrays.get("times") for arrays in structure_of(graph).node_arrays]
        time = [part.time for part in edges]
    built = Graph.from_edges(
        relations.pack([part.pairs for part in edges]),
        graph.num_nodes,
        weight=relations.pack(weight or [part.weight for part in edges]),
        time=relations.pack(time) if time else None,
        node_time=types.pack(node_time) if node_time else None,
    )
    return built.pin() if structure_of(graph).pinned else built.to(graph.device)


def _whole(groups: Tables, name: str | None) -> list[torch.Tensor | None]:
    """Each group's column of that name as a tensor; empty if no group has one."""
    if name is None or not any(name in group for group in groups):
        return []
    tables = [group.get(name) for group in groups]
    return [table and table.host_rows().to(table.dtype) for table in tables]
