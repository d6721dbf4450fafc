"""A run's checkpoint: the weights as safetensors, and all else that predicting needs as JSON."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from khop._convert import as_int
from khop._graph import Graph
from khop._training.models import Inputs, Model
from khop._training.settings import Settings

FORMAT = "khop-checkpoint"
VERSION = 1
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
    try:
        return bool(json.loads((folder / DESCRIPTION).read_bytes())["format"] == FORMAT)
    except (OSError, ValueError, KeyError, TypeError):
        return False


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
    try:
        return _read(folder, json.loads((folder / DESCRIPTION).read_bytes()))
    except KeyError as error:
        raise ValueError(f"cannot open {folder}: {DESCRIPTION} lacks the entry {error}") from error
    except json.JSONDecodeError as error:
        raise ValueError(f"cannot open {folder}: {DESCRIPTION} is not JSON: {error}") from error
    except safetensors.SafetensorError as error:
        raise ValueError(f"cannot open {folder}: {WEIGHTS} is damaged: {error}") from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"cannot open {folder}: {error}") from error


def _read(folder: Path, description: dict[str, Any]) -> Checkpoint:
    if description["format"] != FORMAT:
        raise ValueError(f"its format is {description['format']!r}, not {FORMAT!r}")
    if as_int(description["version"], "version", least=1) > VERSION:
        raise ValueError(
            f"it has format version {description['version']}, but this khop reads up to "
            f"{VERSION}; upgrade khop"
        )
    settings = Settings(**description["settings"])
    inputs, task, out_channels = (description[key] for key in ("inputs", "task", "out_channels"))
    if len(task["classes"]) != out_channels:
        raise ValueError(f"it names {len(task['classes'])} classes for {out_channels} outputs")
    weights = safetensors.torch.load((folder / WEIGHTS).read_bytes())
    dataset = (folder.resolve() / description["dataset"]).resolve()
    return Checkpoint(
        dataset, settings, inputs, description["relations"], task, out_channels, weights
    )
