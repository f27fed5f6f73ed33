"""Stores as each field's own library writes them, and a shortcut to their rows."""

import numpy as np
import pandas as pd
import xarray as xr
import zarr

import hubzarr


def pack(tmp_path, *sources, **options):
    hubzarr.pack(list(sources), tmp_path / "packed", preview=False, **options)
    return tmp_path / "packed"


def rows_of(tmp_path, *sources, **options):
    return hubzarr.load(pack(tmp_path, *sources), **options)


def fetched(hub):
    """The bytes of data that the hub has sent."""
    return sum(r.bytes_out for r in hub.requests if r.method == "GET" and "/c/" in r.path) + sum(
        r.bytes_out for r in hub.requests if r.kind == "cdn" and "/c/" not in r.path
    )


def weather(start="2020-01-01", steps=8, freq="6h", seed=0):
    t2m = np.random.default_rng(seed).normal(280, 10, (steps, 4, 6)).astype("f4")
    coords = {"lat": np.linspace(60, 30, 4), "lon": np.arange(6.0)}
    time = pd.date_range(start, periods=steps, freq=freq, unit="ns")
    return xr.Dataset({"t2m": (("time", "lat", "lon"), t2m)}, {"time": time, **coords})


def write_xarray(path, dataset, zarr_format=2, **encoding):
    dataset.to_zarr(path, zarr_format=zarr_format, encoding=encoding, consolidated=False)
    return path


def open_source(path, **options):
    return xr.open_zarr(path, chunks=None, consolidated=False, **options).load()


def write_image(group, pixels, levels=2, axes="cyx"):
    """An OME-Zarr 0.4 pyramid, each level half as large in y and x."""
    for level in range(levels):
        data = pixels[..., :: 2**level, :: 2**level]
        group.create_array(str(level), data=data, chunks=(*[1] * (data.ndim - 2), 16, 16))
    datasets = [{"path": str(level)} for level in range(levels)]
    names = [{"name": axis} for axis in axes]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": names, "datasets": datasets}]


def write_ome(path, pixels, labels=None):
    root = zarr.open_group(path, mode="w", zarr_format=2)
    write_image(root, pixels)
    if labels is not None:
        holder = root.create_group("labels", attributes={"labels": ["cells"]})
        write_image(holder.create_group("cells"), labels, axes="yx")
    return path
