"""``sel`` takes keys as users write them, and refuses those that could select other rows."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hubzarr
from support.producers import rows_of, write_xarray

BIG = 2**60
DATES = pd.date_range("2020-01-14", periods=8, freq="12h", unit="ns")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    columns = {
        "row": np.arange(8),
        "date": DATES,
        "lead": (DATES - DATES[2]) + (np.arange(8) // 7).astype("m8[ns]"),
        "level": np.array([0.1, 5, 0.1, np.nan, -2, 7, 3, 3], "f4"),
        "id": BIG + np.arange(8),
        "code": np.array([b"ab", b"cd"] * 4),
        "wet": np.arange(8) % 3 == 0,
    }
    source = xr.Dataset({k: ("time", v) for k, v in columns.items()}, {"time": np.arange(8)})
    folder = tmp_path_factory.mktemp("sel")
    return rows_of(folder, write_xarray(folder / "a.zarr", source))


def in_time(folder, *series):
    stores = (xr.Dataset({"v": ("time", times)}, {"time": times}) for times in series)
    return rows_of(folder, *(write_xarray(folder / f"{k}.zarr", s) for k, s in enumerate(stores)))


@pytest.mark.parametrize(
    "wrap", [np.asarray, list, pd.Series, xr.DataArray, lambda mask: mask.astype(object)]
)
@pytest.mark.parametrize("name", ["time", "date", "code", "wet"])
def test_a_mask_selects_the_masked_rows(data, name, wrap):
    assert data.sel({name: wrap(data["time"] > 3)})["row"].tolist() == [4, 5, 6, 7]


def test_masks_follow_the_dataset_that_they_were_made_from(data):
    mixed = data.skip(1).shuffle(3)
    chosen = mixed.sel(level=slice(0, None), time=mixed["time"] > 2, wet=~mixed["wet"])
    assert sorted(chosen["row"]) == [5, 7]

    windows = data.window(3)
    assert windows.sel(time=windows["time"][:, 0] > 4)["row"].tolist() == [[5, 6, 7]]
    assert data.sel(time=np.ma.masked_greater(data["time"], 5) > 3)["row"].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("name", "key", "rows"),
    [
        ("date", "2020-01-15", [2, 3]),
        ("date", "15-01-2020", [2, 3]),
        ("date", "1/15/2020", [2, 3]),
        ("date", "2020.1.15", [2, 3]),
        ("date", "15 jan 2020", [2, 3]),
        ("date", "202001151200", [3]),
        ("date", "2020-01-15t12:00z", [3]),
        ("date", "2020-01-15 12:00 AM", [2]),
        ("date", "2020-01-15 14:00+02:00", [3]),
        ("date", slice(datetime.date(2020, 1, 17), None), [6, 7]),
        ("date", slice(xr.DataArray(DATES[1]), DATES[2].tz_localize("UTC")), [1, 2]),
        ("lead", "-12h", [1]),
        ("lead", pd.Timedelta("60h 1ns"), [7]),
        ("lead", slice(np.timedelta64(2, "D"), np.timedelta64(200_000, "D")), [6, 7]),
        ("level", 0.1, [0, 2]),
        ("level", slice(0, 4), [0, 2, 6, 7]),
        ("level", [slice(-5, 6), slice(0, 1), 3], [0, 1, 2, 4, 6, 7]),
        ("id", BIG + 1, [1]),
        ("id", float(BIG), [0]),
        ("time", np.array([6.0, 2.0, 2.5]), [2, 6]),
        ("time", {1: "a", 4: "b"}.keys(), [1, 4]),
        ("time", [], []),
        ("code", "cd", [1, 3, 5, 7]),
        ("wet", True, [0, 3, 6]),
        ("wet", [True], [0, 3, 6]),
    ],
)
def test_keys_as_users_write_them(data, name, key, rows):
    assert data.sel({name: key})["row"].tolist() == rows


@pytest.mark.parametrize(
    ("name", "key", "message"),
    [
        ("time", [True, False], "has 8 rows"),
        ("wet", np.ones(7, bool), "has 8 rows"),
        ("time", np.ones((8, 2), bool), "has 8 rows"),
        ("time", True, "not a number"),
        ("time", np.datetime64(3, "ns"), "not a number"),
        ("time", np.timedelta64(3, "ns"), "not a number"),
        ("date", "02-01-2020", "more than one"),
        ("date", "202001", "not a date"),
        ("date", "2020-01-15 06:61", "not a date"),
        ("code", 5, "holds text"),
        ("wet", "True", "truth values"),
    ],
)
def test_keys_that_could_mean_other_rows_are_refused(data, name, key, message):
    with pytest.raises(hubzarr.HubzarrError, match=message):
        data.sel({name: key})


@pytest.mark.parametrize("series", [[[9, 7, 7, 2]], [[9], [7, 2]]])
def test_a_slice_runs_as_a_falling_coordinate_does(tmp_path, series):
    dataset = in_time(tmp_path, *series)
    whole = xr.DataArray(dataset["v"], {"time": dataset["time"]})

    for key in (slice(8, 2), slice(7, None), slice(2, 8)):
        assert dataset.sel(time=key)["v"].tolist() == whole.sel(time=key).values.tolist()
