"""Controls of the emulated device, for tests. They work only if `ACTIVE`."""

import contextlib
import ctypes
import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import NamedTuple

import torch

ACTIVE = bool(os.environ.get("KHOP_EMULATED"))

_SUCCESS, _OUT_OF_MEMORY, _UNKNOWN = 0, 2, 999
_ALLOCATING = ("cudaMalloc", "cudaHostAlloc", "cudaHostRegister")


@functools.cache
def runtime() -> ctypes.CDLL:
    """The stand-in for CUDA, whose functions can be called directly."""
    library = ctypes.CDLL(f"{os.environ['KHOP_EMULATED']}/libcuda.so.1")
    library.emulated_take_faults.restype = ctypes.c_char_p
    library.emulated_open_journal.restype = ctypes.c_size_t
    library.emulated_close_journal.restype = ctypes.c_char_p
    library.emulated_close_journal.argtypes = [ctypes.c_size_t]
    library.emulated_set_memory_limit.restype = ctypes.c_size_t
    library.emulated_set_memory_limit.argtypes = [ctypes.c_size_t]
    return library


class Call(NamedTuple):
    kind: str  # kernel, memset, graph, copy, wait or malloc
    name: str  # torch's kernels start with "aten::"
    stream: int  # as in Stream.cuda_stream; 0 also for a call that names none


@dataclasses.dataclass
class Counts:
    """What all threads asked of the devices, in order.

    Attributes:
        allocations: Requests to torch's allocator of device memory, served from its cache or not.
    """

    calls: list[Call] = dataclasses.field(default_factory=list)
    allocations: int = 0

    def of(self, *kinds: str) -> list[Call]:
        return [call for call in self.calls if call.kind in kinds]

    @property
    def launches(self) -> int:
        """Kernels, memsets and graphs. One of torch's operators counts as one kernel."""
        return len(self.of("kernel", "memset", "graph"))

    @property
    def copies(self) -> int:
        return len(self.of("copy"))

    @property
    def waits(self) -> int:
        """Calls that may block the host, which a copy from or to pageable memory is."""
        return len(self.of("wait"))

    @property
    def kernels(self) -> list[str]:
        return [call.name for call in self.of("kernel")]


def _allocations() -> int:
    gpus = range(torch.cuda.device_count())
    return sum(torch.cuda.memory_stats(gpu).get("allocation.all.allocated", 0) for gpu in gpus)


@contextlib.contextmanager
def counting() -> Iterator[Counts]:
    """Counts the calls of a block. The result is filled in when the block ends."""
    counts, before = Counts(), _allocations()
    start = runtime().emulated_open_journal()
    try:
        yield counts
    finally:
        for line in runtime().emulated_close_journal(start).decode().splitlines():
            kind, name, stream = line.split("\t")
            counts.calls.append(Call(kind, name, int(stream)))
        counts.allocations = _allocations() - before


@dataclasses.dataclass
class Injection:
    hits: int = 0  # how many calls it met, known when the block ends


@contextlib.contextmanager
def _injecting(name: str, nth: int | None, result: int) -> Iterator[Injection]:
    injection = Injection()
    runtime().emulated_inject(name.encode(), nth or 0, result)
    try:
        yield injection
    finally:
        injection.hits = runtime().emulated_stop_injecting(name.encode())


def failing(name: str, nth: int | None = None) -> contextlib.AbstractContextManager[Injection]:
    """Fails a block's nth call of a runtime function, counted from 1, or else every call.

    Every kernel goes through "cudaLaunchKernel".
    """
    return _injecting(name, nth, _OUT_OF_MEMORY if name in _ALLOCATING else _UNKNOWN)


def skipping(name: str, nth: int | None = None) -> contextlib.AbstractContextManager[Injection]:
    """Like `failing`, but the call reports success. "cudaStreamWaitEvent" takes out a wait."""
    return _injecting(name, nth, _SUCCESS)


@contextlib.contextmanager
def memory_limit(size: int) -> Iterator[None]:
    """Leaves `size` bytes free on the current device. The others get the same total."""
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    before = runtime().emulated_set_memory_limit(total - free + size)
    try:
        yield
    finally:
        runtime().emulated_set_memory_limit(before)


def take_faults() -> list[str]:
    """Runs all queued work, and returns what has gone wrong since the last call."""
    if torch.cuda.is_initialized():
        for gpu in range(torch.cuda.device_count()):
            if torch._C._cuda_hasPrimaryContext(gpu):
                with contextlib.suppress(RuntimeError):  # a fault, which says more
                    torch.cuda.synchronize(gpu)
    return runtime().emulated_take_faults().decode().splitlines()
