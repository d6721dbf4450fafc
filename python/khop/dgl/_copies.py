"""The copies of a graph that sampling by weight or along out-edges needs, and how they are kept."""

from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

import torch

from khop._base.arguments import as_text
from khop._graph import Graph
from khop.dgl._errors import DGLError
from khop.dgl._parts import Parts

T = TypeVar("T")


class Kept(Generic[T]):
    """What was last made of a graph and some tensors, until one is replaced or written to."""

    # It holds the graph and the tensors, so that nothing else can take their ids.
    _last: tuple[object, object, T] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Kept, ()

    def get(self, graph: Graph | None, tensors: list[torch.Tensor], make: Callable[[], T]) -> T:
        # torch has no public count of the writes to a tensor.
        writes = [0 if t.is_inference() else t._version for t in tensors]  # noqa: SLF001
        identity = id(graph), [*map(id, tensors)], writes
        if self._last is None or self._last[0] != identity:
            self._last = identity, (graph, tensors), make()
        return self._last[2]


_copies = WeakKeyDictionary[Graph, defaultdict[tuple[str | None, bool], Kept[Graph]]]()


def graph_to_draw_from(g: Parts, call: str, prob: str | None, reverse: bool = False) -> Graph:
    """khop keeps weights in the graph, and draws only in-edges. A copy lasts as long as `g`."""
    whole, weights = g.whole(call), {}
    if prob is not None:
        name = as_text(prob, "prob")
        weights = {key: frame[name] for key, frame in g.edges.items() if name in frame}
        if not weights:
            raise DGLError(f"prob is {prob!r}, but the graph has no such edge field")
    elif not reverse:
        return whole

    def make() -> Graph:
        flat = {key: rows.squeeze(1) if rows.dim() > 1 else rows for key, rows in weights.items()}
        weighted = g.rebuilt(flat) if flat else whole
        return weighted.reverse() if reverse else weighted

    kept = _copies.setdefault(whole, defaultdict(Kept))[prob, reverse]
    return kept.get(None, list(weights.values()), make)
