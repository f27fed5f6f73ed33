"""Objects of xarray as sources, judged by xarray."""

import pickle
import sys
import types

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hubzarr
from hubzarr.stores.formats import xarray as converting
from support.files import month, packed, weather
from support.stores import REPO, counted_warnings


def varied():
    data = weather().assign_attrs(title="Å", grid=np.arange(2), bounds=(1.5, 2))
    times = data.time.values
    return data.assign(
        wet=data.t2m > 280,
        valid=("time", np.where(np.arange(12) == 3, np.datetime64("NaT"), times + 1)),
        lead=("time", times - times[0]),
        model=("time", xr.date_range("1500", periods=12, calendar="noleap", use_cftime=True)),
        source=("time", np.array(["a", "é"] * 6, object)),
        code=("y", list("abcde")),
        wave=("x", np.arange(8) * 1j),
        big=("x", np.arange(8, dtype=">i4")),
        crs=((), 0, {"grid_mapping_name": "x"}),
    ).assign_coords(lat=(("y", "x"), np.ones((5, 8))), height=2.0, name="run")


@pytest.mark.parametrize("lazy", [False, True])
def test_a_dataset(tmp_path, monkeypatch, lazy):
    data = varied().chunk(time=(5, 2, 5)) if lazy else varied()
    if lazy:
        monkeypatch.setattr(converting, "_LOADED_BYTES", 0)
    before = data.copy(deep=True)

    packed(data, tmp_path)

    xr.testing.assert_identical(data, before)
    expected = data.assign_attrs(bounds=[1.5, 2])
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "data.zarr"), expected)
    np.testing.assert_array_equal(hubzarr.load(tmp_path)[:]["valid"], data["valid"])


def test_the_scale_of_the_first_file_is_not_forced_on_the_others(hub, tmp_path):
    paths = [month(tmp_path / f"{number}.nc", number) for number in (1, 6)]

    with xr.open_mfdataset(paths) as data:
        hubzarr.upload(data, REPO, name="era5")
        xr.testing.assert_identical(hubzarr.open_xarray(REPO).load(), data.compute())
        assert hubzarr.upload(data, REPO, name="era5").sent_files == 0


def test_what_was_not_decoded_keeps_its_meaning(tmp_path):
    path = month(tmp_path / "a.nc", 1)

    with xr.open_dataset(path, decode_cf=False) as raw, xr.open_dataset(path) as decoded:
        assert packed(raw, tmp_path / "out")["t2m"].dtype == "i2"
        xr.testing.assert_identical(xr.open_zarr(tmp_path / "out/data.zarr"), decoded)


def test_a_lazy_dataset_is_computed_a_little_at_a_time(tmp_path):
    computed = []

    def block(block_id):
        computed.append(block_id[0])
        return np.full((1, 256, 256), block_id[0], "f4")

    values = dask.array.map_blocks(
        block, chunks=((1,) * 100, 256, 256), meta=np.empty((0, 0, 0), "f4")
    )
    data = xr.Dataset({"v": (("time", "y", "x"), values)})

    hubzarr.pack(data, tmp_path, dry_run=True)
    assert 0 < len(computed) < 10
    hubzarr.pack(data, tmp_path, preview=False)

    assert len(computed) < 120
    assert data.v.chunks
    assert hubzarr.load(tmp_path)[:]["v"][:, 7, 7].tolist() == list(range(100))


def test_a_task_carries_only_its_own_part_of_what_is_in_memory():
    values = np.arange(2**21.0).reshape(64, -1)
    array = converting.convert(xr.Dataset({"v": (("time", "x"), values)})).arrays["v"]

    sent = pickle.dumps(array.subset(np.array([3])))

    assert len(sent) < values.nbytes / 10
    np.testing.assert_array_equal(
        pickle.loads(sent).read([range(13, 15), range(9)]), values[13:15, :9]
    )


def test_a_tree_and_an_array(tmp_path):
    data = weather()
    tree = xr.DataTree.from_dict(
        {"/": data.drop_vars("t2m"), "a/b": data, "c": data.assign_attrs(k=1)}
    )

    packed(tree, tmp_path / "tree")
    packed(tree["c"], tmp_path / "branch")
    packed(data.t2m, tmp_path / "array")

    xr.testing.assert_identical(xr.open_datatree(tmp_path / "tree/data.zarr", engine="zarr"), tree)
    for name in ("branch", "array"):
        xr.testing.assert_equal(xr.open_zarr(tmp_path / name / "data.zarr"), data)


def test_datasets_are_appended(tmp_path):
    days = [weather("2020-01-01", 4), weather("2020-01-02T00:30", 7)]

    for day in days:
        hubzarr.pack(day, tmp_path, append=True)

    xr.testing.assert_equal(xr.open_zarr(tmp_path / "data.zarr"), xr.concat(days, "time"))


def test_what_zarr_has_no_form_for(tmp_path):
    data = weather().stack(cell=("y", "x")).assign_attrs(function=len)
    data["kind"] = "time", pd.Categorical(["a", None, "b"] * 4)
    data["things"] = "time", np.array([{}] * 12)

    with counted_warnings() as warned:
        packed(data, tmp_path)

    assert {str(w.message).split()[2] for w in warned} == {"'@function'", "'things'"}
    copy = xr.open_zarr(tmp_path / "data.zarr")
    xr.testing.assert_equal(copy.t2m.set_index(cell=["y", "x"]), data.t2m)
    assert copy.kind.values.tolist() == ["a", "", "b"] * 4


def test_times_with_a_zone_are_stored_in_utc(tmp_path):
    times = pd.date_range("2020-03-29", periods=4, freq="h", tz="Europe/Berlin", name="time")

    packed(pd.DataFrame({"v": range(4)}, times).to_xarray(), tmp_path / "out")

    np.testing.assert_array_equal(hubzarr.load(tmp_path / "out")["time"], times.tz_convert(None))


def test_a_lazy_dataset_is_read_while_dask_is_still_importing_distributed(tmp_path, monkeypatch):
    data = weather().chunk(time=5)
    monkeypatch.setitem(sys.modules, "distributed", types.ModuleType("distributed"))

    np.testing.assert_array_equal(packed(data, tmp_path / "out")["t2m"], weather().t2m)
