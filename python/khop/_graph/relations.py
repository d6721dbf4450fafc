"""Graphs made from the relations of others, and which relations mirror each other."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from khop._base.engine import C, context
from khop._graph.build import from_edges
from khop._graph.graph import Graph, graph_of, structure_of
from khop._graph.schema import RelationKey, Schema
from khop._graph.structure import Arrays, Edges, Structure

REVERSE_PREFIX = "rev_"


def edges_of(graph: Graph, relation: int) -> Edges:
    return structure_of(graph, "listing the edges").edges(relation)


def with_relations(graph: Graph, relations: dict[RelationKey, Edges]) -> Graph:
    """The graph's nodes, with these relations added or in place of those of the same keys."""
    old = structure_of(graph)
    lists = zip(*relations.values(), strict=True)
    pairs, weight, time = (
        dict(zip(relations, values, strict=True)) if old.schema.typed else values[0]
        for values in lists
    )
    node_time = old.schema.types.pack([arrays.get("times") for arrays in old.node_arrays])
    new = from_edges(pairs, graph.num_nodes, weight, time, node_time)
    return _with_arrays(old, dict(zip(new.schema.relations.keys, new.edge_arrays, strict=True)))


def with_only(graph: Graph, kept: dict[int, torch.Tensor]) -> Graph:
    """The graph in which these relations have only the edges of these ascending ids."""
    old, changed = structure_of(graph, "selecting edges"), {}
    for r, ids in kept.items():
        arrays = old.edge_arrays[r]
        made = C.select_edges(context(), old.native, r, ids, arrays.get("weights"))
        always = arrays.keys() & {"indices", "times", "weights"}
        changed[old.schema.relations.keys[r]] = {
            name: array for name, array in made.items() if len(array) or name in always
        }
    return _with_arrays(old, changed)


def _with_arrays(old: Structure, changed: dict[RelationKey, Arrays]) -> Graph:
    arrays = dict(zip(old.schema.relations.keys, old.edge_arrays, strict=True)) | changed
    schema = Schema.of(old.schema.types.keys, list(arrays)) if old.schema.typed else old.schema
    groups = [arrays[key] for key in schema.relations.keys]
    new = Structure.adopt(schema, old.node_counts, old.node_arrays, groups)
    return graph_of(new.to(old.device, old.pinned))


def _reverse_key(key: RelationKey) -> RelationKey:
    return key[2], REVERSE_PREFIX + key[1], key[0]


def add_reverse_relations(graph: Graph) -> Graph:
    """Lets messages flow both ways: each relation (a, r, b) gains (b, "rev_" + r, a).

    Args:
        graph: A typed graph. A reverse relation that it has already is kept as it is.

    Returns:
        A new graph. A reverse edge has the id, the time and the weight of its original.

    Examples:
        >>> plays = ("user", "plays", "song")
        >>> graph = khop.Graph.from_edges({plays: [[0, 1, 1], [0, 0, 1]]})
        >>> khop.add_reverse_relations(graph).relations[0]
        ('song', 'rev_plays', 'user')
    """
    relations = structure_of(graph).schema.relations
    if not relations.typed:
        raise ValueError("the graph is plain; for both directions, add edge_index.flip(0) to it")
    keys, reverses, added = set(relations.keys), set(map(_reverse_key, relations.keys)), {}
    for r, key in enumerate(relations.keys):
        if _reverse_key(key) not in keys and key not in reverses:
            edges = edges_of(graph, r)
            added[_reverse_key(key)] = edges._replace(pairs=edges.pairs.flip(0))
    return with_relations(graph, added) if added else graph


class Reverses:
    """Finds the relations in which the reverse of a relation's edge would give that edge away.

    They are those that mirror it by name or in every pair, or, if none does, all that run the other
    way. Within one node type the relation itself always counts. Asking about every relation costs
    one pass over the graph.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = whole = structure_of(graph)
        self._by_ends: dict[tuple[int, ...], list[int]] = defaultdict(list)
        self._by_name: dict[RelationKey, list[int]] = defaultdict(list)
        self._by_pairs: dict[tuple[int, ...], dict[int, list[int]]] = {}
        for r, key in enumerate(whole.schema.relations.keys):
            self._by_ends[whole.schema.endpoints[r]].append(r)
            self._by_name[_reverse_key(key)].append(r)
            if key[1].startswith(REVERSE_PREFIX):
                self._by_name[key[2], key[1].removeprefix(REVERSE_PREFIX), key[0]].append(r)

    def mirrors(self, relation: int) -> list[int]:
        """The answer if some relation mirrors this one, and otherwise nothing."""
        whole, ends = self._graph, self._graph.schema.endpoints[relation][::-1]
        if len(self._by_ends[ends]) <= 1:
            return self._by_ends[ends]
        if ends not in self._by_pairs:
            self._by_pairs[ends] = defaultdict(list)
            for r in self._by_ends[ends]:
                self._by_pairs[ends][whole.fingerprint(r, reverse=False)].append(r)
        found = self._by_pairs[ends][whole.fingerprint(relation, reverse=True)]
        found = found + self._by_name[whole.schema.relations.keys[relation]]
        return sorted({*found, *[relation] * (ends[0] == ends[1])}) if found else []

    def of(self, relation: int) -> list[int]:
        return self.mirrors(relation) or self._by_ends[self._graph.schema.endpoints[relation][::-1]]


def appended(
    graph: Graph,
    edges: Mapping[int, Edges],
    counts: list[int],
    node_times: list[torch.Tensor | None],
) -> Graph:
    """`graph.append`, by the numbers of relations and types."""
    types, relations = structure_of(graph).schema.types, structure_of(graph).schema.relations
    none = Edges(torch.empty(2, 0, dtype=torch.int64, device="cpu"), None, None)
    pairs, weight, time = map(
        relations.pack, zip(*(edges.get(r, none) for r in range(len(relations))), strict=True)
    )
    given: Any = types.pack(node_times)
    return graph.append(pairs, types.pack(counts), weight=weight, time=time, node_time=given)
