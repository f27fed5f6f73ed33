"""Batches as Arrow: tensors as fixed-shape tensors, records as structs."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hubzarr.arrays import dtypes
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.errors import UsageError
from hubzarr.read.cursor import Progress
from hubzarr.read.images import loaded
from hubzarr.read.query import Query


def _arrow_dtype(dtype: DType) -> DType:
    """The nearest dtype that Arrow and its consumers know, without loss."""
    if dtype.kind in "Mm":
        unit = np.datetime_data(dtype)[0]
        return np.dtype(f"{dtype.kind}8[{unit if unit in ('ms', 'us', 'ns') else 's'}]")
    if dtype.kind == "c":
        return np.dtype([(part, f"f{dtype.itemsize // 2}") for part in ("real", "imag")])
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def arrow_type(dtype: DType, shape: tuple[Any, ...] = ()) -> pa.DataType:
    if shape:
        element = arrow_type(dtype)
        if dtype.kind in "iufb" and math.prod(shape):
            return pa.fixed_shape_tensor(element, shape)
        inner = element if len(shape) == 1 else arrow_type(dtype, shape[1:])
        return pa.list_(inner, shape[0]) if shape[0] else pa.list_(element)
    dtype = _arrow_dtype(dtype)
    if dtype.names:
        return pa.struct([(n, arrow_type(dtype[n].base, dtype[n].shape)) for n in dtype.names])
    if dtype.kind in "SV" or dtypes.holds_bytes(dtype):
        return pa.binary()
    return pa.string() if dtype.kind in "OU" else pa.from_numpy_dtype(dtype)


def _array(values: Array, kind: pa.DataType) -> pa.Array:
    if isinstance(kind, pa.FixedShapeTensorType):
        flat = _array(values.reshape(-1), kind.value_type)
        storage = pa.FixedSizeListArray.from_arrays(flat, math.prod(kind.shape))
        return pa.ExtensionArray.from_storage(kind, storage)
    if pa.types.is_list(kind):
        return pa.array([[]] * len(values), kind)
    if pa.types.is_fixed_size_list(kind):
        inner = values.reshape(len(values) * kind.list_size, *values.shape[2:])
        return pa.FixedSizeListArray.from_arrays(_array(inner, kind.value_type), kind.list_size)
    if pa.types.is_struct(kind):
        records = np.ascontiguousarray(values).view(_arrow_dtype(values.dtype))
        return pa.StructArray.from_arrays(
            [_array(records[f.name], f.type) for f in kind], fields=list(kind)
        )
    if values.dtype.kind in "OSUV":
        items = values.tolist()
        if pa.types.is_string(kind):
            items = [
                v.isoformat() if hasattr(v, "calendar") else v if v is None else str(v)
                for v in items
            ]
        return pa.array(items, kind)
    mask = np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else None
    data = np.ascontiguousarray(np.ma.getdata(values), _arrow_dtype(values.dtype))
    return pa.array(data, kind, mask=mask)


def arrow_schema(query: Query) -> pa.Schema:
    fields = []
    for name, column in query.schema.items():
        if None in column.shape:
            raise UsageError(
                f"The images in {name!r} differ in size, and a table needs one. Tile them with "
                "patches(), or leave them out with select_columns()."
            )
        fields.append((name, arrow_type(query.element(name), column.shape)))
    return pa.schema(fields)


def record_batches(query: Query, epoch: int, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for batch in query.batches(epoch, query.order(epoch), Progress(), query.batch_rows):
        arrays = [_column(batch[field.name], field.type, query.budget.total) for field in schema]
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _column(values: Any, kind: pa.DataType, budget: int) -> pa.Array:
    if not isinstance(values, list):
        return _array(values.toarray() if hasattr(values, "toarray") else values, kind)
    return pa.concat_arrays([_images(item, kind, budget) for item in values])


def _images(item: Any, kind: pa.DataType, budget: int) -> pa.Array:
    """One image, or a window of them."""
    images = item if isinstance(item, list) else [item]
    if any(image is None for image in images):
        return pa.nulls(1, kind)
    pixels = np.stack([loaded(image, budget) for image in images])
    return _array(pixels[None] if isinstance(item, list) else pixels, kind)


def to_reader(query: Query, epoch: int) -> pa.RecordBatchReader:
    schema = arrow_schema(query)
    return pa.RecordBatchReader.from_batches(schema, record_batches(query, epoch, schema))
