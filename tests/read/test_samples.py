"""Windows by offset, patches at edges, crops, draws and splits."""

import os
from collections import Counter
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hubzarr
from hubzarr.read import coordinates, mixing, stretches
from support.producers import fetched, pack, rows_of, weather, write_ome, write_xarray
from support.stores import counted_warnings, write_store

pytestmark = pytest.mark.filterwarnings("error::hubzarr.HubzarrWarning")

RNG = np.random.default_rng(0)


def hourly(folder, hours, **options):
    time = pd.Timestamp("2020") + pd.to_timedelta(hours, "h").as_unit("ns")
    source = xr.Dataset({"hour": ("time", np.array(hours))}, {"time": time})
    return rows_of(folder, write_xarray(folder / "a.zarr", source), **options)


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot")
    arrays = {
        "data/img": RNG.integers(0, 256, (60, 32, 32), "u1"),
        "data/action": np.arange(60.0),
        "meta/episode_ends": np.array([20, 25, 60]),
    }
    return pack(folder, write_store(folder / "a.zarr", arrays, chunk_rows=1))


@pytest.fixture(scope="module")
def sorted_rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sorted")
    arrays = {
        "x": RNG.integers(0, 256, (4000, 256), "u1"),
        "id": np.arange(4000),
        "label": np.repeat([0, 1, 2], [3800, 160, 40]),
        "donor": np.arange(4000) // 400,
    }
    return pack(folder, write_store(folder / "a.zarr", arrays, chunk_rows=20))


def test_each_column_has_its_own_offsets_and_a_mask(robot, hub):
    hub.put("org/robot", robot)
    offsets = {"data/img": [-1, 0], "data/action": range(16)}
    windows = hubzarr.load("org/robot", streaming=True).window(offsets=offsets, edge="pad")
    hub.requests.clear()
    row = windows[20]

    assert (len(windows), row["episode"], row["data/img"].shape) == (60, 1, (2, 32, 32))
    assert row["data/action"].tolist() == [20, 21, 22, 23, *[24] * 12]
    assert row["data/action_is_pad"].tolist() == [False] * 5 + [True] * 11
    assert row["data/img_is_pad"].tolist() == [True, False]
    assert fetched(hub) < 6 * 32 * 32
    assert len(hubzarr.load(robot).window(offsets=offsets)) == 4 + 19


def test_windows_follow_a_regular_selection_but_not_its_gaps(tmp_path):
    dataset = hourly(tmp_path, [*range(13), 18, 19, *range(36, 49)])
    sixth = dataset.sel(time=dataset["hour"] % 6 == 0)

    assert sixth.window(3)["hour"].tolist() == [[0, 6, 12], [6, 12, 18], [36, 42, 48]]
    assert sixth.window(offsets=["-18h", 0])["hour"].tolist() == [[0, 18], [18, 36]]
    assert dataset.isel(time=slice(0, 9, 4)).window(2)["hour"].tolist() == [[0, 4], [4, 8]]


def test_offsets_in_time_suit_a_falling_clock_and_refuse_a_repeating_one(tmp_path):
    falling = hourly(tmp_path, [9, 8, 7, 5])

    assert falling.window(offsets=["0h", "2h"])["hour"].tolist() == [[7, 9], [5, 7]]
    with pytest.raises(hubzarr.HubzarrError, match="mixes rows and times"):
        falling.window(offsets=[1, "2h"])
    (tmp_path / "b").mkdir()
    with pytest.raises(hubzarr.HubzarrError, match="each time of 'time' once"):
        hourly(tmp_path / "b", [1, 2, 2, 3]).window(offsets=["1h"])


def test_a_clock_that_is_read_in_blocks_gives_the_same(tmp_path, monkeypatch):
    dataset = hourly(tmp_path, [*range(30), *range(33, 50), 49, *range(60, 90, 2)])

    def results():
        lead = dataset.take(47).window(offsets=["0h", "5h"])
        found = dataset.window(3), dataset.sel(hour=[3, 34, 62]), lead
        return [each["hour"].tolist() for each in found]

    expected = results()
    monkeypatch.setattr(coordinates, "BLOCK_ROWS", 7)
    monkeypatch.setattr(stretches, "_MOST_STEPS", 32)
    assert results() == expected


