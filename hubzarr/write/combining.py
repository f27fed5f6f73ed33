"""Put the files of one call together as xarray would: by coordinate, and variable by variable."""

import itertools
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from hubzarr._common.text import natural_key
from hubzarr._common.threads import gather
from hubzarr.indexing.choices import Mode
from hubzarr.indexing.schema import Schema
from hubzarr.stores.sources import Source, width_for
from hubzarr.write.broadcasting import broadcast
from hubzarr.write.source_files import OpenFile, united
from hubzarr.write.stitching import stitch


def by_name(sources: Sequence[Source]) -> Sequence[Source]:
    """Combined files in the order of an update, in which the later corrects the earlier."""
    if not _are_files(sources):
        return sources
    return sorted(sources, key=lambda source: natural_key(source.location))


def _are_files(sources: Sequence[Source]) -> bool:
    return all(source.convert and source.is_file for source in sources)


def combine(
    sources: Sequence[Source], join: Mode | None, row_dim: str | int | None = None
) -> Sequence[Source]:
    """Zarr stores and objects stay as they were given, as do tiles that are joined by position."""
    if len(sources) < 2 or not _are_files(sources):
        return sources

    def opened(source: Source) -> OpenFile:
        assert source.convert
        return OpenFile.of(source, source.convert())

    files = gather(opened, sources, width_for(sources))
    for like in {(*file.schema.columns,): file.schema for file in files}.values():
        files = [_like(file, like) for file in files]
    invariants = _invariants(files)
    files = [file for file in files if file.source not in invariants]
    if periods := _periods(files):
        taken = {source.name for source in sources}
        groups = (group for period in periods for group in _by_labels(period, row_dim))
        merged = [file for group in groups for file in _as_one(group, join, taken)]
        files = merged + [file for file in files if not file.schema.count]
    return [
        replace(file.source, convert=partial(lambda store: store, file.store))
        for file in _with_invariants(files, [*invariants.values()])
    ]


def _like(file: OpenFile, other: Schema) -> OpenFile:
    store = broadcast(file.store, other)
    return file if store is file.store else OpenFile.of(file.source, store)


def _invariants(files: Sequence[OpenFile]) -> dict[Source, OpenFile]:
    """Those with no time, such as a land-sea mask, on the grid of others that have one."""
    timed = [file.schema for file in files if file.schema.is_timed]
    clocks = {schema.dim for schema in timed}
    grid = {dim for schema in timed for recipe in schema.columns.values() for dim in recipe.dims}

    def is_invariant(file: OpenFile) -> bool:
        dims = {dim for array in file.store.arrays.values() for dim in array.spec.dims}
        return not file.schema.is_timed and not dims & clocks and bool(dims & grid)

    return {file.source: file for file in files if is_invariant(file)}


def _with_invariants(files: list[OpenFile], invariants: list[OpenFile]) -> list[OpenFile]:
    """Each store gets them, so that it stays whole whichever others come and go."""
    whole = [_merged([file, *invariants]) for file in files]
    if all(new and new.schema.dim == old.schema.dim for old, new in zip(files, whole, strict=True)):
        return [*filter(None, whole)]
    return files + invariants


def _periods(files: Sequence[OpenFile]) -> list[list[OpenFile]]:
    """The files that have rows, by the range of their coordinate; none if that gives no order."""
    periods: dict[tuple[tuple[float, float], str], list[OpenFile]] = {}
    for file in (file for file in files if file.schema.count):
        if file.schema.extent is None:
            return []
        periods.setdefault((file.schema.extent, file.schema.dim), []).append(file)
    ranges, schemas = sorted(periods), [file.schema for file in files]
    # Numbers that start anew in each file only count its rows.
    apart = all(a[1] < b[0] for (a, _), (b, _) in itertools.pairwise(ranges))
    if not apart and not all(schema.is_timed for schema in schemas):
        return []
    falls = any(s.columns[s.coordinate].descending for s in schemas if s.coordinate)
    return [periods[key] for key in (reversed(ranges) if falls else ranges)]


def _by_labels(files: list[OpenFile], row_dim: str | int | None) -> list[list[OpenFile]]:
    """Where members or stations are the rows, each stays a store, so that more can follow."""
    groups: dict[Hashable, list[OpenFile]] = {}
    for file in files:
        groups.setdefault(file.place(str(row_dim)), []).append(file)
    return [files] if None in groups else [*groups.values()]


def _as_one(files: list[OpenFile], join: Mode | None, taken: set[str]) -> list[OpenFile]:
    """The files of one period, or the one store that they are the parts of."""
    if len(files) == 1:
        return files
    by_variables: dict[frozenset[str], list[OpenFile]] = {}
    for file in files:
        by_variables.setdefault(frozenset(file.schema.columns), []).append(file)
    if join == "position" and len(by_variables) < len(files):
        return files
    stitched = [*filter(None, map(stitch, by_variables.values()))]
    if len(stitched) < len(by_variables) or not (whole := _merged(stitched)):
        return files
    first, name = files[0].source, _common_words([file.source.name for file in files])
    name = first.name if not name or name in taken else name
    taken.add(name)
    return [whole._replace(source=replace(first, name=name))]


def _merged(files: Sequence[OpenFile]) -> OpenFile | None:
    """None unless they agree in the arrays that they share."""
    first, *others = files
    if not others:
        return first
    owners = dict.fromkeys(first.store.arrays, first)
    for file in others:
        shared = file.store.arrays.keys() & owners.keys()
        if not all(owners[path].agrees_with(file, path) for path in shared):
            return None
        owners = dict.fromkeys(file.store.arrays, file) | owners
    arrays = {path: owner.store.arrays[path] for path, owner in owners.items()}
    sizes = {pair for a in arrays.values() for pair in zip(a.spec.dims, a.spec.shape, strict=True)}
    if len(dict(sizes)) < len(sizes):
        return None
    return OpenFile.of(first.source, united(files, arrays))


def _common_words(names: Sequence[str]) -> str:
    """Of "t2m_2020-01" and "u10_2020-01", this is "2020-01"."""
    first, *others = (re.split(r"[_./]+", name) for name in names)
    return "_".join(word for word in first if all(word in other for other in others))
