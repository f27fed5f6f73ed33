"""Random updates of random splits, checked against a dict and read back by xarray."""

import itertools
import os

import numpy as np
import pytest
import xarray as xr

import hubzarr
from support.publishing import folder_files
from support.series import HOUR, START, assert_holds, saved

pytestmark = pytest.mark.filterwarnings("ignore:The new rows from")

WIDTH = 4
PACKED = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 10.0, "_FillValue": -999}


class Archive:
    def __init__(self, folder, seed):
        self.folder, self.out, self.rng = folder, folder / "out", np.random.default_rng(seed)
        self.model, self.numbers = {}, itertools.count()  # hour -> variable -> values
        self.dims = self.pick([("time", "x"), ("x", "time")])
        self.descending = self.rng.random() < 0.2
        self.options = {"shard_size": self.pick([60, 200, 10**6]), "preview": False}

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def dataset(self, rows, names):
        nothing = np.full(WIDTH, np.nan)
        values = {n: np.array([row.get(n, nothing) for row in rows.values()]) for n in names}
        coords = {"time": START + np.array([*rows]) * HOUR, "x": np.arange(WIDTH)}
        data = xr.Dataset({name: (("time", "x"), each) for name, each in values.items()}, coords)
        return data.transpose(*self.dims)

    def source(self, hours, names):
        """Some rows as they are, and the others with values that are new or missing."""
        rows, changes = {}, self.pick([0, 0.1, 1])
        for hour in map(int, hours):
            row = rows[hour] = {}
            for name in names:
                row[name] = self.model.get(hour, {}).get(name)
                if row[name] is None or self.rng.random() < changes:
                    row[name] = self.rng.integers(200, size=WIDTH) / 2
                    row[name][self.rng.random(WIDTH) < self.pick([0, 0.5, 1])] = np.nan
        sizes = {"time": self.pick([1, 2, 2, 3, 50]), "x": self.pick([2, WIDTH, WIDTH])}
        encoding = {
            name: {"chunks": [sizes[dim] for dim in self.dims]} | self.pick([{}, {}, PACKED])
            for name in names
        }
        path = self.folder / f"{next(self.numbers)}" / self.pick(["a.zarr", "b.zarr"])
        return saved(self.dataset(rows, names), path, None, self.pick([2, 3]), **encoding), rows

    def begin(self):
        starts = self.pick([[24], [24], [0, 24, 72], [48, 96]])
        for start in starts[:: -1 if self.descending else 1]:
            hours = start + np.arange(12) * self.pick([1, 2])
            path, rows = self.source(hours[:: -1 if self.descending else 1], ["t"])
            hubzarr.pack(path, self.out, name=f"s{start}", **self.options)
            self.model |= rows

    def update(self):
        sources = []
        for _ in range(self.pick([1, 1, 2, 3])):
            start = self.pick([max(self.model) - 2, *self.rng.integers(-10, 120, 2)])
            hours = start + np.arange(self.pick([1, 4, 9, 40])) * self.pick([1, 2, 5])
            hours = self.pick(
                [hours, hours, hours[::-1], self.rng.permutation(hours), [*self.model]]
            )
            sources.append(self.source(hours, self.pick([["t"], ["t"], ["u"], ["t", "u"]])))
        before = {hour: dict(row) for hour, row in self.model.items()}
        known = {name for row in before.values() for name in row}
        sent = {}
        for _, rows in sources:
            for hour, row in rows.items():
                sent[hour] = sent.get(hour, {}) | row
                self.model[hour] = self.model.get(hour, {}) | row
        nothing = np.full(WIDTH, np.nan)
        same = sum(
            all(
                name in known and np.array_equal(values, before[hour].get(name, nothing), True)
                for name, values in sent[hour].items()
            )
            for hour in sent.keys() & before.keys()
        )
        paths = [path for path, _ in sources]
        plan = hubzarr.pack(paths, self.out, update=True, **self.options)
        added = len(self.model) - len(before)
        counts = plan.rows_added, plan.rows_replaced, plan.rows_skipped
        assert counts == (added, len(sent) - added - same, same)
        return paths, len(sent)

    def check(self):
        rows = dict(sorted(self.model.items(), reverse=self.descending))
        assert_holds(self.out, self.dataset(rows, {name for row in rows.values() for name in row}))


@pytest.mark.parametrize("seed", range(int(os.environ.get("HUBZARR_SEEDS", "4"))))
def test_a_split_agrees_with_its_sources_and_loses_nothing(tmp_path, seed):
    archive = Archive(tmp_path, seed)
    archive.begin()
    for _ in range(3):
        paths, rows = archive.update()
        archive.check()
    files = folder_files(archive.out)
    again = hubzarr.pack(paths, archive.out, update=True, **archive.options)
    assert (again.rows_skipped, again.commits) == (rows, 0)
    assert folder_files(archive.out) == files
