"""Open the arrays of a store through its index entry, with no request for metadata."""

from collections.abc import Iterable
from functools import cached_property
from typing import Protocol

import numpy as np

from hubzarr._common.paths import join
from hubzarr._common.threads import Memo, gather
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.spec import parse_spec
from hubzarr.errors import DataError
from hubzarr.indexing.model import ArrayEntry, Entry, Piece
from hubzarr.indexing.snapshot import FolderRepo, Repo
from hubzarr.storage.blobs import Blob, Blobs, Files, ListedBlobs
from hubzarr.storage.hashes import changed
from hubzarr.stores.reading import Readable, ZarrArray
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import merge, parts_of


class OpenStore(Protocol):
    def array(self, path: str) -> Readable: ...


class _IndexedBlobs(Blobs):
    """A file that the index does not list is empty; one that it lists must be as listed."""

    def __init__(self, entry: ArrayEntry, files: Files) -> None:
        self._entry, self._files = entry, files

    @cached_property
    def census(self) -> tuple[Ints, Ints]:
        return ListedBlobs({cell: p.blob for cell, p in self._entry.pieces().items()}).census

    def find(self, ids: Ints) -> list[Blob | None]:
        cells, at_hand = ids.tolist(), self._entry.at_hand
        pieces: list[Piece | None] = [at_hand.get(cell) for cell in cells]
        elsewhere = ids[np.array([piece is None for piece in pieces], bool)]
        pages = [
            p for p in self._entry.pages if ((p.first <= elsewhere) & (elsewhere <= p.last)).any()
        ]
        for page in gather(lambda page: page.pieces.get(), pages, 16):
            pieces = [piece or page.get(cell) for piece, cell in zip(pieces, cells, strict=True)]
        for piece in pieces:
            if piece and piece.file:
                self._files.expect(piece.file)
        return [piece.blob if piece else None for piece in pieces]


class IndexedStore:
    def __init__(self, repo: Repo, entry: Entry) -> None:
        self.entry, self.detail = entry, entry.detail.get()
        self.label = join(repo.label, entry.path)
        self.files = repo.files(entry.commit)
        self._arrays: Memo[ZarrArray] = Memo()
        for file in self.detail.other_files:
            self.files.expect(file)
        if isinstance(repo, FolderRepo):
            self._require_unchanged(repo)

    def array(self, path: str) -> ZarrArray:
        return self._arrays.get(path, lambda: self._open(path))

    def _open(self, path: str) -> ZarrArray:
        label = join(self.label, path)
        if path not in self.detail.arrays:
            raise DataError(f"The index lacks the array {label}. Run `hubzarr index`.")
        entry = self.detail.arrays[path]
        spec = parse_spec(entry.metadata, label)
        return ZarrArray(label, spec, self.files, _IndexedBlobs(entry, self.files))

    def file_paths(self, arrays: Iterable[str]) -> set[str]:
        return {blob.path for path in arrays for blob in self.array(path).blobs.all().values()}

    def _require_unchanged(self, repo: FolderRepo) -> None:
        """A folder has no commits to pin, so look whether the store is still as indexed."""
        entry, tree = self.entry, repo.survey().tree
        for file in self.detail.other_files:
            if tree.size(file.path) is None:
                raise changed(tree.label(file.path), "is missing")
        store = merge(Scanner(), parts_of(tree, entry.folder, entry.zips, entry.root_in_zip))
        if store.groups != self.detail.groups or store.arrays.keys() != self.detail.arrays.keys():
            raise changed(self.label, "has other groups, arrays or attributes now")
        for path, array in store.arrays.items():
            indexed = self.detail.arrays[path]
            if array.spec.document != indexed.metadata:
                raise changed(array.label, "has other metadata now")
            listed = {piece.blob for piece in indexed.pieces().values()}
            if odd := listed.symmetric_difference(array.blobs.all().values()):
                first = min(blob.path for blob in odd)
                if tree.size(first) is None:
                    raise changed(tree.label(first), "is missing")
                was_listed = any(blob.path == first for blob in listed)
                raise changed(tree.label(first), "has changed" if was_listed else "is new")
