"""What one part holds: cutting it from a dataset, and checking one that was read."""

import numpy as np
import torch

from khop._base.engine import C, context
from khop._data.columns.tensors import table_of
from khop._data.contents import Contents, Tables
from khop._graph import RELATION_ARRAYS, Arrays, Structure, graph_of


def part_contents(
    data: Contents, part: int, owners: list[torch.Tensor], cached: list[torch.Tensor]
) -> Contents:
    graph = data.structure
    held = [C.held_rows(owner, part, extra) for owner, extra in zip(owners, cached, strict=True)]
    node_arrays = [
        {**arrays, "owners": owner, "rows": kept.rows}
        for arrays, owner, kept in zip(graph.node_arrays, owners, held, strict=True)
    ]
    edge_arrays = [
        _owned_lists(graph, r, owners[destination], part)
        for r, (_, destination) in enumerate(graph.schema.endpoints)
    ]

    def rows_of(groups: Tables, ids: list[torch.Tensor]) -> Tables:
        return [
            {
                name: table_of(table_of(column.host_rows().detach()).gather(rows))
                for name, column in columns.items()
            }
            for columns, rows in zip(groups, ids, strict=True)
        ]

    return Contents(
        graph_of(Structure.adopt(graph.schema, graph.node_counts, node_arrays, edge_arrays)),
        rows_of(data.nodes, [kept.nodes for kept in held]),
        rows_of(data.edges, [arrays["global_ids"] for arrays in edge_arrays]),
        data.ids,
        data.metadata,
    )


def _owned_lists(graph: Structure, relation: int, owners: torch.Tensor, part: int) -> Arrays:
    arrays = graph.edge_arrays[relation]
    own = C.owned_lists(context(), graph.native, relation, owners, part)
    local = {name: getattr(own.edges, name) for name in RELATION_ARRAYS if name in arrays}
    local["global_ids"] = own.global_ids
    if "weights" in arrays:
        local["weights"] = arrays["weights"][own.global_ids]
    return local


def check_ownership(graph: Structure, part: int) -> None:
    """A wrong entry here would give a node another's features, or no neighbours."""
    owned = [arrays["owners"] == part for arrays in graph.node_arrays]
    for arrays, own, count in zip(graph.node_arrays, owned, graph.node_counts, strict=True):
        kept = arrays["rows"] >= 0
        if len(own) != count or len(kept) != count or (own & ~kept).any():
            raise ValueError("it does not give each node an owner, and each of its own a row")
        rows = arrays["rows"].numpy()[kept.numpy()]
        if (rows != np.arange(len(rows), dtype=rows.dtype)).any():
            raise ValueError("its rows are not numbered in the order of their nodes")
    for arrays, (_, destination) in zip(graph.edge_arrays, graph.schema.endpoints, strict=True):
        if ((arrays["indptr"][1:] != arrays["indptr"][:-1]) & ~owned[destination]).any():
            raise ValueError("it has edges that point at a node of another part")


def check_agreement(parts: dict[int, Contents]) -> None:
    """The parts that a rank holds must describe one graph, since the first speaks for them all."""
    (first, expected), *others = parts.items()
    for part, found in others:
        for what, describe in (("node types or relations", _structure), ("columns", _columns)):
            if describe(found) != describe(expected):
                raise ValueError(f"part{part} has other {what} than part{first}")
        for ours, theirs in zip(
            expected.structure.node_arrays, found.structure.node_arrays, strict=True
        ):
            if not torch.equal(ours["owners"], theirs["owners"]):
                raise ValueError(f"part{part} and part{first} disagree on the owners of nodes")


def _structure(contents: Contents) -> object:
    graph = contents.structure
    return graph.schema, graph.node_counts, [*map(set, graph.node_arrays + graph.edge_arrays)]


def _columns(contents: Contents) -> object:
    return [
        {name: (rows.dtype, rows.shape[1:], type(rows)) for name, rows in columns.items()}
        for columns in contents.nodes + contents.edges
    ]
