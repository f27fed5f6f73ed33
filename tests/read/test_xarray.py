"""``open_xarray`` and ``engine="hubzarr"``."""

import pickle

import numpy as np
import pytest
import xarray as xr

import hubzarr
from support.producers import fetched, open_source, pack, weather, write_xarray
from support.stores import REPO

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")


def write_series(folder, zarr_format=2):
    return [
        write_xarray(
            folder / f"{k}.zarr",
            weather(f"2020-01-0{1 + 2 * k}", seed=k).assign_attrs(title="Weather"),
            zarr_format,
            t2m={"dtype": "i2", "scale_factor": 0.01 + k, "_FillValue": -1, "chunks": (3, 2, 6)},
        )
        for k in range(3)
    ]


@pytest.fixture(scope="module", params=[2, 3])
def series(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    sources = write_series(folder, request.param)
    return pack(folder, *sources), xr.concat(map(open_source, sources), "time")


@pytest.mark.parametrize("chunks", [None, {}, {"time": 18}])
def test_stores_are_joined_along_the_row_dimension(series, chunks):
    folder, expected = series
    opened = xr.open_dataset(folder, engine="hubzarr", chunks=chunks)

    assert (opened.t2m.chunks is None) == (chunks is None)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(opened)).compute(), expected)


@pytest.mark.parametrize(
    "key",
    [
        {"time": 9},
        {"time": [20, 1, 1], "lon": [3, 0]},
        {"time": slice(None, None, -5), "lat": 2},
        {"time": slice(4, 4)},
        {"time": xr.DataArray([3, 17], dims="p"), "lat": xr.DataArray([1, 0], dims="p")},
    ],
    ids=["one", "lists", "reversed", "none", "points"],
)
def test_indexing_matches_xarray(series, key):
    folder, expected = series

    xr.testing.assert_identical(hubzarr.open_xarray(folder).isel(key), expected.isel(key))


@pytest.mark.parametrize("option", ["mask_and_scale", "decode_times"])
def test_differently_encoded_stores_are_not_joined_undecoded(series, option):
    with pytest.raises(hubzarr.HubzarrError, match="cannot be joined undecoded"):
        hubzarr.open_xarray(series[0], **{option: False})


def test_stores_may_have_time_on_different_axes(tmp_path):
    parts = [weather(steps=4), weather("2020-01-02", 4, seed=1).transpose("lat", "time", "lon")]
    folder = pack(tmp_path, *(write_xarray(tmp_path / f"{k}.zarr", p) for k, p in enumerate(parts)))

    xr.testing.assert_identical(hubzarr.open_xarray(folder), xr.concat(parts, "time"))


def test_far_dates_in_one_store_make_all_dates_cftime(tmp_path):
    times = [xr.date_range(year, periods=2, use_cftime=True) for year in ("2200", "2300")]
    parts = [xr.Dataset({"v": ("time", [1, 2])}, {"time": time}) for time in times]
    folder = pack(tmp_path, *(write_xarray(tmp_path / f"{k}.zarr", p) for k, p in enumerate(parts)))

    assert list(hubzarr.open_xarray(folder).time.values) == [*times[0], *times[1]]
    assert list(hubzarr.load(folder).sel(time=slice("2200-01-02", "2300"))["v"]) == [2, 1, 2]


def test_a_group_inherits_its_parents_coordinates(tmp_path):
    data = weather()
    tree = xr.DataTree.from_dict({"/": xr.Dataset(coords=data.coords), "surface": data})
    tree.to_zarr(tmp_path / "a.zarr", consolidated=False)

    opened = hubzarr.open_xarray(pack(tmp_path, tmp_path / "a.zarr"), group="surface")

    xr.testing.assert_identical(opened, data)


def test_dask_tells_two_versions_of_a_repo_apart(hub, tmp_path):
    opened = []
    for seed in range(2):
        source = write_xarray(tmp_path / str(seed) / "a.zarr", weather(seed=seed))
        hubzarr.upload(source, REPO, overwrite=True, preview=False)
        opened.append(hubzarr.open_xarray(REPO, chunks={}).t2m)

    np.testing.assert_array_equal(opened[1] - opened[0], weather(seed=1).t2m - weather().t2m)


def test_opening_a_repo_reads_no_variable(hub, tmp_path):
    sources = write_series(tmp_path)
    hubzarr.upload(sources, REPO, preview=False)
    hub.requests.clear()

    opened = xr.open_dataset(REPO, engine="hubzarr")

    assert not any("t2m" in request.path for request in hub.requests)
    before = fetched(hub)
    np.testing.assert_array_equal(opened.t2m[8:16], open_source(sources[1]).t2m)
    assert fetched(hub) > before
