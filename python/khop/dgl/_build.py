"""Graphs from edge lists."""

from collections.abc import Mapping, Sequence

import torch

from khop._base.arguments import ArrayLike, as_choice, as_int, as_int64, as_integers
from khop._base.devices import Device, usable_device
from khop._graph import MAX_NODES, Graph, RelationKey, Schema, edges_of
from khop.dgl._errors import DGLError
from khop.dgl._frame import as_idtype
from khop.dgl._graph import DGLGraph, face_of
from khop.dgl._parts import PLAIN_KEY, Parts

_Given = tuple[str, Sequence[object]]  # a relation's format and arrays


def graph(
    data: Sequence[object],
    *,
    num_nodes: int | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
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
    return heterograph({PLAIN_KEY: data}, counts, idtype, device)


def heterograph(
    data_dict: Mapping[RelationKey, Sequence[object]],
    num_nodes_dict: Mapping[str, int] | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
) -> DGLGraph:
    """A graph from edges, given as for `graph`, by (source type, name, destination type)."""
    if not isinstance(data_dict, Mapping) or not isinstance(num_nodes_dict, Mapping | None):
        raise TypeError("heterograph takes a dict of edges, and perhaps a dict of node counts")
    Schema.of(list(num_nodes_dict or ()), list(data_dict))  # checks the names
    given = {key: _form_and_arrays(data, key) for key, data in data_dict.items()}
    tensors = [a for _, arrays in given.values() for a in arrays[:2] if isinstance(a, torch.Tensor)]
    narrow = tensors and all(tensor.dtype == torch.int32 for tensor in tensors)
    idtype = as_idtype((torch.int32 if narrow else torch.int64) if idtype is None else idtype)
    if device is None:
        device = tensors[0].device if tensors else "cpu"
    place = usable_device(device)
    return face_of(Parts.blank(_whole(given, dict(num_nodes_dict or {})).to(place), idtype))


def _form_and_arrays(data: object, key: RelationKey) -> _Given:
    form, arrays = "coo", data
    if isinstance(data, Sequence) and len(data) == 2 and isinstance(data[0], str):
        form, arrays = as_choice(data[0], "the format", ("coo", "csr", "csc")), data[1]
    elif isinstance(data, list) and all(isinstance(edge, tuple) for edge in data):
        arrays = tuple(zip(*data, strict=True)) or ((), ())  # a list of tuples is of edges
    wanted = "(sources, destinations)" if form == "coo" else "(indptr, indices, edge_ids)"
    if not isinstance(arrays, Sequence) or len(arrays) != wanted.count(",") + 1:
        raise TypeError(f"the edges of {key} must be a tuple {wanted}, not {data!r:.60}")
    return form, arrays


def _whole(given: Mapping[RelationKey, _Given], counts: dict[str, int]) -> Graph:
    arrays = {k: [as_integers(a, f"the edges of {k}") for a in v] for k, (_, v) in given.items()}
    if all(form == "csc" and len(arrays[key][2]) == 0 for key, (form, _) in given.items()):
        indptr, indices = ({key: arrays[key][i] for key in given} for i in (0, 1))
        return Graph.from_csc(indptr, indices, counts)
    pairs: dict[RelationKey, ArrayLike] = {}
    for key, (form, _) in given.items():
        if form != "coo":
            expanded = _expanded(*arrays[key])
            pairs[key] = expanded.flip(0) if form == "csr" else expanded
            counts.setdefault(key[0 if form == "csr" else 2], len(arrays[key][0]) - 1)
            continue
        pairs[key], (starts, ends) = arrays[key], map(len, arrays[key])
        if starts != ends:
            raise DGLError(f"the edges of {key} have {starts} sources but {ends} destinations")
    return Graph.from_edges(pairs, counts)


def _expanded(indptr: torch.Tensor, indices: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """Each edge's entry of `indices` and the list that holds it, in order of id."""
    key = ("entry", "in", "list")
    pairs = edges_of(Graph.from_csc({key: indptr}, {key: indices}), 0).pairs
    if len(ids) == 0:
        return pairs
    ordered, positions = as_int64(ids, "edge_ids", pairs.shape[1], "edges").sort()
    if not torch.equal(ordered, torch.arange(len(ordered), device="cpu")):
        raise DGLError(f"edge_ids must hold each of 0 to {len(ordered) - 1} once")
    return pairs[:, positions]
