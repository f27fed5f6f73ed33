"""Open a store through its index entry, with no request for metadata."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial

import numpy as np

from hubzarr._common.memo import Memo
from hubzarr._common.paths import join
from hubzarr._common.threads import gather, spawn
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import Selection
from hubzarr.arrays.spec import ArraySpec, parse_spec
from hubzarr.indexing.checking import Check
from hubzarr.indexing.model import ArrayEntry, Entry, Piece
from hubzarr.storage.tree import Blob, Tree
from hubzarr.stores.cells import Blobs, ListedBlobs
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store
from hubzarr.stores.visit import ONCE, Visit


def open_entry(entry: Entry, tree: Tree, label: str, check: Check | None) -> Store[ZarrArray]:
    """The ``check`` runs beside the first reads, which give no values before it is over."""
    if check:
        spawn(check.verdict)
    for file in entry.detail.get().other_files:
        tree.expect(file)
    return Store(label, entry.groups, _IndexedArrays(entry.arrays, tree, label, check))


class _IndexedArrays(Mapping[str, ZarrArray]):
    """Arrays that are opened when they are first asked for, since there may be thousands."""

    def __init__(
        self, entries: Mapping[str, ArrayEntry], tree: Tree, label: str, check: Check | None
    ) -> None:
        self._entries, self._tree, self._label, self._check = entries, tree, label, check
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
        if self._check is None:
            return ZarrArray(label, spec, self._tree, _IndexedBlobs(entry, self._tree))
        blobs = _CheckedBlobs(entry, self._tree, partial(self._check.require_empty, path), spec)
        return _CheckedArray(label, spec, self._tree, blobs, self._check)


class _CheckedArray(ZarrArray):
    """An array that keeps its values until the check of its store is over."""

    def __init__(self, label: str, spec: ArraySpec, tree: Tree, blobs: Blobs, check: Check) -> None:
        super().__init__(label, spec, tree, blobs)
        self._check = check

    def read(self, selection: Selection | None = None, visit: Visit = ONCE) -> Array:
        values = super().read(selection, visit)
        self._check.require()
        return values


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


class _CheckedBlobs(_IndexedBlobs):
    """Calls ``require_empty`` before it says that a cell is empty."""

    def __init__(
        self, entry: ArrayEntry, tree: Tree, require_empty: Callable[[], None], spec: ArraySpec
    ) -> None:
        super().__init__(entry, tree)
        self._require_empty, self._cells = require_empty, spec.keys.grid.size

    @cached_property
    def census(self) -> tuple[Ints, Ints]:
        ids, sizes = super().census
        if len(ids) < self._cells:
            self._require_empty()
        return ids, sizes

    def find(self, ids: Ints) -> list[Blob | None]:
        if None in (blobs := super().find(ids)):
            self._require_empty()
        return blobs
