"""Describe the stores that are in a folder or a repo, where they lie."""

import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hubzarr._common.paths import stem
from hubzarr._common.text import counted, format_size, listed
from hubzarr.card.about import About
from hubzarr.card.presenting import Presenter
from hubzarr.errors import DataError, NewerFormatError, StaleIndexError, warn
from hubzarr.indexing.agreement.refusing import require_splits_agree
from hubzarr.indexing.assembling import with_choices
from hubzarr.indexing.building import build_entries, kept_join, with_join
from hubzarr.indexing.choices import Mode
from hubzarr.indexing.corrections import reconciled
from hubzarr.indexing.model import Entry, Index, Key, Lazy
from hubzarr.indexing.ordering import by_coordinate, is_sorted
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.indexing.statistics.accounts import StoreStatistics
from hubzarr.indexing.statistics.ledger import LEDGER_FILE
from hubzarr.indexing.statistics_keys import key_of
from hubzarr.indexing.writing import single_file
from hubzarr.storage import scratch
from hubzarr.storage.changes import Put, is_metadata, puts
from hubzarr.storage.repo import INDEX_FILE, MovedError, Repo, Target
from hubzarr.stores import record
from hubzarr.stores.discovery import find_stores
from hubzarr.stores.scanning import Scanner
from hubzarr.write.committing import (
    Steps,
    explaining_remains,
    front_changes,
    index_changes,
    with_retries,
)
from hubzarr.write.measuring.keeping import Measured, ledger_additions, with_statistics
from hubzarr.write.statistics import Chosen, in_place

_FEW_FILES = 200
_SMALL_FILE = 4 * 10**6
_KEEPING_SECONDS = 600  # the Hub limits commits by the hour, and slows down after thousands
_MESSAGE = "Index the Zarr stores"

Measure = Callable[[Sequence[Entry], Snapshot, Chosen], list[Entry]]
"""Gives the entries with their statistics."""


@dataclass(frozen=True)
class IndexReport:
    """What ``index`` found and did."""

    target: str
    url: str | None  # of the repo, or of the pull request
    stores: int
    rows: int
    changed: bool  # whether anything was written
    advice: Sequence[str]


def reindex(
    repo: Repo,
    check: bool,
    output: Target | None,
    preview: bool | None,
    about: About,
    join: Mode | None,
    sort: bool,
    stats: bool | None,
) -> IndexReport:
    presenter, built, repairs = Presenter(preview, about), Index(), list[Put]()
    measured: dict[str, StoreStatistics] = {}  # a second attempt does not read again
    advice: list[str] = []

    def measure(entries: Sequence[Entry], snapshot: Snapshot, chosen: Chosen) -> list[Entry]:
        if stats and not check:
            due = (entry for entry in entries if key_of(entry) not in measured)
            _collect(repo, in_place(due, snapshot, chosen), measured)
        if stats is False:
            return [replace(entry, statistics=Lazy()) for entry in entries]
        found = with_statistics(entries, snapshot, measured)
        lacking = [entry.name for entry in found if entry.rows and not entry.statistics.get()]
        advice[:] = _without_statistics(lacking if stats or LEDGER_FILE in snapshot.sizes else [])
        return found

    def steps(snapshot: Snapshot) -> Steps:
        nonlocal built, repairs
        if repairs := _repairs(snapshot):
            return repairs, []
        built = _build(snapshot, join, sort, measure)
        return front_changes(snapshot, built, presenter, drop_statistics=stats is False)

    if output is None and not check:
        repo.require_write_access()
        with explaining_remains(repo):
            with_retries(repo, steps, _MESSAGE, more=lambda: bool(repairs))
    else:
        built = _build(snapshot := Snapshot.of(repo), join, sort, measure)
        if output is not None:  # no commit serves this index, so every store has to name its own
            pinned = (replace(e, commit=e.commit or snapshot.tree.commit) for e in built.stores())
            index = Index.of(pinned, order=(entry.key for entry in built.stores()))
            index = with_choices(index, built.chosen, snapshot.open, built)
            with scratch.writing(os.fspath(output)):
                Path(output).write_bytes(single_file(index))
        elif any(index_changes(snapshot, built)[:2]):
            command = "hubzarr index --sort" if sort else "hubzarr index"
            raise StaleIndexError(
                f"The index of {repo.label} {_difference(snapshot, built)}. Run `{command}`."
            )
        elif stats and advice:
            raise StaleIndexError(advice[0])
    entries = built.stores()
    rows, changed = sum(entry.rows for entry in entries), output is not None or repo.commits > 0
    advice += [*_advice(repo, entries), *_unsorted(built)]
    return IndexReport(repo.label, repo.url, len(entries), rows, changed, advice)


