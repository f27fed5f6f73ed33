"""Read many stored objects at once, be they files, ranges or members of a zip."""

import bz2
import struct
import zlib
from collections.abc import Sequence

import numpy as np

from hubzarr._common.batching import batches
from hubzarr._common.paths import join
from hubzarr._common.threads import gather
from hubzarr.arrays.frames import Buffer
from hubzarr.errors import DataError
from hubzarr.storage.spool import Deliver, Parts, Spool
from hubzarr.storage.tree import RANGE_BYTES, Blob, ListedTree, MemoryTree, Tree, Zipped

ZIP_METHODS = {0: "stored", 8: "deflate", 12: "bzip2"}
_ZIP_HEADER = struct.Struct("<4s22xHH")
_ZIP_GAP = 512  # room for the header between two members of a zip


def blob_label(tree: Tree, blob: Blob) -> str:
    return tree.label(blob.path) + (f" (member {blob.zipped.name})" if blob.zipped else "")


def locate_blobs(tree: Tree, blobs: Sequence[Blob], labels: Sequence[int]) -> list[Parts]:
    """Where the blobs lie, by file. One that is empty lies nowhere."""
    by_file: dict[str, list[tuple[int, int, int]]] = {}
    for blob, label in zip(blobs, labels, strict=True):
        if blob.span:
            by_file.setdefault(blob.path, []).append((blob.offset, blob.span, label))
    located = [Parts.of(tree, path, *np.array(rows, np.int64).T) for path, rows in by_file.items()]
    for parts in located:
        near = np.flatnonzero(parts.starts[1:] - parts.stops[:-1] <= _ZIP_GAP)
        parts.stops[near] = np.maximum(parts.stops[near], parts.starts[near + 1])
    return located


def fetch_blobs(
    tree: Tree, blobs: Sequence[Blob], deliver: Deliver, spool: Spool, stamp: int = 0
) -> None:
    """Hand over the contents of the blobs, a few at a time, with their positions."""

    def unpack(positions: list[int], spans: list[Buffer]) -> None:
        pairs = zip(map(blobs.__getitem__, positions), spans, strict=True)
        deliver(
            positions,
            [_unzip(tree, b, b.zipped, span) if b.zipped else span[: b.size] for b, span in pairs],
        )

    def read_group(positions: list[int]) -> None:
        group = map(blobs.__getitem__, positions)
        unpack(positions, [tree.read(b.path, b.offset, b.offset + b.span) for b in group])

    if not tree.remote:  # a spool would cost more than reading a small file does
        gather(read_group, _groups(blobs), tree.width)
        return
    if empty := [position for position, blob in enumerate(blobs) if not blob.span]:
        unpack(empty, [b""] * len(empty))
    located = locate_blobs(tree, blobs, range(len(blobs)))
    gather(lambda parts: spool.read(parts, unpack, stamp), located, tree.width)


def _groups(blobs: Sequence[Blob]) -> list[list[int]]:
    """The positions of ``blobs`` in groups that are each worth one task."""
    order = list(range(len(blobs)))
    if any(blob.offset for blob in blobs):
        order.sort(key=lambda k: blobs[k][:2])
    return batches(((position, blobs[position].span) for position in order), RANGE_BYTES)


def read_blobs(tree: Tree, blobs: Sequence[Blob]) -> list[bytes]:
    contents = [b""] * len(blobs)

    def deliver(positions: list[int], found: list[Buffer]) -> None:
        for position, data in zip(positions, found, strict=True):
            contents[position] = bytes(data)

    with Spool() as spool:
        fetch_blobs(tree, blobs, deliver, spool)
    return contents


def read_blob(tree: Tree, blob: Blob) -> bytes:
    span = tree.read(blob.path, blob.offset, blob.offset + blob.span)
    return bytes(_unzip(tree, blob, blob.zipped, span)) if blob.zipped else span


def seekable(tree: Tree, blob: Blob) -> tuple[Tree, Blob]:
    """The same object where its bytes lie as they are, so that parts of it can be read."""
    zipped = blob.zipped
    if zipped is None:
        return tree, blob
    if zipped.method:
        return MemoryTree({zipped.name: read_blob(tree, blob)}), Blob(zipped.name, 0, blob.size)
    skip = 0
    if zipped.header:
        header = tree.read(blob.path, blob.offset, blob.offset + _ZIP_HEADER.size)
        skip = _header_size(tree, blob, header)
    return tree, Blob(blob.path, blob.offset + skip, blob.size)


def _header_size(tree: Tree, blob: Blob, span: Buffer) -> int:
    if len(span) < _ZIP_HEADER.size or span[:4] != b"PK\3\4":
        raise _broken_member(tree, blob, "its header is not where the directory says")
    _, name, extra = _ZIP_HEADER.unpack_from(span)
    return int(_ZIP_HEADER.size + name + extra)


def _unzip(tree: Tree, blob: Blob, zipped: Zipped, span: Buffer) -> Buffer:
    skip = _header_size(tree, blob, span) if zipped.header else 0
    data: Buffer = memoryview(span)[skip : skip + zipped.packed]
    if zipped.method:
        stream = (
            zlib.decompressobj(-zlib.MAX_WBITS) if zipped.method == 8 else bz2.BZ2Decompressor()
        )
        try:
            data = stream.decompress(data, blob.size + 1)
        except (zlib.error, OSError) as error:
            raise _broken_member(tree, blob, str(error)) from None
    if len(data) != blob.size or zlib.crc32(data) != zipped.crc:
        raise _broken_member(tree, blob, "its size or CRC does not match the zip's directory")
    return data


def _broken_member(tree: Tree, blob: Blob, cause: str) -> DataError:
    return DataError(f"{blob_label(tree, blob)} is damaged: {cause}. Restore the zip.")


class BlobTree(ListedTree):
    """Keys that stand for parts of another tree's files, as in a zip. ``blob`` says for which."""

    def __init__(self, holder: Tree, label: str) -> None:
        self._holder, self._label, self.remote = holder, label, holder.remote

    @property
    def holder(self) -> Tree:
        return self._holder

    def label(self, path: str) -> str:
        return join(self._label, path).rstrip("/")

    def read(self, path: str, start: int, stop: int) -> bytes:
        return read_blob(self._holder, self.blob(path, self.size(path) or 0))[start:stop]
