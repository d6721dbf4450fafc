"""Which nodes training will read most."""

from typing import Any

from khop._convert import as_int
from khop._engine import C, context
from khop._graph import Graph, check_graph
from khop._options import Options, node_seeds


def access_probability(graph: Graph, seeds: Any, fanouts: Any, *, batch_size: int) -> Any:
    """Each node's chance of being in a batch, as `scores` for `khop.Features`.

    It treats draws as uniform and independent. A typed graph gives a dict by node type.
    """
    check_graph(graph, "access_probability")
    chances = C.access_probability(
        context(),
        graph._native,
        Options().native(graph, fanouts, timed=False),
        node_seeds(graph, seeds, None),
        as_int(batch_size, "batch_size", least=1),
    )
    return graph._schema.types.pack(chances)
