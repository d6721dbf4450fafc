"""From a dataset to a run's folder."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from khop._base import devices, group
from khop._base.arguments import as_choice, as_int, as_path, as_text
from khop._base.devices import Device
from khop._base.folders import check_replaceable, replacing_folder, sole_writer
from khop._base.group import Channel
from khop._data import contents_of, open_dataset, with_all_edges
from khop._importer import LABEL_KINDS, ExampleColumns
from khop._training import checkpoint, defaults, notes, report
from khop._training.checkpoint import CHECKPOINT
from khop._training.loop import Training, Watcher
from khop._training.memory import check_model_fits
from khop._training.models import Model, build_model
from khop._training.report import Metrics
from khop._training.search import Search
from khop._training.settings import Settings
from khop._training.task import Asked, Setup, Task
from khop._training.tasks import ExampleTask, task_for
from khop._training.together import SavedProgress
from khop.distributed import connect

_ABOUT_EXAMPLES = ("node_type", "id", "time", "label", "label_kind", "time_format", "horizon")


class Request(NamedTuple):
    """What the user asked for."""

    given: defaults.Given
    from_run: Path | None = None
    search: int | None = None
    test_edges: object = None
    examples: Asked | None = None


def examples_asked(table: object, options: Mapping[str, Any]) -> Asked | None:
    """`options` has the arguments of `fit` that describe the table."""
    given = {name: options[name] for name in _ABOUT_EXAMPLES if options[name] is not None}
    if table is None:
        for name in given:
            raise ValueError(f"`{name}` describes a table of `examples`, but there is none")
        return None
    if not given.keys() >= {"id", "time", "label"}:
        raise ValueError("`examples` needs its columns `id`, `time` and `label`")
    for name, value in given.items():
        given[name] = as_text(str(value) if type(value) is int else value, f"`{name}`")
    if "label_kind" in given:
        as_choice(given["label_kind"], "`label_kind`", LABEL_KINDS)
    node_type, horizon = given.pop("node_type", None), given.pop("horizon", None)
    return Asked(table, node_type, ExampleColumns(**given), horizon)


def fit(
    dataset: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    device: Device = "cpu",
    from_run: str | os.PathLike[str] | None = None,
    search: int | None = None,
    test_edges: object = None,
    examples: object = None,
    node_type: str | None = None,
    id: str | int | None = None,
    time: str | int | None = None,
    label: str | int | None = None,
    label_kind: str | None = None,
    time_format: str | None = None,
    horizon: str | int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Trains a model on a stored dataset, as `khop train` does. It logs to "khop.train".

    Args:
        dataset: The dataset's folder.
        out: The run's folder, which is written in one step.
        device: Where to train.
        from_run: A run whose weights and encodings to start from.
        search: How many settings to try first. It needs Optuna.
        test_edges: A file or data frame of links that the dataset lacks, to be the test part.
        examples: A file or data frame in which each row asks about a node at a time.
        node_type: The type of those nodes.
        id: The examples' column of ids.
        time: Their column of times.
        label: Their column of labels.
        label_kind: "class", "multi-label" or "number"; by default the values decide.
        time_format: How their dates are written, such as "%d/%m/%Y".
        horizon: How long after its time a label is known, such as "30d". The baseline of a node's
            own earlier labels goes by it.
        **settings: The command's other flags, such as `model="gat"` or `fanouts=(10, 5)`. What is
            left out is chosen to suit the data.

    Returns:
        What the run's metrics.json holds.

    Examples:
        >>> metrics = khop.fit("pages", "short-run", epochs=2)
        >>> len(metrics["history"])
        2
    """
    asked = examples_asked(examples, locals())
    Settings(**settings)  # checked before anything is opened
    earlier = None if from_run is None else as_path(from_run, "from_run")
    request = Request(settings, earlier, search, test_edges, asked)
    paths = as_path(dataset, "dataset"), as_path(out, "out")
    return train(*paths, request, Watcher(), devices.usable_device(device)).entries()


@devices.host_by_default()
def train(
    dataset: Path, out: Path, request: Request, watcher: Watcher, device: torch.device
) -> Metrics:
    """Trains on all ranks. Rank 0 writes the run, in one step."""
    if request.search is not None:
        request = request._replace(search=as_int(request.search, "`search`", least=1))
    channel = Channel()
    with contextlib.ExitStack() as writing:
        is_refused = True
        try:
            if channel.rank == 0:
                writing.enter_context(sole_writer(out))
            is_refused = False
        finally:
            is_refused = channel.any(is_refused, "rank 0 to claim the run's folder")
        if is_refused:
            raise OSError(f"rank 0 cannot write {out}; it may be in use")
        check_replaceable(out, CHECKPOINT)
        writing.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        return _Job(dataset, out, request, device, channel).run(watcher)


