"""A folder on this machine."""

import os
import stat
from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hubzarr import limits
from hubzarr._common.threads import Memo
from hubzarr.errors import DataError
from hubzarr.storage.blobs import Files
from hubzarr.storage.hashes import File, changed
from hubzarr.storage.tree import Tree, is_litter

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def unreadable(path: str, error: OSError) -> DataError:
    return DataError(
        f"Cannot read {path}: {error.strerror or error}. Check that it is there and readable."
    )


@dataclass(frozen=True)
class LocalFiles(Files):
    root: str  # absolute, so that it holds in other processes

    def label(self, path: str) -> str:
        return os.path.join(self.root, path)

    def read(self, path: str, start: int, stop: int) -> bytes:
        return _read(f"{self.root}/{path}", start, stop)


def _read(location: str, start: int, stop: int) -> bytes:
    try:
        handle = os.open(location, _READ_FLAGS)
        try:
            if start:
                os.lseek(handle, start, os.SEEK_SET)
            data = os.read(handle, stop - start)
            while len(data) < stop - start and (more := os.read(handle, stop - start - len(data))):
                data += more
        finally:
            os.close(handle)
    except OSError as error:
        raise unreadable(location, error) from None
    if len(data) != stop - start:
        raise DataError(
            f"{location} ends before byte {stop:,}: it is cut short, or it changed while it was "
            "being read. Restore it, or try again once nothing writes to it."
        )
    return data


class CheckedFiles(Files):
    """Files on disk that an index describes: all are checked by size, small ones by hash too."""

    def __init__(self) -> None:
        self._expected: dict[str, File] = {}
        self._checked: Memo[tuple[str, Hashable]] = Memo(capacity=200_000)

    @abstractmethod
    def locate(self, path: str, expected: File | None) -> Path: ...

    def expect(self, file: File) -> None:
        self._expected[file.path] = file

    def ensure(self, path: str) -> str:
        """Where the file is, once it has passed the checks."""
        location, version = checked = self._checked.get(path, lambda: self._check(path))
        if _version(location) != version:
            self._checked.discard(path, checked)
            raise changed(self.label(path), "was replaced after it was opened")
        return location

    def _check(self, path: str) -> tuple[str, Hashable]:
        expected = self._expected.get(path)
        location = self.locate(path, expected)
        if (version := _version(location)) is None:
            raise changed(self.label(path), "is missing")
        actual = File(path, version[0])
        if expected and actual.size <= limits.GIT_FILE_BYTES:
            actual = File.of_bytes(path, _read(str(location), 0, actual.size))
        if expected and expected.matches(actual) is False:
            raise changed(self.label(path), "has changed")
        return str(location), version

    def read(self, path: str, start: int, stop: int) -> bytes:
        return _read(self.ensure(path), start, stop)


def _version(location: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(location)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class CheckedFolder(CheckedFiles):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root

    def label(self, path: str) -> str:
        return str(self._root / path)

    def locate(self, path: str, expected: File | None) -> Path:
        return self._root / path


class FolderTree(Tree):
    def __init__(self, root: str | os.PathLike[str], skim: bool = False) -> None:
        """With ``skim``, a stamp saves a stat of each chunk, and misses one rewritten in place.

        Zarr writers replace chunks by renaming, which it does notice.
        """
        self._skim = skim
        self.root = os.path.abspath(root)
        self.files = LocalFiles(self.root)

    def size(self, key: str) -> int | None:
        path = self.files.label(key)
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError) as error:
            if os.path.islink(path):
                raise unreadable(path, error) from None
            return None
        except OSError as error:
            raise unreadable(path, error) from None
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    def has_folder(self, path: str) -> bool:
        return os.path.isdir(self.files.label(path))

    def listdir(self, folder: str) -> tuple[list[str], list[str]]:
        path = self.files.label(folder)
        try:
            with os.scandir(path) as entries:
                kinds = sorted((e.name, e.is_dir()) for e in entries if not is_litter(e.name))
        except OSError as error:
            raise unreadable(path, error) from None
        return [name for name, is_dir in kinds if not is_dir], [n for n, is_dir in kinds if is_dir]

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        try:
            yield from ((key, entry.stat().st_size) for key, entry in self._files(folder))
        except OSError as error:
            raise unreadable(error.filename, error) from None

    def stamp(self, folder: str) -> Hashable:
        def version(entry: os.DirEntry[str]) -> Hashable:
            if self._skim and not entry.name.startswith((".z", "zarr.json")):
                return entry.inode()
            status = entry.stat()
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns

        try:
            return sum(hash((key, version(entry))) for key, entry in self._files(folder))
        except OSError as error:
            raise unreadable(error.filename, error) from None

    def _files(self, folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        pending = [""]
        while pending:
            prefix = pending.pop()
            path = self.files.label(folder + prefix)
            if prefix.count("/") > 2 * limits.GROUP_DEPTH:
                raise DataError(f"{path} is nested past the limit. Remove any cycle of links.")
            with os.scandir(path) as entries:
                for entry in entries:
                    if is_litter(name := entry.name):
                        continue
                    if entry.is_file():
                        yield prefix + name, entry
                    elif entry.is_dir():
                        pending.append(f"{prefix}{name}/")
                    else:
                        entry.stat()  # a broken link raises, and must not pass for an empty chunk
