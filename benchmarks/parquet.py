"""A workload as Parquet, for `datasets`."""

import math
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from benchmarks.workloads import Workload

_GROUP_BYTES = 32 << 20


def folder_of(workload: Workload) -> Path:
    """Write the file beside the cached store, unless it is there, and return its folder."""
    folder = workload.folder / "parquet"
    if not (file := folder / "train.parquet").exists():
        folder.mkdir(exist_ok=True)
        partial = workload.folder / "parquet.partial"
        _write(workload, partial)
        partial.rename(file)
    return folder


def _write(workload: Workload, file: Path) -> None:
    # A row is one flat, fixed-size list, the typed layout that needs no offsets.
    arrays = {name: zarr.open_array(workload.store / name) for name in workload.kind.columns}
    schema = pa.schema(
        (name, pa.list_(pa.from_numpy_dtype(array.dtype), math.prod(array.shape[1:])))
        for name, array in arrays.items()
    )
    step = _GROUP_BYTES * workload.rows // sum(array.nbytes for array in arrays.values())
    # Parquet widens bytes to 32 bits, which a dictionary undoes; on floats it is wasted work.
    dictionary = all(array.dtype.itemsize == 1 for array in arrays.values())
    with pq.ParquetWriter(file, schema, compression="lz4", use_dictionary=dictionary) as writer:
        for start in range(0, workload.rows, step):
            columns = [
                pa.FixedSizeListArray.from_arrays(
                    arrays[field.name][start : start + step].ravel(), type=field.type
                )
                for field in schema
            ]
            writer.write_table(pa.table(columns, schema=schema))
