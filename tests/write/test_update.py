"""``--update``, judged by what xarray reads."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

import hubzarr
from hubzarr import HubzarrWarning
from support.handmade import refusal
from support.publishing import folder_files, shards
from support.series import assert_holds, assert_loads, day, names, saved, series, stock
from support.stores import run, write_store

PACKED = {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -999}


def days(*numbers, **options):
    return xr.concat([day(number, **options) for number in numbers], "time")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def update(tmp_path, out):
    def update(dataset, called="today", encoding=None, **options):
        path = saved(dataset, tmp_path / f"{called}.zarr", 2, **(encoding or {}))
        return hubzarr.pack(path, out, **{"update": True, "preview": False} | options)

    return update


def counts(plan):
    return plan.rows_added, plan.rows_replaced, plan.rows_skipped


def test_only_the_shards_that_change_are_written(update, out):
    both = {"names": ("t2m", "u")}
    update(days(1, 2, 3, 4, **both), shard_size=150)
    before, expected = shards(folder_files(out)), days(1, 2, 3, 4, **both)
    expected.t2m[5, 1] = -1

    plan = update(expected.isel(time=slice(2, 12)))
    changed = {path for path, _ in shards(folder_files(out)).items() ^ before.items()}
    assert (counts(plan), plan.sent_files, len(changed)) == ((0, 1, 9), 1, 1)
    assert len(before) > 6
    assert_holds(out, expected)


def test_the_command_counts_rows_and_bytes(update, out, tmp_path):
    update(days(1, 2))
    new = xr.concat([day(1), day(2, version=1), day(3)], "time").isel(time=slice(1, 10))
    command = "pack", saved(new, tmp_path / "new.zarr"), out, "--update"

    plan = json.loads(run(*command, "--dry-run", "--json").stdout)
    assert [plan[f"rows_{what}"] for what in ("added", "replaced", "skipped")] == [2, 4, 3]
    assert (plan["stores"][0]["action"], plan["bytes_down"] > 0) == ("update", True)
    text = run(*command, "--dry-run").stdout
    assert all(part in text for part in ("2 added, 4 replaced, 3 skipped", " down", "runs out"))
    assert "2 added, 4 replaced, 3 skipped" in run(*command).stdout
    assert "Nothing to do" in run(*command).stdout


def test_among_many_stores_rows_go_to_their_place(update, out):
    for number in (1, 2, 3, 5, 6):
        update(day(number), f"day{number}", update=False)
    untouched = {path: data for path, data in folder_files(out).items() if path[:4] == "day6"}

    new = xr.concat([day(0), day(3, version=1), day(4), day(5), day(7)], "time")
    assert counts(update(new, "day1")) == (12, 4, 4)
    assert names(out) == [
        *("day1_2023-12-31", "day1", "day2", "day3", "day1_2024-01-04", "day5", "day6"),
        "day1_2024-01-07",
    ]
    assert untouched.items() <= folder_files(out).items()
    assert_holds(out, xr.concat([days(0, 1, 2), day(3, version=1), days(4, 5, 6, 7)], "time"))
    assert len(hubzarr.load(out).window(8)) == 32 - 7


def test_a_name_keeps_one_store_growing_beside_others(update, out):
    update(days(1, 2), "archive", update=False)
    for number in (3, 4):
        update(days(number - 1, number, version=number), name="recent")

    assert names(out) == ["archive", "recent"]
    assert_holds(out, xr.concat([day(1), day(2, version=3), days(3, 4, version=4)], "time"))


def test_a_new_variable_reaches_every_store_with_its_grid(update, out):
    for number in (1, 2):
        update(day(number), f"day{number}", update=False)
    wind = day(2, names=["u"]).u.expand_dims(level=[500, 850], axis=1).to_dataset()

    assert counts(update(wind)) == (0, 4, 0)
    with pytest.warns(HubzarrWarning, match="missing values for 'u'"):
        update(day(3))
    assert_holds(out, xr.merge([days(1, 2, 3), wind], join="outer"))
    assert not list(out.glob("day1.zarr/u/c"))


def test_files_with_a_variable_each_become_one_store(tmp_path, out):
    parts = [day(1, names=[name]) for name in ("t2m", "u")]
    hubzarr.pack([saved(p, tmp_path / f"{k}.zarr") for k, p in enumerate(parts)], out, update=True)

    assert_holds(out, xr.merge(parts))


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_times_match_across_units_and_their_rounding(update, out, calendar, dtype):
    def hourly(first, count, version):
        times = xr.date_range("2024-01-01", periods=first + count, freq="h", calendar=calendar)
        return series(range(first, first + count), version).assign_coords(time=times[first:])

    update(hourly(0, 6, 0), encoding={"time": {"units": "hours since 1990-01-01"}})
    units = "minutes" if dtype == "int32" else "days"
    encoding = {"time": {"units": f"{units} since 2023-12-01", "dtype": dtype}}

    assert counts(update(hourly(2, 3, 1), encoding=encoding)) == (0, 3, 0)
    expected = xr.concat([hourly(0, 2, 0), hourly(2, 3, 1), hourly(5, 1, 0)], "time")
    xr.testing.assert_equal(stock(out), expected)


def test_neighbours_in_float32_stay_two_rows(update, out):
    first = np.float32(45000.3)
    for time in (first, np.nextafter(first, np.inf, dtype="f4")):
        update(xr.Dataset({"v": ("time", [1.0])}, {"time": [time]}))

    assert len(hubzarr.load(out)) == 2


@pytest.mark.parametrize(
    "labels", [["b", "c", "a", "d"], [7, 9, 2, 5]], ids=["text", "shuffled numbers"]
)
def test_rows_with_no_order_are_matched_by_label_and_added_at_the_end(update, out, labels):
    def table(rows, version):
        sample = np.array(labels, object if isinstance(labels[0], str) else int)[rows]
        return xr.Dataset({"v": ("sample", np.array(rows) + version)}, {"sample": sample})

    update(table([0, 1, 2], 0))
    assert counts(update(table([3, 1], 10))) == (1, 1, 0)
    found = xr.open_zarr(out / "today.zarr")
    assert (found["sample"].values.tolist(), found.v.values.tolist()) == (labels, [0, 11, 2, 13])


def test_a_plain_store_goes_by_its_time(tmp_path, out):
    for times, value in (([1, 2, 4], 0), ([4, 3], 1)):
        arrays = {"time": np.array(times), "v": np.full((len(times), 2), value)}
        hubzarr.pack(write_store(tmp_path / "a.zarr", arrays), out, update=True)

    group = zarr.open_group(out / "a.zarr")
    assert (group["time"][:].tolist(), group["v"][:, 0].tolist()) == ([1, 2, 3, 4], [0, 0, 1, 1])


def test_stores_of_one_step_are_replaced_or_put_in_their_place(update, out):
    for hour, version in ((0, 0), (2, 0), (1, 0), (2, 1)):
        update(series([hour], version).isel(time=0))

    assert counts(update(series([1]).isel(time=0))) == (0, 0, 1)
    assert_holds(out, xr.concat([series([0, 1]), series([2], 1)], "time"))


def test_a_store_in_a_zip_is_written_anew_with_its_other_files(tmp_path, out):
    for number in (1, 2):
        (saved(day(number), tmp_path / f"days/{number}.zarr") / "NOTES.md").write_text("mine")
    hubzarr.pack(tmp_path / "days", out, max_files=6, preview=False)
    assert (out / "2.zarr.zip").exists()

    hubzarr.pack(saved(day(2, version=1), tmp_path / "fix.zarr"), out, update=True)
    assert_loads(out, xr.concat([day(1), day(2, version=1)], "time"))
    assert (out / "2.zarr/NOTES.md").read_text() == "mine"
    hubzarr.index(out, check=True)


def test_overlapping_stores_are_told_apart_by_name_only(update, out, tmp_path):
    update(day(1), "north", update=False)
    with pytest.warns(HubzarrWarning, match="overlap"):
        update(days(1, 2), "south", update=False)
    fix = saved(days(1, 2, version=1), tmp_path / "fix.zarr")

    assert "overlap at time=2024-01-01" in refusal("pack", fix, out, "--update")
    assert run("pack", fix, out, "--update", "--name", "north").exit_code == 0
    assert_holds(out, xr.concat([days(1, 2, version=1), days(1, 2)], "time"))


REFUSED = {
    "between two steps of the scale": (day(2) + 0.1, "cannot hold.*scale_factor=0.25.*--name NEW"),
    "a correction past the scale": (day(1) + 1e6, "cannot hold the new value"),
    "a time twice": (series([30, 30]), "several rows with time=2024-01-02T06"),
    "no time": (day(2).assign_coords(time=day(2).time.where([1, 0, 1, 1])), "row 1 has no value"),
    "no coordinate": (day(2).drop_vars("time"), "--append"),
    "numbers for dates": (day(2).assign_coords(time=range(4)), "numbers.*dates"),
    "another grid": (day(2).assign_coords(x=[0, 1, 5]), "'x'.*--config"),
    "no grid": (day(2).drop_vars("x"), "'x'.*absent"),
    "a new variable on another grid": (day(1, names=["u"], width=4).drop_vars("x"), "'x' is 3"),
    "another unit": (day(2).assign(t2m=day(2).t2m.assign_attrs(units="K")), "unit"),
    "another station": (day(1).assign_coords(station="b"), "'station'"),
    "integers for some rows": (day(2).assign(n=("time", range(4))), "no value of 'n'"),
    "one step": (day(1).isel(time=0), "expand_dims"),
}


@pytest.mark.parametrize(("new", "message"), REFUSED.values(), ids=REFUSED)
def test_what_has_no_place_or_would_not_read_back_is_refused(update, out, new, message):
    update(day(1).assign_coords(station="a"), encoding={"t2m": PACKED})
    before = folder_files(out)

    with pytest.raises(hubzarr.HubzarrError, match=message):
        update(new)
    assert folder_files(out) == before


def test_the_way_out_for_a_scale_keeps_every_row(update, out):
    update(day(1), encoding={"t2m": PACKED})
    update(expected := xr.concat([day(1), day(2) + 0.1], "time"), name="finer")

    assert_holds(out, expected)


def test_a_daily_job_may_send_netcdf_files_or_datasets(tmp_path, out):
    for number in (1, 2, 3):
        days(number, number + 1, version=number).to_netcdf(tmp_path / "today.nc")
        plan = hubzarr.pack(tmp_path / "today.nc", out, update=True)
    assert counts(plan) == (4, 4, 0)
    assert counts(hubzarr.pack(tmp_path / "today.nc", out, update=True)) == (0, 0, 8)

    assert counts(hubzarr.pack(day(1), out, update=True)) == (0, 4, 0)
    assert_holds(out, xr.concat([day(1), day(2, version=2), days(3, 4, version=3)], "time"))


@pytest.mark.filterwarnings("ignore:No row has")
@pytest.mark.parametrize("stores", [1, 2])
def test_ranges_divide_the_rows_that_are_inserted_and_added(update, out, stores):
    update(day(2), "a", splits="train=..2024-01-03,test=2024-01-04..", preview=True)
    update(day(4), "b", name="ab"[stores - 1], preview=True)
    update(days(1, 3, 5), preview=True)
    update(day(4, version=1), split="test", preview=True)

    assert_loads(out, days(1, 2, 3), split="train")
    assert_loads(out, test := xr.concat([day(4, version=1), day(5)], "time"), split="test")
    shown = pq.read_table(out / "viewer/preview_test.parquet")["t2m"].to_pylist()
    assert shown == test.t2m.values.tolist()
    hubzarr.index(out, check=True)


def test_in_other_joins_each_store_keeps_its_variables_and_its_grid(update, out):
    parts = [day(1), day(2, names=["u"]).assign_coords(x=[1, 2, 3])]
    update(parts[0], "a", join="outer")
    update(parts[1], "b", name="b")
    parts[0] = day(1, version=1)
    update(parts[0])

    assert_loads(out, xr.concat(parts, "time", join="outer"))
    assert set(xr.open_zarr(out / "a.zarr")) == {"t2m"}


def test_what_refuses_a_corrected_day_points_to_it(update, out, tmp_path):
    update(days(1, 2))
    fix = saved(day(2, version=1), tmp_path / "today.zarr")

    assert "--update" in refusal("pack", fix, out)
    assert "--update" in refusal("pack", fix, out, "--append")
    assert "--update" in refusal("verify", out, "--source", fix)
    assert "exclude each other" in refusal("pack", fix, out, "--update", "--append")
