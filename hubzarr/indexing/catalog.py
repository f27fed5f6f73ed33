"""Get a repo's index by whatever means."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hubzarr._common import jsonio
from hubzarr._common.paths import stem
from hubzarr._common.text import listed
from hubzarr.errors import DataError, StaleIndexError, UnreachableError, UsageError, warn
from hubzarr.indexing.agreement.refusing import require_splits_agree
from hubzarr.indexing.assembling import with_choices
from hubzarr.indexing.building import build_entries, kept_join, with_join
from hubzarr.indexing.choosing import DataFiles, choose_files, choose_split, patterns_of
from hubzarr.indexing.model import Index, Split
from hubzarr.indexing.naming import matching
from hubzarr.indexing.ordering import read_order
from hubzarr.indexing.parsing import parse_index
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.indexing.writing import single_file
from hubzarr.storage import assets
from hubzarr.storage.folder.tree import FolderTree
from hubzarr.storage.repo import INDEX_FILE, Repo, Target
from hubzarr.stores.discovery import find_stores
from hubzarr.stores.scanning import Scanner

_advised: set[str] = set()


def open_index(
    repo: Repo, file: Target | None = None, patterns: Sequence[str] = (), cached: bool = False
) -> tuple[Snapshot, Index]:
    """The index in ``file``, else the repo's own, else one built now for matching stores.

    With ``cached``, all is read through copies on this machine, which then serve offline.
    """
    if cached and file is None:
        return _open_cached(repo, patterns)
    snapshot = Snapshot(repo, repo.cached_tree(patient=True) if cached else repo.tree())
    if file is None:
        return _own_index(snapshot) or (snapshot, build_index(snapshot, patterns))
    try:
        data = Path(file).read_bytes()
    except OSError as error:
        raise UsageError(
            f"Cannot read the index {file}: {error.strerror}. Write one with "
            f"`hubzarr index {repo.label} --output FILE`."
        ) from None
    return snapshot, parse_index(data, os.fspath(file), FolderTree(Path(file).parent).get)


def _own_index(snapshot: Snapshot) -> tuple[Snapshot, Index] | None:
    """Stores are read where stock readers find them, unless an upload is replacing them."""
    if snapshot.index is None:
        return None
    return replace(snapshot, pinned=frozenset(map(stem, snapshot.pending))), snapshot.index


def _open_cached(repo: Repo, patterns: Sequence[str]) -> tuple[Snapshot, Index]:
    """An index that had to be built is kept, since it cannot be built again offline."""
    from hubzarr.storage.hub.cached_tree import warn_offline

    name = jsonio.fingerprint([repo.label, repo.revision, patterns])
    spare = assets.path(f"{name}.json")
    snapshot = Snapshot(repo, repo.cached_tree(patient=not spare.exists()))
    try:
        if found := _own_index(snapshot):
            return found
    except UnreachableError:
        if not spare.exists():
            raise
        warn_offline(repo.label)
        return snapshot, parse_index(spare.read_bytes(), str(spare), snapshot.tree.get)
    index = build_index(Snapshot(repo, repo.tree()), patterns)
    with contextlib.suppress(OSError):
        assets.write_whole(spare, single_file(index))
    return snapshot, index


def build_index(snapshot: Snapshot, patterns: Sequence[str] = ()) -> Index:
    # A tree of its own, so that the listing does not travel with every pickle of a dataset.
    repo, tree, scanner = snapshot.repo, snapshot.tree.at(), Scanner()
    if not repo.atomic and tree.size(INDEX_FILE) is not None:  # it had none a moment ago
        raise StaleIndexError(f"{repo.label} began to change while it was opened. Open it again.")
    sources = find_stores(scanner, tree)
    if patterns:
        wanted = {source for pattern in patterns for source in matching(pattern, sources)}
        sources = [source for source in sources if source in wanted]
    chosen = Snapshot(repo, tree).chosen
    mode = kept_join(chosen, sources)
    entries, warnings = build_entries(scanner, sources, hashed=repo.hashed, foreign_join=mode)
    if not entries:
        which = f" that matches {listed(patterns)}" if patterns else ""
        advice = "Check the name, or add one with `hubzarr upload`."
        if within := sorted(tree.datasets_within()):
            advice = f"Add the folder of one of the datasets below it: {listed(within, 5)}."
        raise DataError(f"{repo.label} holds no Zarr store{which}. {advice}")
    if repo.remote and repo.label not in _advised:
        _advised.add(repo.label)
        warn(
            f"{repo.label} has no index, so one was built in memory. To make opening instant, run "
            f"`hubzarr index {repo.label}`; without write access, add --output FILE and pass "
            "index=FILE."
        )
    for warning in warnings[:5]:
        warn(warning)
    entries = [replace(entry, commit=tree.commit) for entry in entries]
    chosen = with_join(chosen, (entry for entry in entries if not entry.managed), mode)
    require_splits_agree(repo.label, entries, chosen, snapshot.open)
    return with_choices(Index.of(entries, order=read_order(tree)), chosen, snapshot.open)


def open_split(
    repo: Repo,
    config: str | None,
    split: str | None,
    data_files: DataFiles | None,
    file: Target | None,
    cached: bool = False,
) -> tuple[Snapshot, Split]:
    """A split, or the stores that ``data_files`` matches as a split of their own."""
    patterns = patterns_of(data_files, split)
    snapshot, index = open_index(repo, file, patterns, cached)
    if not patterns:
        return snapshot, choose_split(index, snapshot, config, split)
    split = None if isinstance(data_files, Mapping) else split
    return snapshot, choose_files(index, snapshot, config, split, patterns)
