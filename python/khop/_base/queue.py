"""A queue of named tensors in shared memory."""

import math
import multiprocessing
import numbers
import os
import time
from collections.abc import Callable, Mapping
from multiprocessing import reduction, util
from typing import Any, TypeVar

import torch

from khop._base import devices
from khop._base.arguments import INT64_MAX, ArrayLike, as_bytes, as_flag, as_int, as_tensor
from khop._base.engine import CPU, C, context
from khop._base.files import DTYPES

Result = TypeVar("Result")

SLICE_SECONDS = 0.05  # the engine waits no longer than this at a time, for Ctrl-C
DEADLOCK_SECONDS = 5.0  # how long another thread gets to drop the tensors that fill the queue


class SampleQueue:
    """A bounded first-in, first-out queue of records, each a dict of tensors, between processes.

    Any number of threads and processes may put and get. Pass the queue to a process as an
    argument, with any start method. Once one of them is killed, every call raises RuntimeError.

    Args:
        capacity: The room for records, in bytes or as text such as "1GB". It is taken at once.
        pin_memory: Page-lock the queue in each process that gets from it, for copies to a GPU.

    Examples:
        >>> queue = khop.SampleQueue("1MB")
        >>> queue.put({"ids": torch.arange(3)})
        >>> queue.get()
        {'ids': tensor([0, 1, 2])}
    """

    def __init__(self, capacity: int | str, *, pin_memory: bool = False) -> None:
        pin_memory = as_flag(pin_memory, "pin_memory")
        size = as_int(as_bytes(capacity, "capacity"), "capacity", least=1)
        self._adopt(C.SampleQueue.create(size), pin_memory)

    def _adopt(self, native: C.SampleQueue, pin_memory: bool, join: bool = False) -> None:
        self._native, self._pin_memory = native, pin_memory
        self._joined_in = self._pinned_in = 0  # process ids, since a fork copies these
        util.register_after_fork(self, SampleQueue._after_fork)
        if join:
            self._join()

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (reduction.DupFd(self._native.descriptor), self._pin_memory)

    def _join(self) -> None:
        if self._joined_in != os.getpid():
            self._native.join()
            # Unlike `atexit`, this also runs at the end of a forked process.
            util.Finalize(self, self._native.leave, exitpriority=-100)
            self._joined_in = os.getpid()

    def _after_fork(self) -> None:
        """Joins a process that was given the queue, so that even an early death is noticed."""
        arguments = getattr(multiprocessing.current_process(), "_args", ())
        if self._joined_in == os.getpid() or any(value is self for value in arguments):
            self._joined_in = 0  # a starting process has just dropped its finalizers
            self._join()

    @property
    def capacity(self) -> int:
        """The room for records, in bytes."""
        return self._native.capacity

    def put(self, record: Mapping[str, ArrayLike], timeout: float | None = None) -> None:
        """Copies a dict of tensors or arrays in; TimeoutError if no room comes in `timeout` s."""
        if not isinstance(record, Mapping):
            raise TypeError(f"record must be a dict of tensors, not {type(record).__name__}")
        tensors = [_to_native(name, value) for name, value in record.items()]
        self._wait(lambda wait: self._native.put(tensors, wait) or None, timeout, "room")

    def get(self, timeout: float | None = None) -> dict[str, torch.Tensor]:
        """Takes the oldest record; TimeoutError if none comes in `timeout` seconds.

        Its tensors lie in the queue's memory, and keep the record's room until the last one dies.
        """
        if self._pin_memory and self._pinned_in != os.getpid():
            self._native.pin(context(devices.usable_device("cuda")))
            self._pinned_in = os.getpid()
        record = self._wait(self._native.get, timeout, "a record")
        try:
            tensors = {tensor.name: _from_native(tensor) for tensor in record}
            if len(tensors) < len(record):
                raise ValueError("two of its tensors have one name")
        except ValueError as error:  # which includes a name that is not UTF-8
            raise C.BrokenQueue(f"SampleQueue: a record is damaged: {error}") from error
        return tensors

    def _wait(
        self, attempt: Callable[[int], Result | None], timeout: float | None, wanted: str
    ) -> Result:
        limit = _as_seconds(timeout)
        self._join()
        began = now = moved = time.monotonic()
        while True:
            result = attempt(math.ceil(1000 * max(0, min(SLICE_SECONDS, began + limit - now))))
            if result is not None:
                return result
            usage, now = self._native.usage(), time.monotonic()
            moved = moved if usage.deadlocked else now
            if now - began >= limit or (timeout is None and now - moved >= DEADLOCK_SECONDS):
                raise TimeoutError(
                    f"SampleQueue: waited {now - began:.1f} s for {wanted}; {self._explain(usage)}"
                )

    def _explain(self, usage: C.QueueUsage) -> str:
        text = f"records queued: {usage.queued_records}"
        if usage.held_records:
            text += (
                f", still held by consumers: {usage.held_records} ({usage.held_bytes} of "
                f"{self.capacity} bytes); a record keeps its room until its last tensor dies, so "
                "clone the tensors that you keep, or raise the capacity"
            )
        return text

    def __repr__(self) -> str:
        return f"SampleQueue(capacity={self.capacity})"


def attach_queue(descriptor: int, pin_memory: bool = False) -> SampleQueue:
    """Opens another process's queue, and takes over `descriptor`."""
    queue = SampleQueue.__new__(SampleQueue)
    try:
        native = C.SampleQueue.attach(descriptor)
    finally:
        os.close(descriptor)
    queue._adopt(native, pin_memory, join=True)  # noqa: SLF001 (its second constructor)
    return queue


def native_queue(queue: SampleQueue) -> C.SampleQueue:
    return queue._native  # noqa: SLF001 (the one way into a SampleQueue)


def _received(descriptor: Any, pin_memory: bool) -> SampleQueue:
    return attach_queue(descriptor.detach(), pin_memory)


def _as_seconds(timeout: object) -> float:
    if timeout is None:
        return math.inf
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
    if not float(timeout) >= 0:
        raise ValueError(f"timeout is {timeout}, but must be at least 0")
    return float(timeout)


def _to_native(name: object, value: object) -> C.NamedTensor:
    if not isinstance(name, str):
        raise TypeError(f"a record's tensors are named by text, not {name!r}")
    tensor = as_tensor(value, f"record[{name!r}]").detach()
    if tensor.is_quantized:
        raise TypeError(f"record[{name!r}] is quantized; put its int_repr() and its scale")
    if tensor.device != CPU:
        raise ValueError(f"record[{name!r}] is on {tensor.device}; move it with .cpu()")
    flat = tensor.contiguous().as_strided((tensor.numel(),), (1,))
    dtype = str(tensor.dtype).removeprefix("torch.")
    return C.NamedTensor(name, dtype, tensor.shape, flat.view(torch.uint8))


def _from_native(tensor: C.NamedTensor) -> torch.Tensor:
    dtype, shape, payload = DTYPES.get(tensor.dtype), tensor.shape, tensor.payload
    if (
        dtype is None
        or math.prod(shape) * dtype.itemsize != len(payload)
        or math.prod(filter(None, shape)) > INT64_MAX
    ):
        raise ValueError(
            f"{tensor.name!r} is {tensor.dtype} of shape {shape}, but has {len(payload)} bytes"
        )
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    # Not a view of the bytes, which autograd would not let a later operation change in place.
    return torch.empty(0, dtype=dtype, device=CPU).set_(
        payload.untyped_storage(), 0, shape, strides
    )
