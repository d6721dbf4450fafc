"""From a run to a prediction for every node."""

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from khop import _dataset
from khop._training import checkpoint
from khop._training.models import describe_inputs, with_inputs
from khop._training.task import check_plain, class_predictions, node_loader, node_record


def predict(run: Path, dataset: Path | None = None) -> dict[str, npt.NDArray[Any]]:
    """A table's columns, the original ids first. Every neighbour counts, so nothing is random."""
    trained = checkpoint.read(run)
    if dataset is None and not trained.dataset.exists():
        raise FileNotFoundError(
            f"{run} was trained on {trained.dataset}, which is gone; name it with --dataset"
        )
    dataset = dataset or trained.dataset
    data = _dataset.open(dataset)
    check_plain(data)
    _check_inputs(trained.inputs, describe_inputs(data), dataset)

    nodes = torch.arange(data.graph.num_nodes)
    loader = node_loader(with_inputs(data), nodes, trained.settings, exact=True)
    with torch.no_grad():
        columns = class_predictions(trained.task, map(trained.model, loader))
    name = node_record(data).get("id", "id")
    ids = np.arange(len(nodes)) if data.ids is None else data.ids
    return {"id" if name.lower() in columns else name: ids, **columns}


def _check_inputs(trained: list[dict[str, Any]], found: list[dict[str, Any]], path: Path) -> None:
    """The columns must mean the same. Their means and deviations are the checkpoint's anyway."""
    if len(trained) != len(found):
        raise ValueError(
            f"{path} has {len(found)} feature columns, but the model was trained on {len(trained)}"
        )
    for old, new in zip(trained, found, strict=True):
        for key in ("encoding", "column", "categories", "width", "ids"):
            if old.get(key) != new.get(key):
                raise ValueError(
                    f"the features of {path} are not those that the model was trained on: "
                    f"{key} is {new.get(key)!r:.80}, and was {old.get(key)!r:.80}; train again"
                )
