"""Random chains of transforms, against the same steps in xarray and NumPy."""

import json
import os
import pickle
import random
from dataclasses import dataclass, replace

import numpy as np
import pytest
import xarray as xr

import hubzarr
from support.producers import pack, write_xarray

pytestmark = pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning")

HOURS = np.r_[0:26, 30:31, 34:48]  # with a gap inside the second store, and one after it
START, HOUR = np.datetime64("2020-01-01T00", "ns"), np.timedelta64(1, "h")
SOURCE = xr.Dataset(
    {
        "v": (("time", "level", "y", "x"), np.arange(len(HOURS) * 90.0).reshape(-1, 3, 5, 6)),
        "row": ("time", np.arange(len(HOURS))),
    },
    {"time": START + HOURS * HOUR, "level": [850, 500, 700], "y": [9, 7, 5, 3, 1], "x": range(6)},
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chains")
    parts = [(np.s_[:20], (4, 1, 3, 4)), (np.s_[20:27], (1, 3, 5, 6)), (np.s_[27:], (7, 2, 2, 6))]
    sources = [
        write_xarray(folder / f"{k}.zarr", SOURCE.isel(time=rows), v={"chunks": chunks})
        for k, (rows, chunks) in enumerate(parts)
    ]
    return pack(folder, *sources)


@dataclass(frozen=True)
class Item:
    """What one row, window or patch should hold."""

    v: xr.Variable
    rows: np.ndarray

    @property
    def key(self):
        return self.v.values.tobytes(), self.rows.tobytes()


class Chain:
    """A dataset beside what it should hold. Each method applies one transform to both."""

    def __init__(self, dataset, rng):
        self.dataset, self.rng, self.static = dataset, rng, SOURCE.drop_dims("time")
        self.items = [Item(SOURCE.v.variable[k], np.array(k)) for k in range(len(HOURS))]
        self.is_series, self.is_mixed, self.windowed, self.tiled = True, False, False, ()

    def each(self, change):
        self.items = [replace(item, v=change(item.v)) for item in self.items]

    def held(self, dataset):
        batch = dataset[:]
        return [(v.tobytes(), r.tobytes()) for v, r in zip(batch["v"], batch["row"], strict=True)]

    def adopt(self, every=True):
        """Which items come is specified, but not in what order."""
        found, known = self.held(self.dataset), {item.key: item for item in self.items}
        assert not every or sorted(found) == sorted(item.key for item in self.items)
        self.items = [known[key] for key in found]

    def reorder(self):
        if self.is_mixed:
            self.adopt()

    def some_dim(self, but=()):
        dims = [dim for dim in self.dataset.schema["v"].dims if dim not in ("time", *but)]
        return self.rng.choice(dims) if dims else None

    def cut(self, dim, positions):
        self.each(lambda v: v.isel({dim: positions}))
        if dim not in self.tiled:
            self.static = self.static.isel({dim: positions})

    def length(self, dim):
        column = self.dataset.schema["v"]
        return column.shape[column.dims.index(dim)]

    def isel(self):
        if dim := self.some_dim():
            at = [self.rng.randrange(-self.length(dim), self.length(dim)) for _ in range(3)]
            key = self.rng.choice(
                [at[0], at, slice(at[0], None), slice(None, None, 2), np.s_[::-1]]
            )
            self.dataset = self.dataset.isel({dim: key})
            self.cut(dim, key)

    def sel(self):
        if (dim := self.some_dim(self.tiled)) and (index := self.static.indexes[dim]).is_unique:
            labels = self.rng.sample(index.tolist(), self.rng.randint(1, len(index)))
            keys = [labels, labels[0], index.isin(labels)]
            if index.is_monotonic_increasing or index.is_monotonic_decreasing:
                keys.append(slice(labels[0], index[-1]))
            key = self.rng.choice(keys)
            self.dataset = self.dataset.sel({dim: key})
            self.cut(dim, xr.DataArray(np.arange(len(index)), {dim: index}).sel({dim: key}).values)

    def sel_time(self):
        low, high = self.rng.randint(-1, 15), self.rng.randint(20, 50)
        self.dataset = self.dataset.sel(time=slice(START + low * HOUR, START + high * HOUR))
        inside = (low <= HOURS) & (high >= HOURS)
        self.items = [item for item in self.items if inside[item.rows].all()]
        self.reorder()

    def select(self):
        if self.items:
            at = self.rng.choices(range(len(self.items)), k=self.rng.randint(1, 25))
            self.dataset, self.items = self.dataset.select(at), [self.items[k] for k in at]
            self.is_series = self.is_mixed = False

    def skip(self):
        count = self.rng.randint(0, len(self.items) // 2)
        self.dataset, self.items = self.dataset.skip(count), self.items[count:]
        self.is_series &= not self.is_mixed

    def filter(self):
        def test(rows):
            return np.sum(rows) % 11 != 3

        self.dataset = self.dataset.filter(test, "row")
        self.items = [item for item in self.items if test(item.rows)]

    def shuffle(self):
        self.dataset = self.dataset.shuffle(self.rng.randrange(9), self.rng.choice([None, 5]))
        self.is_mixed = True
        self.adopt()

    def shard(self):
        shards = [self.dataset.shard(2, index) for index in range(2)]
        found = sorted(key for shard in shards for key in self.held(shard))
        assert found == sorted(item.key for item in self.items)
        self.dataset, self.is_series = self.rng.choice(shards), self.is_series and not self.is_mixed
        self.adopt(every=False)

    def sample(self):
        if self.items:
            self.dataset = self.dataset.sample(count := self.rng.randint(1, 30), seed=0)
            self.is_series, self.is_mixed = False, True
            self.adopt(every=False)
            assert len(self.items) == count

    def split(self):
        if len({item.key for item in self.items}) > 3:
            parts = self.dataset.train_test_split(0.25, seed=1)
            found = sorted(key for part in parts.values() for key in self.held(part))
            assert found == sorted(item.key for item in self.items)
            self.dataset, self.is_series = parts["train"], False
            self.adopt(every=False)

    def map(self):
        self.dataset = self.dataset.map(lambda row: {"v": -row["v"]}, self.rng.random() < 0.5)
        self.each(lambda v: -v)

    def normalize(self):
        if self.items and not self.tiled:
            stats = self.dataset.statistics("v", per=(dim := self.some_dim()))
            everything = xr.Variable.concat([item.v for item in self.items], "item")
            others = [own for own in everything.dims if own != dim]
            np.testing.assert_allclose(
                stats["v"].mean, everything.astype("f8").mean(others), atol=1e-9
            )
            np.testing.assert_allclose(
                stats["v"].std, everything.astype("f8").std(others), atol=1e-9
            )
            mean, std = (
                xr.Variable([dim] if dim else [], x) for x in (stats["v"].mean, stats["v"].std)
            )
            self.dataset, std = self.dataset.normalize(stats), std.where(std > 0, 1).astype("f4")
            self.each(lambda v: (v - mean).astype("f4") / std)

    def window(self):
        rows = {int(item.rows): item for item in self.items if not item.rows.ndim}
        if self.windowed or self.tiled or not self.is_series or len(rows) < 12:
            return
        offsets = [0, *self.rng.sample([-4, -2, -1, 1, 3, 5], self.rng.randint(1, 2))]
        self.rng.shuffle(offsets)
        in_time, edge = self.rng.random() < 0.5, self.rng.choice(["drop", "pad"])
        given = [f"{offset}h" for offset in offsets] if in_time else offsets
        self.dataset = self.dataset.window(offsets=given, edge=edge)
        ids, by_hour, self.items = np.sort([*rows]), {HOURS[row]: row for row in rows}, []
        for stretch in np.split(ids, 1 + np.flatnonzero(np.diff(HOURS[ids]) > 1)):
            for anchor in stretch:
                found = [by_hour.get(HOURS[anchor] + offset) for offset in offsets]
                found = [row if in_time or row in stretch else None for row in found]
                if edge == "pad" or None not in found:
                    nearest = np.clip(anchor + np.array(offsets), stretch[0], stretch[-1])
                    at = [b if a is None else a for a, b in zip(found, nearest, strict=True)]
                    v = xr.Variable.concat([rows[row].v for row in at], "time")
                    self.items.append(Item(v, np.array(at)))
        self.windowed = True
        self.reorder()

    def patches(self):
        if self.tiled or not (dim := self.some_dim()):
            return
        size, stride = self.rng.randint(1, length := self.length(dim)), self.rng.randint(2, 3)
        self.dataset = self.dataset.patches({dim: size}, stride=stride, coords=True)
        self.items = [
            replace(item, v=item.v.isel({dim: slice(start, start + size)}))
            for item in self.items
            for start in range(0, length - size + 1, stride)
        ]
        self.tiled = (dim,)
        self.reorder()

    def crops(self):
        if self.tiled or self.is_mixed or not (dim := self.some_dim()):
            return
        size = self.rng.randint(1, self.length(dim))
        self.dataset = self.dataset.crops({dim: size}, 1, seed=3)
        self.items = [
            replace(item, v=item.v.isel({dim: slice(start, start + size)}))
            for item, start in zip(self.items, self.dataset[f"origin/{dim}"], strict=True)
        ]
        self.tiled = (dim,)


STEPS = [
    *("isel", "sel", "sel_time", "select", "skip", "filter", "shuffle", "shard", "sample"),
    *("split", "map", "normalize", "window", "window", "patches", "crops"),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("HUBZARR_SEEDS", 40))))
