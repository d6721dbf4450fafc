"""khop's samples as DGL's blocks, and DGL's arguments by type."""

import functools
from collections.abc import Mapping
from typing import Any

import torch

from khop._data import Contents, Rows, Table
from khop._graph import RelationKey
from khop._loader import Batch
from khop._sampling import Sample, hops_of
from khop.dgl._errors import DGLError
from khop.dgl._frame import NID, Frame
from khop.dgl._graph import DGLGraph, assemble


def by_node_type(g: DGLGraph, value: Any) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    if value is None:
        raise TypeError("the seeds must be node ids, not None")
    if len(g.ntypes) > 1:
        raise DGLError(f"the graph has the node types {g.ntypes}, so nodes must be a dict by type")
    return {g.ntypes[0]: value}


def by_relation(g: DGLGraph, value: Any) -> dict[RelationKey, Any]:
    given = value if isinstance(value, Mapping) else {None: value}
    return {g.to_canonical_etype(etype): item for etype, item in given.items()}


def subframe(
    frame: Frame, ids: torch.Tensor, idtype: torch.dtype, placed: Mapping[str, Table] | None = None
) -> Frame:
    """The rows `ids`, with those as a field. A column that the loader placed is read from there."""
    part = frame.select(ids)
    for name, table in (placed or {}).items():
        part.fields[name] = functools.cache(functools.partial(table.gather, ids))
    part.fields[NID] = functools.cache(functools.partial(ids.to, idtype))
    return part


def blocks_of(g: DGLGraph, drawn: Sample, loaded: Contents | None = None) -> list[DGLGraph]:
    schema = hops_of(drawn).schema
    node_tables = edge_tables = None
    if loaded is not None:
        node_tables = schema.types.pack(loaded.nodes)
        edge_tables = schema.relations.pack(loaded.edges)

    def nodes(counts: Mapping[str, int]) -> dict[str, Frame]:
        return {
            t: subframe(
                g._nodes[t], drawn.n_id[t][:count], g.idtype, node_tables and node_tables[t]
            )
            for t, count in counts.items()
        }

    blocks = []
    for layer in drawn.blocks:
        edges = {
            key: subframe(
                g._relations[key].edge, b.e_id, g.idtype, edge_tables and edge_tables[key]
            )
            for key, b in layer.items()
        }
        sides = nodes(layer.num_src_nodes), nodes(layer.num_dst_nodes)
        blocks.append(assemble(layer, *sides, edges, g.idtype))
    if isinstance(drawn, Batch):
        for t, fields in zip(schema.types.keys, drawn.nodes.groups, strict=True):
            ready = {name: rows for name, rows in fields.items() if not isinstance(rows, Rows)}
            blocks[0]._sources[t].fields.update(ready)
    return blocks


def input_nodes(blocks: list[DGLGraph]) -> Any:
    return blocks[0].srcdata[NID]


def as_given(blocks: list[DGLGraph], seeds: Any) -> Any:
    """A batch's seeds, as a dict if they were given as one."""
    frames = blocks[-1]._destinations
    if isinstance(seeds, Mapping):
        return {t: frames[t][NID] for t in seeds if frames[t].count}
    return blocks[-1].dstdata[NID]
