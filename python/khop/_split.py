"""Train, validation and test links that cannot leak into one another."""

from typing import Any, NamedTuple

import torch

from khop._columns import Rows, take
from khop._convert import as_flag, as_random_seed
from khop._dataset import Dataset, as_dataset
from khop._engine import C
from khop._graph import Graph
from khop._relations import Edges, edges_of, reverses_of, with_relations


class LinkPart(NamedTuple):
    """The arguments of one `LinkLoader`: `data`, `pairs` and `seed_time`."""

    data: Dataset
    pairs: Any
    time: Any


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
    """
    data = as_dataset(data)
    graph, relations = data.graph, data.graph._schema.relations
    if not (validation >= 0 and test >= 0 and validation + test < 1):
        raise ValueError(f"validation is {validation} and test {test}; they must sum to under 1")
    target = relations.index(relation, "relation") if relations.typed else 0
    edges = {r: edges_of(graph, r) for r in {target, *reverses_of(graph, target)}}
    same_type = len(set(graph._schema.endpoints[target])) == 1

    def cuts(count: int) -> list[int]:
        held = [round(count * share) for share in (validation, test)]
        return [max(count - sum(held), 0), count - held[1]]

    if as_flag(by_time, "by_time"):
        if any(given.time is None for given in edges.values()):
            raise ValueError("by_time=True needs times on the relation and on its reverses")
        times = {r: given.time for r, given in edges.items() if given.time is not None}
        ordered = times[target].sort().values
        starts = ordered[[cut for cut in cuts(len(ordered)) if cut < len(ordered)]]
        parts = {r: torch.bucketize(time, starts, right=True) for r, time in times.items()}
    else:
        keys = {r: _pair_keys(given, same_type, r != target) for r, given in edges.items()}
        distinct = keys[target].unique()
        order = C.permutation(len(distinct), as_random_seed(random_seed))
        part_of = torch.bucketize(order, torch.tensor(cuts(len(distinct))), right=True)
        parts = {r: _look_up(distinct, part_of, key) for r, key in keys.items()}

    visible = [_up_to(data, edges, parts, last) for last in range(2 + by_time)]
    result = []
    for part in range(3):
        chosen = edges[target].select(parts[target] == part)
        pairs, time = ({relation: v} if relations.typed else v for v in (chosen.pairs, chosen.time))
        result.append(
            LinkPart(visible[part if by_time else part // 2], pairs, time if by_time else None)
        )
    return result[0], result[1], result[2]


def _pair_keys(edges: Edges, same_type: bool, reverse: bool) -> torch.Tensor:
    pairs = edges.pairs.sort(dim=0).values if same_type else edges.pairs
    return pairs[int(reverse and not same_type)] << 32 | pairs[int(not reverse or same_type)]


def _look_up(distinct: torch.Tensor, part_of: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    """A pair that only a reverse relation holds is no target, so it stays with the train edges."""
    if len(distinct) == 0:
        return torch.zeros_like(keys)
    at = torch.searchsorted(distinct, keys).clamp(max=len(distinct) - 1)
    return torch.where(distinct[at] == keys, part_of[at], 0)


def _up_to(
    data: Dataset, edges: dict[int, Edges], parts: dict[int, torch.Tensor], last: int
) -> Dataset:
    if last == 2:
        return data
    keys = data.graph._schema.relations.keys
    kept = {r: (part <= last).nonzero().flatten() for r, part in parts.items()}
    subset = data._with_graph(
        with_relations(data.graph, {keys[r]: edges[r].select(ids) for r, ids in kept.items()})
    )
    for r, ids in kept.items():
        subset._edge_columns[r] = {n: take(Rows(c, ids)) for n, c in data._edge_columns[r].items()}
    return subset
