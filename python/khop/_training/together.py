"""The progress from which a run resumes, which its ranks share."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import safetensors.torch
import torch

from khop._base import checksums
from khop._base.group import Channel
from khop._base.records import Count, decode, naming

Tensors = dict[str, torch.Tensor]
Epoch = dict[str, int | float | None]  # its number, its loss, and its validation scores


class History(msgspec.Struct):
    """How a run has gone so far. Only a run with the same `identity` resumes from it."""

    epochs: list[Epoch]
    best_epoch: Count
    seconds: dict[str, float]
    identity: object = None

    def __post_init__(self) -> None:
        if not bool(self.epochs) <= self.best_epoch <= len(self.epochs):
            raise ValueError(f"best_epoch is {self.best_epoch}, of {len(self.epochs)} epochs")

    def best(self, name: str) -> float | None:
        return self.epochs[self.best_epoch - 1][name] if self.best_epoch else None

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[phase] = self.seconds.get(phase, 0) + time.perf_counter() - start


class SavedProgress:
    """Rank 0's file beside the run, replaced in one step after each epoch.

    `identity` is all that decides the result. Progress with another identity is ignored.
    """

    def __init__(
        self, out: Path, identity: object, channel: Channel, stage: str = "progress"
    ) -> None:
        out = out.resolve()
        self._path = out.with_name(f".{out.name}.{stage}.safetensors")
        self._identity, self._channel = json.loads(json.dumps(identity)), channel

    def load(self) -> tuple[History, Tensors] | None:
        data = b""
        if self._channel.rank == 0 and self._path.exists():
            data = self._path.read_bytes()
            data = data if self._decode(data)[0].identity == self._identity else b""
        data = self._channel.first_ranks(data, "rank 0's saved progress")
        return self._decode(data) if data else None

    def _decode(self, data: bytes) -> tuple[History, Tensors]:
        try:
            header = data[: 8 + int.from_bytes(data[:8], "little")]
            # The first release wrote no metadata, and so no checksum.
            if b"__metadata__" in header and checksums.sealed(data) != data:
                raise ValueError("it does not match its checksum")
            tensors = safetensors.torch.load(data)
            return decode(tensors.pop("json").numpy().tobytes(), History, "its history"), tensors
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise ValueError(f"{self._path} is damaged: {error}; delete it to start anew") from None

    def save(self, history: History, tensors: Tensors) -> None:
        if self._channel.rank > 0:
            return
        text = json.dumps(msgspec.to_builtins(history) | {"identity": self._identity})
        stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        stored["json"] = torch.frombuffer(bytearray(text, "utf-8"), dtype=torch.uint8)
        draft = self._path.with_suffix(".partial")
        with naming(self._path), draft.open("wb") as file:
            file.write(checksums.sealed(safetensors.torch.save(stored, checksums.BLANK_SEAL)))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)

    def discard(self) -> None:
        if self._channel.rank == 0:
            self._path.unlink(missing_ok=True)
