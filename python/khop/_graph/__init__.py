"""Graphs and blocks: structure without columns.

Users hold a `Graph` or a `Block`. Other packages work on the `Structure` or `Bipartite` inside it,
which `structure_of` and `bipartite_of` give.
"""

from khop._graph.block import (
    Adjacency,
    Bipartite,
    Block,
    Degrees,
    TypedBlock,
    bipartite_of,
    block_of_pairs,
)
from khop._graph.build import MAX_NODES, as_pairs, from_edges
from khop._graph.graph import Graph, graph_of, structure_of
from khop._graph.relations import (
    REVERSE_PREFIX,
    Reverses,
    add_reverse_relations,
    appended,
    edges_of,
    with_only,
    with_relations,
)
from khop._graph.schema import PLAIN, Axis, ByRelation, ByType, Key, RelationKey, Schema, is_key
from khop._graph.structure import RELATION_ARRAYS, Edges, Structure
