"""Transforms as objects, which a dataset applies to each of its graphs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch

from khop._base.arguments import as_flag, as_function, as_list
from khop._graph import REVERSE_PREFIX
from khop.dgl._errors import DGLError, absent_from
from khop.dgl._frame import Frame
from khop.dgl._graph import DGLGraph, face_of, parts_of
from khop.dgl._parts import Parts
from khop.dgl._transforms import add_self_loop, remove_self_loop, to_simple

__all__ = ["AddReverse", "AddSelfLoop", "Compose", "RemoveSelfLoop", "ToSimple"]
__getattr__ = absent_from("dgl.transforms")


class Compose:
    """Applies transforms in turn."""

    def __init__(self, transforms: Sequence[Callable[[DGLGraph], DGLGraph]]) -> None:
        self.transforms = as_list(transforms, "transforms", "functions of a graph")
        for transform in self.transforms:
            as_function(False if transform is None else transform, "each of transforms")

    def __call__(self, g: DGLGraph) -> DGLGraph:
        parts_of(g, "Compose")
        for transform in self.transforms:
            g = transform(g)
        return g


class RemoveSelfLoop:
    """`remove_self_loop` on every edge type within one node type."""

    def __call__(self, g: DGLGraph) -> DGLGraph:
        for key in parts_of(g, "RemoveSelfLoop").relations:
            g = remove_self_loop(g, key) if key[0] == key[2] else g
        return g


class AddSelfLoop:
    """`add_self_loop` on every edge type within one node type.

    Args:
        allow_duplicate: Keep the loops that the graph has already.
        new_etypes: Also add the edge type (t, "self", t) for every node type.
        edge_feat_names: As in `add_self_loop`, and so is `fill_data`.
    """

    def __init__(
        self,
        allow_duplicate: bool = False,
        new_etypes: bool = False,
        edge_feat_names: Iterable[str] | None = None,
        fill_data: float | str = 1.0,
    ) -> None:
        self.allow_duplicate = as_flag(allow_duplicate, "allow_duplicate")
        self.new_etypes = as_flag(new_etypes, "new_etypes")
        self.edge_feat_names, self.fill_data = edge_feat_names, fill_data

    def __call__(self, g: DGLGraph) -> DGLGraph:
        g = g if self.allow_duplicate else RemoveSelfLoop()(g)
        for key in parts_of(g, "AddSelfLoop").relations:
            if key[0] == key[2]:
                g = add_self_loop(g, self.edge_feat_names, self.fill_data, key)
        if not self.new_etypes:
            return g
        parts = parts_of(g, "AddSelfLoop").copy(Frame.unbatched)
        pairs, edges = parts.pairs(), dict(parts.edges)
        for t, frame in parts.nodes.items():
            pairs.setdefault((t, "self", t), frame.ids().long().repeat(2, 1))
            edges.setdefault((t, "self", t), replace(frame.blank(), key=(t, "self", t)))
        return face_of(Parts.of_pairs(pairs, parts.nodes, dict(sorted(edges.items()))))


class AddReverse:
    """Adds the reverse of every edge: between two node types, as the edge type "rev_" + its name.

    Args:
        copy_edata: Give a reverse its original's fields. Otherwise they are zero or absent.
        sym_new_etype: Add such an edge type within one node type too, instead of appending.
    """

    def __init__(self, copy_edata: bool = False, sym_new_etype: bool = False) -> None:
        self.copy_edata = as_flag(copy_edata, "copy_edata")
        self.sym_new_etype = as_flag(sym_new_etype, "sym_new_etype")

    def __call__(self, g: DGLGraph) -> DGLGraph:
        parts = parts_of(g, "AddReverse").not_a_block("AddReverse").copy(Frame.unbatched)
        pairs, edges = parts.pairs(), dict(parts.edges)
        for key, frame in parts.edges.items():
            if key[0] == key[2] and not self.sym_new_etype:
                pairs[key] = torch.cat([pairs[key], pairs[key].flip(0)], 1)
                edges[key] = replace(frame.blank(), count=2 * frame.count)
                for name, x in frame.items():
                    edges[key][name] = torch.cat([x, x if self.copy_edata else torch.zeros_like(x)])
                continue
            if (back := (key[2], REVERSE_PREFIX + key[1], key[0])) in edges:
                raise DGLError(f"the graph has the edge type {back} already")
            pairs[back] = pairs[key].flip(0)
            edges[back] = replace(frame.copy() if self.copy_edata else frame.blank(), key=back)
        return face_of(Parts.of_pairs(pairs, parts.nodes, dict(sorted(edges.items()))))


class ToSimple:
    """`to_simple`, which here keeps the edges' fields."""

    def __init__(self, return_counts: str | None = "count", aggregator: str = "arbitrary") -> None:
        self.return_counts, self.aggregator = return_counts, aggregator

    def __call__(self, g: DGLGraph) -> DGLGraph:
        out: DGLGraph = to_simple(
            g, self.return_counts, copy_edata=True, aggregator=self.aggregator
        )
        return out