class _Job:
    def __init__(
        self, dataset: Path, out: Path, request: Request, device: torch.device, channel: Channel
    ) -> None:
        self._path, self._out, self._request, self._channel = dataset, out, request, channel
        self._data = open_dataset(dataset) if group.other_side is None else connect()
        self._device = device
        self._contents, self._earlier = contents_of(self._data), None
        self._given = {name: value for name, value in request.given.items() if value is not None}
        if request.from_run is not None:
            self._earlier = checkpoint.read(request.from_run)
            self._earlier.check(self._contents, dataset)
            self._given = self._earlier.continued(self._given)
            notes.warn("the test score is too high if the earlier run trained on this test part")
        task = defaults.task_of(
            Settings(**self._given), self._contents, request.examples is not None
        )
        notes.doubt_local_seeds(self._data, task, self._given.get("local_seeds", False), channel)
        if task in ("links", "edges"):
            self._data = with_all_edges(self._data)
            self._contents = contents_of(self._data)
        folders = [folder.resolve() for folder in (dataset, request.from_run) if folder]
        written = [p.stat().st_mtime_ns for f in folders for p in sorted(f.glob("*.json"))]
        self._identity = [channel.ranks, [*map(str, folders)], written, request.test_edges is None]
        self._saved: list[SavedProgress] = []

    def run(self, watcher: Watcher) -> Metrics:
        task, settings = self._prepare(self._given)
        if isinstance(task, ExampleTask):  # whose table may have changed since a run was stopped
            self._identity.append(task.checksum())
        notes.name_what_is_unused(self._contents, settings, task.goal, any(task.inputs().edges))
        if settings.refit and not task.sizes["validation"]:
            raise ValueError("`refit` needs validation examples, but the split has none")
        search, is_writer = None, self._channel.rank == 0
        # The draft comes first, so that a folder that cannot be written is found at once.
        draft = replacing_folder(self._out, CHECKPOINT) if is_writer else contextlib.nullcontext()
        with draft as folder:
            if self._request.search:
                search = Search(self._out, [self._identity, asdict(settings)], self._channel)
                found = search.best(self._request.search, settings, self._given, self._try)
                with notes.quiet():
                    task, settings = self._prepare({**self._given, **found})
            notes.name_the_settings(settings, task.guide)
            model, training = self._train(task, settings, watcher, "progress")
            history, sizes = training.history, task.sizes
            if settings.refit:
                with notes.quiet():
                    setup = self._setup(settings)._replace(earlier=task.goal, merged=True)
                    merged = task_for(self._data, setup, self._channel)
                again = replace(settings, epochs=history.best_epoch)
                model, training = self._train(merged, again, watcher, "refit")
                history.seconds["refit"] = sum(training.history.seconds.values())
            with history.timing("evaluation"):
                test = training.score("test")
            with history.timing("baselines"):
                baselines = task.baselines()
            trials = search.trials if search else None
            metrics = Metrics(task, settings, test, baselines, sizes, history, trials)
            if folder is not None:
                checkpoint.write(folder, self._path, self._contents, model)
                report.write(folder, metrics)
        for saved in self._saved:
            saved.discard()
        if search:
            search.discard()
        notes.name_what_is_no_worse(task.guide, metrics.no_better_than())
        return metrics

    def _setup(self, settings: Settings) -> Setup:
        earlier, request = self._earlier.run.task if self._earlier else None, self._request
        return Setup(settings, self._device, earlier, False, request.test_edges, request.examples)

    def _prepare(self, given: defaults.Given) -> tuple[Task, Settings]:
        asked, data = self._request.examples, self._contents
        settings = defaults.choose(
            given, data, None if asked is None else asked.type_in(data.schema)
        )
        task = task_for(self._data, self._setup(settings), self._channel)
        check_model_fits(self._contents, task.data.structure, settings, task.goal, self._device)
        steps, is_validated = len(task.loader("train")), bool(task.sizes["validation"])
        return task, defaults.with_length(settings, given, steps, is_validated)

    def _train(
        self, task: Task, settings: Settings, watcher: Watcher, stage: str | None
    ) -> tuple[Model, Training]:
        """Only a `stage` saves its progress."""
        torch.manual_seed(settings.seed)
        if self._earlier is None:
            model = build_model(settings, task.goal, task.inputs(), task.data)
        else:
            model = self._earlier.model(task.data, self._path, settings)
        training, progress = Training(model.to(self._device), task, settings, self._channel), None
        if stage is not None:
            identity = [self._identity, asdict(settings)]
            self._saved.append(progress := SavedProgress(self._out, identity, self._channel, stage))
        watcher.stage(stage == "refit", settings.epochs, [task.metric, task.guide])
        training.run(watcher, progress)
        return model, training

    def _try(self, tried: defaults.Given) -> tuple[str, float | None]:
        """The score that guides a run, and its best value in validation."""
        with notes.quiet():
            task, settings = self._prepare({**self._given, **tried})
        if not task.sizes["validation"]:
            raise ValueError("`search` needs validation examples, but the split has none")
        history = self._train(task, settings, Watcher(), None)[1].history
        return task.guide, history.best(f"validation_{task.guide}")
