"""The central directory of a zip. ``zipfile`` would spend half a gigabyte on a million members."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from hubzarr.storage.tree import Tree

_END = struct.Struct("<4s8xIIH")
_LOCATOR_BYTES = 20
_END_64 = struct.Struct("<4s36xQQ")
_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
_EXTRA = struct.Struct("<HH")
_TAIL_BYTES = 2**16 + 2**10  # the end record with the longest comment, and a small directory
_IN_ZIP64 = 0xFFFFFFFF
_ENCRYPTED = 0x1


class ZipMember(NamedTuple):
    """What the directory says of one member."""

    offset: int  # of its local header
    name_bytes: int
    packed: int
    size: int
    method: int  # -1 if it is encrypted
    crc: int


class Directory:
    """The members of a zip. Raises ``ValueError`` or ``struct.error`` if it is incomplete."""

    def __init__(self, tree: Tree, path: str, size: int) -> None:
        origin = max(0, size - _TAIL_BYTES)
        tail = tree.read(path, origin, size)
        if (end := tail.rfind(b"PK\5\6")) < 0:
            raise ValueError("it has no directory at its end")
        _, length, stated_start, comment_bytes = _END.unpack_from(tail, end)
        self.comment = tail[end + _END.size :][:comment_bytes]
        if (at := end - _LOCATOR_BYTES - _END_64.size) >= 0 and tail.startswith(b"PK\6\6", at):
            end, (_, length, stated_start) = at, _END_64.unpack_from(tail, at)
        self.start = origin + end - length
        if not 0 <= stated_start <= self.start:
            raise ValueError("its directory lies outside it")
        self._shift = self.start - stated_start  # something may be prepended to the archive
        front = tree.read(path, self.start, origin) if self.start < origin else b""
        self._data = front + tail[max(self.start - origin, 0) : end]

    def __iter__(self) -> Iterator[tuple[str, ZipMember]]:
        data, at = self._data, 0
        while at < len(data):
            magic, flags, method, crc, packed, size, name_bytes, extra, comment, offset = (
                _ENTRY.unpack_from(data, at)
            )
            name_end = at + _ENTRY.size + name_bytes
            if _IN_ZIP64 in (size, packed, offset):
                wide = _zip64_values(data[name_end : name_end + extra])
                size, packed, offset = (
                    next(wide, -1) if value == _IN_ZIP64 else value
                    for value in (size, packed, offset)
                )
            offset += self._shift
            if magic != b"PK\1\2" or min(size, packed, offset) < 0 or offset + packed >= self.start:
                raise ValueError("its directory is damaged")
            method = -1 if flags & _ENCRYPTED else method
            name = _decode(data[name_end - name_bytes : name_end])
            yield name, ZipMember(offset, name_bytes, packed, size, method, crc)
            at = name_end + extra + comment


def _zip64_values(extra: bytes) -> Iterator[int]:
    while len(extra) >= _EXTRA.size:
        kind, length = _EXTRA.unpack_from(extra)
        if kind == 1:
            yield from struct.unpack_from(f"<{length // 8}q", extra, _EXTRA.size)
        extra = extra[_EXTRA.size + length :]


def _decode(name: bytes) -> str:
    """zip(1) and macOS write UTF-8 without setting the flag for it, so the flag is no guide."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("cp437")
