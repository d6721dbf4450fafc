"""Fits the encodings of a table's columns to the rows that training examples see, and no others."""

from collections.abc import Iterable

import torch
from msgspec import UNSET
from msgspec.structs import replace

from khop._data import Feature
from khop._importer import DAY
from khop._loader import Batch
from khop._sampling import hops_of
from khop._training.models.inputs import Parts

_MOST_DEVIATIONS = 5.0  # to which outliers are brought in


class _Tally:
    """For each column of one node type's rows, which are given a batch at a time."""

    def __init__(self, parts: Parts) -> None:
        def each(values: list[float]) -> torch.Tensor:
            widths = torch.tensor([part.width for part in parts])
            return torch.tensor(values, dtype=torch.float64).repeat_interleave(widths)

        self._parts = parts
        self._fills = each([torch.nan if p.fill is UNSET else p.fill for p in parts]).float()
        self._offsets = each([p.offset or 0.0 for p in parts])
        self._are_dates = each([p.encoding == "date" for p in parts]) > 0
        self._count, self._sum, self._squares = torch.zeros(
            3, len(self._fills), dtype=torch.float64
        )
        self._least, self._most = self._count + torch.inf, self._count - torch.inf
        self._origin = self._count + torch.nan  # a first value, so that squares keep their digits

    def add(self, x: torch.Tensor, today: torch.Tensor) -> None:
        rows = x.double() + self._offsets - today[:, None] * self._are_dates
        gaps = (x == self._fills) | (self._are_dates & (rows > 0))
        self._least = self._least.minimum(rows.masked_fill(gaps, torch.inf).amin(0))
        self._most = self._most.maximum(rows.masked_fill(gaps, -torch.inf).amax(0))
        self._origin = self._origin.where(self._origin.isfinite(), self._least)
        rows = (rows - self._origin).masked_fill(gaps, 0)
        self._count += (~gaps).sum(0)
        self._sum += rows.sum(0)
        self._squares += rows.square().sum(0)

    def fitted(self) -> Parts:
        found, start = [], 0
        for part in self._parts:
            if part.mean is not UNSET:
                found.append(self._number(part, start))
            elif part.categories is not UNSET:
                seen = [c for i, c in enumerate(part.categories) if self._most[start + i] > 0]
                # No cell holds the empty name, so a column without any stays zero.
                found.append(replace(part, categories=seen or [""], width=len(seen) or 1))
            else:
                found.append(part)
            start += part.width
        return found

    def _number(self, part: Feature, i: int) -> Feature:
        blank = replace(part, mean=0.0, std=1.0, offset=UNSET, fill=UNSET, bounds=(0.0, 0.0))
        if not self._least[i] < self._most[i]:
            return blank
        shift = self._sum[i] / self._count[i]
        mean = float(self._origin[i] + shift)
        deviation = float((self._squares[i] / self._count[i] - shift**2).sqrt())
        least, most = (float(end[i] - mean) / deviation for end in (self._least, self._most))
        bounds = max(least, -_MOST_DEVIATIONS), min(most, _MOST_DEVIATIONS)
        return replace(blank, mean=mean, std=deviation, bounds=bounds)


def fitted_parts(
    found: dict[str, Parts], batches: Iterable[Batch], has_dates: bool
) -> dict[str, Parts]:
    """`has_dates` says whether the batches' times are dates."""
    tallies = {
        name: _Tally(parts)
        for name, parts in found.items()
        if any(part.mean is not UNSET or part.categories is not UNSET for part in parts)
    }
    if not has_dates and any(p.encoding == "date" for parts in found.values() for p in parts):
        raise ValueError("the dataset has dates as features, so its times must be dates too")
    for batch in batches if tallies else ():
        hops = hops_of(batch)
        assert hops.roots is not None
        for t, name in enumerate(hops.schema.types.keys):
            if name in tallies and len(hops.roots[t]):
                today = hops.seed_times[hops.roots[t]].double() / DAY
                tallies[name].add(batch.nodes.of(t, "x"), today)
    return found | {name: tally.fitted() for name, tally in tallies.items()}
