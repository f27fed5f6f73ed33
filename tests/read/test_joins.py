"""``--join``, judged by ``anndata.concat`` and ``xarray.concat``."""

import pickle

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from click.testing import CliRunner

import hubzarr
from hubzarr import HubzarrError, HubzarrWarning
from hubzarr.cli import main
from support.index_schema import assert_valid
from support.producers import pack, write_xarray
from support.stores import REPO

pytestmark = [
    pytest.mark.filterwarnings("ignore:With --join inner"),
    pytest.mark.filterwarnings("ignore:.*(zarr v[23]|Observation names)"),
]


def cells(genes, seed, dense=False, width=3, **obs):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(1, (4, len(genes))).astype("f4")
    return anndata.AnnData(
        counts if dense else scipy.sparse.csr_matrix(counts),
        obs=pd.DataFrame(obs, index=[f"{seed}-{n}" for n in range(4)]),
        var=pd.DataFrame({"symbol": [gene.upper() for gene in genes]}, index=[*genes]),
        obsm={"pca": rng.normal(size=(4, width))},
    )


def saved(folder, datasets):
    paths = [folder / f"{number}.zarr" for number in range(len(datasets))]
    for path, data in zip(paths, datasets, strict=True):
        write_xarray(path, data) if isinstance(data, xr.Dataset) else data.write_zarr(path)
    return paths


def atlas(dense=False):
    kinds = pd.Categorical([*"ttbb"])
    return [
        cells("dbca", 0, dense, kind=kinds, age=[1, 2, 3, 4]),
        cells("cebd", 1, dense, 2, kind=[*"nnnt"], ill=[True, False] * 2, site=kinds),
        cells("bdcf", 2, dense, kind=kinds, score=[0.5] * 4),
    ]


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("join", ["inner", "outer"])
def test_cells_are_read_as_anndata_concatenates_them(tmp_path, join, dense):
    expected = anndata.concat(parts := atlas(dense), join=join)
    ds = hubzarr.load(pack(tmp_path, *saved(tmp_path, parts), join=join))

    assert list(ds.static["var/_index"]) == list(expected.var_names)
    assert list(ds.static["var/symbol"]) == [gene.upper() for gene in expected.var_names]
    np.testing.assert_array_equal(ds["X"], expected.X if dense else expected.X.toarray())
    np.testing.assert_array_equal(ds["obsm/pca"], expected.obsm["pca"])
    assert {n[4:] for n in ds.column_names if n[:4] == "obs/"} == {"_index", *expected.obs}
    for name, column in expected.obs.items():
        ours = [None if pd.isna(value) else value for value in ds[f"obs/{name}"].tolist()]
        assert ours == [None if pd.isna(value) else value for value in column], name


def test_every_way_of_reading_gives_the_joined_rows(hub, tmp_path):
    expected = anndata.concat(parts := atlas(), join="outer").X.toarray()
    for number, path in enumerate(saved(tmp_path, parts)):  # the choice is made once
        hubzarr.upload(path, REPO, join="outer" if number == 1 else None)
    ds = pickle.loads(pickle.dumps(hubzarr.load(REPO, streaming=True, sparse=True)))

    np.testing.assert_array_equal(ds[:]["X"].toarray(), expected)
    ds = hubzarr.load(REPO)
    rows = {row["obs/_index"]: row["X"] for row in ds.shuffle(seed=0)}
    np.testing.assert_array_equal([rows[name] for name in ds["obs/_index"]], expected)
    np.testing.assert_array_equal(ds.window(2)[3]["X"], expected[3:5])
    assert len(ds.sel({"obs/age": slice(2, None)})) == 3
    assert ds.to_arrow().read_all()["obs/age"].to_pylist() == [1, 2, 3, 4, *[None] * 8]
    assert hubzarr.load(REPO, data_files="1")["X"].shape == (4, 4)
    assert hubzarr.verify(REPO, tmp_path / "1.zarr").compared_arrays
    assert hubzarr.info(REPO)["splits"][0]["join"] == "outer"


