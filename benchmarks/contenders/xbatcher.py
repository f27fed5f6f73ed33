"""xbatcher over xarray on `hf://`, reading the same sharded repo as hubzarr."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from xbatcher import BatchGenerator

from benchmarks.contenders.ahead import threaded
from benchmarks.contenders.zarr import open_group


def windows(repo: str, columns: list[str], window: int, threads: int = 16) -> Iterator[list[Any]]:
    """Tried 4 and 16 threads; 16 was better."""
    # Without Dask, whose tasks would each be a whole shard.
    dataset = xr.open_zarr(open_group(repo).store, chunks=None, zarr_format=3)[columns]
    sizes = {**dataset.sizes, "time": window}
    generator = BatchGenerator(dataset, input_dims=sizes, input_overlap={"time": window - 1})

    def read(number: int) -> list[Any]:
        sample = generator[number]
        return [sample[name].to_numpy()[np.newaxis] for name in columns]

    # The threads stand in for a DataLoader's workers.
    order = np.random.default_rng(0).permutation(len(generator)).tolist()
    yield from threaded(read, order, threads)
