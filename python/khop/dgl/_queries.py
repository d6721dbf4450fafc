"""Questions about a graph's edges, which are methods of `DGLGraph`."""

import numbers
from typing import Any

import scipy.sparse
import torch

from khop._base.arguments import ArrayLike, as_choice, as_flag
from khop._base.devices import Device, usable_device
from khop._graph import Bipartite
from khop.dgl._errors import DGLError
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._parts import EdgeType, Relation

Ids = ArrayLike | int


def lists_of(edges: Bipartite, nodes: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """For each edge into `nodes`: its source, its place among `nodes`, and its id."""
    indptr, indices, ids, _ = edges.adjacency
    sizes = indptr[nodes + 1] - indptr[nodes]
    places = torch.repeat_interleave(sizes)
    shifts = indptr[nodes] - sizes.cumsum(0) + sizes
    positions = torch.arange(len(places), device=nodes.device) + shifts[places]
    return indices[positions].long(), places, positions if ids is None else ids[positions]


def incident(one: Relation, nodes: torch.Tensor, outwards: bool) -> tuple[torch.Tensor, ...]:
    """The sources, destinations and ids of the nodes' edges, node by node and then by id."""
    others, places, ids = lists_of(one.bipartite.reversed if outwards else one.bipartite, nodes)
    order = (places * one.edge.count + ids).argsort()
    ends = others[order], nodes[places]
    return *(ends[::-1] if outwards else ends), ids[order]


def _in_form(g: DGLGraph, found: tuple[torch.Tensor, ...], form: str) -> Any:
    u, v, ids = (values.to(g.idtype) for values in found)
    return {"uv": (u, v), "eid": ids, "all": (u, v, ids)}[
        as_choice(form, "form", ("uv", "eid", "all"))
    ]


def in_edges(self: DGLGraph, v: Ids, form: str = "uv", etype: EdgeType | None = None) -> Any:
    """The edges that point at these nodes, in a form of `edges`."""
    one = parts_of(self, "in_edges").relation(etype)
    return _in_form(self, incident(one, one.dst.rows(v, "v"), outwards=False), form)


def out_edges(self: DGLGraph, u: Ids, form: str = "uv", etype: EdgeType | None = None) -> Any:
    """The edges that leave these nodes, in a form of `edges`."""
    one = parts_of(self, "out_edges").relation(etype)
    return _in_form(self, incident(one, one.src.rows(u, "u"), outwards=True), form)


def paired(u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """A single node on one side goes with every node on the other."""
    if len(u) != len(v) and 1 not in (len(u), len(v)):
        raise DGLError(f"u has {len(u)} nodes, but v has {len(v)}")
    return torch.stack(torch.broadcast_tensors(u, v))


def joining(one: Relation, pairs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The place among `pairs` and the id of every edge that joins one of them, in order of both."""
    nodes, lists = pairs[1].unique(return_inverse=True)
    sources, places, ids = lists_of(one.bipartite, nodes)
    keys, order = (places << 32 | sources).sort(stable=True)
    wanted = lists << 32 | pairs[0]
    first = torch.searchsorted(keys, wanted)
    sizes = torch.searchsorted(keys, wanted, right=True) - first
    asked = torch.repeat_interleave(sizes)
    ranks = torch.arange(len(asked), device=asked.device) - (sizes.cumsum(0) - sizes)[asked]
    return asked, ids[order[first[asked] + ranks]]


def has_edges_between(self: DGLGraph, u: Ids, v: Ids, etype: EdgeType | None = None) -> Any:
    """Whether an edge runs from each of `u` to its partner in `v`."""
    one = parts_of(self, "has_edges_between").relation(etype)
    pairs = paired(one.src.rows(u, "u"), one.dst.rows(v, "v"))
    found = joining(one, pairs)[0].bincount(minlength=pairs.shape[1]) > 0
    return bool(found) if _are_numbers(u, v) else found


def edge_ids(
    self: DGLGraph, u: Ids, v: Ids, return_uv: bool = False, etype: EdgeType | None = None
) -> Any:
    """The first edge from each u to its v; with `return_uv`, the ends and ids of all such edges."""
    one = parts_of(self, "edge_ids").relation(etype)
    pairs = paired(one.src.rows(u, "u"), one.dst.rows(v, "v"))
    asked, ids = joining(one, pairs)
    if as_flag(return_uv, "return_uv"):
        return _in_form(self, (*pairs[:, asked], ids), "all")
    sizes = asked.bincount(minlength=pairs.shape[1])
    for source, destination in pairs[:, sizes == 0].t()[:1].tolist():
        raise DGLError(f"no edge runs from u={source} to v={destination}")
    first = ids[sizes.cumsum(0) - sizes].to(self.idtype)
    return int(first) if _are_numbers(u, v) else first


def _are_numbers(*values: object) -> bool:
    return all(isinstance(value, numbers.Integral) for value in values)


def adj_external(
    self: DGLGraph,
    transpose: bool = False,
    ctx: Device = "cpu",
    scipy_fmt: str | None = None,
    etype: EdgeType | None = None,
) -> Any:
    """A one for each edge, with a row for each source, as a torch tensor or in a SciPy format."""
    one, device = parts_of(self, "adj_external").relation(etype), usable_device(ctx)
    pairs, shape = one.block.edge_index, (one.src.count, one.dst.count)
    if as_flag(transpose, "transpose"):
        pairs, shape = pairs.flip(0), shape[::-1]
    if scipy_fmt is None:
        ones = torch.ones(pairs.shape[1], device=device)
        return torch.sparse_coo_tensor(pairs.to(device), ones, shape, check_invariants=False)
    ends = pairs.cpu()
    matrix = scipy.sparse.coo_matrix((torch.ones_like(ends[0]).numpy(), tuple(ends.numpy())), shape)
    return matrix.asformat(as_choice(scipy_fmt, "scipy_fmt", ("coo", "csr")))
