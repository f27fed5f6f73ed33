"""Histograms that add up exactly, in any order, with no range known beforehand.

They are only ever drawn, and counting costs more than all other statistics together. So of many
values, a sample is counted.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import scattered

BINS = 32
EXACT_VALUES = 2**18  # up to so many are all counted
_SAMPLE_VALUES = 2**15
_DIGITS, _FINEST = 53, -1074  # of a float64


@dataclass(frozen=True)
class Histogram:
    """Counts of finite values. Bins are the narrowest power of two of which ``BINS`` hold all."""

    exponent: int  # of their width
    first: int  # the lower edge, in widths
    counts: tuple[int, ...]

    @classmethod
    def of(cls, values: Array, low: float, high: float, missing: int = 0) -> "Histogram":
        """Of values from ``low`` to ``high``, which are finite, and so many NaN."""
        exponent = 0 if values.dtype.kind != "f" else _finest(low, high)
        while (size := _bin(high, exponent) - (first := _bin(low, exponent)) + 1) > BINS:
            exponent += max(size.bit_length() - BINS.bit_length() - 1, 1)
        total, values = values.size - missing, values.reshape(-1)
        if total > EXACT_VALUES:
            values = values.take((scattered(_SAMPLE_VALUES) * values.size).astype(np.intp))
        if missing:
            values = values[values == values]
        counts = np.bincount(_bins(values, exponent, first), minlength=size)
        counts[size - 1] += counts[size:].sum()  # a tiny negative value may scale to zero
        return cls(exponent, first, tuple(_scaled(counts[:size], total).tolist()))

    @property
    def edges(self) -> list[float]:
        """One more than there are bins. A bin holds its lower edge, and not its upper one."""
        steps = np.array(range(self.first, self.first + len(self.counts) + 1), np.float64)
        with np.errstate(over="ignore"):
            return [*np.ldexp(steps, self.exponent).tolist()]

    def times(self, repeats: int) -> "Histogram":
        return Histogram(self.exponent, self.first, tuple(n * repeats for n in self.counts))

    def _bins_at(self, exponent: int) -> list[int]:
        shift = exponent - self.exponent
        return [(self.first + at) >> shift for at in range(len(self.counts))]

    def __add__(self, other: "Histogram") -> "Histogram":
        for exponent in itertools.count(max(self.exponent, other.exponent)):
            bins = self._bins_at(exponent) + other._bins_at(exponent)
            if max(bins) - (first := min(bins)) < BINS:
                break
        counts = [0] * (max(bins) - first + 1)
        for at, count in zip(bins, self.counts + other.counts, strict=True):
            counts[at - first] += count
        return Histogram(exponent, first, tuple(counts))


def _finest(low: float, high: float) -> int:
    largest = max(abs(low), abs(high))
    return max(math.frexp(largest)[1] - _DIGITS, _FINEST) if largest else _FINEST


def _bin(value: float, exponent: int) -> int:
    above, below = value.as_integer_ratio()
    return (above << max(-exponent, 0)) // (below << max(exponent, 0))


def _bins(values: Array, exponent: int, first: int) -> Array:
    """The bin of each value, from the first, as a byte."""
    if values.dtype.kind != "f":
        wrapped: Array = (values >> exponent).astype(np.uint8) - np.uint8(first % 256)
        return wrapped
    if values.dtype.itemsize >= 4 and abs(exponent) < 100:
        scaled = values * values.dtype.type(2.0**-exponent)
    else:
        scaled = np.ldexp(values.astype(np.float64), -exponent)
    np.floor(scaled, out=scaled)
    scaled -= first
    return np.asarray(scaled.astype(np.uint8))


def _scaled(counts: Ints, total: int) -> Ints:
    """The counts of a sample as those of ``total`` values, which are known to reach both ends."""
    if counts.sum() == total:
        return counts
    scaled: Ints = np.diff(counts.cumsum() * (total - 2) // max(counts.sum(), 1), prepend=0)
    np.add.at(scaled, [0, -1], 1)
    return scaled
