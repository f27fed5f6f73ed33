"""xarray, anndata and an OME validator see the same thing before and after packing."""

import json

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from ome_zarr_models import v04, v05

import hubzarr
from support.handmade import (
    GROUP,
    assert_same,
    by_zarr,
    ome_group,
    ome_image,
    pack,
    plate,
    v2_files,
    write_files,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_same_for_xarray(source, out):
    _, path = pack(source, out)
    before, after = (xr.open_datatree(p, engine="zarr", chunks=None).load() for p in (source, path))
    xr.testing.assert_identical(before, after)
    assert {k: v.dtype for k, v in before.variables.items()} == {
        k: v.dtype for k, v in after.variables.items()
    }
    return after


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_tree(tmp_path, zarr_format):
    days = xr.date_range("2000-02-28", periods=3, calendar="360_day", use_cftime=True)
    data = xr.Dataset(
        {
            "packed": (("time", "x"), [[1.5, np.nan]] * 3, {"units": "K"}),
            "flag": ("time", [True, False, True]),
            "lead": ("time", pd.to_timedelta([1, None, 3], "h")),
            "name": ("x", np.array(["a", ""], object)),
            "code": ("x", [b"ab", b""]),
            "wave": ("x", [1j, np.nan]),
            "crs": ((), 0, {"wkt": "…"}),
        },
        {"time": pd.date_range("2020", periods=3), "x": ["p", "q"], "day": ("time", days)},
        {"title": "é"},
    )
    data["packed"].encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -9999}
    tree = xr.DataTree.from_dict({"/": data, "/inner": xr.Dataset({"y": ("z", [np.nan, 0])})})
    tree.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format)

    after = assert_same_for_xarray(tmp_path / "a.zarr", tmp_path / "out")

    assert after["packed"].isnull().sum() == 3


@pytest.mark.parametrize(
    ("values", "fill", "attrs", "masked"),
    [
        (np.array([1, -9999, 0], "i2"), -9999, {}, 1),
        (np.array([1, -9999, 0], "i2"), None, {}, 0),
        (np.array([1, -9999, 0], "i2"), None, {"_FillValue": -9999}, 1),
        (np.array([1, -9999, 0], "i2"), 0, {"missing_value": -9999}, 2),
        (np.array([1, -1, 0], "i1"), -1, {"_Unsigned": "true"}, 1),
        (np.array([1, 1e20, 0], ">f4"), 1e20, {}, 1),
        (np.array([1, np.inf, 0], "f4"), "Infinity", {}, 1),
        (np.array([1, np.nan, 0], "f4"), "NaN", {"missing_value": np.nan}, 1),
        (np.array([1, -9, 0], "f4"), None, {"missing_value": [np.nan, -9]}, 1),
        (np.array(["a", "NA", ""]), "NA", {}, 1),
        (np.array(["a", "NA", ""]), "", {}, 1),
        (np.array(["a", "NA", ""]), None, {}, 0),
        (np.array([b"a", b"NA", b""]), None, {}, 0),
    ],
)
def test_v2_fill_still_masks(tmp_path, values, fill, attrs, masked):
    files = v2_files(values, folder="v/", fill_value=fill)
    files["v/.zattrs"] = {"_ARRAY_DIMENSIONS": ["x"], **attrs}
    source = write_files(tmp_path / "a.zarr", GROUP | files)

    after = assert_same_for_xarray(source, tmp_path / "out")

    assert after["v"].isnull().sum() == masked
    assert hubzarr.verify(tmp_path / "out", source).compared_arrays == 1


@pytest.mark.parametrize("fill", ["NA", "", None])
def test_v2_fill_of_variable_length_strings_still_masks(tmp_path, fill):
    array = zarr.open_group(tmp_path / "a.zarr", zarr_format=2).create_array(
        "v", shape=(3,), dtype=str, fill_value=fill, attributes={"_ARRAY_DIMENSIONS": ["x"]}
    )
    array[:] = ["a", "NA", ""]

    assert assert_same_for_xarray(tmp_path / "a.zarr", tmp_path / "out")["v"][0] == "a"


