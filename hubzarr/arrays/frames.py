"""What the headers of compressed data say, read without decompressing it."""

import struct

Buffer = bytes | memoryview

_BLOSC = struct.Struct("<4xI4xI")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def blosc_size(data: Buffer) -> int:
    """The decoded size. Blosc trusts its header and would read past a short buffer."""
    if len(data) < _BLOSC.size:
        raise ValueError(f"it has {len(data)} bytes, too few for a Blosc header")
    decoded, encoded = _BLOSC.unpack_from(data)
    if not _BLOSC.size <= encoded <= len(data):
        raise ValueError(f"it has {len(data):,} bytes, but its Blosc header says {encoded:,}")
    return int(decoded)


def is_blosc_copy(data: Buffer, size: int) -> bool:
    """Whether this is a header and then ``size`` bytes that Blosc found it could not compress."""
    whole = size + _BLOSC.size
    if len(data) != whole or data[0] != 2 or not data[2] & 2:  # the format's version, and a flag
        return False
    return _BLOSC.unpack_from(data) == (size, whole)


def is_blosc_snappy(data: Buffer) -> bool:
    return data[2] >> 5 == 2 and not data[2] & 2  # the flags: the compressor, and a plain copy


def zstd_frame(data: Buffer) -> tuple[int | None, bool]:
    """The decoded size that the first frame states, and whether it ends where the data does."""
    if len(data) < 9 or data[:4] != _ZSTD_MAGIC:
        return None, False
    flags = data[4]
    single_segment = flags >> 5 & 1
    at = 5 + (not single_segment) + (0, 1, 2, 4)[flags & 3]
    width = (single_segment, 2, 4, 8)[flags >> 6]
    size = int.from_bytes(data[at : at + width], "little") + 256 * (width == 2) if width else None
    at += width
    while at + 3 <= len(data):
        block = int.from_bytes(data[at : at + 3], "little")
        at += 3 + (1 if block >> 1 & 3 == 1 else block >> 3)  # a run-length block is one byte
        if block & 1:
            return size, at + (flags & 4) == len(data)  # bit 2 announces a 4-byte checksum
    return size, False


def gzip_size(data: Buffer) -> int | None:
    """The decoded size according to the trailer, which is noise if the data was cut short."""
    if len(data) < 18 or data[:2] != b"\x1f\x8b":
        return None
    return int.from_bytes(data[-4:], "little")
