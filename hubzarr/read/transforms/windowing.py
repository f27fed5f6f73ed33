"""``window``: find the anchors whose offsets have rows."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from hubzarr._common import jsonio
from hubzarr._common.text import counted
from hubzarr.arrays import bounds
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.runs import Runs
from hubzarr.errors import UsageError, warn
from hubzarr.read import stretches
from hubzarr.read.items.windows import Anchors, Offsets, Windows
from hubzarr.read.query import Query, digest


def _series(query: Query, epoch: int) -> tuple[Runs, Ints]:
    """The rows, and those at which a store lies at another place than the one before."""
    arrangement = query.arrangement
    taken = arrangement.pinned and arrangement.pinned[1].mixing
    rows = arrangement.members(epoch)
    scattered = arrangement.mixing is not None and (taken or arrangement.shards)
    if query.items.noun != "row" or scattered or arrangement.draw or not rows.ascends:
        raise UsageError(
            "window() needs consecutive rows. Call it once, before patches() and sample(), and "
            "before taking a part of a shuffled dataset."
        )
    return rows.merged(), stretches.moves_in(query.table, rows)


def _finished(
    query: Query,
    anchors: Anchors,
    offsets: Mapping[str, Offsets],
    masks: Mapping[str, str],
    *step: Any,
    thrifty: bool = False,
) -> Query:
    if query.sparse and any(query.items.columns[name].encoding == "csr" for name in offsets):
        raise UsageError(
            "A batch of windows has three axes, so it cannot be sparse. Pass sparse=False."
        )
    windows = query.over(Windows(query.items, anchors, offsets, masks, thrifty), [*masks])
    return windows.holding(Runs.of([0], [len(anchors)]), "window", *step)


def _in_rows(
    rows: Runs, found: Runs, thinned: bool, before: int, after: int, stride: int
) -> Anchors:
    """Anchors that leave so many rows of their stretch before and after them."""
    counts = (found.stops - found.starts - before - after - 1) // stride + 1
    if len(rows) and not (counts > 0).any():
        longest = int((found.stops - found.starts).max())
        warn(
            f"window() leaves no windows: each needs {counted(before + after + 1, 'row')}, and the "
            f"longest stretch between gaps in time, ends of episodes and rows that were left out "
            f"has {longest:,}. Pass a larger max_gap, fewer offsets, or pad the edges."
        )
    usable = Runs(found.starts[counts > 0], found.stops[counts > 0])
    return Anchors(rows, usable, usable.starts + before, counts[counts > 0], stride, thinned)


def of_size(
    query: Query, epoch: int, size: int, stride: int, pad: tuple[int, int], max_gap: Any
) -> Query:
    query = query.settled()
    rows, moves = _series(query, epoch)
    found, thinned = stretches.stretches(query.table, rows, moves, max_gap, size > 1)
    anchors = _in_rows(rows, found, thinned, -pad[0], size - 1 - pad[1], stride)
    offsets = dict.fromkeys(query.output.sources, tuple(range(size)))
    where = jsonio.fingerprint(found.offsets.tolist())
    return _finished(query, anchors, offsets, {}, size, stride, pad, where)


def _parsed(offsets: Any) -> tuple[Offsets, bool | None]:
    """Rows or nanoseconds, and whether they are times; None where all are 0, which is either."""
    try:
        if isinstance(offsets, str | bytes) or not len(given := list(offsets)):
            raise TypeError("it is no list, or an empty one")
        are_rows = [hasattr(o, "__index__") and not isinstance(o, np.timedelta64) for o in given]
        pairs = list(zip(given, are_rows, strict=True))
        numbers = tuple(
            operator.index(o) if is_row else bounds.nanoseconds(o) for o, is_row in pairs
        )
        kinds = {not is_row for n, is_row in zip(numbers, are_rows, strict=True) if n}
        if len(kinds) > 1:
            raise ValueError("it mixes rows and times")
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot take {offsets!r} for offsets: {error}. Give rows, such as [-1, 0, 4], or "
            "times, such as ['-6h', '0h', '24h']."
        ) from None
    return numbers, kinds.pop() if kinds else None


def at_offsets(
    query: Query, epoch: int, given: Any, stride: int, pads: bool, max_gap: Any
) -> Query:
    parsed: dict[str, tuple[Offsets, bool | None]] = {}
    for pattern, each in given.items() if isinstance(given, Mapping) else [("*", given)]:
        names = (
            query.schema if not isinstance(given, Mapping) else query.with_columns(pattern).schema
        )
        parsed |= dict.fromkeys(names, _parsed(each))
    kinds = {kind for _, kind in parsed.values()} - {None}
    if len(kinds) > 1 or not parsed:
        raise UsageError("Give offsets for some columns, and all in rows or all in time.")
    if unknown := parsed.keys() - query.schema.keys():
        raise UsageError(f"Choose the field {unknown.pop()!r} with select_columns() first.")
    query = query.settled([*parsed])
    rows, moves = _series(query, epoch)
    offsets = {name: found for name, (found, _) in parsed.items()}
    every = {0}.union(*offsets.values())
    if kinds == {True}:
        anchors, unit = _in_time(query, rows, moves, every, stride, pads, max_gap)
        offsets = {name: tuple(o // unit for o in own) for name, own in offsets.items()}
    else:
        found, thinned = stretches.stretches(query.table, rows, moves, max_gap, len(every) > 1)
        before, after = (0, 0) if pads else (-min(every), max(every))
        anchors = _in_rows(rows, found, thinned, before, after, stride)
    masks = {f"{name}_is_pad": name for name in offsets} if pads else {}
    if taken := masks.keys() & query.items.columns.keys():
        raise UsageError(f"There is a column {taken.pop()!r} already, so edge='pad' cannot add it.")
    where = digest(anchors.firsts, anchors.counts)
    return _finished(query, anchors, offsets, masks, offsets, stride, pads, where, thrifty=True)


def _in_time(
    query: Query, rows: Runs, moves: Ints, offsets: set[int], stride: int, pads: bool, max_gap: Any
) -> tuple[Anchors, int]:
    ticks, unit = stretches.ticks(query.table, rows, moves, offsets)
    if pads:
        found = stretches.stretches(query.table, rows, moves, max_gap, True)[0]
    else:
        kept = ticks
        for offset in sorted(offsets - {0}):
            kept = kept.intersect(ticks.shifted(-offset // unit))
        if len(rows) and not len(kept):
            warn(
                "window() leaves no windows: no row has another at each of the offsets. Check "
                "that they are multiples of the time step, and within the range of these rows."
            )
        found = Runs(ticks.rank(kept.starts), ticks.rank(kept.stops))
        found = _between_gaps(found, ticks)
    counts = -((found.starts - found.stops) // stride)
    thinned = 2 * len(rows.starts) > len(rows) + 1
    return Anchors(rows, found, found.starts, counts, stride, thinned, ticks), unit


def _between_gaps(anchors: Runs, ticks: Runs) -> Runs:
    """Where the unit is finer than the time step, no two ticks are neighbours."""
    return anchors.merged() if len(ticks.starts) == len(ticks) else anchors
