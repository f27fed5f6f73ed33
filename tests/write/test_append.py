"""``--append``, judged by what stock zarr and xarray read."""

import numpy as np
import pytest
import xarray as xr
import zarr

import hubzarr
from hubzarr import HubzarrError
from hubzarr.errors import HubzarrWarning
from support.publishing import (
    SMALL,
    folder_files,
    joined,
    loaded,
    same,
    shards,
    snapshot,
    source,
    stock_store,
    stock_views,
    writes,
)
from support.stores import REPO, requests_of, run, write_store


def weather(times, values=None, lat=(10.0, 20.0), units="K"):
    times = np.array(times, "M8[ns]") if isinstance(times, list) else times
    if values is None:
        values = np.random.default_rng(len(times)).random((len(times), len(lat)))
    variables = {"t": (("time", "lat"), np.array(values), {"units": units})}
    return xr.Dataset(variables, {"time": times, "lat": list(lat)})


@pytest.fixture
def append(tmp_path):
    """Write a dataset with some encoding, append it to a folder and open that with xarray."""

    def append(dataset, zarr_format=2, **encoding):
        path = tmp_path / "today/a.zarr"
        dataset.to_zarr(path, mode="w", zarr_format=zarr_format, encoding=encoding)
        hubzarr.pack(path, tmp_path / "out", append=True, preview=False)
        return xr.open_zarr(tmp_path / "out/a.zarr", chunks=None).load()

    return append


@pytest.mark.parametrize(("before", "added"), [(93, 7), (100, 30), (90, 3), (5, 60), (0, 12)])
def test_only_tail_shards_are_sent(hub, tmp_path, before, added):
    (first, old), (second, new) = source(tmp_path, before), source(tmp_path, added, 1, name="b")
    hubzarr.upload(first, REPO, **SMALL)
    was = shards(snapshot(hub))
    hub.requests.clear()
    plan = hubzarr.upload(second, REPO, append=True, **SMALL)
    now = shards(snapshot(hub))
    assert (plan.stores[0].action, plan.commits) == ("append", 1)
    assert len(requests_of(hub, "upload")) == len(now.items() - was.items())
    assert len(was.items() - now.items()) <= 2  # one of each array
    assert same(loaded(), joined(old, new))
    assert same(stock_views(hub.files(REPO))[0][0], joined(old, new))
    hubzarr.index(REPO, check=True)


def test_full_shards_stay_even_if_each_spans_all_the_rows(tmp_path):
    for seed in (0, 1):
        values = np.random.default_rng(seed).random((10, 40))
        zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(10, 10), overwrite=True)
        plan = hubzarr.pack(tmp_path / "a.zarr", tmp_path / "out", append=True, shard_size=900)
    assert plan.sent_files == 4
    assert np.array_equal(zarr.open_array(tmp_path / "out/a.zarr")[10:], values)


def test_an_append_creates_the_store_and_is_repeated_only_by_force(hub, tmp_path):
    store, arrays = source(tmp_path, 25)
    assert run("upload", store, REPO, "--append").exit_code == 0
    hub.requests.clear()
    assert "appended already" in run("upload", store, REPO, "--append").stderr
    assert writes(hub) == []
    assert run("upload", store, REPO, "--append", "--force").exit_code == 0
    assert same(loaded(), joined(arrays, arrays))


def test_several_sources_are_appended_in_order_and_known_ones_skipped(tmp_path):
    stores, parts = zip(
        *(source(tmp_path, 13, seed, name=f"d{seed}") for seed in range(4)), strict=True
    )
    hubzarr.pack(stores[:2], tmp_path / "out", append=True, **SMALL)
    with pytest.warns(HubzarrWarning, match="appended already"):
        hubzarr.pack(stores[1:], tmp_path / "out", append=True, **SMALL)
    assert same(loaded(tmp_path / "out"), joined(*parts))


def test_daily_appends_leave_about_as_many_files_as_one_upload(hub, tmp_path):
    hours = np.arange("2020-01-01", "2020-01-26", 6, "M8[h]").astype("M8[ns]")
    whole, options = weather(hours, lat=range(50)), {"shard_size": "14kB", "preview": False}
    whole.to_zarr(tmp_path / "whole.zarr", encoding={"t": {"chunks": (4, 50)}})
    hubzarr.upload(tmp_path / "whole.zarr", "org/whole", **options)
    for day in range(25):
        whole.isel(time=slice(4 * day, 4 * day + 4)).to_zarr(tmp_path / "a.zarr", mode="w")
        hubzarr.upload(tmp_path / "a.zarr", REPO, append=True, **options)
    xr.testing.assert_identical(xr.open_zarr(stock_store(hub.files(REPO))).load(), whole)
    assert len(hub.files(REPO)) <= len(hub.files("org/whole")) + 1


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_times_are_converted_and_refined_where_they_do_not_fit(append, dtype, zarr_format):
    days = [
        weather(["2020-01-01", "2020-01-02"]),
        weather(["2020-01-03"]),
        weather(["2020-01-04T01", "2020-01-04T07", "2020-01-04T13"]),
        weather(["2021-06-05T00:00:00.001"]),
    ]
    append(days[0], zarr_format, time={"units": "days since 1900-01-01", "dtype": dtype})
    for count in (2, 3, 4):
        found = append(days[count - 1], zarr_format)
        xr.testing.assert_identical(found, xr.concat(days[:count], "time"))


