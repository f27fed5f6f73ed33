"""Join two donors' AnnData stores, and stream shuffled sparse batches of their cells.

Needs anndata. ``LocalHub`` stands in for the Hub: leave it out to publish for real.
"""

import tempfile
from collections import Counter
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import hubzarr
from hubzarr.testing import LocalHub


def write_donor(folder: Path, donor: int, cell_types: list[str]) -> Path:
    counts = np.random.default_rng(donor).poisson(0.2, (300, 50)).astype("float32")
    cells = anndata.AnnData(sparse.csr_matrix(counts))
    cells.obs["cell_type"] = pd.Categorical(np.repeat(cell_types, 300 // len(cell_types)))
    cells.var_names = [f"gene{number}" for number in range(50)]
    cells.write_zarr(folder / f"donor{donor}.zarr")
    return folder / f"donor{donor}.zarr"


with tempfile.TemporaryDirectory() as scratch, LocalHub():
    # Each store has categories of its own; rows carry the labels, not the codes.
    first = write_donor(Path(scratch), 1, ["B", "T"])
    second = write_donor(Path(scratch), 2, ["NK", "T", "monocyte"])
    hubzarr.upload([first, second], "me/cells")

    cells = hubzarr.load("me/cells", streaming=True, columns=["X", "obs/cell_type"], sparse=True)
    print(cells)
    print("Genes:", *cells.static["var/_index"][:3], "...")
    print("T cells:", len(cells.sel({"obs/cell_type": "T"})))

    seen = Counter()
    for batch in cells.shuffle(seed=0).iter(batch_size=128):
        print(f"A CSR batch of {batch['X'].shape} with {batch['X'].nnz} counts")
        seen.update(batch["obs/cell_type"])
    print(f"{seen.total()} cells: {dict(seen)}")
