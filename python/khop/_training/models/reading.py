"""A dataset as a run's model reads it: edges both ways, and their times and labels as columns."""

from collections.abc import Mapping

import torch

from khop._data import EDGE_X, EDGE_Y, Contents, Table, edge_times, import_record, table_of
from khop._graph import (
    REVERSE_PREFIX,
    RelationKey,
    add_reverse_relations,
    edges_of,
    structure_of,
    with_relations,
)
from khop._training.goals import Goal, RankingGoal, is_about_pairs
from khop._training.labels import Labels
from khop._training.settings import VECTORS, Settings

TIME, BACKWARDS = "khop.time", "khop.backwards"  # columns
_PASSED_ON = (EDGE_X, EDGE_Y, BACKWARDS)


def as_read(data: Contents, settings: Settings, goal: Goal) -> Contents:
    if settings.model in VECTORS:
        return data
    if not isinstance(goal, RankingGoal) and goal.relation is not None:
        labels, y = edge_labels(data, goal.relation)
        data = with_edge_labels(data, goal.relation, labels.in_terms_of(goal.objective, y)[0])
    data = both_ways(data, goal.timed) if is_about_pairs(goal) else data
    return with_times(data) if goal.timed else data


def edge_labels(data: Contents, key: RelationKey) -> tuple[Labels, torch.Tensor]:
    tables = data.edges[data.schema.relations.index(key, "the run")]
    if EDGE_Y not in tables:
        raise ValueError("the run learns edge labels, so import the dataset with `edge_label`")
    stored = tables[EDGE_Y].host_rows().detach()
    labels = Labels.of(stored, import_record(data.metadata).of_relation(key).label.classes)
    return labels, labels.read(stored)


def with_edge_labels(data: Contents, key: RelationKey, y: torch.Tensor) -> Contents:
    """The dataset in which these are the only edge labels."""
    changed = data.with_graph(data.graph)
    for tables in changed.edges:
        tables.pop(EDGE_Y, None)
    changed.edges[data.schema.relations.index(key, "the run")][EDGE_Y] = table_of(y)
    return changed


def both_ways(data: Contents, timed: bool) -> Contents:
    """A graph in which an edge's source hears from its destination too, with the edge's columns."""
    given = data.structure
    given.require_whole("learning about pairs of nodes")
    columns = [{n: t for n, t in tables.items() if n in _PASSED_ON} for tables in data.edges]
    if given.schema.typed:
        return _with_reverse_relations(data._replace(edges=columns))
    is_symmetric = given.fingerprint(0, reverse=False) == given.fingerprint(0, reverse=True)
    if is_symmetric and not timed:
        return data._replace(edges=columns)
    edges, count = edges_of(data.graph, 0), given.edge_counts[0]
    ids = torch.arange(count).repeat(2)
    twice = edges.select(ids)._replace(pairs=torch.cat([edges.pairs, edges.pairs.flip(0)], dim=1))
    doubled: dict[str, Table] = {name: table_of(t.gather(ids)) for name, t in columns[0].items()}
    doubled[BACKWARDS] = table_of(torch.arange(2, dtype=torch.int8).repeat_interleave(count))
    graph = with_relations(data.graph, {given.schema.relations.keys[0]: twice})
    return data._replace(graph=graph, edges=[doubled])


def _with_reverse_relations(data: Contents) -> Contents:
    graph = add_reverse_relations(data.graph)
    keys = structure_of(graph).schema.relations.keys
    given = dict(zip(data.schema.relations.keys, data.edges, strict=True))
    columns = [dict(given.get(key, {})) for key in keys]
    for r, key in enumerate(keys):
        if key[1].startswith(REVERSE_PREFIX) and given.get(original := original_of(key)):
            own, others = edges_of(graph, r).pairs, edges_of(graph, keys.index(original)).pairs
            if torch.equal(own, others.flip(0)):  # else its ids are not those of the original
                columns[r] |= given[original]
    return data._replace(graph=graph, edges=columns)


def original_of(reverse: RelationKey) -> RelationKey:
    return reverse[2], reverse[1].removeprefix(REVERSE_PREFIX), reverse[0]


def with_times(data: Contents, known: Mapping[int, torch.Tensor] = {}) -> Contents:
    """The dataset with the times of its nodes and edges as columns. Some relations' are `known`."""
    timed, graph = data.with_graph(data.graph), data.structure
    for columns, arrays in zip(timed.nodes, graph.node_arrays, strict=True):
        columns |= {TIME: table_of(arrays["times"])} if "times" in arrays else {}
    for r, columns in enumerate(timed.edges):
        if graph.has("times", r):
            columns[TIME] = table_of(known[r]) if r in known else edge_times(data, r)
    return timed
