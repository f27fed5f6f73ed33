"""``verify``: check a dataset against its index, and against its source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
from hubzarr.indexing.model import Entry
from hubzarr.indexing.opening import IndexedStore
from hubzarr.indexing.snapshot import Repo, Target, open_repo
from hubzarr.storage.hub.address import Token
from hubzarr.storage.repo import State
from hubzarr.stores.inputs import Source, Sources, open_sources
from hubzarr.stores.reading import ZarrArray
from hubzarr.write.committing import Holdings

_READ_BYTES = 64 * 2**20
_MOST_PROBLEMS = 20


@dataclass(frozen=True)
class VerifyReport:
    """What ``verify`` found to be in order."""

    target: str
    files: int
    bytes: int
    compared_arrays: int


def verify(
    target: Target,
    source: Sources | None = None,
    *,
    follow_references: bool = False,
    revision: str | None = None,
    token: Token = None,
) -> VerifyReport:
    """Check each file against the index by size and hash, without downloading it.

    With ``source``, also download the stores of that name and compare every value.
    Raises ``HubzarrError`` with the files that are wrong, or with the first value that differs.
    """
    repo = open_repo(target, revision, token)
    if (index := repo.index()) is None:
        raise DataError(f"{repo.label} has no index to verify against. Run `hubzarr index`.")
    state, stores = State(repo, repo.survey(), None), list(index.stores())
    problems = [f"the upload of {path} is unfinished" for path in index.pending.get()]
    problems += _file_problems(state, stores)
    if problems:
        raise _mismatch_with_index(repo, problems)
    compared = 0
    if source is not None:
        sources = open_sources(source, token=token, follow_references=follow_references)
        compared = sum(
            _compare_store(repo, _counterpart(repo, each, stores, len(sources)), each)
            for each in sources
        )
    return VerifyReport(
        repo.label, sum(s.files for s in stores), sum(s.bytes for s in stores), compared
    )


def _mismatch_with_index(repo: Repo, problems: Sequence[str]) -> DataError:
    lines = [f"{repo.label} does not match its index ({counted(len(problems), 'problem')}):"]
    lines += [f"  {problem}" for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        lines.append(f"  and {len(problems) - _MOST_PROBLEMS:,} more")
    lines.append(
        "Run the upload again to repair it, or `hubzarr index` if the change was intended."
    )
    return DataError("\n".join(lines))


def _file_problems(state: State, stores: Sequence[Entry]) -> list[str]:
    files = {path: file for store in stores for path, file in store.all_files().items()}

    def problem(path: str) -> str | None:
        size = state.survey.sizes.get(path)
        if size is None:
            return f"{path} is missing"
        if size != files[path].size:
            return f"{path} has {size:,} bytes, not {files[path].size:,}"
        return None if state.holds(files[path]) else f"{path} has other contents (its hash differs)"

    problems = gather(problem, list(files), state.survey.tree.files.width)
    holdings = Holdings(state)
    found = (path for store in stores for path in _unlisted(holdings, store, state))
    problems += [f"{path} is not in the index" for path in found if path not in files]
    return [text for text in problems if text]


def _unlisted(holdings: Holdings, store: Entry, state: State) -> Iterator[str]:
    """Files that stock readers would take for chunks, whether the index has them or not."""
    if store.managed:
        yield from holdings.zarr_files(store.path)
    elif store.folder is not None:
        for path, entry in store.arrays.items():
            folder = as_folder(join(store.folder, path))
            if not state.survey.tree.has_folder(folder[:-1]):
                continue
            names = [name for name, _ in state.survey.tree.walk(folder)]
            cells = parse_spec(entry.metadata, path).keys.parse(names)
            yield from (folder + name for name, cell in zip(names, cells, strict=True) if cell >= 0)


def _counterpart(repo: Repo, source: Source, stores: Sequence[Entry], count: int) -> Entry:
    if len(stores) == 1 and count == 1:
        return stores[0]
    found = [s for s in stores if source.name in (s.name, stem(s.path))]
    found = found or [s for s in stores if basename(s.name) == basename(source.name)]
    if len(found) > 1:  # one name in several splits: the source's own path may tell
        found = [
            s for s in found if stem(source.origin.location).endswith(f"/{s.split}/{s.name}")
        ] or found
    if len(found) != 1:
        raise UsageError(
            f"Cannot tell which store of {repo.label} came from {source.store.label}: it has "
            f"{listed(s.path for s in found or stores)}. "
            "Give a source that is named like one of them."
        )
    return found[0]


def _compare_store(repo: Repo, entry: Entry, source: Source) -> int:
    store, arrays = IndexedStore(repo, entry), source.store.arrays
    for error in source.store.unreadable.values():
        raise error
    if odd := sorted(arrays.keys() ^ store.detail.arrays.keys()):
        has, lacks = source.store.label, store.label
        if odd[0] not in arrays:
            has, lacks = lacks, has
        raise DataError(
            f"The array {odd[0]!r} is in {has} but not in {lacks}. "
            "Upload it again with --overwrite."
        )
    with byte_bar("Comparing", sum(array.spec.nbytes for array in arrays.values())) as advance:
        for path, array in arrays.items():
            _compare_array(store.array(path), array)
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


def _compare_array(ours: ZarrArray, theirs: ZarrArray) -> None:
    def mismatch(what: str, mine: object, other: object) -> DataError:
        return DataError(
            f"{ours.label} differs from its source: {what} is {mine} there and {other} in "
            f"{theirs.label}. Upload it again with --overwrite."
        )

    if ours.spec.shape != theirs.spec.shape:
        raise mismatch("the shape", ours.spec.shape, theirs.spec.shape)
    codings = [
        cf.coding_of(array.spec) if all(array.spec.dims) else None for array in (ours, theirs)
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
