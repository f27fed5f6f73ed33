"""Read many stored objects at once, be they files, ranges or members of a zip."""

import bz2
import struct
import zlib
from collections.abc import Sequence

from hubzarr._common.paths import join
from hubzarr._common.threads import gather
from hubzarr.arrays.frames import Buffer
from hubzarr.errors import DataError
from hubzarr.storage.tree import Blob, ListedTree, MemoryTree, Tree, Zipped

RANGE_BYTES = 8 * 2**20
ZIP_METHODS = {0: "stored", 8: "deflate", 12: "bzip2"}
_ZIP_HEADER = struct.Struct("<4s22xHH")
_ZIP_GAP = 512  # room for the header between two members of a zip


def blob_label(tree: Tree, blob: Blob) -> str:
    return tree.label(blob.path) + (f" (member {blob.zipped.name})" if blob.zipped else "")


def neighbours(tree: Tree, blobs: Sequence[Blob]) -> list[list[int]]:
    """Group the positions of ``blobs`` so that each group is worth one task."""
    order = list(range(len(blobs)))
    if any(blob.offset for blob in blobs):
        order.sort(key=lambda k: blobs[k][:2])
    groups: list[list[int]] = []
    path, end, total = None, 0, 0
    for position in order:
        blob = blobs[position]
        near = not tree.remote or (blob.path == path and 0 <= blob.offset - end <= _ZIP_GAP)
        span = blob.span
        if not groups or not near or total + span > RANGE_BYTES:
            groups.append([])
            total = 0
        groups[-1].append(position)
        path, end, total = blob.path, blob.offset + span, total + span
    return groups


def read_group(tree: Tree, blobs: Sequence[Blob]) -> list[Buffer]:
    """Read one of the groups that ``neighbours`` made."""
    spans: list[Buffer]
    if tree.remote:
        start = blobs[0].offset
        body = memoryview(tree.read(blobs[0].path, start, blobs[-1].offset + blobs[-1].span))
        spans = [body[blob.offset - start :][: blob.span] for blob in blobs]
    else:
        spans = [tree.read(blob.path, blob.offset, blob.offset + blob.span) for blob in blobs]
    return [
        _unzip(tree, blob, blob.zipped, span) if blob.zipped else span
        for blob, span in zip(blobs, spans, strict=True)
    ]


def read_blobs(tree: Tree, blobs: Sequence[Blob]) -> list[bytes]:
    contents = [b""] * len(blobs)

    def read(group: list[int]) -> None:
        for position, data in zip(group, read_group(tree, [blobs[k] for k in group]), strict=True):
            contents[position] = bytes(data)

    gather(read, neighbours(tree, blobs), tree.width)
    return contents


def read_blob(tree: Tree, blob: Blob) -> bytes:
    return bytes(read_group(tree, [blob])[0])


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
