"""Where the bytes of stored objects are, and how to read many of them at once."""

import bz2
import itertools
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hubzarr._common.threads import CORES, gather
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.grid import Keys
from hubzarr.errors import DataError
from hubzarr.storage.hashes import File

Receive = Callable[[Buffer], object]

RANGE_BYTES = 8 * 2**20
ZIP_METHODS = {0: "stored", 8: "deflate", 12: "bzip2"}
_ZIP_HEADER = struct.Struct("<4s22xHH")
_ZIP_GAP = 512  # room for the header between two members of a zip


class Files(ABC):
    """Named byte strings that can be read by range. Every kind pickles."""

    remote = False
    """Whether a read mostly waits, so that many should be under way at once."""

    @abstractmethod
    def read(self, path: str, start: int, stop: int) -> bytes:
        """Return exactly these bytes, or raise an error that names the file."""

    def stream(self, path: str, start: int, cuts: Sequence[int], receive: Receive) -> None:
        """Read one range, and hand it over in pieces that end at the ascending ``cuts``."""
        body = memoryview(self.read(path, start, cuts[-1])) if self.remote else None
        for a, b in itertools.pairwise([start, *cuts]):
            receive(self.read(path, a, b) if body is None else body[a - start : b - start])

    @abstractmethod
    def label(self, path: str) -> str:
        """What to call the file in a message."""

    def expect(self, file: File) -> None:  # noqa: B027
        """Say what a file must be, for kinds that can notice when it is not."""

    def subset(self, paths: set[str]) -> "Files":
        """Files that serve at least ``paths``, and pickle small."""
        return self

    @property
    def width(self) -> int:
        return 64 if self.remote else CORES


@dataclass(frozen=True)
class MemoryFiles(Files):
    contents: Mapping[str, bytes]

    def read(self, path: str, start: int, stop: int) -> bytes:
        return self.contents[path][start:stop]

    def label(self, path: str) -> str:
        return path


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


def blob_label(files: Files, blob: Blob) -> str:
    return files.label(blob.path) + (f" (member {blob.zipped.name})" if blob.zipped else "")


def neighbours(files: Files, blobs: Sequence[Blob]) -> list[list[int]]:
    """Group the positions of ``blobs`` so that each group is worth one task."""
    order = list(range(len(blobs)))
    if any(blob.offset for blob in blobs):
        order.sort(key=lambda k: blobs[k][:2])
    groups: list[list[int]] = []
    path, end, total = None, 0, 0
    for position in order:
        blob = blobs[position]
        near = not files.remote or (blob.path == path and 0 <= blob.offset - end <= _ZIP_GAP)
        span = blob.span
        if not groups or not near or total + span > RANGE_BYTES:
            groups.append([])
            total = 0
        groups[-1].append(position)
        path, end, total = blob.path, blob.offset + span, total + span
    return groups


def read_group(files: Files, blobs: Sequence[Blob]) -> list[Buffer]:
    """Read one of the groups that ``neighbours`` made."""
    spans: list[Buffer]
    if files.remote:
        start = blobs[0].offset
        body = memoryview(files.read(blobs[0].path, start, blobs[-1].offset + blobs[-1].span))
        spans = [body[blob.offset - start :][: blob.span] for blob in blobs]
    elif any(blob.zipped for blob in blobs):
        spans = [files.read(blob.path, blob.offset, blob.offset + blob.span) for blob in blobs]
    else:
        return [files.read(path, offset, offset + size) for path, offset, size, _ in blobs]
    return [
        _unzip(files, blob, blob.zipped, span) if blob.zipped else span
        for blob, span in zip(blobs, spans, strict=True)
    ]


def read_blobs(files: Files, blobs: Sequence[Blob]) -> list[bytes]:
    contents = [b""] * len(blobs)

    def read(group: list[int]) -> None:
        for position, data in zip(group, read_group(files, [blobs[k] for k in group]), strict=True):
            contents[position] = bytes(data)

    gather(read, neighbours(files, blobs), files.width)
    return contents


def read_blob(files: Files, blob: Blob) -> bytes:
    return bytes(read_group(files, [blob])[0])


def seekable(files: Files, blob: Blob) -> tuple[Files, Blob]:
    """The same object where its bytes lie as they are, so that parts of it can be read."""
    zipped = blob.zipped
    if zipped is None:
        return files, blob
    if zipped.method:
        return MemoryFiles({zipped.name: read_blob(files, blob)}), Blob(zipped.name, 0, blob.size)
    skip = 0
    if zipped.header:
        header = files.read(blob.path, blob.offset, blob.offset + _ZIP_HEADER.size)
        skip = _header_size(files, blob, header)
    return files, Blob(blob.path, blob.offset + skip, blob.size)


def _header_size(files: Files, blob: Blob, span: Buffer) -> int:
    if len(span) < _ZIP_HEADER.size or span[:4] != b"PK\3\4":
        raise _broken_member(files, blob, "its header is not where the directory says")
    _, name, extra = _ZIP_HEADER.unpack_from(span)
    return int(_ZIP_HEADER.size + name + extra)


def _unzip(files: Files, blob: Blob, zipped: Zipped, span: Buffer) -> Buffer:
    skip = _header_size(files, blob, span) if zipped.header else 0
    data: Buffer = memoryview(span)[skip : skip + zipped.packed]
    if zipped.method:
        stream = (
            zlib.decompressobj(-zlib.MAX_WBITS) if zipped.method == 8 else bz2.BZ2Decompressor()
        )
        try:
            data = stream.decompress(data, blob.size + 1)
        except (zlib.error, OSError) as error:
            raise _broken_member(files, blob, str(error)) from None
    if len(data) != blob.size or zlib.crc32(data) != zipped.crc:
        raise _broken_member(files, blob, "its size or CRC does not match the zip's directory")
    return data


def _broken_member(files: Files, blob: Blob, cause: str) -> DataError:
    return DataError(f"{blob_label(files, blob)} is damaged: {cause}. Restore the zip.")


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
    blobs: Mapping[int, Blob]

    @cached_property
    def census(self) -> tuple[Ints, Ints]:
        ids = sorted(self.blobs)
        return np.array(ids, np.int64), np.array([self.blobs[k].size for k in ids], np.int64)

    def find(self, ids: Ints) -> list[Blob | None]:
        return [self.blobs.get(cell) for cell in ids.tolist()]


@dataclass(frozen=True)
class KeyedBlobs(Blobs):
    """Files whose paths follow from their numbers, at 16 bytes of memory each."""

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
        return [Blob(path, 0, size) if size >= 0 else None for path, size in paths]


def look_up(keys: Ints, values: Ints, wanted: Ints) -> Ints:
    """The value for each wanted key, or -1. ``keys`` must be ascending."""
    if not len(keys):
        return np.full(len(wanted), -1, np.int64)
    at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, values[at], -1)
