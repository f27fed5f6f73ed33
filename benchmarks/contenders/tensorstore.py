"""tensorstore, reading straight from a server that makes no redirects."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorstore as ts

from benchmarks.contenders.ahead import in_flight


def pack(source: str, target: str, like: str, columns: list[str]) -> None:
    """Write the shards and codecs of the store `like`. It skips hashes, preview and coordinates."""
    # hubzarr does not sync its files either.
    context = ts.Context({"file_io_sync": False})
    for name in columns:
        old = {"driver": "zarr", "kvstore": f"file://{source}/{name}/"}
        new = {
            "driver": "zarr3",
            "kvstore": f"file://{target}/data.zarr/{name}/",
            "metadata": json.loads(Path(like, name, "zarr.json").read_text()),
        }
        array = ts.open(new, create=True, context=context).result()
        array.write(ts.open(old, context=context).result()).result()


def _open(url: str, columns: list[str], requests: int) -> list[Any]:
    # The cache keeps the shards' tables, and with no rechecks each is fetched once.
    context = ts.Context(
        {
            "cache_pool": {"total_bytes_limit": 8 << 20},
            "http_request_concurrency": {"limit": requests},
        }
    )
    specs = [
        {"driver": "zarr3", "kvstore": f"{url}/{name}/", "recheck_cached_data": False}
        for name in columns
    ]
    opening = [ts.open(spec, context=context) for spec in specs]
    return [future.result() for future in opening]


def pick(url: str, columns: list[str], rows: list[int], requests: int) -> Iterator[list[Any]]:
    with ts.Batch() as batch:
        reads = [array[rows].read(batch=batch) for array in _open(url, columns, requests)]
    yield [read.result() for read in reads]


def blocks(
    url: str, columns: list[str], megabytes: float = 8, depth: int = 8, requests: int = 32
) -> Iterator[list[Any]]:
    """`depth` blocks of `megabytes` a column are in flight."""
    arrays = _open(url, columns, requests)
    first, length = arrays[0], arrays[0].shape[0]
    step = int(megabytes * 2**20 * length / (first.size * first.dtype.numpy_dtype.itemsize))

    def start(at: int) -> list[Any]:
        # A batch makes it join neighbouring chunks into one range.
        with ts.Batch() as batch:
            return [array[at : min(at + step, length)].read(batch=batch) for array in arrays]

    for reads in in_flight(map(start, range(0, length, step)), depth):
        yield [read.result() for read in reads]