def levels(day, steps, lat=(50.1, 40.2, 30.3), dtype="f8", **more):
    rng = np.random.default_rng(day)
    coords = {"time": pd.date_range(f"2020-01-{day:02}", periods=2, freq="12h", unit="ns")}
    coords |= {"level": steps, "lat": np.array(lat, dtype)}
    data = {"t": (("level", "time", "lat"), rng.normal(size=(len(steps), 2, len(lat))))}
    data |= {"n": (("time", "lat"), rng.integers(9, size=(2, len(lat)), dtype="i2"))}
    return xr.Dataset(data | more, coords).assign(land=("lat", np.array(lat) // 10))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("join", ["inner", "outer"])
def test_grids_are_read_as_xarray_concatenates_them(tmp_path, join, seed):
    rng = np.random.default_rng(seed)
    parts = [
        levels(day, rng.permutation([500, 850, *rng.choice([50, 70, 1000], 1)]), lat)
        for day, lat in enumerate([(50.1, 40.2, 30.3), (40.2, 30.3), (20.4, 30.3, 40.2)], 1)
    ]
    parts[seed] = parts[seed].assign(rain=("time", [1, 2]))
    expected = xr.concat([p.drop_vars("land") for p in parts], "time", "minimal", join=join)
    expected = expected.assign(land=expected.lat // 10).drop_vars(["rain"] * (join == "inner"))
    folder = pack(tmp_path, *saved(tmp_path, parts), join=join)

    opened, ds = hubzarr.open_xarray(folder), hubzarr.load(folder)
    xr.testing.assert_equal(opened, expected)
    some = {"time": [4, 0, 4], "level": 1, "lat": slice(None, None, -1)}
    xr.testing.assert_equal(hubzarr.open_xarray(folder).isel(some), expected.isel(some))
    np.testing.assert_array_equal(ds["t"], t := expected.t.transpose("time", ...))
    np.testing.assert_array_equal(ds.static["level"], expected.level)
    patches = ds.select_columns("t").patches({"lat": 1})[:]["t"]
    np.testing.assert_array_equal(
        patches[..., 0], np.moveaxis(t.values, 2, 1).reshape(-1, t.shape[1])
    )


def test_labels_match_across_float32_and_float64(tmp_path):
    parts = [levels(1, [1], (40.2, 30.3), "f4"), levels(2, [1], (50.1, 40.2, 30.3))]
    ds = hubzarr.load(pack(tmp_path, *saved(tmp_path, parts), join="outer"))

    assert ds.static["lat"].tolist() == [30.3, 40.2, 50.1]
    np.testing.assert_array_equal(ds["n"][0], [*parts[0].n.values[0, ::-1], np.nan])


def test_variables_that_an_attribute_lists_are_aligned(tmp_path):
    value = {"2t": 280.0, "msl": 1e5, "tp": 0.5}
    for name, names in (("a", ["2t", "msl"]), ("b", ["tp", "msl", "2t"])):
        group = zarr.open_group(tmp_path / f"{name}.zarr", attributes={"variables": names})
        group.create_array("data", data=np.array([[[value[n]] * 5 for n in names]] * 4))
    folder = pack(tmp_path, *sorted(tmp_path.glob("*.zarr")), join="inner")

    assert hubzarr.load(folder)["data"][:, :, 0].tolist() == [[280, 1e5]] * 8
    assert list(hubzarr.load(folder).static["variables"]) == ["2t", "msl"]
    assert list(hubzarr.open_xarray(folder)["variables"].values) == ["2t", "msl"]


def tile(x, zone, height=2.0):
    crs = ((), 0, {"crs_wkt": f"EPSG:{zone}", "GeoTransform": f"{x} 10 0 90 0 -10"})
    red = ("time", "y", "x"), np.full((2, 2, 3), x), {"grid_mapping": "spatial_ref"}
    coords = {"time": pd.date_range("2020", periods=2, unit="ns"), "y": [85.0, 75.0]}
    coords |= {"x": x + 10.0 * np.arange(3), "spatial_ref": crs, "alt": height}
    return xr.Dataset({"red": red}, coords)


@pytest.mark.filterwarnings("ignore:.*overlap")
def test_by_position_the_coordinates_that_differ_become_columns(tmp_path):
    parts = [tile(0, 32631), tile(500, 32632, 7.0)]
    folder = pack(tmp_path, *saved(tmp_path, parts), join="position")
    ds, opened = hubzarr.load(folder), hubzarr.open_xarray(folder)

    assert [*ds.static] == ["y"]
    for read in (ds[:], opened):
        np.testing.assert_array_equal(read["red"], np.concatenate([p.red for p in parts]))
        np.testing.assert_array_equal(read["x"], [parts[n].x for n in (0, 0, 1, 1)])
        assert list(read["crs"]) == ["EPSG:32631"] * 2 + ["EPSG:32632"] * 2
        assert np.asarray(read["transform"])[:, 2].tolist() == [0, 0, 500, 500]
    assert "spatial_ref" not in opened.variables
    assert ds.sel(alt=7.0).patches({"x": 1})["x"].ravel().tolist() == [500, 510, 520] * 2


def renamed(data, **attrs):
    return data.assign(t=data.t.assign_attrs(attrs))


REFUSED = {
    "column": ([levels(1, [1]), levels(2, [1], rain=("time", [1, 2]))], "outer inner"),
    "levels": ([levels(1, [1, 2]), levels(2, [1, 2, 3])], "outer inner"),
    "place": ([tile(0, 32631), tile(500, 32631)], "position outer"),
    "zone": ([tile(0, 32631), tile(0, 32632)], "position"),
    "genes": ([cells("ab", 0), cells("ba", 1)], "outer inner"),
    "other genes": ([cells("ab", 0), cells("cd", 1)], "outer"),
    "repeated genes": ([cells("aab", 0), cells("ab", 1)], ""),
    "units": ([renamed(levels(n, [n]), units=u) for n, u in ((1, "K"), (2, "degC"))], ""),
    "mask": ([levels(1, [1]), levels(2, [1], (50.1, 40.2)).assign(land=("lat", [5.0, 0]))], ""),
    "ids": ([levels(1, [1], id=("time", [2**60 + 1, 1])), levels(2, [1])], "inner"),
}


@pytest.mark.filterwarnings("ignore:.*(overlap|Variable names)")
@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_just_the_modes_that_take_it(tmp_path, case):
    parts, modes = REFUSED[case]
    paths = saved(tmp_path, parts)
    with pytest.raises(HubzarrError) as refusal:
        pack(tmp_path, *paths)

    for mode in ("inner", "outer", "position"):
        assert (f"--join {mode}" in str(refusal.value)) == (mode in modes)
        if mode in modes:
            pack(tmp_path, *paths, join=mode, dry_run=True)
        else:
            with pytest.raises(HubzarrError, match="cannot be joined"):
                pack(tmp_path, *paths, join=mode, dry_run=True)


@pytest.mark.parametrize("flag", ["append", "update"])
def test_a_store_that_cannot_grow_by_a_source_can_be_joined_with_it(tmp_path, flag):
    first, second = saved(tmp_path, [levels(1, [1, 2]), levels(2, [1, 2, 3])])
    pack(tmp_path, first)

    with pytest.raises(HubzarrError, match=f"without --{flag} and with --join outer"):
        pack(tmp_path, second, **{flag: True})


def test_the_choice_outlives_the_index_and_changes_with_no_store(tmp_path):
    paths = saved(tmp_path, [cells("abc", 0), cells("bcd", 1)])
    folder = pack(tmp_path, *paths, join="outer")
    stores = {p: p.stat().st_mtime_ns for p in folder.glob("*.zarr/**/*")}
    index = (folder / "hubzarr.json").read_bytes()
    assert_valid(folder)

    (folder / "hubzarr.json").unlink()
    with pytest.warns(HubzarrWarning, match=r"leaves out up to 1 of a store's 3 labels"):
        pack(tmp_path / "other", *paths, join="inner", dry_run=True)
    assert hubzarr.load(folder).schema["X"].shape == (4,)
    hubzarr.index(folder)
    assert (folder / "hubzarr.json").read_bytes() == index
    assert "`outer` join" in (folder / "README.md").read_text()

    assert CliRunner().invoke(main, ["index", str(folder), "--join", "inner"]).exit_code == 0
    assert hubzarr.load(folder).schema["X"].shape == (2,)
    pack(tmp_path, paths[0], join="outer")
    assert hubzarr.load(folder).schema["X"].shape == (4,)
    with pytest.raises(HubzarrError, match="--join outer"):
        hubzarr.index(folder, join="exact")
    assert stores == {p: p.stat().st_mtime_ns for p in folder.glob("*.zarr/**/*")}
    hubzarr.remove(folder, "1")
    assert list(hubzarr.load(folder).static["var/_index"]) == [*"abc"]


def test_stores_in_place_are_joined_on_request(tmp_path):
    saved(tmp_path, [levels(1, [1, 2]), levels(2, [2, 3, 4])])
    with pytest.warns(HubzarrWarning, match="kept apart.*--join outer"):
        hubzarr.index(tmp_path, preview=False)
    hubzarr.index(tmp_path, join="outer", output=tmp_path / "index.json")
    assert len(hubzarr.load(tmp_path, index=tmp_path / "index.json")) == 4

    hubzarr.index(tmp_path, join="outer")
    hubzarr.index(tmp_path, check=True)
    (tmp_path / "hubzarr.json").unlink()
    assert hubzarr.load(tmp_path).static["level"].tolist() == [1, 2, 3, 4]
