"""Judge the statistics that a repo keeps by NumPy."""

from collections import Counter

import numpy as np
import pandas as pd
import xarray as xr

from hubzarr.indexing.catalog import open_split
from hubzarr.read.kept_statistics import kept_statistics
from hubzarr.read.table import Table
from hubzarr.storage.targets import open_repo
from support.series import saved


def air(start=0, stop=40, seed=0, levels=(500, 850, 1000)):
    """Far from zero, with holes, and with six hours of which no chunk is written."""
    rng = np.random.default_rng([seed, start])
    values = rng.normal(1e5, 3, (stop - start, len(levels), 5, 7)) + np.array(levels)[:, None, None]
    values[rng.random(values.shape) < 0.1] = values[6:12] = np.nan
    time = pd.date_range("2020-01-01", periods=stop, freq="h", unit="ns")[start:]
    variables = {
        "z": (("time", "level", "lat", "lon"), values.astype("f4")),
        "wet": (("lat", "time"), rng.integers(-5, 90, (5, stop - start), "i2")),
    }
    return xr.Dataset(variables, {"time": time, "level": [*levels]})


def chunked(dataset, path):
    return saved(dataset, path, 3, z={"chunks": (3, 2, 4, 7)})


def kept(target, split=None):
    found = open_split(open_repo(target, None, None), None, split, None, None)
    return kept_statistics(Table.of(*found), along=True)


def ledger(folder):
    paths = (path for path in folder.glob(".hubzarr/statistics*/**/*") if path.is_file())
    return {path.name: path.read_bytes() for path in (folder / ".hubzarr/statistics.json", *paths)}


def assert_figures(found, values, axis=None):
    """``found`` are those of the whole array, or along one of its axes."""
    data, kind = np.ma.getdata(values), values.dtype.kind
    absent = np.ma.getmaskarray(values) | (data != data)
    if kind == "O":
        absent |= np.equal(data, None)
    over = tuple(at for at in range(data.ndim) if at != axis)
    np.testing.assert_array_equal(found.count, (~absent).sum(over))
    np.testing.assert_array_equal(found.missing, absent.sum(over))
    if kind in "OSUb" or found.counts is not None:
        assert found.counts == Counter(data[~absent].tolist())
    if kind == "M":
        assert (found.min, found.max) == (data[~absent].min(), data[~absent].max())
    elif kind in "biuf":
        numbers = np.ma.MaskedArray(np.where(absent, 0, data).astype("f8"), absent)
        for name in ("min", "max", "mean", "std"):
            expected = np.ma.filled(getattr(numbers, name)(over), np.nan)
            np.testing.assert_allclose(getattr(found, name), expected, 1e-10, 1e-12, err_msg=name)


def assert_as_read(found, dataset):
    """``found`` is what ``statistics`` gave for this dataset."""
    rows = dataset[:]
    for name, figures in found.items():
        column, values = dataset.schema[name], rows[name]
        if len(values):
            assert_figures(figures, values, figures.per and column.dims.index(figures.per) + 1)
        else:
            assert not np.any(figures.count)
        if column.dtype.kind in "iuf":
            assert (figures.counts is not None) == (column.dtype.kind != "f" and not column.shape)


def assert_summary(summary, values, **axes):
    assert_figures(summary.statistics(), values)
    assert summary.channels.keys() >= axes.keys()
    for dim, axis in axes.items():
        assert_figures(summary.statistics(dim), values, axis)
    if summary.histogram and np.ptp(numbers := np.ma.masked_invalid(values).compressed()):
        expected = np.histogram(numbers.astype("f8"), summary.histogram.edges)[0]
        assert summary.histogram.counts == tuple(expected)


def assert_kept(target, dataset, split=None):
    """Of an xarray Dataset whose rows are its times."""
    found = kept(target, split)
    assert found.keys() == {"time", *dataset.data_vars}
    for name, summary in found.items():
        dims = dataset[name].dims
        axes = {dim: dims.index(dim) for dim in ("level",) if dim in dims}
        assert_summary(summary, dataset[name].values, **axes)
