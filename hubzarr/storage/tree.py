"""Bytes that can be listed and read by range."""

import bisect
import itertools
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from hubzarr._common import jsonio, paths
from hubzarr._common.paths import as_folder
from hubzarr._common.threads import CORES, Later
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.grid import Keys
from hubzarr.arrays.ranges import plan_ranges
from hubzarr.arrays.runs import Runs
from hubzarr.storage import scratch
from hubzarr.storage.hashes import Contents, File
from hubzarr.storage.recycling import Recycler
from hubzarr.storage.survey import Survey

PIECE_BYTES = 2 * 2**20  # read from a disk at once, and decoded while still in the CPU's cache
RANGE_BYTES = 8 * 2**20

_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "__MACOSX", ".Trashes"}
_TOOL_FOLDERS = {".git", ".cache", ".ipynb_checkpoints"}
_UNFINISHED = re.compile(r"\.[0-9a-f]{8,}\.partial$|\.__lock$")  # by zarr, and by tensorstore


def is_litter(name: str) -> bool:
    """Whether a file or folder was left by an operating system, a tool or an interrupted writer."""
    if name in _LITTER or name in _TOOL_FOLDERS or name.startswith("._"):
        return True
    return name.endswith((".partial", ".__lock")) and _UNFINISHED.search(name) is not None


class Zipped(NamedTuple):
    """How a member lies in its zip."""

    name: str
    span: int  # bytes to read from the blob's offset
    packed: int  # of which this many are its data
    header: bool  # whether the span opens with the member's local header
    method: int
    crc: int


class Blob(NamedTuple):
    """One stored object: a whole file, a range of one, or a member of a zip."""

    path: str
    offset: int
    size: int
    zipped: Zipped | None = None

    @property
    def span(self) -> int:
        return self.zipped.span if self.zipped else self.size


class Segment(NamedTuple):
    """A range of a file that has been asked for."""

    start: int
    stop: int
    data: Later[Buffer]


class Demand(NamedTuple):
    """Why bytes are asked for, and what memory they go into."""

    ahead: bool = False  # for a pass over a dataset, and not for someone who waits
    allocate: Callable[[int], memoryview] = Recycler(0).bytes


