"""CF masks, scales and times decode as xarray decodes them."""

import json
import warnings

import cftime
import numpy as np
import pytest
import xarray as xr
import zarr

import hubzarr
from support.producers import open_source, rows_of, weather, write_xarray

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning", "ignore:.*CF")

NAT = np.iinfo("i8").min


def since(units, calendar=None, **attrs):
    return {"units": units, **({"calendar": calendar} if calendar else {}), **attrs}


# name: dtype, stored values, v2 fill value, attributes
CASES = {
    "fill": ("i2", [1, -9999, 0], -9999, {}),
    "null_fill": ("i2", [1, -9999, 0], None, {}),
    "zero_fill": ("u1", [1, 0, 255], 0, {}),
    "wide_fill": ("i4", [2**30 + 1, -1, 0], -1, {}),
    "float_fill": ("f4", [1.5, 1e20, np.nan], 1e20, {}),
    "infinite_fill": ("f8", [1.5, -np.inf, np.inf], -np.inf, {}),
    "half_floats": ("f2", [1.5, -1, 0], -1, {}),
    "missing_value": ("i2", [1, -1, -2], -2, {"missing_value": -1}),
    "missing_values": ("f8", [1, -1, -2], None, {"missing_value": [-1, -2]}),
    "packed": ("i2", [-5, 7, -1], -1, {"scale_factor": 0.013, "add_offset": 273.15}),
    "scale_only": ("u1", [0, 7, 255], None, {"scale_factor": 0.1}),
    "offset_only": ("i4", [0, 7, 2**30], None, {"add_offset": 0.1}),
    "scaled_floats": ("f4", [0.1, 7, 3], np.nan, {"scale_factor": 0.1}),
    "listed_scale": ("i2", [0, 7, 3], None, {"scale_factor": [0.1], "add_offset": [2.0]}),
    "big_endian": (">i2", [300, 7, -1], -1, {"scale_factor": 0.5}),
    "unsigned": ("i1", [-2, 7, 0], None, {"_Unsigned": "true"}),
    "unsigned_fill": ("i2", [-2, -1, 0], -1, {"_Unsigned": "true", "scale_factor": 0.5}),
    "signed": ("u1", [254, 255, 0], 255, {"_Unsigned": "false"}),
    "booleans": ("i1", [0, 1, 1], None, {"dtype": "bool"}),
    "valid_range": ("i2", [0, 1, 99], None, {"valid_range": [0, 10]}),
    "hours": ("i8", [0, 1, -5], None, since("hours since 2020-01-01")),
    "not_a_time": ("i8", [0, NAT, 5], None, since("days since 2020-01-01")),
    "masked_time": ("i4", [0, -1, 5], -1, since("days since 2020-01-01")),
    "float_time": ("f8", [0.1, 1 / 3, np.nan], np.nan, since("days since 2000-01-01")),
    "float32_time": ("f4", [0.25, 36500.5, 1.1], None, since("days since 1900-01-01")),
    "float_seconds": ("f8", [1.6e9 + 0.25, 0.001, -1], None, since("seconds since 1970-01-01")),
    "unsigned_time": ("u4", [0, 4e9, 5], None, since("seconds since 1970-01-01")),
    "scaled_time": ("i2", [0, 1, 5], None, since("hours since 2000-01-01", scale_factor=0.5)),
    "nanoseconds": ("i8", [1, 2**60 + 1, 5], None, since("nanoseconds since 1970-01-01")),
    "ncep": ("f8", [17067072, 17067078, 1.75e7], None, since("hours since 1-1-1 00:00:0.0")),
    "year_one": ("i4", [730000, 730001, 7e5], None, since("days since 0001-01-01", "standard")),
    "proleptic": ("i4", [730000, 1, 7e5], None, since("days since 1-01-01", "proleptic_gregorian")),
    "far_future": ("i4", [0, 1, 200000], None, since("days since 2000-01-01", "gregorian")),
    "far_past": ("f8", [0, 0.5, 365], None, since("days since 0850-01-01")),
    "months": ("i4", [0, 1, 13], None, since("months since 2000-01-01", "360_day")),
    "common_years": ("i4", [0, 1, 13], None, since("common_years since 2000-01-01", "noleap")),
    "year_zero": ("f8", [0, 15.5, 400], None, since("days since 0000-01-01", "noleap")),
    "duration": ("i8", [0, 6, NAT], None, {"units": "hours", "dtype": "timedelta64[ns]"}),
    "coarse_duration": ("i4", [0, 6, 9], None, {"units": "days", "dtype": "timedelta64[s]"}),
    "float_duration": ("f8", [0.5, np.nan, 9], None, {"units": "days", "dtype": "timedelta64[ns]"}),
    "fine_duration": ("f8", [0.5, 0.25, 9], None, {"units": "seconds", "dtype": "timedelta64[s]"}),
    "count_of_days": ("i4", [0, 6, 9], None, {"units": "days"}),
}
for calendar in ("noleap", "365_day", "360_day", "all_leap", "366_day", "julian", "NOLEAP"):
    CASES[f"in_{calendar}"] = ("f8", [0, 59.25, 1e5], None, since("days since 2000-1-1", calendar))
