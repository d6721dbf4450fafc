"""How `as_edge_prediction_sampler` draws negatives."""

from collections.abc import Mapping
from typing import Any

import torch

from khop._base.arguments import as_flag, as_int
from khop._graph import RelationKey
from khop.dgl._errors import absent_from
from khop.dgl._graph import DGLGraph, parts_of
from khop.dgl._seeds import next_generator
from khop.dgl.sampling import global_uniform_negative_sampling

__all__ = ["GlobalUniform", "PerSourceUniform", "Uniform"]
__getattr__ = absent_from("dgl.dataloading.negative_sampler")


class _Negatives:
    def __call__(self, g: DGLGraph, eids: Any) -> Any:
        """The negatives' sources and destinations; for a dict of edges, a dict of such pairs."""
        given = parts_of(g, "a negative sampler").by_relation(eids)
        drawn = {key: self._draw(g, key, g.find_edges(ids, key)[0]) for key, ids in given.items()}
        return drawn if isinstance(eids, Mapping) else next(iter(drawn.values()))

    def _draw(self, g: DGLGraph, key: RelationKey, sources: torch.Tensor) -> object:
        raise NotImplementedError


class PerSourceUniform(_Negatives):
    """`k` negatives for each edge: its source, and any destination. One may be an edge."""

    def __init__(self, k: int) -> None:
        self.k = as_int(k, "k")

    def _draw(self, g: DGLGraph, key: RelationKey, sources: torch.Tensor) -> object:
        sources, count = sources.repeat_interleave(self.k), max(g.num_dst_nodes(key[2]), 1)
        drawn = torch.randint(count, sources.shape, generator=next_generator(), device="cpu")
        return sources, drawn.to(sources)


class GlobalUniform(_Negatives):
    """Up to `k` negatives for each edge: any two nodes that no edge joins."""

    def __init__(self, k: int, exclude_self_loops: bool = True, replace: bool = False) -> None:
        self.k, self.replace = as_int(k, "k"), as_flag(replace, "replace")
        self.exclude_self_loops = as_flag(exclude_self_loops, "exclude_self_loops")

    def _draw(self, g: DGLGraph, key: RelationKey, sources: torch.Tensor) -> object:
        count = self.k * len(sources)
        return global_uniform_negative_sampling(
            g, count, self.exclude_self_loops, self.replace, key
        )


Uniform = PerSourceUniform
