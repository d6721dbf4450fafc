"""Messages between trainers and sampling servers: a line of JSON, and plain tensors.

Each trainer and server have a Gloo group of their own, on which the trainer asks and the server
answers. While a trainer has nothing to ask it says so every second, so that either side's time-out
means that the other is lost.
"""

import atexit
import itertools
import json
import math
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import torch

from khop._base.engine import CPU, empty
from khop._base.files import DTYPES, dtype_name

_IDLE_SECONDS = 1.0
_ALIGNMENT = 16
_IDLE, _GOODBYE = 0, -1  # in place of a message's length


class Message(NamedTuple):
    about: Any  # what JSON can hold
    tensors: Sequence[torch.Tensor] = ()


def _padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class Line:
    """`awaiting` turns Gloo's errors into ones that say what was awaited."""

    def __init__(self, group: Any, peer: str, awaiting: Callable[[str], Any]) -> None:
        self._group, self._other, self.peer, self._awaiting = (
            group,
            1 - group.rank(),
            peer,
            awaiting,
        )

    def send(self, message: Message | int) -> None:
        pieces, sizes = [], [message, 0] if isinstance(message, int) else [0, 0]
        if isinstance(message, Message):
            forms = [(dtype_name(own.dtype), own.shape) for own in message.tensors]
            text = bytearray(json.dumps([message.about, forms]), "utf-8")
            pieces = [torch.frombuffer(text, dtype=torch.uint8)]
            pieces += [
                own.contiguous().view(-1).view(torch.uint8)
                for own in message.tensors
                if own.numel()
            ]
            sizes = [sum(_padded(len(piece)) for piece in pieces), len(text)]
        with self._awaiting(self.peer):
            self._group.send([torch.tensor(sizes, device="cpu")], self._other, 0).wait()
            if pieces:
                whole, start = empty(1, sizes[0], torch.uint8, CPU)[0], 0
                for piece in pieces:
                    whole[start : start + len(piece)] = piece
                    whole[start + len(piece) : (start := start + _padded(len(piece)))] = 0
                self._group.send([whole], self._other, 0).wait()

    def receive(self) -> Message | int:
        with self._awaiting(self.peer):
            self._group.recv(
                [sizes := torch.zeros(2, dtype=torch.int64, device="cpu")], self._other, 0
            ).wait()
            size, text = sizes.tolist()
            if size <= 0:
                return int(size)
            self._group.recv([whole := empty(1, size, torch.uint8, CPU)[0]], self._other, 0).wait()
        about, forms = json.loads(whole[:text].numpy().tobytes())
        tensors, start = [], _padded(text)
        for name, shape in forms:
            size = math.prod(shape) * DTYPES[name].itemsize
            own = (
                whole[start : start + size].view(DTYPES[name])
                if size
                else whole.new_empty(0, dtype=DTYPES[name])
            )
            tensors.append(own.view(shape))
            start += _padded(size)
        return Message(about, tensors)


class Servers:
    """A trainer's side. Any thread may ask, and the servers take turns."""

    def __init__(self, lines: list[Line], first: int) -> None:
        self._queues = [queue.SimpleQueue[tuple[Message, Future[Message]] | None]() for _ in lines]
        self._turns = itertools.count(first)
        self._threads = [
            threading.Thread(target=self._run, args=own, name="khop-line", daemon=True)
            for own in zip(lines, self._queues, strict=True)
        ]
        for thread in self._threads:
            thread.start()
        atexit.register(self.close)

    def __len__(self) -> int:
        return len(self._queues)

    def ask(self, message: Message) -> "Future[Message]":
        answer: Future[Message] = Future()
        self._queues[next(self._turns) % len(self)].put((message, answer))
        return answer

    @staticmethod
    def _run(
        line: Line, asked: "queue.SimpleQueue[tuple[Message, Future[Message]] | None]"
    ) -> None:
        failure: ConnectionError | None = None
        while True:
            message: Message | int
            try:
                message, answer = asked.get(timeout=_IDLE_SECONDS) or (_GOODBYE, Future())
            except queue.Empty:
                message, answer = _IDLE, Future()
            if failure is None:
                try:
                    line.send(message)
                    answer.set_result(line.receive())  # type: ignore[arg-type]
                except ConnectionError as error:
                    failure = error
            if failure is not None:
                answer.set_exception(failure)
            if message == _GOODBYE:
                return

    def close(self) -> None:
        """A server ends once every trainer has closed."""
        for own in self._queues:
            own.put(None)
        for thread in self._threads:
            thread.join()


class Trainers:
    """A server's side. `asked` gets each question with the future of its answer, or an error."""

    def __init__(self, lines: list[Line]) -> None:
        self.asked = queue.SimpleQueue[tuple[Message, Future[Message]] | Exception]()
        self._threads = [
            threading.Thread(target=self._run, args=[line], name="khop-line", daemon=True)
            for line in lines
        ]
        for thread in self._threads:
            thread.start()

    @property
    def have_left(self) -> bool:
        return not any(thread.is_alive() for thread in self._threads) and self.asked.empty()

    def _run(self, line: Line) -> None:
        try:
            while isinstance(message := line.receive(), Message) or message != _GOODBYE:
                if isinstance(message, Message):
                    self.asked.put((message, answer := Future[Message]()))
                    message = answer.result()
                line.send(message)
            line.send(_GOODBYE)
        except ConnectionError as error:
            self.asked.put(error)
