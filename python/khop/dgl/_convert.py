"""Graphs to and from SciPy and NetworkX, and what SciPy works out about them."""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch

from khop._base.arguments import as_list, as_names, as_tensor, as_text
from khop._base.devices import Device
from khop._graph import RelationKey
from khop.dgl._batch import unbatch
from khop.dgl._build import graph, heterograph
from khop.dgl._errors import DGLError, not_offered
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._parts import PLAIN_KEY, EdgeType
from khop.dgl._queries import adj_external

Names = Iterable[str] | None


def _of_matrix(
    matrix: Any,
    key: RelationKey,
    name: str | None,
    idtype: torch.dtype | None,
    device: Device | None,
) -> DGLGraph:
    if not scipy.sparse.issparse(matrix):
        raise TypeError(f"sp_mat must be a SciPy sparse matrix, not {type(matrix).__name__}")
    if key[0] == key[2] and matrix.shape[0] != matrix.shape[1]:
        raise DGLError(f"sp_mat has shape {matrix.shape}, so its rows and columns need two types")
    entries = matrix.tocoo()
    counts = dict(zip(key[::2], matrix.shape, strict=True))
    g = heterograph({key: (entries.row, entries.col)}, counts, idtype, device)
    if name is not None:
        g.edata[as_text(name, "eweight_name")] = torch.tensor(entries.data, device=g.device)
    return g


def from_scipy(
    sp_mat: Any,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
) -> DGLGraph:
    """An edge from row to column for each stored entry, with its value in the named field."""
    return _of_matrix(sp_mat, PLAIN_KEY, eweight_name, idtype, device)


def bipartite_from_scipy(
    sp_mat: Any,
    utype: str,
    etype: str,
    vtype: str,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
) -> DGLGraph:
    """A graph with an edge from each entry's row, of `utype`, to its column, of `vtype`."""
    key = as_text(utype, "utype"), as_text(etype, "etype"), as_text(vtype, "vtype")
    return _of_matrix(sp_mat, key, eweight_name, idtype, device)


def _stacked(rows: list[dict[str, Any]], names: Names, argument: str) -> dict[str, torch.Tensor]:
    fields = {}
    for name in () if names is None else as_names(names, argument):
        if any(name not in row for row in rows):
            raise DGLError(
                f"{argument} has {name!r}, but not every node or edge has that attribute"
            )
        values = [row[name] for row in rows]
        are_tensors = values and isinstance(values[0], torch.Tensor)
        fields[name] = torch.stack(values) if are_tensors else as_tensor(values, name)
        if values and isinstance(values[0], float | list) and fields[name].is_floating_point():
            fields[name] = fields[name].to(torch.get_default_dtype())
    return fields


def from_networkx(
    nx_graph: Any,
    node_attrs: Names = None,
    edge_attrs: Names = None,
    edge_id_attr_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device | None = None,
) -> DGLGraph:
    """Nodes are numbered in sorted order, and an undirected edge becomes one each way.

    Args:
        nx_graph: The graph.
        node_attrs: The attributes to keep as fields, and so is `edge_attrs`.
        edge_id_attr_name: The attribute that holds each edge's id.
        idtype: As in `dgl.graph`, and so is `device`.
    """
    import networkx

    if not isinstance(nx_graph, networkx.Graph):
        raise TypeError(f"nx_graph must be a NetworkX graph, not {type(nx_graph).__name__}")
    numbered = networkx.convert_node_labels_to_integers(nx_graph, ordering="sorted")
    directed = numbered.to_directed(as_view=True)
    edges, count = list(directed.edges(data=True)), len(directed)
    if edge_id_attr_name is not None:
        name = as_text(edge_id_attr_name, "edge_id_attr_name")
        if {data.get(name) for *_, data in edges} != set(range(len(edges))):
            raise DGLError(f"edge_id_attr_name is {name!r}, which does not number the edges from 0")
        edges.sort(key=lambda edge: edge[2][name])
    ends = np.array([edge[:2] for edge in edges], dtype=np.int64).reshape(-1, 2).T
    g = graph(tuple(ends), num_nodes=count, idtype=idtype, device="cpu")
    g.ndata.update(_stacked([directed.nodes[i] for i in range(count)], node_attrs, "node_attrs"))
    g.edata.update(_stacked([data for *_, data in edges], edge_attrs, "edge_attrs"))
    return g.to(device)


def to_networkx(g: DGLGraph, node_attrs: Names = None, edge_attrs: Names = None) -> Any:
    """A `MultiDiGraph` with the named fields as attributes, and each edge's id as "id"."""
    import networkx

    parts = parts_of(g, "to_networkx").not_a_block("to_networkx")
    if not g.is_homogeneous:
        raise not_offered("to_networkx on a graph with types")
    one, rows = parts.relation(), []
    for frame, names, argument in (
        (one.src, node_attrs, "node_attrs"),
        (one.edge, edge_attrs, "edge_attrs"),
    ):
        wanted = [] if names is None else as_names(names, argument)
        for name in set(wanted) - set(frame):
            raise DGLError(f"{argument} has {name!r}, but the fields are {list(frame)}")
        rows.append([{name: frame[name][i] for name in wanted} for i in range(frame.count)])
    out = networkx.MultiDiGraph()
    out.add_nodes_from(enumerate(rows[0]))
    ends = enumerate(one.block.edge_index.t().tolist())
    out.add_edges_from((u, v, {"id": i, **rows[1][i]}) for i, (u, v) in ends)
    return out


def metapath_reachable_graph(g: DGLGraph, metapath: Sequence[EdgeType]) -> DGLGraph:
    """An edge from each node to every one that the edge types, followed in turn, lead it to."""
    parts = parts_of(g, "metapath_reachable_graph")
    keys = [parts.relation(etype).key for etype in as_list(metapath, "metapath", "edge types")]
    if not keys or any(a[2] != b[0] for a, b in itertools.pairwise(keys)):
        raise DGLError(f"metapath must chain one edge type or more, but is {keys}")
    steps = (adj_external(g, scipy_fmt="csr", etype=key).astype(bool) for key in keys)
    reached = functools.reduce(operator.matmul, steps).sorted_indices()
    out = _of_matrix(reached, (keys[0][0], "_E", keys[-1][2]), None, g.idtype, g.device)
    for t in out.ntypes:
        out.nodes[t].data.update(parts.nodes[t])
    return out


def laplacian_lambda_max(g: DGLGraph) -> list[float]:
    """For each graph of a batch, the largest eigenvalue of its normalised Laplacian."""
    import scipy.sparse.linalg

    found = []
    for one in unbatch(g):
        size, scale = one.num_nodes(), one.in_degrees().cpu().clamp(min=1).double().rsqrt().numpy()
        edges = adj_external(one, transpose=True, scipy_fmt="csr")
        laplacian = scipy.sparse.eye(size) - edges.multiply(scale).multiply(scale[:, None])
        if size < 3:  # too few for the sparse solver
            values = np.linalg.eigvals(laplacian.toarray())
        else:
            values = scipy.sparse.linalg.eigs(laplacian, 1, return_eigenvectors=False)
        found.append(float(max(values, key=abs, default=0).real))
    return found
