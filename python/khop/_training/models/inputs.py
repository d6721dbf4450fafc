"""What a model's input columns mean, and how a newer import's are matched to them."""

import json
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec import UNSET

from khop._base.devices import moved
from khop._data import EDGE_X, Contents, Feature, Table, gathered, import_record
from khop._training.models.reading import original_of
from khop._training.settings import RESIDUAL, VECTORS, Settings
from khop.ops._kernels import Source

Parts = list[Feature]  # of a feature row
_UNBOUNDED = -math.inf, math.inf


class MismatchError(ValueError):
    """Its message says, after a dataset's name, how that differs from the training data."""


class Inputs(NamedTuple):
    nodes: dict[str, Parts]  # by type; none for a type whose rows are learned
    edges: list[Parts]  # by relation of the graph that the model reads


def describe_inputs(data: Contents, settings: Settings) -> Inputs:
    """The features that the settings' model reads."""
    imported, inputs = import_record(data.metadata), Inputs({}, [])
    for name, columns in zip(data.schema.types.keys, data.nodes, strict=True):
        x = None if settings.model in VECTORS else columns.get("x")
        inputs.nodes[name] = _parts(x, "x", imported.of_type(name).features)
    for key, columns in zip(data.schema.relations.keys, data.edges, strict=True):
        x = columns.get(EDGE_X)
        x = x if x is not None and x.is_local and settings.model in RESIDUAL else None
        known = (
            imported.of_relation(key).features or imported.of_relation(original_of(key)).features
        )
        inputs.edges.append(_parts(x, EDGE_X, known))
    return inputs


def _parts(x: Table | None, name: str, recorded: Parts) -> Parts:
    if x is None:
        return []
    if len(x.shape) != 2 or not x.dtype.is_floating_point:
        raise ValueError(f"{name} is {x.dtype} of shape {list(x.shape)}, not a matrix of floats")
    return recorded or [Feature("array", x.shape[1])]


def width_of(parts: Parts) -> int:
    """Of the model's input, in which the marks of gaps follow all the features."""
    return sum(part.width + (part.bounds is not UNSET) for part in parts)


class Preparation:
    """From a dataset's rows to those that the model was trained on.

    Numeric table columns, whose units are arbitrary, are standardised, and their gaps take the mean
    that the model knows. Categories are matched by name, and those that the model never saw are
    left out. Arrays stay as they are.

    A part that was fitted to a training period is also kept within that period's bounds, and gets a
    mark for its gaps. If it is a date, it counts back from `today`, and a later one is a gap.
    """

    def __init__(self, trained: Parts, found: Parts) -> None:
        if len(trained) != len(found):
            raise MismatchError(
                f"has {len(found)} feature columns, but the model takes {len(trained)}"
            )
        places, numeric, scales, marks, start = list[int](), list[int](), [], list[int](), 0
        for old, new in zip(trained, found, strict=True):
            _check_alike(old, new)
            if old.mean is not UNSET:
                marks += [len(numeric)] * (old.bounds is not UNSET)
                numeric += range(len(places), len(places) + old.width)
                scales += [_scale(old, new)] * old.width
            where = {name: start + i for i, name in enumerate(new.categories or range(new.width))}
            places += [where.get(name, -1) for name in old.categories or range(old.width)]
            start += new.width
        self._moves = places != list(range(start))
        self._places, self._numeric, self._marks = (
            torch.tensor(own, dtype=torch.int64) for own in (places, numeric, marks)
        )
        self._scales = torch.tensor(scales).view(-1, len(_Scale._fields))
        self.changes, self.has_dates = self._moves or bool(numeric), any(s.is_age for s in scales)

    def __call__(self, x: Source, today: torch.Tensor | None = None) -> Source:
        """`today` has each row's time, in days since 1970."""
        if not self.changes:
            return x
        rows, numeric = gathered(x).to_dense(), moved(self._numeric, x.device)
        if self._moves:
            places = moved(self._places, x.device)
            rows = rows.index_select(1, places.clamp(min=0)).mul_(places >= 0)
        is_all = len(numeric) == rows.shape[1]
        numbers = rows if is_all else rows.index_select(1, numeric)
        scale = _Scale(*moved(self._scales, x.device).T)
        gaps = numbers == scale.fill
        if self.has_dates:
            assert today is not None
            numbers = numbers + ((scale.offset - today[:, None]) * scale.is_age).float()
            gaps |= numbers * scale.is_age > 0
        numbers = ((numbers - scale.mean) / scale.deviation).masked_fill_(gaps, 0)
        if len(self._marks):
            rows = torch.cat([rows, gaps[:, moved(self._marks, x.device)]], dim=1)
            return rows.index_copy_(1, numeric, numbers.clamp_(scale.least, scale.most))
        return numbers if is_all else rows.to(numbers.dtype).index_copy(1, numeric, numbers)


class _Scale(NamedTuple):
    """How to standardise a stored number; or as tensors, each of several."""

    mean: Any
    deviation: Any
    fill: Any
    is_age: Any
    offset: Any  # of a date that becomes an age
    least: Any
    most: Any


def _scale(old: Feature, new: Feature) -> _Scale:
    is_age, offset = old.encoding == "date" and old.bounds is not UNSET, new.offset or 0.0
    mean = (old.offset or 0.0) - (0.0 if is_age else offset) + (old.mean or 0.0)
    fill = math.nan if new.fill is UNSET else new.fill
    return _Scale(mean, old.std or 1.0, fill, is_age, offset * is_age, *(old.bounds or _UNBOUNDED))


def _check_alike(old: Feature, new: Feature) -> None:
    for key in ("encoding", "column", "model", *["width"] * (old.categories is UNSET)):
        if (was := getattr(old, key)) != (now := getattr(new, key)):
            raise MismatchError(
                f"has other features than the model was trained on: {key} is {now!r:.80}, and was "
                f"{was!r:.80}; train again"
            )


def stored_ids(data: Contents, t: int) -> torch.Tensor:
    ids = data.ids[t]
    return (
        torch.arange(data.structure.node_counts[t]) if ids is None else ids.in_one_piece().clone()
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
