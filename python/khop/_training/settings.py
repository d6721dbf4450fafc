"""The choices that define a training run."""

from dataclasses import dataclass

from khop._base.arguments import as_choice, as_int, as_number, as_share, as_text
from khop._sampling import as_hops

MOST_HIDDEN = 2**20


@dataclass(frozen=True)
class Settings:
    """What is None is chosen to suit the dataset."""

    task: str | None = None
    relation: str | None = None
    model: str | None = None
    hidden: int = 128
    fanouts: tuple[int, ...] = (15, 10)
    batch_size: int = 512
    epochs: int = 5
    patience: int = 10
    lr: float = 0.01
    seed: int = 0
    split: str | None = None
    split_by: str | None = None
    dropout: float = 0.5

    def __post_init__(self) -> None:
        checked: dict[str, object] = {
            name: as_int(getattr(self, name), f"`{name}`", least=0 if name == "seed" else 1)
            for name in ("hidden", "batch_size", "epochs", "patience", "seed")
        }
        as_int(self.hidden, "`hidden`", most=MOST_HIDDEN)
        checked["fanouts"] = tuple(as_hops(self.fanouts, "`fanouts`"))
        checked["lr"] = as_number(self.lr, "`lr`", least=0)
        checked["dropout"] = as_share(self.dropout, "`dropout`")
        vars(self).update(checked)  # as plain numbers, since they are stored as JSON
        if self.lr == 0:
            raise ValueError(f"`lr` is {self.lr}, but must be a positive number")
        for name in ("relation", "model", "split"):
            if getattr(self, name) is not None:
                as_text(getattr(self, name), f"`{name}`")
        if self.task is not None:
            as_choice(self.task, "`task`", ("nodes", "links"))
        if self.split_by is not None:
            as_choice(self.split_by, "`split_by`", ("random", "time"))
        if self.split and self.split_by == "random":
            raise ValueError('give either `split` or `split_by="random"`')
