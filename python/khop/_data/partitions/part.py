"""What one part holds: cutting it from a dataset, and checking one that was read."""

import os
from pathlib import Path

import torch

from khop._base.engine import C, context
from khop._data.contents import Contents, checked_tables
from khop._data.storage import Chosen
from khop._graph import Structure, graph_of


def part_contents(
    data: Contents, part: int, owners: list[torch.Tensor], cached: list[torch.Tensor], scratch: Path
) -> tuple[Contents, Chosen]:
    """Its structure, whose edges lie in nameless files in `scratch`; and its share of the rows."""
    graph, node_arrays, edge_arrays, nodes = data.structure, [], [], []
    for t, arrays in enumerate(graph.node_arrays):
        held, rows = C.held_rows(owners[t], part, cached[t])
        node_arrays.append({**arrays, "owners": owners[t], "rows": rows})
        nodes.append(held)
    for r, arrays in enumerate(graph.edge_arrays):
        owner = owners[graph.schema.endpoints[r][1]]
        own = arrays | C.owned_lists(context(), graph.native, r, owner, part, os.fsencode(scratch))
        edge_arrays.append({name: own[name] for name in (*arrays, "global_ids")})
    cut = Structure.adopt(graph.schema, graph.node_counts, node_arrays, edge_arrays)
    return data._replace(graph=graph_of(cut)), Chosen(nodes, [a["global_ids"] for a in edge_arrays])


def checked_part(
    held: Contents, part: int, parts: int, num_edges: list[int], first: Contents
) -> C.Partition:
    """It must describe the same graph as a rank's `first` part, which speaks for them all."""
    if _form(held) != _form(first):
        raise ValueError("it has other node types, relations or columns than the other parts")
    graph, schema = held.structure, held.schema
    owners, rows = ([arrays[name] for arrays in graph.node_arrays] for name in ("owners", "rows"))
    agreed = [arrays["owners"] for arrays in first.structure.node_arrays]
    sizes = C.check_holdings(context(), graph.native, part, owners, rows, parts, agreed)
    checked_tables(schema.types.pack(held.nodes), "nodes", schema.types, sizes)
    checked_tables(schema.relations.pack(held.edges), "edges", schema.relations, graph.edge_counts)
    ids = [arrays["global_ids"] for arrays in graph.edge_arrays]
    return C.Partition(context(), part, graph.native, ids, num_edges)


def _form(held: Contents) -> object:
    columns = {place: (t.dtype, t.shape[1:], type(t)) for place, t in held.tables()}
    return (
        held.schema,
        [*map(set, held.structure.node_arrays + held.structure.edge_arrays)],
        columns,
    )