def test_other_calendars_and_time_bounds_are_converted(append):
    def day(start, freq):
        edges = xr.date_range(start, periods=3, freq=freq, calendar="360_day", use_cftime=True)
        dataset = weather(edges[:2].values)
        dataset["bounds"] = ("time", "side"), np.stack([edges[:2], edges[1:]], 1)
        dataset.time.attrs["bounds"] = "bounds"
        dataset.time.encoding["units"] = f"{'days' if freq == 'D' else 'hours'} since {start}"
        return dataset

    days = [day("2000-02-28", "D"), day("2000-02-30", "5h")]
    append(days[0])
    xr.testing.assert_equal(append(days[1]), xr.concat(days, "time"))


def packed(scale, offset=0.0, fill=-9999):
    return {"dtype": "int16", "scale_factor": scale, "add_offset": offset, "_FillValue": fill}


@pytest.mark.parametrize("encoding", [packed(1.0, 100.0, -1), {}, {"dtype": "float32"}], ids=str)
def test_values_are_expressed_in_the_old_scale_and_mask(append, encoding):
    days = [weather(["2020-01-01"], [[0.5, np.nan]]), weather(["2020-01-02"], [[np.nan, 103.0]])]
    append(days[0], t=packed(0.5))
    found = append(days[1], t=encoding)
    xr.testing.assert_equal(found, xr.concat(days, "time"))
    assert found.t.encoding["dtype"] == "int16"


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (weather(["2020-01-03"], [[0.25, 1.0]]), "cannot hold the new value 0.25"),
        (weather(["2020-01-03"], [[1e6, 1.0]]), "cannot hold the new value"),
        (weather(["2020-01-03"], [[np.inf, 1.0]]), "cannot hold the new value inf"),
        (weather(["2020-01-03"], [[-4999.5, 1.0]]), "cannot hold the new value"),  # the mask
        (weather(["2020-01-03"], [[1.0, 1.0]], lat=(10.0, 30.0)), "lat.*new name"),
        (weather(["2020-01-03"], [[1.0]], lat=(10.0,)), "lat=1.*new name"),
        (weather(["2020-01-03"], [[1.0, 1.0]], units="degC"), "degC.*new name"),
        (weather(["2020-01-03"], [[1.0, 1.0]]).rename(t="u"), "absent.*new name"),
        (weather(["2020-01-02", "2020-01-03"], np.ones((2, 2))), "overlap.*--update"),
        (weather(["2019-01-01"], [[1.0, 1.0]]), "come before"),
    ],
)
def test_what_would_not_read_back_is_refused_before_any_write(append, tmp_path, new, message):
    append(weather(["2020-01-01", "2020-01-02"], np.ones((2, 2))), t=packed(0.5))
    before = folder_files(tmp_path / "out")
    with pytest.raises(HubzarrError, match=message):
        append(new)
    assert folder_files(tmp_path / "out") == before


def test_rows_may_lie_on_a_later_axis_and_hold_text(append):
    days = [weather([f"2020-01-0{day}"]).transpose() for day in (1, 2)]
    for day, text in zip(days, ["fog", "sunshine"], strict=True):
        day["sky"] = "time", np.array([text], object)
    append(days[0])
    found = append(days[1])
    assert found.sky.values.tolist() == ["fog", "sunshine"]
    xr.testing.assert_equal(found.t, xr.concat(days, "time").t)


def test_other_chunks_codecs_and_fill_values_are_fitted(tmp_path):
    old = write_store(tmp_path / "a.zarr", {"x": np.arange(25)}, fill_value=0)
    group = zarr.open_group(tmp_path / "b.zarr", mode="w")
    new = group.create_array("x", shape=(20,), chunks=(3,), dtype="i2", fill_value=7)
    new[4] = 1
    hubzarr.pack(old, tmp_path / "out")
    hubzarr.pack(tmp_path / "b.zarr", tmp_path / "out", append=True)
    assert zarr.open_array(tmp_path / "out/a.zarr/x")[:].tolist() == [*range(25), *new[:]]


