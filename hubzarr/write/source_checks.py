"""Compare the values of a dataset with those of its sources."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hubzarr._common.progress import byte_bar
from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.arrays import cf
from hubzarr.arrays.comparing import differing
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import Grid, boxed, overlapping
from hubzarr.arrays.moves import Moves
from hubzarr.errors import DataError
from hubzarr.indexing.conventions.variables import Variables
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.storage.tree import MemoryTree
from hubzarr.stores.cells import ListedBlobs
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source
from hubzarr.stores.store import Store
from hubzarr.write import encoding
from hubzarr.write.broadcasting import broadcast
from hubzarr.write.growing.fitting import missing_value
from hubzarr.write.portions import OTHER_SOURCE, Portion, portions_of_stores
from hubzarr.write.recoding import InexactError, Recode, has_characters, respelled

_READ_BYTES = 64 * 2**20


class _Coded(NamedTuple):
    """An array, and what its stored values mean."""

    array: ZarrArray
    coding: cf.Coding | None


class _Run(NamedTuple):
    """Rows of a source that follow each other in the store too."""

    axis: int
    start: int
    target: int
    length: int


def compare_with_sources(snapshot: Snapshot, scanner: Scanner, sources: Sequence[Source]) -> int:
    """Returns how many arrays were found to be the same."""
    found, compared = portions_of_stores(snapshot, scanner, sources), 0
    # An update gives each store the variables of all, as missing values.
    shared = {path for _, some, _ in found for p in some if p.rows for path in p.source.arrays}
    for entry, portions, whole in found:
        store = snapshot.open(entry)
        portions = [p._replace(source=broadcast(p.source, entry.schema)) for p in portions]
        given = [portion.source for portion in portions]
        _require_same_arrays(store, given, shared if whole else {*store.arrays})
        _compare_store(store, entry.schema, portions, whole)
        compared += len(store.arrays if whole else {path for s in given for path in s.arrays})
    return compared


def _require_same_arrays(
    store: Store[ZarrArray], sources: Sequence[Store[ZarrArray]], shared: set[str]
) -> None:
    for source in sources:
        if source.passed_over:
            raise DataError(
                f"{listed(source.passed_over)} is in {source.label} but not in {store.label}, "
                "since no repo holds such a name. Rename it in the source, then upload that."
            )
    owners = {path: source.label for source in sources for path in source.arrays}
    if odd := sorted((owners.keys() - store.arrays) | (store.arrays.keys() - owners - shared)):
        has, lacks = owners.get(odd[0]), store.label
        if has is None:
            has, lacks = store.label, sources[0].label
        raise DataError(f"The array {odd[0]!r} is in {has} but not in {lacks}. {OTHER_SOURCE}")


def _coded(store: Store[ZarrArray], format_version: int) -> dict[str, _Coded]:
    specs = {path: array.spec for path, array in store.arrays.items()}
    bounds = Variables(store, specs).bounds
    return {
        path: _Coded(
            store.arrays[path],
            cf.coding_of(spec, format_version, bounds.get(path)) if all(spec.dims) else None,
        )
        for path, spec in specs.items()
    }


def _compare_store(
    store: Store[ZarrArray], schema: Schema, portions: Sequence[Portion], whole: bool
) -> None:
    ours = _coded(store, schema.format_version)
    recipes = {r.array: r for r in schema.columns.values() if r.array is not None}
    rest = dict.fromkeys(recipes, Moves.block(schema.count))  # that no later portion has stood for
    total = sum(array.spec.nbytes for each in portions for array in each.source.arrays.values())
    with byte_bar("Comparing", total) as advance:
        for source, moves, apart in reversed(portions):
            for path, theirs in _coded(source, schema.format_version).items():
                runs: list[_Run | None] = [None]
                if moves is None:
                    rest.pop(path, None)
                elif path in rest:
                    rows, axis = moves.then(rest[path]), recipes[path].axis
                    rest[path] = rest[path].then(rows.unreached(schema.count))
                    runs = [None] * len(rows) if axis is None else [*_runs(axis, rows)]
                size = theirs.array.spec.nbytes
                if path in recipes and theirs.array.spec.dtype.kind in "SUO":
                    theirs = _spelled_like(ours[path], recipes[path], source, path) or theirs
                for run in () if path in apart else runs:
                    _compare_array(ours[path], theirs, run)
                advance(size)
    for path, rows in rest.items() if whole else ():  # of a variable that only some sources have
        spec, axis = store.arrays[path].spec, recipes[path].axis
        if rows and axis is not None:
            missing = missing_value(spec, recipes[path])
            spec = spec if missing is None else replace(spec, fill=missing)
            nothing = ZarrArray("the sources", spec, MemoryTree({}), ListedBlobs({}))
            for run in _runs(axis, rows):
                _compare_array(ours[path], ours[path]._replace(array=nothing), run)


def _spelled_like(
    mine: _Coded, recipe: Recipe, source: Store[ZarrArray], path: str
) -> _Coded | None:
    """A source's strings as the store has them, if their characters differ and they fit."""
    array, specs = source.arrays[path], {at: each.spec for at, each in source.arrays.items()}
    coding = Variables(source, specs).recipe(path, recipe.axis).coding
    if coding != recipe.coding and has_characters(coding, recipe.coding):
        with suppress(InexactError):
            values = respelled(array.read(), coding, recipe.coding, mine.array.spec.dtype)
            return mine._replace(array=ZarrArray.in_memory(array.label, values))
    return None


