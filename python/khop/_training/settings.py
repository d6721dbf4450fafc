"""The choices that define a training run."""

import math
from dataclasses import dataclass

from khop._convert import as_int


@dataclass(frozen=True)
class Settings:
    model: str | None = None  # by default, the first that suits the graph
    hidden: int = 128
    fanouts: tuple[int, ...] = (15, 10)
    batch_size: int = 512
    epochs: int = 5
    lr: float = 0.01
    seed: int = 0
    split: str | None = None
    dropout: float = 0.5

    def __post_init__(self) -> None:
        as_int(self.hidden, "--hidden", least=1)
        as_int(self.batch_size, "--batch-size", least=1)
        as_int(self.epochs, "--epochs", least=1)
        as_int(self.seed, "--seed")
        for fanout in self.fanouts:
            as_int(fanout, "a fan-out", least=-1)
        if not 0 < self.lr < math.inf:
            raise ValueError(f"--lr is {self.lr}, but must be a positive number")
