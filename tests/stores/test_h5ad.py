""".h5ad files and AnnData objects as sources, judged by anndata."""

from collections.abc import Mapping

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hubzarr
from support.files import packed
from support.handmade import refusal
from support.single_cell import cells

pytestmark = pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")


def atlas(form=sparse.csr_matrix):
    data = cells(form=form)
    data.raw = cells(genes="abcdefghi", seed=1)
    data.obsp["near"] = sparse.eye(30, format="csr")
    data.obsm["table"] = pd.DataFrame({"depth": np.arange(30.0)}, data.obs_names)
    data.varm["loadings"] = np.ones((7, 2))
    ranks = np.rec.fromarrays([["CD4", "CD8A"], ["é", "b"]], dtype=[("B", "O"), ("T", "O")])
    data.uns = {
        "title": "PBMC",
        "k": 15,
        "none": None,
        "colors": ["r", "g"],
        "de": {"names": ranks},
    }
    return data


def plain(element):
    if isinstance(element, anndata.AnnData):
        names = ("X", "obs", "var", "obsm", "varm", "obsp", "layers", "uns")
        raw = element.raw and {"X": element.raw.X, "var": element.raw.var}
        return plain({name: getattr(element, name) for name in names} | {"raw": raw})
    if isinstance(element, pd.DataFrame):
        return element.to_csv(), [column.dtype.name for _, column in element.items()]
    if sparse.issparse(element):
        return element.format, element.dtype, element.toarray().tolist()
    if isinstance(element, Mapping):
        return {name: plain(member) for name, member in element.items()}
    return np.asarray(element).tolist()


def assert_same_cells(folder, expected):
    assert plain(anndata.read_zarr(next(folder.glob("*.zarr")))) == plain(expected)
    rows = hubzarr.load(folder)[:]
    assert rows["obs/kind"].tolist() == [None if pd.isna(k) else k for k in expected.obs["kind"]]
    if not isinstance(expected.X, sparse.csc_matrix):
        np.testing.assert_array_equal(rows["X"], expected.to_df())


@pytest.mark.parametrize(("form", "compression"), [(sparse.csr_matrix, "gzip"), (np.asarray, None)])
def test_h5ad(tmp_path, form, compression):
    atlas(form).write_h5ad(path := tmp_path / "a.h5ad", compression=compression)

    packed(path, tmp_path / "out")

    assert_same_cells(tmp_path / "out", anndata.read_h5ad(path))


def test_csc_is_carried_over_and_the_plan_says_that_it_gives_no_rows(tmp_path):
    atlas(sparse.csc_matrix).write_h5ad(path := tmp_path / "a.h5ad")

    with pytest.warns(hubzarr.HubzarrWarning, match="X is left out of the rows: it is CSC"):
        packed(path, tmp_path / "out")

    assert_same_cells(tmp_path / "out", anndata.read_h5ad(path))


def test_an_anndata_with_lists_in_uns(tmp_path):
    (data := cells()).uns = {"colors": ["r", "g"], "steps": [[1, 2], [3, 4]], "empty": []}

    packed(data, tmp_path / "out")

    assert plain(anndata.read_zarr(tmp_path / "out/data.zarr").uns) == data.uns


def test_files_with_ranked_genes_are_joined(tmp_path):
    parts = [cells(genes=genes, seed=seed) for seed, genes in enumerate(["abcdefg", "hgfedcb"])]
    for number, data in enumerate(parts):
        data.uns["ranks"] = np.rec.fromarrays([[1.0, number]], names="B")
        data.write_h5ad(tmp_path / f"{number}.h5ad")
    hubzarr.pack(tmp_path / "*.h5ad", tmp_path / "out", join="outer", preview=False)

    with pytest.warns(hubzarr.HubzarrWarning, match="is left out"):
        joined = hubzarr.load(tmp_path / "out").to_anndata()
    assert plain(joined.X) == plain(anndata.concat(parts, join="outer").X)


def test_a_csc_matrix_is_not_joined_as_zeros(tmp_path):
    for name, form in {"a": sparse.csr_matrix, "b": sparse.csc_matrix}.items():
        data = cells(form=form)
        data.layers["counts"] = sparse.csr_matrix(data.X)
        data.write_h5ad(tmp_path / f"{name}.h5ad")

    assert ".tocsr()" in refusal("pack", tmp_path / "*.h5ad", tmp_path / "out", "--join", "outer")


def test_a_refusal_names_what_no_join_takes(tmp_path):
    (other := cells()).obs["extra"] = 1
    other.var_names = [*"aacdefh"]
    cells().write_h5ad(tmp_path / "a.h5ad")
    other.write_h5ad(tmp_path / "b.h5ad")

    assert "var_names_make_unique" in refusal("pack", tmp_path / "*.h5ad", tmp_path / "out")


def add_matrix(file, name, matrix, **attrs):
    file.create_group(name).attrs.update(attrs)
    file[name].update({part: getattr(matrix, part) for part in ("data", "indices", "indptr")})


def test_the_layout_of_anndata_07(tmp_path):
    with h5py.File(path := tmp_path / "a.h5ad", "w") as file:
        kind = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}
        add_matrix(file, "X", sparse.eye(3, 2, format="csr"), shape=(3, 2), **kind)
        file.update({"obs/_index": ["a", "b", "c"], "obs/kind": np.int8([1, -1, 0])})
        file.update({"var/_index": np.array([b"g", b"h"]), "obs/__categories/kind": ["B", "T"]})
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
        file["obs/__categories/kind"].attrs["ordered"] = False
        frame = {"_index": "_index", "encoding-type": "dataframe", "encoding-version": "0.1.0"}
        file["obs"].attrs.update(frame | {"column-order": ["kind"]})
        file["var"].attrs.update(frame | {"column-order": []})

    packed(path, tmp_path / "out")

    assert_same_cells(tmp_path / "out", anndata.read_h5ad(path))


def test_the_layout_of_anndata_06(tmp_path):
    with h5py.File(path := tmp_path / "a.h5ad", "w") as file:
        for name, genes in {"X": 2, "raw.X": 3}.items():
            matrix = sparse.eye(3, genes, format="csr", dtype="f4")
            add_matrix(file, name, matrix, h5sparse_format="csr", h5sparse_shape=matrix.shape)
        file["obs"] = np.array([("a", 1), ("b", 0), ("c", 0)], [("index", "S1"), ("kind", "i1")])
        file["var"] = np.array([("g",), ("h",)], [("index", "S1")])
        file["raw.var"] = np.array([("g",), ("h",), ("i",)], [("index", "S1")])
        file["obsm"] = np.ones(3, [("X_umap", "f4", 2)])
        file["uns/kind_categories"] = np.array([b"B", b"T"])

    packed(path, tmp_path / "out")

    assert_same_cells(tmp_path / "out", anndata.read_h5ad(path))


@pytest.mark.parametrize("form", [sparse.csr_matrix, np.asarray])
@pytest.mark.parametrize("state", ["in memory", "a view", "backed"])
def test_an_anndata(tmp_path, form, state):
    atlas(form).write_h5ad(path := tmp_path / "a.h5ad")
    data = anndata.read_h5ad(path, backed="r" if state == "backed" else None)
    data.obs["note"] = pd.Series(["x", "y"] * 15, data.obs_names, object)
    given = data[5:20, ::2] if state == "a view" else data

    packed(given, tmp_path / "out")

    assert (given.is_view, given.isbacked) == (state == "a view", state == "backed")
    assert given.obs["note"].dtype == object
    assert_same_cells(tmp_path / "out", given.to_memory(copy=True))