def _runs(axis: int, rows: Moves) -> Iterator[_Run]:
    for run in zip(rows.starts.tolist(), rows.targets.tolist(), rows.lengths.tolist(), strict=True):
        yield _Run(axis, *run)


def _selections(ours: ZarrArray, theirs: ZarrArray, shifts: Ints, shape: Ints) -> Iterator[Ints]:
    """Boxes that cover whatever either has stored, and one place where neither has.

    They lie in a window of this ``shape``, which begins in each of the two at its shift.
    """
    grid, stored = Grid((*shape.tolist(),), ours.spec.chunks), []
    for array, shift in zip((ours, theirs), shifts, strict=True):
        corners = array.spec.grid.boxes(array.census()[0])
        stored.append(overlapping(grid, *(np.clip(ends - shift, 0, shape) for ends in corners)))
    ids = np.union1d(*stored)
    gap = int(np.argmin(np.append(ids, -1) == np.arange(len(ids) + 1)))
    ids = np.union1d(ids, [gap]) if gap < grid.size else ids
    for block in encoding.blocks(replace(ours.spec, grid=grid), ids, theirs.spec.chunks, 0):
        for _, box in boxed(grid, ids[block], _READ_BYTES // ours.spec.chunk_bytes):
            yield np.array([(side.start, side.stop) for side in box], np.int64).reshape(-1, 2)


def _decoded(stored: Array, coding: cf.Coding | None) -> Array:
    if coding is None:
        return stored
    return (cf.fitted(coding, stored) if coding.units else coding).decode(stored)


def _compare_array(mine: _Coded, other: _Coded, run: _Run | None) -> None:
    ours, theirs = mine.array, other.array

    def mismatch(what: str, own: object, given: object) -> DataError:
        return DataError(
            f"{ours.label} differs from its source: {what} is {own} there and {given} in "
            f"{theirs.label}. {OTHER_SOURCE}"
        )

    shape, given = (np.array(array.spec.shape, np.int64) for array in (ours, theirs))
    shifts = np.zeros((2, len(shape)), np.int64)
    if run and len(given) == len(shape) and run.start + run.length <= given[run.axis]:
        shape[run.axis] = given[run.axis] = run.length
        shifts[:, run.axis] = run.target, run.start
    if not np.array_equal(shape, given):
        raise mismatch("the shape", ours.spec.shape, theirs.spec.shape)
    stored_alike = mine.coding == other.coding or not any(theirs.spec.dims)
    if stored_alike and ours.spec.dtype != theirs.spec.dtype and not run:  # rows take the store's
        raise mismatch("the dtype", ours.spec.dtype, theirs.spec.dtype)
    for box in _selections(ours, theirs, shifts, shape):
        here, there = ([range(*side) for side in (box + at[:, None]).tolist()] for at in shifts)
        own, read = gather(lambda pair: pair[0].read(pair[1]), ((ours, here), (theirs, there)))
        stored = own
        if not stored_alike:
            own, read = _decoded(own.copy(), mine.coding), _decoded(read, other.coding)
        if (wrong := differing(own, read)).any() and not stored_alike and own.dtype.kind == "f":
            wrong = Recode(other.coding, mine.coding, stored.dtype).misses(read, stored)
        if wrong.any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            index = [int(side[0] + k) for side, k in zip(here, at, strict=True)]
            raise mismatch(f"the value at {index}", own[at], read[at])
