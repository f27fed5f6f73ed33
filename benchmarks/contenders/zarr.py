"""Stock zarr on `hf://`, reading the same sharded repo as hubzarr."""

from collections.abc import Iterator
from typing import Any

import zarr

from benchmarks.contenders.ahead import threaded


def open_group(repo: str) -> zarr.Group:
    zarr.config.set({"async.concurrency": 64})
    # A block size of 1 turns off the 5 MB that is otherwise read past every range.
    options = {"block_size": 1}
    return zarr.open_group(_url(repo), mode="r", zarr_format=3, storage_options=options)


def blocks(
    repo: str, columns: list[str], megabytes: float = 64, threads: int = 4
) -> Iterator[list[Any]]:
    """Tried blocks of 4 to 256 MiB a column on 1 to 4 threads: gains end at about 64 MiB."""
    yield from _blocks(open_group(repo), columns, megabytes, threads)


def _url(repo: str) -> str:
    return f"hf://datasets/{repo}/data.zarr"


def _blocks(
    group: zarr.Group, columns: list[str], megabytes: float, threads: int
) -> Iterator[list[Any]]:
    arrays: list[Any] = [group[name] for name in columns]
    length = arrays[0].shape[0]
    step = int(megabytes * 2**20 * length / arrays[0].nbytes)
    starts = range(0, length, step)
    yield from threaded(lambda at: [array[at : at + step] for array in arrays], starts, threads)
