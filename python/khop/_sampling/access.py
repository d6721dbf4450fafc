"""Which nodes training will read most."""

import torch

from khop._base.arguments import ArrayLike, as_int
from khop._base.engine import C, context
from khop._graph import ByType, Graph, structure_of
from khop._sampling.options import Fanouts, Options, node_seeds


def access_probability(
    graph: Graph, seeds: ByType[ArrayLike], fanouts: Fanouts, *, batch_size: int
) -> ByType[torch.Tensor]:
    """Estimates each node's chance of being in a batch, to choose which rows to cache.

    It treats draws as uniform and independent. Pass the result to `khop.Features` as `scores`.

    Args:
        graph: The graph that will be sampled.
        seeds: The training nodes, as in `khop.NodeLoader`.
        fanouts: As in `khop.sample`.
        batch_size: Seeds per batch.

    Returns:
        A chance for each node; for a typed graph, a dict of them by node type.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.access_probability(graph, [0], [1], batch_size=1)
        tensor([1.0000, 0.5000, 0.5000, 0.0000])
    """
    whole = structure_of(graph, "access_probability")
    chances = C.access_probability(
        context(),
        whole.native,
        Options().native(whole, fanouts, timed=False),
        node_seeds(whole, seeds, None),
        as_int(batch_size, "batch_size", least=1),
    )
    return whole.schema.types.pack(chances)
