"""Find rows by the values of a column: ranges of time, and gaps in it."""

import datetime
import math
import numbers
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.arrays import times
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.runs import Runs
from hubzarr.arrays.times import Date, Ordinals
from hubzarr.errors import UnknownNameError, UsageError
from hubzarr.indexing.model import Extent
from hubzarr.indexing.schema import Column
from hubzarr.read.table import Part, Table
from hubzarr.stores.visit import ONCE

GAP_FACTOR = 1.5
_DURATION = re.compile(r"\s*(\d+(?:\.\d*)?)\s*([a-zA-Z]+)\s*")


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
        self.descending = recipe.descending

    def read(self, part: Part, rows: Ints) -> Array:
        recipe = part.entry.schema.columns.get(self.name)
        values = self.table.reader_for(part, recipe, self.column, decode=True).read(rows, ONCE)
        assert isinstance(values, np.ndarray)
        return values.astype(self.column.dtype, copy=False)

    def range_of(self, key: Any) -> tuple[float, float]:
        """The least and the greatest value that a label or a slice stands for."""
        start, stop = (key.start, key.stop) if isinstance(key, slice) else (key, key)
        if self.descending:  # as in xarray, a slice runs the way that the coordinate does
            start, stop = stop, start
        return self._bound(start, upper=False), self._bound(stop, upper=True)

    def _bound(self, label: Any, upper: bool) -> float:
        """A label as a number; for times, as nanoseconds."""
        if label is None:
            return math.inf if upper else -math.inf
        try:
            if self.calendar:
                return _instant(label, self.calendar, upper)
            if self.is_time:
                return _nanoseconds(label)
            # A float32 coordinate holds 0.1 as float32 rounds it.
            dtype = self.column.dtype if self.column.dtype.kind == "f" else None
            number: float = np.array(label, dtype).item()
            if isinstance(label, str) or math.isnan(number):
                raise ValueError("it is not a number")
            return number
        except (OverflowError, TypeError, ValueError) as error:
            example = (
                "a date such as '2020-01-31T06:00'" if self.calendar else "a value of its type"
            )
            raise UsageError(
                f"Cannot look up {label!r} in {self.name!r} ({error}). Give {example}."
            ) from None


def _instant(label: Any, calendar: str, upper: bool) -> int:
    text = label if isinstance(label, str) else getattr(label, "isoformat", label.__str__)()
    date = Date.parse(text) if not isinstance(label, numbers.Number) else None
    if date is None:
        raise ValueError("it is not a date")
    start = date.since_1970(calendar)
    if not upper or not isinstance(label, str) or date.precision == 7:
        return start
    # As in xarray, "2020-01" as an end includes the whole month.
    year, month = date.fields[:2]
    if date.precision > 2:
        unit = ("days", "hours", "minutes", "seconds")[date.precision - 3]
        return start + times.NANOSECONDS[unit] - 1
    following = (year + 1, 1) if date.precision == 1 or month == 12 else (year, month + 1)
    return Date((*following, 1, 0, 0, 0), 0, 6).since_1970(calendar) - 1


def _nanoseconds(duration: Any) -> int:
    if isinstance(duration, str) and (match := _DURATION.fullmatch(duration)):
        if step := times.step_of(match[2]):
            return round(float(match[1]) * step)
    elif isinstance(duration, datetime.timedelta | np.timedelta64):
        return int(np.timedelta64(duration).astype("m8[ns]").astype(np.int64))
    raise ValueError("it is not a duration such as '6h' or numpy.timedelta64(6, 'h')")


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
        values = coordinate.read(part, np.arange(part.entry.rows))
        matches = between.matches(values) if between else _among(keys, values)
        return Runs.from_ids(np.flatnonzero(matches) + part.start)

    parts = table.parts(rows, extents.may_match) if extents else table.parts(rows)
    return rows.intersect(Runs.concatenate(gather(find, parts, 32)))


def _keys(key: Any) -> list[Any]:
    if hasattr(key, "__array__"):  # also a pandas index or an xarray coordinate
        return list(np.ravel(np.asarray(key)))
    return list(key) if isinstance(key, list | tuple | set | range) else [key]


@dataclass(frozen=True)
class _Between:
    """A test for values in any of some ranges, both ends included."""

    ranges: list[tuple[float, float]]

    def may_match(self, extent: Extent | None) -> bool:
        return not extent or any(a <= extent[1] and extent[0] <= b for a, b in self.ranges)

    def includes(self, extent: Extent | None) -> bool:
        return extent is not None and any(a <= extent[0] and extent[1] <= b for a, b in self.ranges)

    def matches(self, values: Array) -> Array:
        found = np.zeros(len(values), bool)
        if (ordinals := Ordinals.of(values)) is None:
            return found
        points, tick = ordinals.numbers, ordinals.tick
        for low, high in self.ranges:
            if tick:
                low = low if math.isinf(low) else -(-low // tick)
                high = high if math.isinf(high) else high // tick
            found |= (points >= low) & (points <= high)
        return found & ~ordinals.missing


def _among(keys: list[Any], values: Array) -> Array:
    labels = set(keys)
    return np.array([value in labels for value in values.tolist()], bool)


def gaps(table: Table, rows: Runs, max_gap: Any) -> Ints:
    """Those of ``rows`` that do not follow on from the row before in time."""
    none = np.empty(0, np.int64)
    if (clock := _clock(table, max_gap)) is None or len(rows) < 2:
        return none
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
    convert: Callable[[Any], float] = _nanoseconds if coordinate.is_time else float
    try:
        return convert(max_gap)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"max_gap={max_gap!r} does not suit {coordinate.name!r}: {error}."
        ) from None
