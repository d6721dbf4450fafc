"""The graph to sample, from PyG's data or a khop dataset, with the named times and weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias, TypeVar

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage

from khop._base.arguments import as_integers
from khop._data import Dataset, Tables, contents_of
from khop._graph import PLAIN, Graph, RelationKey, Structure, edges_of, from_edges, graph_of

PygData: TypeAlias = Data | HeteroData
K = TypeVar("K")
NO_EDGES = "khop.none"


def stores_of(data: PygData) -> tuple[dict[str, BaseStorage], dict[RelationKey, BaseStorage]]:
    """The stores by node type and by relation, under khop's keys. `Data` has one for both."""
    if isinstance(data, HeteroData):
        nodes, edges = dict(data.node_items()), dict(data.edge_items())
        # A graph needs a relation, so one without edges stands in for none.
        return nodes, edges or {(t, NO_EDGES, t): BaseStorage() for t in [*nodes][:1]}
    return {PLAIN.types.keys[0]: data.stores[0]}, {PLAIN.relations.keys[0]: data.stores[0]}


def entries_of(store: BaseStorage) -> tuple[torch.Tensor, torch.Tensor]:
    """The sources and destinations in `adj_t`, and their values, in the order of edge ids.

    That is the order of `edge_index` if there is one too, and otherwise the sorted matrix's.
    """
    adj_t = store["adj_t"]
    if not isinstance(adj_t, torch.Tensor) or adj_t.layout == torch.strided:
        raise TypeError(
            f"adj_t must be a torch.sparse tensor, not a {type(adj_t).__name__}; use "
            "ToSparseTensor(layout=torch.sparse_csr), or give edge_index"
        )
    if adj_t.layout == torch.sparse_csr:  # its repeats are edges of their own, with own attributes
        rows = torch.repeat_interleave(adj_t.crow_indices().diff()).long()
        pairs, values = torch.stack([adj_t.col_indices().long(), rows]), adj_t.values()
    else:
        entries = adj_t.to_sparse_coo().coalesce()
        pairs, values = entries.indices().flip(0), entries.values()
    if "edge_index" not in store:
        return pairs, values
    listed = _listed_pairs(store).to(pairs.device).long()
    if (matched := _values_for(listed, pairs, values, adj_t.shape[1])) is not None:
        return listed, matched
    for name in store:
        if name not in ("edge_index", "adj_t") and store.is_edge_attr(name):
            raise ValueError(f"{name} follows edge_index, but adj_t holds other edges; delete one")
    return pairs, values


def _values_for(
    listed: torch.Tensor, pairs: torch.Tensor, values: torch.Tensor, width: int
) -> torch.Tensor | None:
    """Repeats of a pair take its entries in order, or share its one entry. None if pairs differ."""
    (wanted, order), (held, places) = (
        (ends[1] * width + ends[0]).sort(stable=True) for ends in (listed, pairs)
    )
    if torch.equal(wanted, held):
        return values[places][order.argsort()]
    distinct, entry, repeats = wanted.unique_consecutive(return_inverse=True, return_counts=True)
    if not torch.equal(distinct, held):
        return None
    shares: torch.Tensor = values[places].movedim(0, -1) / repeats
    return shares.movedim(-1, 0)[entry][order.argsort()]


