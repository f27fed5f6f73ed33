"""Figures of some values, which merge into those of all the values together."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hubzarr.arrays.dtypes import Array, Ints

MOST_LABELS = 100_000
_TILE_VALUES = 2**17  # as float64 they stay in the CPU's cache from one pass to the next
_LONG_ROW = 1024
_MOST_CHARACTERS = 10**6  # of all labels together: longer texts are data, not labels


@dataclass(frozen=True, eq=False)
class Statistics:
    """The figures of one column. Missing values (NaN, NaT, None or masked) count only as such.

    Each figure is a scalar, or with ``per`` a vector along that dimension. One that the values
    cannot have is None, such as the mean of text; where there is no value, it is NaN.
    """

    count: Any
    missing: Any
    min: Any = None
    max: Any = None
    mean: Any = None
    std: Any = None  # of the population
    counts: dict[Any, int] | None = None  # of each label, in the whole column
    per: str | None = None
    labels: Array | None = None  # what each step of ``per`` is called, or else its stored position


@dataclass(frozen=True, eq=False)
class Tally:
    """Statistics in the form that merges without loss. Figures have one entry for each step."""

    count: Array
    missing: Array
    min: Array | None = None  # means nothing where the count is 0, as the others do not
    max: Array | None = None
    mean: Array | None = None
    squares: Array | None = None  # the sum of the squared distances from the mean
    counts: Counter[Any] | None = None

    @classmethod
    def of(cls, values: Array, axis: int | None = None, labels: bool = False) -> "Tally":
        """Keep ``axis``, and reduce the others. With ``labels``, count whole numbers too."""
        steps = 1 if axis is None else values.shape[axis]
        table = values if axis is None else np.moveaxis(values, axis, 0)
        table = table.reshape(steps, values.size // max(steps, 1))
        data, kind = np.ma.getdata(table), values.dtype.kind
        least, most, absent = _bounds(table) if kind in "biufMm" else (None, None, _absent(table))
        missing = np.zeros(steps, np.int64) if absent is None else _count_true(absent)
        count, mean, squares, counts = data.shape[1] - missing, None, None, None
        if kind in "biuf":
            mean, squares = _moments(data, absent)
        if kind in "OSUb" or (labels and kind in "iu"):
            counts = _counted(data.ravel() if absent is None else data[~absent])
        return cls(count, missing, least, most, mean, squares, counts)

    @classmethod
    def of_groups(cls, data: Array, groups: Array, steps: int) -> "Tally":
        """Values with the step that each belongs to."""
        missing = np.zeros(steps, np.int64)
        if (absent := data != data).any():
            missing = np.bincount(groups[absent], minlength=steps)
            data, groups = data[~absent], groups[~absent]
        count, (low, high) = np.bincount(groups, minlength=steps), _extremes(data.dtype)
        np.minimum.at(least := np.full(steps, high), groups, data)
        np.maximum.at(most := np.full(steps, low), groups, data)
        with np.errstate(invalid="ignore", over="ignore"):
            mean = np.bincount(groups, data, steps) / np.maximum(count, 1)
            squares = np.bincount(groups, (data - mean[groups]) ** 2, steps).astype(np.float64)
        return cls(count, missing, least, most, mean, squares)

    def merged(self, other: "Tally") -> "Tally":
        """The formulas are Chan's, which stay accurate however far the mean lies from zero."""
        tally = Tally(self.count + other.count, self.missing + other.missing)
        if self.counts is not None and other.counts is not None:
            counts = Counter(self.counts)
            counts.update(other.counts)
            tally = replace(tally, counts=_unless_many(counts))
        if self.min is not None and other.min is not None:
            assert self.max is not None
            assert other.max is not None
            least, most = np.minimum(self.min, other.min), np.maximum(self.max, other.max)
            tally = replace(tally, min=least, max=most)
        if self.mean is None or other.mean is None or self.squares is None or other.squares is None:
            return tally
        with np.errstate(invalid="ignore", over="ignore"):
            shift, share = other.mean - self.mean, other.count / np.maximum(tally.count, 1)
            squares = self.squares + other.squares + shift**2 * self.count * share
            finite = self.mean + shift * share
            mean = np.where(np.isfinite(shift), finite, self.mean + other.mean)
        return replace(tally, mean=mean, squares=squares)

    def statistics(self, per: str | None = None) -> Statistics:
        empty = self.count == 0

        def figure(values: Array | None) -> Any:
            if (
                values is not None
                and empty.any()
                and values is not self.count
                and values is not self.missing
            ):
                blank = np.array("NaT", values.dtype) if values.dtype.kind in "Mm" else np.nan
                values = np.where(empty, blank, values)
            return values if values is None or per is not None else values[0]

        std = None if self.squares is None else np.sqrt(self.squares / np.maximum(self.count, 1))
        figures = map(figure, (self.count, self.missing, self.min, self.max, self.mean, std))
        count, missing, least, most, mean, std = figures
        if per is None:
            count, missing = int(count), int(missing)
        counts = None if self.counts is None else dict(self.counts.most_common())
        return Statistics(count, missing, least, most, mean, std, counts, per)


