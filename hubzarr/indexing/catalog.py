"""Get a repo's index by whatever means, and choose stores from it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from hubzarr._common.paths import basename
from hubzarr._common.text import listed, natural_key
from hubzarr.errors import DataError, UnknownNameError, UsageError, warn
from hubzarr.indexing.building import Indexer
from hubzarr.indexing.entries import Placement
from hubzarr.indexing.model import DEFAULT_SPLIT, Entry, Index, Split
from hubzarr.indexing.parsing import parse_index
from hubzarr.indexing.snapshot import FolderRepo, HubRepo, Repo, Target
from hubzarr.stores.sources import Located

DataFiles = str | Sequence[str] | Mapping[str, str | Sequence[str]]
Named = TypeVar("Named", Entry, Placement)

_advised: set[str] = set()


def open_index(repo: Repo, file: Target | None = None, patterns: Sequence[str] = ()) -> Index:
    """The index in ``file``, else the repo's own, else one built now for matching stores."""
    if file is None:
        return repo.index_or(lambda: build_index(repo, patterns), patterns)
    try:
        data = Path(file).read_bytes()
    except OSError as error:
        raise UsageError(
            f"Cannot read the index {file}: {error.strerror}. Write one with "
            f"`hubzarr index {repo.label} --output FILE`."
        ) from None
    return parse_index(data, os.fspath(file), FolderRepo(Path(file).parent).read)


def open_split(
    repo: Repo,
    config: str | None,
    split: str | None,
    data_files: DataFiles | None,
    file: Target | None,
) -> Split:
    """A split, or the stores that ``data_files`` matches as a split of their own."""
    patterns = _patterns(data_files, split)
    index = open_index(repo, file, patterns)
    if not patterns:
        return index.choose(repo.label, config, split)
    return _matching(
        index, repo.label, config, None if isinstance(data_files, Mapping) else split, patterns
    )


def choose_store(
    index: Index, label: str, config: str | None, split: str | None, name: str | None
) -> Entry:
    """The store of this name or path, or the split's only one."""
    if name is not None:
        splits = [s for s in index.splits if config in (None, s.config) and split in (None, s.name)]
        known = [store for each in splits for store in each.stores()]
        if len(found := [store for store in known if name in (store.name, store.path)]) == 1:
            return found[0]
    stores = index.choose(label, config, split).stores()
    found = [store for store in stores if name in (None, store.name, store.path)]
    if len(found) == 1:
        return found[0]
    problem = "several stores" if found else f"no store {name!r}"
    raise (UsageError if found else UnknownNameError)(
        f"{label} has {problem}: pass store= one of {listed(store.name for store in stores)}."
    )


def build_index(repo: Repo, patterns: Sequence[str] = (), skip: Sequence[str] = ()) -> Index:
    on_hub = isinstance(repo, HubRepo)
    streamed = (
        HubRepo(repo.address, repo.revision, repo.commit) if isinstance(repo, HubRepo) else repo
    )
    indexer = Indexer(streamed.survey())

    def wanted(located: list[Located]) -> list[Located]:
        places = [store.place for store in located]
        paths = {place.path for pattern in patterns for place in _matched(pattern, places)}
        return [store for store in located if not patterns or store.place.path in paths]

    stores = indexer.entries(wanted, skip, hashed=on_hub)
    if not stores:
        matching = f" that matches {listed(patterns)}" if patterns else ""
        raise DataError(
            f"{repo.label} holds no Zarr store{matching}. Check the name, or add one with "
            "`hubzarr upload`."
        )
    if on_hub and repo.label not in _advised:
        _advised.add(repo.label)
        warn(
            f"{repo.label} has no index, so one was built in memory. To make opening instant, run "
            f"`hubzarr index {repo.label}`; without write access, add --output FILE and pass "
            "index=FILE."
        )
    for warning in indexer.warnings[:5]:
        warn(warning)
    return Index.of(replace(store, commit=streamed.commit) for store in stores)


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
    return [os.fspath(pattern).removeprefix("./").rstrip("/") for pattern in patterns]


def _fits(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Match a path or a folder above it, part by part, so that only "**" crosses folders."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_fits(pattern[1:], parts[skip:]) for skip in range(len(parts) + 1))
    same = bool(parts) and (parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0]))
    return same and _fits(pattern[1:], parts[1:])


def _matched(pattern: str, stores: Sequence[Named]) -> list[Named]:
    """The stores that a pattern gives by path; failing that by name, and then by last part."""
    rules: list[Callable[[Named], bool]] = [
        lambda store: pattern == store.path,
        lambda store: _fits(pattern.split("/"), store.path.split("/")),
        lambda store: _fits(pattern.split("/"), store.name.split("/")),
        lambda store: _fits([pattern], [basename(store.path)]),
    ]
    return next(filter(None, (list(filter(rule, stores)) for rule in rules)), [])


def _matching(
    index: Index, label: str, config: str | None, split: str | None, patterns: Sequence[str]
) -> Split:
    known = [
        store for each in index.splits if config in (None, each.config) for store in each.stores()
    ]
    found: dict[tuple[str, str, str], Entry] = {}
    for pattern in patterns:
        if not (matches := _matched(pattern, known)):
            paths = sorted((store.path for store in known), key=natural_key)
            where = f"the config {config!r} of {label}" if config else label
            raise UnknownNameError(
                f"No store in {where} matches {pattern!r}. It has {listed(paths)}."
            )
        found |= {store.key: store for store in matches}

    stores = [store for store in found.values() if split in (None, store.split)]
    if not stores and split == DEFAULT_SPLIT:  # what `datasets` calls any list of files
        stores = list(found.values())
    if not stores:
        raise UnknownNameError(
            f"No store that matches {listed(patterns)} is in the split {split!r}."
        )
    if len(stores) < len(found):
        warn(
            f"{len(found) - len(stores):,} of the stores that match are not in the split "
            f"{split!r}, "
            "and are left out. Leave out split= to read them all."
        )
    if len(configs := sorted({store.config for store in stores})) > 1:
        raise UsageError(
            f"The stores that match {listed(patterns)} belong to several configs: pass config= "
            f"one of {listed(configs)}, or a narrower pattern."
        )
    return Split.of(stores[0].config, stores[0].split, stores)
