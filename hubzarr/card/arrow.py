"""Build Arrow arrays from buffers.

``pyarrow.array`` would do, but it imports pandas where that is installed, which takes longer
than packing a gigabyte.
"""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray


def numbers(values: NDArray[Any]) -> pa.Array:
    """Convert numbers, booleans or times; masked ones become null."""
    data = np.ascontiguousarray(np.ma.getdata(values))
    buffer = _bits(data) if data.dtype == bool else pa.py_buffer(data.tobytes())
    valid = _bits(~np.ma.getmaskarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(data.dtype), len(data), [valid, buffer])


def integers(values: Sequence[int | None]) -> pa.Array:
    data = np.array([value or 0 for value in values], np.int64)
    return pa.Array.from_buffers(pa.int64(), len(data), [_valid(values), pa.py_buffer(data)])


def floats(values: Sequence[Any]) -> pa.Array:
    data = np.array([np.nan if value is None else value for value in values], np.float64)
    return numbers(np.ma.MaskedArray(data, np.isnan(data)))


def binaries(values: Sequence[bytes | None]) -> pa.Array:
    buffers = [_valid(values), _offsets(values), pa.py_buffer(b"".join(filter(None, values)))]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)


def strings(values: Sequence[str | None]) -> pa.Array:
    encoded = [None if value is None else value.encode(errors="replace") for value in values]
    return binaries(encoded).view(pa.string())


def lists(rows: Sequence[Any], items: pa.Array) -> pa.Array:
    """Cut ``items`` into lists as long as ``rows``, and null where a row is None."""
    buffers = [_valid(rows), _offsets(rows)]
    return pa.Array.from_buffers(pa.list_(items.type), len(rows), buffers, children=[items])


def shapes(rows: Sequence[Sequence[int] | None]) -> pa.Array:
    return lists(rows, integers([*chain.from_iterable(filter(None, rows))]))


def structs(rows: Sequence[object], fields: dict[str, pa.Array]) -> pa.Array:
    """Join ``fields``, with null where a row is None."""
    kind = pa.struct([(name, field.type) for name, field in fields.items()])
    return pa.Array.from_buffers(kind, len(rows), [_valid(rows)], children=[*fields.values()])


def parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, row_group_size=10_000, write_page_index=True)
    return bytes(sink.getvalue())


def _bits(flags: NDArray[np.bool]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _valid(rows: Sequence[object]) -> pa.Buffer:
    return _bits(np.array([row is not None for row in rows], bool))


def _offsets(rows: Sequence[Any]) -> pa.Buffer:
    lengths = (0 if row is None else len(row) for row in rows)
    return pa.py_buffer(np.fromiter(accumulate(lengths, initial=0), np.int32))
