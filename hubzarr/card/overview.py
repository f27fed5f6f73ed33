"""The facts about a dataset that the card, the preview and the page are made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ColumnFacts:
    """What is shown of a column."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # of one row; None where rows differ
    dims: tuple[str, ...]  # "dim_1", "dim_2", ... where the store names none
    encoding: str  # dense, cf, csr, categorical, nullable, image, episode or constant
    units: str
    description: str
    row_bytes: int  # decoded; 0 for lazy images
    chunk_rows: int  # reading one row downloads and decodes this many


@dataclass(frozen=True)
class ArrayFacts:
    """What is shown of an array in a store."""

    store: str  # the store's name
    path: str  # within the store; "" for a root array
    shape: tuple[int, ...]
    dtype: str
    dims: tuple[str, ...]
    chunks: tuple[int, ...]
    shards: tuple[int, ...] | None
    file_sizes: tuple[int, ...]  # of each shard, or each chunk if unsharded
    rows: int | None  # None for an array with no row axis
    units: str
    description: str


@dataclass(frozen=True)
class StoreFacts:
    """What is shown of a store, and what a stock reader needs to open it."""

    name: str
    rows: int
    bytes: int
    zarr_format: int
    is_array: bool
    consolidated: bool
    folder: str | None  # where its unzipped part lies in the repo; "" is the repo's root
    zips: tuple[str, ...]  # the zip files that hold the rest, each a valid store by itself
    root_in_zip: str
    dask_chunks: Mapping[str, int] | None  # for xarray, where a whole shard is too large a task


@dataclass(frozen=True)
class SplitFacts:
    """What is shown of a split, and a way to read its first rows."""

    config: str
    name: str
    convention: str  # plain, xarray, anndata, ome or replay
    row_dim: str
    rows: int
    bytes: int
    files: int
    columns: Sequence[ColumnFacts]
    stores: Sequence[StoreFacts]
    arrays: Sequence[ArrayFacts]
    head: Callable[[Sequence[str], int], Mapping[str, Any]]
    """Read the first rows of some columns, as one batch of ``hubzarr.load``."""


@dataclass(frozen=True)
class Overview:
    """What is shown of a repo: all its splits."""

    repo_id: str | None  # None for a folder
    splits: Sequence[SplitFacts]
