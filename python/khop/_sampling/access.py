"""Which nodes training will read most."""

import torch

from khop._base.arguments import ArrayLike, as_int
from khop._base.engine import C, context
from khop._graph import ByType, Graph, structure_of
from khop._sampling.options import Fanouts, Options, node_seeds


def access_probability(
    graph: Graph, seeds: ByType[ArrayLike], fanouts: Fanouts, *, batch_size: int
) -> ByType[torch.Tensor]:
    """Each node's chance of being in a batch, as `scores` for `khop.Features`.

    It treats draws as uniform and independent. A typed graph gives a dict by node type.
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
