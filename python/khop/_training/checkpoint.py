"""A run's checkpoint: the weights as safetensors, and all else that predicting needs as JSON."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from khop._base.forms import COUNT, check, misfit
from khop._data import (
    RELATION_KEY,
    VERSION,
    Dataset,
    check_feature,
    explaining,
    has_format,
    read_description,
)
from khop._training.inputs import Inputs, describe_inputs, matched_rows, stored_ids
from khop._training.models import MODELS, Model
from khop._training.objectives import OBJECTIVES
from khop._training.settings import Settings

FORMAT = "khop-checkpoint"
DESCRIPTION = "checkpoint.json"
WEIGHTS = "model.safetensors"
_IDS = "ids."  # before a learned table's name, the original ids of its rows

_CLASSES = {"node_type": str, "objective": {"classes": [str]}}
_TASKS = {
    "links": {"relation": RELATION_KEY},
    "class": _CLASSES,
    "multi-label": _CLASSES,
    "number": {"node_type": str, "objective": {"mean": float, "deviation": float}},
}
_FORM = {
    "dataset": str,
    "settings": {"model": set(MODELS), "hidden": COUNT, "fanouts": list, "dropout": float},
    "task": {"kind": set(_TASKS), "timed": bool, "out_channels": COUNT},
    "inputs": {str: [check_feature]},
    "layout": {"node types": ([str], None), "relations": [RELATION_KEY], "time unit": (str, None)},
}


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
        found = read_description(folder / DESCRIPTION, {"format": FORMAT}, _FORM)
        check(found, {"task": _TASKS[found["task"]["kind"]]}, DESCRIPTION)
        try:
            weights = safetensors.torch.load((folder / WEIGHTS).read_bytes())
        except (safetensors.SafetensorError, KeyError) as error:
            raise ValueError(f"{WEIGHTS} is damaged: {error}") from error
        dataset = (folder.resolve() / found["dataset"]).resolve()
        settings = Settings(**found["settings"])
        trained = Checkpoint(
            folder, dataset, settings, found["task"], found["inputs"], found["layout"], weights
        )
        _check_names(trained)
        _check_sizes(trained)
        return trained


def _check_names(trained: Checkpoint) -> None:
    task, types = trained.task, trained.layout["node types"] or [""]
    if list(trained.inputs) != types:
        raise misfit(list(trained.inputs), f"{DESCRIPTION}['inputs']", f"for the types {types}")
    if task["kind"] == "links":
        key, known = "relation", trained.layout["relations"] or [["", "", ""]]
    else:
        key, known = "node_type", types
    if task[key] not in known:
        raise misfit(task[key], f"{DESCRIPTION}['task'][{key!r}]", f"one of {known}")


def _check_sizes(trained: Checkpoint) -> None:
    """The model is built before the weights are put in it, so a wrong size could fill memory."""
    task, hidden, layers = trained.task, trained.settings.hidden, len(trained.settings.fanouts)
    links = task["kind"] == "links"
    width = hidden if links else OBJECTIVES[task["kind"]](**task["objective"]).width
    if task["out_channels"] != width:
        raise misfit(task["out_channels"], f"{DESCRIPTION}['task']['out_channels']", str(width))
    if not 0 < layers <= len(trained.weights):
        raise ValueError(f"{DESCRIPTION} has {layers} fan-outs, which do not fit {WEIGHTS}")
    has_hidden_rows = links or layers > 1 or task["timed"] or not trained.inputs.get("")
    extents = [extent for weight in trained.weights.values() for extent in weight.shape]
    if has_hidden_rows and hidden > max(extents, default=0):
        raise ValueError(f"{DESCRIPTION} has the width {hidden}, which does not fit {WEIGHTS}")
