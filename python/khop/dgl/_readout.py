"""Between a row for each node or edge of a batch, and a row for each of its graphs."""

from typing import Any

import torch

from khop._base.arguments import as_choice, as_text, is_dense
from khop._data import starts_of
from khop._graph import Block
from khop.dgl._errors import DGLError
from khop.dgl._frame import Frame
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._parts import EdgeType
from khop.nn._readout import runs
from khop.ops import edge_softmax, spmm
from khop.ops._spmm import REDUCERS


def members_of(frame: Frame) -> Block:
    return runs(starts_of(frame.batch_sizes()), frame.count)


def _nodes(graph: DGLGraph, ntype: str | None) -> Frame:
    return parts_of(graph, "a readout").node_frame(ntype)


def _edges(graph: DGLGraph, etype: EdgeType | None) -> Frame:
    return parts_of(graph, "a readout").relation(etype).edge


def _field(frame: Frame, name: str, argument: str) -> torch.Tensor:
    if as_text(name, argument) not in frame:
        raise DGLError(f"{argument} is {name!r}, but {frame.owner} has the fields {list(frame)}")
    return frame.operand(name)


def _readout(frame: Frame, feat: str, weight: str | None, op: str) -> torch.Tensor:
    x = _field(frame, feat, "feat")
    x = x if weight is None else x * _field(frame, weight, "weight")
    return spmm(members_of(frame), x, as_choice(op, "op", REDUCERS))


def readout_nodes(
    graph: DGLGraph,
    feat: str,
    weight: str | None = None,
    *,
    op: str = "sum",
    ntype: str | None = None,
) -> torch.Tensor:
    """Reduces a field, times the field `weight`, within each graph. An empty graph gets zero."""
    return _readout(_nodes(graph, ntype), feat, weight, op)


def readout_edges(
    graph: DGLGraph,
    feat: str,
    weight: str | None = None,
    *,
    op: str = "sum",
    etype: EdgeType | None = None,
) -> torch.Tensor:
    """Reduces the edge field `feat` to one row for each graph of the batch."""
    return _readout(_edges(graph, etype), feat, weight, op)


def _named(op: str) -> tuple[Any, Any]:
    def of_nodes(
        graph: DGLGraph, feat: str, weight: str | None = None, *, ntype: str | None = None
    ) -> torch.Tensor:
        return readout_nodes(graph, feat, weight, op=op, ntype=ntype)

    def of_edges(
        graph: DGLGraph, feat: str, weight: str | None = None, *, etype: EdgeType | None = None
    ) -> torch.Tensor:
        return readout_edges(graph, feat, weight, op=op, etype=etype)

    for function, name in ((of_nodes, f"{op}_nodes"), (of_edges, f"{op}_edges")):
        function.__name__ = function.__qualname__ = name
        function.__doc__ = f"The {op} of the field `feat` over each graph of the batch."
    return of_nodes, of_edges


sum_nodes, sum_edges = _named("sum")
mean_nodes, mean_edges = _named("mean")
max_nodes, max_edges = _named("max")


def softmax_nodes(graph: DGLGraph, feat: str, *, ntype: str | None = None) -> torch.Tensor:
    """The softmax of a field over the nodes of each graph."""
    frame = _nodes(graph, ntype)
    return edge_softmax(members_of(frame), _field(frame, feat, "feat"))


def softmax_edges(graph: DGLGraph, feat: str, *, etype: EdgeType | None = None) -> torch.Tensor:
    """The softmax of the edge field `feat` within each graph of the batch."""
    frame = _edges(graph, etype)
    return edge_softmax(members_of(frame), _field(frame, feat, "feat"))


def _broadcast(frame: Frame, rows: torch.Tensor) -> torch.Tensor:
    sizes = frame.batch_sizes()
    if not is_dense(rows) or rows.shape[:1] != sizes.shape or rows.device != frame.device:
        raise DGLError(f"graph_feat must be a tensor on {frame.device} with {len(sizes)} rows")
    return rows.repeat_interleave(sizes, 0, output_size=frame.count)


def broadcast_nodes(
    graph: DGLGraph, graph_feat: torch.Tensor, *, ntype: str | None = None
) -> torch.Tensor:
    """Each node's graph's row."""
    return _broadcast(_nodes(graph, ntype), graph_feat)


def broadcast_edges(
    graph: DGLGraph, graph_feat: torch.Tensor, *, etype: EdgeType | None = None
) -> torch.Tensor:
    """Gives each edge its graph's row of `graph_feat`."""
    return _broadcast(_edges(graph, etype), graph_feat)
