"""Histograms that add up exactly, in any order, with no range known beforehand."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.statistics import TILE_VALUES

BINS = 32
_DIGITS, _FINEST = 53, -1074  # of a float64
_PAIRS_FROM = 2**14


@dataclass(frozen=True)
class Histogram:
    """Counts of finite values. Bins are the narrowest power of two of which ``BINS`` hold all."""

    exponent: int  # of their width
    first: int  # the lower edge, in widths
    counts: tuple[int, ...]

    @classmethod
    def of(cls, values: Array, low: float, high: float, nans: int = 0) -> "Histogram | None":
        """``low`` and ``high`` are the least and the greatest value, and so many are NaN."""
        if not (math.isfinite(low) and math.isfinite(high)):
            if not len(values := values[np.isfinite(values)]):
                return None
            low, high, nans = values.min().item(), values.max().item(), 0
        exponent = 0 if values.dtype.kind != "f" else _finest(low, high)
        while (size := _bin(high, exponent) - (first := _bin(low, exponent)) + 1) > BINS:
            exponent += max(size.bit_length() - BINS.bit_length() - 1, 1)
        with np.errstate(invalid="ignore"):
            counts = _count(_bins(values.reshape(-1), exponent, first, nans > 0))
        counts[0] -= nans
        counts[size - 1] += counts[size:].sum()  # a tiny negative value may scale to zero
        return cls(exponent, first, tuple(counts[:size].tolist()))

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


def _bins(values: Array, exponent: int, first: int, has_nans: bool) -> Array:
    """The bin of each value, from the first, as a byte. NaN goes into the first."""
    bins = np.empty(len(values), np.uint8)
    if values.dtype.kind != "f":
        np.right_shift(values, exponent, out=bins, casting="unsafe")
        bins -= np.uint8(first % 256)
        return bins
    is_exact = values.dtype.itemsize >= 4 and abs(exponent) < 100  # to scale by multiplying
    scratch = np.empty(min(len(values), TILE_VALUES), values.dtype.type if is_exact else np.float64)
    for start in range(0, len(values), TILE_VALUES):
        scaled = scratch[: len(tile := values[start : start + TILE_VALUES])]
        if is_exact:
            np.multiply(tile, 2.0**-exponent, out=scaled)
        else:
            np.ldexp(tile.astype(np.float64), -exponent, out=scaled)
        np.floor(scaled, out=scaled)
        if has_nans:
            np.fmax(scaled, first, out=scaled)
        np.subtract(scaled, first, out=bins[start : start + len(tile)], casting="unsafe")
    return bins


def _count(bins: Array) -> Ints:
    """Counting is the slowest step, so it takes two bytes at a time."""
    if len(bins) < _PAIRS_FROM:
        return np.bincount(bins, minlength=BINS + 1)
    even = len(bins) // 2 * 2
    pairs, table = bins[:even].view(np.uint16), np.zeros((BINS + 1, 256), np.int64)
    for start in range(0, len(pairs), TILE_VALUES):
        tile = pairs[start : start + TILE_VALUES]
        table += np.bincount(tile, minlength=table.size).reshape(table.shape)
    table = table[:, : BINS + 1]
    counts: Ints = table.sum(0) + table.sum(1) + np.bincount(bins[even:], minlength=BINS + 1)
    return counts
