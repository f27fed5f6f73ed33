"""Check a dataset against its index, and against its source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller

import numpy as np

from hubzarr._common.paths import as_folder, basename, join, stem
from hubzarr._common.progress import byte_bar
from hubzarr._common.text import counted, listed
from hubzarr._common.threads import gather
from hubzarr.arrays import cf
from hubzarr.arrays.comparing import differing
from hubzarr.arrays.dtypes import Array
from hubzarr.arrays.grid import Grid, Selection, boxed, overlapping
from hubzarr.arrays.spec import parse_spec
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.assembling import with_choices
from hubzarr.indexing.building import build_entries, kept_join
from hubzarr.indexing.model import Entry, Index
from hubzarr.indexing.naming import named
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.indexing.writing import single_file
from hubzarr.storage.hub.address import Token
from hubzarr.storage.repo import Repo
from hubzarr.stores.discovery import find_stores
from hubzarr.stores.inputs import Sources, find_sources
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source
from hubzarr.stores.store import Store

_READ_BYTES = 64 * 2**20
_MOST_PROBLEMS = 20
_OTHER_SOURCE = (
    "Give the source of the whole store, with all that was appended to it. If this one has newer "
    "values, upload it with --update, which keeps the rows that it lacks."
)


@dataclass(frozen=True)
class VerifyReport:
    """What ``verify`` found to be in order."""

    target: str
    files: int
    bytes: int
    compared_arrays: int


def verify_repo(
    repo: Repo, given: Sources | None, token: Token, follow_references: bool
) -> VerifyReport:
    snapshot = Snapshot(repo, repo.tree())
    if snapshot.index is None:
        raise DataError(f"{repo.label} has no index to verify against. Run `hubzarr index`.")
    entries = snapshot.entries
    problems = [f"the upload of {path} is unfinished" for path in snapshot.pending]
    if problems := problems + _file_problems(snapshot):
        raise _mismatch_with_index(repo, problems)
    if any(entry.schema.format_version == 1 for entry in entries):  # indexed with no checksum
        _require_same_index(snapshot, snapshot.index)
    scanner, compared = Scanner(), 0
    sources = [] if given is None else find_sources(scanner, given, token, follow_references)
    for source in sources:
        entry = entries[0] if len(entries) == len(sources) == 1 else _counterpart(source, snapshot)
        compared += _compare_store(
            snapshot.open(entry), source.open(scanner), entry.schema.format_version
        )
    files, size = sum(entry.files for entry in entries), sum(entry.bytes for entry in entries)
    return VerifyReport(repo.label, files, size, compared)


def _mismatch_with_index(repo: Repo, problems: Sequence[str]) -> DataError:
    lines = [f"{repo.label} does not match its index ({counted(len(problems), 'problem')}):"]
    lines += [f"  {problem}" for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        lines.append(f"  and {len(problems) - _MOST_PROBLEMS:,} more")
    lines.append(
        "Run the same upload again to repair it; for a store that was appended to, restore the "
        "files from a copy or from the repo's history. Run `hubzarr index` only if the change was "
        "intended: missing chunks then read as empty."
    )
    return DataError("\n".join(lines))


def _file_problems(snapshot: Snapshot) -> list[str]:
    entries, sizes = snapshot.entries, snapshot.sizes
    files = {path: file for entry in entries for path, file in entry.all_files().items()}

    def problem(path: str) -> str | None:
        size = sizes.get(path)
        if size is None:
            return f"{path} is missing"
        if size != files[path].size:
            return f"{path} has {size:,} bytes, not {files[path].size:,}"
        if not snapshot.holds(files[path]):
            return f"{path} has other contents (its hash differs)"
        return None

    problems = gather(problem, list(files), snapshot.tree.width)
    found = (path for entry in entries for path in _unlisted(entry, snapshot))
    problems += [f"{path} is not in the index" for path in found if path not in files]
    return [text for text in problems if text]


def _require_same_index(snapshot: Snapshot, index: Index) -> None:
    """The files are those that the index lists, so indexing them again has to give it back."""
    scanner, entries = Scanner(), {entry.path: entry for entry in snapshot.entries}
    sources = [s for s in find_stores(scanner, snapshot.tree) if s.record or s.path in entries]
    known = {path: file for entry in entries.values() for path, file in entry.all_files().items()}
    version = min((e.schema.format_version for e in entries.values() if not e.managed), default=1)
    mode = kept_join(index.chosen, sources, entries.values())
    built, _ = build_entries(
        scanner, sources, known=known, foreign_version=version, foreign_join=mode
    )
    pinned = (replace(e, commit=entries.get(e.path, e).commit) for e in built)
    again = Index.of(pinned, order=snapshot.order)
    if single_file(with_choices(again, index.chosen, snapshot.open)) != single_file(index):
        raise DataError(
            f"The index of {snapshot.repo.label} lists the right files, but does not describe its "
            "stores as they are. Run `hubzarr index` to write it anew."
        )


def _unlisted(entry: Entry, snapshot: Snapshot) -> Iterator[str]:
    """Files that stock readers would take for chunks, whether the index has them or not."""
    if entry.managed:
        yield from snapshot.zarr_files(entry.path)
    elif entry.folder is not None:
        for path, array in entry.arrays.items():
            folder = as_folder(join(entry.folder, path))
            if not snapshot.tree.has_folder(folder[:-1]):
                continue
            names = [name for name, _ in snapshot.tree.walk(folder)]
            cells = parse_spec(array.metadata, path).keys.parse(names)
            yield from (folder + name for name, cell in zip(names, cells, strict=True) if cell >= 0)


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


def _compare_store(store: Store[ZarrArray], source: Store[ZarrArray], format_version: int) -> int:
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
            _compare_array(store.arrays[path], array, format_version)
            advance(array.spec.nbytes)
    return len(arrays)


def _selections(ours: ZarrArray, theirs: ZarrArray) -> Iterator[Selection]:
    """Boxes that cover whatever either array has stored, and one place where neither has."""
    grid = Grid(ours.spec.shape, ours.spec.chunks)
    stored = [
        overlapping(grid, *array.spec.grid.boxes(array.census()[0])) for array in (ours, theirs)
    ]
    ids = np.union1d(*stored)
    gap = int(np.argmin(np.append(ids, -1) == np.arange(len(ids) + 1)))
    ids = np.union1d(ids, [gap]) if gap < grid.size else ids
    return (box for _, box in boxed(grid, ids, _READ_BYTES // ours.spec.chunk_bytes))


def _decoded(stored: Array, coding: cf.Coding | None) -> Array:
    if coding is None:
        return stored
    return (cf.fitted(coding, stored) if coding.units else coding).decode(stored)


def _compare_array(ours: ZarrArray, theirs: ZarrArray, format_version: int) -> None:
    def mismatch(what: str, mine: object, other: object) -> DataError:
        return DataError(
            f"{ours.label} differs from its source: {what} is {mine} there and {other} in "
            f"{theirs.label}. {_OTHER_SOURCE}"
        )

    if ours.spec.shape != theirs.spec.shape:
        raise mismatch("the shape", ours.spec.shape, theirs.spec.shape)
    codings = [
        cf.coding_of(array.spec, format_version) if all(array.spec.dims) else None
        for array in (ours, theirs)
    ]
    stored_alike = codings[0] == codings[1] or not any(theirs.spec.dims)
    if stored_alike and ours.spec.dtype != theirs.spec.dtype:
        raise mismatch("the dtype", ours.spec.dtype, theirs.spec.dtype)
    for box in _selections(ours, theirs):
        mine, other = gather(methodcaller("read", box), (ours, theirs))
        if not stored_alike:
            mine, other = _decoded(mine, codings[0]), _decoded(other, codings[1])
        if (wrong := differing(mine, other)).any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            place = [int(side[0] + k) for side, k in zip(box, at, strict=True)]
            raise mismatch(f"the value at {place}", mine[at], other[at])
