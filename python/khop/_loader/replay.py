"""Steps over padded batches, recorded as CUDA graphs and replayed."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar, cast

import torch

from khop._base.sharing import map_tensors
from khop._data import Rows
from khop._loader.batch import Batch, step_of
from khop._sampling import hops_of, mapped

T = TypeVar("T")
_WARM_UPS = 2  # optimisers and torch's libraries set themselves up in the first calls


def capture(step: Callable[[Batch], T]) -> Callable[[Batch], T]:
    """Speeds up a training or evaluation step on a GPU, by replaying it as a CUDA graph.

    The first two batches of each shape run `step` as usual, and the third records it. Later ones
    only repeat its GPU work, so whatever else it does, or reads from Python, is fixed by then. It
    must not wait for the GPU, as `loss.item()` does. On the CPU, every batch runs `step`.

    Args:
        step: A function of a batch from a `NodeLoader` with `pad=True`. It returns tensors, alone
            or in lists, tuples and dicts, or None. Its optimiser needs `capturable=True`.

    Returns:
        A function with the same results, detached.

    Example:
        >>> train = khop.capture(step)
        >>> losses = [train(batch) for batch in loader]
    """
    if not callable(step):
        raise TypeError(f"step must be a function, not {step!r:.60}")
    return _Replays(step)


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[torch.Tensor]
    result: object


class _Replays(Generic[T]):
    def __init__(self, step: Callable[[Batch], T]) -> None:
        self._step = step
        self._calls: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    def __call__(self, batch: Batch) -> T:
        if not isinstance(batch, Batch) or not step_of(batch).fixed_shape:
            raise ValueError("a captured step takes the batches of a NodeLoader with pad=True")
        device = hops_of(batch).node_ids[0].device
        if device.type != "cuda":
            return _detached(self._step(batch))
        tensors = _tensors_of(batch)
        shape = _shape_of(batch, tensors)
        with torch.cuda.device(device):
            if device not in self._streams:
                self._streams[device] = torch.cuda.Stream()
            if self._calls[shape] < _WARM_UPS:
                self._calls[shape] += 1
                return self._warm_up(batch, self._streams[device])
            if shape not in self._recordings:
                self._recordings[shape] = self._record(batch, self._streams[device])
            graph, inputs, result = self._recordings[shape]
            for kept, given in zip(inputs, tensors, strict=True):
                kept.copy_(given)
            graph.replay()
            return cast(T, map_tensors(result, torch.Tensor.clone))

    def _warm_up(self, batch: Batch, stream: torch.cuda.Stream) -> T:
        """On the stream that will record, since autograd and cuBLAS keep state for each stream."""
        caller = torch.cuda.current_stream()
        stream.wait_stream(caller)
        try:
            with torch.cuda.stream(stream):
                return _detached(self._step(batch))
        finally:
            caller.wait_stream(stream)

    def _record(self, batch: Batch, stream: torch.cuda.Stream) -> _Recording:
        # A fresh copy has no blocks, transposes or degrees yet, so making them is recorded too.
        kept = mapped(batch, torch.Tensor.clone)
        inputs, graph = _tensors_of(kept), torch.cuda.CUDAGraph()
        # A loader's threads go on using CUDA meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            return _Recording(graph, inputs, _detached(self._step(kept)))


def _detached(result: T) -> T:
    return cast(T, map_tensors(result, torch.Tensor.detach))


def _tensors_of(batch: Batch) -> list[torch.Tensor]:
    """Those on the GPU, each once."""
    found: list[torch.Tensor] = []

    def note(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda:
            found.append(tensor)
        return tensor

    mapped(batch, note)
    for tensor in found:
        if tensor.requires_grad or tensor.layout != torch.strided:
            raise ValueError(
                "a captured step cannot take a batch that holds sparse rows or rows with a "
                "gradient; gather a learned column inside the step"
            )
    return found


def _shape_of(batch: Batch, tensors: list[torch.Tensor]) -> Hashable:
    """What a recording takes for granted: the sizes, and the graph and tables that it reads."""
    hops, groups = hops_of(batch), [*batch.nodes.groups, *batch.edges.groups]
    tables = [(n, r.table if isinstance(r, Rows) else None) for g in groups for n, r in g.items()]
    sizes = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
    return hops.graph, *vars(batch), *hops.nodes_per_hop[0], *hops.edges_per_hop[0], *tables, *sizes