@pytest.mark.parametrize("start", ["2020-01-01", "2020-01-03"])
@pytest.mark.parametrize("as_scalar", [False, True])
def test_no_window_leaves_its_place(tmp_path, start, as_scalar):
    here, there = weather(), weather(start, seed=1).assign_coords(lat=np.arange(4.0))
    parts = [here, there, weather("2020-01-05").assign_coords(lat=there.lat)]
    parts = [part.isel(lat=0) if as_scalar else part for part in parts]
    sources = [write_xarray(tmp_path / f"{k}.zarr", part) for k, part in enumerate(parts)]
    dataset = hubzarr.load(pack(tmp_path, *sources, join="position"))

    for windows in (dataset.window(2), dataset.window(offsets=["0h", "6h"])):
        assert len(windows) == 21 + (start == "2020-01-03")
        assert np.array_equal(windows["lat"][:, 0], windows["lat"][:, 1])
        assert (np.diff(windows["time"]) == np.timedelta64(6, "h")).all()
    assert dataset.window(offsets=["-6h"], edge="pad")["t2m_is_pad"][[0, 1, 8]].sum() == 2
    assert dataset.statistics("t2m", per=0)["t2m"].count.sum() == dataset["t2m"].size


def test_padded_patches_cover_the_frame_and_say_where_they_are(tmp_path):
    field = RNG.integers(0, 99, (2, 5, 7)).astype("f4")
    source = xr.Dataset({"v": (("time", "y", "x"), field)}, {"y": np.arange(5.0) * 10})
    packing = {"dtype": "i2", "_FillValue": -1}
    dataset = rows_of(tmp_path, write_xarray(tmp_path / "a.zarr", source, v=packing))
    patches = dataset.isel(x=slice(0, 6)).patches({"y": 3, "x": 4}, edge="pad", coords=True)
    whole = np.pad(field[1, :, :6], [(0, 1), (0, 2)], constant_values=np.nan)

    assert len(patches) == 8
    for patch in patches.skip(4):
        y, x = patch["origin/y"], patch["origin/x"]
        np.testing.assert_array_equal(patch["v"], whole[y : y + 3, x : x + 4])
        np.testing.assert_array_equal(patch["y"], [0, 10, 20, 30, 40, np.nan][y : y + 3])


def test_crops_hold_foreground_and_move_each_epoch(tmp_path):
    pixels, labels = RNG.integers(0, 99, (2, 90, 70)), np.zeros((90, 70), "u1")
    labels[[1, 50, 89], [68, 30, 0]] = 7
    sources = [
        write_ome(tmp_path / "a.ome.zarr", pixels, labels),
        write_ome(tmp_path / "b.ome.zarr", pixels, labels * 0),
        write_ome(tmp_path / "c.ome.zarr", pixels[:, :5], labels[:5]),
    ]
    images, size = rows_of(tmp_path, *sources), {"y": 8, "x": 8}
    with counted_warnings() as said:
        crops = images.crops(size, 30, seed=0, foreground="labels/cells")
    first = crops["origin/y"]
    crops.set_epoch(1)

    assert ["zero" in str(said[0].message), "smaller" in str(said[1].message)] == [True, True]
    assert len(crops) == 30
    assert crops["origin/y"].tolist() != first.tolist()
    for crop in crops.shuffle(0):
        box = np.s_[
            ..., crop["origin/y"] : crop["origin/y"] + 8, crop["origin/x"] : crop["origin/x"] + 8
        ]
        assert crop["labels/cells"].any()
        assert np.array_equal(crop["image"], pixels[box])
        assert np.array_equal(crop["labels/cells"], labels[box])
    assert len(images.patches(size, edge="pad")) == 2 * 12 * 9 + 9
    with pytest.raises(hubzarr.HubzarrError, match="drawn anew"):
        crops.filter(np.any, "image")
    with pytest.raises(hubzarr.HubzarrError, match="drawn anew"):
        crops.map(lambda crop: {"sum": crop["image"].sum()}).sample(1, seed=0, weights="sum")


