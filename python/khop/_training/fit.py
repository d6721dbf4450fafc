"""From a dataset to a run's folder."""

import contextlib
import dataclasses
import re
from pathlib import Path
from typing import Any

import torch

from khop import _open
from khop._files import check_replaceable, replacing_folder
from khop._training import checkpoint, loop, report
from khop._training.models import Model, describe_inputs, model_name
from khop._training.settings import Settings
from khop._training.task import NodeClassification
from khop._training.together import SavedProgress
from khop.distributed._group import Channel

_OWN_FILES = (checkpoint.DESCRIPTION, checkpoint.WEIGHTS, report.METRICS, report.PICTURE)


def fit(
    dataset: Path, out: Path, settings: Settings, watcher: loop.Watcher, device: torch.device
) -> dict[str, Any]:
    """Trains on all ranks and returns the metrics. Rank 0 writes the run, in one step."""
    check_replaceable(out, "run", checkpoint.is_run)
    data, channel = _open.open(dataset), Channel()
    settings = dataclasses.replace(settings, model=model_name(settings.model, data.graph))
    inputs = describe_inputs(data)
    task = NodeClassification(data, settings, device, channel)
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
        model = Model(settings, inputs, data.graph, task.out_channels).to(device)
        history = loop.Training(model, task, settings, channel).run(watcher, progress)
        validation = f"validation_{task.metric}"
        metrics = {
            f"test_{task.metric}": loop.evaluate(model, task, "test", history),
            validation: history.epochs[history.best_epoch - 1][validation],
            "best_epoch": history.best_epoch,
            "split_sizes": task.sizes,
            "history": history.epochs,
            "seconds": dict(history.seconds),
        }
        if channel.rank == 0:
            relations = [*map(list, data.graph.relations or [])]
            learned = task.record(), task.out_channels, model.cpu().state_dict()
            checkpoint.write(
                folder, checkpoint.Checkpoint(dataset, settings, inputs, relations, *learned)
            )
            report.write(folder, metrics, task.metric)
    progress.discard()
    return metrics