def test_bare_nan_in_attributes_becomes_strict_json(tmp_path):
    files = v2_files(np.arange(3)) | {".zattrs": b'{"range": [NaN, -Infinity]}'}

    plan = hubzarr.pack(write_files(tmp_path / "a.zarr", files), tmp_path / "out")

    text = (tmp_path / "out/a.zarr/zarr.json").read_text()
    assert json.loads(text)["attributes"] == {"range": ["NaN", "-Infinity"]}
    assert "NaN or Infinity" in plan.warnings[0]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_anndata(tmp_path, zarr_format):
    obs = pd.DataFrame(
        {
            "kind": pd.Categorical(["b", None, "a", "b"], ordered=True),
            "count": pd.array([1, None, 3, 4], "Int32"),
            "keep": pd.array([True, None, False, True], "boolean"),
        },
        index=list("wxyz"),
    )
    ranks = np.rec.fromarrays([[1.5, 2], [3, 4]], names="a,b")
    data = anndata.AnnData(
        scipy.sparse.random(4, 3, 0.5, "csr", random_state=0),
        obs,
        obsm={"pca": np.eye(4)},
        layers={"csc": scipy.sparse.eye(4, 3, format="csc")},
        uns={"title": "é", "k": 3, "colors": ["r", "g"], "empty": {}, "ranks": ranks},
    )
    group = zarr.open_group(tmp_path / "a.zarr", zarr_format=zarr_format)
    with anndata.settings.override(allow_write_nullable_strings=True, auto_shard_zarr_v3=False):
        anndata.io.write_elem(group, "/", data)

    _, path = pack(tmp_path / "a.zarr", tmp_path / "out")

    before, after = anndata.read_zarr(tmp_path / "a.zarr"), anndata.read_zarr(path)
    pd.testing.assert_frame_equal(after.obs, before.obs)
    pd.testing.assert_frame_equal(after.var, before.var)
    assert_same(after.X.toarray(), data.X.toarray())
    assert after.layers["csc"].format == "csc"
    np.testing.assert_equal(dict(after.obsm), dict(before.obsm))
    np.testing.assert_equal(dict(after.uns), dict(before.uns))


def test_ome_04_image_becomes_valid_05_with_its_labels_and_side_files(tmp_path):
    files = ome_group("", **{"bioformats2raw.layout": 3}) | ome_group("OME/", series=["0"])
    files |= ome_image("0/", note="mine") | ome_group("0/labels/", labels=["cells"])
    files |= ome_image("0/labels/cells/", **{"image-label": {"version": "0.4"}})
    source = write_files(tmp_path / "a.zarr", files | {"OME/METADATA.ome.xml": b"<OME/>"})
    before = v04.Image.from_zarr(zarr.open_group(source / "0", mode="r"))

    _, path = pack(source, tmp_path / "out")

    root = zarr.open_group(path, mode="r")
    after = v05.Image.from_zarr(root["0"])
    assert (
        after.ome_attributes.multiscales[0].model_dump()["datasets"]
        == before.attributes.multiscales[0].model_dump()["datasets"]
    )
    assert v05.ImageLabel.from_zarr(root["0/labels/cells"]).ome_attributes.version == "0.5"
    assert root.attrs["ome"] == {"version": "0.5", "bioformats2raw.layout": 3}
    assert root["0"].attrs["note"] == "mine"
    assert_same(by_zarr(path / "0/labels/cells/1"), np.eye(2, dtype="u1"))
    assert (path / "OME/METADATA.ome.xml").read_bytes() == b"<OME/>"


def test_ome_04_plate_becomes_valid_05(tmp_path):
    _, path = pack(write_files(tmp_path / "a.zarr", plate("AB", "1", "01")), tmp_path / "out")

    after = v05.HCS.from_zarr(zarr.open_group(path, mode="r"))

    assert [len(well.ome_attributes.well.images) for well in after.well_groups] == [2, 2]


def test_multiscales_of_another_convention_keep_their_dimensions(tmp_path):
    files = ome_group("", multiscales=[{"datasets": [{"path": "v"}]}])
    files |= v2_files(np.arange(3), folder="v/") | {"v/.zattrs": {"_ARRAY_DIMENSIONS": ["lon"]}}

    after = assert_same_for_xarray(write_files(tmp_path / "a.zarr", files), tmp_path / "out")

    assert after["v"].dims == ("lon",)


def test_nan_as_the_fill_attribute_of_integers_masks_nothing(tmp_path):
    attrs = {".zattrs": {"_ARRAY_DIMENSIONS": ["x"], "_FillValue": np.nan}}
    source = write_files(tmp_path / "a.zarr", v2_files(np.arange(3)) | attrs)

    assert zarr.open_array(pack(source, tmp_path / "out")[1], mode="r").attrs.asdict() == {}


def test_attributes_that_only_look_like_ome_stay(tmp_path):
    files = ome_group("", labels=["cat", "dog"], series="A") | v2_files(np.arange(3), folder="v/")

    _, path = pack(write_files(tmp_path / "a.zarr", files), tmp_path / "out")

    assert dict(zarr.open_group(path, mode="r").attrs) == {"labels": ["cat", "dog"], "series": "A"}