def test_a_row_has_other_crops_each_time_that_it_comes(sorted_rows):
    rows = hubzarr.load(sorted_rows).take(3)
    frames = rows["x"]

    for repeated in (rows.sample(30, seed=0), rows.select([2, 0, 1] * 10)):
        crops = repeated.crops({"dim_1": 4}, 2, seed=0)
        crops.set_epoch(1)
        repeated.set_epoch(1)
        assert sorted(crops["id"]) == sorted([*repeated["id"]] * 2)
        assert len({*crops["origin/dim_1"]}) > 40
        for crop in crops:
            assert np.array_equal(crop["x"], frames[crop["id"], crop["origin/dim_1"] :][:4])


def test_a_camera_is_cropped_and_the_actions_stay_whole(tmp_path):
    arrays = {"img": RNG.integers(0, 9, (5, 8, 8)), "action": RNG.random((5, 3))}
    steps = rows_of(tmp_path, write_store(tmp_path / "a.zarr", arrays))
    size = {"dim_1": 6, "dim_2": 6}
    crops = steps.crops(size, 1, seed=0)

    assert np.array_equal(crops["action"], arrays["action"])
    assert crops["img"].shape == (5, 6, 6)
    with pytest.raises(hubzarr.HubzarrError, match="was not cut"):
        steps.select_columns("action").isel(dim_1=[2, 1]).crops(
            {"dim_1": 1}, 1, seed=0, foreground="img"
        )


def test_weights_follow_rows_that_repeat(sorted_rows):
    rows = hubzarr.load(sorted_rows, columns="id").select([0, 1, 2, 3, 1])

    assert set(rows.sample(9, seed=0, weights=[0, 0, 1, 0, 0])["id"]) == {2}


def test_a_balanced_epoch_is_mixed_and_fetches_at_most_twice_a_plain_one(sorted_rows, hub):
    hub.put("org/rows", sorted_rows)
    dataset = hubzarr.load("org/rows", streaming=True, columns=["x", "label"], max_memory="1MB")
    drawn = dataset.sample(4000, seed=0, balance="label")
    hub.requests.clear()
    batches = [Counter(batch["label"].tolist()) for batch in drawn.iter(200)]

    assert fetched(hub) < 2 * 4000 * 256
    assert all(len(batch) == 3 for batch in batches)
    assert all(1200 < count < 1470 for count in sum(batches, Counter()).values())


def test_draws_follow_their_weights_and_the_epoch(sorted_rows):
    dataset = hubzarr.load(sorted_rows, columns="id").shuffle(1)
    weights = np.select([dataset["id"] == 5, dataset["id"] >= 3000], [1000, 1])
    drawn = dataset.sample(2000, seed=0, weights=weights).shuffle(2)
    first = drawn["id"]
    drawn.set_epoch(1)

    assert 900 < (first == 5).sum() < 1100
    assert set(first) <= {5, *range(3000, 4000)}
    assert set(first) != set(drawn["id"])
    with pytest.raises(hubzarr.HubzarrError, match="none negative"):
        dataset.sample(1, seed=0, weights=-weights)


def test_a_split_depends_on_the_seed_and_the_rows_alone(sorted_rows):
    plain = hubzarr.load(sorted_rows)
    other = hubzarr.load(sorted_rows, columns="id", max_memory="200kB").shuffle(3)

    for options, first in [({}, [2, 9, 3992]), ({"by": "donor"}, [2000, 2001, 3999])]:
        parts, others = (ds.train_test_split(0.2, seed=0, **options) for ds in (plain, other))
        assert len(parts["test"]) == 800
        assert sorted(others["test"]["id"]) == parts["test"]["id"].tolist()
        assert sorted([*parts["train"]["id"], *parts["test"]["id"]]) == [*range(4000)]
        assert parts["test"]["id"][[0, 1, -1]].tolist() == first  # in every release
    assert not set(parts["train"]["donor"]) & set(parts["test"]["donor"])