for number, units in enumerate(
    [
        "Hours since 2020-01-01T06:00:00Z",
        "hour since 2020-1-1 6:0:0",
        "seconds since 1970-01-01 00:00:00 UTC",
        "seconds since 1970-01-01T00:00:00+00:00",
        "minutes since 2020-01-01 00:00:00 -06:00",
        "minutes since 2020-01-01T00:00:00+0530",
        "seconds since 1992-10-8 15:15:42.5",
        "seconds since 1970-01-01 00:00:00.0 0:00",
        "milliseconds since 2020-01-01 00:00:00.000001",
        "days since 2020-01-01 12",
        "days since 2020-01",
        "days since 2020",
        "days since 20200102",
        "hrs since 2020-01-01",
        "s since 2020-01-01",
        "days since 2020/01/02",
        "days since 1 January 1990",
        "days since Jan 1, 1990 12:00",
        "days since 01-JAN-1990 00:00:00",
        "days since 01-01-1970",
        "days since 15/06/1990 06:00",
        "days since 202001010600",
        "days since 1970-01-01 00:00:00 utc",
    ]
):
    CASES[f"units_{number}"] = ("i4", [0, 1, 100], None, since(units))


def write_cases(path, cases):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    for name, (dtype, values, fill, attrs) in cases.items():
        attributes = {"_ARRAY_DIMENSIONS": ["sample"], **attrs}
        group.create_array(
            name, data=np.array(values, dtype), chunks=(2,), fill_value=fill, attributes=attributes
        )
    return path


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cf")
    source = write_cases(folder / "cf.zarr", CASES)
    return rows_of(folder, source), open_source(source, decode_cf=False)


@pytest.mark.parametrize("name", CASES)
def test_decodes_as_xarray_does(both, name):
    dataset, raw = both
    expected = xr.decode_cf(raw[[name]])[name].values

    np.testing.assert_array_equal(dataset[name], expected, strict=True)
    assert dataset.schema[name].dtype == expected.dtype
    assert dataset.take(1)[name].dtype == expected.dtype


def test_undecoded_values_are_the_stored_ones(tmp_path):
    cases = {name: CASES[name] for name in ("packed", "hours", "unsigned", "in_noleap")}
    dataset = rows_of(tmp_path, write_cases(tmp_path / "a.zarr", cases), decode=False)

    for name, (dtype, values, _, _) in cases.items():
        np.testing.assert_array_equal(dataset[name], np.array(values, dtype), strict=True)


def test_units_that_name_no_date_leave_the_numbers(tmp_path):
    cases = {"age": ("i4", [0, 1], None, since("months since 2000-01-01"))}

    with pytest.warns(hubzarr.HubzarrWarning, match="age is left as numbers"):
        dataset = rows_of(tmp_path, write_cases(tmp_path / "a.zarr", cases))

    assert dataset["age"].tolist() == [0, 1]


