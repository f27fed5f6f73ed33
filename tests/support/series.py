"""Time series written by xarray, and a repo's series as xarray alone reads it."""

import json

import numpy as np
import xarray as xr

import hubzarr

START = np.datetime64("2024-01-01", "ns")
HOUR = np.timedelta64(1, "h")


def series(hours, version=0, names=("t2m",), width=3):
    """Each value tells its hour, its version and its variable."""
    hours = np.asarray(hours)
    values = hours[:, None] + np.arange(width) / 4 + 1000 * version
    variables = {name: (("time", "x"), values + len(name)) for name in names}
    return xr.Dataset(variables, {"time": START + hours * HOUR, "x": np.arange(width)})


def day(number, version=0, **options):
    return series(24 * (number - 1) + np.arange(0, 24, 6), version, **options)


def saved(dataset, path, rows=None, zarr_format=3, **encoding):
    for name, variable in dataset.data_vars.items():
        if rows and "time" in variable.dims:
            chunks = [rows if dim == "time" else size for dim, size in variable.sizes.items()]
            encoding[name] = {"chunks": chunks} | encoding.get(name, {})
    dataset.to_zarr(path, mode="w", zarr_format=zarr_format, encoding=encoding)
    return path


def listed_stores(folder, split="train"):
    """In the order of the index."""
    splits = json.loads((folder / "hubzarr.json").read_text())["splits"]["content"]
    return next(each["stores"] for each in splits if each["name"] == split)


def names(folder, split="train"):
    return [store["name"] for store in listed_stores(folder, split)]


def stock(folder, split="train"):
    paths = (folder / store["path"] for store in listed_stores(folder, split))
    parts = [xr.open_zarr(path, chunks=None).load() for path in paths]
    return xr.concat(parts, "time", data_vars="all") if len(parts) > 1 else parts[0]


def assert_loads(target, expected, **options):
    rows = hubzarr.load(target, streaming=True, **options)[:]
    assert rows.keys() == {"time", *expected.data_vars}
    for name, values in rows.items():
        np.testing.assert_array_equal(values, expected[name].transpose("time", ...).values)


def assert_holds(folder, expected):
    xr.testing.assert_equal(stock(folder), expected)
    assert_loads(folder, expected)
    hubzarr.index(folder, check=True)
