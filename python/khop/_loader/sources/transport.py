"""How a worker's results reach the trainer: tensors through queues, the rest through a pipe.

Nobody knows beforehand how large results are, or how many the trainer will keep. So a worker whose
queue is full never waits: it moves to a new one.
"""

import io
import pickle
import socket
from multiprocessing.connection import Connection
from typing import Any

import torch

from khop._base.engine import C
from khop._base.queue import SampleQueue, attach_queue, native_queue
from khop._loader.batch import Columns
from khop._sampling import LazyDegrees

# A larger tensor is a record of its own, so that keeping the labels does not keep the features.
SMALL_BYTES = 1 << 16
RESULTS_PER_QUEUE = 4  # two made ahead, one in use, and one that the loop is about to drop
LEAST_CAPACITY = 1 << 20
OVERHEAD_BYTES = 1024  # more than the description and padding of any tensor
LOST_SECONDS = 30.0  # a record is queued before it is announced, so only the lock can delay it


class _Outline(pickle.Pickler):
    """Pickles a result without its tensors, and without the objects that both sides have."""

    def __init__(self, file: io.BytesIO, common: dict[int, int]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._common = common
        self.tensors: dict[str, torch.Tensor] = {}

    def persistent_id(self, value: object) -> int | str | None:
        if id(value) in self._common:
            return self._common[id(value)]
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return None  # a sparse tensor pickles as its dense parts
        if value.requires_grad:
            raise ValueError(
                "the transform returned a tensor that requires grad, but gradients do not cross "
                "processes; detach it, or compute it in the training loop"
            )
        self.tensors[str(id(value))] = value
        return str(id(value))

    def reducer_override(self, value: object) -> Any:
        # The receiver has the dataset too, so what a batch has not fetched yet can stay unfetched.
        lazy = isinstance(value, LazyDegrees) and id(value.graph) in self._common
        if lazy or isinstance(value, Columns):
            return object.__new__, (type(value),), vars(value)
        return NotImplemented


class _Filler(pickle.Unpickler):
    def __init__(
        self, outline: bytes, common: list[object], tensors: dict[str, torch.Tensor]
    ) -> None:
        super().__init__(io.BytesIO(outline))
        self._common, self._tensors = common, tensors

    def persistent_load(self, key: int | str) -> object:
        if isinstance(key, int):
            return self._common[key]
        if key not in self._tensors:
            raise C.BrokenQueue("a worker's queue is damaged: a tensor of its batch is missing")
        return self._tensors[key]


def _socket_of(pipe: Connection) -> socket.socket:
    ends = socket.fromfd(pipe.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
    ends.settimeout(None)  # or `socket.setdefaulttimeout` would leave the pipe non-blocking
    return ends


def _send_descriptor(pipe: Connection, descriptor: int) -> None:
    """multiprocessing's `send_handle` may wait for a reply, and take the next step for it."""
    with _socket_of(pipe) as ends:
        socket.send_fds(ends, [b"q"], [descriptor])


def _receive_descriptor(pipe: Connection) -> int:
    with _socket_of(pipe) as ends:
        descriptors = socket.recv_fds(ends, 1, 1)[1]
    if not descriptors:
        raise EOFError("a worker's queue did not arrive: it has ended, or too many files are open")
    return descriptors[0]


class Sender:
    """`common` lists the objects that the receiver has too, in the same order."""

    def __init__(self, pipe: Connection, common: list[object]) -> None:
        self._pipe, self._common = pipe, common
        self._places = {id(value): place for place, value in enumerate(common)}
        self._queue: SampleQueue | None = None
        self._carried = 0  # bytes put in that queue

    def send(self, result: object) -> None:
        file = io.BytesIO()
        outline = _Outline(file, self._places)
        outline.dump(result)
        tensors = outline.tensors
        records = [{name: value} for name, value in tensors.items() if value.nbytes > SMALL_BYTES]
        records.append({n: value for n, value in tensors.items() if value.nbytes <= SMALL_BYTES})
        size = OVERHEAD_BYTES + sum(value.nbytes + OVERHEAD_BYTES for value in tensors.values())
        fresh = [self._put(record, size) for record in records]
        self._carried += size
        self._pipe.send((file.getvalue(), [queue is not None for queue in fresh]))
        for queue in filter(None, fresh):
            _send_descriptor(self._pipe, native_queue(queue).descriptor)

    def _put(self, record: dict[str, torch.Tensor], result_bytes: int) -> SampleQueue | None:
        """Returns the queue if it is a new one."""
        capacity = max(RESULTS_PER_QUEUE * result_bytes, LEAST_CAPACITY)
        if self._queue is not None and result_bytes <= self._queue.capacity:
            try:
                self._queue.put(record, timeout=0)
                return None
            except TimeoutError:  # growing keeps the queues few when every result is kept
                capacity = max(capacity, min(self._queue.capacity, self._carried) * 3 // 2)
        self._queue, self._carried = SampleQueue(capacity), 0
        self._queue.put(record)
        return self._queue


class Receiver:
    def __init__(self, pipe: Connection, common: list[object]) -> None:
        self._pipe, self._common = pipe, common
        self._queue: SampleQueue | None = None

    def receive(self) -> Any:
        outline, moves = self._pipe.recv()
        tensors: dict[str, torch.Tensor] = {}
        for moved in moves:
            if moved or self._queue is None:
                self.close()
                self._queue = attach_queue(_receive_descriptor(self._pipe))
            try:
                tensors.update(self._queue.get(LOST_SECONDS))
            except TimeoutError as error:
                raise C.BrokenQueue("a worker's queue is damaged: a record is missing") from error
        return _Filler(outline, self._common, tensors).load()

    def close(self) -> None:
        """Frees all of the queue but the tensors still in use. The sender must be done with it."""
        if self._queue is not None:
            native_queue(self._queue).abandon()
            self._queue = None
