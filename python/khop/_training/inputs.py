"""What a model's input columns mean, and how a newer import's are matched to them."""

import json
from typing import Any

import numpy as np
import torch

from khop._data import Dataset, contents_of, gathered
from khop._graph import structure_of
from khop._training.task import node_record

Parts = list[dict[str, Any]]  # of a feature row
Inputs = dict[str, Parts]  # by node type; none for a type whose rows are learned


def describe_inputs(data: Dataset) -> Inputs:
    inputs: Inputs = {}
    for name, columns in zip(
        structure_of(data.graph).schema.types.keys, contents_of(data).nodes, strict=True
    ):
        x = columns.get("x")
        if x is None:
            inputs[name] = []
        elif len(x.shape) != 2 or not x.dtype.is_floating_point:
            raise ValueError(f"x is {x.dtype} of shape {list(x.shape)}, not a matrix of floats")
        else:
            array = [{"encoding": "array", "width": x.shape[1]}]
            inputs[name] = node_record(data, name).get("features") or array
    return inputs


def width_of(parts: Parts) -> int:
    return sum(part["width"] for part in parts)


class Preparation:
    """From a dataset's rows to those that the model was trained on.

    Numeric table columns, whose units are arbitrary, are standardised. Categories are matched by
    name, and those that the model never saw are left out. Arrays stay as they are.
    """

    def __init__(self, trained: Parts, found: Parts) -> None:
        if len(trained) != len(found):
            raise ValueError(
                f"has {len(found)} feature columns, but the model takes {len(trained)}"
            )
        places, start = [], 0
        for old, new in zip(trained, found, strict=True):
            for key in ("encoding", "column", *["width"] * ("categories" not in old)):
                if old.get(key) != new.get(key):
                    raise ValueError(
                        f"has other features than the model was trained on: {key} is "
                        f"{new.get(key)!r:.80}, and was {old.get(key)!r:.80}; train again"
                    )
            names = [part.get("categories", range(part["width"])) for part in (old, new)]
            where = {name: start + i for i, name in enumerate(names[1])}
            places += [where.get(name, -1) for name in names[0]]
            start += new["width"]
        self.changes = places != list(range(start)) or any("mean" in part for part in trained)
        self._places = torch.tensor(places, dtype=torch.int64)
        widths = torch.tensor([part["width"] for part in trained], dtype=torch.int64)
        self._mean, self._deviation = (
            torch.tensor([part.get(key) or default for part in trained]).repeat_interleave(widths)
            for key, default in (("mean", 0.0), ("std", 1.0))
        )

    def __call__(self, x: Any) -> Any:
        if not self.changes:
            return x
        places, mean, deviation = (
            t.to(x.device) for t in (self._places, self._mean, self._deviation)
        )
        return (gathered(x).to_dense()[:, places] * (places >= 0) - mean) / deviation


def stored_ids(data: Dataset, t: int) -> torch.Tensor:
    ids = contents_of(data).ids[t]
    return (
        torch.arange(structure_of(data.graph).node_counts[t]) if ids is None else ids.stored.clone()
    )


def matched_rows(
    table: torch.Tensor, trained_ids: torch.Tensor, found_ids: torch.Tensor
) -> torch.Tensor:
    """A learned table's rows in the order of another import's nodes. New nodes get zeros."""
    if trained_ids.dtype == found_ids.dtype and torch.equal(trained_ids, found_ids):
        return table
    old, new = (
        ids.numpy() if ids.dtype == torch.int64 else np.array(json.loads(ids.numpy().tobytes()))
        for ids in (trained_ids, found_ids)
    )
    if old.dtype.kind != new.dtype.kind:  # one text id turns an import's ids into text
        old, new = old.astype(str), new.astype(str)
    _, old_rows, new_rows = np.intersect1d(old, new, return_indices=True)
    rows = table.new_zeros(len(new), table.shape[1])
    rows[torch.from_numpy(new_rows)] = table[torch.from_numpy(old_rows)]
    return rows
