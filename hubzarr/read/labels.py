"""Match the keys of ``sel``, as users write them, with the values of a coordinate."""

import bisect
import itertools
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubzarr._common.text import listed
from hubzarr.arrays import bounds
from hubzarr.arrays.dates import NUMPY_CALENDAR
from hubzarr.arrays.dtypes import Array, DType, Ints
from hubzarr.arrays.statistics import Tally
from hubzarr.arrays.times import Ordinals
from hubzarr.errors import UsageError, warn
from hubzarr.indexing.model import Extent
from hubzarr.read.values import objects


@dataclass(frozen=True)
class Labels:
    """The kind of values that a coordinate has."""

    name: str
    dtype: DType
    calendar: str | None
    descending: bool

    @classmethod
    def of(cls, name: str, values: Array) -> "Labels":
        calendar = getattr(values[0], "calendar", None) if len(values) else None
        calendar = NUMPY_CALENDAR if values.dtype.kind == "M" else calendar
        ordinals = Ordinals.of(values) if len(values) > 1 else None
        falls = ordinals is not None and bool((ordinals.numbers[1:] < ordinals.numbers[:-1]).all())
        return cls(name, values.dtype, calendar, falls)

    @property
    def is_time(self) -> bool:
        return bool(self.calendar) or self.dtype.kind == "m"

    def range_of(self, key: Any) -> tuple[float, float]:
        """The least and the greatest value that a label or a slice stands for."""
        start, stop = (key.start, key.stop) if isinstance(key, slice) else (key, key)
        # As in xarray, a slice runs the way that the coordinate does.
        if isinstance(key, slice) and self.descending:
            start, stop = stop, start
        return self._bound(start, upper=False), self._bound(stop, upper=True)

    def _bound(self, label: Any, upper: bool) -> float:
        """A label as a number; for times, as nanoseconds."""
        if label is None:
            return math.inf if upper else -math.inf
        try:
            if hasattr(label, "__array__"):  # such as a scalar of xarray's
                label = np.asarray(label).reshape(())[()]
            if self.calendar:
                return bounds.instant(label, self.calendar, upper)
            if self.is_time:
                return bounds.nanoseconds(label)
            return bounds.number(label, self.dtype)
        except (OverflowError, TypeError, ValueError) as error:
            example = (
                "a date such as '2020-01-31T06:00'" if self.calendar else "a value of its type"
            )
            raise UsageError(
                f"Cannot look up {label!r} in {self.name!r} ({error}). Give {example}."
            ) from None


def truths(key: Any) -> Array | None:
    """``key`` as an array of truth values; None if it is anything else."""
    if not isinstance(key, list | tuple) and not hasattr(key, "__array__"):
        return None
    if np.ma.isMaskedArray(key) and key.dtype.kind == "b":
        key = key.filled(False)
    is_list = isinstance(key, list | tuple)
    items = objects(key) if is_list else np.asarray(key)
    are_truths = items.dtype.kind == "b" or (
        items.dtype.hasobject
        and items.size
        and all(isinstance(i, bool | np.bool_) for i in items.flat)
    )
    return items.astype(bool) if are_truths and items.ndim else None


def is_scalar(key: Any) -> bool:
    if hasattr(key, "__array__"):
        return not np.ndim(key)
    return isinstance(key, str | bytes) or not isinstance(key, Iterable | slice)


def _keys(key: Any) -> list[Any]:
    if np.ma.isMaskedArray(key):
        return list(key.compressed())
    if hasattr(key, "__array__"):  # also a pandas index or an xarray coordinate
        return list(np.ravel(np.asarray(key)))
    return list(key) if isinstance(key, Iterable) and not isinstance(key, str | bytes) else [key]