@dataclass(frozen=True, eq=False)
class Scale:
    """What to subtract and then divide by: scalars, or vectors along one dimension."""

    mean: Array
    std: Array
    dim: str | None

    def at(self, steps: Any) -> "Scale":
        """For some steps of its dimension; None stands for all."""
        if steps is None or self.dim is None:
            return self
        mean = np.asarray(self.mean[steps])
        return Scale(mean, np.asarray(self.std[steps]), self.dim if mean.ndim else None)

    def score(self, values: Array, dims: Sequence[str]) -> Array:
        """Standard scores as float32. ``dims`` are those of the last axes."""
        shape = (-1, *[1] * [*reversed(dims)].index(self.dim)) if self.dim else ()
        # The difference is taken in float64, which a large mean needs, but is never held as such.
        scores, mean = np.empty(values.shape, np.float32), self.mean.reshape(shape)
        np.subtract(np.ma.getdata(values), mean, out=scores, dtype=np.float64, casting="same_kind")
        scores /= self.std.reshape(shape).astype(np.float32)
        if np.ma.isMaskedArray(values):
            return np.ma.MaskedArray(scores, np.ma.getmaskarray(values))
        return scores


def _bounds(table: Array) -> tuple[Array, Array, Array | None]:
    """The least and the greatest value of each row, and which values are missing."""
    data, (low, high) = np.ma.getdata(table), _extremes(table.dtype)
    least = data.min(1, initial=high)  # which is NaN or NaT if any value is
    if not (np.ma.is_masked(table) or (least != least).any()):
        return least, data.max(1, initial=low), None
    absent = _absent(table)
    assert absent is not None
    return np.where(absent, high, data).min(1), np.where(absent, low, data).max(1), absent


def _count_true(table: Array) -> Ints:
    if table.shape[1] < _LONG_ROW:
        return np.asarray(np.count_nonzero(table, axis=1))
    return np.array([*map(np.count_nonzero, table)], np.int64)  # with an axis it is far slower


def _moments(data: Array, absent: Array | None) -> tuple[Array, Array]:
    """The mean of each row, and the sum of the squared distances from it.

    They are taken a tile at a time, in float64, and by no routine whose order of additions
    depends on the machine, as that of BLAS does.
    """
    steps, size = data.shape
    width = min(size, _TILE_VALUES) or 1
    height, starts = _TILE_VALUES // width, range(0, size, width)
    counts = np.tile(np.diff([*starts, size]).astype(np.float64), (steps, 1))
    if absent is not None:
        for at, left in enumerate(starts):
            counts[:, at] -= _count_true(absent[:, left : left + width])
    (sums, squares), divisors = np.zeros((2, *counts.shape)), np.maximum(counts, 1)
    scratch = np.empty((min(height, steps), width))
    with np.errstate(invalid="ignore", over="ignore"):
        for top, (at, left) in itertools.product(range(0, steps, height), enumerate(starts)):
            tile = (rows := slice(top, top + height)), slice(left, left + width)
            values = data[tile]
            np.copyto(wide := scratch[: len(values), : values.shape[1]], values)
            if absent is not None:
                np.putmask(wide, absent[tile], 0)
            wide -= (np.add.reduce(wide, 1, out=sums[rows, at]) / divisors[rows, at])[:, None]
            if absent is not None:
                np.putmask(wide, absent[tile], 0)
            np.add.reduce(np.square(wide, out=wide), 1, out=squares[rows, at])
        mean = sums.sum(1) / np.maximum(counts.sum(1), 1)
        shifts = np.where(counts > 0, sums / divisors - mean[:, None], 0)
        return mean, (squares + counts * shifts**2).sum(1)


def _absent(values: Array) -> Array | None:
    """Which values are missing, if any is."""
    data, absent = np.ma.getdata(values), np.ma.getmask(values)
    if data.dtype.kind in "fMmO":
        absent = data != data if absent is np.ma.nomask else absent | (data != data)
    if data.dtype.kind == "O":
        absent = absent | np.equal(data, np.array(None))
    return np.asarray(absent) if absent.any() else None


def _extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "Mm":
        low, high = np.array([-(2**63) + 1, 2**63 - 1]).view(dtype.newbyteorder("="))
        return low, high
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)
    return (np.False_, np.True_) if dtype.kind == "b" else (dtype.type(-np.inf), dtype.type(np.inf))


def _counted(values: Array) -> Counter[Any] | None:
    if values.dtype.kind in "OSU":
        are_dates = len(values) and hasattr(values[0], "calendar")
        return None if are_dates else _unless_many(Counter(values.tolist()))
    found, counts = np.unique(values, return_counts=True)
    if len(found) > MOST_LABELS:
        return None
    return Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))


def _unless_many(counts: Counter[Any]) -> Counter[Any] | None:
    texts = (len(label) for label in counts if isinstance(label, str | bytes))
    return counts if len(counts) <= MOST_LABELS and sum(texts) <= _MOST_CHARACTERS else None
