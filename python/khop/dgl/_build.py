"""Graphs from edge lists."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from khop._base import devices
from khop._base.arguments import as_choice, as_int, as_int64, as_integers
from khop._graph import MAX_NODES, Graph, RelationKey, Schema, structure_of
from khop.dgl._errors import DGLError
from khop.dgl._frame import edge_frame, node_frame
from khop.dgl._graph import DGLGraph, as_idtype, assemble

_PLAIN = ("_N", "_E", "_N")


def graph(
    data: Any,
    *,
    num_nodes: int | None = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
    row_sorted: bool = False,
    col_sorted: bool = False,
) -> DGLGraph:
    """A graph of one node type and one edge type.

    Args:
        data: `(sources, destinations)`, `("coo", (sources, destinations))`, or `"csr"` or `"csc"`
            with `(indptr, indices, edge_ids)`, where the ids may be empty.
        num_nodes: By default, one more than the largest id.
        idtype: The type of the ids that the graph returns; by default that of the given tensors.
        device: By default, where the given tensors are.
        row_sorted: Ignored.
        col_sorted: Ignored.
    """
    counts = None if num_nodes is None else {"_N": as_int(num_nodes, "num_nodes", most=MAX_NODES)}
    return heterograph({_PLAIN: data}, counts, idtype, device)


def heterograph(
    data_dict: Mapping[RelationKey, Any],
    num_nodes_dict: Mapping[str, int] | None = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
) -> DGLGraph:
    """A graph from edges, given as for `graph`, by (source type, name, destination type)."""
    if not isinstance(data_dict, Mapping) or not isinstance(num_nodes_dict, Mapping | None):
        raise TypeError("heterograph takes a dict of edges, and perhaps a dict of node counts")
    Schema.of(list(num_nodes_dict or ()), list(data_dict))  # checks the names
    given = {key: _form_and_arrays(data, key) for key, data in data_dict.items()}
    tensors = [a for _, arrays in given.values() for a in arrays[:2] if isinstance(a, torch.Tensor)]
    narrow = tensors and all(tensor.dtype == torch.int32 for tensor in tensors)
    idtype = as_idtype((torch.int32 if narrow else torch.int64) if idtype is None else idtype)
    place = devices.usable_device(
        (tensors[0].device if tensors else "cpu") if device is None else device
    )
    whole = _whole(given, dict(num_nodes_dict or {})).to(place)
    nodes = {t: node_frame(t, count, place) for t, count in whole.num_nodes.items()}
    edges = {key: edge_frame(key, count, place) for key, count in whole.num_edges.items()}
    return assemble(whole, nodes, None, edges, idtype)


def _form_and_arrays(data: Any, key: RelationKey) -> tuple[str, Sequence[Any]]:
    form, arrays = "coo", data
    if isinstance(data, Sequence) and len(data) == 2 and isinstance(data[0], str):
        form, arrays = as_choice(data[0], "the format", ("coo", "csr", "csc")), data[1]
    elif isinstance(data, list) and all(isinstance(edge, tuple) for edge in data):
        arrays = tuple(zip(*data, strict=True)) or ((), ())  # a list of tuples is of edges
    wanted = "(sources, destinations)" if form == "coo" else "(indptr, indices, edge_ids)"
    if not isinstance(arrays, Sequence) or len(arrays) != wanted.count(",") + 1:
        raise TypeError(f"the edges of {key} must be a tuple {wanted}, not {data!r:.60}")
    return form, arrays


def _whole(given: Mapping[RelationKey, tuple[str, Sequence[Any]]], counts: dict[str, int]) -> Graph:
    given = {
        key: (form, [as_integers(ids, f"the edges of {key}") for ids in arrays])
        for key, (form, arrays) in given.items()
    }
    if all(form == "csc" and len(arrays[2]) == 0 for form, arrays in given.values()):
        indptr, indices = ({key: arrays[i] for key, (_, arrays) in given.items()} for i in (0, 1))
        return Graph.from_csc(indptr, indices, counts)
    pairs: dict[RelationKey, Any] = {}
    for key, (form, arrays) in given.items():
        if form == "coo":
            pairs[key] = _coordinates(key, *arrays)
        else:
            pairs[key] = _expanded(*arrays).flip(0) if form == "csr" else _expanded(*arrays)
            counts.setdefault(key[0 if form == "csr" else 2], len(arrays[0]) - 1)
    return Graph.from_edges(pairs, counts)


def _coordinates(key: RelationKey, sources: Any, destinations: Any) -> list[torch.Tensor]:
    if len(sources) != len(destinations):
        raise DGLError(
            f"the edges of {key} have {len(sources)} sources but {len(destinations)} destinations"
        )
    return [sources, destinations]


def _expanded(indptr: Any, indices: Any, ids: Any) -> torch.Tensor:
    """Each edge's entry of `indices` and the list that holds it, in order of id."""
    key = ("entry", "in", "list")
    pairs = structure_of(Graph.from_csc({key: indptr}, {key: indices})).block[key].edge_index  # type: ignore[index]
    if len(ids) == 0:
        return pairs
    ordered, positions = as_int64(ids, "edge_ids", pairs.shape[1], "edges").sort()
    if not torch.equal(ordered, torch.arange(len(ordered))):
        raise DGLError(f"edge_ids must hold each of 0 to {len(ordered) - 1} once")
    return pairs[:, positions]
