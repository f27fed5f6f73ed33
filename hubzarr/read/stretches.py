"""The stretches of rows that follow on in time: no window leaves its own."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubzarr._common.threads import gather
from hubzarr.arrays import bounds
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import ceil_div
from hubzarr.arrays.runs import Runs
from hubzarr.arrays.times import Ordinals
from hubzarr.errors import UsageError
from hubzarr.read.columns import Episode
from hubzarr.read.coordinates import Coordinate
from hubzarr.read.table import Part, Table

GAP_FACTOR = 1.5
_MOST_STEPS = 2**21  # that are held for their median
_WAY_OUT = "Pass max_gap=math.inf, or take() fewer rows first"


def stretches(
    table: Table, rows: Runs, moves: Ints, max_gap: Any, may_thin: bool
) -> tuple[Runs, bool]:
    """Runs of positions in ``rows``, and whether those are thinned out, such as every sixth."""
    clock, runs = _clock(table, max_gap), len(rows.starts)
    lone = may_thin and 1 < runs == len(rows)
    # Where the source has gaps, some rows of a regular selection are neighbours there.
    thinned = lone or (may_thin and clock is not None and 2 * runs > len(rows) + 1)
    series = clock and _Series(clock, rows, thinned)
    if series and thinned and not lone and not series.is_regular:
        series, thinned = _Series(series.clock, rows, False), False
    cuts = [np.empty(0, np.int64) if thinned else rows.offsets, rows.rank(moves)]
    if series and series.has_times:
        cuts += series.gaps(max_gap)
    elif thinned:
        steps = np.diff(rows.starts)
        cuts.append(np.flatnonzero(steps != _lower_median(steps)) + 1)

    def episode_ends(part: Part) -> Ints:
        reader = table.reader(part, "episode") if "episode" in table.schema else None
        ends = reader.ends() if isinstance(reader, Episode) else np.empty(0, np.int64)
        return rows.rank(np.append(part.start, ends + part.start))

    if table.split.convention == "replay":
        cuts += gather(episode_ends, table.parts(rows), 32)
    return Runs.of([0], [len(rows)]).cut(np.concatenate(cuts)), thinned


def moves_in(table: Table, rows: Runs) -> Ints:
    """The first row of each store that lies at another place than the one before."""
    parts = table.parts(rows) if table.split.choices.join == "position" else []

    def place(part: Part) -> list[object]:
        entry = part.entry
        names = (name for name in table.schema if name not in entry.schema.columns)
        return [entry.contents(name) or table.alignment.recipe(entry, name) for name in names]

    moved = [here != there for here, there in itertools.pairwise(gather(place, parts, 32))]
    return np.array([part.start for part in itertools.compress(parts[1:], moved)], np.int64)


def _lower_median(steps: Array) -> Any:
    """So that of the days 1, 2 and 4 the last is seen to follow a gap."""
    return np.quantile(steps, 0.5, method="lower") if len(steps) else 0


@dataclass(frozen=True)
class _Steps:
    """How far the time moves on to each of some positions, from the one before."""

    start: int
    sizes: Array
    known: Array
    seams: Ints  # those that lead into another store

    @property
    def is_even(self) -> bool:
        return bool(self.known.all() and self.sizes[0] and (self.sizes == self.sizes[0]).all())


class _Series:
    """The steps of a clock. Memory holds a summary; uneven parts of a long one are read twice."""

    def __init__(self, clock: Coordinate, rows: Runs, thinned: bool) -> None:
        clock.require_few(rows, "Finding the gaps in", _WAY_OUT)
        self.clock, self._rows, self._thinned = clock, rows, thinned
        self.has_times, self._tick, self._direction, self._shared_times = False, 1, 0, False
        self._blocks: list[tuple[range, Any, _Steps | None]] = []
        every, samples = ceil_div(len(rows), _MOST_STEPS), [np.empty(0, np.int64)]
        for steps in self._steps(0, len(rows)):
            moving = steps.sizes[steps.known & (steps.sizes != 0)]
            self._direction += np.sign(moving).sum()
            self._shared_times |= bool(
                np.delete(steps.known & (steps.sizes == 0), steps.seams).any()
            )
            sizes = abs(moving) if steps.is_even or every == 1 else np.sort(abs(moving))
            samples.append(sizes[every // 2 :: every].copy())
            span, even = range(steps.start, steps.start + len(steps.sizes)), steps.is_even
            kept = steps if every == 1 and not even else None
            self._blocks.append((span, steps.sizes[0] if even else None, kept))
        self._usual = _lower_median(sample := np.concatenate(samples))
        self.is_regular = not self._shared_times and bool((sample >= self._usual).all())

    def _steps(self, start: int, stop: int) -> Iterator[_Steps]:
        before: tuple[Ints, Array] | None = None
        for block, values in self.clock.blocks(self._rows.slice(start, stop)):
            ids = block.ids()
            if before is not None:
                ids, values = np.append(before[0], ids), np.concatenate([before[1], values])
            before, first = (ids[-1:], values[-1:].copy()), start + 1
            start += len(ids) - 1
            if len(ids) < 2:
                continue
            if (ordinals := Ordinals.of(values)) is None:
                ordinals = Ordinals(np.zeros(len(ids), np.int64), np.ones(len(ids), bool), None)
            else:
                self.has_times, self._tick = True, ordinals.tick or 1
            points = ordinals.numbers
            sizes = np.diff(points.astype("f8" if points.dtype.kind == "f" else "i8", copy=False))
            known = ~ordinals.missing[1:] & ~ordinals.missing[:-1]
            known &= self._thinned or np.diff(ids) == 1
            parts = self.clock.table.parts(block)
            seams = np.searchsorted(ids, [part.start for part in parts]) - 1
            yield _Steps(first, sizes, known, seams[seams >= 0])

    def gaps(self, max_gap: Any) -> list[Ints]:
        """The positions that do not follow on from the one before."""
        least = self._usual / GAP_FACTOR if self._thinned and max_gap is None else 0
        most = GAP_FACTOR * self._usual
        if max_gap is not None:
            most = _gap_size(max_gap, self.clock) / self._tick
        sign, found = -1 if self._direction < 0 else 1, []
        for span, even, kept in self._blocks:
            if even is not None and least <= sign * even <= most:
                continue
            for steps in [kept] if kept else self._steps(span.start - 1, span.stop):
                forward = sign * steps.sizes
                # Rows may share a time. If only the ends of stores do, those stores overlap.
                overlaps = (forward == 0) & (not self._shared_times)
                odd = ((forward != 0) & (forward < least)) | (forward > most)
                found.append(steps.start + np.flatnonzero(~steps.known | odd | overlaps))
        return found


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


def ticks(table: Table, rows: Runs, moves: Ints, offsets: set[int]) -> tuple[Runs, int]:
    """The times of the rows as ascending numbers, and the nanoseconds in one of those.

    The unit is the longest that measures the ``offsets`` too, so a regular series is one run.
    A store that lies elsewhere or goes back in time begins a series out of the others' reach.
    """
    clock = table.split.coordinate and Coordinate(table, table.split.coordinate)
    if not clock or not clock.is_time:
        raise UsageError(f"{table.label} has no times along its rows. Give the offsets in rows.")
    clock.require_few(rows, "Finding the times of", "Call take() first")
    sign, blocks = -1 if clock.descending else 1, list[tuple[int, int, Runs]]()
    unit, reach, moved = math.gcd(*offsets), max(offsets) - min(offsets), {*moves}
    before, last, shift = None, 0, 0
    for part, values in _by_store(clock, rows):
        ordinals = Ordinals.of(values)
        numbers, tick = (sign * ordinals.numbers, ordinals.tick or 1) if ordinals else (values, 0)
        if ordinals and before and part is not before:
            start = numbers[0].item() * tick
            if part.start in moved or start + shift <= last:
                shift = last + 2 * reach - start
        if (
            not ordinals
            or ordinals.missing.any()
            or (before and numbers[0].item() * tick + shift <= last)
            or (numbers[1:] <= numbers[:-1]).any()
        ):
            raise UsageError(
                f"Offsets in time need each time of {clock.name!r} once in a store, and in order, "
                "but some are missing, repeat or go back. Leave those out with sel(), or give the "
                "offsets in rows."
            )
        start, own = numbers[0].item() * tick + shift, int(np.gcd.reduce(np.diff(numbers)))
        blocks.append((start, own * tick, Runs.from_ids((numbers - numbers[0]) // (own or 1))))
        unit = math.gcd(unit, own * tick, start - blocks[0][0])
        before, last = part, numbers[-1].item() * tick + shift
    unit, parts = unit or 1, []
    for start, own, runs in blocks:
        finer = runs if own in (0, unit) else Runs.from_ids(runs.ids() * (own // unit))
        parts.append(finer.shifted((start - blocks[0][0]) // unit))
    return Runs.concatenate(parts).merged(), sign * unit


def _by_store(clock: Coordinate, rows: Runs) -> Iterator[tuple[Part, Array]]:
    for block, values in clock.blocks(rows):
        parts = clock.table.parts(block)
        seams = block.rank(np.array([part.start for part in parts[1:]], np.int64))
        yield from zip(parts, np.split(values, seams), strict=True)
