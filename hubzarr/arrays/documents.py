"""Write the v3 metadata of an array. ``spec`` reads it."""

from collections.abc import Iterable

from hubzarr._common.jsonio import Json
from hubzarr.arrays import dtypes
from hubzarr.arrays.dtypes import Array, DType


def chunk_grid(cell: Iterable[int]) -> Json:
    return {"name": "regular", "configuration": {"chunk_shape": [*map(int, cell)]}}


def v3_array(
    shape: Iterable[int], dtype: DType, cell: Iterable[int], fill: Array | None, codecs: list[Json]
) -> Json:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [*map(int, shape)],
        "data_type": dtypes.to_v3(dtype),
        "chunk_grid": chunk_grid(cell),
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": None if fill is None else dtypes.fill_to_v3(fill, dtype),
        "codecs": codecs,
    }
