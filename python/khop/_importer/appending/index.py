"""From original ids to node numbers, for a node type that grows."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from khop._data import IdArray

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class IdIndex:
    """One thread may add to it while others read."""

    def __init__(self, ids: IdArray) -> None:
        self.has_integers = ids.dtype != object
        self._sorted, self._order = ids[: len(ids) * self.has_integers], None
        self._others = {} if self.has_integers else dict(zip(ids.tolist(), itertools.count()))
        if (self._sorted[1:] < self._sorted[:-1]).any():
            self._order = ids.argsort()
            self._sorted = ids[self._order]

    def __len__(self) -> int:
        return len(self._sorted) + len(self._others)

    def keys(self, ids: Sequence[int | str]) -> IdArray | None:
        """As the dataset holds ids; None if it has integers, and one of these is none."""
        if not self.has_integers:
            return np.array([*map(str, ids)], dtype=object)
        if str in map(type, ids) and not all(map(_INTEGER.fullmatch, map(str, ids))):
            return None
        try:
            return np.fromiter(map(int, ids), np.int64, len(ids))
        except OverflowError:
            return None

    def find(self, keys: IdArray) -> IdArray:
        """Each node's number, or -1."""
        if len(self._sorted):
            places = self._sorted[:-1].searchsorted(keys)  # so that none is past the end
            nodes = places if self._order is None else self._order[places]
            found = np.where(self._sorted[places] == keys, nodes, -1)
        else:
            found = np.full(len(keys), -1)
        if self._others and (is_open := found < 0).any():
            found[is_open] = [*map(self._others.get, keys[is_open].tolist(), itertools.repeat(-1))]
        return found

    def add(self, keys: IdArray) -> None:
        self._others.update(zip(keys.tolist(), itertools.count(len(self))))