def test_impossible_times_fail_only_when_they_are_read(tmp_path):
    cases = {"sample": ("f8", [0, 9.97e36], None, since("days since 2000-01-01"))}
    dataset = rows_of(tmp_path, write_cases(tmp_path / "a.zarr", cases))

    with pytest.raises(hubzarr.HubzarrError, match="decode=False"):
        dataset["sample"]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_what_xarray_wrote_comes_back(tmp_path, zarr_format):
    data = weather()
    data["t2m"][0, 0] = np.nan
    data["wet"] = data.t2m > 280
    data["sst"] = data.t2m - 1
    data["lead"] = data.time - data.time[0]
    data["time_bounds"] = ("time", "ends"), np.stack([data.time, data.time + data.lead[1]], 1)
    data.time.attrs["bounds"] = "time_bounds"
    source = write_xarray(
        tmp_path / "a.zarr",
        data,
        zarr_format,
        t2m={"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768},
        sst={"_FillValue": -999.0},
        time={"units": "hours since 2000-01-01"},
    )

    dataset, expected = rows_of(tmp_path, source), open_source(source)

    assert set(dataset.schema) == {"time", "t2m", "wet", "sst", "lead", "time_bounds"}
    for name in dataset.schema:
        np.testing.assert_array_equal(dataset[name], expected[name].values, strict=True)


@pytest.mark.parametrize(
    "units",
    [
        since("days since 02-03-1990"),
        since("days since 2020010106"),
        since("days since 200102"),
        since("days since 99999999999-01-01"),
        since("days since 1970-01-01 24:00:00"),
        since("days since 1970-01-01 00:00:00 UTC+3"),
        since("days since 15-06-1990", "noleap"),
        since("hrs since 1970-01-01 12"),
        since("days since 3 Mar 0001"),
        since("days since 28-09-1600"),
    ],
    ids=str,
)
def test_an_epoch_in_doubt_leaves_the_numbers(tmp_path, units):
    source = write_cases(tmp_path / "a.zarr", {"when": ("i4", [0, 1], None, units)})

    with pytest.warns(hubzarr.HubzarrWarning, match="when is left as numbers"):
        assert rows_of(tmp_path, source)["when"].tolist() == [0, 1]
    with pytest.warns(hubzarr.HubzarrWarning, match=r"left as numbers|may be wrong"):
        hubzarr.open_xarray(tmp_path / "packed").load()


@pytest.mark.parametrize(
    "epoch",
    [
        "1-5-1 11:30:07+0530",
        "1-1-1 00:00:00.0000",
        "2020-05-05 0:0:7.5 UTC",
        "2019-01-01 05:32:00 0:00",
    ],
)
def test_a_valid_epoch_that_xarray_misreads_is_restated(tmp_path, epoch):
    units = f"days since {epoch}"
    source = write_cases(tmp_path / "a.zarr", {"when": ("i4", [0, 1], None, since(units))})

    expected = [date.isoformat() for date in cftime.num2date([0, 1], units)]
    for values in rows_of(tmp_path, source)["when"], open_source(tmp_path / "packed/a.zarr").when:
        values = np.asarray(values)
        dates = values.astype("M8[us]") if values.dtype.kind == "M" else values
        assert [date.isoformat() for date in dates.tolist()] == expected


def test_a_store_of_version_1_keeps_its_guess_and_says_so(tmp_path):
    cases = {"when": ("i4", [0], None, since("days since 01-01-1970"))}
    folder = tmp_path / "repo"
    with warnings.catch_warnings(action="ignore"):
        hubzarr.index(write_cases(folder / "a.zarr", {"when": CASES["hours"]}).parent)
        index = folder / "hubzarr.json"
        old = json.loads(index.read_text().replace('"format_version":2', '"format_version":1'))
        del old["checksum"]
        index.write_text(json.dumps(old))
        write_cases(folder / "a.zarr", cases)
        hubzarr.index(folder)

    with pytest.warns(hubzarr.HubzarrWarning, match=r"may be wrong.*0001-01-01"):
        assert hubzarr.load(folder)["when"][0].year == 1
