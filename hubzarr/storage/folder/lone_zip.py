"""A zipped store on this machine, as a dataset that can only be read."""

import os
from collections.abc import Iterator

from hubzarr.errors import UsageError
from hubzarr.storage.folder.repo import FolderRepo
from hubzarr.storage.folder.tree import FolderTree
from hubzarr.storage.tree import Tree


class LoneZipRepo(FolderRepo):
    """Its folder as if that held nothing else: no other store, no index and no card."""

    def __init__(self, path: str) -> None:
        super().__init__(os.path.dirname(path))
        self.label = path

    def tree(self) -> Tree:
        return _LoneFileTree(self.root / os.path.basename(self.label))

    def require_write_access(self) -> None:
        raise UsageError(
            f"{self.label} is a file. Give the folder that holds it, or run "
            f"`hubzarr pack {self.label} DIR`."
        )


class _LoneFileTree(FolderTree):
    """A folder in which only one file can be found."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        folder, self._name = os.path.split(path)
        super().__init__(folder)

    def at(self, commit: str | None = None) -> Tree:
        return _LoneFileTree(self.label(self._name))

    def get(self, path: str) -> bytes | None:
        return super().get(path) if path == self._name else None

    def size(self, path: str) -> int | None:
        return super().size(path) if path == self._name else None

    def listdir(self, folder: str) -> tuple[list[str], list[str]]:
        return [self._name], []

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        return iter(() if folder else [(self._name, self.size(self._name) or 0)])
