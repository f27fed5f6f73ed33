"""Put the files of one call together as xarray would: by coordinate, and variable by variable."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hubzarr._common.text import natural_key
from hubzarr._common.threads import gather
from hubzarr.arrays.comparing import same_values
from hubzarr.indexing.conventions import describe
from hubzarr.indexing.conventions.common import decoded_values
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.sources import Source, width_for
from hubzarr.stores.store import Store
from hubzarr.write.broadcasting import broadcast


class _File(NamedTuple):
    """A source that has been opened."""

    source: Source
    store: Store[ZarrArray]
    schema: Schema


def by_name(sources: Sequence[Source]) -> Sequence[Source]:
    """Combined files in the order of an update, in which the later corrects the earlier."""
    if not _are_files(sources):
        return sources
    return sorted(sources, key=lambda source: natural_key(source.location))


def _are_files(sources: Sequence[Source]) -> bool:
    return all(source.convert and source.is_file for source in sources)


def combine(sources: Sequence[Source]) -> Sequence[Source]:
    """Zarr stores and objects stay as they were given."""
    if len(sources) < 2 or not _are_files(sources):
        return sources

    def opened(source: Source) -> _File:
        assert source.convert
        return _File(source, store := source.convert(), describe(store))

    files = gather(opened, sources, width_for(sources))
    for like in {(*file.schema.columns,): file.schema for file in files}.values():
        files = [_like(file, like) for file in files]
    if periods := _periods(files):
        taken = {source.name for source in sources}
        merged = [file for period in periods for file in _merged(period, taken)]
        files = merged + [file for file in files if not file.schema.count]
    return [
        replace(file.source, convert=partial(lambda store: store, file.store)) for file in files
    ]


def _like(file: _File, other: Schema) -> _File:
    store = broadcast(file.store, other)
    return file if store is file.store else _File(file.source, store, describe(store))


def _periods(files: Sequence[_File]) -> list[list[_File]]:
    """The files that have rows, by the range of their coordinate; none if that gives no order."""
    periods: dict[tuple[tuple[float, float], str], list[_File]] = {}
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


def _merged(files: list[_File], taken: set[str]) -> list[_File]:
    """Files of one period are one store if each adds variables, and they agree in all the rest."""
    first, *others = files
    arrays, owners = dict(first.store.arrays), dict.fromkeys(first.store.arrays, first)
    for file in others:
        shared = file.store.arrays.keys() & arrays.keys()
        if shared >= file.schema.columns.keys():
            return files
        if not all(_agree(path, owners[path], file) for path in shared):
            return files
        arrays, owners = (
            {**file.store.arrays, **arrays},
            dict.fromkeys(file.store.arrays, file) | owners,
        )
    sizes = {pair for a in arrays.values() for pair in zip(a.spec.dims, a.spec.shape, strict=True)}
    if not others or len(dict(sizes)) < len(sizes):
        return files
    stores = [file.store for file in files]
    store = replace(
        first.store,
        groups=dict(sorted({p: g for s in reversed(stores) for p, g in s.groups.items()}.items())),
        arrays=dict(sorted(arrays.items())),
        metadata_files=[blob for each in stores for blob in each.metadata_files],
        warnings=[warning for each in stores for warning in each.warnings],
    )
    name = _common_words([file.source.name for file in files])
    name = first.source.name if not name or name in taken else name
    taken.add(name)
    return [first._replace(source=replace(first.source, name=name), store=store)]


def _agree(path: str, *files: _File) -> bool:
    recipes = [(file.schema.columns | file.schema.static).get(path) for file in files]
    if recipes[0] is None or recipes[1] is None or recipes[0].units != recipes[1].units:
        return False
    first, second = (decoded_values(f.store, r) for f, r in zip(files, recipes, strict=True) if r)
    return first is not None and second is not None and same_values(first, second)


def _common_words(names: Sequence[str]) -> str:
    """Of "t2m_2020-01" and "u10_2020-01", this is "2020-01"."""
    first, *others = (re.split(r"[_./]+", name) for name in names)
    return "_".join(word for word in first if all(word in other for other in others))
