"""From a dataset to a run's folder."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import torch

from khop import _dataset
from khop._files import check_replaceable, replacing_folder
from khop._training import checkpoint, loop, report
from khop._training.models import Model, describe_inputs, model_name
from khop._training.settings import Settings
from khop._training.task import NodeClassification

_OWN_FILES = (checkpoint.DESCRIPTION, checkpoint.WEIGHTS, report.METRICS, report.PICTURE)


def fit(
    dataset: Path, out: Path, settings: Settings, watcher: loop.Watcher, device: torch.device
) -> dict[str, Any]:
    """Trains, writes the run in one step, and returns its metrics."""
    check_replaceable(out, "run", checkpoint.is_run)
    data = _dataset.open(dataset)
    settings = dataclasses.replace(settings, model=model_name(settings.model, data.graph))
    inputs = describe_inputs(data)
    task = NodeClassification(data, settings, device)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        model = Model(settings, inputs, data.graph, task.out_channels).to(device)
        # Entered first, so that a folder that cannot be written is found before the training.
        with replacing_folder(
            out, "run", checkpoint.is_run, "|".join(map(re.escape, _OWN_FILES))
        ) as folder:
            history = loop.train(model, task, settings, watcher)
            validation = f"validation_{task.metric}"
            metrics = {
                f"test_{task.metric}": loop.evaluate(model, task, "test", history),
                validation: history.epochs[history.best_epoch - 1][validation],
                "best_epoch": history.best_epoch,
                "split_sizes": task.sizes,
                "history": history.epochs,
                "seconds": dict(history.seconds),
            }
            trained = checkpoint.Checkpoint(
                dataset,
                settings,
                inputs,
                [*map(list, data.graph.relations or [])],
                task.record(),
                task.out_channels,
                model.cpu().state_dict(),
            )
            checkpoint.write(folder, trained)
            report.write(folder, metrics, task.metric)
    return metrics
