"""Find rows by the values of a column: ranges of time, and gaps in it."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from hubzarr._common.memory import require_memory
from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.arrays import bounds
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.runs import Runs
from hubzarr.arrays.times import Ordinals
from hubzarr.errors import UnknownNameError, UsageError
from hubzarr.indexing.model import Extent
from hubzarr.indexing.schema import Column
from hubzarr.read.table import Part, Table
from hubzarr.read.values import objects
from hubzarr.stores.visit import ONCE

GAP_FACTOR = 1.5


class Coordinate:
    """A column of scalars, always decoded, whatever the dataset hands out."""

    def __init__(self, table: Table, name: str) -> None:
        split, kinds = table.split, table.split.columns.get()
        self.table = table
        self.name = split.coordinate if name == split.row_dim and split.coordinate else name
        scalars = [key for key, kind in kinds.items() if not kind.shape]
        if self.name not in scalars:
            raise UnknownNameError(
                f"{table.label} has no coordinate {name!r} along its rows. It has "
                f"{listed(scalars)}; to go by position, use skip() and take()."
            )
        self.column = Column.of(kinds[self.name])
        recipe = table.reader(table.first, self.name).recipe
        self.calendar = recipe.dates.calendar if recipe.dates else None
        if self.column.dtype.kind == "M":
            self.calendar = "proleptic_gregorian"
        self.is_time = bool(self.calendar) or self.column.dtype.kind == "m"
        self._falls = recipe.descending

    @cached_property
    def descending(self) -> bool:
        table = self.table
        if table.first.entry.rows > 1 or self.name != table.split.coordinate:
            return self._falls
        # One row has no direction, so the stores tell it.
        head = [table.part_at(row).entry.extent for row in range(min(len(table), 2))]
        if len(head) < 2 or not head[0] or not head[1] or head[1][1] >= head[0][0]:
            return False
        extents = [part.entry.extent for part in table.parts() if part.entry.extent]
        return all(later[1] < earlier[0] for earlier, later in itertools.pairwise(extents))

    def read(self, part: Part, rows: Ints) -> Array:
        values = self.table.reader(part, self.name, decoded=True).read(rows, ONCE)
        assert isinstance(values, np.ndarray)
        return values.astype(self.column.dtype, copy=False)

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
            return bounds.number(label, self.column.dtype)
        except (OverflowError, TypeError, ValueError) as error:
            example = (
                "a date such as '2020-01-31T06:00'" if self.calendar else "a value of its type"
            )
            raise UsageError(
                f"Cannot look up {label!r} in {self.name!r} ({error}). Give {example}."
            ) from None


def select(table: Table, rows: Runs, name: str, key: Any) -> Runs:
    """Those of ``rows`` whose value is in a slice (both ends included), in a list, or equal."""
    coordinate = Coordinate(table, name)
    keys = _keys(key)
    if any(isinstance(each, slice) and each.step is not None for each in keys):
        raise UsageError("sel() takes no step. Use window(1, stride=n) to thin out rows.")
    numeric = coordinate.is_time or coordinate.column.dtype.kind in "iuf"
    if not numeric and any(isinstance(each, slice) for each in keys):
        raise UsageError(f"{coordinate.name!r} holds labels, which have no range. Give a list.")
    between = _Between([coordinate.range_of(each) for each in keys]) if numeric else None
    # The index knows each store's extent, but only of the coordinate that orders the rows.
    extents = between if table.trust_extents and coordinate.name == table.split.coordinate else None

    def find(part: Part) -> Runs:
        if extents and extents.includes(part.entry.extent):
            return Runs.of([part.start], [part.stop])
        way_out = "Go by position, with skip() and take()"
        require_memory(8 * part.entry.rows, f"Searching {coordinate.name!r}", way_out)
        values = coordinate.read(part, np.arange(part.entry.rows))
        matches = between.matches(values) if between else _among(coordinate.name, keys, values)
        return Runs.from_ids(np.flatnonzero(matches) + part.start)

    parts = table.parts(rows, extents.may_match) if extents else table.parts(rows)
    if not parts and len(table):  # the last store may have grown into the range
        table.require_current(table.part_at(len(table) - 1))
    return rows.intersect(Runs.concatenate(gather(find, parts, 32)))


def mask_of(table: Table, name: str, key: Any, count: int, noun: str) -> Array | None:
    """``key`` as one truth value for each of ``count`` items; None if it names values."""
    dtype = Coordinate(table, name).column.dtype
    if not isinstance(key, list | tuple) and not hasattr(key, "__array__"):
        return None
    if np.ma.isMaskedArray(key) and key.dtype.kind == "b":
        key = key.filled(False)
    is_list = isinstance(key, list | tuple)
    items = objects(key) if is_list else np.asarray(key)
    truths = items.dtype.kind == "b" or (
        items.dtype.hasobject
        and items.size
        and all(isinstance(i, bool | np.bool_) for i in items.flat)
    )
    if not truths or not items.ndim:
        return None
    if items.shape == (count,):
        return items.astype(bool)
    if dtype.kind in "bO" and items.size <= 2:
        return None  # the column may hold these as its values
    raise UsageError(
        f"The mask for {name!r} has the shape {items.shape}, but the dataset has {count} {noun}s. "
        f"Give one True or False for each {noun}."
    )


def _keys(key: Any) -> list[Any]:
    if np.ma.isMaskedArray(key):
        return list(key.compressed())
    if hasattr(key, "__array__"):  # also a pandas index or an xarray coordinate
        return list(np.ravel(np.asarray(key)))
    return list(key) if isinstance(key, Iterable) and not isinstance(key, str | bytes) else [key]


class _Between:
    """A test for values in any of some ranges, both ends included."""

    def __init__(self, ranges: Iterable[tuple[float, float]]) -> None:
        ordered = sorted((low, high) for low, high in ranges if low <= high)
        self._lows = [low for low, _ in ordered]
        self._reaches = list(itertools.accumulate((high for _, high in ordered), max))

    def _spans(self, start: float, stop: float) -> bool:
        """Whether a range begins by ``start`` and goes on to ``stop``."""
        begun = bisect.bisect_right(self._lows, start)
        return begun > 0 and stop <= self._reaches[begun - 1]

    def may_match(self, extent: Extent | None) -> bool:
        return not extent or self._spans(extent[1], extent[0])

    def includes(self, extent: Extent | None) -> bool:
        return extent is not None and self._spans(*extent)

    def matches(self, values: Array) -> Array:
        if (ordinals := Ordinals.of(values)) is None or ordinals.missing.all():
            return np.zeros(len(values), bool)
        # Python compares integers of any size with floats exactly, and NumPy does not.
        points, tick = np.unique(ordinals.numbers[~ordinals.missing]), ordinals.tick or 1

        def exact(at: int) -> Any:
            return points[at].item() * tick

        places = range(len(points))
        first = bisect.bisect_left(self._reaches, exact(0))
        last = bisect.bisect_right(self._lows, exact(-1))
        inside, start = np.zeros(len(points), bool), 0
        for low, high in zip(self._lows[first:last], self._reaches[first:last], strict=True):
            start = bisect.bisect_left(places, low, start, key=exact)
            stop = bisect.bisect_right(places, high, start, key=exact)
            inside[start:stop], start = True, stop
        return np.isin(ordinals.numbers, points[inside]) & ~ordinals.missing


def _among(name: str, keys: list[Any], values: Array) -> Array:
    """Text and bytes stand for each other, since files hold names as either."""
    items = values.tolist()
    try:
        labels = set(keys)
    except TypeError:
        raise UsageError(f"Cannot look up {keys!r} in {name!r}. Give a flat list.") from None
    texts = {label for label in labels if isinstance(label, str | bytes)}
    others = labels - texts - {None}
    if values.dtype.kind in "SU" and others:
        raise UsageError(f"{name!r} holds text, and {others.pop()!r} is none. Put it in quotes.")
    if values.dtype.kind == "b" and texts:
        raise UsageError(f"{name!r} holds truth values, not {texts.pop()!r}. Give True or False.")
    labels |= {
        text.encode(errors="surrogatepass")
        if isinstance(text, str)
        else text.decode(errors="surrogateescape")
        for text in texts
    }
    return np.array([item in labels for item in items], bool)


def gaps(table: Table, rows: Runs, max_gap: Any) -> Ints:
    """Those of ``rows`` that do not follow on from the row before in time."""
    none = np.empty(0, np.int64)
    if (clock := _clock(table, max_gap)) is None or len(rows) < 2:
        return none
    way_out = "Pass max_gap=math.inf, or take() fewer rows first"
    require_memory(8 * len(rows), f"Finding the gaps in {clock.name!r}", way_out)
    ids = rows.ids()
    pieces = gather(lambda p: clock.read(p[0], np.asarray(p[1])), list(table.divide(ids)), 32)
    if (ordinals := Ordinals.of(np.concatenate(pieces))) is None:
        return none
    points = ordinals.numbers
    steps = np.diff(points.astype(np.float64 if points.dtype.kind == "f" else np.int64))
    known = ~ordinals.missing[1:] & ~ordinals.missing[:-1] & (np.diff(ids) == 1)
    moving = steps[known & (steps != 0)]
    forward: Array = -steps if np.sign(moving).sum() < 0 else steps
    if max_gap is None:
        # The lower median, so that of the days 1, 2 and 4 the last is seen to follow a gap.
        largest = GAP_FACTOR * np.quantile(abs(moving), 0.5, method="lower") if len(moving) else 0
    else:
        largest = _gap_size(max_gap, clock) / (ordinals.tick or 1)
    # Rows may share a time. If only the ends of stores do, though, those stores overlap.
    seams = np.cumsum([len(piece) for piece in pieces[:-1]], dtype=np.int64) - 1
    repeats = known & (steps == 0)
    overlaps = repeats & (not np.delete(repeats, seams).any())
    return ids[1 + np.flatnonzero(~known | (forward > largest) | (forward < 0) | overlaps)]


def _clock(table: Table, max_gap: Any) -> Coordinate | None:
    """The coordinate in which to look for gaps, if there is one."""
    if isinstance(max_gap, float) and math.isinf(max_gap):
        return None
    if table.split.coordinate is None:
        if max_gap is None:
            return None
        raise UsageError(
            f"{table.label} has no coordinate along its rows, so max_gap has no meaning."
        )
    coordinate = Coordinate(table, table.split.coordinate)
    is_clock = coordinate.is_time or "time" in coordinate.name.lower()
    return coordinate if is_clock or max_gap is not None else None


def _gap_size(max_gap: Any, coordinate: Coordinate) -> float:
    convert: Callable[[Any], float] = bounds.nanoseconds if coordinate.is_time else float
    try:
        return convert(max_gap)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"max_gap={max_gap!r} does not suit {coordinate.name!r}: {error}."
        ) from None
