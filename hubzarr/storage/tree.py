"""A hierarchy of stored objects that can be listed."""

import bisect
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping

from hubzarr._common.paths import as_folder
from hubzarr.arrays.grid import Keys
from hubzarr.storage.blobs import Blob, Files
from hubzarr.storage.hashes import File

_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "__MACOSX", ".Trashes"}
_TOOL_FOLDERS = {".git", ".cache", ".ipynb_checkpoints"}
_UNFINISHED = re.compile(r"\.[0-9a-f]{8,}\.partial$|\.__lock$")  # by zarr, and by tensorstore


def is_litter(name: str) -> bool:
    """Whether a file or folder was left by an operating system, a tool or an interrupted writer."""
    if name in _LITTER or name in _TOOL_FOLDERS or name.startswith("._"):
        return True
    return name.endswith((".partial", ".__lock")) and _UNFINISHED.search(name) is not None


class Tree(ABC):
    """Folders are given as prefixes: "" for the root, else with a closing slash."""

    files: Files
    plain = True
    """Whether each key is a whole file of that same name in ``files``."""

    @abstractmethod
    def size(self, key: str) -> int | None:
        """The size of the object, or None if there is none."""

    @abstractmethod
    def listdir(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of the files and of the folders in ``folder``, without litter."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        """The relative key and size of everything under ``folder``, without litter."""

    def walk_array(self, folder: str, keys: Keys) -> Iterator[tuple[str, int]]:
        """``walk`` for an array's folder, where a tree that cannot list may probe instead."""
        return self.walk(folder)

    def has_folder(self, path: str) -> bool:
        return True

    def blob(self, key: str, size: int) -> Blob:
        return Blob(key, 0, size)

    def find(self, key: str) -> Blob | None:
        size = self.size(key)
        return None if size is None else self.blob(key, size)

    def label(self, key: str) -> str:
        return self.files.label(key).rstrip("/")

    def content_id(self, blob: Blob) -> Hashable:
        """A value that is equal only for equal contents, known without reading them."""
        return self.files.label(blob.path), blob.offset, blob.size

    def stamp(self, folder: str) -> Hashable:
        """A value that changes when anything under ``folder`` does."""
        return None


class ListedTree(Tree):
    """A tree whose whole listing is in memory."""

    def __init__(self, files: Files, blobs: Mapping[str, Blob], *, plain: bool = True) -> None:
        self.files, self.plain, self._blobs = files, plain, blobs
        self._keys = sorted(key for key in blobs if not any(map(is_litter, key.split("/"))))

    def size(self, key: str) -> int | None:
        return self._size(key) if key in self._blobs else None

    def _size(self, key: str) -> int:
        return self._blobs[key].size

    def blob(self, key: str, size: int) -> Blob:
        return self._blobs[key]

    def has_folder(self, path: str) -> bool:
        start, end = self._span(as_folder(path))
        return start < end

    def _span(self, folder: str) -> tuple[int, int]:
        if not folder:
            return 0, len(self._keys)
        after = folder[:-1] + "0"  # the character that follows "/"
        return bisect.bisect_left(self._keys, folder), bisect.bisect_left(self._keys, after)

    def listdir(self, folder: str) -> tuple[list[str], list[str]]:
        files, folders = [], []
        at, end = self._span(folder)
        while at < end:
            name, slash, _ = self._keys[at][len(folder) :].partition("/")
            if slash:
                folders.append(name)
                at = self._span(f"{folder}{name}/")[1]
            else:
                files.append(name)
                at += 1
        return files, folders

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        start, end = self._span(folder)
        return ((key[len(folder) :], self._size(key)) for key in self._keys[start:end])


class HashedTree(ListedTree):
    """A listing that knows each file's hash, as the Hub's does."""

    def __init__(self, files: Files, listing: Mapping[str, File]) -> None:
        super().__init__(files, {path: Blob(path, 0, file.size) for path, file in listing.items()})
        self._listing = listing
        for file in listing.values():
            files.expect(file)

    def content_id(self, blob: Blob) -> Hashable:
        file = self._listing[blob.path]
        return file.sha256 or file.git, blob.offset, blob.size
