"""Classify cells by a few genes, from balanced batches, and test on a donor that was held out.

Needs anndata. ``LocalHub`` stands in for the Hub: leave it out to publish for real.
"""

import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import hubzarr
from hubzarr.testing import LocalHub

MARKERS = {"T": "CD3E", "B": "MS4A1", "NK": "NKG7"}


def write_donor(folder: Path, donor: int) -> Path:
    """Mostly T cells, sorted by type. The first donor has no NK cells, and so other codes."""
    types = np.repeat(["T", "B", "NK"], [260, 30, 10 * bool(donor)])
    genes = [*MARKERS.values(), *(f"gene{number}" for number in range(47))]
    rates = 0.2 + 8 * np.equal.outer([MARKERS[kind] for kind in types], genes)
    counts = np.random.default_rng(donor).poisson(rates).astype("float32")
    cells = anndata.AnnData(sparse.csr_matrix(counts))
    cells.obs_names, cells.var_names = [f"{donor}-{k}" for k in range(len(types))], genes
    cells.obs["cell_type"] = pd.Categorical(types)
    cells.obs["donor"] = pd.Categorical([f"donor{donor}"] * len(types))
    cells.write_zarr(folder / f"donor{donor}.zarr")
    return folder / f"donor{donor}.zarr"


with tempfile.TemporaryDirectory() as scratch, LocalHub():
    hubzarr.upload([write_donor(Path(scratch), donor) for donor in range(4)], "me/cells")

    cells = (
        hubzarr.load("me/cells", streaming=True, columns=["X", "obs/*"])
        .sel(var=["NKG7", "CD3E", "MS4A1", "gene0"])
        .class_encode_column("obs/cell_type")
        .map(lambda batch: {"X": np.log1p(batch["X"])}, batched=True)
    )
    types = cells.schema["obs/cell_type"].categories
    parts = cells.train_test_split(0.25, seed=0, by="obs/donor")
    train = parts["train"].sample(600, seed=0, balance="obs/cell_type")
    counts = train.statistics("obs/cell_type")["obs/cell_type"].counts
    print("An epoch draws", {types[code]: count for code, count in counts.items()})

    weights = np.zeros((len(cells.static["var/_index"]), len(types)))
    for epoch in range(3):
        train.set_epoch(epoch)
        for batch in train.iter(batch_size=50):
            odds = np.exp(batch["X"] @ weights)
            error = np.eye(len(types))[batch["obs/cell_type"]] - odds / odds.sum(1, keepdims=True)
            weights += 0.01 * batch["X"].T @ error

    held_out = parts["test"].to_anndata()
    guesses = np.array(types)[(held_out.X @ weights).argmax(axis=1)]
    accuracy = (guesses == held_out.obs["cell_type"]).mean()
    print(f"On the unseen {held_out.obs['donor'].iloc[0]}, {accuracy:.0%} of the types are right")
