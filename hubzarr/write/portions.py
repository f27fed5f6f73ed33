"""Find which rows of which store each source stands for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hubzarr._common.paths import basename, stem
from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.arrays.moves import Moves
from hubzarr.errors import DataError, UsageError, warn
from hubzarr.indexing.conventions import describe
from hubzarr.indexing.conventions.common import is_statistic
from hubzarr.indexing.conventions.replay import ENDS
from hubzarr.indexing.model import Entry
from hubzarr.indexing.naming import named
from hubzarr.indexing.schema import Schema
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source
from hubzarr.stores.store import Store
from hubzarr.write import episodes
from hubzarr.write.combining import by_name, combine
from hubzarr.write.growing import fitting
from hubzarr.write.keys import Keys, ranked

OTHER_SOURCE = (
    "Give the sources of the whole store, with all that was added to it. If these have newer "
    "values, upload them with --update, which keeps the rows that they lack."
)
_READERS = 16


class Portion(NamedTuple):
    """A source, and where its rows are in a store. Of two for one row, the later counts."""

    source: Store[ZarrArray]
    rows: Moves | None = None  # None if it is the whole store
    apart: Collection[str] = ()  # its arrays that the store need not have to the last bit


Portions = list[tuple[Entry, list[Portion], bool]]
"""For each store, with whether they have all its rows, and so must account for all its values."""
_Opened = Mapping[Source, Store[ZarrArray]]


def portions_of_stores(snapshot: Snapshot, scanner: Scanner, sources: Sequence[Source]) -> Portions:
    opened = {source: source.open(scanner) for source in _combined(sources, snapshot)}
    for store in opened.values():
        for warning in store.warnings if store.converted else ():
            warn(warning)
        for error in store.unreadable.values():
            raise error
    if found := _by_coordinate(opened, snapshot.entries, snapshot):
        return found
    # Where stores overlap, as tiles do, the one that a source is named like took the others too.
    namesakes = [entry for source in opened for entry in _namesakes(source, snapshot.entries)]
    if len(namesakes) == 1 < len(opened) and (found := _by_coordinate(opened, namesakes, snapshot)):
        return found
    if entry := _appended_to([*opened], snapshot.entries):
        stores = [_as_uploaded(store, entry) for store in opened.values()]
        return [(entry, _end_to_end(stores, entry), True)]
    pairs = ((_counterpart(source, snapshot), store) for source, store in opened.items())
    return [(entry, [Portion(_as_uploaded(store, entry))], True) for entry, store in pairs]


def _combined(sources: Sequence[Source], snapshot: Snapshot) -> Sequence[Source]:
    """As they were for their upload."""
    by_position = {split for split, chosen in snapshot.chosen.items() if chosen.join == "position"}
    dims = {entry.schema.dim for entry in snapshot.entries}
    row_dim = dims.pop() if len(dims) == 1 else None
    if tiles := [entry for entry in snapshot.entries if entry.key[:2] in by_position]:
        apart = combine(sources, "position", row_dim)
        if len(tiles) == len(snapshot.entries) or any(_namesakes(each, tiles) for each in apart):
            return apart
    return combine(sources, None, row_dim)


def _namesakes(source: Source, entries: Sequence[Entry]) -> list[Entry]:
    return named(source.name, entries) or named(basename(source.name), entries)


def _strays(source: Source, holders: Sequence[Entry], entries: Sequence[Entry]) -> bool:
    """Whether a store has its name, but its rows lie neither there nor in one named after it."""
    derived = any(entry.name.startswith(f"{source.name}_") for entry in holders)
    return bool(_namesakes(source, entries)) and not (derived or _namesakes(source, holders))


def _by_coordinate(
    opened: _Opened, entries: Sequence[Entry], snapshot: Snapshot
) -> Portions | None:
    """As an update places rows. None if each source is a store, or if a row has several places."""
    sources = by_name([*opened])
    having = (e for e in entries if all(e.schema.coordinate in s.arrays for s in opened.values()))
    if not sources or (first := next(having, None)) is None:
        return None
    name, version = first.schema.coordinate, first.schema.format_version
    stores = [opened[source] for source in sources]
    try:
        schemas = [describe(replace(s, format_version=version), first.schema.dim) for s in stores]
    except UsageError:
        return None

    def is_a_store(source: Source, schema: Schema) -> bool:
        likely = entries if len(entries) == len(sources) == 1 else _namesakes(source, entries)
        outline = schema.extent, schema.count, opened[source].arrays.keys()
        return any((entry.extent, entry.rows, entry.arrays.keys()) == outline for entry in likely)

    if all(map(is_a_store, sources, schemas)) or any(s.coordinate != name for s in schemas):
        return None
    entries = [entry for entry in entries if entry.schema.coordinate == name]
    own = gather(lambda entry: Keys.of(snapshot.open(entry), entry.schema), entries, _READERS)
    keys = list(map(Keys.of, stores, schemas))
    ranks, _ = ranked([*own, *keys])
    held, brought = np.concatenate(ranks[: len(own)]), np.concatenate(ranks[len(own) :])
    (wanted,) = np.nonzero(np.isin(held, brought))
    repeats = (len(np.unique(each)) < len(each) for each in (held[wanted], *ranks[len(own) :]))
    if not len(wanted) or brought.min() < 0 or any(repeats):
        return None

    places = np.full(brought.max() + 1, -1)  # of each rank, among the rows of all the stores
    places[held[wanted]] = wanted
    starts = np.cumsum([0, *(entry.rows for entry in entries)])
    found: dict[int, list[Portion]] = {}
    for source, schema, its_keys, its in zip(
        sources, schemas, keys, ranks[len(own) :], strict=True
    ):
        store = opened[source]
        if len(absent := np.flatnonzero((there := places[its]) < 0)):
            raise DataError(
                f"{snapshot.repo.label} lacks the row {name}={its_keys.shown(absent[0])} of "
                f"{store.label}. Upload that with --update."
            )
        # A row keeps the coordinate that it has, and a store its own statistics.
        apart = {str(name), *fitting.statistics(schema), *filter(is_statistic, schema.static)}
        holders = np.searchsorted(starts, there, side="right") - 1
        numbers = np.unique(holders).tolist()
        if not store.converted and _strays(source, [entries[n] for n in numbers], entries):
            return None
        for number in numbers:
            (rows,) = np.nonzero(holders == number)
            moves = Moves.of(rows, there[rows] - starts[number])
            found.setdefault(number, []).append(Portion(store, moves, apart))
    placed = []
    for number, portions in found.items():
        entry, count = entries[number], int(np.isin(ranks[number], brought).sum())
        # A source with a store's name and its first row is that store, cut short or out of date.
        itself = {id(opened[source]) for source in sources if _namesakes(source, [entry])}
        cut = any(id(p.source) in itself and p.rows and p.rows.targets.min() == 0 for p in portions)
        if cut or not all(p.source.converted for p in portions):  # Zarr stands for whole stores
            _require_rows(entry, count)
        elif count < entry.rows:
            warn(
                f"The sources have {count:,} of the {entry.rows:,} rows of {entry.path}. "
                "The others are not compared."
            )
        placed.append((entry, portions, count == entry.rows))
    return placed


def _require_rows(entry: Entry, count: int) -> None:
    if count != entry.rows:
        raise DataError(
            f"{entry.path} has {entry.rows:,} rows, but the sources have {count:,} for it. "
            f"{OTHER_SOURCE}"
        )


def _appended_to(sources: Sequence[Source], entries: Sequence[Entry]) -> Entry | None:
    """The one store that all of these went into, one after another."""
    found = [_namesakes(source, entries) for source in sources]
    if sources and len(entries) == 1 and (len(sources) == 1 or not all(found)):
        return entries[0]
    only_first = len(found) > 1 and len(found[0]) == 1 and not any(found[1:])
    return found[0][0] if only_first else None


def _end_to_end(sources: Sequence[Store[ZarrArray]], entry: Entry) -> list[Portion]:
    if len(sources) == 1:
        return [Portion(sources[0])]
    portions, first, axes = [], 0, entry.schema.axes()
    joined = _by_episode(sources) if entry.schema.convention == "replay" else {}
    for source in sources:
        shapes = ((a.spec.shape, axes[path]) for path, a in source.arrays.items() if path in axes)
        count = next((shape[axis] for shape, axis in shapes if axis < len(shape)), 0)
        portions.append(Portion(source, Moves.block(count, first), joined))
        first += count
    _require_rows(entry, first)
    return [*portions, Portion(replace(sources[0], arrays=joined))]


def _by_episode(sources: Sequence[Store[ZarrArray]]) -> dict[str, ZarrArray]:
    """The arrays of replay buffers that have an entry for each episode, end to end."""
    if not all(ENDS in source.arrays for source in sources):
        return {}
    ends = [source.arrays[ENDS].read().astype(np.int64) for source in sources]
    values = {ENDS: np.cumsum(np.concatenate([np.diff(each, prepend=0) for each in ends]))}
    for path in (path for path in sources[0].arrays if path.startswith("meta/") and path != ENDS):
        arrays = [source.arrays[path] for source in sources if path in source.arrays]
        if [array.spec.shape[:1] for array in arrays] == [each.shape for each in ends]:
            values[path] = fitting.concatenated([array.read() for array in arrays], path)
    return {path: ZarrArray.in_memory(f"the sources' {path}", v) for path, v in values.items()}


def _as_uploaded(source: Store[ZarrArray], entry: Entry) -> Store[ZarrArray]:
    groups = episodes.find(source) if ENDS in entry.arrays else []
    return episodes.joined(source, groups) if groups else source


def _counterpart(source: Source, snapshot: Snapshot) -> Entry:
    entries = snapshot.entries
    found = _namesakes(source, entries)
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
