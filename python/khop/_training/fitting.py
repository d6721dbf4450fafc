"""From a dataset to a run's folder."""

import contextlib
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from khop._base import devices
from khop._base.arguments import as_path
from khop._base.devices import Device
from khop._base.folders import check_replaceable, replacing_folder, sole_writer
from khop._base.group import Channel
from khop._data import contents_of, open_dataset
from khop._graph import structure_of
from khop._training import checkpoint, report
from khop._training.checkpoint import CHECKPOINT
from khop._training.inputs import describe_inputs
from khop._training.links import LinkTask
from khop._training.loop import Training, Watcher
from khop._training.memory import check_model_fits
from khop._training.models import Model, model_name
from khop._training.nodes import NodeTask
from khop._training.notes import name_what_is_unused
from khop._training.report import Metrics
from khop._training.settings import Settings
from khop._training.task import Setup, Task
from khop._training.together import SavedProgress


def fit(
    dataset: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    device: Device = "cpu",
    **settings: Any,
) -> dict[str, Any]:
    """Does what `khop train` does, and returns the metrics. It logs to "khop.train".

    `settings` are that command's flags, such as `model="gat"`, `fanouts=(10, 5)` or `epochs=20`.
    """
    chosen, paths = Settings(**settings), (as_path(dataset, "dataset"), as_path(out, "out"))
    if not chosen.fanouts:
        raise ValueError("`fanouts` needs an entry for each layer")
    return train(*paths, chosen, Watcher(), devices.usable_device(device)).entries()


@devices.host_by_default()
def train(
    dataset: Path, out: Path, settings: Settings, watcher: Watcher, device: torch.device
) -> Metrics:
    """Trains on all ranks. Rank 0 writes the run, in one step."""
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
        return _train(dataset, out, settings, watcher, device, channel)


def _train(
    dataset: Path,
    out: Path,
    settings: Settings,
    watcher: Watcher,
    device: torch.device,
    channel: Channel,
) -> Metrics:
    data = open_dataset(dataset)
    contents = contents_of(data)
    has_labels = any("y" in columns for columns in contents.nodes)
    kind = settings.task or ("nodes" if has_labels and not settings.relation else "links")
    settings = replace(settings, task=kind, model=model_name(settings.model, contents.schema))
    task: Task = (NodeTask if kind == "nodes" else LinkTask)(data, Setup(settings, device), channel)
    inputs = describe_inputs(contents)
    name_what_is_unused(contents, settings, task.goal.timed)
    check_model_fits(contents, structure_of(task.graph), settings, task.goal.out_channels, device)
    written = sorted(path.stat().st_mtime_ns for path in dataset.glob("*.json"))
    identity = [asdict(settings), channel.ranks, str(dataset.resolve()), written]
    progress = SavedProgress(out, identity, channel)
    # The draft comes first, so that a folder that cannot be written is found at once.
    draft = replacing_folder(out, CHECKPOINT) if channel.rank == 0 else contextlib.nullcontext()
    with draft as folder, torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        model = Model(settings, task.goal, inputs, inputs, task.graph).to(device)
        training = Training(model, task, settings, channel)
        history = training.run(watcher, progress)
        with history.timing("baselines"):
            baselines = task.baselines()
        metrics = Metrics(task.metric, training.score("test"), baselines, task.sizes, history)
        if folder is not None:
            checkpoint.write(folder, dataset, contents, settings, task.goal, model)
            report.write(folder, metrics)
    progress.discard()
    return metrics
