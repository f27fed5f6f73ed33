"""A file in any tree, in the forms that other libraries take: a file object, or a path."""

import io
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from hubzarr._common.memo import Memo
from hubzarr._common.threads import under_lock
from hubzarr.storage import scratch
from hubzarr.storage.blobs import read_blobs
from hubzarr.storage.tree import Blob, Tree

_BLOCK_BYTES = 2**18  # of a remote file, whose metadata comes in many small reads
_DOWNLOAD_BYTES = 32 * 2**20

_blocks: Memo[bytes] = Memo(capacity=64 * 2**20)
_downloads: Memo["_Download"] = Memo(capacity=2 * 10**9)


@dataclass(frozen=True)
class SourceFile:
    """A file as it was when it was found."""

    tree: Tree
    path: str
    size: int
    label: str
    key: str = field(default_factory=lambda: uuid.uuid4().hex)  # of its entries in caches

    def __reduce__(self) -> tuple[Any, ...]:
        tree = self.tree.subset({self.path})
        return SourceFile, (tree, self.path, self.size, self.label, self.key)

    @property
    def blob(self) -> Blob:
        return Blob(self.path, 0, self.size)

    def read(self, start: int, stop: int) -> bytes:
        if not self.tree.remote:
            return self.tree.read(self.path, start, stop)
        if stop - start > _BLOCK_BYTES:
            return read_blobs(self.tree, [Blob(self.path, start, stop - start)])[0]
        first, blocks = start - start % _BLOCK_BYTES, []
        for at in range(first, stop, _BLOCK_BYTES):
            fetch = partial(self.tree.read, self.path, at, min(at + _BLOCK_BYTES, self.size))
            blocks.append(_blocks.get((self.key, at), fetch, len))
        return b"".join(blocks)[start - first : stop - first]

    def open(self) -> io.RawIOBase:
        return _Reader(self)

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """Its own path, or that of a copy. The latest copies are kept for the next time."""
        if location := self.tree.on_disk(self.path):
            yield location
        else:
            download = _downloads.get(self.key, lambda: _Download(self), lambda _: self.size)
            yield download.location


class _Download:
    """A copy in the temporary folder, for as long as it is referred to."""

    def __init__(self, file: SourceFile) -> None:
        folder = Path(tempfile.mkdtemp(prefix="hubzarr-source-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.location = folder / "file"
        with scratch.writing(folder.parent, "or set TMPDIR"), self.location.open("wb") as out:
            for start in range(0, file.size, _DOWNLOAD_BYTES):
                out.write(file.read(start, min(start + _DOWNLOAD_BYTES, file.size)))


class _Reader(io.RawIOBase):
    """A position in a file."""

    def __init__(self, file: SourceFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        target, start = memoryview(buffer).cast("B"), self._position
        count = max(min(len(target), self._file.size - start), 0)
        if count:
            read = partial(self._file.read, start, start + count)
            target[:count] = under_lock(read) if self._file.tree.remote else read()
        self._position += count
        return count
