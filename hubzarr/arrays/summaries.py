"""What is kept of the values of a column: a tally by channel, and a histogram."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hubzarr.arrays.dtypes import Array, DType, Ints
from hubzarr.arrays.histograms import Histogram
from hubzarr.arrays.statistics import Statistics, Tally


@dataclass(frozen=True, eq=False)
class Summary:
    """The steps of the tally run through all the channels, in C order."""

    tally: Tally
    channels: Mapping[str, int] = field(default_factory=dict)  # the length of each dimension
    histogram: Histogram | None = None  # of all channels together; only numbers have one

    @classmethod
    def of(cls, values: Array, axes: Mapping[str, int], labels: bool = False) -> "Summary":
        """``axes`` are those of the channels. With ``labels``, whole numbers are counted too."""
        channels = {dim: values.shape[axis] for dim, axis in axes.items()}
        turned = np.moveaxis(values, [*axes.values()], range(len(axes))).copy() if axes else values
        tally = Tally.of(turned.reshape(math.prod(channels.values()), -1), 0, labels)
        return cls(tally, channels, _histogram(values, tally))

    @classmethod
    def of_entries(cls, data: Array, columns: Array, channels: Mapping[str, int]) -> "Summary":
        """Of the values that a sparse matrix stores. Its columns may be the one channel."""
        tally = Tally.of_groups(data, columns, *channels.values()) if channels else Tally.of(data)
        return cls(tally, channels, _histogram(data, tally)).uncounted()

    def with_zeros(self, size: int) -> "Summary":
        """With the rest of a sparse matrix of ``size`` values."""
        assert self.tally.min is not None
        return self.filled(size // len(self.tally.count), np.zeros(1, self.tally.min.dtype))

    @classmethod
    def total(cls, parts: Iterable["Summary"]) -> "Summary":
        return functools.reduce(cls.merged, parts)

    def merged(self, other: "Summary") -> "Summary":
        ours, theirs = self.histogram, other.histogram
        histogram = ours + theirs if ours and theirs else ours or theirs
        return Summary(self.tally.merged(other.tally), self.channels, histogram)

    def statistics(self, per: str | None = None) -> Statistics:
        """Of the whole column, or along one of the ``channels``."""
        return self.keeping(per).tally.statistics(per)

    def keeping(self, dim: str | None = None) -> "Summary":
        """With all other dimensions merged away."""
        if (channels := {} if dim is None else {dim: self.channels[dim]}) == self.channels:
            return self
        steps = self._steps if dim is None else np.moveaxis(self._steps, self._axis(dim), -1)
        steps = steps.reshape(-1, math.prod(channels.values()))
        tally = self.tally
        while len(steps) > 1:  # in halves, where -1 is a step with no values
            steps = np.concatenate([steps, np.full_like(steps[: len(steps) % 2], -1)])
            first, second = (_taken(tally, half.ravel()) for half in np.split(steps, 2))
            tally = first.merged(second)
            steps = np.arange(steps.size // 2).reshape(-1, steps.shape[1])
        tally = replace(_taken(tally, steps[0]), counts=self.tally.counts)
        return Summary(tally, channels, self.histogram)

    def placed(self, dim: str, places: Ints) -> "Summary":
        """With these steps of a dimension, where -1 is one with no values."""
        padding = [(0, int(each == dim)) for each in self.channels]
        steps = np.pad(self._steps, padding, constant_values=-1).take(places, self._axis(dim))
        tally, channels = _taken(self.tally, steps.ravel()), {**self.channels, dim: len(places)}
        if (places >= 0).sum() < self.channels[dim]:  # they would count the values that are dropped
            return Summary(tally, channels)
        return Summary(replace(tally, counts=self.tally.counts), channels, self.histogram)

    def filled(self, size: int, value: Array) -> "Summary":
        """With this value added until each channel has ``size`` values."""
        lacking = size - self.tally.count - self.tally.missing
        if not (total := sum(lacking.tolist())):
            return self
        one = Summary.of(value.reshape(1), {}, labels=True)
        rest, counts = _taken(one.tally, np.where(lacking > 0, 0, -1)), one.tally.counts
        counts = counts and Counter(dict.fromkeys(counts, total))
        rest = replace(rest, count=rest.count * lacking, missing=rest.missing * lacking)
        histogram = one.histogram and one.histogram.times(total)
        return self.merged(Summary(replace(rest, counts=counts), self.channels, histogram))

    def uncounted(self) -> "Summary":
        return replace(self, tally=replace(self.tally, counts=None))

    def astype(self, dtype: DType) -> "Summary":
        """That of the same numbers or times in a wider dtype."""
        tally = self.tally
        if tally.min is None or tally.max is None or tally.min.dtype == dtype:
            return self
        tally = replace(tally, min=tally.min.astype(dtype), max=tally.max.astype(dtype))
        tally = _taken(tally, np.where(tally.count > 0, np.arange(len(tally.count)), -1))
        counts = None if dtype.kind == "f" else self.tally.counts
        return replace(self, tally=replace(tally, missing=self.tally.missing, counts=counts))

    @property
    def _steps(self) -> Ints:
        return np.arange(len(self.tally.count)).reshape([*self.channels.values()])

    def _axis(self, dim: str) -> int:
        return [*self.channels].index(dim)


def _histogram(values: Array, tally: Tally) -> Histogram | None:
    """``tally`` is that of these values."""
    some = tally.count > 0
    if values.dtype.kind not in "iuf" or tally.min is None or tally.max is None or not some.any():
        return None
    low, high = tally.min[some].min().item(), tally.max[some].max().item()
    if isinstance(values, np.ma.MaskedArray):
        values = values.compressed()
    if not (math.isfinite(low) and math.isfinite(high)):
        if not len(values := values[np.isfinite(values)]):
            return None
        return Histogram.of(values, values.min().item(), values.max().item())
    return Histogram.of(values, low, high, values.size - int(tally.count.sum()))


def _taken(tally: Tally, steps: Ints) -> Tally:
    """The figures of these steps, where -1 is one with no values, and no counts of labels."""
    blank = vars(Tally.of(np.empty(0, object if tally.min is None else tally.min.dtype)))
    figures = ((name, own) for name, own in vars(tally).items() if isinstance(own, np.ndarray))
    taken = {name: np.append(own, blank[name])[steps] for name, own in figures}
    return Tally(**taken, counts=None)