def _collect(
    repo: Repo, found: Iterable[tuple[Measured, bool]], measured: dict[str, StoreStatistics]
) -> None:
    """Add to ``measured``, and now and then to the ledger, where a later run finds it."""
    commits, kept_at = repo.commits, time.monotonic()
    for batch, is_last in found:
        measured.update(batch)
        # The last go with the tables, which are written anew only if the ledger changes.
        if not is_last and time.monotonic() - kept_at >= _KEEPING_SECONDS:
            snapshot = Snapshot.of(repo)
            version, (early, last) = snapshot.version, ledger_additions(snapshot, measured)
            for changes in repo.commit_size.cut(early, last) if repo.atomic else [[*early, *last]]:
                version = repo.commit(changes, version, _MESSAGE)
            kept_at = time.monotonic()
    if repo.commits > commits:  # so look again
        raise MovedError(f"{repo.label} keeps changing. Run the same command again.")


def _salvaged(snapshot: Snapshot) -> tuple[list[Entry], list[str]]:
    """The stores and the pending paths of the index, or nothing if it is damaged."""
    try:
        entries = snapshot.entries if snapshot.index else []
        for entry in entries:
            entry.all_files()
        return entries, snapshot.pending
    except NewerFormatError:
        raise
    except DataError:
        return [], []


def _foreign_version(snapshot: Snapshot, before: Sequence[Entry]) -> int:
    """Stores with no record keep their version, also where only a damaged index still tells it."""
    text = b"" if before else snapshot.read(INDEX_FILE) or b""
    if b'"stores"' in text and not re.search(rb'"format_version":\s*2|"checksum":\s*"', text):
        return 1
    versions = (entry.schema.format_version for entry in before if not entry.managed)
    return min(versions, default=record.FORMAT_VERSION)


def _repairs(snapshot: Snapshot) -> list[Put]:
    """Carry an edit of our stores' metadata over to its other copy, so that all readers agree."""
    before, pending = _salvaged(snapshot)
    files: dict[str, bytes] = {}
    for entry in before:
        if entry.managed and entry.folder and not entry.commit and entry.path not in pending:
            known = [file for file in entry.detail.get().other_files if is_metadata(file.path)]
            there = {*filter(is_metadata, snapshot.zarr_files(entry.path))}
            if there and (len(there) != len(known) or not all(map(snapshot.holds, known))):
                files |= reconciled(entry, snapshot.tree)
    repairs = [put for put in puts(files) if not snapshot.holds(put.file)]
    if repairs:
        paths = listed((put.path for put in repairs), 3)
        warn(f"Metadata was edited in only one of its two places, so {paths} will follow suit.")
    return repairs


