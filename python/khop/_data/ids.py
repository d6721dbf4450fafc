"""The names that nodes have outside khop."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from khop._base.arguments import as_int64, shown
from khop._base.records import decode
from khop._base.sharing import portable

IdArray = npt.NDArray[Any]  # of int64, or of str objects


@dataclass(frozen=True, eq=False)
class OriginalIds:
    """`stored` is int64 ids, or lines of UTF-8 that are JSON lists of text, decoded on demand."""

    stored: torch.Tensor
    count: int

    @staticmethod
    def of(value: object, name: str, count: int) -> "OriginalIds":
        if isinstance(value, OriginalIds):
            return value
        try:
            items = None if isinstance(value, torch.Tensor) else np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is not a flat list: {error}") from error
        if items is None or items.dtype.kind not in "OUT":
            numbers = as_int64(value, name, count, "nodes")
            ordered = np.sort(numbers.numpy())
            _refuse_repeats(ordered[1:][ordered[1:] == ordered[:-1]][:1].tolist(), name)
            return OriginalIds(numbers, count)
        if items.shape != (count,):
            raise ValueError(f"{name} has shape {list(items.shape)} for {count} nodes")
        # From a list itself, since NumPy has turned the numbers of a mixed one into text.
        texts = list(value) if isinstance(value, list | tuple) else items.tolist()
        if not all(issubclass(kind, str) for kind in set(map(type, texts))):
            raise TypeError(f"{name} must be all integers or all text")
        if len(set(texts)) < count:
            _refuse_repeats([Counter(texts).most_common(1)[0][0]], name)
        encoded = bytearray(json.dumps(texts, ensure_ascii=False, separators=(",", ":")), "utf-8")
        return OriginalIds(torch.frombuffer(encoded, dtype=torch.uint8), count)

    def __reduce__(self) -> tuple[object, ...]:
        return OriginalIds, (portable(self.stored), self.count)

    def in_one_piece(self) -> torch.Tensor:
        """As `stored`, with text as one list."""
        if self.stored.dtype == torch.int64 or ord("\n") not in self.stored.numpy():
            return self.stored
        lines = self.stored.numpy().tobytes().removeprefix(b"[]\n")
        return torch.frombuffer(bytearray(lines.replace(b"]\n[", b",")), dtype=torch.uint8)

    @cached_property
    def array(self) -> IdArray:
        if self.stored.dtype == torch.int64:
            ids = self.stored.numpy()
        else:
            texts = decode(
                self.in_one_piece().numpy().tobytes(), list[str], "the dataset's list of ids"
            )
            ids = np.array(texts, dtype=object)
        if ids.shape != (self.count,):
            raise ValueError(f"the dataset stores {ids.size} ids for {self.count} nodes")
        return ids


def _refuse_repeats(repeated: list[object], name: str) -> None:
    if repeated:
        raise ValueError(f"{name} repeats {shown(repeated)}, but each node needs an id of its own")
