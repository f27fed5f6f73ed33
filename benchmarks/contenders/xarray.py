"""xarray on Dask's threads, writing the same shards as hubzarr."""

from pathlib import Path

import xarray as xr
import zarr


def pack(source: str, target: str, like: str, columns: list[str]) -> None:
    """A Dask chunk is a shard. Nothing is compared or copied between the files but their times.

    Values go in as float32: one scale cannot hold the months that each have their own.
    """
    model = zarr.open_group(like, mode="r")
    encoding = {
        name: {key: getattr(model[name], key) for key in ("chunks", "shards", "compressors")}
        for name in columns
    }
    dims = model[columns[0]].metadata.dimension_names
    shards = dict(zip(dims, model[columns[0]].shards, strict=True))
    minimal = {
        "data_vars": "minimal",
        "coords": "minimal",
        "compat": "override",
        "join": "override",
    }
    with xr.open_mfdataset(source, chunks=shards, **minimal) as data:
        floats = data.drop_encoding().astype("f4", copy=False)
        floats.to_zarr(Path(target, "data.zarr"), encoding=encoding)
