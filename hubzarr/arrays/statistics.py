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
_GLIMPSE = 4099  # a prime step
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
        # Looking for NaN costs a pass, and most numbers have none: their least value will tell.
        absent = None if kind == "f" and not _seems_gappy(table) else _absent(table)
        figures = _figures(data, absent) if kind in "biufMm" else ()
        if kind == "f" and absent is None and np.isnan(figures[0]).any():
            figures = _figures(data, absent := _absent(table))
        missing = np.zeros(steps, np.int64) if absent is None else _count_true(absent)
        tally = cls(data.shape[1] - missing, missing, *figures)
        if kind not in "OSUb" and not (labels and kind in "iu"):
            return tally
        return replace(tally, counts=_counted(data.ravel() if absent is None else data[~absent]))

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


def _seems_gappy(table: Array) -> bool:
    return np.ma.isMaskedArray(table) or bool(np.isnan(table[:, ::_GLIMPSE]).any())


def _count_true(table: Array) -> Ints:
    if len(table) == 1:  # with an axis it is far slower
        return np.array([np.count_nonzero(table)], np.int64)
    return np.asarray(np.count_nonzero(table, axis=1))


def _figures(data: Array, absent: Array | None) -> tuple[Any, ...]:
    """For each row, the least and the greatest value; of numbers, also the mean and the squares.

    All passes over one tile are made while it is in the CPU's cache. No sum goes through BLAS,
    whose order of additions depends on the machine.
    """
    (steps, size), (low, high) = data.shape, _extremes(data.dtype)
    width = max(min(size, _TILE_VALUES), 1)
    height, lefts = _TILE_VALUES // width, range(0, max(size, 1), width)
    scratch, found = np.empty((min(height, steps), width)), []
    with np.errstate(invalid="ignore", over="ignore"):
        for top, left in itertools.product(range(0, max(steps, 1), height), lefts):
            tile = slice(top, top + height), slice(left, left + width)
            values, gaps = data[tile], None if absent is None else absent[tile]
            least, most = _range(values, gaps, low, high)
            moments = () if data.dtype.kind in "Mm" else _moments(values, gaps, scratch)
            found.append((least, most, *moments))
        columns = zip(*found, strict=True)
        least, most, *rest = (np.concatenate(c).reshape(steps, len(lefts)) for c in columns)
        return least.min(1), most.max(1), *(_pooled(*rest) if rest else ())


def _range(values: Array, gaps: Array | None, low: Any, high: Any) -> tuple[Array, Array]:
    """The least and the greatest value of each row; ``high`` and ``low`` if it has none."""
    if gaps is None:
        return values.min(1, initial=high), values.max(1, initial=low)
    # Filling gaps is slow, and one value of the row will do for both ends.
    first = np.arange(len(values)), gaps.argmin(1)
    np.copyto(filled := values.copy(), values[first][:, None], where=gaps)
    return np.where(gaps[first], high, filled.min(1)), np.where(gaps[first], low, filled.max(1))


def _moments(values: Array, gaps: Array | None, scratch: Array) -> tuple[Array, Array, Array]:
    """The count, the sum and the squares of each row, in float64."""
    steps, size = values.shape
    np.copyto(wide := scratch[:steps, :size], values)

    def total() -> Any:
        if gaps is not None:
            np.copyto(wide, 0, where=gaps)
        return np.add.reduce(wide, 1)

    counts, sums = np.full(steps, size) if gaps is None else size - _count_true(gaps), total()
    wide -= (sums / counts)[:, None]  # a row with no values is all gaps
    np.square(wide, out=wide)
    return counts, sums, total()


def _pooled(counts: Array, sums: Array, squares: Array) -> tuple[Array, Array]:
    """The mean and the squares of each row, from those of its tiles."""
    mean = sums.sum(1) / np.maximum(counts.sum(1), 1)
    shifts = np.where(counts > 0, sums / counts - mean[:, None], 0)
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
