"""Joining the other ranks, and talking to them with errors that say what was awaited."""

import atexit
import contextlib
import os
import time
import weakref
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from khop._base import devices
from khop._base.arguments import as_number
from khop._base.engine import CPU, empty

_timeout = timedelta(seconds=90)
_channels: "weakref.WeakSet[Channel]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_channels.clear)  # a child has none of their threads


def init(device: str = "cpu", *, timeout: float = 90) -> torch.device:
    """Joins the ranks that torchrun started, or forms a group of one. Returns this rank's device.

    Args:
        device: "cpu" for Gloo, or "cuda" for NCCL with the GPU of this rank's LOCAL_RANK.
        timeout: Seconds to wait for another rank, here and in every exchange of khop's.
    """
    global _timeout
    if (timeout := as_number(timeout, "timeout", most=1e9)) <= 0:
        raise ValueError(f"timeout is {timeout}, but must be a positive number of seconds")
    _timeout, target = timedelta(seconds=timeout), devices.parse_device(device)
    if target != CPU:
        target = devices.usable_device(
            int(os.environ.get("LOCAL_RANK", 0)) if target.index is None else target
        )
        torch.cuda.set_device(target)
    if dist.is_initialized():
        return target
    with awaiting("the other ranks to start"):
        store: dist.Store = dist.HashStore()
        own, ranks = 0, 1
        if "WORLD_SIZE" in os.environ:
            store, own, ranks = next(dist.rendezvous("env://", timeout=_timeout))
        # torchrun can keep its store across restarts, with the dead ranks' addresses in it.
        store = dist.PrefixStore(f"khop/{_attempt(store, own, ranks)}", store)
        backend = "gloo" if target == CPU else "cpu:gloo,cuda:nccl"
        dist.init_process_group(backend, store=store, rank=own, world_size=ranks, timeout=_timeout)
    return target


def _attempt(store: dist.Store, own: int, ranks: int) -> int:
    """A number that all ranks of this start share, and no earlier start had.

    Machines count restarts apart, so each rank takes a fresh ticket, and rank 0 answers it.
    """
    if own > 0:
        attempt = int(store.get(f"khop/answer/{own}/{store.add(f'khop/ticket/{own}', 1)}"))
        store.add(f"khop/joined/{attempt}", 1)
        return attempt
    attempt = int(store.add("khop/attempts", 1))
    deadline = time.monotonic() + _timeout.total_seconds()
    while (missing := ranks - 1 - store.add(f"khop/joined/{attempt}", 0)) > 0:
        if time.monotonic() > deadline:
            raise RuntimeError(f"{missing} of {ranks} did not")
        for other in range(1, ranks):
            store.set(f"khop/answer/{other}/{store.add(f'khop/ticket/{other}', 0)}", str(attempt))
        time.sleep(0.02)
    return attempt


def is_active() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if is_active() else 0


def world_size() -> int:
    return dist.get_world_size() if is_active() else 1


@contextlib.contextmanager
def awaiting(what: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise ConnectionError(
            f"rank {rank()} was waiting for {what}, but another rank died, is cut off or took over "
            f"{_timeout.total_seconds():g} s: {str(error).splitlines()[0]}"
        ) from error


class Channel:
    """A Gloo group of its own, for one thread to use beside DDP. All ranks make it together.

    Only plain tensors travel; nothing received is unpickled.
    """

    def __init__(self) -> None:
        self.rank, self.ranks = rank(), world_size()
        self.bytes_received = 0
        self._group: Any = None
        if self.ranks > 1:
            with awaiting("the other ranks to make the same loader"):
                self._group = dist.new_group(backend="gloo", timeout=_timeout)
            _channels.add(self)

    def close(self) -> None:
        """Ends the group's threads. Any later use of the channel raises."""
        closed = vars(self).pop("_group", None)
        with contextlib.suppress(Exception):  # the user may have destroyed every group already
            if closed is not None:
                dist.destroy_process_group(closed)

    __del__ = close

    def sum(self, values: torch.Tensor, what: str) -> torch.Tensor:
        """In place."""
        if self._group is not None:
            with awaiting(what):
                dist.all_reduce(values, group=self._group)
        return values

    def any(self, flag: bool, what: str) -> bool:
        return bool(self.sum(torch.tensor(int(flag), device="cpu"), what))

    def first_ranks(self, data: bytes, what: str) -> bytes:
        """Rank 0's bytes, on every rank."""
        own = torch.frombuffer(bytearray(data or b"-"), dtype=torch.uint8)
        return self.from_all(own[: len(data) if self.rank == 0 else 0], what).numpy().tobytes()

    def from_all(self, rows: torch.Tensor, what: str) -> torch.Tensor:
        """Every rank's rows, in order of rank."""
        own = rows.contiguous().view(-1).view(torch.uint8)
        received, _ = self.exchange(own.repeat(self.ranks), [len(own)] * self.ranks, what)
        return received.view(rows.dtype).view(-1, *rows.shape[1:]) if len(received) else rows

    def exchange(
        self, sent: torch.Tensor, sizes: list[int], what: str
    ) -> tuple[torch.Tensor, list[int]]:
        """Sends each rank its run of bytes, and returns the runs that they sent."""
        if self._group is None:
            return sent, sizes
        with awaiting(what):
            incoming = torch.empty(self.ranks, dtype=torch.int64, device="cpu")
            dist.all_to_all_single(incoming, torch.tensor(sizes, device="cpu"), group=self._group)
            counts: list[int] = incoming.tolist()
            received = empty(1, sum(counts), torch.uint8, CPU)[0]
            dist.all_to_all_single(received, sent, counts, sizes, group=self._group)
        self.bytes_received += sum(counts) - counts[self.rank]
        return received, counts


@atexit.register
def _close_channels() -> None:
    """A Gloo thread takes the GIL to let go of an exchange's tensors, some time after the exchange
    has returned. If the interpreter is ending by then, the process aborts."""
    for channel in list(_channels):
        channel.close()
