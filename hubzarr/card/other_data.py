"""Find data of the user's that `load_dataset` reads, and keep our files from displacing it."""

import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hubzarr._common.paths import ancestors, join
from hubzarr.card.inference import Loaded, infer, is_data, is_metadata_table, is_visible, suffixes
from hubzarr.card.overview import zarr_format
from hubzarr.indexing.model import Entry
from hubzarr.storage.repo import INDEX_FILE
from hubzarr.stores import record

_ZARR = re.compile(r"\.zarr(/|\.zip$)|(^|/)zarr\.json$")
_TABLE_SUFFIXES = {"csv", "tsv", "parquet", "arrow", "jsonl"}


@dataclass(frozen=True)
class OtherData:
    """Files of the user's that `load_dataset` reads."""

    files: list[str]
    pin: dict[str, Any] | None  # a config that names them, if our files would change the result


def find_other_data(stores: Sequence[Entry], paths: Collection[str]) -> OtherData | None:
    """Look through ``paths``, which may or may not hold the stores and the index yet."""
    places = {place for store in stores for place in _places(store)}

    def is_theirs(path: str) -> bool:
        ours = path == INDEX_FILE or path.endswith(record.SUFFIX) or _ZARR.search(path)
        return not ours and is_visible(path) and not _within(path, places)

    theirs = set(filter(is_theirs, paths))
    if not any(map(is_data, theirs)) or (loaded := infer(theirs)) is None:
        return None
    files = [path for split in loaded.splits.values() for path in split]
    if loaded.format == "harbor" and not any(path.endswith("task.toml") for path in files):
        return None  # notes in Markdown, which give no rows

    if not any(_TABLE_SUFFIXES.intersection(suffixes(path)) for path in files):
        # A figure or a licence is no data set if stores from other tools already hide it.
        records = {
            path.removesuffix(record.SUFFIX) for path in paths if path.endswith(record.SUFFIX)
        }
        foreign = {
            place for store in stores if not _has_record(store, records) for place in _places(store)
        }
        today = infer(theirs | {path for path in paths if _within(path, foreign)})
        if today is None or today.format != loaded.format:
            return None
        if any(path.endswith("zarr.json") for split in today.splits.values() for path in split):
            return None

    after = {*paths, *_written(stores)}
    # Zips may hold JSON, in which case the index would be read along with them.
    unchanged = loaded.format != "zip" and infer(after) == loaded
    return OtherData(files, None if unchanged else _pin(loaded, after))


def _places(store: Entry) -> list[str]:
    return [store.folder, *store.zips] if store.folder else [*store.zips]


def _within(path: str, places: Collection[str]) -> bool:
    return any(place in places for place in (path, *ancestors(path)))


def _has_record(store: Entry, records: Collection[str]) -> bool:
    return any(
        stem in records
        for place in _places(store)
        for stem in (place, _stem(place), posixpath.join(posixpath.dirname(place), store.name))
    )


def _stem(place: str) -> str:
    return place.removesuffix(".zip").removesuffix(".zarr")


def _written(stores: Sequence[Entry]) -> Iterator[str]:
    """The files of ours that count in the inference, whether or not they are there yet."""
    yield INDEX_FILE
    for store in stores:
        yield from store.zips
        yield from (_stem(place) + record.SUFFIX for place in _places(store)[:1])
        if store.folder is not None and zarr_format(store) == 3:
            nodes = {node for path in store.arrays for node in (path, *ancestors(path))}
            yield from (join(store.folder, node, "zarr.json") for node in nodes)


def _pin(loaded: Loaded, paths: Collection[str]) -> dict[str, Any]:
    candidates = sorted(path for path in paths if is_visible(path) and is_data(path))
    data_files = [
        {"split": split, "path": _patterns(files, candidates)}
        for split, files in loaded.splits.items()
    ]
    return {"config_name": "default", "data_files": data_files}


def _patterns(files: list[str], candidates: list[str]) -> list[str]:
    """Find the broadest globs that give just ``files``, in order, so that new ones join in."""
    for pattern_of in _GLOBS:
        matches = defaultdict(list)
        for path in candidates:
            matches[pattern_of(path)].append(path)
        patterns = list(dict.fromkeys(map(pattern_of, files)))
        matched = [path for pattern in patterns for path in matches[pattern]]
        if files in (matched, sorted(matched, key=is_metadata_table)):
            return patterns
    return [glob.escape(path) for path in files]


def _any_like(path: str) -> str:
    return "*" + glob.escape(posixpath.splitext(path)[1])


def _under_top(path: str, name: str) -> str:
    top, slash, _ = path.partition("/")
    return f"{glob.escape(top)}/**/{name}" if slash else glob.escape(path)


# Each gives the glob of its kind that matches a path. Globs of one kind never overlap.
_GLOBS: tuple[Callable[[str], str], ...] = (
    lambda path: f"**/{_any_like(path)}",
    lambda path: _under_top(path, _any_like(path)),
    lambda path: _under_top(path, "*"),
    lambda path: posixpath.join(glob.escape(posixpath.dirname(path)), _any_like(path)),
)
