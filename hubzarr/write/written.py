"""Index a store that was just written, without fetching any of it back."""

from collections.abc import Iterable, Mapping

from hubzarr._common.paths import parent
from hubzarr.indexing.entries import entry_of
from hubzarr.indexing.model import Entry
from hubzarr.storage.hashes import File
from hubzarr.storage.tree import ListedTree
from hubzarr.stores.discovery import find_stores
from hubzarr.stores.scanning import Scanner
from hubzarr.write.tasks import Written
from hubzarr.write.uploads import StoreUpload


class _WrittenTree(ListedTree):
    """The files of one store with their metadata. Chunks, which a scan never needs, are zeros."""

    def __init__(self, files: Iterable[Written]) -> None:
        self._files = {written.file.path: written for written in files}
        self.sizes = {path: written.file.size for path, written in self._files.items()}

    def identify(self, path: str) -> File:
        return self._files[path].file

    def label(self, path: str) -> str:
        return path

    def read(self, path: str, start: int, stop: int) -> bytes:
        file, head, tail, _ = self._files[path]
        gap_end = file.size - len(tail)
        front = head[start:stop].ljust(min(stop, gap_end) - start, b"\0")
        return front + tail[max(start - gap_end, 0) : max(stop - gap_end, 0)]


def entry_after(upload: StoreUpload, written: Mapping[str, Written]) -> Entry:
    """Find and scan the store just as ``hubzarr index`` would, so that both give one entry."""
    files = [*map(Written, upload.kept.values()), *(written[path] for path in upload.paths)]
    scanner, tree = Scanner(), _WrittenTree(files)
    (source,) = find_stores(scanner, tree, parent(upload.base))
    return entry_of(source, source.open(scanner), upload.draft.schema, tree.identify)
