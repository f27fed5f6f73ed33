"""Get a repo's index by whatever means, and choose stores from it."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from huggingface_hub import constants

from hubzarr._common import jsonio
from hubzarr._common.paths import stem
from hubzarr._common.text import listed, natural_key
from hubzarr.errors import DataError, UnknownNameError, UnreachableError, UsageError, warn
from hubzarr.indexing.agreement.differences import Comparison
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.agreement.refusing import refusal, require_splits_agree
from hubzarr.indexing.building import build_entries
from hubzarr.indexing.model import DEFAULT_SPLIT, Entry, Index, Split
from hubzarr.indexing.naming import matching, named, tidy
from hubzarr.indexing.parsing import parse_index
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.indexing.writing import single_file
from hubzarr.storage.folder.tree import FolderTree
from hubzarr.storage.repo import Repo, Target
from hubzarr.stores.discovery import find_stores
from hubzarr.stores.scanning import Scanner

DataFiles = str | Sequence[str] | Mapping[str, str | Sequence[str]]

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
    spare = Path(constants.HF_ASSETS_CACHE, "hubzarr", f"{name}.json")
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
        spare.parent.mkdir(parents=True, exist_ok=True)
        (partial := spare.with_suffix(f".{os.getpid()}")).write_bytes(single_file(index))
        partial.replace(spare)
    return snapshot, index


def build_index(
    snapshot: Snapshot, patterns: Sequence[str] = (), skip: Sequence[str] = ()
) -> Index:
    # A tree of its own, so that the listing does not travel with every pickle of a dataset.
    repo, tree, scanner = snapshot.repo, snapshot.tree.at(), Scanner()
    sources = find_stores(scanner, tree, skip=skip)
    if patterns:
        wanted = {source for pattern in patterns for source in matching(pattern, sources)}
        sources = [source for source in sources if source in wanted]
    entries, warnings = build_entries(scanner, sources, hashed=repo.versioned)
    if not entries:
        which = f" that matches {listed(patterns)}" if patterns else ""
        raise DataError(
            f"{repo.label} holds no Zarr store{which}. Check the name, or add one with "
            "`hubzarr upload`."
        )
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
    require_splits_agree(repo.label, entries, snapshot.open)
    return Index.of(entries)


def open_split(
    repo: Repo,
    config: str | None,
    split: str | None,
    data_files: DataFiles | None,
    file: Target | None,
    cached: bool = False,
) -> tuple[Snapshot, Split]:
    """A split, or the stores that ``data_files`` matches as a split of their own."""
    patterns = _patterns(data_files, split)
    snapshot, index = open_index(repo, file, patterns, cached)
    if not patterns:
        return snapshot, index.choose(repo.label, config, split)
    split = None if isinstance(data_files, Mapping) else split
    return snapshot, _split_of(index, snapshot, config, split, patterns)


def choose_store(
    index: Index, label: str, config: str | None, split: str | None, name: str | None
) -> Entry:
    """The store of this name, or the split's only one."""
    if name is not None and len(found := named(name, index.stores(config, split))) == 1:
        return found[0]
    entries = index.choose(label, config, split).stores()
    found = entries if name is None else named(name, entries)
    if len(found) == 1:
        return found[0]
    problem = "several stores" if found else f"no store {name!r}"
    raise (UsageError if found else UnknownNameError)(
        f"{label} has {problem}: pass store= one of {listed(entry.name for entry in entries)}."
    )


def _patterns(data_files: DataFiles | None, split: str | None) -> list[str]:
    if isinstance(data_files, Mapping):
        key = split or (next(iter(data_files)) if len(data_files) == 1 else DEFAULT_SPLIT)
        if key not in data_files:
            raise UnknownNameError(f"data_files has no split {key!r}. It has {listed(data_files)}.")
        data_files = data_files[key]
    if data_files is None:
        return []
    patterns = [data_files] if isinstance(data_files, str | os.PathLike) else list(data_files)
    if not patterns:
        raise UsageError("data_files is empty. Name a store, or leave it out.")
    return [tidy(os.fspath(pattern)) for pattern in patterns]


def _split_of(
    index: Index, snapshot: Snapshot, config: str | None, split: str | None, patterns: Sequence[str]
) -> Split:
    label, known = snapshot.repo.label, index.stores(config)
    found: dict[tuple[str, str, str], Entry] = {}
    for pattern in patterns:
        if not (matches := matching(pattern, known)):
            paths = sorted((entry.path for entry in known), key=natural_key)
            where = f"the config {config!r} of {label}" if config else label
            raise UnknownNameError(
                f"No store in {where} matches {pattern!r}. It has {listed(paths)}."
            )
        found |= {entry.key: entry for entry in matches}

    entries = [entry for entry in found.values() if split in (None, entry.split)]
    if not entries and split == DEFAULT_SPLIT:  # what `datasets` calls any list of files
        entries = list(found.values())
    if not entries:
        raise UnknownNameError(
            f"No store that matches {listed(patterns)} is in the split {split!r}."
        )
    if len(entries) < len(found):
        warn(
            f"{len(found) - len(entries):,} of the stores that match are not in the split "
            f"{split!r}, and are left out. Leave out split= to read them all."
        )
    differences = []
    if len({entry.key[:2] for entry in entries}) > 1:  # those of one split are joined already
        differences = Comparison().among([Member.of_entry(e, snapshot.open) for e in entries])
    if len(configs := sorted({entry.config for entry in entries})) > 1:
        why = f", and {differences[0]}" if differences else ""
        raise UsageError(
            f"The stores that match {listed(patterns)} belong to several configs{why}: pass "
            f"config= one of {listed(configs)}, or a narrower pattern."
        )
    if differences:
        raise refusal(differences[0], "Load them apart, with split= or a narrower pattern.")
    return Split.of(entries[0].config, entries[0].split, entries)
