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
from khop._base.arguments import as_int, as_number
from khop._base.engine import CPU, empty
from khop._base.links import Line, Servers, Trainers
from khop._base.roll import Roll

_timeout = timedelta(seconds=90)
_roll: Roll | None = None
other_side: Servers | Trainers | None = None  # in a job with sampling servers
_channels: "weakref.WeakSet[Channel]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_channels.clear)  # a child has none of their threads


def init(device: str = "cpu", *, timeout: float = 90, servers: int = 0) -> torch.device:
    """Joins the ranks that torchrun started, or forms a group of one.

    Args:
        device: "cpu" for Gloo, or "cuda" for NCCL with the GPU of this rank's LOCAL_RANK.
        timeout: Seconds to wait for another rank, here and in every exchange of khop's.
        servers: How many of the last ranks are sampling servers; see `khop.distributed.serve`.
            The trainers and the servers then each have a process group of their own.

    Returns:
        This rank's device.

    Examples:
        >>> khop.distributed.init("cpu")
        device(type='cpu')
        >>> torch.distributed.destroy_process_group()
    """
    global _timeout, _roll, other_side
    if (timeout := as_number(timeout, "timeout", most=1e9)) <= 0:
        raise ValueError(f"timeout is {timeout}, but must be a positive number of seconds")
    own, ranks = (
        int(os.environ.get(name, unset)) for name, unset in (("RANK", 0), ("WORLD_SIZE", 1))
    )
    trainers = ranks - as_int(servers, "`servers`")
    if servers and (trainers < 1 or dist.is_initialized()):
        raise ValueError(
            f"`servers` is {servers}, so start more ranks than that, and join them only here"
        )
    _timeout, target = timedelta(seconds=timeout), devices.parse_device(device)
    target = CPU if own >= trainers else target
    if target != CPU:
        target = devices.usable_device(
            int(os.environ.get("LOCAL_RANK", 0)) if target.index is None else target
        )
        torch.cuda.set_device(target)
    if dist.is_initialized():
        return target
    _roll = other_side = None
    with awaiting("the other ranks to start"):
        store: dist.Store = dist.HashStore()
        own = own if "WORLD_SIZE" in os.environ else 0
        if "WORLD_SIZE" in os.environ:
            store, own, ranks = next(dist.rendezvous("env://", timeout=_timeout))
        # torchrun can keep its store across restarts, with the dead ranks' addresses in it.
        store = dist.PrefixStore(f"khop/{_attempt(store, own, ranks)}", store)
        side = range(trainers) if own < trainers else range(trainers, ranks)
        dist.init_process_group(
            "gloo" if target == CPU else "cpu:gloo,cuda:nccl",
            store=dist.PrefixStore(str(side.start), store),
            rank=own - side.start,
            world_size=len(side),
            timeout=_timeout,
        )
        names = [
            f"rank {n}" if n < trainers else f"server {n - trainers} (rank {n})"
            for n in range(ranks)
        ]
        if servers:
            other_side = _join_sides(store, own, trainers, names)
    _roll = Roll(dist.PrefixStore("roll", store), own, names) if ranks > 1 else None
    return target


def _join_sides(store: dist.Store, own: int, trainers: int, names: list[str]) -> Servers | Trainers:
    lines = []
    for other in range(trainers, len(names)) if own < trainers else range(trainers):
        place = dist.PrefixStore(f"line/{min(own, other)}/{max(own, other)}", store)
        pair = dist.ProcessGroupGloo(place, int(own >= trainers), 2, _timeout)
        lines.append(Line(pair, names[other], awaiting))
    return Servers(lines, own) if own < trainers else Trainers(lines)


def is_server() -> bool:
    """Whether `init` has made this rank a sampling server."""
    return isinstance(other_side, Trainers)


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
        own, lost = (_roll.name, _roll.lost()) if _roll else (f"rank {rank()}", "another rank")
        raise ConnectionError(
            f"{own} was waiting for {what}, but {lost} died, is cut off or took over "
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
        if (closed := vars(self).pop("_group", None)) is None:
            return
        # Its threads may need the GIL to end. In older torch only the back end's own wrapper lets
        # go of the GIL while it waits for them, so that must be the last to go.
        backend = closed._get_backend(CPU)  # noqa: SLF001
        with contextlib.suppress(Exception):  # the user may have destroyed every group already
            dist.destroy_process_group(closed)
        del closed
        del backend

    __del__ = close

    def sum(self, values: torch.Tensor, what: str) -> torch.Tensor:
        """In place."""
        if self._group is not None:
            with awaiting(what):
                dist.all_reduce(values, group=self._group)
        return values

    def start_sum(self, values: torch.Tensor) -> Any:
        """As `sum`, but call `wait` on the result, within `awaiting`. GPUs use the main group."""
        return dist.all_reduce(values, group=self._group if values.is_cpu else None, async_op=True)

    def each(self, value: int, what: str) -> list[int]:
        """Every rank's."""
        return self.from_all(torch.tensor([value], device="cpu"), what).tolist()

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
            places, runs = received.split(counts), sent.split(sizes)
            others = [(self.rank + n) % self.ranks for n in range(1, self.ranks)]
            # Receives go first. Gloo's all-to-all says that it is ready to receive only after its
            # own bytes, on the same socket, so a link carries one direction at a time.
            works = [self._group.recv([places[r]], r, 0) for r in others if counts[r]]
            works += [self._group.send([runs[r]], r, 0) for r in others if sizes[r]]
            places[self.rank].copy_(runs[self.rank])
            for work in works:
                work.wait()
        self.bytes_received += sum(counts) - counts[self.rank]
        return received, counts


@atexit.register
def _close_channels() -> None:
    """A Gloo thread takes the GIL to let go of an exchange's tensors, some time after the exchange
    has returned. If the interpreter is ending by then, the process aborts."""
    for channel in list(_channels):
        channel.close()
