"""`datasets`, streaming the same rows from Parquet."""

from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np

# Otherwise it asks the dataset viewer's host, whatever the endpoint.
datasets.config.USE_PARQUET_EXPORT = False


def batches(repo: str, columns: list[str], batch: int = 1024) -> Iterator[list[Any]]:
    """Arrow batches, viewed as NumPy without a copy.

    Tried batches of 32, 128 and 1,024 (best), Arrow's prefetching of row groups (erratic, and
    no better than this), and turning off fsspec's read-ahead, which gains half as much again.
    """
    options = {"hf": {"block_size": 1}}
    dataset = datasets.load_dataset(repo, split="train", streaming=True, storage_options=options)
    for table in dataset.with_format("arrow").iter(batch):
        for part in table.to_batches():
            yield [part[name].flatten().to_numpy().reshape(len(part), -1) for name in columns]


def rows(repo: str, columns: list[str]) -> Iterator[list[Any]]:
    """The loop a user would write first. The NumPy format widens integers unless told not to."""
    dataset = datasets.load_dataset(repo, split="train", streaming=True)
    dtypes = {name: dataset.features[name].feature.dtype for name in columns}
    for row in dataset.with_format("numpy"):
        yield [np.asarray(row[name], dtypes[name])[np.newaxis] for name in columns]
