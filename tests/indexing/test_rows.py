"""What a row is in plain, xarray and replay stores, and how rows are looked up."""

import numpy as np
import pytest
import xarray as xr

import hubzarr
from support.producers import pack, rows_of, weather, write_xarray
from support.stores import sample_arrays, write_store

equal = np.testing.assert_array_equal


def test_rows_follow_the_axis_that_most_bytes_share(tmp_path):
    arrays = {"a/b/image": sample_arrays(30)["image"], "y": np.arange(30), "mean": np.ones(50)}
    dataset = rows_of(tmp_path, write_store(tmp_path / "a.zarr", arrays))

    assert (len(dataset), set(dataset.schema)) == (30, {"a/b/image", "y"})
    assert dataset.schema["a/b/image"] == (np.dtype("u1"), (8, 8), ("dim_1", "dim_2"), "dense")
    equal(dataset.static["mean"], arrays["mean"])


@pytest.mark.parametrize(
    "key", [7, -1, np.int64(3), slice(5, 25), slice(None, None, -7), slice(3, 3), [9, 2, 9], []]
)
def test_indexing_matches_numpy(tmp_path, key):
    arrays = sample_arrays(30)
    found = rows_of(tmp_path, write_store(tmp_path / "a.zarr", arrays))[key]

    for name, values in arrays.items():
        equal(found[name], values[key], strict=True)


def test_wrong_names_and_positions_are_explained(tmp_path):
    dataset = rows_of(tmp_path, write_store(tmp_path / "a.zarr", sample_arrays(30)))

    with pytest.raises(IndexError, match="30 is out of range"):
        dataset[30]
    with pytest.raises(KeyError, match="Did you mean 'label'"):
        dataset["lable"]


def test_fields_of_records_are_columns(tmp_path):
    headers = np.array([(k, k / 2) for k in range(12)], [("inline", ">i4"), ("x", "<f4")])
    source = write_store(tmp_path / "a.zarr", {"headers": headers, "cube": np.ones((12, 9))})
    dataset = rows_of(tmp_path, source, columns=["headers.inline"])

    assert list(dataset) == [{"headers.inline": k} for k in range(12)]
    assert dataset.schema["headers.inline"].dtype == np.int32


@pytest.mark.parametrize(
    ("dims", "row_dim"),
    [
        (("lat", "lon", "time"), "time"),
        (("member", "time", "lon"), "time"),
        (("band", "sample", "x"), "sample"),
        (("sample", "time", "x"), "sample"),
        (("z", "y", "x"), "z"),
    ],
)
def test_xarray_rows_are_times_or_samples_on_any_axis(tmp_path, dims, row_dim):
    data = xr.Dataset({"v": (dims, np.arange(60.0).reshape(3, 4, 5))})
    dataset = rows_of(tmp_path, write_xarray(tmp_path / "a.zarr", data, v={"chunks": (2, 3, 2)}))

    equal(dataset["v"], data.v.transpose(row_dim, ...))
    assert dataset.schema["v"].dims == tuple(dim for dim in dims if dim != row_dim)


@pytest.mark.parametrize("row_dim", ["lat", 1])
def test_row_dim_overrides_the_choice(tmp_path, row_dim):
    data = weather()
    dataset = hubzarr.load(pack(tmp_path, write_xarray(tmp_path / "a.zarr", data), row_dim=row_dim))

    equal(dataset["t2m"], data.t2m.transpose("lat", ...))
    equal(dataset.static["time"], data.time)
    for key in (slice(50, 35), slice(None, 45), slice(45, None), slice(35, 50), [40.0]):
        equal(dataset.sel(lat=key)["lat"], data.lat.sel(lat=key))  # it descends


def test_replay_windows_stay_in_their_episode_and_repeat_its_edges(tmp_path):
    arrays = {"data/action": np.arange(8.0), "meta/episode_ends": np.array([3, 8])}
    dataset = rows_of(tmp_path, write_store(tmp_path / "a.zarr", arrays))
    windows = dataset.window(4, pad=(1, 2))

    assert dataset["episode"].tolist() == [0, 0, 0, 1, 1, 1, 1, 1]
    assert windows["data/action"].tolist() == [
        *([0, 0, 1, 2], [0, 1, 2, 2], [1, 2, 2, 2]),
        *([3, 3, 4, 5], [3, 4, 5, 6], [4, 5, 6, 7], [5, 6, 7, 7], [6, 7, 7, 7]),
    ]


def test_episodes_are_numbered_across_stores(tmp_path):
    arrays = {"data/action": np.arange(4.0), "meta/episode_ends": np.array([2, 4])}
    dataset = rows_of(tmp_path, *(write_store(tmp_path / f"{k}.zarr", arrays) for k in "ab"))

    assert dataset.window(2)["episode"].tolist() == [[0, 0], [1, 1], [2, 2], [3, 3]]
    assert len(dataset.sel(episode=[1, 2])) == 4
