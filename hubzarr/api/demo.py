"""``demo``: from a folder of files to a training batch, against a stand-in for the Hub."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import zarr

from hubzarr._common.text import counted
from hubzarr.api.reading import load
from hubzarr.api.writing import index, upload
from hubzarr.arrays.dtypes import Array
from hubzarr.testing import LocalHub

_REPO = "org/era5"

_Variables = dict[str, tuple[Array, list[str], str]]  # values, dimensions and units, by name


def _weather(week: int) -> _Variables:
    hours = np.arange(168 * (week - 1), 168 * week)
    lat, lon = np.linspace(-90, 90, 46), np.linspace(0, 356, 90)
    sun = np.cos(np.radians(lon + 15 * hours[:, None, None]))
    kelvin = 250 + np.cos(np.radians(lat))[:, None] * (45 + 6 * sun)
    return {
        "time": (hours, ["time"], "hours since 2024-01-01"),
        "lat": (lat, ["lat"], "degrees_north"),
        "lon": (lon, ["lon"], "degrees_east"),
        "t2m": (kelvin.astype("f4"), ["time", "lat", "lon"], "K"),
    }


def _write_netcdf(path: Path, variables: _Variables) -> None:
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        for name, (values, dims, units) in variables.items():
            if dims == [name]:
                file.createDimension(name, len(values))
            variable = file.createVariable(name, values.dtype, dims)
            variable[:], variable.units = values, units


def _write_zarr(path: Path, variables: _Variables) -> None:
    group = zarr.open_group(path, mode="w", zarr_format=2)
    for name, (values, dims, units) in variables.items():
        chunks = (1, *values.shape[1:]) if values.ndim > 1 else values.shape
        array = group.create_array(name, data=values, chunks=chunks, fill_value=None)
        array.attrs.update({"_ARRAY_DIMENSIONS": dims, "units": units})


def demo() -> Iterator[str]:
    """Run the README's first steps, yielding what there is to tell."""
    yield "This demo talks to a stand-in for the Hub on this machine. Nothing leaves it."
    if find_spec("netCDF4") and find_spec("h5py"):
        suffix, write = ".nc", _write_netcdf
        yield "It makes up two weeks of hourly weather, a NetCDF file for each."
    else:
        suffix, write = ".zarr", _write_zarr
        yield "It makes up two weeks of hourly weather, a Zarr store for each."
        yield "With the extra hubzarr[netcdf] installed, it starts from NetCDF files instead."

    with tempfile.TemporaryDirectory() as folder, LocalHub() as hub:
        for week in (1, 2):
            write(Path(folder, f"week_{week}{suffix}"), _weather(week))

        yield f'\n$ hubzarr upload "era5/*{suffix}" {_REPO}'
        yield str(upload(Path(folder, f"*{suffix}"), _REPO))

        yield f"\n$ hubzarr index {_REPO}"
        report = index(_REPO)
        outcome = "Wrote the index" if report.changed else "The upload's index is up to date"
        yield f"{outcome}: {counted(report.stores, 'store')}, {counted(report.rows, 'row')}."

        hub.requests.clear()
        yield from _first_batch()
        kinds = Counter(request.kind for request in hub.requests)
        yield (
            f"\nReading took {counted(kinds.total(), 'request')}, "
            f"{kinds['resolve']} of them to /resolve/, which the Hub limits."
        )


def _first_batch() -> Iterator[str]:
    yield f'\n>>> ds = hubzarr.load("{_REPO}", streaming=True)'
    ds = load(_REPO, streaming=True)
    yield repr(ds)

    yield '\n>>> stats = ds.statistics("t2m")'
    stats = ds.statistics("t2m")
    yield f"t2m has a mean of {stats['t2m'].mean:.1f} K and a std of {stats['t2m'].std:.1f} K."

    yield '\n>>> samples = ds.normalize(stats).window(offsets=["-6h", "0h", "24h"]).shuffle(seed=0)'
    samples = ds.normalize(stats).window(offsets=["-6h", "0h", "24h"]).shuffle(seed=0)
    yield ">>> batch = next(samples.iter(batch_size=32))"
    batch = next(samples.iter(batch_size=32))
    t2m, times = batch["t2m"], batch["time"][0].astype("M8[m]")
    yield f"t2m: {t2m.dtype} {t2m.shape}, mean {t2m.mean():.2f}, std {t2m.std():.2f}"
    yield f"The first sample is at {', '.join(map(str, times))}."
