"""Figures of some values, which merge into those of all the values together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hubzarr.arrays.dtypes import Array

MOST_LABELS = 100_000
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
        data, absent, kind = np.ma.getdata(table), _absent(table), values.dtype.kind
        missing = np.zeros(steps, np.int64) if absent is None else np.count_nonzero(absent, axis=1)
        tally = cls(data.shape[1] - missing, missing)
        if kind in "OSUb" or (labels and kind in "iu"):
            present = data.ravel() if absent is None else data[~absent]
            tally = replace(tally, counts=_counted(present))
        if kind not in "biufMm":
            return tally
        low, high = _extremes(values.dtype)
        lows, highs = (data if absent is None else np.where(absent, e, data) for e in (high, low))
        tally = replace(tally, min=lows.min(1, initial=high), max=highs.max(1, initial=low))
        if kind in "Mm":
            return tally

        def total(terms: Array) -> Any:
            if absent is not None:
                np.putmask(terms, absent, 0)
            return terms.sum(axis=1)

        with np.errstate(invalid="ignore", over="ignore"):
            wide = data.astype(np.float64)
            mean = total(wide) / np.maximum(tally.count, 1)
            wide -= mean[:, None]
            return replace(tally, mean=mean, squares=total(np.square(wide, out=wide)))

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
