"""The choices that define a training run."""

from dataclasses import dataclass

from khop._base.arguments import as_choice, as_flag, as_int, as_number, as_share, as_text
from khop._sampling import as_hops

MOST_HIDDEN = 2**20
TASKS = ("nodes", "edges", "links", "examples")
CLASSIC = ("sage", "gcn", "gat", "monet", "rgcn", "rgat")
RESIDUAL = ("residual", "attention")
VECTORS = ("lightgcn", "embedding")  # they learn a vector for each node, and sample nothing
MODELS = (*RESIDUAL, *VECTORS, *CLASSIC)
PRODUCTS = ("dot", "distmult", "complex")
DECODERS = (*PRODUCTS, "pair", "mlp")
NEGATIVES = 1024  # which the links of a batch share, where a model learns vectors


@dataclass(frozen=True)
class Settings:
    """The numbers are the classic models' defaults. `defaults.py` fits the others' to the data."""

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
    decoder: str | None = None
    refit: bool = False
    local_seeds: bool = False

    def __post_init__(self) -> None:
        checked: dict[str, object] = {
            name: as_int(getattr(self, name), f"`{name}`", least=0 if name == "seed" else 1)
            for name in ("hidden", "batch_size", "epochs", "patience", "seed")
        }
        as_int(self.hidden, "`hidden`", most=MOST_HIDDEN)
        checked["fanouts"] = tuple(as_hops(self.fanouts, "`fanouts`"))
        checked["lr"] = as_number(self.lr, "`lr`", least=0)
        checked["dropout"] = as_share(self.dropout, "`dropout`")
        checked["refit"] = as_flag(self.refit, "`refit`")
        checked["local_seeds"] = as_flag(self.local_seeds, "`local_seeds`")
        vars(self).update(checked)  # as plain numbers, since they are stored as JSON
        if self.lr == 0:
            raise ValueError(f"`lr` is {self.lr}, but must be a positive number")
        if self.dropout == 1:
            raise ValueError("`dropout` is 1, but must be below 1")
        for name in ("relation", "model", "split"):
            if getattr(self, name) is not None:
                as_text(getattr(self, name), f"`{name}`")
        choices = {"task": TASKS, "model": MODELS, "decoder": DECODERS}
        for name, known in {**choices, "split_by": ("random", "time")}.items():
            if getattr(self, name) is not None:
                as_choice(getattr(self, name), f"`{name}`", known)
        if self.split and self.split_by == "random":
            raise ValueError('give either `split` or `split_by="random"`')
