"""One numcodecs filter or compressor, applied within a bound on its output."""

import bz2
import importlib
import itertools
import json
import lzma
import math
import zlib
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

import google_crc32c
import numcodecs
import numpy as np
from numcodecs.compat import ensure_contiguous_ndarray

from hubzarr._common.jsonio import Json
from hubzarr.arrays import frames
from hubzarr.arrays.availability import half_installed, refuse_pickle, require_numcodec
from hubzarr.arrays.dtypes import Unsupported, bounded, item_bytes

_STANDARD = ("blosc", "gzip", "zstd", "crc32c")
_SETTINGS = {
    "blosc": ("cname", "clevel", "shuffle", "blocksize", "typesize"),
    "zstd": ("level", "checksum"),
    "gzip": ("level",),
    "zlib": ("level",),
    "bz2": ("level",),
    "shuffle": ("elementsize",),
}
_SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")
_WIDENING = {  # the settings that give a filter's decoded and its encoded dtype
    "astype": ("decode_dtype", "encode_dtype"),
    **dict.fromkeys(("categorize", "delta", "fixedscaleoffset", "quantize"), ("dtype", "astype")),
}
_BLOCK_BYTES = 2**20
_CACHED_VALUES = 2**17  # stay in the CPU's cache while each of their bytes is written
_LIBDEFLATE_BYTES = 2**29  # it sets aside room for the most that a chunk may come to
_CRC_RESIDUE = 0x48674BC7  # the CRC-32C of any bytes that end in their own

_IMAGE_FORMATS = (
    *("jpeg", "jpeg2k", "jpegls", "jpegxl", "jpegxr", "htj2k", "ljpeg"),
    *("avif", "lerc", "png", "qoi", "webp"),
)

CRC_BYTES = 4
SERIALIZERS = {
    **{name: f"numcodecs.{name}" for name in ("pcodec", "zfpy")},
    **{f"imagecodecs_{name}": f"imagecodecs_{name}" for name in _IMAGE_FORMATS},
}
"""The steps whose bytes state their own dtype and shape, with their names in v3."""


def load(config: Json) -> Any:
    """Return the numcodecs codec that ``config`` describes."""
    name = config["id"]
    require_numcodec(name)
    try:
        return numcodecs.get_codec(dict(config))
    except (TypeError, ValueError) as error:
        raise Unsupported(f"its codec {name!r} rejects its settings ({error}). Mend them") from None


def from_v2(step: Json) -> Json:
    """A step as numcodecs takes it: NCZarr writes numbers as text, and others add own settings."""
    refuse_pickle(step["id"])
    known = _SETTINGS.get(step["id"])
    if known is None:
        return step
    settings = {name: step[name] for name in known if step.get(name) is not None}
    for name, value in settings.items():
        # An element size of "0" does not say how the bytes were shuffled, so it stays an error.
        if isinstance(value, str) and value.isdecimal() and (name, value) != ("elementsize", "0"):
            settings[name] = int(value)
    return {"id": step["id"], **settings}


def from_v3(name: str, config: Json) -> Json | None:
    """The numcodecs form of a v3 bytes-to-bytes codec, if it has one."""
    if name == "blosc":
        shuffle = config.get("shuffle", "noshuffle")
        return {"id": name, **config, "shuffle": _SHUFFLES.index(shuffle or "noshuffle")}
    if name in _STANDARD or name.startswith("numcodecs."):
        return {**config, "id": name.removeprefix("numcodecs.")}
    return None


def serializer_from_v3(name: str, config: Json) -> Json | None:
    """The same for an array-to-bytes codec, which then needs no particular version of zarr."""
    known = name in SERIALIZERS.values()
    return {**config, "id": name.removeprefix("numcodecs.")} if known else None


def compressor_from_v3(name: str, config: Json) -> Json | None:
    """The same, but only for a codec that is known to take bytes, as a filter does not."""
    known = name.removeprefix("numcodecs.") in (*_STANDARD, "zlib", "bz2", "lzma", "lz4")
    return from_v3(name, config) if known else None


def to_v3(step: Json, itemsize: int) -> Json | None:
    """The standard v3 codec that reads what ``step`` wrote, if there is one."""
    name, config = step["id"], {}
    if name not in _STANDARD or step.get("location") == "start":
        return None
    if name == "crc32c":
        return {"name": name}
    if name == "blosc":
        shuffle = step.get("shuffle", 1)
        if shuffle not in (0, 1, 2):  # automatic; the header of each chunk has the real one
            shuffle = 2 if itemsize == 1 else 1
        typesize = step.get("typesize") or itemsize
        config = {
            "typesize": typesize if typesize <= 255 else 1,
            "cname": step.get("cname", "lz4"),
            "clevel": step.get("clevel", 5),
            "shuffle": _SHUFFLES[shuffle],
            "blocksize": step.get("blocksize") or 0,
        }
    elif name == "gzip":
        level = step.get("level", 1)
        config = {"level": level if 0 <= level <= 9 else 6}
    else:
        config = {"level": step.get("level", 0), "checksum": bool(step.get("checksum"))}
    return {"name": name, "configuration": config}


def as_buffer(data: Any) -> frames.Buffer:
    if isinstance(data, bytes | memoryview):
        return data
    return memoryview(ensure_contiguous_ndarray(data).view("u1"))


