"""From a dataset to a run's folder."""

import contextlib
import dataclasses
import os
import re
from pathlib import Path
from typing import Any

import torch

from khop._base import devices
from khop._base.arguments import as_path
from khop._base.files import check_replaceable, replacing_folder
from khop._base.group import Channel
from khop._data import Dataset, contents_of, open_dataset
from khop._training import checkpoint, loop, report
from khop._training.inputs import describe_inputs
from khop._training.links import LinkTask
from khop._training.models import Model, Perceptron, model_name
from khop._training.nodes import NodeTask
from khop._training.settings import Settings
from khop._training.together import SavedProgress

_OWN_FILES = (checkpoint.DESCRIPTION, checkpoint.WEIGHTS, report.METRICS, report.PICTURE)


def fit(
    dataset: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    device: Any = "cpu",
    **settings: Any,
) -> dict[str, Any]:
    """Does what `khop train` does, silently, and returns the metrics.

    `settings` are that command's flags, such as `model="gat"`, `fanouts=(10, 5)` or `epochs=20`.
    """
    chosen = Settings(**settings)
    if not chosen.fanouts:
        raise ValueError("fanouts needs an entry for each layer")
    return train(
        as_path(dataset, "dataset"),
        as_path(out, "out"),
        chosen,
        loop.Watcher(),
        devices.usable_device(device),
    )


def train(
    dataset: Path, out: Path, settings: Settings, watcher: loop.Watcher, device: torch.device
) -> dict[str, Any]:
    """Trains on all ranks and returns the metrics. Rank 0 writes the run, in one step."""
    check_replaceable(out, "run", checkpoint.is_run)
    data, channel = open_dataset(dataset), Channel()
    has_labels = any("y" in columns for columns in contents_of(data).nodes)
    kind = settings.task or ("nodes" if has_labels and not settings.relation else "links")
    settings = dataclasses.replace(
        settings, task=kind, model=model_name(settings.model, data.graph)
    )
    task = (NodeTask if kind == "nodes" else LinkTask)(data, settings, device, channel)
    graph, inputs = task.graph if isinstance(task, LinkTask) else data.graph, describe_inputs(data)
    written = sorted(path.stat().st_mtime_ns for path in dataset.glob("*.json"))
    identity = [dataclasses.asdict(settings), channel.ranks, str(dataset.resolve()), written]
    progress = SavedProgress(out, identity, channel)
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])
        )
        if channel.rank == 0:  # first, so that a folder that cannot be written is found at once
            own_names = "|".join(map(re.escape, _OWN_FILES))
            folder = stack.enter_context(replacing_folder(out, "run", checkpoint.is_run, own_names))
        torch.manual_seed(settings.seed)
        model = Model(settings, task.record(), inputs, inputs, graph).to(device)
        history = loop.Training(model, task, settings, channel).run(watcher, progress)
        with history.timing("baselines"):
            baselines = (
                task.baselines()
                if isinstance(task, LinkTask)
                else _without_graph(data, settings, device, channel)
            )
        validation = f"validation_{task.metric}"
        metrics = {
            "metric": task.metric,
            f"test_{task.metric}": loop.evaluate(model, task, "test", history),
            validation: history.epochs[history.best_epoch - 1][validation],
            "baselines": baselines,
            "best_epoch": history.best_epoch,
            "split_sizes": task.sizes,
            "history": history.epochs,
            "seconds": dict(history.seconds),
        }
        if channel.rank == 0:
            checkpoint.write(folder, dataset, data, settings, task.record(), model)
            report.write(folder, metrics, task.metric)
    progress.discard()
    return metrics


def _without_graph(
    data: Dataset, settings: Settings, device: torch.device, channel: Channel
) -> dict[str, float | None]:
    """The test score of a perceptron. Its epochs are cheap, so it gets more, and stops early."""
    settings = dataclasses.replace(settings, fanouts=(), epochs=10 * settings.epochs, patience=5)
    task = NodeTask(data, settings, device, channel)
    torch.manual_seed(settings.seed)
    model = Perceptron(settings, task.record(), describe_inputs(data)).to(device)
    history = loop.Training(model, task, settings, channel).run(loop.Watcher(), None)
    return {"mlp": loop.evaluate(model, task, "test", history)}
