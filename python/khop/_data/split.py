"""Train, validation and test links that cannot leak into one another."""

from typing import NamedTuple

import torch

from khop._base.arguments import as_flag, as_random_seed, as_share
from khop._base.engine import C, context
from khop._data.columns.tensors import table_of
from khop._data.dataset import Dataset, as_dataset, contents_of, dataset_of
from khop._graph import ByRelation, Graph, Reverses, structure_of, with_only


class LinkPart(NamedTuple):
    """One part of `split_links`, with what a `LinkLoader` needs to go through it.

    Attributes:
        data: The dataset whose edges may pass messages.
        pairs: The links to predict, of shape [2, n]; for a typed graph, a dict by relation.
        time: Their times, for `seed_time`, if the split is by time; otherwise None.
    """

    data: Dataset
    pairs: ByRelation[torch.Tensor]
    time: ByRelation[torch.Tensor | None]


def split_links(
    data: Dataset | Graph,
    validation: float = 0.1,
    test: float = 0.1,
    *,
    relation: tuple[str, str, str] | None = None,
    by_time: bool = False,
    random_seed: int | None = None,
) -> tuple[LinkPart, LinkPart, LinkPart]:
    """Splits one relation's edges into a train, a validation and a test part.

    At random, all edges between two nodes stay together, in both directions and in reverse
    relations. The first two parts' graphs hold the train edges; the test graph adds the validation
    edges. By time, each part comes strictly after the one before, and its graph ends where it ends.

    Args:
        data: The dataset or graph. Each part numbers its edges anew, and has their columns.
        validation: The share of pairs, or of edges by time, in the validation part.
        test: The same for the test part.
        relation: Which relation of a typed graph to split.
        by_time: Split by the edges' times instead of at random.
        random_seed: Fixes a random split. None takes one from torch's generator.

    Returns:
        The train, validation and test parts.

    Examples:
        >>> chain = khop.Graph.from_edges([list(range(10)), list(range(1, 11))])
        >>> [part.pairs.shape[1] for part in khop.split_links(chain, 0.1, 0.2)]
        [7, 1, 2]
    """
    data = as_dataset(data)
    whole = structure_of(data.graph, "splitting links")
    relations = whole.schema.relations
    if relation is not None and not relations.typed:
        raise ValueError(f"relation is {relation!r}, but the graph is not typed")
    target = relations.index(relation, "relation") if relations.typed else 0
    shares = as_share(validation, "validation"), as_share(test, "test")
    seed = None if as_flag(by_time, "by_time") else as_random_seed(random_seed)
    parts = edge_parts(data.graph, target, shares, seed)
    visible = [_up_to(data, parts, 0), _up_to(data, parts, 1), data]

    def part(index: int) -> LinkPart:
        ids = C.ids_in_parts(parts[target], index, index)
        pairs, time = C.list_edges(context(), whole.native, target, ids)
        return LinkPart(
            visible[index if by_time else index // 2],
            relations.only(target, pairs.view(2, -1)),
            relations.only(target, time) if by_time else None,
        )

    return part(0), part(1), part(2)


def edge_parts(
    graph: Graph, relation: int, shares: tuple[float, float], random_seed: int | None
) -> dict[int, torch.Tensor]:
    """Each edge's part, 0, 1 or 2, in a relation and its reverses. Without a seed, by time."""
    whole = structure_of(graph, "splitting links")
    involved = [relation, *(r for r in Reverses(graph).of(relation) if r != relation)]
    split = C.LinkSplit(involved, *shares)
    if random_seed is not None:
        labels = C.split_by_pair(context(), whole.native, split, random_seed)
    elif any("times" not in whole.edge_arrays[r] for r in involved):
        raise ValueError("by_time=True needs times on the relation and on its reverses")
    else:
        labels = C.split_by_time(context(), whole.native, split)
    return dict(zip(involved, labels, strict=True))


def _up_to(data: Dataset, parts: dict[int, torch.Tensor], last: int) -> Dataset:
    kept = {r: C.ids_in_parts(labels, 0, last) for r, labels in parts.items()}
    subset = contents_of(data).with_graph(with_only(data.graph, kept))
    for r, ids in kept.items():
        subset.edges[r] = {n: table_of(t.gather(ids)) for n, t in subset.edges[r].items()}
    return dataset_of(subset)
