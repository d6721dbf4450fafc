"""From a user's edges to a graph's structure."""

from collections.abc import Mapping, Sequence

import torch

from khop._base.arguments import as_int, as_int64, as_integers, as_weights
from khop._base.engine import C, context
from khop._graph.schema import PLAIN, Schema
from khop._graph.structure import Structure, native_types

MAX_NODES = 2**31 - 1


def from_edges(
    edge_index: object, num_nodes: object, weight: object, time: object, node_time: object
) -> Structure:
    schema = _schema_of(edge_index, num_nodes)
    lists, ends = [], []
    for r, value in enumerate(schema.relations.unpack(edge_index, "edge_index")):
        pairs = as_pairs(value, schema.relations.label("edge_index", r))
        lists.append(C.EdgeList(*schema.endpoints[r], pairs[0]))
        lists[r].destinations = pairs[1]
        ends.append((pairs[0], pairs[1]))
    counts = _node_counts(schema, num_nodes, node_time, ends)
    return _build(schema, counts, lists, [len(e[0]) for e in ends], weight, time, node_time)


def from_csc(
    indptr: object,
    indices: object,
    num_nodes: object,
    weight: object,
    time: object,
    node_time: object,
) -> Structure:
    schema = _schema_of(indptr, num_nodes)
    given = schema.types.unpack(num_nodes, "num_nodes")
    starts = schema.relations.unpack(indptr, "indptr")
    lists, ends = [], []
    for r, value in enumerate(schema.relations.unpack(indices, "indices")):
        sources = as_integers(value, schema.relations.label("indices", r))
        offsets = as_integers(starts[r], schema.relations.label("indptr", r))
        lists.append(C.EdgeList(*schema.endpoints[r], sources))
        lists[r].indptr = offsets
        ends.append((sources, sources[:0]))
        if given[schema.endpoints[r][1]] is None:
            given[schema.endpoints[r][1]] = max(len(offsets) - 1, 0)
    counts = _node_counts(schema, schema.types.pack(given), node_time, ends)
    return _build(schema, counts, lists, [len(e[0]) for e in ends], weight, time, node_time)


def reverse(graph: Structure) -> Structure:
    types, relations = graph.schema.types, graph.schema.relations
    listed = [graph.edges(r) for r in range(len(relations))]
    pairs, weight, time = (
        {key[::-1]: value for key, value in zip(relations.keys, values, strict=True)}
        if relations.typed
        else values[0]
        for values in zip(*((e.pairs.flip(0), e.weight, e.time) for e in listed), strict=True)
    )
    node_time = types.pack([arrays.get("times") for arrays in graph.node_arrays])
    new = from_edges(pairs, types.pack(graph.node_counts), weight, time, node_time)
    hidden = {relations.keys[r][::-1]: ids for r, ids in graph.ids_at(graph.hidden).items()}
    for r, key in enumerate(new.schema.relations.keys if hidden else ()):
        new.hidden.append(new.positions_of(r, hidden.get(key, listed[0].pairs[0, :0])))
    return new.to(graph.device, graph.pinned)


def _build(
    schema: Schema,
    counts: list[int],
    lists: list[C.EdgeList],
    sizes: list[int],
    weight: object,
    time: object,
    node_time: object,
) -> Structure:
    types = native_types(schema, counts)
    node_times = schema.types.unpack(node_time, "node_time")
    for t, value in enumerate(node_times):
        if value is not None:
            label = schema.types.label("node_time", t)
            types[t].times = as_int64(value, label, counts[t], "nodes")
    weights = schema.relations.unpack(weight, "weight")
    times = schema.relations.unpack(time, "time")
    for r, edges in enumerate(lists):
        if weights[r] is not None:
            label = schema.relations.label("weight", r)
            edges.weights = weights[r] = as_weights(weights[r], label, sizes[r], "edges").clone()
        if times[r] is not None:
            label = schema.relations.label("time", r)
            edges.times = as_int64(times[r], label, sizes[r], "edges")

    native = C.Graph.build(context(), types, lists)
    node_arrays = [
        {} if value is None else {"times": built.times}
        for value, built in zip(node_times, native.types, strict=True)
    ]
    edge_arrays = []
    for r, relation in enumerate(native.relations):
        kept = ("indices",) if times[r] is None else ("indices", "times")
        edge_arrays.append({n: a for n, a in relation.arrays().items() if len(a) or n in kept})
        if weights[r] is not None:
            edge_arrays[r]["weights"] = weights[r]
    return Structure(schema, native, node_arrays, edge_arrays)


def as_pairs(value: object, name: str) -> torch.Tensor:
    """Sources and destinations, as an integer tensor of shape [2, n]."""
    if isinstance(value, Sequence) and len(value) == 0:
        value = [[], []]
    elif isinstance(value, Sequence) and all(isinstance(row, torch.Tensor) for row in value):
        value = [row.cpu().numpy() for row in value]
    pairs = as_integers(value, name, dimensions=2)
    if len(pairs) != 2:
        remedy = "; transpose it" if pairs.shape[1] == 2 else ""
        raise ValueError(f"{name} has shape {list(pairs.shape)} instead of [2, n]{remedy}")
    return pairs


def _schema_of(edges: object, num_nodes: object) -> Schema:
    if not isinstance(edges, Mapping):
        if isinstance(num_nodes, Mapping):
            raise TypeError(
                "num_nodes is a dict by node type, so the edges must be one by relation"
            )
        return PLAIN
    return Schema.of(list(num_nodes) if isinstance(num_nodes, Mapping) else [], list(edges))


def _node_counts(
    schema: Schema,
    num_nodes: object,
    node_time: object,
    ends: list[tuple[torch.Tensor, torch.Tensor]],
) -> list[int]:
    counts = []
    node_times = schema.types.unpack(node_time, "node_time")
    for t, count in enumerate(schema.types.unpack(num_nodes, "num_nodes")):
        label = schema.types.label("num_nodes", t)
        if count is None and node_times[t] is not None:
            count = len(as_integers(node_times[t], schema.types.label("node_time", t)))
        elif count is None:
            used = [
                ids
                for pair, types in zip(ends, schema.endpoints, strict=True)
                for ids, node_type in zip(pair, types, strict=True)
                if node_type == t and len(ids)
            ]
            count = max([0, *(int(ids.max()) + 1 for ids in used)])
            label += " (one more than the largest id)"
        counts.append(as_int(count, label, most=MAX_NODES))
    return counts