def _build(snapshot: Snapshot, join: Mode | None, sort: bool, measure: Measure) -> Index:
    before, pending = _salvaged(snapshot)
    busy = {stem(path) for path in pending}
    ours = [entry for entry in before if entry.managed]
    known = {path: file for entry in ours for path, file in entry.all_files().items()}
    skipped = [base + end for base in busy for end in (".zarr", ".zarr.zip", record.ZIP_FOLDER)]
    sources = find_stores(scanner := Scanner(), snapshot.tree, skip=skipped)
    version = _foreign_version(snapshot, before)
    mode = join or kept_join(snapshot.chosen, sources, before)
    entries, warnings = build_entries(
        scanner,
        sources,
        known=known,
        before={entry.path: entry for entry in before},
        foreign_version=version,
        foreign_join=mode,
    )
    entries = _pinned(snapshot, entries, before)
    # An unfinished upload leaves a mix behind, so what it replaces stays as it was indexed.
    entries += [entry for entry in before if stem(entry.path) in busy]
    if not entries and not pending and not before:
        raise DataError(
            f"{snapshot.repo.label} holds no Zarr store: found no zarr.json, .zgroup, .zarray or "
            "zipped store. Check the target, or add one with `hubzarr upload`."
        )
    notes = [f"{entry.name}: {note}" for entry in entries for note in entry.schema.notes]
    for warning in [*warnings[:10], *notes[:10]]:
        warn(warning)
    if pending:
        warn(f"An upload of {listed(pending, 3)} is unfinished. Run it again.")
    remaining = {entry.path for entry in entries} - {*pending}
    expected = (path for entry in ours if entry.path in remaining for path in entry.all_files())
    if lost := [path for path in expected if path not in snapshot.sizes]:
        warn(
            f"Files that were uploaded are gone, and will now count as empty: {listed(lost, 3)}. "
            "If that was not intended, restore them from a copy or from the repo's history, then "
            "run `hubzarr index` again."
        )
    chosen = with_join(snapshot.chosen, (e for e in entries if join or not e.managed), mode)
    require_splits_agree(snapshot.repo.label, entries, chosen, snapshot.open)
    entries = measure(entries, snapshot, chosen)
    index = Index.of(entries, pending, snapshot.order)
    index = Index.of(entries, pending, _sorted(index)) if sort else index
    return with_choices(index, chosen, snapshot.open)


def _sorted(index: Index) -> list[Key]:
    order = []
    for split in index.splits:
        stores = split.stores()
        if (ordered := by_coordinate(stores)) is None and len(stores) > 1:
            name = next(entry.name for entry in stores if entry.rows and not entry.extent)
            warn(
                f"The split {split.name!r} of the config {split.config!r} keeps its order: in "
                f"{name!r}, not every row has a time or a number as its coordinate."
            )
        order += [entry.key for entry in ordered or stores]
    return order


def _without_statistics(names: Sequence[str]) -> list[str]:
    advice = f"There are no statistics of {listed(names, 3)}. `hubzarr index --stats` adds them."
    return [advice] if names else []


def _unsorted(index: Index) -> list[str]:
    return [
        f"The stores of the split {split.name!r} of the config {split.config!r} are not in the "
        "order of their times. --sort puts them in it."
        for split in index.splits
        if split.choices.join != "position"
        if (stores := split.stores())[0].schema.is_timed and not is_sorted(stores)
    ]


def _pinned(snapshot: Snapshot, entries: list[Entry], before: list[Entry]) -> list[Entry]:
    """The owner of a store that we did not write may change it, so the index names a commit."""
    alive = set(filter(snapshot.repo.has_commit, {e.commit for e in before if e.commit}))
    old = {(entry.path, entry.digest): entry.commit for entry in before if entry.commit in alive}
    return [
        e if e.managed else replace(e, commit=old.get((e.path, e.digest), snapshot.tree.commit))
        for e in entries
    ]


def _difference(snapshot: Snapshot, built: Index) -> str:
    before = {(entry.path, entry.digest) for entry in _salvaged(snapshot)[0]}
    if not before:
        return "is missing or damaged"
    now = {(entry.path, entry.digest) for entry in built.stores()}
    paths = sorted({path for path, _ in before ^ now})
    return "is out of date" + (f" for {listed(paths, 5)}" if paths else "")


def _advice(repo: Repo, entries: Sequence[Entry]) -> list[str]:
    loose = [entry for entry in entries if not entry.managed and entry.folder is not None]
    arrays = [array for entry in loose for array in entry.arrays.values()]
    sizes = [piece.blob.size for array in arrays for piece in array.pieces().values()]
    scattered = len(sizes) > max(_FEW_FILES, 4 * len(arrays)) or len(sizes) > 16 * len(arrays)
    if not scattered or sum(sizes) > _SMALL_FILE * len(sizes):
        return []
    return [
        f"The data lies in {counted(len(sizes), 'file')} of about "
        f"{format_size(sum(sizes) / len(sizes))}, and on the Hub each costs a rate-limited "
        f"request. It would read much faster in shards: `hubzarr upload {repo.uri} ORG/NEW`."
    ]
