"""Open a store through its index entry, with no request for metadata."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from hubzarr._common.paths import join
from hubzarr._common.threads import Memo, gather
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.spec import parse_spec
from hubzarr.indexing.model import ArrayEntry, Entry, Piece
from hubzarr.storage.hashes import changed
from hubzarr.storage.tree import Blob, Tree
from hubzarr.stores.archive import ZipTree
from hubzarr.stores.cells import Blobs, ListedBlobs
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source
from hubzarr.stores.store import Store


def open_entry(entry: Entry, tree: Tree, label: str) -> Store[ZarrArray]:
    for file in entry.detail.get().other_files:
        tree.expect(file)
    return Store(label, entry.groups, _IndexedArrays(entry.arrays, tree, label))


class _IndexedArrays(Mapping[str, ZarrArray]):
    """Arrays that are opened when they are first asked for, since there may be thousands."""

    def __init__(self, entries: Mapping[str, ArrayEntry], tree: Tree, label: str) -> None:
        self._entries, self._tree, self._label = entries, tree, label
        self._opened: Memo[ZarrArray] = Memo()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __getitem__(self, path: str) -> ZarrArray:
        return self._opened.get(path, lambda: self._open(path))

    def _open(self, path: str) -> ZarrArray:
        entry, label = self._entries[path], join(self._label, path)
        spec = parse_spec(entry.metadata, label)
        return ZarrArray(label, spec, self._tree, _IndexedBlobs(entry, self._tree))


class _IndexedBlobs(Blobs):
    """A file that the index does not list is empty; one that it lists must be as listed."""

    def __init__(self, entry: ArrayEntry, tree: Tree) -> None:
        self._entry, self._tree = entry, tree

    @cached_property
    def census(self) -> tuple[Ints, Ints]:
        return ListedBlobs({cell: p.blob for cell, p in self._entry.pieces().items()}).census

    def find(self, ids: Ints) -> list[Blob | None]:
        cells, at_hand = ids.tolist(), self._entry.at_hand.get()
        pieces: list[Piece | None] = [at_hand.get(cell) for cell in cells]
        elsewhere = ids[np.array([piece is None for piece in pieces], bool)]
        pages = [
            p for p in self._entry.pages if ((p.first <= elsewhere) & (elsewhere <= p.last)).any()
        ]
        for page in gather(lambda page: page.pieces.get(), pages, 16):
            pieces = [piece or page.get(cell) for piece, cell in zip(pieces, cells, strict=True)]
        for piece in pieces:
            if piece and piece.file:
                self._tree.expect(piece.file)
        return [piece.blob if piece else None for piece in pieces]


def require_unchanged(entry: Entry, tree: Tree, label: str) -> None:
    """Where there is no commit to pin, look whether the store is still as indexed."""
    for file in entry.detail.get().other_files:
        if tree.size(file.path) is None:
            raise changed(tree.label(file.path), "is missing")
    zips = [ZipTree(tree, path, tree.size(path) or 0) for path in entry.zips]
    source = Source(entry.name, tree, entry.path, entry.folder, zips, entry.root_in_zip)
    store = source.open(Scanner())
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
