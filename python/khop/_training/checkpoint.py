"""A run's checkpoint: the weights as safetensors, and all else that predicting needs as JSON."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from khop._graph import Graph
from khop._storage import VERSION, check_header, explaining, has_format
from khop._training.models import Inputs, Model
from khop._training.settings import Settings

FORMAT = "khop-checkpoint"
DESCRIPTION = "checkpoint.json"
WEIGHTS = "model.safetensors"


@dataclass
class Checkpoint:
    dataset: Path
    settings: Settings
    inputs: Inputs
    relations: list[list[str]]
    task: dict[str, Any]
    out_channels: int
    weights: dict[str, torch.Tensor]

    def model(self, graph: Graph, folder: Path) -> Model:
        model = Model(self.settings, self.inputs, graph, self.out_channels)
        try:
            model.load_state_dict(self.weights)
        except RuntimeError as error:
            raise ValueError(f"cannot open {folder}: {error}") from error
        return model.eval()


def is_run(folder: Path) -> bool:
    return has_format(folder / DESCRIPTION, FORMAT)


def write(folder: Path, checkpoint: Checkpoint) -> None:
    description = {
        "format": FORMAT,
        "version": VERSION,
        # Relative, so that a project's folder can be moved as a whole.
        "dataset": os.path.relpath(checkpoint.dataset.resolve(), folder.resolve()),
        "settings": asdict(checkpoint.settings),
        "inputs": checkpoint.inputs,
        "relations": checkpoint.relations,
        "task": checkpoint.task,
        "out_channels": checkpoint.out_channels,
    }
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n")
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(checkpoint.weights))


def read(folder: Path) -> Checkpoint:
    if not (folder / DESCRIPTION).is_file():
        reason = f"it has no {DESCRIPTION}" if folder.exists() else "it does not exist"
        raise FileNotFoundError(f"{folder} is not a khop run: {reason}")
    with explaining(folder, DESCRIPTION):
        try:
            return _read(folder, json.loads((folder / DESCRIPTION).read_bytes()))
        except safetensors.SafetensorError as error:
            raise ValueError(f"{WEIGHTS} is damaged: {error}") from error


def _read(folder: Path, description: dict[str, Any]) -> Checkpoint:
    check_header(description, {"format": FORMAT})
    settings = Settings(**description["settings"])
    inputs, task, out_channels = (description[key] for key in ("inputs", "task", "out_channels"))
    if len(task["classes"]) != out_channels:
        raise ValueError(f"it names {len(task['classes'])} classes for {out_channels} outputs")
    weights = safetensors.torch.load((folder / WEIGHTS).read_bytes())
    dataset = (folder.resolve() / description["dataset"]).resolve()
    return Checkpoint(
        dataset, settings, inputs, description["relations"], task, out_channels, weights
    )
