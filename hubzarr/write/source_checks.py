"""Compare the values of a dataset with those of its sources."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hubzarr._common.paths import basename, stem
from hubzarr._common.progress import byte_bar
from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.arrays import cf
from hubzarr.arrays.comparing import differing
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import Grid, boxed, overlapping
from hubzarr.errors import DataError, UsageError, warn
from hubzarr.indexing.conventions.replay import ENDS
from hubzarr.indexing.model import Entry
from hubzarr.indexing.naming import named
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source
from hubzarr.stores.store import Store
from hubzarr.write import encoding, episodes
from hubzarr.write.combining import combine

_READ_BYTES = 64 * 2**20
_OTHER_SOURCE = (
    "Give the source of the whole store, with all that was appended to it. If this one has newer "
    "values, upload it with --update, which keeps the rows that it lacks."
)


def compare_with_sources(snapshot: Snapshot, scanner: Scanner, sources: Sequence[Source]) -> int:
    """Returns how many arrays were found to be the same."""
    entries, sources = snapshot.entries, combine(sources)
    appended = _appended_to(sources, entries)
    if appended is None:
        pairs = [(_counterpart(source, snapshot), [source]) for source in sources]
    else:
        pairs = [(appended, [*sources])]
    compared = 0
    for entry, parts in pairs:
        store, axes, first = snapshot.open(entry), entry.schema.axes(), 0
        for source in parts:
            theirs = _as_uploaded(source.open(scanner), entry)
            rows = _rows(theirs, axes) if len(parts) > 1 else entry.rows
            if first + rows > entry.rows or (source is parts[-1] and first + rows < entry.rows):
                raise DataError(
                    f"{store.label} has {entry.rows:,} rows, but the sources up to {theirs.label} "
                    f"have {first + rows:,}. {_OTHER_SOURCE}"
                )
            places = {path: (axis, first) for path, axis in axes.items()} if len(parts) > 1 else {}
            _compare_store(store, theirs, places, entry.schema.format_version)
            first += rows
        compared += len(store.arrays)
    return compared


def _appended_to(sources: Sequence[Source], entries: Sequence[Entry]) -> Entry | None:
    """The one store that all of these went into, one after another."""
    found = [
        named(source.name, entries) or named(basename(source.name), entries) for source in sources
    ]
    if sources and len(entries) == 1 and (len(sources) == 1 or not all(found)):
        return entries[0]
    only_first = len(found) > 1 and len(found[0]) == 1 and not any(found[1:])
    return found[0][0] if only_first else None


def _as_uploaded(source: Store[ZarrArray], entry: Entry) -> Store[ZarrArray]:
    for warning in source.warnings if source.converted else ():
        warn(warning)
    groups = episodes.find(source) if ENDS in entry.arrays else []
    return episodes.joined(source, groups) if groups else source


def _rows(source: Store[ZarrArray], axes: Mapping[str, int]) -> int:
    shapes = (
        (source.arrays[path].spec.shape, axes[path]) for path in axes if path in source.arrays
    )
    return next((shape[axis] for shape, axis in shapes if axis < len(shape)), 0)


def _counterpart(source: Source, snapshot: Snapshot) -> Entry:
    entries = snapshot.entries
    found = named(source.name, entries) or named(basename(source.name), entries)
    if len(found) > 1:  # one name in several splits: the source's own path may tell
        path = stem(source.location)
        found = [e for e in found if path.endswith(f"/{e.split}/{e.name}")] or found
    if len(found) != 1:
        raise UsageError(
            f"Cannot tell which store of {snapshot.repo.label} came from {source.location}: it has "
            f"{listed(e.path for e in found or entries)}. "
            "Give a source that is named like one of them."
        )
    return found[0]


def _compare_store(
    store: Store[ZarrArray],
    source: Store[ZarrArray],
    places: Mapping[str, tuple[int, int]],
    format_version: int,
) -> None:
    """``places`` has the axis and the first row of each array that is only a part of ours."""
    arrays = source.arrays
    for error in source.unreadable.values():
        raise error
    if source.passed_over:
        raise DataError(
            f"{listed(source.passed_over)} is in {source.label} but not in {store.label}, since "
            "no repo holds such a name. Rename it in the source, then upload that."
        )
    if odd := sorted(arrays.keys() ^ store.arrays.keys()):
        has, lacks = source.label, store.label
        if odd[0] not in arrays:
            has, lacks = lacks, has
        raise DataError(f"The array {odd[0]!r} is in {has} but not in {lacks}. {_OTHER_SOURCE}")
    with byte_bar("Comparing", sum(array.spec.nbytes for array in arrays.values())) as advance:
        for path, array in arrays.items():
            _compare_array(store.arrays[path], array, places.get(path), format_version)
            advance(array.spec.nbytes)


def _selections(ours: ZarrArray, theirs: ZarrArray, shift: Ints) -> Iterator[list[range]]:
    """Boxes of theirs that cover whatever either has stored, and one place where neither has."""
    grid = Grid(theirs.spec.shape, ours.spec.chunks)
    mine = (
        np.clip(ends - shift, 0, np.array(grid.shape, np.int64))
        for ends in ours.spec.grid.boxes(ours.census()[0])
    )
    stored = [
        overlapping(grid, *mine),
        overlapping(grid, *theirs.spec.grid.boxes(theirs.census()[0])),
    ]
    ids = np.union1d(*stored)
    gap = int(np.argmin(np.append(ids, -1) == np.arange(len(ids) + 1)))
    ids = np.union1d(ids, [gap]) if gap < grid.size else ids
    for block in encoding.blocks(replace(ours.spec, grid=grid), ids, theirs.spec.chunks, 0):
        yield from (box for _, box in boxed(grid, ids[block], _READ_BYTES // ours.spec.chunk_bytes))


def _decoded(stored: Array, coding: cf.Coding | None) -> Array:
    if coding is None:
        return stored
    return (cf.fitted(coding, stored) if coding.units else coding).decode(stored)


def _compare_array(
    ours: ZarrArray, theirs: ZarrArray, place: tuple[int, int] | None, format_version: int
) -> None:
    def mismatch(what: str, mine: object, other: object) -> DataError:
        return DataError(
            f"{ours.label} differs from its source: {what} is {mine} there and {other} in "
            f"{theirs.label}. {_OTHER_SOURCE}"
        )

    shape, shift = [*ours.spec.shape], np.zeros(len(ours.spec.shape), np.int64)
    if place and len(theirs.spec.shape) == len(shape):
        axis, shift[place[0]] = place
        shape[axis] = min(theirs.spec.shape[axis], shape[axis] - place[1])
    if tuple(shape) != theirs.spec.shape:
        raise mismatch("the shape", ours.spec.shape, theirs.spec.shape)
    codings = [
        cf.coding_of(array.spec, format_version) if all(array.spec.dims) else None
        for array in (ours, theirs)
    ]
    stored_alike = codings[0] == codings[1] or not any(theirs.spec.dims)
    if stored_alike and ours.spec.dtype != theirs.spec.dtype:
        raise mismatch("the dtype", ours.spec.dtype, theirs.spec.dtype)
    for box in _selections(ours, theirs, shift):
        here = [range(side.start + at, side.stop + at) for side, at in zip(box, shift, strict=True)]
        mine, other = gather(lambda pair: pair[0].read(pair[1]), ((ours, here), (theirs, box)))
        if not stored_alike:
            mine, other = _decoded(mine, codings[0]), _decoded(other, codings[1])
        if (wrong := differing(mine, other)).any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            index = [int(side[0] + k) for side, k in zip(here, at, strict=True)]
            raise mismatch(f"the value at {index}", mine[at], other[at])
