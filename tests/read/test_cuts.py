"""``sel`` and ``isel`` within a row, judged by xarray and anndata, and by the bytes they fetch."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import hubzarr
from support import single_cell
from support.producers import fetched, pack, rows_of, weather, write_ome, write_xarray
from support.stores import counted_warnings, write_store

pytestmark = pytest.mark.filterwarnings("error::hubzarr.HubzarrWarning")

RNG = np.random.default_rng(0)
CUBE = xr.Dataset(
    {
        "z": (("time", "level", "lat", "lon"), RNG.random((12, 6, 20, 30)), {"units": "m"}),
        "t2m": (("time", "lat", "lon"), RNG.random((12, 20, 30))),
        "land": (("lat", "lon"), RNG.random((20, 30)) > 0.5),
    },
    {
        "time": pd.date_range("2020", periods=12, freq="h", unit="ns"),
        "level": [50, 100, 250, 500, 850, 1000],
        "lat": np.linspace(76, 0, 20, dtype="f4"),
        "lon": np.arange(30.0),
    },
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuts")
    return pack(folder, write_xarray(folder / "a.zarr", CUBE, z={"chunks": (2, 1, 20, 30)}))


@pytest.mark.parametrize(
    ("method", "keys"),
    [
        ("sel", {"level": [850, 500], "lat": slice(60, 30)}),
        ("sel", {"level": 500, "lon": slice(3, 20, 4), "lat": CUBE.lat > 40}),
        ("isel", {"time": slice(None, None, 5), "lon": -1, "level": [3, 3, 0]}),
    ],
)
def test_columns_and_static_arrays_are_cut_as_in_xarray(folder, method, keys):
    found = getattr(hubzarr.load(folder), method)(keys).to_xarray()

    xr.testing.assert_identical(found, getattr(CUBE, method)(keys))


def test_only_the_chunks_of_the_chosen_levels_are_fetched(folder, hub):
    hub.put("org/cube", folder)
    levels = hubzarr.load("org/cube", streaming=True, columns="z").sel(level=[850, 100])
    hub.requests.clear()

    assert sum(1 for _ in levels.shuffle(0)) == 12
    assert fetched(hub) < 1.2 * CUBE.z.nbytes / 3


def test_dtype_casts_floats_and_nothing_else(folder):
    dataset = hubzarr.load(folder, dtype="float32").window(2)

    assert dataset[0]["z"].dtype == dataset.schema["z"].dtype == np.float32
    assert np.array_equal(dataset[0]["z"], CUBE.z[:2].astype("f4"))
    assert (dataset[0]["time"].dtype, dataset.static["lon"].dtype) == ("M8[ns]", "f8")
    with pytest.raises(hubzarr.HubzarrError, match="floating-point"):
        hubzarr.load(folder, dtype="int8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.sel(level=[500, 501]), "no 501 in 'level'"),
        (lambda ds: ds.sel(level=7), "no 7 in 'level'"),
        (lambda ds: ds.sel(lat=slice(30, 60)), r"descends, so write slice\(60, 30\)"),
        (lambda ds: ds.sel(time="1999"), "no '1999' in 'time'"),
        (lambda ds: ds.sel(time=np.zeros(12, bool)), "false for all"),
        (lambda ds: ds.window(3).sel(time="2020-01-01T03"), "none lies wholly"),
        (lambda ds: ds.isel(lon=slice(40, 50)), "nothing of 'lon'"),
        (lambda ds: ds.select([]), "leaves no row"),
        (lambda ds: ds.filter(lambda row: False), "false for all 12 rows"),
        (lambda ds: ds.window(13), "needs 13 rows.*has 12"),
        (lambda ds: ds.window(offsets=["0h", "30min"]), "multiples of the time step"),
        (lambda ds: ds.sample(5, seed=0).sel(time="2020"), "before sample"),
    ],
)
def test_nothing_vanishes_unsaid(folder, call, message):
    with counted_warnings(message) as said:
        dataset = call(hubzarr.load(folder))

    assert len(said) == 1
    assert dataset[:]["z"].shape == (len(list(dataset)), *dataset.schema["z"].shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.sel(time=lambda time: True), "Use filter"),
        (lambda ds: ds.sel(levl=500), "within a row .*'level'"),
        (lambda ds: ds.isel(level=500), "by label, use sel"),
        (lambda ds: ds.sel(level=[True, False]), "2 entries, not 6"),
        (lambda ds: ds.patches({"lat": 5}).sel(lat=0), "before patches"),
        (lambda ds: ds.select([12]), "out of range"),
        (lambda ds: ds.select_columns("obs/*"), "no column"),
    ],
)
def test_a_wrong_key_says_what_to_change(folder, call, message):
    with pytest.raises(hubzarr.HubzarrError, match=message):
        call(hubzarr.load(folder))


@pytest.mark.parametrize("sparse", [False, True])
def test_genes_are_chosen_by_name_and_raw_by_its_own(tmp_path, sparse):
    cells = single_cell.cells()
    cells.var["symbol"] = pd.Categorical(list("ABCDEFG"))
    cells.raw = cells[:, ::-1].copy()
    dataset = rows_of(tmp_path, single_cell.write(tmp_path / "a.zarr", cells), sparse=sparse)
    found, expected = dataset.sel(var=["f", "b"]).skip(2).to_anndata(), cells[2:, ["f", "b"]]

    assert found.var_names.tolist() == found.raw.var_names.tolist() == ["f", "b"]
    for matrix in (found.X, found.raw.X):
        assert np.array_equal(matrix.toarray(), expected.X.toarray())
    assert np.array_equal(found.layers["double"], expected.layers["double"])
    assert np.array_equal(found.obsm["X_umap"], expected.obsm["X_umap"])
    pd.testing.assert_frame_equal(found.obs, expected.obs.copy())
    assert np.array_equal(dataset.sel({"var/symbol": "C"})["X"], cells.X.toarray()[:, 2])
    assert dataset.select_columns("obs/a*").column_names == ["obs/age", "obs/alive"]
    with pytest.warns(hubzarr.HubzarrWarning, match="Did you mean 'a'"):
        dataset.sel(var=["A", "b"])


def test_anemoi_variables_are_chosen_by_name(tmp_path):
    data, names = RNG.random((5, 3, 1, 8)), {"variables": ["2t", "msl", "tp"]}
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2, attributes=names)
    dates = np.datetime64("2020", "s") + np.arange(5) * 21600
    arrays = {"data": data, "dates": dates, "latitudes": np.arange(8.0), "mean": np.arange(3.0)}
    for name, values in arrays.items():
        group.create_array(name, data=values)
    chosen = rows_of(tmp_path, tmp_path / "a.zarr").sel(variable=["tp", "2t"])
    chosen = chosen.isel(ensemble=0).sel(latitudes=slice(2, 4))

    assert np.array_equal(chosen["data"], data[:, [2, 0], 0, 2:5])
    assert (chosen.static["mean"].tolist(), chosen.static["latitudes"].tolist()) == (
        [2, 0],
        [2, 3, 4],
    )


def test_images_are_cut_lazily_and_stay_aligned_with_their_labels(tmp_path):
    pixels, labels = RNG.integers(0, 99, (3, 40, 48)), RNG.integers(0, 9, (40, 48))
    source = write_ome(tmp_path / "a.ome.zarr", pixels, labels)
    zarr.open_group(source).attrs["omero"] = {"channels": [{"label": name} for name in "rgb"]}
    images = rows_of(tmp_path, source)
    cut = images.sel(c=["b", "r"]).isel(y=slice(8, None))
    image, patch = cut[0]["image"], cut.patches({"y": 16, "x": 16})[1]

    assert np.array_equal(image, pixels[[2, 0], 8:])
    assert np.array_equal(image[1, -2:, [5, 1]], pixels[0, -2:][:, [5, 1]])
    assert np.array_equal(patch["image"], pixels[[2, 0], 8:24, 16:32])
    assert np.array_equal(patch["labels/cells"], labels[8:24, 16:32])
    assert np.array_equal(images.isel(c=1)[0]["image"].level(1), pixels[1, ::2, ::2])
    assert np.array_equal(images.patches({"y": 8}).sel(c="g")[1]["image"], pixels[1, 8:16])
    with pytest.raises(hubzarr.HubzarrError, match="cut along 'y'"):
        image.level(1)


def test_an_outer_join_is_cut_by_label_in_columns_that_the_first_store_lacks(tmp_path):
    first = weather()
    second = weather("2020-02-01").isel(lat=[2, 3]).assign(q=lambda data: data.t2m * 2)
    second["lat"] = [40.0, 20.0]
    sources = [write_xarray(tmp_path / f"{k}.zarr", part) for k, part in enumerate([first, second])]
    expected = xr.concat([first, second], "time", join="outer").sel(lat=[20.0, 60.0, 40.0])
    joined = hubzarr.load(pack(tmp_path, *sources, join="outer"))

    for names in (["t2m", "q"], ["q"]):
        found = joined.select_columns([*names, "time"]).sel(lat=[20, 60, 40]).to_xarray()
        xr.testing.assert_equal(found[names], expected[names])


def test_a_field_of_a_record_is_cast_and_selected_like_any_column(tmp_path):
    headers = np.array([(1, 0.5), (2, 1.5)], [("line", "i4"), ("x", "f8")])
    source = write_store(tmp_path / "a.zarr", {"headers": headers})
    dataset = rows_of(tmp_path, source, columns=["headers.line", "headers.x"], dtype="float32")
    found = dataset.sel({"headers.line": 2})["headers.x"]

    assert (found.tolist(), found.dtype, dataset.schema["headers.x"].dtype) == ([1.5], "f4", "f4")


def test_frames_beside_the_cells_and_genes_come_back_as_frames(tmp_path):
    cells = single_cell.cells()
    cells.obsm["qc"], cells.varm["qc"] = cells.obs[["kind"]], cells.var.assign(n=range(7))
    cells.varm["loadings"] = cells.X[:7]
    dataset = rows_of(tmp_path, single_cell.write(tmp_path / "a.zarr", cells))
    with pytest.warns(hubzarr.HubzarrWarning, match="leaves out varm/loadings"):
        found = dataset.skip(2).sel(var=["c", "a"]).to_anndata()

    assert found.varm["qc"]["n"].to_dict() == {"c": 2, "a": 0}
    assert found.obsm["qc"]["kind"].equals(cells.obs["kind"][2:])


def test_a_window_of_images_is_one_tensor_in_arrow(tmp_path):
    pixels = RNG.integers(0, 99, (1, 4, 4))
    windows = rows_of(tmp_path, write_ome(tmp_path / "a.ome.zarr", pixels)).window(2, pad=(1, 0))
    found = windows.to_arrow().read_all()["image"].combine_chunks().to_numpy_ndarray()

    assert np.array_equal(found, [[pixels, pixels]])
