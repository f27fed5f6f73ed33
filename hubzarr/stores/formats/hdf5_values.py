"""The values of an HDF5 dataset: its stored chunks where we can decode them, else through h5py."""

import array
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import h5py
import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr.arrays import dtypes, steps
from hubzarr.arrays.dtypes import BLOBS, TEXT, Array, DType, Ints, Unsupported
from hubzarr.arrays.grid import Grid, Shape, padded
from hubzarr.errors import DataError, needs
from hubzarr.stores.formats.computed import Box, Values, slabs
from hubzarr.stores.formats.files import SourceFile
from hubzarr.stores.formats.hdf5_links import opened

_BZIP2, _BLOSC, _ZSTD = 307, 32001, 32015
_BLOSC_NAMES = ("blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd")


class Run(NamedTuple):
    """Where a contiguous dataset of numbers lies, so that reading it need not wait for h5py."""

    offset: int
    shape: Shape
    stored: DType

    def read(self, file: SourceFile, box: Box) -> Array | None:
        """None for a box that is scattered over far more bytes than it has."""
        size, lengths = self.stored.itemsize, [side.stop - side.start for side in box]
        strides = [math.prod(self.shape[axis + 1 :]) * size for axis in range(len(box))]
        start = self.offset + sum(
            side.start * step for side, step in zip(box, strides, strict=True)
        )
        span = size + sum((n - 1) * step for n, step in zip(lengths, strides, strict=True))
        if span > 2 * math.prod(lengths) * size:
            return None
        return np.ndarray(lengths, self.stored, file.read(start, start + span), strides=strides)


def run_of(dataset: Any) -> Run | None:
    is_plain = _has_plain_type(dataset) and not dataset.file.userblock_size
    offset = dataset.id.get_offset() if is_plain else None
    return None if offset is None else Run(offset, dataset.shape, dataset.dtype)


def _has_plain_type(dataset: Any) -> bool:
    """A type may have fewer bits than it takes up, or a float another layout."""
    dtype = dataset.dtype
    return dtype.kind in "biufc" and dataset.id.get_type() == h5py.h5t.py_create(dtype, True)


@dataclass(frozen=True, eq=False)
class DatasetValues(Values):
    """A dataset as h5py reads it. Past its end, a variable of NetCDF has its fill value."""

    file: SourceFile
    name: str
    dtype: DType
    fill: Array
    virtual: bool
    run: Run | None

    def read(self, box: Box) -> Array:
        if self.run and (values := self.run.read(self.file, box)) is not None:
            return values.astype(self.dtype)
        with opened(self.file, by_path=self.virtual) as root:
            dataset = root[self.name]
            require_filters(dataset, f"{self.file.label}/{self.name}")
            own, inner = box[: dataset.ndim], box[dataset.ndim :]  # the axes of an array type
            stored = np.empty((), dataset.dtype.base)
            if own or inner:
                stored = dataset[own][(..., *inner)]
            else:
                stored[()] = dataset[()]
        shape = tuple(side.stop - side.start for side in box)
        return padded(_as(stored, self.dtype), shape, self.fill)


def _as(stored: Array, dtype: DType) -> Array:
    if dtype.names is not None:
        records = np.empty(stored.shape, dtype)
        for name in dtype.names:
            records[name] = _as(stored[name], dtype[name].base)
        return records
    if dtype.kind not in "OU":
        return stored.astype(dtype, copy=False)
    items = map(bytes if dtypes.holds_bytes(dtype) else bytes.decode, stored.ravel().tolist())
    return np.fromiter(items, object, stored.size).astype(dtype).reshape(stored.shape)


def dtype_of(dataset: Any, all_text: bool, fields: tuple[str, ...] = ()) -> DType:
    """The dtype in Zarr of a dataset, or of a field of it. ``all_text`` makes text of any bytes."""
    dtype = dataset.dtype.base
    for name in fields:
        dtype = dtype[name].base
    if dtype.names is not None:
        parts = ((n, dtype_of(dataset, all_text, (*fields, n))) for n in dtype.names)
        return np.dtype([(name, part, dtype[name].shape) for name, part in parts])
    string = h5py.check_string_dtype(dtype)
    if string and (string.length is None or all_text):
        if fields:  # records have only text of a fixed length
            longest = max(map(len, _items(dataset, fields)), default=0)
            return np.dtype(f"{'U' if _is_text(dataset, fields) else 'S'}{max(longest, 1)}")
        return TEXT if string.encoding == "utf-8" or _is_text(dataset, ()) else BLOBS
    if h5py.check_vlen_dtype(dtype) == np.uint8 and not fields:  # such as encoded images
        return BLOBS
    if h5py.check_ref_dtype(dtype):
        raise Unsupported("it holds references to HDF5 objects, which Zarr cannot express")
    if dtype.hasobject:
        raise Unsupported("it holds lists of varying length, which Zarr v3 cannot express")
    return dtypes.native(np.dtype(dtype.str))


