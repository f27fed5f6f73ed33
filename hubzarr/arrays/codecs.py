"""Turn the bytes of one chunk into values, and back."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numcodecs import blosc

from hubzarr import limits
from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr.arrays import availability, dtypes, frames, steps
from hubzarr.arrays.documents import v3_array
from hubzarr.arrays.dtypes import Array, DType, Unsupported
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.grid import Shape
from hubzarr.arrays.sharding import LITTLE_ENDIAN, Sharding, named

Filler = Callable[[Sequence[Buffer], Sequence[memoryview]], None]
"""Decodes chunks, each into its place. It checks them all first: threads that decompress between
short turns with the GIL seldom wait for one another."""
_VLEN = ("vlen-utf8", "vlen-bytes")


class NonStandardError(Exception):
    """Says why no standard v3 codecs read a chunk's bytes as they are."""


class ChunkCodec(ABC):
    """All that lies between the stored bytes of a chunk and its values."""

    @property
    def checksummed(self) -> bool:
        """Whether a chunk is known to end in the CRC-32C of its other bytes."""
        return False

    @abstractmethod
    def decode(self, data: Buffer, shape: Shape) -> Array:
        """Return the chunk's values, perhaps as a read-only view or in another byte order."""

    @abstractmethod
    def require(self) -> None:
        """Raise ``Unsupported`` if chunks cannot be decoded on this machine."""

    @abstractmethod
    def standard(self) -> list[Json]:
        """The standard v3 codecs that read these very bytes, or raise ``NonStandardError``."""

    def filler(self, verify: bool = True) -> Filler | None:
        """A shortcut that decodes chunks straight into C-ordered memory, if there is one."""
        return None

    def checker(self, shape: Shape) -> Callable[[Buffer], object]:
        """A function that raises if a chunk is damaged, by the cheapest means that can tell."""
        return lambda data: self.decode(data, shape)


