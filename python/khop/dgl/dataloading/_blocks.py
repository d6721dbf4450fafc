"""khop's samples as DGL's blocks."""

import functools
from collections.abc import Mapping
from typing import TypeAlias, TypeVar, cast

import torch

from khop._base.arguments import ArrayLike
from khop._data import Contents, Rows, Table
from khop._graph import ByType, RelationKey, TypedBlock
from khop._loader import Batch
from khop._sampling import Sample, hops_of
from khop.dgl._frame import NID, Frame
from khop.dgl._graph import DGLGraph, face_of
from khop.dgl._parts import Parts

T = TypeVar("T")
# One value if the graph has one edge type, or a dict by edge types' names or triples. A union of
# the two would not do as the key, since a dict's type must name its keys exactly.
ByEdgeType: TypeAlias = T | Mapping[str, T] | Mapping[RelationKey, T]
Ids: TypeAlias = ByEdgeType[ArrayLike]  # of edges, or of nodes by node type
Sampled: TypeAlias = tuple[ByType[torch.Tensor], ByType[torch.Tensor], list[DGLGraph]]


def subframe(frame: Frame, ids: torch.Tensor, placed: Mapping[str, Table] | None = None) -> Frame:
    """The rows `ids`, with those as a field. A column that the loader placed is read from there."""
    part = frame.part(ids)
    for name, table in (placed or {}).items():
        if name != NID:
            part.fields[name] = functools.cache(functools.partial(table.gather, ids))
    return part


def blocks_of(g: Parts, drawn: Sample, loaded: Contents | None = None) -> list[DGLGraph]:
    hops = hops_of(drawn)

    def nodes(counts: Mapping[str, int]) -> dict[str, Frame]:
        return {
            t: subframe(g.nodes[t], hops.node_ids[i][:count], loaded and loaded.nodes[i])
            for i, (t, count) in enumerate(counts.items())
        }

    blocks = []
    for layer in cast(list[TypedBlock], hops.blocks):
        edges = {
            key: subframe(g.edges[key], block.e_id, loaded and loaded.edges[r])
            for r, (key, block) in enumerate(layer.items())
        }
        blocks.append(Parts(layer, nodes(layer.num_src_nodes), edges, nodes(layer.num_dst_nodes)))
    if isinstance(drawn, Batch):
        for frame, fields in zip(blocks[0].sources.values(), drawn.nodes.groups, strict=True):
            frame.fields |= {n: rows for n, rows in fields.items() if not isinstance(rows, Rows)}
    return [face_of(block) for block in blocks]


def node_batch(blocks: list[DGLGraph], seeds: object) -> Sampled:
    """The input nodes, the seeds (as a dict if they were given as one) and the blocks."""
    inputs, last = blocks[0].srcdata[NID], blocks[-1]
    if not isinstance(seeds, Mapping):
        return inputs, last.dstdata[NID], blocks
    return inputs, {t: last.dstnodes[t].data[NID] for t in seeds if last.num_dst_nodes(t)}, blocks
