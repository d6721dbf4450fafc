"""One edge type of a graph: its edges, and the fields of their ends and their own."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from khop._graph import Block, RelationKey, is_key
from khop.dgl._errors import DGLError
from khop.dgl._frame import Frame


class Relation(NamedTuple):
    key: RelationKey
    block: Block
    src: Frame
    dst: Frame
    edge: Frame
    idtype: torch.dtype


def canonical(relations: Mapping[RelationKey, Any], etype: Any) -> RelationKey:
    """The relation that a triple or a name means; for None, the only one."""
    named = etype is None or is_key(etype)
    keys = [key for key in relations if named and etype in (None, key, key[1])]
    if not keys:
        raise DGLError(f"the graph has no edge type {etype!r}; it has {list(relations)}")
    if len(keys) > 1:
        raise DGLError(
            f"the edge type is {etype!r}, which could mean any of {keys}; give one of them"
        )
    return keys[0]


def of_type(frames: Mapping[str, Frame], ntype: Any) -> Frame:
    """The frame of a node type; for None, the only one."""
    if ntype is None and len(frames) == 1:
        return next(iter(frames.values()))
    if not isinstance(ntype, str) or ntype not in frames:
        raise DGLError(f"the node type is {ntype!r}, but must be one of {list(frames)}")
    return frames[ntype]
