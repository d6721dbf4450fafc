"""A tensor that gains rows at a cost that follows the new ones."""

from typing import NamedTuple

import torch


class Growing(NamedTuple):
    """It never changes: `extended` gives another, which shares its memory while that has room."""

    rows: torch.Tensor
    # The memory that `rows` begins, in a list that the first extension empties by using it.
    spare: list[torch.Tensor] | None = None

    def extended(self, more: torch.Tensor) -> "Growing":
        if not len(more):
            return self
        used, size = len(self.rows), len(self.rows) + len(more)
        try:
            memory = (self.spare or []).pop()
        except IndexError:
            memory = self.rows
        if len(memory) < size:
            memory = self.rows.new_empty(size + size // 2, *self.rows.shape[1:])
            memory[:used] = self.rows
        memory[used:size] = more
        return Growing(memory[:size], [memory])
