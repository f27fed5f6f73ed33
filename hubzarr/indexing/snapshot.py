"""A repo at one version: its files, its index and its stores."""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hubzarr._common.memo import Memo
from hubzarr._common.paths import ancestors, as_folder, join, stem
from hubzarr._common.threads import CORES, gather
from hubzarr.errors import DataError, StaleIndexError, UsageError
from hubzarr.indexing import choices
from hubzarr.indexing.building import build_entries
from hubzarr.indexing.checking import Batch, Check, require_unchanged
from hubzarr.indexing.choices import CHOICES_FILE, Choices, SplitKey
from hubzarr.indexing.model import Entry, Index, Key
from hubzarr.indexing.opening import open_entry
from hubzarr.indexing.ordering import read_order
from hubzarr.indexing.parsing import parse_index
from hubzarr.indexing.statistics.ledger import Ledger
from hubzarr.storage.changes import is_metadata
from hubzarr.storage.hashes import File, changed
from hubzarr.storage.repo import INDEX_FILE, Repo
from hubzarr.storage.survey import GivenUpError, Survey
from hubzarr.storage.tree import Tree
from hubzarr.stores import record
from hubzarr.stores.discovery import find_stores
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.store import Store


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A repo at one version. Reading through the index never lists its files."""

    repo: Repo
    tree: Tree
    version: str | None = None  # what a commit on top of this names as its parent
    assumed: bool = False  # the repo did not answer, and is taken to be empty
    pinned: frozenset[str] | None = None
    """The stores, by their stems, that are read from the commit which they name. None for all."""
    _batches: dict[str, Batch] = field(default_factory=dict)
    _checks: Memo[Check | None] = field(default_factory=Memo)
    _surveys: Memo[Survey | None] = field(default_factory=Memo)
    _trees: Memo[Tree] = field(default_factory=Memo)

    @classmethod
    def of(cls, repo: Repo) -> "Snapshot":
        """The repo as a writer finds it now."""
        snapshot = cls(repo, *repo.look())
        for folder, outer in repo.around().items():
            if cls(outer, outer.tree())._has_uploads(folder):
                raise UsageError(
                    f"{repo.label} is a part of the dataset {outer.label}. Give that instead, and "
                    "choose the part with --name, --split or --config."
                )
        return snapshot

    def _has_uploads(self, folder: str) -> bool:
        """Whether hubzarr has put a store into this folder, or around it."""
        with contextlib.suppress(DataError):
            paths = [e.path for e in self.index.stores() if e.managed] if self.index else []
            return any(folder in ancestors(p) or p in (folder, *ancestors(folder)) for p in paths)
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.repo, self.tree, self.version, self.assumed, self.pinned)

    @cached_property
    def index(self) -> Index | None:
        if self.version and INDEX_FILE not in self.sizes:  # a writer lists the files anyway
            return None
        data, label = self.tree.get(INDEX_FILE), f"{self.repo.label}/{INDEX_FILE}"
        return None if data is None else parse_index(data, label, self.tree.get)

    def open(self, entry: Entry) -> Store[ZarrArray]:
        label = join(self.repo.label, entry.path)
        if not self.repo.hashed:
            require_unchanged(entry, self.tree, label)
        return open_entry(entry, self.tree_of(entry), label, self._check(entry))

    def require_current(self, entry: Entry) -> None:
        """Raise if a store on the Hub has changed. Its arrays wait for this by themselves."""
        if check := self._check(entry):
            check.require()
        elif self.repo.hashed and self.version and not entry.commit:  # a writer has a listing
            files = entry.all_files()
            for path in sorted({*files, *self.zarr_files(entry.path)}):
                if path not in files or not self.holds(files[path]):
                    how = "has changed" if path in self.sizes else "is missing"
                    raise changed(self.tree.label(path), how if path in files else "is new")

    def is_as_indexed(self, entries: Sequence[Entry], names: Collection[str]) -> bool:
        """Whether these columns are known to be unchanged, for an answer that reads none."""
        arrays = {e: e.arrays_of(names) for e in entries if not self._commit_of(e)}
        listed = gather(lambda entry: entry.all_files(arrays[entry]), [*arrays], 8)
        files = [file for own in listed for file in own.values()]
        with contextlib.suppress(GivenUpError, StaleIndexError):
            if not self.repo.hashed:
                now = Snapshot(self.repo, self.tree.at())
                gather(now.open, [*arrays], CORES)
                return all(gather(now.holds, files, CORES))
            if survey := self._surveys.get(None, self.tree.survey):
                found = survey.look_up(sorted({file.path for file in files})).files
                for entry, paths in arrays.items():
                    if check := self._check(entry):
                        check.require()
                        gather(check.require_empty, paths, 8)
                return all(f.path in found and f.matches(found[f.path]) for f in files)
        return False

    def check_together(self, entries: Sequence[Entry]) -> None:
        """Have these stores share the requests of their checks, should they be opened."""
        due = [e for e in entries if e.path not in self._batches and not self._commit_of(e)]
        due = [e for e in due if stem(e.path) not in (self.pinned or ())]  # known to be changing
        # A writer opens stores to mend or to show them.
        if due and self.version is None and (survey := self._surveys.get(None, self.tree.survey)):
            self._batches.update(Batch.many(due, survey))

    def _check(self, entry: Entry) -> Check | None:
        def make() -> Check | None:
            self.check_together([entry])
            batch = self._batches.get(entry.path)
            return Check(entry, batch, self.repo.label) if batch else None

        return self._checks.get(entry.path, make)

    def _commit_of(self, entry: Entry) -> str | None:
        return entry.commit if self.pinned is None or stem(entry.path) in self.pinned else None

    def tree_of(self, entry: Entry) -> Tree:
        """Where an entry's files are read from, and held to what it says of them."""
        commit = self._commit_of(entry)
        return self._trees.get(commit, lambda: self.tree.at(commit))

    @cached_property
    def entries(self) -> list[Entry]:
        """Without an index, our own stores are found again, so that none drops out of the next."""
        if self.index is not None:
            return self.index.stores()
        if not any(path.endswith((record.SUFFIX, ".zarr.zip")) for path in self.sizes):
            return []
        scanner = Scanner()
        return build_entries(scanner, [s for s in find_stores(scanner, self.tree) if s.record])[0]

    @cached_property
    def chosen(self) -> dict[SplitKey, Choices]:
        """What was chosen for the splits, by the file that outlives the index."""
        if self.tree.size(CHOICES_FILE) is not None and (data := self.tree.get(CHOICES_FILE)):
            return choices.loads(data, f"{self.repo.label}/{CHOICES_FILE}")
        with contextlib.suppress(DataError):  # `index` mends a damaged one
            return self.index.chosen if self.index else {}
        return {}

    @cached_property
    def ledger(self) -> Ledger:
        """For a writer, whose listing spares it asking for one that is not there."""
        return Ledger(self.read)

    @cached_property
    def order(self) -> list[Key]:
        return read_order(self.tree)

    @property
    def pending(self) -> list[str]:
        return self.index.pending.get() if self.index else []

    @property
    def sizes(self) -> Mapping[str, int]:
        return self.tree.sizes

    def read(self, path: str) -> bytes | None:
        return self.tree.read(path, 0, self.sizes[path]) if path in self.sizes else None

    @cached_property
    def readme(self) -> bytes | None:
        return self.read("README.md")

    def holds(self, file: File) -> bool:
        """Whether that very file is there. It is read only if its hashes cannot tell."""
        if self.sizes.get(file.path) != file.size:
            return False
        held = self.tree.identify(file.path).matches(file)
        if held is None:
            with self.tree.whole(file.path, file.size) as contents:
                held = file.hashed_alike(contents).matches(file)
        return bool(held)

    @cached_property
    def _below(self) -> Mapping[str, list[str]]:
        below: dict[str, list[str]] = {}
        for path in self.sizes:
            for folder in ancestors(path):
                if folder.endswith((".zarr", record.ZIP_FOLDER)):
                    below.setdefault(folder, []).append(path)
        return below

    def zarr_files(self, path: str) -> list[str]:
        """Metadata, chunks, zips and the record of the store at ``path``, but nothing else."""
        base = stem(path)
        found = [p for p in (f"{base}.zarr.zip", base + record.SUFFIX) if p in self.sizes]
        zips = self._below.get(base + record.ZIP_FOLDER, ())
        found += [p for p in zips if re.search(r"/\d{5}\.zarr\.zip$", p)]
        plain = self._below.get(f"{base}.zarr", ())
        return found + [p for p in plain if is_metadata(p) or self._is_chunk(p)]

    def _is_chunk(self, path: str) -> bool:
        if re.search(r"/c([./]\d+)+$|/c$", path):
            return True
        return any(
            re.fullmatch(r"\d+([./]\d+)*", path[len(as_folder(folder)) :])
            and (join(folder, ".zarray") in self.sizes or join(folder, "zarr.json") in self.sizes)
            for folder in ancestors(path)
        )
