"""What a model's input columns mean, and how a newer import's are matched to them."""

import json
import math

import numpy as np
import torch
from msgspec import UNSET

from khop._base.devices import moved
from khop._data import Contents, Feature, gathered, import_record
from khop.ops._kernels import Source

Parts = list[Feature]  # of a feature row
Inputs = dict[str, Parts]  # by node type; none for a type whose rows are learned


def describe_inputs(data: Contents) -> Inputs:
    imported, inputs = import_record(data.metadata), Inputs()
    for name, columns in zip(data.schema.types.keys, data.nodes, strict=True):
        if (x := columns.get("x")) is None:
            inputs[name] = []
        elif len(x.shape) != 2 or not x.dtype.is_floating_point:
            raise ValueError(f"x is {x.dtype} of shape {list(x.shape)}, not a matrix of floats")
        else:
            inputs[name] = imported.of_type(name).features or [Feature("array", x.shape[1])]
    return inputs


def width_of(parts: Parts) -> int:
    return sum(part.width for part in parts)


class Preparation:
    """From a dataset's rows to those that the model was trained on.

    Numeric table columns, whose units are arbitrary, are standardised, and their gaps take the mean
    that the model knows. Categories are matched by name, and those that the model never saw are
    left out. Arrays stay as they are.
    """

    def __init__(self, trained: Parts, found: Parts) -> None:
        if len(trained) != len(found):
            raise ValueError(
                f"has {len(found)} feature columns, but the model takes {len(trained)}"
            )
        places, scales, start = [], [], 0
        for old, new in zip(trained, found, strict=True):
            for key in ("encoding", "column", *["width"] * (old.categories is UNSET)):
                if (was := getattr(old, key)) != (now := getattr(new, key)):
                    raise ValueError(
                        f"has other features than the model was trained on: {key} is "
                        f"{now!r:.80}, and was {was!r:.80}; train again"
                    )
            where = {name: start + i for i, name in enumerate(new.categories or range(new.width))}
            places += [where.get(name, -1) for name in old.categories or range(old.width)]
            mean = (old.offset or 0.0) - (new.offset or 0.0) + (old.mean or 0.0)
            fill = math.nan if new.fill is UNSET else new.fill
            scales += [(mean, old.std or 1.0, fill)] * old.width
            start += new.width
        self.changes = places != list(range(start)) or any(p.mean is not UNSET for p in trained)
        self._places, self._scales = torch.tensor(places, dtype=torch.int64), torch.tensor(scales)

    def __call__(self, x: Source) -> Source:
        if not self.changes:
            return x
        places = moved(self._places, x.device)
        mean, deviation, fill = moved(self._scales, x.device).T
        rows = gathered(x).to_dense()[:, places] * (places >= 0)
        return torch.where(rows == fill, 0, (rows - mean) / deviation)


def stored_ids(data: Contents, t: int) -> torch.Tensor:
    ids = data.ids[t]
    return torch.arange(data.structure.node_counts[t]) if ids is None else ids.stored.clone()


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
