"""What a run learns: its examples, its loss and its score."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor

from khop._data import Dataset, contents_of
from khop._graph import ByRelation, ByType, Graph
from khop._loader import Batch, LinkLoader, Loader, NodeLoader, fetch_across_link
from khop._training.objectives import Goal
from khop._training.settings import Settings

PARTS = ("train", "validation", "test")


class Task(Protocol):
    metric: str  # the score's name; more is better
    sizes: dict[str, int]  # by part
    graph: Graph  # on which the model runs

    @property
    def goal(self) -> Goal: ...

    def loader(self, part: str) -> Loader: ...

    def loss(self, model: torch.nn.Module, batch: Batch) -> tuple[Tensor, int]:
        """The sum over the batch's examples, and their number."""

    def score(self, model: torch.nn.Module, part: str) -> float: ...

    def baselines(self) -> dict[str, float]:
        """The test scores of methods that use no graph network."""


class Setup(NamedTuple):
    """Makes a run's loaders. The ranks share out a `part`; without one, each takes everything."""

    settings: Settings
    device: torch.device

    def node_loader(
        self, data: Dataset, seeds: ByType[Tensor], times: object, part: str | None = None
    ) -> NodeLoader:
        """With `times`, each seed sees the latest edges up to its own."""
        # Models read "x" from its table, and the seeds' "y" too, unless those are on other ranks.
        remote = {place.name for place, table in contents_of(data).tables() if not table.is_local}
        fetch = remote & {"x", "y"}
        loader = NodeLoader(data, seeds, fetch=fetch, **self._options(times, part))
        fetch_across_link(loader, "x")
        return loader

    def link_loader(
        self, data: Dataset, pairs: ByRelation[Tensor], times: object, part: str | None = None
    ) -> LinkLoader:
        """Only a part has negatives."""
        options = self._options(times, part)
        options |= {"negatives": 1 if part else 0, "fixed_negatives": part in PARTS[1:]}
        # A pair that has met may meet again, so with times it is a fair negative.
        loader = LinkLoader(data, pairs, filter_negatives=times is None, fetch=(), **options)
        fetch_across_link(loader, "x")
        return loader

    def _options(self, times: object, part: str | None) -> dict[str, Any]:
        return {
            "fanouts": self.settings.fanouts,
            "batch_size": self.settings.batch_size,
            "random_seed": self.settings.seed,
            "device": self.device,
            "shuffle": part == "train",
            "distributed": part is not None,
            # The latest edges involve no draw, so what happens later cannot change a result.
            **({} if times is None else {"seed_time": times, "temporal": "last"}),
        }


def at_epoch(loader: Loader, epoch: int) -> Iterator[Batch]:
    loader.load_state_dict({**loader.state_dict(), "epoch": epoch, "step": 0})
    return iter(loader)


def own(value: object, key: object) -> Tensor:
    """One node type's or relation's share of a value, which on a plain graph is all of it."""
    return cast(Tensor, value[key] if isinstance(value, dict) else value)
