"""A file in any tree, in the forms that other libraries take: a file object, or a path."""

import errno
import io
import shutil
import tempfile
import uuid
import weakref
import zipfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

from hubzarr._common.memo import Memo
from hubzarr._common.paths import is_safe, join
from hubzarr._common.threads import under_lock
from hubzarr.errors import DataError
from hubzarr.storage import scratch
from hubzarr.storage.blobs import read_blobs
from hubzarr.storage.tree import Blob, ListedTree, Tree
from hubzarr.stores.archive import member_key
from hubzarr.stores.formats.computed import reading
from hubzarr.stores.formats.kinds import has_suffix

_BLOCK_BYTES = 2**18  # of a remote file, whose metadata comes in many small reads
_COPY_BYTES = 8 * 2**20  # at a time
_KEPT_BYTES = 2 * 10**9
_KEPT_COPIES = 8  # however large, since several jobs read at once

_blocks: Memo[bytes] = Memo(capacity=64 * 2**20)
_copies: Memo["_Copy"] = Memo(capacity=_KEPT_BYTES)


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
            copy = self._copy()
            yield copy.location

    def _copy(self) -> "_Copy":
        if isinstance(self.tree, Unzipped):
            return self.tree.copy(self.path)
        return _kept(
            self.key, self.size, lambda out: shutil.copyfileobj(self.open(), out, _COPY_BYTES)
        )


class Unzipped(ListedTree):
    """The members of a zip. One is unpacked when it is read, since its reader jumps about in it."""

    def __init__(self, archive: SourceFile) -> None:
        self._archive = archive

    @cached_property
    def _zip(self) -> zipfile.ZipFile:
        with reading(self._archive.label):
            return zipfile.ZipFile(self._archive.open())

    @cached_property
    def _members(self) -> Mapping[str, zipfile.ZipInfo]:
        members = {member_key(member.filename): member for member in self._zip.infolist()}
        if unsafe := next((key for key in members if has_suffix(key) and not is_safe(key)), None):
            raise DataError(
                f"{self._archive.label} has the member {unsafe!r}, whose path leaves the archive. "
                "Zip the files again from their own folder."
            )
        return {key: member for key, member in members.items() if is_safe(key)}

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {key: member.file_size for key, member in self._members.items()}

    def copy(self, path: str) -> "_Copy":
        def unpack(out: IO[bytes]) -> None:
            with (
                reading(self.label(path)),
                self._zip.open(self._members[path]) as member,
                _writing(),
            ):
                shutil.copyfileobj(member, out, _COPY_BYTES)

        return _kept((self._archive.key, path), self.sizes[path], unpack)

    def read(self, path: str, start: int, stop: int) -> bytes:
        copy = self.copy(path)
        with copy.location.open("rb") as stream:
            stream.seek(start)
            return stream.read(stop - start)

    def label(self, path: str) -> str:
        return join(self._archive.label, path)

    def stamp(self, path: str, skim: bool) -> Hashable:
        return self._archive.tree.stamp(self._archive.path, skim)


def _writing() -> AbstractContextManager[None]:
    return scratch.writing(scratch.temporary_folder(), "or set TMPDIR")


def _kept(key: Hashable, size: int, write: Callable[[IO[bytes]], None]) -> "_Copy":
    return _copies.get(key, lambda: _Copy(write), lambda _: min(size, _KEPT_BYTES // _KEPT_COPIES))


class _Copy:
    """A file in the temporary folder, for as long as it is referred to."""

    def __init__(self, write: Callable[[IO[bytes]], None]) -> None:
        folder = Path(tempfile.mkdtemp(prefix="hubzarr-source-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.location = folder / "file"
        with _writing(), self.location.open("wb") as out:
            write(out)


class _Reader(io.RawIOBase):
    """A position in a file."""

    def __init__(self, file: SourceFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if (position := offset + (0, self._position, self._file.size)[whence]) < 0:
            raise OSError(errno.EINVAL, "a position before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any, /) -> int:
        target, start = memoryview(buffer).cast("B"), self._position
        count = max(min(len(target), self._file.size - start), 0)
        if count:
            read = partial(self._file.read, start, start + count)
            target[:count] = under_lock(read) if self._file.tree.remote else read()
        self._position += count
        return count
