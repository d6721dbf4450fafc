"""Steps over padded batches, recorded as CUDA graphs and replayed."""

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar, cast

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from khop._base.arguments import is_dense
from khop._base.sharing import TensorMap
from khop._data import Rows
from khop._loader.batch import Batch, step_of
from khop._sampling import hops_of, mapped

T = TypeVar("T")
_WARM_UPS = 2  # optimisers and torch's libraries set themselves up in the first calls
_FIELDS = frozenset([
    "_hops", "_step", "nodes", "edges", "n_id", "edge_index", "e_id", "batch", "input_id",
    "batch_size", "num_sampled_nodes", "num_sampled_edges",
])  # fmt: skip


def capture(step: Callable[[Batch], T]) -> Callable[[Batch], T]:
    """Speeds up a training or evaluation step on a GPU, by replaying it as a CUDA graph.

    The first two batches of each shape run `step` as usual, and the third records it. Later ones
    only repeat its GPU work, so whatever else it does, or reads from Python, is fixed by then. It
    must not wait for the GPU, as `loss.item()` does. On the CPU, every batch runs `step`.

    Args:
        step: A function of a batch from a `NodeLoader` with `pad=True`. It returns tensors, alone
            or in lists, tuples and dicts, or None. If it calls `backward`, it must also step its
            optimiser, which needs `capturable=True`.

    Returns:
        A function with the same results, detached.

    Examples:
        >>> graph = khop.Graph.from_edges([[1, 2, 3, 0], [0, 0, 1, 3]])
        >>> data = khop.Dataset(graph, {"x": torch.randn(4, 8)})
        >>> model = khop.nn.GraphSAGE(8, 16, 2, num_layers=1).requires_grad_(False)
        >>> score = khop.capture(lambda batch: model(batch).argmax(dim=1))
        >>> loader = khop.NodeLoader(data, [0, 1], [5], batch_size=2, pad=True)
        >>> [len(score(batch)[batch.seed_mask]) for batch in loader]
        [2]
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
        self._step, self._is_checked = step, False
        self._calls: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    def __call__(self, batch: Batch) -> T:
        if not isinstance(batch, Batch) or not step_of(batch).fixed_shape:
            raise ValueError("a captured step takes the batches of a NodeLoader with pad=True")
        device = hops_of(batch).node_ids[0].device
        if device.type != "cuda":
            return self._run(batch)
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
            return _map_result(torch.Tensor.clone, cast(T, result))

    def _run(self, batch: Batch) -> T:
        with contextlib.nullcontext() if self._is_checked else _requiring_an_optimiser():
            result = _map_result(torch.Tensor.detach, self._step(batch))
        self._is_checked = True
        return result

    def _warm_up(self, batch: Batch, stream: torch.cuda.Stream) -> T:
        """On the stream that will record, since autograd and cuBLAS keep state for each stream."""
        caller = torch.cuda.current_stream()
        stream.wait_stream(caller)
        try:
            with torch.cuda.stream(stream):
                return self._run(batch)
        finally:
            caller.wait_stream(stream)

    def _record(self, batch: Batch, stream: torch.cuda.Stream) -> _Recording:
        # A fresh copy has no blocks, transposes or degrees yet, so making them is recorded too.
        kept = mapped(batch, torch.Tensor.clone)
        inputs, graph = _tensors_of(kept), torch.cuda.CUDAGraph()
        torch.clear_autocast_cache()  # or the weights' casts would be left out of the recording
        try:
            # A loader's threads go on using CUDA meanwhile.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                return _Recording(graph, inputs, self._run(kept))
        finally:
            torch.clear_autocast_cache()


class _NotesBackward(TorchFunctionMode):
    was_called = False

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        self.was_called |= func in (torch.Tensor.backward, torch.autograd.backward)
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _requiring_an_optimiser() -> Iterator[None]:
    """A replay sets no `.grad`, so an optimiser outside the step would silently stop learning."""
    steps: list[object] = []
    with (
        register_optimizer_step_post_hook(lambda *given: steps.append(given)),
        _NotesBackward() as backward,
    ):
        yield
    if backward.was_called and not steps:
        raise ValueError("a captured step that calls backward must also call optimizer.step")


def _map_result(function: TensorMap, result: T) -> T:
    def on_leaf(value: object) -> torch.Tensor | None:
        if not isinstance(value, torch.Tensor | None):
            raise TypeError(f"a captured step returns tensors or None, not {value!r:.60}")
        return None if value is None else function(value)

    return cast(T, tree_map(on_leaf, result))


def _tensors_of(batch: Batch) -> list[torch.Tensor]:
    """Those on the GPU, each once."""
    found: list[torch.Tensor] = []

    def note(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda:
            found.append(tensor)
        return tensor

    added = {name: v for name, v in batch.__getstate__().items() if name not in _FIELDS}
    columns = {name: part.lazily(name) for part in (batch.nodes, batch.edges) for name in part}
    for name, value in (added | columns).items():
        is_plain = is_dense(value) and value.is_cuda and not value.requires_grad
        if not is_plain and not isinstance(value, Rows):
            raise ValueError(
                f"a captured step cannot refill the batch's {name!r}, which is not a dense tensor "
                "on the GPU without a gradient; work it out inside the step"
            )
    mapped(batch, note)
    return found


def _shape_of(batch: Batch, tensors: list[torch.Tensor]) -> Hashable:
    """What a recording takes for granted: sizes, torch's modes, and the graph and tables."""
    hops, groups = hops_of(batch), [*batch.nodes.groups, *batch.edges.groups]
    tables = [(n, r.table if isinstance(r, Rows) else None) for g in groups for n, r in g.items()]
    sizes = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
    modes = torch.is_grad_enabled(), torch.is_autocast_enabled(), torch.get_autocast_dtype("cuda")
    counts = [*hops.nodes_per_hop[0], *hops.edges_per_hop[0]]
    return hops.graph, modes, *batch.__getstate__(), *counts, *tables, *sizes
