"""A store whose time is a scalar is one row."""

import numpy as np
import pytest
import xarray as xr

import hubzarr
from support.producers import open_source, pack, rows_of, write_xarray
from support.stores import REPO, write_store

equal = np.testing.assert_array_equal
DAYS = (1, 2, 3, 7, 8)
HOUR = np.timedelta64(3600 * 10**9, "ns")


def field(day, *leading):
    values = np.random.default_rng(day).normal(size=(*(n for _, n in leading), 4, 6)).astype("f4")
    time = np.datetime64(f"2020-01-{day:02}", "ns")
    coords = {"time": time, "y": np.arange(4.0), "x": np.arange(6.0)}
    return xr.Dataset({"v": ((*(dim for dim, _ in leading), "y", "x"), values)}, coords)


def analysis(day):
    """As cfgrib gives one message."""
    data = field(day)
    height = ((), 2.0, {"units": "m"})
    return data.assign_coords(step=6 * HOUR, valid_time=data.time + 6 * HOUR, height=height)


def forecast(day):
    data = field(day, ("step", 3)).assign_coords(step=np.arange(3) * 6 * HOUR)
    return data.assign_coords(valid_time=data.time + data.step)


def scene(day):
    """As rioxarray gives a raster."""
    data = field(day, ("band", 2)).assign(clouds=day / 10)
    crs = ((), 0, {"crs_wkt": 'PROJCS["WGS 84 / UTM zone 33N"]'})
    return data.assign_coords(band=[1, 2], spatial_ref=crs, id=f"scene {day}")


def write_all(folder, make, days=DAYS, zarr_format=2):
    return [write_xarray(folder / f"{day}.zarr", make(day), zarr_format) for day in days]


def concatenated(paths, dim="time"):
    sources = [open_source(path) for path in paths]
    return xr.concat(sources, dim, data_vars="all", coords="different", compat="equals")


@pytest.mark.parametrize(
    ("make", "zarr_format", "row_dim", "columns"),
    [
        (analysis, 2, None, {"v", "time", "step", "valid_time"}),
        (analysis, 3, "time", {"v", "time", "step", "valid_time"}),
        (forecast, 3, None, {"v", "time", "valid_time"}),
        (scene, 2, None, {"v", "time", "clouds", "id"}),
    ],
)
def test_stores_are_read_as_xarray_concatenates_them(tmp_path, make, zarr_format, row_dim, columns):
    paths = write_all(tmp_path, make, zarr_format=zarr_format)
    expected, packed = concatenated(paths), pack(tmp_path, *paths, row_dim=row_dim)
    rows = hubzarr.load(packed)

    assert (len(rows), set(rows.column_names)) == (len(DAYS), columns)
    for name in columns - {"step"}:
        equal(rows[name], expected[name])
    equal(rows.static["x"], expected.x)
    assert rows[:0]["v"].shape == (0, *expected.v.shape[1:])
    equal(rows.sel(time=slice("2020-01-02", "2020-01-07"))["v"], expected.v[1:4])
    equal(rows.window(2)["v"], [expected.v[k : k + 2] for k in (0, 1, 3)])
    equal(rows.patches({"y": 2, "x": 3})[7]["v"], expected.v[1, ..., 2:, 3:])
    assert sorted(row["time"] for row in rows.shuffle(seed=0)) == list(expected.time.values)

    xr.testing.assert_identical(hubzarr.open_xarray(packed), expected)
    chunked, key = hubzarr.open_xarray(packed, chunks={}), {"time": [3, 0], "x": 2}
    assert chunked.v.chunksizes["time"] == (1,) * len(DAYS)
    xr.testing.assert_identical(chunked.isel(key), expected.isel(key))


def test_a_step_joins_stores_that_have_a_time_axis(tmp_path):
    cube = xr.concat([field(2), field(3)], "time")
    parts = [field(1), cube, field(4)]
    paths = [write_xarray(tmp_path / f"{k}.zarr", part) for k, part in enumerate(parts)]
    expected = xr.concat([field(day) for day in (1, 2, 3, 4)], "time")
    packed = pack(tmp_path, *paths)

    equal(hubzarr.load(packed)["v"], expected.v)
    xr.testing.assert_equal(hubzarr.open_xarray(packed), expected)
    xr.testing.assert_equal(hubzarr.open_xarray(packed, data_files=["1", "2"]).v, expected.v[1:])


def test_a_run_is_known_by_its_reference_time(tmp_path):
    paths = write_all(tmp_path, lambda day: forecast(day).rename(time="reftime"), (1, 2))

    equal(rows_of(tmp_path, *paths).sel(reftime="2020-01-02")["v"], [forecast(2).v])


@pytest.mark.parametrize(("dim", "row_dim"), [("sample", None), ("valid_time", None), ("z", "z")])
def test_a_dimension_of_samples_or_times_or_of_choice_comes_first(tmp_path, dim, row_dim):
    data = field(1, (dim, 3))
    packed = pack(tmp_path, write_xarray(tmp_path / "a.zarr", data), row_dim=row_dim)

    equal(hubzarr.load(packed)["v"], data.v)


def test_any_scalar_can_be_chosen(tmp_path):
    paths = write_all(tmp_path, lambda k: field(1).assign_coords(member=k) * k, (1, 2))
    packed = pack(tmp_path, *paths, row_dim="member")

    xr.testing.assert_identical(hubzarr.open_xarray(packed), concatenated(paths, "member"))


def test_a_scalar_of_a_plain_store_can_be_chosen(tmp_path):
    stores = [{"v": np.full((4, 6), k), "time": np.array(k / 2)} for k in range(3)]
    paths = [write_store(tmp_path / f"{k}.zarr", arrays) for k, arrays in enumerate(stores)]
    rows = hubzarr.load(pack(tmp_path, *paths, row_dim="time"))

    equal(rows.sel(time=0.5)["v"], [stores[1]["v"]])


def test_steps_are_added_by_uploads_and_not_by_appends(hub, tmp_path):
    first, second = write_all(tmp_path, analysis, (1, 2))
    hubzarr.upload(first, REPO)
    with pytest.raises(hubzarr.HubzarrError, match=r"'time' is a scalar.*without --append"):
        hubzarr.upload(second, REPO, append=True)
    plan = hubzarr.upload(second, REPO)

    assert not plan.warnings
    equal(hubzarr.load(REPO, streaming=True)["v"], concatenated([first, second]).v)
    assert "| a step of time | 2 |" in hub.files(REPO)["README.md"].decode()
    hubzarr.verify(REPO, source=[first, second])


def test_steps_are_indexed_in_place(tmp_path):
    paths = write_all(tmp_path, forecast, (1, 2))
    hubzarr.index(tmp_path)

    xr.testing.assert_identical(hubzarr.open_xarray(tmp_path), concatenated(paths))
