"""Notice that a store is no longer as the index describes it.

A file that is read is compared with the index anyway. This is about those that are not read:
metadata, and chunks that the index takes to be empty.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hubzarr._common.batching import batches
from hubzarr._common.memo import Memo
from hubzarr._common.paths import ancestors, as_folder, basename, join, parent
from hubzarr._common.threads import gather
from hubzarr.arrays.grid import Keys
from hubzarr.arrays.spec import METADATA_FILES, NODE_FILES, parse_spec
from hubzarr.indexing.corrections import corrected
from hubzarr.indexing.model import ArrayEntry, Entry
from hubzarr.storage.hashes import File, changed
from hubzarr.storage.survey import PATHS_PER_REQUEST, Found, GivenUpError, Survey
from hubzarr.storage.tree import Tree, is_litter
from hubzarr.stores.archive import ZipTree
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import REPO_FILES, Source

Change = tuple[str, str]
"""A file, and what has happened to it."""


class _Question(NamedTuple):
    """What to ask about one store."""

    paths: list[str]
    unseen: set[str]  # the arrays whose empty chunks are not among them


def _metadata(entry: Entry) -> dict[str, File]:
    files = entry.detail.get().other_files
    return {f.path: f for f in files if basename(f.path) in METADATA_FILES or f.path in entry.zips}


def _folders(entry: Entry) -> set[str]:
    """Those of its groups and arrays that lie outside zips."""
    above = {folder for path in _metadata(entry).keys() - entry.zips for folder in ancestors(path)}
    return above - set(ancestors(entry.folder or ""))


def _keys(array: ArrayEntry) -> Keys:
    return parse_spec(array.metadata, "").keys


def _empty_keys(array: ArrayEntry, folder: str, most: int) -> list[str] | None:
    keys, pieces = _keys(array), array.pieces()
    if keys.grid.size - len(pieces) > most:
        return None
    return keys.names(np.setdiff1d(np.arange(keys.grid.size), [*pieces]), as_folder(folder))


def _question(entry: Entry, room: int) -> _Question:
    """Empty chunks are asked for as far as there is ``room``."""
    if entry.folder is None:
        return _Question([*entry.zips], set())
    folders = _folders(entry)
    paths = {*_metadata(entry), *folders} - {""}
    arrays = {path: a for path, a in entry.arrays.items() if join(entry.folder, path) in folders}
    for path, array in arrays.items():
        if array.metadata.get("zarr_format") == 2:
            paths.add(join(entry.folder, path, ".zattrs"))
    unseen = set()
    for path, array in arrays.items():
        folder, most = join(entry.folder, path), max(room - len(paths), 0)
        if array.pages or (keys := _empty_keys(array, folder, most)) is None:
            unseen.add(path)
        else:
            paths.update(keys)
    return _Question(sorted(paths), unseen)


class Batch:
    """Stores that are asked about in one request."""

    def __init__(self, entries: Sequence[Entry], survey: Survey) -> None:
        self._entries, self.survey = entries, survey
        self._questions: Memo[_Question] = Memo()
        self._answer: Memo[Found | None] = Memo()

    @classmethod
    def many(cls, entries: Sequence[Entry], survey: Survey) -> dict[str, "Batch"]:
        """The batch of each store, by its path."""
        groups = batches(((entry, _weight(entry)) for entry in entries), PATHS_PER_REQUEST)
        made = [(group, cls(group, survey)) for group in groups]
        return {entry.path: batch for group, batch in made for entry in group}

    def question(self, entry: Entry) -> _Question:
        room = PATHS_PER_REQUEST // len(self._entries)
        return self._questions.get(entry.path, lambda: _question(entry, room))

    def answer(self) -> Found | None:
        return self._answer.get(None, self._ask)

    def _ask(self) -> Found | None:
        paths = {path for entry in self._entries for path in self.question(entry).paths}
        with contextlib.suppress(GivenUpError):
            return self.survey.look_up(sorted(paths))
        return None


def _weight(entry: Entry) -> int:
    """About how many paths there are to ask for, told without loading a page of the index."""
    if entry.folder is None:
        return len(entry.zips)
    return PATHS_PER_REQUEST if entry.zips else 3 * entry.files


class Check:
    """Whether a store on the Hub is as indexed. What cannot be learnt at once is taken to be."""

    def __init__(self, entry: Entry, batch: Batch, label: str) -> None:
        self._entry, self._survey, self._label = entry, batch.survey, label
        self._question = batch.question(entry)
        self._batch: Batch | None = batch
        self._change: Change | None = None
        self._verdict: Memo[Change | None] = Memo()
        self._gained: Memo[Change | None] = Memo()

    def __getstate__(self) -> dict[str, Any]:
        """With the verdict, or every task of a cluster would ask again."""
        return vars(self) | {"_batch": None, "_change": self.verdict()}

    def verdict(self) -> Change | None:
        return self._verdict.get(None, self._judge)

    def require(self) -> None:
        self._raise(self.verdict())

    def require_empty(self, array: str) -> None:
        """Raise if an array has gained chunks which ``require`` does not look for."""
        if array in self._question.unseen:
            self._raise(self._gained.get(array, lambda: self._gained_chunk(array)))

    def _raise(self, change: Change | None) -> None:
        if change:
            raise changed(join(self._label, change[0]), change[1])

    def _judge(self) -> Change | None:
        if self._batch and (found := self._batch.answer()):
            with contextlib.suppress(GivenUpError):
                return next(self._changes(found), None)
        return self._change

    def _changes(self, found: Found) -> Iterator[Change]:
        entry, known = self._entry, _metadata(self._entry)
        for path, file in known.items():
            if path not in found.files:
                yield path, "is missing"
            elif file.matches(found.files[path]) is False:
                yield path, "has changed"
        absent = (path for path in self._question.paths if path not in known)
        yield from ((path, "is new") for path in absent if path in found.files)
        if entry.folder is None:
            return
        # A repo's root has no id that would tell whether it holds more.
        groups = {join(entry.folder, path) for path in entry.groups} & (folders := _folders(entry))
        listings = gather(self._survey.listing, sorted(groups & {"", *found.folders}), 8)
        for path in itertools.chain(*(listing.files for listing in listings)):
            counts = join(parent(path), "zarr.json") not in known  # else v2 beside it is ignored
            if counts and basename(path) in (*NODE_FILES, ".zattrs") and path not in known:
                yield path, "is new"
        strange = {path for listing in listings for path in listing.folders} - folders
        strange = {p for p in strange if p not in REPO_FILES and not is_litter(basename(p))}
        nodes = [join(folder, name) for folder in sorted(strange) for name in NODE_FILES]
        yield from ((path, "is new") for path in self._survey.look_up(nodes).files)

    def _gained_chunk(self, path: str) -> Change | None:
        array, folder = self._entry.arrays[path], join(self._entry.folder or "", path)
        with contextlib.suppress(GivenUpError):
            if (empty := _empty_keys(array, folder, PATHS_PER_REQUEST)) is not None:
                files = [*self._survey.look_up(empty).files]
            else:
                files = [*self._survey.listing(folder, recursive=True).files]
            cells = _keys(array).parse([file.removeprefix(as_folder(folder)) for file in files])
            listed = array.pieces()
            for file, cell in zip(files, cells.tolist(), strict=True):
                if cell >= 0 and cell not in listed:
                    return file, "is new"
        return None


def require_unchanged(entry: Entry, tree: Tree, label: str) -> None:
    """Where there is no commit to pin, look whether the store is still as indexed."""
    for file in entry.detail.get().other_files:
        if tree.size(file.path) is None:
            raise changed(tree.label(file.path), "is missing")
    zips = [ZipTree(tree, path, tree.size(path) or 0) for path in entry.zips]
    source = Source(entry.name, tree, entry.path, entry.folder, zips, entry.root_in_zip)
    store = corrected(source.open(Scanner()), entry, tree)
    if store.groups != entry.groups or store.arrays.keys() != entry.arrays.keys():
        raise changed(label, "has other groups, arrays or attributes now")
    for path, array in store.arrays.items():
        indexed = entry.arrays[path]
        if array.spec.document != indexed.metadata:
            raise changed(array.label, "has other metadata now")
        listed = {piece.blob for piece in indexed.pieces().values()}
        if odd := listed.symmetric_difference(array.blobs.all().values()):
            first = min(blob.path for blob in odd)
            if tree.size(first) is None:
                raise changed(tree.label(first), "is missing")
            was_listed = any(blob.path == first for blob in listed)
            raise changed(tree.label(first), "has changed" if was_listed else "is new")