def _items(dataset: Any, fields: tuple[str, ...]) -> Iterator[bytes]:
    grid = Grid(dataset.shape, slabs(dataset.shape, dataset.dtype))
    for low, high in zip(*grid.boxes(np.arange(grid.size)), strict=True):
        values = dataset[(*map(slice, low, high), ...)]
        for name in fields:
            values = values[name]
        yield from np.ravel(values).tolist()


def _is_text(dataset: Any, fields: tuple[str, ...]) -> bool:
    """HDF5 calls any bytes ASCII, and many writers call their UTF-8 that."""
    try:
        for item in _items(dataset, fields):
            item.decode()
    except UnicodeDecodeError:
        return False
    return True


def filters(dataset: Any) -> list[tuple[int, tuple[int, ...], str]]:
    """The number, the settings and the name of each."""
    pipeline = dataset.id.get_create_plist()
    found = map(pipeline.get_filter, range(pipeline.get_nfilters()))
    return [(number, given, name.decode(errors="replace")) for number, _, given, name in found]


def require_filters(dataset: Any, label: str) -> None:
    for number, _, name in filters(dataset):
        if not h5py.h5z.filter_avail(number):
            with needs(f"The HDF5 filter {name or number!r} of {label}", "hdf5plugin"):
                import_module("hdf5plugin")
        if not h5py.h5z.filter_avail(number):
            raise DataError(
                f"Cannot read {label}: its HDF5 filter {name or number!r} is not installed. Put "
                "the plugin on HDF5_PLUGIN_PATH, or rewrite the file without it."
            )


def codecs_of(dataset: Any) -> list[Json] | None:
    """The v3 codecs that decode its stored chunks, if there are any such."""
    dtype = dataset.dtype
    if not _has_plain_type(dataset):
        return None
    endian = "big" if dtype.str[0] == ">" else "little"
    codecs: list[Json | None] = [{"name": "bytes", "configuration": {"endian": endian}}]
    for number, settings, _ in filters(dataset):
        if number == h5py.h5z.FILTER_SHUFFLE and len(codecs) > 1:
            return None  # what it shuffles is no longer whole values
        codecs.append(_codec(number, settings, dtype.itemsize))
    return None if None in codecs else [*filter(None, codecs)]


def _codec(number: int, settings: tuple[int, ...], itemsize: int) -> Json | None:
    steps_by_number: dict[int, Json] = {
        h5py.h5z.FILTER_DEFLATE: {"id": "zlib", "level": (*settings, 1)[0]},
        h5py.h5z.FILTER_SHUFFLE: {"id": "shuffle", "elementsize": (*settings, itemsize)[0]},
        h5py.h5z.FILTER_FLETCHER32: {"id": "fletcher32"},
        _BZIP2: {"id": "bz2", "level": (*settings, 9)[0]},
        _ZSTD: {"id": "zstd", "level": 3},
    }
    step = steps_by_number.get(number)
    if number == _BLOSC:
        with suppress(LookupError, ValueError):
            level, shuffle, name = settings[4], settings[5], _BLOSC_NAMES[settings[6]]
            step = {"id": "blosc", "cname": name, "clevel": level, "shuffle": shuffle}
    if step is None or step.get("cname") == "snappy":
        return None
    config = {key: value for key, value in step.items() if key != "id"}
    return steps.to_v3(step, itemsize) or {
        "name": f"numcodecs.{step['id']}",
        "configuration": config,
    }


class StoredChunks(NamedTuple):
    """The chunks that were written, by ascending number."""

    ids: Ints
    offsets: Ints
    sizes: Ints
    filtered: bool  # whether all of them went through all the filters


def stored_chunks(dataset: Any) -> StoredChunks | None:
    """None after a user block, or if a lone unlimited axis is not the first.

    Some versions of HDF5 give wrong positions there.
    """
    unlimited = [axis for axis, size in enumerate(dataset.maxshape) if size is None]
    if dataset.file.userblock_size or (len(unlimited) == 1 and unlimited[0] > 0):
        return None
    numbers = array.array("q")
    dataset.id.chunk_iter(
        lambda c: numbers.extend((c.byte_offset, c.size, c.filter_mask, *c.chunk_offset))
    )
    table = np.array(numbers, np.int64).reshape(-1, 3 + dataset.ndim)
    table = table[(table[:, 3:] < dataset.shape).all(axis=1)]
    ids = Grid(dataset.shape, dataset.chunks).ids(table[:, 3:] // dataset.chunks)
    order = np.argsort(ids)
    return StoredChunks(ids[order], table[order, 0], table[order, 1], not table[:, 2].any())
