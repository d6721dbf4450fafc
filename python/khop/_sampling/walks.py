"""Random walks, and the neighbours that they visit most."""

from collections.abc import Sequence

import torch

from khop._base.arguments import (
    ArrayLike,
    as_flag,
    as_int,
    as_list,
    as_node_ids,
    as_number,
    as_random_seed,
    as_share,
)
from khop._base.engine import CPU, C, context
from khop._graph import MAX_NODES, Graph, RelationKey, Structure, structure_of
from khop._sampling.neighbours import gpu_for


def random_walks(
    graph: Graph,
    starts: ArrayLike,
    length: int,
    *,
    p: float = 1,
    q: float = 1,
    restart: float = 0,
    metapath: Sequence[RelationKey] | None = None,
    weighted: bool = False,
    random_seed: int | None = None,
) -> torch.Tensor:
    """Takes one random walk from each of `starts`.

    A walk steps as sampling does, from a node to the source of an edge that points at it. To follow
    the edges forwards, walk on `graph.reverse()`.

    Args:
        graph: The walks are made on its device.
        starts: Node ids or a mask. In a typed graph, of the first relation's destination type.
        length: The number of steps.
        p: node2vec's return parameter: a step back to the node before is 1 / p times as likely.
        q: Its in-out parameter: a step that the node before could not take is 1 / q as likely.
        restart: The chance that a step jumps back to the walk's start.
        metapath: For a typed graph, the relation of each step. It repeats if the walk is longer.
        weighted: Choose edges in proportion to the graph's weights.
        random_seed: Fixes every step. None takes one from torch's generator.

    Returns:
        int64 node ids of shape [len(starts), length + 1]. After a dead end a walk holds -1.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> khop.random_walks(graph, [1, 2], 2).tolist()
        [[1, 3, 0], [2, -1, -1]]
    """
    whole = structure_of(graph, "khop.random_walks")
    options = walk_options(whole, as_int(length, "length", most=MAX_NODES - 1), metapath, weighted)
    options.p, options.q = as_number(p, "p"), as_number(q, "q")
    options.restart, options.random_seed = as_share(restart, "restart"), as_random_seed(random_seed)
    return walk(whole, options, starts, "starts")[0]


def pinsage_neighbors(
    graph: Graph,
    nodes: ArrayLike,
    count: int,
    *,
    walks: int = 10,
    rounds: int = 2,
    stop: float = 0.5,
    metapath: Sequence[RelationKey] | None = None,
    weighted: bool = False,
    random_seed: int | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Finds the other nodes that short walks from each node visit most, as PinSAGE does.

    Args:
        graph: The results are on its device.
        nodes: Ids or a mask.
        count: The most neighbours that a node gets. Ties go to the lower id.
        walks: How many start from each node.
        rounds: The most times that a walk follows the metapath, or one edge of a plain graph. The
            node that ends a round counts as visited.
        stop: The chance that a walk ends after a round.
        metapath: For a typed graph, relations that lead back to the nodes' own type.
        weighted: As in `khop.random_walks`, and so is `random_seed`.

    Returns:
        An `edge_index` from each neighbour to its node, in order of node and then most visited
        first, and the number of visits for each of those edges.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> edge_index, visits = khop.pinsage_neighbors(graph, [1], 1, rounds=1)
        >>> edge_index.tolist(), visits.tolist()
        ([[3], [1]], [10])
    """
    whole = structure_of(graph, "khop.pinsage_neighbors")
    options = round_trips(whole, metapath, as_int(rounds, "rounds", 1, 2**16), stop, weighted)
    options.random_seed = as_random_seed(random_seed)
    limits = as_int(walks, "walks", 1, MAX_NODES), as_int(count, "count")
    return most_visited(whole, options, nodes, *limits, counts_start=False)


def walk_options(graph: Structure, length: int, metapath: object, weighted: bool) -> C.WalkOptions:
    relations, path = graph.schema.relations, [0]
    if metapath is not None:
        if not relations.typed:
            raise ValueError("metapath names relations, but the graph is plain")
        path = [
            relations.index(key, "metapath") for key in as_list(metapath, "metapath", "triples")
        ]
    elif len(relations) > 1:
        raise ValueError("the graph has several relations, so a walk needs a metapath")
    if not path:
        raise ValueError("metapath needs at least one relation")
    options = C.WalkOptions(length, path)
    options.weighted, options.excluded = as_flag(weighted, "weighted"), graph.hidden
    if weighted and not graph.has("weights"):
        raise ValueError("weighted=True needs a graph that was built with weight=")
    return options


def round_trips(
    graph: Structure, metapath: object, rounds: int, stop: float, weighted: bool
) -> C.WalkOptions:
    """Walks that follow the metapath up to `rounds` times, and may stop after each."""
    path, ends = walk_options(graph, 0, metapath, weighted).metapath, graph.schema.endpoints
    if ends[path[-1]][0] != ends[path[0]][1]:
        raise ValueError("metapath must lead back to the node type that it leaves from")
    options = walk_options(graph, rounds * len(path), metapath, weighted)
    later_round = [as_share(stop, "stop"), *[0.0] * (len(path) - 1)]
    options.stops = [0.0] * len(path) + later_round * (rounds - 1)
    return options


def _checked_starts(graph: Structure, path: list[int], starts: object, name: str) -> torch.Tensor:
    return as_node_ids(starts, name, graph.types[graph.schema.endpoints[path[0]][1]])


def walk(
    graph: Structure, options: C.WalkOptions, starts: object, name: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """The nodes with a row for each walk, and the edges' ids end to end if the options ask."""
    ids = _checked_starts(graph, options.metapath, starts, name)
    if graph.device == CPU:
        made = C.random_walks(context(), graph.native, options, ids)
    else:
        device = gpu_for(graph, [starts])
        made = C.random_walks(context(device), graph.resident(device), options, ids)
    return made.nodes.view(len(ids), options.length + 1), made.edge_ids


def most_visited(
    graph: Structure,
    options: C.WalkOptions,
    nodes: object,
    walks: int,
    count: int,
    counts_start: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The visits are counted on the host, so the walks are made there too."""
    ids = _checked_starts(graph, options.metapath, nodes, "nodes")
    if (size := 8 * len(ids) * walks * (options.length + 2)) > C.memory_limit():
        raise MemoryError(f"the walks would take {size:,} bytes; use fewer nodes or walks")
    made = C.random_walks(context(), graph.native, options, ids.repeat_interleave(walks))
    counting = C.VisitOptions(options.length, walks, len(options.metapath), count, counts_start)
    found = C.most_visited(context(), made.nodes, counting)
    device = CPU if graph.device == CPU else gpu_for(graph, [nodes])
    return found.pairs.view(2, len(found.counts)).to(device), found.counts.to(device)
