"""``index``: describe the stores that are in a folder or a repo, where they lie."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hubzarr._common.paths import stem
from hubzarr._common.text import counted, format_size, listed
from hubzarr.card.presenting import Presenter
from hubzarr.errors import DataError, StaleIndexError, UsageError, warn
from hubzarr.indexing.building import Indexer
from hubzarr.indexing.model import Entry, Index
from hubzarr.indexing.snapshot import HubRepo, Target
from hubzarr.indexing.writing import single_file
from hubzarr.storage import scratch
from hubzarr.storage.changes import Change, in_commits
from hubzarr.storage.hub.address import Token
from hubzarr.storage.repo import State
from hubzarr.storage.targets import open_destination
from hubzarr.stores import record
from hubzarr.write.committing import front_changes, index_changes, with_retries

_FEW_FILES = 200
_SMALL_FILE = 4 * 10**6


@dataclass(frozen=True)
class IndexReport:
    """What ``index`` found and did."""

    target: str
    url: str | None  # of the repo, or of the pull request
    stores: int
    rows: int
    changed: bool  # whether anything was written
    advice: Sequence[str]


def index(
    target: Target = ".",
    *,
    check: bool = False,
    output: Target | None = None,
    preview: bool | None = None,
    create_pr: bool = False,
    revision: str | None = None,
    token: Token = None,
) -> IndexReport:
    """Index the Zarr stores in a folder or a repo, and write its card and preview. No data moves.

    Args:
        target: A folder, or ``"org/repo"``.
        check: Write nothing, and raise if the index is out of date.
        output: Write only the index, to this file, for ``load(..., index=output)``.
        preview: Whether to write the viewer's tables; by default, as last time, else yes.
        create_pr: Open a pull request instead of committing.
        revision: The branch to index.
        token: A token; by default, this machine's.
    """
    if sum((check, output is not None, create_pr)) > 1:
        raise UsageError("--check, --output and --create-pr exclude each other. Choose one.")
    destination = open_destination(
        target, revision, token, create_pr, writing=not check and output is None
    )
    presenter, built = Presenter(preview), Index()

    def commits(state: State) -> list[list[Change]]:
        nonlocal built
        built = _build(state)
        return in_commits(*front_changes(state, built, presenter))

    if output is not None:
        state = destination.look()
        built = _build(state)
        # No commit serves this index, so every store has to name its own.
        pinned = Index.of(replace(s, commit=s.commit or state.repo.commit) for s in built.stores())
        with scratch.writing(os.fspath(output)):
            Path(output).write_bytes(single_file(pinned))
    elif check:
        state = destination.look()
        built = _build(state)
        if any(index_changes(state, built)[:2]):
            raise StaleIndexError(
                f"The index of {destination.label} {_difference(state, built)}. "
                "Run `hubzarr index`."
            )
    else:
        with_retries(destination, commits, "Index the Zarr stores")
    return IndexReport(
        target=destination.label,
        url=destination.url,
        stores=sum(split.store_count for split in built.splits),
        rows=sum(split.rows for split in built.splits),
        changed=output is not None or destination.commits > 0,
        advice=_advice(destination.label, destination.url is not None, list(built.stores())),
    )


def _build(state: State) -> Index:
    before, pending = state.salvaged_index()
    busy = {stem(path) for path in pending}
    known = {
        path: file for store in before if store.managed for path, file in store.all_files().items()
    }
    indexer = Indexer(state.survey, known)
    skipped = [base + end for base in busy for end in (".zarr", ".zarr.zip", record.ZIP_FOLDER)]
    stores = _pinned(state, indexer.entries(skip=skipped), before)
    # An unfinished upload leaves a mix behind, so what it replaces stays as it was indexed.
    stores += [store for store in before if stem(store.path) in busy]
    if not stores and not pending and not before:
        raise DataError(
            f"{state.repo.label} holds no Zarr store: found no zarr.json, .zgroup, .zarray or "
            "zipped store. Check the target, or add one with `hubzarr upload`."
        )
    notes = [f"{store.name}: {note}" for store in stores for note in store.schema.notes]
    for warning in [*indexer.warnings[:10], *notes[:10]]:
        warn(warning)
    if pending:
        warn(f"An upload of {listed(pending, 3)} is unfinished. Run it again.")
    remaining = {store.path for store in stores} - {*pending}
    ours = (store for store in before if store.managed and store.path in remaining)
    if lost := [
        path for store in ours for path in store.all_files() if path not in state.survey.sizes
    ]:
        warn(
            f"Files that were uploaded are gone, and will now count as empty: {listed(lost, 3)}. "
            "If that was not intended, upload their store again with --overwrite."
        )
    return Index.of(stores, pending)


def _pinned(state: State, stores: list[Entry], before: list[Entry]) -> list[Entry]:
    """The owner of a store that we did not write may change it, so the index names a commit."""
    repo = state.repo
    if not isinstance(repo, HubRepo):
        return stores
    from hubzarr.storage.hub.client import Client

    old = {(store.path, store.digest): store.commit for store in before}
    alive = {c for c in set(old.values()) if c and Client(repo.address).has_revision(c)}
    earlier = (old.get((store.path, store.digest)) for store in stores)
    return [
        store
        if store.managed
        else replace(store, commit=commit if commit in alive else repo.commit)
        for store, commit in zip(stores, earlier, strict=True)
    ]


def _difference(state: State, built: Index) -> str:
    before = {(store.path, store.digest) for store in state.salvaged_index()[0]}
    if not before:
        return "is missing or damaged"
    now = {(store.path, store.digest) for store in built.stores()}
    paths = sorted({path for path, _ in before ^ now})
    return "is out of date" + (f" for {listed(paths, 5)}" if paths else "")


def _advice(label: str, on_hub: bool, stores: Sequence[Entry]) -> list[str]:
    loose = [store for store in stores if not store.managed and store.folder is not None]
    arrays = [array for store in loose for array in store.arrays.values()]
    sizes = [piece.blob.size for array in arrays for piece in array.pieces().values()]
    scattered = len(sizes) > max(_FEW_FILES, 4 * len(arrays)) or len(sizes) > 16 * len(arrays)
    if not scattered or sum(sizes) > _SMALL_FILE * len(sizes):
        return []
    source = f"hf://datasets/{label}" if on_hub else label
    return [
        f"The data lies in {counted(len(sizes), 'file')} of about "
        f"{format_size(sum(sizes) / len(sizes))}, "
        "and on the Hub each costs a rate-limited request. "
        f"It would read much faster in shards: `hubzarr upload {source} ORG/NEW`."
    ]
