"""The node embeddings of Grover and Leskovec (2016)."""

from functools import partial

import torch
import torch.nn.functional as F

from khop._base.arguments import ArrayLike, as_int, as_node_ids
from khop._graph import Graph, structure_of
from khop._sampling import random_walks
from khop.nn._embedding import embedding


class Node2Vec(torch.nn.Module):
    """Learns a row for each node of a plain graph, alike for nodes that walks pass together.

    Train it on `model.loss(starts)` with `khop.nn.Adam`, since its gradient is sparse. Walks and
    negatives follow torch's generator. With `p` and `q` at 1 this is DeepWalk.

    Args:
        graph: The graph to walk on. Give it both directions of an undirected edge.
        channels: The width of a row.
        length: The steps of a walk.
        window: Nodes up to this many steps apart count as together.
        negatives: How many random nodes each walk's nodes are told apart from.
        p: As in `khop.random_walks`, and so are `q` and `weighted`.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> model = khop.nn.Node2Vec(graph, 16)
        >>> model.loss(torch.arange(4)).backward()
        >>> model().shape
        torch.Size([4, 16])
    """

    def __init__(
        self,
        graph: Graph,
        channels: int,
        *,
        length: int = 20,
        window: int = 10,
        negatives: int = 20,
        p: float = 1,
        q: float = 1,
        weighted: bool = False,
    ) -> None:
        super().__init__()
        whole = structure_of(graph, "Node2Vec")
        if whole.schema.typed:
            raise ValueError("Node2Vec takes a plain graph; for a typed one, see khop.random_walks")
        self._walks = partial(
            random_walks, graph, length=as_int(length, "length", 1), p=p, q=q, weighted=weighted
        )
        self._walks([], random_seed=0)  # checks the options
        self._graph, self.window = graph, as_int(window, "window", least=1)
        self.negatives = as_int(negatives, "negatives", least=1)
        self.embedding = embedding(whole.node_counts[0], as_int(channels, "channels", least=1))

    def forward(self, nodes: ArrayLike | None = None) -> torch.Tensor:
        """The rows of these nodes, or of all."""
        if nodes is None:
            return self.embedding.weight
        ids = as_node_ids(nodes, "nodes", structure_of(self._graph).types[0])
        rows: torch.Tensor = self.embedding(ids.to(self.embedding.weight.device))
        return rows

    def loss(self, starts: ArrayLike) -> torch.Tensor:
        """The skip-gram loss of one walk from each of `starts`."""
        table = self.embedding
        walks = self._walks(starts).to(table.weight.device)
        others = torch.randint(len(table.weight), (len(walks), self.negatives), device=walks.device)
        rows, alive = table(walks.clamp(min=0)), walks >= 0
        steps = torch.arange(walks.shape[1], device=walks.device)
        gaps = steps - steps.unsqueeze(1)
        together = (gaps > 0) & (gaps <= self.window) & alive.unsqueeze(1)
        near, far = -F.logsigmoid(rows @ rows.mT), -F.logsigmoid(-(rows @ table(others).mT)).mean(2)
        return _mean(near, together) + _mean(far, alive)


def _mean(values: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
    return (values * counted).sum() / counted.sum().clamp(min=1)
