"""annbatch on `hf://`, reading the same sharded repo as hubzarr."""

from collections.abc import Iterator
from typing import Any

import anndata
import numpy as np
from annbatch import Loader

from benchmarks.contenders.zarr import open_group


def cells(
    repo: str, columns: list[str], batch: int, chunk: int = 1024, preload: int = 32
) -> Iterator[list[Any]]:
    """Tried runs of 128 cells (far slower), 512 and 1,024. A buffer of 32 runs is about 160 MB.

    Its usual accelerator, zarrs, is left out: it has no store for `hf://`.
    """
    group: Any = open_group(repo)
    matrix = anndata.io.sparse_dataset(group[columns[0]])
    loader = Loader(
        batch_size=min(batch, matrix.shape[0]),
        chunk_size=chunk,
        preload_nchunks=preload,
        shuffle=True,
        rng=np.random.default_rng(0),
        preload_to_gpu=False,
        to=None,
    )
    loader.add_adata(anndata.AnnData(X=matrix, obs=anndata.io.read_elem(group["obs"])))
    for values in loader:
        yield [values["X"]]