def graph_to_sample(data: object, time_attr: str | None, weight_attr: str | None) -> Graph:
    if isinstance(data, Dataset):
        return _of_dataset(data, time_attr, weight_attr)
    if not isinstance(data, Data | HeteroData):
        raise TypeError(
            f"data must be a Data, HeteroData or khop.Dataset, not {type(data).__name__}; "
            "(FeatureStore, GraphStore) pairs are not supported"
        )
    nodes, edges = stores_of(data)
    typed = isinstance(data, HeteroData)

    def pack(values: Mapping[K, object]) -> object:
        return values if typed else next(iter(values.values()), None)

    def named(name: str | None, stores: dict[K, BaseStorage]) -> dict[K, object]:
        return {key: store[name] for key, store in stores.items() if name in store}

    node_time, time = named(time_attr, nodes), named(time_attr, edges)
    weight = named(weight_attr, edges)
    if not typed and time:
        (time if data.is_node_attr(time_attr) else node_time).clear()
    if time_attr is not None and not (node_time or time):
        raise ValueError(f"time_attr is {time_attr!r}, but no nodes or edges have that attribute")
    if weight_attr is not None and not weight:
        raise ValueError(f"weight_attr is {weight_attr!r}, but no edges have that attribute")
    pairs = pack({key: _pairs(store) for key, store in edges.items()})
    counts = pack({key: store.num_nodes for key, store in nodes.items()})
    graph = from_edges(pairs, counts, pack(weight), pack(time), pack(node_time))
    return graph_of(_in_order(graph, list(edges)))


def _pairs(store: BaseStorage) -> torch.Tensor:
    if "adj" in store:
        raise ValueError("the attribute adj is not supported; give edge_index or adj_t")
    if "adj_t" in store:
        return entries_of(store)[0]
    return (
        _listed_pairs(store)
        if "edge_index" in store
        else torch.empty(2, 0, dtype=torch.int64, device="cpu")
    )


def _listed_pairs(store: BaseStorage) -> torch.Tensor:
    pairs = store["edge_index"]
    return as_integers(pairs.as_tensor() if hasattr(pairs, "as_tensor") else pairs, "edge_index", 2)


def _in_order(graph: Structure, keys: list[RelationKey]) -> Structure:
    """The graph with its relations in PyG's order, which decides the order of a batch's nodes."""
    schema = graph.schema
    order = [schema.relations.keys.index(key) for key in keys]
    if order == sorted(order):
        return graph
    schema = replace(
        schema,
        relations=replace(schema.relations, keys=tuple(keys)),
        endpoints=tuple(schema.endpoints[r] for r in order),
    )
    arrays = [graph.edge_arrays[r] for r in order]
    return Structure.adopt(schema, graph.node_counts, graph.node_arrays, arrays)


def _of_dataset(data: Dataset, time_attr: str | None, weight_attr: str | None) -> Graph:
    """A name is that of a column, or else "time" or "weight" for what the graph was built with."""
    contents = contents_of(data)
    graph, types, relations = contents.structure, contents.schema.types, contents.schema.relations
    node_time, time = _whole(contents.nodes, time_attr), _whole(contents.edges, time_attr)
    weight = _whole(contents.edges, weight_attr)
    for what, name, found, built_in in (
        ("time", time_attr, node_time or time, graph.has("times")),
        ("weight", weight_attr, weight, graph.has("weights")),
    ):
        if name is not None and not found and not (name == what and built_in):
            raise ValueError(
                f"{what}_attr is {name!r}, but must name a column of the dataset, or be "
                f"{what!r} for a graph that was built with {what}="
            )
    if not (node_time or time or weight):
        return data.graph
    edges = [edges_of(data.graph, r) for r in range(len(relations))]
    if not (node_time or time):
        node_time = [arrays.get("times") for arrays in graph.node_arrays]
        time = [part.time for part in edges]
    built = from_edges(
        relations.pack([part.pairs for part in edges]),
        data.graph.num_nodes,
        relations.pack(weight or [part.weight for part in edges]),
        relations.pack(time) if time else None,
        types.pack(node_time) if node_time else None,
    )
    return graph_of(built.to(graph.device, graph.pinned))


def _whole(groups: Tables, name: str | None) -> list[torch.Tensor | None]:
    """Each group's column of that name as a tensor; empty if no group has one."""
    if name is None or not any(name in group for group in groups):
        return []
    tables = [group.get(name) for group in groups]
    return [None if table is None else table.host_rows().to(table.dtype) for table in tables]
