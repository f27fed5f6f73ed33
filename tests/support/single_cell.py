"""AnnData as anndata writes it."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse


def cells(kinds=("B", None, "T"), form=sparse.csr_matrix, genes="abcdefg", seed=0):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(0.6, (30, len(genes))).astype("f4")
    counts[[0, 11, 29]] = 0
    obs = {
        "kind": pd.Categorical(list(kinds) * 10),
        "cluster": pd.Categorical([5, 7, 9] * 10),
        "age": pd.array([1, None, 3] * 10, "Int32"),
        "alive": pd.array([True, False, None] * 10, "boolean"),
    }
    return anndata.AnnData(
        form(counts),
        obs=pd.DataFrame(obs, pd.Index([f"cell{seed}-{k}" for k in range(30)], object)),
        var=pd.DataFrame(index=pd.Index(list(genes), object)),
        layers={"double": counts * 2},
        obsm={"X_umap": rng.random((30, 2))},
    )


def write(path, data):
    data.write_zarr(path)
    return path
