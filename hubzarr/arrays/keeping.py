"""Describe chunks in v3 as they are, with codecs that lie outside its standard."""

from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from hubzarr._common.jsonio import Json
from hubzarr.arrays import availability, dtypes, steps
from hubzarr.arrays.codecs import ChunkCodec, FlatCodec, NonStandardError, ZarrCodec, codec_names
from hubzarr.arrays.sharding import LITTLE_ENDIAN

# Those of numcodecs that zarr-python has a v3 name for, besides the serializers.
_OF_VALUES = ("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize")
_OF_BYTES = (
    *("bz2", "lz4", "lzma", "shuffle", "zlib"),
    *("adler32", "crc32", "fletcher32", "jenkins_lookup3"),
)
_STANDARD = ("blosc", "crc32c", "gzip", "zstd", "vlen-bytes", "vlen-utf8")


def kept_codecs(codec: ChunkCodec) -> list[Json]:
    """The v3 codecs that read these very bytes, or raise ``NonStandardError``."""
    if isinstance(codec, ZarrCodec):
        return codec.codecs
    if not isinstance(codec, FlatCodec):
        return codec.standard()
    stored, chain = codec.stored, codec.chain
    filters = tuple(takewhile(lambda step: step["id"] in _OF_VALUES, chain))
    rest = chain[len(filters) :]
    serializer = rest[:1] if rest and rest[0]["id"] in steps.SERIALIZERS else ()
    if not filters and not serializer:
        count = int(stored.hasobject)
        head, rest = replace(codec, chain=chain[:count]).standard(), chain[count:]
    elif codec.axes is not None or stored != dtypes.native(stored) or stored.kind not in "biuf":
        raise NonStandardError("v3 takes its codecs only for little-endian numbers in C order")
    else:
        head = [*map(_named, filters), _named(serializer[0]) if serializer else LITTLE_ENDIAN]
        rest = rest[len(serializer) :]
    return head + [_of_bytes(step, 1 if stored.hasobject else stored.itemsize) for step in rest]


def _of_bytes(step: Json, itemsize: int) -> Json:
    if standard := steps.to_v3(step, itemsize):
        return standard
    if step["id"] not in _OF_BYTES:
        raise NonStandardError(f"v3 has no name for its {step['id']} codec there")
    return _named(step)


def _named(step: Json) -> Json:
    # "squeeze" shapes an image only for encoding, and v3 has no such setting.
    settings = {k: v for k, v in step.items() if k not in ("id", "squeeze") and v is not None}
    return {
        "name": steps.SERIALIZERS.get(step["id"], f"numcodecs.{step['id']}"),
        "configuration": settings,
    }


def can_keep(codec: ChunkCodec) -> bool:
    """Whether its chunks can be copied, but only by going outside the standard."""
    with suppress(NonStandardError):
        codec.standard()
        return False
    with suppress(NonStandardError):
        return bool(kept_codecs(codec))
    return False


def can_encode(codec: ChunkCodec) -> bool:
    """Whether new values come out of it as they went in."""
    exact = (*_STANDARD, *_OF_BYTES, "pcodec")
    return isinstance(codec, FlatCodec) and all(step["id"] in exact for step in codec.chain)


def packages(codec: ChunkCodec) -> dict[str, str]:
    """By the name of a codec, the package that a reader needs besides zarr, where that is known."""
    names = [step["id"] for step in codec.chain] if isinstance(codec, FlatCodec) else []
    names += codec_names(codec.codecs) if isinstance(codec, ZarrCodec) else []
    return {name: package for name in names if (package := availability.package_of(name))}
