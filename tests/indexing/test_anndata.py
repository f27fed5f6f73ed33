"""A row of AnnData is a cell."""

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import hubzarr
from support.producers import fetched, pack, rows_of
from support.single_cell import cells, write
from support.stores import REPO

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:anndata")
equal = np.testing.assert_array_equal


def labels(series):
    return [None if pd.isna(value) else value for value in series]


@pytest.mark.parametrize("form", [sparse.csr_matrix, np.asarray])
def test_cells_are_what_anndata_holds(tmp_path, form):
    data = cells(form=form)
    dataset = rows_of(tmp_path, write(tmp_path / "a.zarr", data))
    batch = dataset[:]

    equal(batch["X"], data.to_df(), strict=True)
    equal([row["X"] for row in dataset], data.to_df())
    equal(batch["layers/double"], data.layers["double"])
    equal(batch["obsm/X_umap"], data.obsm["X_umap"])
    for name in data.obs:
        assert batch[f"obs/{name}"].tolist() == labels(data.obs[name])
    assert np.ma.isMaskedArray(dataset[:1]["obs/age"])
    assert batch["obs/age"].dtype == np.int32
    assert batch["obs/_index"].tolist() == list(data.obs_names)
    assert dataset.static["var/_index"].tolist() == list(data.var_names)


def test_shuffled_sparse_batches_hold_the_right_cells(tmp_path):
    data = cells()
    dataset = rows_of(tmp_path, write(tmp_path / "a.zarr", data), sparse=True)

    batches = list(dataset.shuffle(seed=0).iter(8))

    assert [batch["X"].format for batch in batches] == ["csr"] * 4
    for batch in batches:
        equal(batch["X"].toarray(), data[batch["obs/_index"]].X.toarray())


def test_csc_is_left_out_with_the_reason(tmp_path):
    with pytest.warns(hubzarr.HubzarrWarning, match="X is left out of the rows: it is CSC"):
        dataset = rows_of(tmp_path, write(tmp_path / "a.zarr", cells(form=sparse.csc_matrix)))

    assert "X" not in dataset.schema
    assert len(dataset) == 30


def test_each_store_keeps_its_own_categories_and_matrix_form(tmp_path):
    parts = [cells(), cells(("NK", "T", "A"), np.asarray, seed=1)]
    dataset = rows_of(tmp_path, *(write(tmp_path / f"{k}.zarr", p) for k, p in enumerate(parts)))

    assert dataset["obs/kind"].tolist() == [v for part in parts for v in labels(part.obs.kind)]
    equal(dataset["X"], np.concatenate([part.to_df() for part in parts]))
    assert len(dataset.sel({"obs/kind": "T"})) == 20


@pytest.mark.parametrize("genes", ["gfedcba", "abcdefz"])
def test_other_genes_or_another_order_are_refused(tmp_path, genes):
    sources = write(tmp_path / "a.zarr", cells()), write(tmp_path / "b.zarr", cells(genes=genes))

    with pytest.raises(hubzarr.HubzarrError, match=r"genes.*--config"):
        pack(tmp_path, *sources)


def write_atlas(path, count=20_000):
    """Many cells in small chunks, as anndata lays them out."""
    rng = np.random.default_rng(0)
    matrix = sparse.random(count, 500, 0.1, "csr", "f4", rng)
    root = zarr.open_group(path, mode="w", zarr_format=2)
    root.create_group("X", attributes={"encoding-type": "csr_matrix", "shape": matrix.shape})
    for role in ("data", "indices", "indptr"):
        root.create_array(f"X/{role}", data=getattr(matrix, role), chunks=(5000,))
    for frame, length in (("obs", count), ("var", 500)):
        root.create_group(frame, attributes={"encoding-type": "dataframe", "_index": "id"})
        root.create_array(f"{frame}/id", data=np.arange(length), chunks=(200,))
    root.create_array("obs/depth", data=rng.random(count), chunks=(200,))
    return matrix


def test_an_atlas_is_fetched_about_once_and_a_column_by_itself(hub, tmp_path):
    matrix = write_atlas(tmp_path / "a.zarr")
    hubzarr.upload(tmp_path / "a.zarr", REPO, preview=False)
    size = sum(len(data) for path, data in hub.files(REPO).items() if "/c/" in path)
    dataset = hubzarr.load(REPO, streaming=True, sparse=True, max_memory="16MB")
    hub.requests.clear()

    assert len(dataset["obs/depth"]) == 20_000
    assert len(hub.requests) <= 5
    assert all("obs/depth" in r.path for r in hub.requests if r.kind == "resolve")

    for batch in dataset.shuffle(seed=0).iter(1000):
        assert (batch["X"] != matrix[batch["obs/id"]]).nnz == 0
    assert fetched(hub) < 1.3 * size


def test_offsets_do_not_overflow_when_stores_are_joined(tmp_path):
    total = 1_200_000_000
    for name in "ab":
        matrix = zarr.open_group(write(tmp_path / f"{name}.zarr", cells()), use_consolidated=False)
        for role, dtype in (("data", "f4"), ("indices", "i4")):
            array = matrix.create_array(
                f"X/{role}", shape=(total,), chunks=(2**18,), dtype=dtype, overwrite=True
            )
            array[-1] = 3
        matrix["X/indptr"][:] = [0] * 29 + [total - 1, total]
        zarr.consolidate_metadata(tmp_path / f"{name}.zarr")

    dataset = rows_of(tmp_path, tmp_path / "a.zarr", tmp_path / "b.zarr")

    assert len(dataset) == 60
    assert dataset[[29, 59]]["X"].tolist() == [[0, 0, 0, 3, 0, 0, 0]] * 2


def test_the_largest_table_of_a_store_with_no_images_gives_the_rows(tmp_path):
    data = cells()
    tables = zarr.open_group(tmp_path / "a.zarr", mode="w").create_group("tables")
    anndata.io.write_elem(tables, "cells", data)
    anndata.io.write_elem(tables, "regions", data[:3].copy())

    with pytest.warns(hubzarr.HubzarrWarning, match="'tables/regions' is left out"):
        dataset = rows_of(tmp_path, tmp_path / "a.zarr")

    equal(dataset["tables/cells/X"], data.to_df())
    assert dataset["tables/cells/obs/kind"].tolist() == labels(data.obs.kind)
    equal(dataset.static["tables/cells/var/_index"], data.var_names)


@pytest.mark.parametrize(("group", "column"), [("raw", "X"), ("X", "data")])
def test_the_rows_of_a_sparse_matrix_are_not_its_nonzero_values(tmp_path, group, column):
    data = cells()
    data.raw = data
    dataset = rows_of(tmp_path, write(tmp_path / "a.zarr", data) / group)

    assert dataset.column_names == [column]
    equal(dataset[column], data.to_df())