def decode(codec: Any, data: Any, limit: int) -> Any:
    """Undo one step, refusing to produce more than ``limit`` bytes."""
    name = codec.codec_id
    if name == "zlib" and limit <= _LIBDEFLATE_BYTES and (deflate := _libdeflate()):
        with suppress(deflate.DeflateError):  # which does not say what is wrong, as zlib will
            return memoryview(deflate.zlib_decompress(as_buffer(data), limit))
    if name == "shuffle" and codec.elementsize in (2, 4, 8):
        return _unshuffle(as_buffer(data), codec.elementsize)
    if name in ("zlib", "gzip", "bz2", "lzma"):
        return _inflate(codec, as_buffer(data), limit)
    if name == "crc32c" and codec.location == "end":
        return without_crc32c(as_buffer(data))
    stated = None
    if name == "blosc":
        stated = blosc_size(as_buffer(data))
    elif name == "zstd":
        stated, whole = frames.zstd_frame(as_buffer(data))
        if stated is None or not whole:
            return _stream_zstd(as_buffer(data), limit)
    elif name == "lz4":
        stated = int.from_bytes(as_buffer(data)[:4], "little")
    else:
        stated = _filtered_size(codec, data)
    if stated is not None and stated > limit:
        raise ValueError(f"it would decode to {stated:,} bytes, past the limit of {limit:,}")
    try:
        return codec.decode(data)
    except ImportError as error:
        raise half_installed([name], error) from None


@cache
def _libdeflate() -> Any:
    """It comes with the extras for HDF5, and inflates three times as fast as zlib."""
    return importlib.import_module("deflate") if find_spec("deflate") else None


def _unshuffle(data: frames.Buffer, size: int) -> memoryview:
    """A plane at a time is over twice as fast as numcodecs."""
    planes = np.frombuffer(data, "u1").reshape(size, -1)
    values = np.empty(planes.shape[::-1], "u1")
    for start, byte in itertools.product(range(0, len(values), _CACHED_VALUES), range(size)):
        part = slice(start, start + _CACHED_VALUES)
        values[part, byte] = planes[byte, part]
    return values.reshape(-1).data


def blosc_size(data: frames.Buffer) -> int:
    """The decoded size of data that is about to be decoded."""
    size = frames.blosc_size(data)
    if frames.is_blosc_snappy(data) and "snappy" not in numcodecs.blosc.list_compressors():
        raise Unsupported(
            "its codec 'blosc' uses snappy, which numcodecs is built without. Rewrite it with "
            "another compressor, by tensorstore for example"
        )
    return size


def _filtered_size(codec: Any, data: Any) -> int | None:
    """What a filter would allocate on the word of the chunk, or of its own settings."""
    name = codec.codec_id
    if name in ("json2", "msgpack2"):
        text = bytes(as_buffer(data))
        if name == "json2":
            items = json.loads(text.decode(codec.get_config()["encoding"]), strict=False)
        else:
            items = importlib.import_module("msgpack").unpackb(text, raw=codec.raw)
        return math.prod(map(int, items[-1])) * item_bytes(bounded(np.dtype(items[-2])))
    if name == "vlen-array":
        return int.from_bytes(as_buffer(data)[:4], "little") * item_bytes(np.dtype(object))
    if name not in _WIDENING:
        return None
    wide, narrow = (np.dtype(getattr(codec, setting)).itemsize for setting in _WIDENING[name])
    return int(len(as_buffer(data)) // max(narrow, 1) * wide)


def _past(limit: int) -> ValueError:
    return ValueError(f"it decodes to more than the limit of {limit:,} bytes")


def _stream_zstd(data: frames.Buffer, limit: int) -> bytes:
    """For frames that do not state their size, which numcodecs would decode without any bound."""
    import pyarrow

    decoded = bytearray()
    with pyarrow.CompressedInputStream(pyarrow.BufferReader(data), "zstd") as stream:
        while block := stream.read(min(_BLOCK_BYTES, limit + 1)):
            decoded += block
            if len(decoded) > limit:
                raise _past(limit)
    return bytes(decoded)


def _inflate(codec: Any, data: frames.Buffer, limit: int) -> bytes:
    decoded: bytes = b""
    while True:
        stream: Any
        if codec.codec_id == "bz2":
            stream = bz2.BZ2Decompressor()
        elif codec.codec_id == "lzma":
            stream = lzma.LZMADecompressor(format=codec.format, filters=codec.filters)
        else:
            stream = zlib.decompressobj(wbits=zlib.MAX_WBITS + 16 * (codec.codec_id == "gzip"))
        decoded += bytes(stream.decompress(data, limit + 1 - len(decoded)))
        if len(decoded) > limit:
            raise _past(limit)
        if not stream.eof:
            raise ValueError("its compressed stream is cut short")
        data = stream.unused_data
        if codec.codec_id == "zlib" or not any(data):  # the others allow several members
            return decoded


def encode(codec: Any, data: Any) -> Any:
    if codec.codec_id == "gzip":  # numcodecs stamps the time into the header
        return zlib.compress(as_buffer(data), codec.level, wbits=16 + zlib.MAX_WBITS)
    return codec.encode(data)


def _crc(data: frames.Buffer) -> int:
    # google_crc32c takes no memoryview before 1.9.1. A short copy costs less than an array does.
    crc: int = google_crc32c.value(bytes(data) if len(data) < 8192 else np.frombuffer(data, "u1"))
    return crc


def crc32c(data: frames.Buffer) -> bytes:
    return _crc(data).to_bytes(CRC_BYTES, "little")


def with_crc32c(data: frames.Buffer) -> bytes:
    return b"".join((data, crc32c(data)))


def require_crc32c(crc: int) -> None:
    """``crc`` is that of some bytes together with the checksum that ends them."""
    if crc != _CRC_RESIDUE:
        raise ValueError("its CRC-32C checksum does not match")


def without_crc32c(data: frames.Buffer) -> memoryview:
    require_crc32c(_crc(data))
    return memoryview(data)[:-CRC_BYTES]
