"""The v3 metadata of a packed array, which must mean what the source's meant."""

import cmath
from collections.abc import Sequence

from hubzarr._common.jsonio import Json
from hubzarr.arrays import cf_attributes, dtypes
from hubzarr.arrays.codecs import serializer
from hubzarr.arrays.documents import chunk_grid, v3_array
from hubzarr.arrays.dtypes import DType
from hubzarr.arrays.grid import Shape
from hubzarr.arrays.sharding import LITTLE_ENDIAN
from hubzarr.arrays.spec import ORIGINAL_DTYPE, ArraySpec
from hubzarr.stores.record import FORMAT_VERSION

_CHECKSUM: Json = {"name": "crc32c"}


def with_checksum(codecs: list[Json]) -> list[Json]:
    return codecs if codecs[-1] == _CHECKSUM else [*codecs, _CHECKSUM]


def default_codecs(dtype: DType, format_version: int = FORMAT_VERSION) -> list[Json]:
    """The codecs for an array that has to be encoded anew."""
    zstd = {"name": "zstd", "configuration": {"level": 3, "checksum": False}}
    if dtype.kind in "OSUV" or dtype.itemsize == 1:
        return [serializer(dtype), zstd]
    # Left to itself, Blosc takes tiny blocks at a low level, which costs both time and bytes.
    level, block = (1, 2**18) if format_version > 1 else (3, 0)
    blosc = {
        "typesize": dtype.itemsize,
        "cname": "zstd",
        "clevel": level,
        "shuffle": "shuffle",
        "blocksize": block,
    }
    return [LITTLE_ENDIAN, {"name": "blosc", "configuration": blosc}]


def array_document(
    spec: ArraySpec,
    chunks: Shape,
    codecs: list[Json],
    dims: Sequence[str | None] | None = None,
    restate: bool = False,
) -> Json:
    """The array in v3, as yet without shards. ``restate`` brings its CF attributes in line."""
    document = v3_array(spec.shape, spec.dtype, chunks, spec.fill, codecs)
    document["attributes"] = _array_attributes(spec, restate)
    names = dims or spec.dims
    return document | {"dimension_names": list(names)} if any(names) else document


def sharded(document: Json, counts: Shape) -> Json:
    """``document`` with ``counts`` of its chunks in each shard."""
    chunks = document["chunk_grid"]["configuration"]["chunk_shape"]
    if not chunks:
        return document
    sharding = {
        "chunk_shape": chunks,
        "codecs": document["codecs"],
        "index_codecs": [LITTLE_ENDIAN, _CHECKSUM],
        "index_location": "start",
    }
    return document | {
        "chunk_grid": chunk_grid(
            [size * count for size, count in zip(chunks, counts, strict=True)]
        ),
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }


def _array_attributes(spec: ArraySpec, restate: bool) -> Json:
    is_xarray = all(spec.dims) if spec.dims else "_ARRAY_DIMENSIONS" in spec.attrs
    from_v2 = spec.zarr_format == 2 and is_xarray
    if (
        restate
        and spec.dtype.kind in "iufSUO"
        and (from_v2 or (spec.zarr_format == 3 and all(spec.dims)))
    ):
        attrs = cf_attributes.restated(spec)
    else:
        attrs = _with_fill_attribute(spec) if from_v2 else dict(spec.attrs)
        if is_xarray and spec.dtype.kind in "iufc":
            _drop_nan_masks(attrs)
    if from_v2:  # only there does xarray hide its own attributes
        attrs = {
            name: value
            for name, value in attrs.items()
            if name != "_ARRAY_DIMENSIONS" and not name.lower().startswith("_nc")
        }
    if dtypes.without_subarrays(spec.dtype) != spec.dtype:
        attrs[ORIGINAL_DTYPE] = dtypes.to_numpy_json(spec.dtype)
    return attrs


def _drop_nan_masks(attrs: Json) -> None:
    """NaN masks nothing, and as a string it would turn the numbers beside it into text."""
    missing = attrs.get("missing_value")
    if isinstance(missing, list):
        attrs["missing_value"] = missing = [value for value in missing if value != "NaN"]
    if missing in ("NaN", []):
        del attrs["missing_value"]


def _with_fill_attribute(spec: ArraySpec) -> Json:
    """Only in v2 does xarray take the fill value for a mask."""
    attrs = {name: value for name, value in spec.attrs.items() if name != "_FillValue"}
    fill = cf_attributes.fill_attribute(spec)
    if spec.dtype.kind in "iufcb" and isinstance(fill, int | float | complex):
        if spec.dtype.kind in "fc" or cmath.isfinite(fill):
            attrs["_FillValue"] = cf_attributes.encode_fill_attribute(fill, spec.dtype)
    elif spec.dtype.kind in "UO" and isinstance(fill, str) and spec.document.get("fill_value") != 0:
        # This masks just the same, and xarray 2026.9 opens no v3 store with text as _FillValue.
        attrs.setdefault("missing_value", fill)
    return attrs
