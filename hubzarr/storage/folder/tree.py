"""Read a folder."""

import os
import stat
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hubzarr import limits
from hubzarr._common import jsonio, paths
from hubzarr._common.memo import Memo
from hubzarr.arrays.spec import METADATA_FILES
from hubzarr.errors import DataError
from hubzarr.storage.hashes import File, changed
from hubzarr.storage.tree import Place, Tree, is_litter

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def unreadable(location: str, error: OSError) -> DataError:
    return DataError(
        f"Cannot read {error.filename or location}: {error.strerror or error}. "
        "Check that it is there and readable."
    )


@contextmanager
def _reading(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(location, error) from None


def _read(location: str, start: int, stop: int) -> bytes:
    try:  # with no file object and no context manager, as this runs for every chunk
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


class CheckedFile:
    """A file on disk that was found to be as an index says: by size, and a small one by hash."""

    def __init__(self, location: Path, expected: File | None, label: str) -> None:
        self.location, self._label = str(location), label
        self._version = _version(self.location)
        if self._version is None:
            raise changed(label, "is missing")
        actual = File("", self._version[0])
        if expected and actual.size <= limits.GIT_FILE_BYTES:
            actual = File.of_bytes("", _read(self.location, 0, actual.size))
        if expected and expected.matches(actual) is False:
            raise changed(label, "has changed")

    def read(self, start: int, stop: int) -> bytes:
        if _version(self.location) != self._version:
            raise changed(self._label, "was replaced after it was opened")
        return _read(self.location, start, stop)


def _version(location: str) -> tuple[int, int] | None:
    try:
        status = os.stat(location)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class FolderTree(Tree):
    """The files below a folder on this machine."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = os.path.abspath(root)  # so that it holds in other processes
        self._expected: dict[str, File] = {}
        self._checked: Memo[CheckedFile] = Memo(capacity=200_000)
        self._identified: Memo[File] = Memo()

    def label(self, path: str) -> str:
        return os.path.join(self.root, path.rstrip("/")) if path else self.root

    def on_disk(self, path: str) -> Path:
        return Path(self.root, path)

    def expect(self, file: File) -> None:
        self._expected[file.path] = file

    def at(self, commit: str | None = None) -> Tree:
        return FolderTree(self.root)

    def read(self, path: str, start: int, stop: int) -> bytes:
        if (expected := self._expected.get(path)) is None:
            return _read(f"{self.root}/{path}", start, stop)
        file = self._checked.get(
            path, lambda: CheckedFile(self.on_disk(path), expected, self.label(path))
        )
        return file.read(start, stop)

    def get(self, path: str) -> bytes | None:
        location = self.label(path)
        with _reading(location), suppress(FileNotFoundError), open(location, "rb") as file:
            jsonio.check_size(os.fstat(file.fileno()).st_size, location)
            return file.read()  # from the same handle, as a writer may replace it meanwhile
        return None

    def identify(self, path: str) -> File:
        with _reading(self.label(path)):
            return self._identified.get(path, lambda: File.on_disk(path, self.on_disk(path)))

    def size(self, path: str) -> int | None:
        with _reading(location := self.label(path)):
            try:
                status = os.stat(location)
            except (FileNotFoundError, NotADirectoryError):
                if os.path.islink(location):
                    raise
                return None
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    def has_folder(self, path: str) -> bool:
        return os.path.isdir(self.label(path))

    def listdir(self, folder: str) -> tuple[list[str], list[str]]:
        with _reading(path := self.label(folder)), os.scandir(path) as entries:
            kinds = sorted((e.name, e.is_dir()) for e in entries if not is_litter(e.name))
        return [name for name, is_dir in kinds if not is_dir], [n for n, is_dir in kinds if is_dir]

    def litter(self, folder: str) -> Collection[str]:
        with _reading(path := self.label(folder)), os.scandir(path) as entries:
            return [entry.name for entry in entries if is_litter(entry.name) and entry.is_dir()]

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        with _reading(self.label(folder)):
            yield from ((key, entry.stat().st_size) for key, entry in self._entries(folder))

    def stamp(self, path: str, skim: bool) -> Hashable:
        """``skim`` saves a stat of each chunk, and misses one that is rewritten in place.

        Zarr writers replace chunks by renaming, which it does notice.
        """

        def version(entry: os.DirEntry[str] | Path) -> Hashable:
            status = entry.stat()
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns

        def skimmed(entry: os.DirEntry[str]) -> Hashable:
            return version(entry) if entry.name.startswith((".z", "zarr.json")) else entry.inode()

        with _reading(self.label(path)):
            if not self.has_folder(path):
                return self.size(path) and version(self.on_disk(path))
            entries = self._entries(paths.as_folder(path))
            return sum(hash((key, skimmed(e) if skim else version(e))) for key, e in entries)

    def _entries(self, folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        pending = [""]
        while pending:
            prefix = pending.pop()
            path = self.label(folder + prefix)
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


def places(given: str) -> list[Place]:
    """What a path names, or what it matches if there is nothing of that very name."""
    matched = not os.path.exists(given)
    found = _matches(given) if matched else [given]
    if not found:
        raise DataError(
            f"There is no Zarr store or other source at {given}: no such file or folder. "
            "Check the path."
        )
    # A store's metadata file stands for the store.
    roots = (os.path.dirname(p) if os.path.basename(p) in METADATA_FILES else p for p in found)
    return [place(root)._replace(matched=matched) for root in roots]


def _matches(wanted: str) -> list[str]:
    """As in a shell, where a closing slash asks for folders alone."""
    top, pattern = paths.split_glob(os.path.join(os.curdir, wanted).replace(os.sep, "/"))

    def names_in(path: str) -> list[str]:
        with suppress(OSError):
            return os.listdir(f"{top}/{path}")
        return []

    found = [f"{top}/{path}" for path in paths.glob(pattern.replace("/./", "/"), names_in) if path]
    return [path for path in found if os.path.isdir(path) or not pattern.endswith("/")]


def place(path: str) -> Place:
    path = os.path.abspath(path)
    folder, name = os.path.split(path)
    size = os.path.getsize(path) if os.path.isfile(path) else None
    return Place(FolderTree(folder), name, path.replace(os.sep, "/"), size)
