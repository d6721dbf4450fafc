"""What a run learns: its examples, its loss and its scores."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import torch
from torch import Tensor

from khop._base.arguments import shown
from khop._data import EDGE_X, Contents, Dataset, contents_of
from khop._graph import ByRelation, ByType, Graph, Schema
from khop._importer import ExampleColumns
from khop._loader import Batch, LinkLoader, Loader, NodeLoader, fetch_across_link
from khop._training.goals import Goal
from khop._training.models.inputs import Inputs
from khop._training.models.reading import TIME
from khop._training.scores import Outcome, Scores
from khop._training.settings import Settings

L = TypeVar("L", bound=Loader)
PARTS = ("train", "validation", "test")


class Task(Protocol):
    metric: str  # the score that every run of this kind reports
    guide: str  # the score that chooses the epoch
    sizes: dict[str, int]  # by part
    data: Contents  # as the model reads it

    @property
    def goal(self) -> Goal: ...

    def inputs(self) -> Inputs:
        """The features to learn on, with their encodings."""

    def loader(self, part: str) -> Loader: ...

    def loss(self, model: Any, batch: Any) -> tuple[Tensor, int]:
        """The sum over the batch's examples, and their number."""

    def score(self, model: Any, part: str) -> Outcome: ...

    def baselines(self) -> dict[str, Scores]:
        """The test scores of methods that use no graph network."""


class Asked(NamedTuple):
    """A table of examples, and how to read it."""

    table: object
    node_type: str | None
    columns: ExampleColumns
    horizon: int | str | None

    def type_in(self, schema: Schema) -> int:
        if self.node_type is None and len(schema.types) == 1:
            return 0
        if self.node_type is None:
            raise ValueError(f"`examples` needs a `node_type`, one of {shown(schema.types.keys)}")
        if not schema.typed:
            raise ValueError("the graph is plain, so it has no `node_type`")
        return schema.types.index(self.node_type, "`node_type`")


class Setup(NamedTuple):
    """How a task is to be set up. It also makes the loaders.

    The ranks share out a `part`; without one, each takes everything.
    """

    settings: Settings
    device: torch.device
    earlier: Goal | None = None  # that of a run to go on from
    merged: bool = False  # whether the validation examples are trained on too
    test_edges: object = None  # a table of links that are not in the dataset
    examples: Asked | None = None

    def node_loader(
        self, data: Dataset, seeds: ByType[Tensor], times: object, part: str | None = None
    ) -> NodeLoader:
        """With `times`, each seed sees the latest edges up to its own."""
        is_local = self.settings.local_seeds and part is not None
        options: dict[str, Any] = self._options(times, part) | {"local_seeds": is_local}
        return _fetching(NodeLoader(data, seeds, fetch=_remote(data), **options))

    def link_loader(
        self, data: Dataset, pairs: ByRelation[Tensor], times: object, part: str | None = None
    ) -> LinkLoader:
        """Only a part has negatives."""
        options = self._options(times, part)
        options |= {"negatives": 1 if part else 0, "fixed_negatives": part in PARTS[1:]}
        # A pair that has met may meet again, so with times it is a fair negative.
        return _fetching(
            LinkLoader(data, pairs, filter_negatives=times is None, fetch=_remote(data), **options)
        )

    def edge_loader(
        self, data: Dataset, pairs: ByRelation[Tensor], times: object, part: str | None = None
    ) -> LinkLoader:
        """Each pair has a neighbourhood of its own, in which the model can hide its label."""
        options = self._options(times, part)
        options.update(negatives=0, filter_negatives=False)
        options.update(disjoint=True, hide_targets=times is not None)
        return _fetching(LinkLoader(data, pairs, fetch=_remote(data), **options))

    def row_loader(self, count: int) -> NodeLoader:
        """Batches of the numbers below `count`, as `input_id`, for examples that sample nothing."""
        options: dict[str, Any] = self._options(None, "train") | {"fanouts": (), "device": "cpu"}
        return NodeLoader(Graph.from_edges([], count), torch.arange(count), **options)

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


def _remote(data: Dataset) -> set[str]:
    """Models read their columns from the tables, unless those are on other ranks."""
    return {place.name for place, table in contents_of(data).tables() if not table.is_local} & {
        "x",
        TIME,
    }


def _fetching(loader: L) -> L:
    for name in ("x", EDGE_X):
        fetch_across_link(loader, name)
    return loader


def at_epoch(loader: Loader, epoch: int) -> Iterator[Batch]:
    loader.load_state_dict({**loader.state_dict(), "epoch": epoch, "step": 0})
    return iter(loader)


def own(value: object, key: object) -> Tensor:
    """One node type's or relation's share of a value, which on a plain graph is all of it."""
    return cast(Tensor, value[key] if isinstance(value, dict) else value)


def span_of(times: Tensor) -> int:
    return min(max(int(times.max()) - int(times.min()), 1), 2**63 - 1)
