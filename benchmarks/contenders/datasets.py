"""`datasets`, streaming the same rows from Parquet."""

from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np

# Otherwise it asks the dataset viewer's host, whatever the endpoint.
datasets.config.USE_PARQUET_EXPORT = False


def batches(repo: str, columns: list[str], batch: int = 128) -> Iterator[list[Any]]:
    """Arrow batches, viewed as NumPy without a copy."""
    dataset = datasets.load_dataset(repo, split="train", streaming=True)
    for table in dataset.with_format("arrow").iter(batch):
        for part in table.to_batches():
            yield [part[name].flatten().to_numpy().reshape(len(part), -1) for name in columns]


def rows(repo: str, columns: list[str]) -> Iterator[list[Any]]:
    """The loop a user would write first. The NumPy format widens integers unless told not to."""
    dataset = datasets.load_dataset(repo, split="train", streaming=True)
    dtypes = {name: dataset.features[name].feature.dtype for name in columns}
    for row in dataset.with_format("numpy"):
        yield [np.asarray(row[name], dtypes[name])[np.newaxis] for name in columns]
