"""From a row for each node of a batch of graphs, to a row for each graph."""

import torch

from khop._base.arguments import as_choice
from khop._graph import Adjacency, Bipartite, Block, bipartite_of
from khop._loader import GraphBatch
from khop._sampling import hops_of
from khop.ops import edge_softmax, spmm
from khop.ops._checks import check_operand
from khop.ops._spmm import REDUCERS


def runs(starts: torch.Tensor, rows: int) -> Block:
    """An edge from each row to the run that holds it. The starts must ascend from 0 to `rows`."""
    members = torch.arange(rows, device=starts.device)
    return Block(Bipartite(Adjacency(starts, members, None, rows), same_type=False))


def readout(
    batch: GraphBatch, x: torch.Tensor, reduce: str = "mean", scores: torch.Tensor | None = None
) -> torch.Tensor:
    """Reduces the rows of each graph's nodes to one row. A graph without nodes gets zero.

    Args:
        batch: From a `khop.GraphLoader`.
        x: A row for each of the batch's nodes.
        reduce: "sum", "mean", "max" or "min"; or "softmax", for a sum that is weighted by the
            softmax of `scores` within each graph.
        scores: For "softmax": one for each node, or for each element of `x`. By default, `x`.

    Returns:
        A tensor of shape [batch.num_graphs, *x.shape[1:]].

    Examples:
        >>> graph = khop.Graph.from_edges([[0, 1, 2], [1, 2, 0]])
        >>> ring = khop.Dataset(graph, {"x": torch.ones(3, 2)})
        >>> rings = khop.GraphDataset.from_list([ring, ring], {"y": torch.tensor([0, 1])})
        >>> batch = next(iter(khop.GraphLoader(rings, batch_size=2)))
        >>> khop.nn.readout(batch, batch.x, "sum").tolist()
        [[3.0, 3.0], [3.0, 3.0]]
    """
    if not isinstance(batch, GraphBatch):
        raise TypeError(f"readout: batch must be a khop.GraphBatch, not {type(batch).__name__}")
    members = runs(batch.ptr, len(hops_of(batch).node_ids[0]))
    check_operand("readout", "x", x, bipartite_of(members), "src")
    if as_choice(reduce, "readout: reduce", (*REDUCERS, "softmax")) != "softmax":
        if scores is not None:
            raise ValueError(f'readout: scores needs reduce="softmax", not {reduce!r}')
        return spmm(members, x, reduce)
    scores = x if scores is None else scores
    check_operand("readout", "scores", scores, bipartite_of(members), "src")
    if scores.shape != x.shape and (scores.numel() != len(x) or scores.dim() > x.dim()):
        raise ValueError(f"readout: scores has shape {list(scores.shape)}, and x {list(x.shape)}")
    return spmm(members, x, "sum", edge_softmax(members, scores))
