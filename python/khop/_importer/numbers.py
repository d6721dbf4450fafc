"""The columns of a table that hold plain numbers, measured and encoded all at once."""

from collections.abc import Iterator

import numpy as np

from khop._importer.database import SLICE_VALUES, Array
from khop._importer.notes import warn

Record = dict[str, object]  # what a dataset's metadata says about a column


def loses_digits(least: Array, most: Array) -> Array:
    """For each column, whether float32 would leave under a thousand steps within its range."""
    with np.errstate(invalid="ignore", over="ignore"):
        is_far: Array = np.maximum(-least, most) > (most - least) * 2**14
    return is_far & (most > least)


class Numbers:
    """A matrix, perhaps in a mapped file, in which a gap is NaN and a word is infinite.

    Its other attributes have an entry for each column.
    """

    def __init__(self, rows: Array) -> None:
        self.rows, width = rows, rows.shape[1]
        self.filled, self.has_words = np.zeros(width, np.int64), np.zeros(width, bool)
        self.least, self.most = np.full(width, np.inf), np.full(width, -np.inf)
        self.whole = np.ones(width, bool)
        for _, part in self.slices():
            finite = np.isfinite(part)
            self.filled += finite.sum(0)
            self.has_words |= np.isinf(part).any(0)
            self.least = np.minimum(self.least, part.min(0, where=finite, initial=np.inf))
            self.most = np.maximum(self.most, part.max(0, where=finite, initial=-np.inf))
            self.whole &= (part == np.rint(part)).all(0, where=finite)
        self.plain = (self.filled > 0) & ~self.has_words

    def slices(self, columns: list[int] | slice = slice(None)) -> Iterator[tuple[slice, Array]]:
        step = max(SLICE_VALUES // self.rows.shape[1], 1)
        for start in range(0, len(self.rows), step):
            rows = slice(start, start + step)
            yield rows, np.asarray(self.rows[rows][:, columns], np.float64)


def warn_if_blurred(rows: Array, title: str) -> None:
    numbers = Numbers(rows)
    if len(lost := np.flatnonzero(loses_digits(numbers.least, numbers.most))):
        warn(
            f"{title}: float32 cannot tell the values of entry {lost[0]:,} (from 0) apart; "
            "subtract their mean, or give them a column of their own in `nodes`"
        )


def nearest_free(column: Array, mean: float) -> np.float32:
    """The float32 that is nearest to `mean` among those that the column does not hold."""
    held = np.unique(column[~np.isnan(column)].astype(np.float32))
    beside = np.concatenate([np.nextafter(held, np.float32(way)) for way in (np.inf, -np.inf)])
    free: Array = np.setdiff1d(beside, held)
    return np.float32(free[abs(free.astype(np.float64) - mean).argmin()])


class NumberFeatures:
    """Some columns as float32 features. Each has a record, by which a model undoes all of this.

    A column that lies far from 0, as times do, is moved there before it is narrowed. A gap gets the
    mean, or the nearest float to it that no other cell holds, so that gaps can be told later.
    """

    def __init__(self, numbers: Numbers, columns: list[int]) -> None:
        self._numbers, self._columns = numbers, columns
        least, most, filled = (a[columns] for a in (numbers.least, numbers.most, numbers.filled))
        far, count = np.where(most > -least, most, least), np.maximum(filled, 1)
        are_large = (abs(far) > 2**24) & (most > least) & (most - least < abs(far) / 2)
        moved = (filled > 0) & (are_large | loses_digits(least, most))
        self._offsets = np.where(moved, far, 0)
        means = sum(np.nansum(part, 0) for _, part in self._slices()) / count
        squares = sum(np.nansum((part - means) ** 2, 0) for _, part in self._slices())
        has_gaps, self._fills = filled < len(numbers.rows), np.asarray(means, np.float32)
        clashes = has_gaps & self._are_held(self._fills) if has_gaps.any() else has_gaps
        for i in np.flatnonzero(clashes):
            self._fills[i] = nearest_free(numbers.rows[:, columns[i]] - self._offsets[i], means[i])
        self.records: list[Record] = [
            {"encoding": "number", "mean": float(mean), "std": float(deviation)}
            for mean, deviation in zip(means, np.sqrt(squares / count), strict=True)
        ]
        for key, values, wanted in (
            ("offset", self._offsets, moved),
            ("fill", self._fills, has_gaps),
        ):
            for i in np.flatnonzero(wanted):
                self.records[i][key] = float(values[i])

    def _slices(self) -> Iterator[tuple[slice, Array]]:
        return ((rows, part - self._offsets) for rows, part in self._numbers.slices(self._columns))

    def _are_held(self, values: Array) -> Array:
        held: Array = np.any(
            [(part.astype(np.float32) == values).any(0) for _, part in self._slices()], 0
        )
        return held

    def rows(self, rows: slice) -> Array:
        part = self._numbers.rows[rows][:, self._columns] - self._offsets
        return np.where(np.isnan(part), self._fills, part)