@pytest.mark.parametrize(
    ("old", "new"),
    [(np.int8([1]), np.int64([300])), (np.float32([1]), [0.1]), (["ab"], ["abc"])],
    ids=["integers", "floats", "text"],
)
def test_values_too_wide_for_the_dtype_are_refused(tmp_path, old, new):
    hubzarr.pack(write_store(tmp_path / "a.zarr", {"x": np.array(old)}), tmp_path / "out")
    with pytest.raises(HubzarrError, match="cannot hold"):
        hubzarr.pack(
            write_store(tmp_path / "b.zarr", {"x": np.array(new)}), tmp_path / "out", append=True
        )


def test_side_files_and_static_arrays_outlast_an_append(tmp_path):
    for day in (1, 2):
        weather([f"2020-01-0{day}"]).to_zarr(store := tmp_path / f"{day}/a.zarr")
        if day == 1:
            (store / "NOTES.md").write_text("mine")
        hubzarr.pack(store, tmp_path / "out", append=True)
    assert (tmp_path / "out/a.zarr/NOTES.md").read_text() == "mine"
    assert zarr.open_array(tmp_path / "out/a.zarr/lat")[:].tolist() == [10, 20]
    hubzarr.index(tmp_path / "out", check=True)


def test_a_root_array_is_extended(tmp_path):
    for part in np.arange(14).reshape(2, 7):
        zarr.create_array(tmp_path / "a.zarr", data=part, chunks=(3,), overwrite=True)
        hubzarr.pack(tmp_path / "a.zarr", tmp_path / "out", append=True)
    assert zarr.open_array(tmp_path / "out/a.zarr")[:].tolist() == list(range(14))


def test_episodes_follow_on(tmp_path):
    for ends in ([3, 8], [4], [1, 2, 6]):
        arrays = {"data/action": np.arange(ends[-1]), "meta/episode_ends": np.array(ends)}
        hubzarr.pack(write_store(tmp_path / "a.zarr", arrays, 5), tmp_path / "out", append=True)
    group = zarr.open_group(tmp_path / "out/a.zarr")
    assert group["meta/episode_ends"][:].tolist() == [3, 8, 12, 13, 14, 18]
    assert group["data/action"][:].tolist() == [*range(8), *range(4), *range(6)]
    hubzarr.index(tmp_path / "out", check=True)


def test_other_kinds_of_store_are_told_to_take_a_new_name(tmp_path):
    store = write_store(tmp_path / "a.zarr", {"0": np.ones((4, 4), "u1")})
    axes = [{"name": name, "type": "space"} for name in "yx"]
    scales = [{"version": "0.4", "axes": axes, "datasets": [{"path": "0"}]}]
    zarr.open_group(store).attrs["multiscales"] = scales
    with pytest.raises(HubzarrError, match="under a new name"):
        hubzarr.pack(store, tmp_path / "out", append=True)


def test_of_several_stores_the_one_to_extend_must_be_named(tmp_path):
    (a, first), (b, second) = source(tmp_path, 10), source(tmp_path, 10, seed=1, name="b")
    hubzarr.pack([a, b], out := tmp_path / "out")
    with pytest.raises(HubzarrError, match="--name"):
        hubzarr.pack(b, out, append=True)
    hubzarr.pack(b, out, append=True, name="a")
    assert same(loaded(out), joined(first, second, second))


@pytest.mark.parametrize("on_hub", [False, True])
def test_what_a_store_was_packed_from_is_not_appended_again(hub, tmp_path, on_hub):
    send, target = (hubzarr.upload, REPO) if on_hub else (hubzarr.pack, tmp_path / "out")
    (a, first), (b, second) = source(tmp_path, 25), source(tmp_path, 25, seed=1, name="b")
    send(a, target, **SMALL)
    for expected in (first, joined(first, second)):
        with pytest.warns(HubzarrWarning, match="appended already"):
            send(a, target, append=True, **SMALL)
        assert same(loaded(target), expected)
        if expected is first:
            send(b, target, append=True, **SMALL)
    send(a, target, append=True, force=True, **SMALL)
    assert same(loaded(target), joined(first, second, first))


@pytest.mark.parametrize("later", [[0] * 10, [0] * 29 + [1], [0] * 30])
def test_rows_that_only_resemble_the_first_are_appended(tmp_path, later):
    first = [0] * 29 + [7]
    for name, values in (("a", first), ("b", later)):
        zarr.create_array(tmp_path / f"{name}.zarr", data=np.array(values), chunks=(10,))
        hubzarr.pack(tmp_path / f"{name}.zarr", tmp_path / "out", append=name == "b")
    assert zarr.open_array(tmp_path / "out/a.zarr")[:].tolist() == first + later
