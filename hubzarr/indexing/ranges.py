"""Divide a split by ranges of its row coordinate. No row moves."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hubzarr._common import jsonio
from hubzarr._common.threads import gather
from hubzarr.arrays import bounds
from hubzarr.arrays.dates import NUMPY_CALENDAR
from hubzarr.arrays.runs import Runs
from hubzarr.arrays.times import Ordinals
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.choices import Range
from hubzarr.indexing.conventions.common import decoded_values
from hubzarr.indexing.model import Extent, Index, Split, StorePage
from hubzarr.indexing.recipes import Recipe

_READERS = 8


def rows_in(ranges: Sequence[Range], members: Sequence[Member]) -> dict[str, Runs]:
    """The rows of each range, numbered across the stores."""
    starts = [0, *itertools.accumulate(member.schema.count for member in members)]
    found = gather(lambda member: _rows_of(ranges, member), members, _READERS)
    return {
        each.name: Runs.concatenate(
            own[at].shifted(start) for own, start in zip(found, starts, strict=False)
        ).merged()
        for at, each in enumerate(ranges)
    }


def _rows_of(ranges: Sequence[Range], member: Member) -> list[Runs]:
    schema, extents = member.schema, extents_in(ranges, member)
    low, high = schema.extent or (-math.inf, math.inf)
    inside = [first <= low and high <= last for first, last in extents]
    if any(inside) or not schema.count or all(high < a or b < low for a, b in extents):
        return [Runs.of([0], [schema.count * each]) for each in inside]
    assert member.open
    values = decoded_values(member.open(), schema.columns[schema.coordinate or ""])
    if values is None or (ordinals := Ordinals.of(values.ravel())) is None:
        raise DataError(
            f"Cannot divide {member.name!r} by {schema.coordinate!r}, which is too long to read "
            "or cannot be decoded. Upload a store for each --split instead."
        )

    def within(first: float, last: float) -> Runs:
        numbers, tick = ordinals.numbers, ordinals.tick or 1
        if numbers.dtype.kind != "f":  # in whole ticks, since floats would round them
            first = first if math.isinf(first) else -int(-first // tick)
            last = last if math.isinf(last) else int(last // tick)
        chosen = (numbers >= first) & (numbers <= last) & ~ordinals.missing
        return Runs.from_ids(np.flatnonzero(chosen))

    return [within(*extent) for extent in extents]


def extents_in(ranges: Sequence[Range], member: Member) -> list[Extent]:
    """The ends of the ranges, as the index gives those of a store."""
    name = member.schema.coordinate
    recipe = member.schema.columns[name] if name else None
    if recipe is None or not (recipe.is_time or recipe.dtype.kind in "iufMm"):
        raise UsageError(
            f"--splits divides rows by their coordinate, but {member.name!r} has no dates or "
            f"numbers along {member.schema.dim!r}. Upload a store for each --split instead."
        )
    extents = {}
    for each in ranges:
        try:
            first = -math.inf if each.first is None else _end(each.first, recipe, upper=False)
            last = math.inf if each.last is None else _end(each.last, recipe, upper=True)
        except (OverflowError, ValueError) as error:
            dated = recipe.dates or recipe.dtype.kind == "M"
            cause = f"{error}. Write dates as YYYY, YYYY-MM or YYYY-MM-DD" if dated else error
            raise UsageError(f"{each.name}={each} is no range of {name!r}: {cause}.") from None
        if first > last:
            raise UsageError(f"{each.name}={each} ends before it starts. Put the lower end first.")
        extents[each] = first, last
    for one, other in itertools.pairwise(sorted(extents, key=extents.__getitem__)):
        if extents[one][1] >= extents[other][0]:
            raise UsageError(
                f"{one.name}={one} and {other.name}={other} overlap, so rows would be in both. "
                "A range includes both its ends."
            )
    return [*extents.values()]


def _end(text: str, recipe: Recipe, upper: bool) -> float:
    if recipe.dates or recipe.dtype.kind == "M":
        calendar = recipe.dates.calendar if recipe.dates else NUMPY_CALENDAR
        return bounds.instant(text, calendar, upper)
    if recipe.dtype.kind == "m":
        return bounds.nanoseconds(text)
    try:
        number = int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number") from None
    return bounds.number(number, recipe.dtype)


def offered(index: Index) -> list[Split]:
    """The splits that readers choose from: one that is divided is there as its ranges."""
    return [part_of(split, name) for split in index.splits for name in names_in(split)]


def part_of(split: Split, name: str) -> Split:
    """One range of a split, or with ``ALL`` the rows of all, in the stores that hold any."""
    if not split.choices.ranges:
        return split
    runs = split.range_rows.get()
    rows = runs[name] if name in runs else Runs.concatenate(runs.values()).sorted()

    starts = [0, *itertools.accumulate(page.rows for page in split.pages)]
    pages = [
        (p, at) for p, at in zip(split.pages, starts, strict=False) if _within(rows, at, p.rows)
    ]
    gather(lambda page: page[0].stores.get(), pages, 16)
    entries, parts, size, kept = [], [], 0, 0
    for page, start in pages:
        for entry in page.stores.get():
            if own := _within(rows, start, entry.rows):
                entries.append(entry)
                parts.append(own.shifted(kept))
                size, kept = size + entry.bytes * len(own) // entry.rows, kept + entry.rows
            start += entry.rows
    selection = Runs.concatenate(parts).merged()
    return replace(
        split,
        name=name,
        bytes=size,
        files=sum(entry.files for entry in entries),
        digest=jsonio.fingerprint([split.digest, rows.starts.tolist(), rows.stops.tolist()]),
        pages=[StorePage.of(entries or split.pages[0].stores.get()[:1])],
        selection=selection,
    )


def rows_by_store(split: Split) -> list[Runs]:
    """The rows that each of its stores gives to a split."""
    starts = [0, *itertools.accumulate(entry.rows for entry in split.stores())]
    rows = Runs.of([0], starts[-1:]) if split.selection is None else split.selection
    return [_within(rows, start, stop - start) for start, stop in itertools.pairwise(starts)]


def _within(rows: Runs, start: int, count: int) -> Runs:
    """Those of ``rows`` that a store holds, by its own numbers."""
    return rows.slice(*rows.rank(np.array([start, start + count])).tolist()).shifted(-start)


def names_in(split: Split) -> list[str]:
    return [each.name for each in split.choices.ranges] or [split.name]