@dataclass(frozen=True)
class FlatCodec(ChunkCodec):
    """Transpose, flatten, then a chain of numcodecs steps: all of v2 and most of v3."""

    stored: DType
    axes: Shape | None
    chain: tuple[Json, ...]

    @cached_property
    def checksummed(self) -> bool:
        last = self.chain[-1] if self.chain else {}
        return last.get("id") == "crc32c" and last.get("location") in (None, "end")

    @cached_property
    def _body(self) -> "FlatCodec":
        """The codec of the bytes before the checksum."""
        return replace(self, chain=self.chain[:-1])

    @cached_property
    def _codecs(self) -> list[Any]:
        return [steps.load(step) for step in self.chain]

    @cached_property
    def _only(self) -> str | None:
        """The name of the one compressor, "" for none, or None for anything more involved."""
        if self.stored.kind == "O" or len(self.chain) > 1:
            return None
        return str(self.chain[0]["id"]) if self.chain else ""

    @cached_property
    def _may_widen(self) -> bool:
        """Whether a stage of decoding may be larger than the chunk, as filters can make it."""
        return self.stored.kind == "O" or sum(step["id"] != "shuffle" for step in self.chain) > 1

    def require(self) -> None:
        _ = self._codecs

    def decode(self, data: Buffer, shape: Shape) -> Array:
        if self.checksummed:
            return self._body.decode(steps.without_crc32c(data), shape)
        count = math.prod(shape)
        expected = count * self.stored.itemsize
        limit = _most_bytes(shape, self.stored) if self._may_widen else expected
        value: Any = data
        for codec in reversed(self._codecs):
            if codec.codec_id in _VLEN:
                _expect(int.from_bytes(steps.as_buffer(value)[:4], "little"), count, "items")
            value = steps.decode(codec, value, limit)
        if self.stored.hasobject:
            _expect(np.size(value), count, "items")
            flat = self._strings(np.asarray(value, object))
        else:
            buffer = steps.as_buffer(value)
            _expect(len(buffer), expected, "bytes")
            flat = np.frombuffer(buffer, self.stored)
        if self.axes is None or flat.ndim > 1:  # JSON and MessagePack keep the shape themselves
            return flat.reshape(shape)
        return flat.reshape([shape[axis] for axis in self.axes]).transpose(np.argsort(self.axes))

    def _strings(self, values: Array) -> Array:
        if self.chain[0]["id"] in _VLEN:
            return values
        unwritten = np.frompyfunc(lambda item: item is None or item == 0, 1, 1)(values)
        values = np.where(np.asarray(unwritten, bool), "", values)
        if not all(isinstance(item, str) for item in values.flat):
            raise ValueError("it holds objects other than text, which Zarr v3 cannot express")
        return values

    def encode(self, values: Array) -> bytes:
        if self.checksummed:
            return steps.with_crc32c(self._body.encode(values))
        turned = values if self.axes is None else values.transpose(self.axes)
        value: Any = np.ascontiguousarray(turned, self.stored).reshape(-1)
        if self.stored.kind in "MmV":  # buffers cannot carry these; Blosc wants the item size
            size = self.stored.itemsize
            value = value.view(f"u{size}" if size in (2, 4, 8) else "u1")
        for codec in self._codecs:
            value = steps.encode(codec, value)
        return bytes(steps.as_buffer(value))

    def filler(self, verify: bool = True) -> Filler | None:
        if self.checksummed:
            fill = self._body.filler()
            body = steps.without_crc32c if verify else lambda d: memoryview(d)[: -steps.CRC_BYTES]
            return None if fill is None else lambda data, out: fill([*map(body, data)], out)
        if self.axes is not None or self.stored != dtypes.native(self.stored):
            return None
        return {"": _fill_raw, "blosc": _fill_blosc, "zstd": self._fill_zstd}.get(str(self._only))

    def _fill_zstd(self, chunks: Sequence[Buffer], places: Sequence[memoryview]) -> None:
        sized = [_states_size("zstd", data, len(places[0])) for data in chunks]
        for data, out, is_sized in zip(chunks, places, sized, strict=True):
            if is_sized:
                self._codecs[0].decode(data, out)
            else:
                out[:] = self.decode(data, (len(out) // self.stored.itemsize,)).tobytes()

    def checker(self, shape: Shape) -> Callable[[Buffer], object]:
        if self.checksummed:
            check = self._body.checker(shape)
            return lambda data: check(steps.without_crc32c(data))
        name, size = self._only, math.prod(shape) * self.stored.itemsize
        return lambda data: _states_size(name, data, size) or self.decode(data, shape)

    def standard(self) -> list[Json]:
        chain, dtype = list(self.chain), self.stored
        swapped = dtype != dtypes.native(dtype)
        if dtype.hasobject:
            if (name := chain.pop(0)["id"]) not in _VLEN:
                raise NonStandardError(f"the {name} codec is not standard in v3")
            if self.axes is not None:
                raise NonStandardError("its strings are not in C order")
            codecs: list[Json] = [{"name": name, "configuration": {}}]
        elif swapped and dtype.kind not in "iufc":
            raise NonStandardError("stock readers take this dtype as little-endian only")
        else:
            codecs = [
                {"name": "bytes", "configuration": {"endian": "big" if swapped else "little"}}
            ]
            if self.axes is not None and dtype.kind in "SUV":
                raise NonStandardError("its records are not in C order")
            if self.axes is not None:
                codecs.insert(0, {"name": "transpose", "configuration": {"order": list(self.axes)}})
        for step in chain:
            codec = steps.to_v3(step, 1 if dtype.hasobject else dtype.itemsize)
            if codec is None:
                raise NonStandardError(f"the {step['id']} codec is not standard in v3")
            codecs.append(codec)
        return codecs


def _fill_raw(chunks: Sequence[Buffer], places: Sequence[memoryview]) -> None:
    for data, out in zip(chunks, places, strict=True):
        _expect(len(data), len(out), "bytes")
        out[:] = data


def _fill_blosc(chunks: Sequence[Buffer], places: Sequence[memoryview]) -> None:
    compressed = []
    for data, out in zip(chunks, places, strict=True):
        if frames.is_blosc_copy(data, size := len(out)):
            out[:] = data[-size:]  # a call into Blosc costs ten times a small chunk's copy
        else:
            _expect(steps.blosc_size(data), size, "bytes")
            compressed.append((data, out))
    for data, out in compressed:
        blosc.decompress(data, out)


def _expect(actual: int, expected: int, unit: str) -> None:
    if actual != expected:
        raise ValueError(f"it holds {actual:,} {unit} where its shape and dtype need {expected:,}")


def _states_size(compressor: str | None, data: Buffer, size: int) -> bool:
    """Whether the data is complete by its own account, and decodes to ``size`` bytes."""
    if compressor == "blosc":
        return frames.blosc_size(data) == size
    if compressor == "zstd":
        return frames.zstd_frame(data) == (size, True)
    if compressor == "gzip":
        return frames.gzip_size(data) == size
    return compressor == "" and len(data) == size


@dataclass(frozen=True)
class ShardCodec(ChunkCodec):
    """A shard that is decoded whole, because it is nested or its grid is irregular."""

    config: Json
    axes: Shape
    inner: ChunkCodec
    fill: Array

    def require(self) -> None:
        self.inner.require()

    def standard(self) -> list[Json]:
        raise NonStandardError("its shards are nested or irregular")

    def decode(self, data: Buffer, shape: Shape) -> Array:
        sharding = Sharding.parse(self.config, shape, self.axes)
        start, stop = sharding.table_range(len(data))
        table = sharding.parse_table(data[start:stop], len(data))
        cell = tuple(size // count for size, count in zip(shape, sharding.counts, strict=True))
        values = np.full(shape, self.fill, self.fill.dtype)
        for coords, (offset, size) in zip(np.ndindex(sharding.counts), table.tolist(), strict=True):
            if size >= 0:
                box = tuple(slice(k * n, (k + 1) * n) for k, n in zip(coords, cell, strict=True))
                values[box] = self.inner.decode(data[offset : offset + size], cell)
        return values


@dataclass(frozen=True)
class ZarrCodec(ChunkCodec):
    """Any other v3 chain, which zarr-python decodes as an array of one chunk."""

    codecs: list[Json]
    dtype: DType
    fill: Array

    @property
    def checksummed(self) -> bool:
        return named(self.codecs[-1])[0] == "crc32c"

    def require(self) -> None:
        for name in codec_names(self.codecs):
            availability.require_zarr_codec(name)

    def standard(self) -> list[Json]:
        names = ", ".join(codec_names(self.codecs))
        raise NonStandardError(f"its codecs ({names}) are not all standard in v3")

    def decode(self, data: Buffer, shape: Shape) -> Array:
        import zarr
        from zarr.buffer.cpu import Buffer as ZarrBuffer

        codecs, limit = [*self.codecs], _most_bytes(shape, self.dtype)
        while len(codecs) > 1 and (step := steps.compressor_from_v3(*named(codecs[-1]))):
            data = steps.as_buffer(steps.decode(steps.load(step), data, limit))  # zarr has no bound
            codecs.pop()
        document = v3_array(shape, self.dtype, shape, self.fill, codecs)
        files = {"zarr.json": jsonio.dumps(document), "c" + "/0" * len(shape): bytes(data)}
        store = zarr.storage.MemoryStore({k: ZarrBuffer.from_bytes(v) for k, v in files.items()})
        warnings.filterwarnings("ignore", "Numcodecs codecs are not in the Zarr version 3")
        try:
            array = zarr.open_array(store, mode="r")
        except (LookupError, TypeError, ValueError) as error:
            raise Unsupported(f"zarr rejects its codecs {codec_names(codecs)} ({error})") from None
        try:
            values = np.asarray(array[...])
        except ImportError as error:
            raise availability.half_installed(codec_names(codecs), error) from None
        return values.astype(object) if self.dtype.hasobject else values


def _most_bytes(shape: Shape, dtype: DType) -> int:
    """A bound on any stage of decoding a chunk: filters may widen values, and shards add tables."""
    if dtype.hasobject:
        return limits.CHUNK_BYTES
    return min(limits.CHUNK_BYTES, (16 * dtype.itemsize + 16) * math.prod(shape) + 2**20)


def codec_names(codecs: list[Json]) -> list[str]:
    pairs = [named(codec) for codec in codecs]
    return [n for name, config in pairs for n in (name, *codec_names(config.get("codecs", [])))]


def serializer(dtype: DType) -> Json:
    """The standard v3 codec that turns values of this type into bytes."""
    if not dtype.hasobject:
        return LITTLE_ENDIAN
    return {"name": _VLEN[dtypes.holds_bytes(dtype)], "configuration": {}}


def split_transposes(codecs: list[Json], axes: Shape) -> tuple[Shape, list[Json]]:
    """Fold the leading transposes of a chain into ``axes``, and return the rest."""
    while codecs and named(codecs[0])[0] == "transpose":
        order = named(codecs[0])[1]["order"]
        if isinstance(order, str):  # early v3
            order = range(len(axes))[:: 1 if order == "C" else -1]
        if sorted(order) != sorted(axes):
            raise ValueError(f"{order} is no order of {len(axes)} axes")
        axes, codecs = tuple(axes[axis] for axis in order), codecs[1:]
    return axes, codecs


def from_v3(codecs: list[Json], dtype: DType, fill: Array, outer_axes: Shape) -> ChunkCodec:
    """Build the codec for a chain whose input has been transposed by ``outer_axes``."""
    axes, rest = split_transposes(codecs, outer_axes)
    (name, config), after = named(rest[0]), [steps.from_v3(*named(codec)) for codec in rest[1:]]
    turned = None if axes == tuple(sorted(axes)) else axes
    if name == "sharding_indexed" and not after:
        return ShardCodec(config, axes, from_v3(config["codecs"], dtype, fill, axes), fill)
    chain = tuple(step for step in after if step is not None)
    if len(chain) == len(after) and name in _VLEN and dtype.hasobject:
        return FlatCodec(dtype, turned, ({"id": name}, *chain))
    if len(chain) == len(after) and name in ("bytes", "endian"):
        if dtype.hasobject:
            raise Unsupported("it stores variable-length values with the bytes codec. Rewrite it")
        stored = dtype.newbyteorder(">" if config.get("endian") == "big" else "<")
        return FlatCodec(stored, turned, chain)
    if len(chain) == len(after) and (step := steps.serializer_from_v3(name, config)):
        return FlatCodec(dtype, turned, (step, *chain))
    transposed = [{"name": "transpose", "configuration": {"order": list(axes)}}] if turned else []
    return ZarrCodec(transposed + rest, dtype, fill)
