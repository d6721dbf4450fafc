"""From a run to a prediction for every node."""

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from khop import _dataset, _open
from khop._inference.api import infer
from khop._training import checkpoint
from khop._training.models import describe_inputs
from khop._training.task import class_predictions, node_record


def predict(run: Path, dataset: Path | None, device: torch.device) -> dict[str, npt.NDArray[Any]]:
    """A table's columns, the original ids first. Every neighbour counts, so nothing is random."""
    trained = checkpoint.read(run)
    if dataset is None and not trained.dataset.exists():
        raise FileNotFoundError(
            f"{run} was trained on {trained.dataset}, which is gone; name it with --dataset"
        )
    dataset = dataset or trained.dataset
    data = _open.open(dataset)
    _check_inputs(trained, data, dataset)

    types, node_type = data.graph._schema.types, trained.task["node_type"]
    t = types.index(node_type, "the run")
    scores = types.unpack(infer(trained.model(data.graph, run).to(device), data), "scores")[t]
    columns = class_predictions(trained.task, scores)
    name, ids = node_record(data, node_type).get("id", "id"), data._ids[t]
    first = np.arange(len(scores)) if ids is None else ids.array
    return {"id" if name.lower() in columns else name: first, **columns}


def _check_inputs(trained: checkpoint.Checkpoint, data: _dataset.Dataset, path: Path) -> None:
    """The columns must mean the same. Their means and deviations are the checkpoint's anyway."""
    inputs, relations = describe_inputs(data), [*map(list, data.graph.relations or [])]
    if (sorted(inputs), relations) != (sorted(trained.inputs), trained.relations):
        raise ValueError(f"{path} has other node types or relations than the model was trained on")
    for node_type, found in inputs.items():
        expected = trained.inputs[node_type]
        if len(expected) != len(found):
            raise ValueError(
                f"{path} has {len(found)} feature columns, but the model takes {len(expected)}"
            )
        for old, new in zip(expected, found, strict=True):
            for key in ("encoding", "column", "categories", "width", "ids"):
                if old.get(key) != new.get(key):
                    raise ValueError(
                        f"the features of {path} are not those that the model was trained on: "
                        f"{key} is {new.get(key)!r:.80}, and was {old.get(key)!r:.80}; train again"
                    )
