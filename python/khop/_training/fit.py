"""From a dataset to a run's folder."""

import re
from pathlib import Path
from typing import Any

import torch

from khop import _dataset
from khop._files import check_replaceable, replacing_folder
from khop._training import checkpoint, loop, report
from khop._training.models import Model, describe_inputs, with_inputs
from khop._training.settings import Settings
from khop._training.task import NodeClassification, check_plain

_OWN_FILES = (checkpoint.DESCRIPTION, checkpoint.WEIGHTS, report.METRICS, report.PICTURE)


def fit(dataset: Path, out: Path, settings: Settings, watcher: loop.Watcher) -> dict[str, Any]:
    """Trains, writes the run in one step, and returns its metrics."""
    check_replaceable(out, "run", checkpoint.is_run)
    data = _dataset.open(dataset)
    check_plain(data)
    inputs = describe_inputs(data)
    task = NodeClassification(with_inputs(data), settings)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = Model(settings, inputs, task.out_channels)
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
                dataset, settings, inputs, task.record(), task.out_channels, model
            )
            checkpoint.write(folder, trained)
            report.write(folder, metrics, task.metric)
    return metrics