def test_a_chain_equals_the_same_steps_in_xarray(folder, seed):
    rng = random.Random(seed)
    dataset = hubzarr.load(folder, max_memory=rng.choice(["48kB", "256MB"]))
    dataset.set_epoch(rng.randint(0, 1))
    chain = Chain(dataset, rng)
    for step in rng.choices(STEPS, k=rng.randint(2, 6)):
        print(step)
        getattr(chain, step)()
    dataset, expected = chain.dataset, [item.v.values.tolist() for item in chain.items]

    assert len(dataset) == len(expected)
    assert [row["v"].tolist() for row in dataset] == expected
    assert dataset[::-2]["v"].tolist() == expected[::-2]
    assert dataset["row"].tolist() == [item.rows.tolist() for item in chain.items]
    assert dataset.to_xarray()["v"].values.tolist() == expected
    assert dataset.to_arrow().read_all().num_rows == len(expected)
    for name, values in chain.static.coords.items():
        assert dataset.static[name].tolist() == values.values.tolist()
    for item in chain.items[:1]:
        assert dataset.schema["v"][:3] == (item.v.dtype, item.v.shape, item.v.dims)

    first = next(dataset.iter(size := rng.randint(1, 9)), {"v": np.empty(0)})["v"].tolist()
    resumed = pickle.loads(pickle.dumps(dataset))
    resumed.load_state_dict(json.loads(json.dumps(dataset.state_dict())))
    assert first + [v for batch in resumed.iter(size) for v in batch["v"].tolist()] == expected
