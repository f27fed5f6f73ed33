"""Transforms, composed at random, against a model made of plain lists and NumPy."""

import json
import pickle

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import hubzarr
from support.producers import pack, write_xarray

pytestmark = pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning")

HOURS = np.r_[0:23, 23:30, 35:36, 40:59]  # with a gap inside the second store, and one after it
TIMES = (np.datetime64("2020-01-01T00") + HOURS).astype("M8[ns]")
FIELD = np.arange(len(HOURS) * 5 * 6).reshape(-1, 5, 6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transforms")
    data = xr.Dataset({"v": (("time", "y", "x"), FIELD)}, {"time": TIMES})
    parts = [(slice(0, 23), (4, 3, 4)), (slice(23, 31), (1, 5, 6)), (slice(31, None), (7, 2, 6))]
    sources = [
        write_xarray(folder / f"{k}.zarr", data.isel(time=rows), v={"chunks": chunks})
        for k, (rows, chunks) in enumerate(parts)
    ]
    return pack(folder, *sources)


class Model:
    """A dataset beside what it should hold: each item's rows, and its part of the field."""

    def __init__(self, dataset, draw):
        self.dataset, self.draw = dataset, draw
        self.items = [(row, np.s_[:, :]) for row in range(len(HOURS))]
        self.shuffled = self.tiled = self.windowed = self.scattered = False

    def number(self, low, high):
        return self.draw(st.integers(low, high))

    def values(self):
        return [FIELD[rows][(..., *region)].tolist() for rows, region in self.items]

    def adopt_order(self):
        """The order of a shuffle is not specified; which items it holds is."""
        found, expected = self.dataset["v"].tolist(), self.values()
        assert sorted(found) == sorted(expected)
        self.items = [self.items[expected.index(values)] for values in found]

    def sel(self):
        low, high = sorted((self.number(-1, 60), self.number(-1, 60)))
        ends = np.datetime64("2020-01-01T00") + np.array([low, high])
        self.dataset = self.dataset.sel(time=slice(*ends))
        inside = (low <= HOURS) & (high >= HOURS)
        self.items = [item for item in self.items if inside[item[0]].all()]

    def take(self):
        count = self.number(0, len(self.items) + 1)
        self.dataset, self.items = self.dataset.take(count), self.items[:count]
        self.scattered |= self.shuffled

    def skip(self):
        count = self.number(0, len(self.items) // 2 + 1)
        self.dataset, self.items = self.dataset.skip(count), self.items[count:]
        self.scattered |= self.shuffled

    def shard(self):
        count = self.number(1, 5)
        shards = [self.dataset.shard(count, index) for index in range(count)]
        found, expected = [shard["v"].tolist() for shard in shards], self.values()
        joined = [values for part in found for values in part]
        assert sorted(joined) == sorted(expected) if self.shuffled else joined == expected
        index = self.number(0, count - 1)
        self.dataset = shards[index]
        self.items = [self.items[expected.index(values)] for values in found[index]]
        self.scattered |= self.shuffled

    def shuffle(self):
        self.dataset = self.dataset.shuffle(self.number(0, 9), self.number(0, 20) or None)
        self.shuffled = True

    def window(self):
        if self.windowed or self.tiled or self.scattered:
            return
        size, stride = self.number(1, 5), self.number(1, 6)
        pad = self.number(0, size - 1), self.number(0, size - 1)
        self.dataset = self.dataset.window(size, stride=stride, pad=pad, max_gap="1h")
        rows = np.sort(np.array([row for row, _ in self.items], int))
        stretches = np.split(rows, 1 + np.flatnonzero(np.diff(HOURS[rows]) > 1))
        self.items = [
            (padded[start : start + size], np.s_[:, :])
            for padded in (np.pad(stretch, pad, "edge") for stretch in stretches if len(stretch))
            for start in range(0, len(padded) - size + 1, stride)
        ]
        self.windowed = True

    def patches(self):
        if self.tiled:
            return
        height, width, stride = self.number(2, 5), self.number(3, 6), self.number(2, 4)
        self.dataset = self.dataset.patches({"y": height, "x": width}, stride=stride)
        self.items = [
            (rows, np.s_[y : y + height, x : x + width])
            for rows, _ in self.items
            for y in range(0, 5 - height + 1, stride)
            for x in range(0, 6 - width + 1, stride)
        ]
        self.tiled = True


STEPS = ["sel", "window", "patches", "shuffle", "shard", "take", "skip"]


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(data=st.data(), steps=st.lists(st.sampled_from(STEPS), min_size=2, max_size=5))
def test_transforms_compose(folder, data, steps):
    dataset = hubzarr.load(folder, max_memory=data.draw(st.sampled_from(["16kB", "256MB"])))
    dataset.set_epoch(data.draw(st.integers(0, 1)))
    model = Model(dataset, data.draw)
    for step in steps:
        getattr(model, step)()
        if model.shuffled and step not in ("take", "skip"):
            model.adopt_order()
    dataset, expected, size = model.dataset, model.values(), model.number(1, 30)

    assert len(dataset) == len(expected)
    assert [row["v"].tolist() for row in dataset] == expected
    assert dataset[::-2]["v"].tolist() == expected[::-2]
    assert dataset["time"].tolist() == [TIMES[rows].astype(int).tolist() for rows, _ in model.items]
    assert dataset[:]["v"].shape == (len(expected), *dataset.schema["v"].shape)

    first = next(dataset.iter(size), {"v": np.empty(0)})["v"].tolist()
    resumed = pickle.loads(pickle.dumps(dataset))
    resumed.load_state_dict(json.loads(json.dumps(dataset.state_dict())))
    assert first + [v for batch in resumed.iter(size) for v in batch["v"].tolist()] == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.window(0), "at least 1"),
        (lambda ds: ds.window(2, pad=(2, 0)), "less than the size"),
        (lambda ds: ds.window(2).window(2), "Call it once"),
        (lambda ds: ds.shuffle(0).take(9).window(2), "consecutive rows"),
        (lambda ds: ds.window(2, max_gap=3), "not a duration"),
        (lambda ds: ds.patches({"z": 2}), "no column has the dimension 'z'"),
        (lambda ds: ds.patches({"y": 9}), "Choose a smaller one"),
        (lambda ds: ds.patches({"y": 2}, level=1), "only level 0"),
        (lambda ds: ds.shard(2, 2), "less than num_shards"),
        (lambda ds: ds.sel(y=1), "no coordinate 'y'"),
        (lambda ds: ds.load_state_dict({}), "not a state"),
        (lambda ds: ds.shuffle(0).load_state_dict(ds.shuffle(1).state_dict()), "another order"),
    ],
)
def test_a_wrong_call_says_what_to_change(folder, call, message):
    with pytest.raises(hubzarr.HubzarrError, match=f"(?i){message}"):
        call(hubzarr.load(folder))
