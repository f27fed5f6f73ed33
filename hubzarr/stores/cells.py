"""Which stored object holds each cell of an array's grid of files."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import Keys
from hubzarr.storage.tree import Blob, Tree


class Blobs(ABC):
    """The stored objects of one array, by their number in its grid of files."""

    @property
    @abstractmethod
    def census(self) -> tuple[Ints, Ints]:
        """The numbers of the objects that exist, ascending, and their sizes."""

    @abstractmethod
    def find(self, ids: Ints) -> list[Blob | None]: ...

    def all(self) -> Mapping[int, Blob]:
        return self.subset(self.census[0]).blobs

    def subset(self, ids: Ints) -> "ListedBlobs":
        found = zip(ids.tolist(), self.find(ids), strict=True)
        return ListedBlobs({cell: blob for cell, blob in found if blob})


@dataclass(frozen=True)
class ListedBlobs(Blobs):
    """Objects that are each given outright."""

    blobs: Mapping[int, Blob]

    @cached_property
    def census(self) -> tuple[Ints, Ints]:
        ids = sorted(self.blobs)
        return np.array(ids, np.int64), np.array([self.blobs[k].size for k in ids], np.int64)

    def find(self, ids: Ints) -> list[Blob | None]:
        return [self.blobs.get(cell) for cell in ids.tolist()]


@dataclass(frozen=True)
class KeyedBlobs(Blobs):
    """Keys of a tree that follow from their numbers, at 16 bytes of memory each."""

    tree: Tree
    folder: str
    keys: Keys
    ids: Ints
    sizes: Ints

    @property
    def census(self) -> tuple[Ints, Ints]:
        return self.ids, self.sizes

    def find(self, ids: Ints) -> list[Blob | None]:
        sizes = look_up(self.ids, self.sizes, ids).tolist()
        paths = zip(self.keys.names(ids, self.folder), sizes, strict=True)
        return [self.tree.blob(path, size) if size >= 0 else None for path, size in paths]


@dataclass(frozen=True, eq=False)
class RangeBlobs(Blobs):
    """Ranges of a few files, at 32 bytes of memory each."""

    paths: Sequence[str]
    files: Ints  # positions in ``paths``
    ids: Ints
    offsets: Ints
    sizes: Ints

    @property
    def census(self) -> tuple[Ints, Ints]:
        return self.ids, self.sizes

    def find(self, ids: Ints) -> list[Blob | None]:
        found = (look_up(self.ids, c, ids).tolist() for c in (self.files, self.offsets, self.sizes))
        return [
            Blob(self.paths[file], offset, size) if size >= 0 else None
            for file, offset, size in zip(*found, strict=True)
        ]


def look_up(keys: Ints, values: Ints, wanted: Ints) -> Ints:
    """The value for each wanted key, or -1. ``keys`` must be ascending."""
    if not len(keys):
        return np.full(len(wanted), -1, np.int64)
    at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, values[at], -1)
