"""The links that a run learns, over one numbering of all the nodes at their ends.

A triple is a source, a relation and a destination, and a query is its first two. Relations are
numbered by their place in the goal. If there are several, their inverses follow them.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from khop._data import Contents, IdArray
from khop._graph import REVERSE_PREFIX, edges_of
from khop._importer import read_pairs, read_triples
from khop._training.goals import RankingGoal, TripleGoal


class Stacking:
    """The numbering for one dataset.

    Attributes:
        types: The node types at the links' ends.
        spans: Where each of them lies in the numbering.
        ends: Each relation's source and destination type.
        names: Each relation's name, with its types if the name alone is not unique.
    """

    def __init__(self, data: Contents, goal: RankingGoal) -> None:
        schema, counts = data.schema, data.structure.node_counts
        self._data, self.has_inverses = data, isinstance(goal, TripleGoal)
        self.relations = [schema.relations.index(key, "the run") for key in goal.relations]
        self.ends = [schema.endpoints[r] for r in self.relations]
        self.names = [key[1] for key in goal.relations]
        if len(set(self.names)) < len(self.names):
            self.names = [",".join(key) for key in goal.relations]
        if self.has_inverses:
            self.ends += [(t, source) for source, t in self.ends]
            self.names += [REVERSE_PREFIX + name for name in self.names]
        self.types = sorted({t for ends in self.ends for t in ends})
        starts = [0, *itertools.accumulate(counts[t] for t in self.types)]
        self.spans = {t: slice(*starts[i : i + 2]) for i, t in enumerate(self.types)}
        self.count = starts[-1]
        self._starts = torch.tensor([[self.spans[t].start for t in ends] for ends in self.ends])

    def stacked(self, triples: torch.Tensor, sign: int = 1) -> torch.Tensor:
        """From each type's own numbers, or with the sign -1 back to them. Queries work too."""
        out = triples.clone()
        out[0::2] += sign * self._starts[triples[1]].t()[: len(out[0::2])]
        return out

    def of_pairs(self, pairs: torch.Tensor) -> torch.Tensor:
        """Triples of the first relation, from pairs in their types' own numbers."""
        return self.stacked(torch.stack([pairs[0], torch.zeros_like(pairs[0]), pairs[1]]))

    def ids(self, types: Sequence[int]) -> IdArray:
        """The original ids of these types' nodes; as text, if there are several types."""
        ids = [self._data.original_ids(t) for t in types]
        return (
            ids[0] if len(ids) == 1 else np.concatenate([i.astype(str) for i in ids]).astype(object)
        )

    def read(self, table: object, with_targets: bool, skips_unknown: bool = False) -> torch.Tensor:
        """A user's table of links or queries. With one relation, it holds pairs."""
        ids = {t: self._data.original_ids(t) for t in self.types}
        if not self.has_inverses:
            return self.of_pairs(
                read_pairs(table, [ids[t] for t in self.ends[0]], None, skips_unknown)[0]
            )
        relations = dict(zip(self.names, self.ends, strict=True))
        return self.stacked(read_triples(table, ids, relations, with_targets, skips_unknown))

    def triples(self) -> torch.Tensor:
        """The dataset's edges, of shape [3, n], by relation and then by id."""
        pairs = [edges_of(self._data.graph, r).pairs.long() for r in self.relations]
        sizes = torch.tensor([own.shape[1] for own in pairs])
        sources, destinations = torch.cat(pairs, dim=1)
        return self.stacked(torch.stack([sources, torch.repeat_interleave(sizes), destinations]))

    def asked(self, triples: torch.Tensor) -> torch.Tensor:
        """Edges in each direction that the run asks for."""
        if not self.has_inverses:
            return triples
        inverses = torch.stack([triples[2], triples[1] + len(self.relations), triples[0]])
        return torch.cat([triples, inverses], dim=1)

    def by_candidates(self, relations: torch.Tensor) -> Iterator[tuple[slice, torch.Tensor]]:
        """Each span in which some queries' answers lie, with the places of those queries."""
        types = torch.tensor([t for _, t in self.ends])[relations]
        for t in sorted({t for _, t in self.ends}):
            if len(places := (types == t).nonzero()[:, 0]):
                yield self.spans[t], places

    def key(self, queries: torch.Tensor) -> torch.Tensor:
        return queries[0] * len(self.ends) + queries[1]

    def queries_of(self, keys: torch.Tensor) -> torch.Tensor:
        return torch.stack([keys // len(self.ends), keys % len(self.ends)])


class Answers:
    """The destinations that are known for each query."""

    def __init__(self, stacking: Stacking, triples: torch.Tensor) -> None:
        self._stacking = stacking
        self._keys, order = stacking.key(triples).sort()
        self._destinations = triples[2, order]

    def of(self, queries: torch.Tensor, span: slice) -> torch.Tensor:
        """Pairs of shape [2, n]: a query's place, and the place in `span` of one of its answers.

        With one relation, a node counts as its own answer, since no one wants to be offered it.
        """
        keys = self._stacking.key(queries)
        first, last = (torch.searchsorted(self._keys, keys, right=side) for side in (False, True))
        is_own = not self._stacking.has_inverses
        sizes = last - first + is_own
        rows = torch.repeat_interleave(sizes)
        places = torch.arange(len(rows)) + (first - sizes.cumsum(0) + sizes)[rows]
        is_listed = places < last[rows]
        found = queries[0, rows]
        found[is_listed] = self._destinations[places[is_listed]]
        return torch.stack([rows, found - span.start])[
            :, (found >= span.start) & (found < span.stop)
        ]