def test_no_window_has_rows_of_both_parts(sorted_rows):
    windows = hubzarr.load(sorted_rows, columns="id").window(5)
    with pytest.warns(hubzarr.HubzarrWarning, match="rows of both parts"):
        parts = windows.train_test_split(2, seed=0, by="donor")

    assert not set(parts["train"]["id"].flat) & set(parts["test"]["id"].flat)


def test_a_filter_reads_only_its_input_and_ranks_get_equal_batches(sorted_rows, hub):
    pytest.importorskip("torch")
    hub.put("org/rows", sorted_rows)
    dataset = hubzarr.load("org/rows", streaming=True)
    rare = dataset.filter(lambda label: label > 0, input_columns="label", batched=True)
    assert fetched(hub) < 4000 * 8 + 10_000

    for chosen in (rare, rare.sample(200, seed=0), rare.select(range(199, -1, -1))):
        shares = []
        for rank in range(2):
            with mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE="2"):
                shares.append([batch["id"].tolist() for batch in chosen.to_torch(16)])
        assert len(shares[0]) == len(shares[1]) == 7
        assert sorted(np.concatenate(shares[0] + shares[1])) == sorted(chosen["id"])


@pytest.mark.parametrize("stride", [1, 3, 5])
def test_overlapping_patches_are_cut_from_strips(tmp_path, stride):
    field = RNG.integers(1, 99, (2, 6, 11, 2))
    dataset = rows_of(tmp_path, write_store(tmp_path / "a.zarr", {"v": field}))
    patches = dataset.patches({"dim_1": 2, "dim_2": 4}, stride=stride, edge="pad", coords=True)
    whole, each = np.pad(field, [(0, 0), (0, 2), (0, 4), (0, 0)]), len(patches) // 2

    for number, patch in enumerate(patches):
        y, x = patch["origin/dim_1"], patch["origin/dim_2"]
        assert np.array_equal(patch["v"], whole[number // each, y : y + 2, x : x + 4])


def test_patches_in_too_many_blocks_are_shuffled_and_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr(mixing, "_MOST_LISTED_BLOCKS", 40)
    source = write_store(tmp_path / "a.zarr", {"v": np.arange(3000).reshape(10, 300)}, chunk_rows=1)
    patches = rows_of(tmp_path, source).patches({"dim_1": 100}, stride=1)
    shuffled = patches.shuffle(0, buffer_size=64)
    firsts = shuffled["v"][:, 0].tolist()
    next(shuffled.iter(777))
    shuffled.load_state_dict(shuffled.state_dict())

    assert shuffled._query.arrangement.mixing.grain
    assert sorted(firsts) == patches["v"][:, 0].tolist()
    assert len({first // 300 for first in firsts[:32]}) > 5
    assert [row["v"][0] for row in shuffled] == firsts[777:] == [*shuffled[777:]["v"][:, 0]]


def test_long_windows_fetch_little_more_than_their_rows_or_say_so(tmp_path, hub):
    arrays = {"x": RNG.integers(0, 256, (200, 4096), "u1"), "id": np.arange(200)}
    hub.put("org/long", pack(tmp_path, write_store(tmp_path / "a.zarr", arrays, chunk_rows=1)))
    options = {"streaming": True, "max_memory": "400kB"}
    rows = hubzarr.load("org/long", **options)
    hub.requests.clear()

    with pytest.warns(hubzarr.HubzarrWarning, match="about .* times.*cache=True"):
        rows.window(9).shuffle(0)
    hubzarr.load("org/long", cache=tmp_path / "cache", **options).window(9).shuffle(0)
    with pytest.warns(hubzarr.HubzarrWarning, match="mixes little"):
        anchors = [row["id"][0] for row in rows.window(offsets=range(9)).shuffle(0)]
    assert anchors != sorted(anchors) == [*range(192)]
    assert fetched(hub) < 1.5 * 200 * 4096