class Tree(ABC):
    """Bytes that can be listed and read by range. It pickles, without its listing.

    A ``folder`` is a prefix: "" for the root, else with a closing slash.
    """

    remote = False
    """Whether a read mostly waits, so that many should be under way at once."""
    cached = False
    """Whether what is fetched stays on disk."""
    commit: str | None = None
    """The version that it reads, in a place that has versions, once that is known."""

    @abstractmethod
    def read(self, path: str, start: int, stop: int) -> bytes:
        """Return exactly these bytes, or raise an error that names the file."""

    @abstractmethod
    def label(self, path: str) -> str:
        """What to call a file or a folder in a message."""

    @abstractmethod
    def size(self, path: str) -> int | None:
        """The size of the file, or None if there is none."""

    @abstractmethod
    def listdir(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of the files and of the folders in ``folder``, without litter."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        """The relative path and size of everything under ``folder``, without litter."""

    def litter(self, folder: str) -> Collection[str]:
        """The names of the folders in ``folder`` that listings pass over."""
        return ()

    def datasets_within(self) -> Collection[str]:
        """The folders that listings pass over because each is a dataset of its own."""
        return ()

    def walk_array(self, folder: str, keys: Keys) -> Iterator[tuple[str, int]]:
        """``walk`` for an array's folder, where a tree that cannot list may probe instead."""
        return self.walk(folder)

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        """Every file, as of the first time of asking."""
        return dict(self.walk("")) if self.has_folder("") else {}

    def __getstate__(self) -> dict[str, Any]:
        def is_cached(name: str) -> bool:
            return isinstance(getattr(type(self), name, None), cached_property)

        return {name: value for name, value in vars(self).items() if not is_cached(name)}

    def has_folder(self, path: str) -> bool:
        return True

    def prepare(self, path: str) -> None:  # noqa: B027
        """Wait for whatever ``fetch`` would have to, such as the file's link."""

    def fetch(self, path: str, wanted: Runs, held: Runs, demand: Demand) -> list[Segment]:
        """Ask for the wanted bytes of a file but for none that are held, and do not wait."""
        ranges = plan_ranges(wanted, held, RANGE_BYTES if self.remote else PIECE_BYTES)
        segments = [Segment(a, b, Later(partial(self.read, path, a, b))) for a, b in ranges]
        for segment in segments if self.remote else ():
            segment.data.start()
        return segments

    def lead(self, path: str) -> float:
        """The most bytes worth asking for ahead of their use. The file must be prepared."""
        return float("inf")

    def at_hand(self, path: str, start: int, stop: int) -> bool:
        """Whether these bytes can be had without the network."""
        return not self.remote

    def distrust(self, path: str) -> None:  # noqa: B027
        """Bytes of this file were wrong, so no copy of it may serve the next read unchecked."""

    def get(self, path: str) -> bytes | None:
        """A small file, or None if there is none."""
        if (size := self.size(path)) is None:
            return None
        jsonio.check_size(size, self.label(path))
        return self.read(path, 0, size)

    @contextmanager
    def whole(self, path: str, size: int) -> Iterator[Contents]:
        """A file of any size, in memory or on disk."""
        if (location := self.on_disk(path)) or size <= PIECE_BYTES:
            yield location or self.read(path, 0, size)
            return
        with scratch.writing(scratch.temporary_folder()), tempfile.TemporaryDirectory() as folder:
            with (location := Path(folder, "file")).open("wb") as out:
                for start in range(0, size, RANGE_BYTES):
                    out.write(self.read(path, start, min(start + RANGE_BYTES, size)))
            yield location

    @property
    def width(self) -> int:
        """How many reads to have under way at once."""
        return 64 if self.remote else CORES

    @property
    def holder(self) -> "Tree":
        """The tree that this one's blobs lie in."""
        return self

    def blob(self, path: str, size: int) -> Blob:
        return Blob(path, 0, size)

    def find(self, path: str) -> Blob | None:
        size = self.size(path)
        return None if size is None else self.blob(path, size)

    def identify(self, path: str) -> File:
        """The file, with the hashes that can be had without a download."""
        return File(path, self.size(path) or 0)

    def content_id(self, blob: Blob) -> Hashable:
        """A value that is equal only for equal contents, known without reading them."""
        return self.label(blob.path), blob.offset, blob.size

    def stamp(self, path: str, skim: bool) -> Hashable:
        """A value that changes when a file or a folder does; ``skim`` may miss some changes."""
        return None

    def on_disk(self, path: str) -> Path | None:
        """Where a file or a folder lies on this machine, if it does."""
        return None

    def expect(self, file: File) -> None:  # noqa: B027
        """Say what a file must be, for kinds that can notice when it is not."""

    def at(self, commit: str | None = None) -> "Tree":
        """The same place, expecting nothing yet: at this version, or at another ``commit``."""
        return self

    def survey(self) -> Survey | None:
        """How to learn of its files without a full listing, where that is dear."""
        return None

    def subset(self, paths: set[str]) -> "Tree":
        """A tree that can read at least ``paths``, and pickles small."""
        return self


class ListedTree(Tree):
    """A tree that is listed all at once, into ``sizes``."""

    def _paths(self) -> Collection[str]:
        return self.sizes

    @cached_property
    def _keys(self) -> list[str]:
        return sorted(path for path in self._paths() if not any(map(is_litter, path.split("/"))))

    @cached_property
    def _litter(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for folder in set(map(paths.parent, self._paths())):
            if is_litter(name := paths.basename(folder)):
                found.setdefault(folder.removesuffix(name), set()).add(name)
        return found

    def litter(self, folder: str) -> Collection[str]:
        return self._litter.get(folder, ())

    def size(self, path: str) -> int | None:
        return self.sizes.get(path)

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
        return ((key[len(folder) :], self.size(key) or 0) for key in self._keys[start:end])

    def glob(self, pattern: str, top: str = "") -> list[str]:
        def names_in(path: str) -> Iterator[str]:
            return itertools.chain(*self.listdir(as_folder(paths.join(top, path))))

        return [paths.join(top, path) for path in paths.glob(pattern, names_in)]


class MemoryTree(ListedTree):
    """Files that are at hand as bytes."""

    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self._contents = contents

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {path: len(data) for path, data in self._contents.items()}

    def read(self, path: str, start: int, stop: int) -> bytes:
        return self._contents[path][start:stop]

    def label(self, path: str) -> str:
        return path


class Place(NamedTuple):
    """The file or the folder that a user's path or URL names."""

    tree: Tree
    path: str
    location: str  # the whole path or URL, without secrets
    size: int | None  # None for a folder
    matched: bool = False  # by a wildcard, and so perhaps by chance
