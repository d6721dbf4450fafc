"""Learning what will happen to a node: each example is a node, a time and a label."""

import re
import zlib
from dataclasses import replace

import msgspec
import torch

from khop._base.engine import CPU
from khop._base.group import Channel
from khop._data import Dataset, contents_of, dataset_of, table_of
from khop._importer import DAY, Examples, clock_of, period_of, read_examples
from khop._loader import Loader
from khop._training.goals import Question, RankingGoal
from khop._training.labels import Labels, is_known
from khop._training.models.inputs import Inputs
from khop._training.models.reading import with_times
from khop._training.notes import note, warn
from khop._training.objectives import MOST_LISTED_CLASSES
from khop._training.scores import Scores, merit
from khop._training.task import Asked, Setup
from khop._training.tasks import leaks
from khop._training.tasks.fitted import fitted_parts
from khop._training.tasks.nodes import SeedTask
from khop._training.tasks.rules import recent_means
from khop._training.tasks.splits import split_nodes
from khop._training.tasks.trees import preparations
from khop._training.times import exist_by

_MOST_SURVEYED = 20_000  # training examples, to fit encodings and to look for leaks
_LAST_LABELS = (1, 3, 10, None)  # from which validation chooses the baseline's
_DURATIONS = {"s": DAY // 86_400, "m": DAY // 1440, "h": DAY // 24, "d": DAY, "w": 7 * DAY}


class ExampleTask(SeedTask):
    """An example sees the rows up to and including its time."""

    def __init__(self, data: Dataset, setup: Setup, channel: Channel) -> None:
        given, asked = contents_of(data), setup.examples
        assert asked is not None
        self.type, self._clock = asked.type_in(given.schema), clock_of(given)
        name, self._horizon = given.schema.types.keys[self.type], _duration(asked, self._clock.unit)
        columns = asked.columns._replace(split=setup.settings.split)
        examples = read_examples(asked.table, columns, given.original_ids(self.type), self._clock)
        super().__init__(setup, channel, examples.times + 1)
        self.nodes, self.dataset = examples.nodes, dataset_of(with_times(given))
        self.data = contents_of(self.dataset)
        self._inputs: Inputs | None = None
        assert examples.y is not None
        labels = Labels.of(examples.y, examples.classes)
        y = labels.read(examples.y)
        exist = exist_by(given, self.type, self.nodes, examples.times + 1)
        if early := int((~exist).sum()):
            warn(f"{early:,} examples come before their node's own time, and are left out")
        earlier, about = setup.earlier, dict[str, object](node_type=name)
        if earlier is not None and not isinstance(earlier, RankingGoal):
            about["question"] = earlier.question
        self._settle(labels, y, self._split(examples, is_known(y) & exist), **about)
        question = Question(columns.id, columns.time, columns.time_format, self.prior()[0].tolist())
        self.goal = msgspec.structs.replace(self.goal, question=question)
        if earlier is None:
            first = period_of(given)[0]
            self.goal.span = max(int(examples.times[self.parts["train"]].max()) - first, 1)
        if not setup.merged:
            self._doubt()

    def _split(self, examples: Examples, usable: torch.Tensor) -> dict[str, torch.Tensor]:
        settings, times = self.setup.settings, examples.times
        if examples.split is not None:
            parts = split_nodes({settings.split or "": table_of(examples.split)}, usable, settings)
            if times[parts["train"]].max() > times[parts["test"]].min():
                warn("possible leak: some training examples come after test examples")
            return parts
        is_by_time = settings.split_by == "time"
        if settings.split_by is None and not (is_by_time := len(times[usable].unique()) > 2):
            note("the examples have fewer than three different times, so they are split at random")
        return split_nodes({}, usable, settings, times if is_by_time else None)

    def checksum(self) -> int:
        assert self.times is not None
        columns = self.nodes, self.times, self.y, *self.parts.values()
        return zlib.crc32(b"".join(column.numpy().tobytes() for column in columns))

    def _surveyed(self, fanouts: tuple[int, ...]) -> tuple[torch.Tensor, Loader]:
        examples = self.parts["train"][:: self.sizes["train"] // _MOST_SURVEYED + 1]
        setup = Setup(replace(self.setup.settings, fanouts=fanouts), CPU)
        return examples, self.examples_loader(setup, examples, None)

    def inputs(self) -> Inputs:
        if self._inputs is None:
            found, batches = super().inputs(), self._surveyed(self.setup.settings.fanouts)[1]
            nodes = fitted_parts(found.nodes, batches, self._clock.unit != "integer")
            self._inputs = Inputs(nodes, found.edges)
        return self._inputs

    def _doubt(self) -> None:
        leaks.doubt_tables(self.data, self.goal.node_type)
        if self.goal.out_channels <= MOST_LISTED_CLASSES:
            examples, batches = self._surveyed((1,))
            y = self.goal.objective.as_numbers(self.y[examples]).double()
            leaks.doubt_columns(batches, self.type, y, self.inputs().nodes, preparations(self))

    def baselines(self) -> dict[str, Scores]:
        found = super().baselines()
        if self.goal.out_channels <= MOST_LISTED_CLASSES and (horizon := self._known_after()):
            found["own_labels"] = self._own_labels(horizon)
        return found

    def _known_after(self) -> int | None:
        """How long after its time an example's outcome is known."""
        assert self.times is not None
        if self._horizon is not None:
            return self._horizon
        order = self.times.argsort(stable=True)
        order = order[self.nodes[order].argsort(stable=True)]
        gaps = self.times[order].diff()[self.nodes[order].diff() == 0]
        if not len(gaps := gaps[gaps > 0]):
            return None
        usual = int(gaps.median())
        said = f"{usual:,}" if self._clock.unit == "integer" else f"{usual / DAY:.4g} days"
        note(
            f"the baseline of own labels takes an outcome to be known after {said}, the usual step "
            "between a node's examples; if it takes longer, pass `horizon`"
        )
        return usual

    def _own_labels(self, horizon: int) -> Scores:
        """The mean of the node's latest labels that were known by then."""
        assert self.times is not None
        objective, known, times = self.goal.objective, is_known(self.y), self.times
        events = self.nodes[known], times[known] + horizon - 1, objective.as_numbers(self.y[known])

        def scores(part: str, last: int | None) -> Scores:
            own = self.parts[part]
            means = recent_means(events, self.nodes[own], times[own], last, self.prior())
            return self.score_of_means(means, part)

        part = "validation" if self.sizes["validation"] else "train"
        best = max(_LAST_LABELS, key=lambda n: merit(self.guide, scores(part, n).get(self.guide)))
        return scores("test", best)


def _duration(asked: Asked, unit: str) -> int | None:
    """The horizon in the dataset's unit."""
    if asked.horizon is None:
        return None
    match = re.fullmatch(r"(\d{1,12}) *([smhdw]?)", str(asked.horizon))
    if not match or bool(match[2]) == (unit == "integer") or not int(match[1]) > 0:
        form = "a whole number" if unit == "integer" else "like 30d, in s, m, h, d or w"
        raise ValueError(f"`horizon` is {asked.horizon!r:.60}, but must be positive and {form}")
    return min(int(match[1]) * _DURATIONS.get(match[2], 1), 2**61)
