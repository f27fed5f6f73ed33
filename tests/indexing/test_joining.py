"""Many stores are one dataset."""

import datetime

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hubzarr
from support.producers import open_source, pack, rows_of, weather, write_xarray
from support.stores import REPO, write_store

equal = np.testing.assert_array_equal


def write_days(folder, days=(1, 2, 4), steps=4):
    """A store a day, each with time units and a scale of its own."""
    return [
        write_xarray(
            folder / f"day{day}.zarr",
            weather(f"2020-01-{day:02}", steps, seed=day),
            t2m={"dtype": "i2", "scale_factor": day / 100, "add_offset": 280.0, "_FillValue": -1},
        )
        for day in days
    ]


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    sources = write_days(folder)
    return rows_of(folder, *sources), xr.concat(map(open_source, sources), "time")


def test_each_store_is_decoded_before_joining(days):
    dataset, expected = days

    equal(dataset["time"], expected.time.values, strict=True)
    equal(dataset["t2m"], expected.t2m.values, strict=True)
    equal(dataset.static["lat"], expected.lat)


@pytest.mark.parametrize(
    "key",
    [
        slice("2020-01-01T12", "2020-01-02"),
        slice("2020-01-02 06:00", None),
        slice(None, np.datetime64("2020-01-02")),
        slice(datetime.datetime(2020, 1, 1, 7), pd.Timestamp("2020-01-04T06")),
        slice("2020-01-04", "2020-01-02"),
        slice("2021", "2022"),
        "2020-01-02",
        "2020-01",
        ["2020-01-01T06", "2020-01-04T00"],
        pd.date_range("2020-01-01T06", periods=2),
    ],
    ids=str,
)
def test_sel_picks_what_xarray_picks(days, key):
    dataset, expected = days

    equal(dataset.sel(time=key)["t2m"], expected.t2m.sel(time=key))


@pytest.mark.parametrize("key", [5, np.int64(2020), "soon", "2020-02-30"])
def test_sel_refuses_what_is_no_date(days, key):
    with pytest.raises(hubzarr.HubzarrError, match="Give a date"):
        days[0].sel(time=key)


def test_sel_knows_other_calendars(tmp_path):
    time = xr.date_range("2000-02-25", periods=10, calendar="360_day", use_cftime=True)
    data = xr.Dataset({"v": ("time", np.arange(10))}, {"time": time})
    dataset = rows_of(tmp_path, write_xarray(tmp_path / "a.zarr", data))

    for key in ("2000-02", slice("2000-02-30", cftime.Datetime360Day(2000, 3, 2))):
        equal(dataset.sel(time=key)["v"], data.v.sel(time=key))
    assert len(dataset.window(3)) == 8


def test_sel_touches_only_the_stores_in_range(hub, tmp_path):
    hubzarr.upload(write_days(tmp_path), REPO, preview=False)
    dataset = hubzarr.load(REPO, streaming=True)
    hub.requests.clear()

    assert len(list(dataset.sel(time=slice("2020-01-02T06", "2020-01-03")).window(2))) == 2
    paths = [request.path for request in hub.requests if request.kind == "resolve"]
    assert paths
    assert all("day2.zarr" in path for path in paths)


def test_windows_cross_stores_but_no_gap(days):
    dataset, expected = days
    starts = [0, 1, 2, 3, 4, 5, 8, 9]

    equal(dataset.window(3)["t2m"], [expected.t2m[start : start + 3] for start in starts])
    assert len(dataset.window(3, max_gap="30h")) == len(dataset.window(3, max_gap=np.inf)) == 10
    assert len(dataset.window(3, max_gap=np.timedelta64(29, "h"))) == 8


def test_a_missing_day_is_a_gap_among_only_three(tmp_path):
    windows = rows_of(tmp_path, *write_days(tmp_path, steps=1)).window(2)

    equal(windows["time"], np.array([["2020-01-01", "2020-01-02"]], "M8[ns]"))


def test_windows_do_not_cross_stores_that_overlap(tmp_path):
    windows = rows_of(tmp_path, *write_days(tmp_path, (1, 2), steps=5)).window(2)

    equal(np.diff(windows["time"]), np.full((8, 1), 6, "m8[h]"))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda data: data.assign_coords(lat=data.lat + 1), "lat"),
        (lambda data: data.isel(lon=slice(3)), "lon=3"),
        (lambda data: data.rename(t2m="tas"), "'t2m'"),
        (lambda data: data.convert_calendar("noleap"), "noleap"),
        (lambda data: data.assign(t2m=data.t2m.assign_attrs(units="degC")), "degC"),
    ],
)
def test_stores_that_do_not_fit_are_refused_with_the_difference(tmp_path, change, named):
    first = write_xarray(tmp_path / "a.zarr", weather())
    second = write_xarray(tmp_path / "b.zarr", change(weather("2020-01-03")))

    with pytest.raises(hubzarr.HubzarrError, match=f"{named}.*--config"):
        pack(tmp_path, first, second)


def test_stores_with_no_rows_yet_join_their_series(tmp_path):
    parts = [weather(steps=0), weather(), weather(steps=0)]
    folder = pack(tmp_path, *(write_xarray(tmp_path / f"{k}.zarr", p) for k, p in enumerate(parts)))

    assert len(list(hubzarr.load(folder).sel(time="2020").window(2).shuffle(seed=0))) == 7
    equal(hubzarr.open_xarray(folder).t2m, parts[1].t2m)


def test_a_column_is_as_wide_as_its_widest_store(tmp_path):
    first = {"n": np.array([1], "i1"), "name": np.array(["a"])}
    second = {"n": np.array([1000], "i4"), "name": np.array(["longer"])}
    sources = write_store(tmp_path / "a.zarr", first), write_store(tmp_path / "b.zarr", second)
    dataset = rows_of(tmp_path, *sources)

    assert list(dataset) == [{"n": 1, "name": "a"}, {"n": 1000, "name": "longer"}]
    assert dataset[:1]["n"].dtype == np.int32


def test_a_static_array_that_differs_has_no_value(tmp_path):
    arrays = [{"x": np.zeros((9, 9)), "mean": np.array([k, k])} for k in range(2)]
    sources = [write_store(tmp_path / f"{k}.zarr", each) for k, each in enumerate(arrays)]

    with pytest.raises(hubzarr.HubzarrError, match="'mean' differs between the stores"):
        rows_of(tmp_path, *sources).static["mean"]
