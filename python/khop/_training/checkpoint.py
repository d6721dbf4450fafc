"""A run's checkpoint: the weights as safetensors, and all else that predicting needs as JSON."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from khop._dataset import Dataset
from khop._storage import VERSION, check_header, explaining, has_format
from khop._training.inputs import Inputs, describe_inputs, matched_rows, stored_ids
from khop._training.models import Model
from khop._training.settings import Settings

FORMAT = "khop-checkpoint"
DESCRIPTION = "checkpoint.json"
WEIGHTS = "model.safetensors"
_IDS = "ids."  # before a learned table's name, the original ids of its rows


def _layout(data: Dataset) -> dict[str, Any]:
    """What another dataset must share for the model to mean the same on it."""
    return {
        "node types": data.graph.node_types,
        "relations": [*map(list, data.graph.relations or [])],
        "time unit": data.metadata.get("import", {}).get("time_unit"),
    }


@dataclass
class Checkpoint:
    folder: Path
    dataset: Path
    settings: Settings
    task: dict[str, Any]
    inputs: Inputs
    layout: dict[str, Any]
    weights: dict[str, torch.Tensor]

    def check(self, data: Dataset, path: Path) -> None:
        for name, found in _layout(data).items():
            if found != self.layout[name] and (self.task["timed"] or name != "time unit"):
                raise ValueError(
                    f"{path} has the {name} {found}, but the model {self.layout[name]}"
                )

    def model(self, data: Dataset, path: Path) -> Model:
        try:
            model = Model(self.settings, self.task, self.inputs, describe_inputs(data), data.graph)
        except ValueError as error:
            raise ValueError(f"{path} {error}") from error
        with explaining(self.folder, WEIGHTS):
            weights = dict(self.weights)
            for t, name in model.learned_tables().items():
                weights[name] = matched_rows(
                    weights[name], weights.pop(_IDS + name), stored_ids(data, t)
                )
            model.load_state_dict(weights)
        return model.eval()


def is_run(folder: Path) -> bool:
    return has_format(folder / DESCRIPTION, FORMAT)


def write(
    folder: Path,
    dataset: Path,
    data: Dataset,
    settings: Settings,
    task: dict[str, Any],
    model: Model,
) -> None:
    description = {
        "format": FORMAT,
        "version": VERSION,
        # Relative, so that a project's folder can be moved as a whole.
        "dataset": os.path.relpath(dataset.resolve(), folder.resolve()),
        "settings": asdict(settings),
        "task": task,
        "inputs": describe_inputs(data),
        "layout": _layout(data),
    }
    ids = {_IDS + name: stored_ids(data, t) for t, name in model.learned_tables().items()}
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n")
    (folder / WEIGHTS).write_bytes(safetensors.torch.save({**model.cpu().state_dict(), **ids}))


def read(folder: Path) -> Checkpoint:
    if not (folder / DESCRIPTION).is_file():
        reason = f"it has no {DESCRIPTION}" if folder.exists() else "it does not exist"
        raise FileNotFoundError(f"{folder} is not a khop run: {reason}")
    with explaining(folder, DESCRIPTION):
        found = json.loads((folder / DESCRIPTION).read_bytes())
        check_header(found, {"format": FORMAT})
        try:
            weights = safetensors.torch.load((folder / WEIGHTS).read_bytes())
        except safetensors.SafetensorError as error:
            raise ValueError(f"{WEIGHTS} is damaged: {error}") from error
        dataset, settings = (
            (folder.resolve() / found["dataset"]).resolve(),
            Settings(**found["settings"]),
        )
        return Checkpoint(
            folder, dataset, settings, found["task"], found["inputs"], found["layout"], weights
        )