class Search:
    """The keys of one coordinate. It notes which of them it has found."""

    def __init__(self, labels: Labels, key: Any) -> None:
        self.labels, self.keys = labels, _keys(key)
        self._found = np.zeros(len(self.keys), bool)
        self._ranges: list[tuple[float, float]] = []
        self.between: _Between | None = None
        if labels.is_time or labels.dtype.kind in "iuf":
            self._ranges = [labels.range_of(each) for each in self.keys]
            self.between = _Between(self._ranges)
        elif any(isinstance(each, slice) for each in self.keys):
            raise UsageError(f"{labels.name!r} holds labels, which have no range. Give a list.")
        else:
            self._numbers = _spellings(labels, self.keys)

    def along_rows(self, dim: str) -> "Search":
        if any(isinstance(each, slice) and each.step is not None for each in self.keys):
            raise UsageError(
                f"sel() takes no step along the rows. Leave it out, and then call "
                f"isel({dim}=slice(None, None, n))."
            )
        return self

    def matches(self, values: Array) -> Array:
        """Whether each value is in a slice (both ends included), or equal to a key."""
        if self.between:
            matches, met = self.between.matches(values)
            self._found[met] = True
            return matches
        items, numbers = values.tolist(), self._numbers
        self._found[[k for item in numbers.keys() & items for k in numbers[item]]] = True
        return np.array([item in numbers for item in items], bool)

    def may_match(self, tally: Tally) -> bool:
        """Whether any of the values that these are the figures of might match."""
        if not self.between:
            labels = [*(tally.counts or ()), *[None] * int(tally.missing.any())]
            return tally.counts is None or not self._numbers.keys().isdisjoint(labels)
        if tally.counts is not None:
            return any(self.between.may_match((number, number)) for number in tally.counts)
        if tally.min is None or tally.max is None:
            return True
        ends = Ordinals.of(np.append(tally.min, tally.max))
        return bool(tally.count.any()) and self.between.may_match(ends.extent() if ends else None)

    def note_whole(self, extent: Extent) -> None:
        """A key stands for all of a store, which was not read."""
        assert self.between
        self._found[self.between.meeting(*extent)] = True

    def positions(self, values: Array) -> Ints:
        """Where the keys lie, in their own order, as in xarray."""
        hits = np.flatnonzero(self.matches(values))
        found: list[list[int]] = [[] for _ in self.keys]
        if not self.between:
            for at, item in zip(hits.tolist(), values[hits].tolist(), strict=True):
                for number in self._numbers[item]:
                    found[number].append(at)
        elif len(hits) and (ordinals := Ordinals.of(values[hits])):
            order = np.argsort(ordinals.numbers, kind="stable")
            exact = [number * (ordinals.tick or 1) for number in ordinals.numbers[order].tolist()]
            for number, (key, (low, high)) in enumerate(zip(self.keys, self._ranges, strict=True)):
                inside = order[bisect.bisect_left(exact, low) : bisect.bisect_right(exact, high)]
                found[number] = np.sort(hits[inside])[:: getattr(key, "step", None)].tolist()
        return np.array([*itertools.chain(*found)], np.int64)

    @property
    def absent(self) -> list[Any]:
        return [self.keys[at] for at in np.flatnonzero(~self._found).tolist()]

    def warn_of_absent(self, where: str, hint: str = "") -> bool:
        if not (absent := self.absent):
            return False
        for key, (low, high) in zip(self.keys, self._ranges, strict=False):
            if low > high and isinstance(key, slice):
                way = "descends" if self.labels.descending else "ascends"
                hint = f" It {way}, so write slice({key.stop!r}, {key.start!r})."
        shown = (str(key) if isinstance(key, np.datetime64 | np.str_) else key for key in absent)
        plain = [key.item() if isinstance(key, np.number) else key for key in shown]
        warn(f"sel() finds no {listed(plain, 5)} in {self.labels.name!r} {where}.{hint}")
        return True


class _Between:
    """A test for values in any of some ranges, both ends included."""

    def __init__(self, ranges: Iterable[tuple[float, float]]) -> None:
        self._ranges = sorted((*ends, at) for at, ends in enumerate(ranges) if ends[0] <= ends[1])
        self._lows = [low for low, _, _ in self._ranges]
        self._reaches = list(itertools.accumulate((high for _, high, _ in self._ranges), max))

    def _spans(self, start: float, stop: float) -> bool:
        """Whether a range begins by ``start`` and goes on to ``stop``."""
        begun = bisect.bisect_right(self._lows, start)
        return begun > 0 and stop <= self._reaches[begun - 1]

    def may_match(self, extent: Extent | None) -> bool:
        return not extent or self._spans(extent[1], extent[0])

    def includes(self, extent: Extent | None) -> bool:
        return extent is not None and self._spans(*extent)

    def _near(self, start: float, stop: float) -> list[tuple[float, float, int]]:
        first, last = (
            bisect.bisect_left(self._reaches, start),
            bisect.bisect_right(self._lows, stop),
        )
        return self._ranges[first:last]

    def meeting(self, start: float, stop: float) -> list[int]:
        return [number for _, high, number in self._near(start, stop) if high >= start]

    def matches(self, values: Array) -> tuple[Array, list[int]]:
        """Which values lie in a range, and the numbers of the ranges that hold any."""
        if (ordinals := Ordinals.of(values)) is None or ordinals.missing.all():
            return np.zeros(len(values), bool), []
        # Python compares integers of any size with floats exactly, and NumPy does not.
        known, tick = np.flatnonzero(~ordinals.missing), ordinals.tick or 1
        known = known[np.argsort(ordinals.numbers[known], kind="stable")]
        points = ordinals.numbers[known]

        def exact(at: int) -> Any:
            return points[at].item() * tick

        places, inside, start, met = range(len(points)), np.zeros(len(values), bool), 0, []
        for low, high, number in self._near(exact(0), exact(-1)):
            start = bisect.bisect_left(places, low, start, key=exact)
            if (stop := bisect.bisect_right(places, high, start, key=exact)) > start:
                inside[known[start:stop]] = True
                met.append(number)
        return inside, met


def _spellings(labels: Labels, keys: list[Any]) -> dict[Any, list[int]]:
    """The numbers of the keys by label. Files hold names as text or as bytes, so both count."""
    name, kind = labels.name, labels.dtype.kind
    numbers: dict[Any, list[int]] = {}
    for number, key in enumerate(keys):
        is_text = isinstance(key, str | bytes)
        if not isinstance(key, Hashable):
            raise UsageError(f"Cannot look up {keys!r} in {name!r}. Give a flat list.")
        if kind in "SU" and not is_text and key is not None:
            raise UsageError(f"{name!r} holds text, and {key!r} is none. Put it in quotes.")
        if kind == "b" and is_text:
            raise UsageError(f"{name!r} holds truth values, not {key!r}. Give True or False.")
        numbers.setdefault(key, []).append(number)
        if isinstance(key, str):
            numbers.setdefault(key.encode(errors="surrogatepass"), []).append(number)
        elif isinstance(key, bytes):
            numbers.setdefault(key.decode(errors="surrogateescape"), []).append(number)
    return numbers
