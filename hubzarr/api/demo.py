"""``demo``: the whole round trip, against a stand-in for the Hub on this machine."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zarr

from hubzarr._common.text import counted
from hubzarr.api.reading import load
from hubzarr.api.writing import index, upload
from hubzarr.testing import LocalHub

_REPO = "demo/weather"


def _write_store(path: Path) -> None:
    """Ten days of hourly temperatures, a file for each hour, as xarray would write them in v2."""
    hours, lat, lon = np.arange(240), np.linspace(-90, 90, 46), np.linspace(0, 356, 90)
    sun = np.cos(np.radians(lon + 15 * hours[:, None, None]))
    kelvin = 250 + np.cos(np.radians(lat))[:, None] * (45 + 6 * sun)
    group = zarr.open_group(path, mode="w", zarr_format=2)
    variables = {
        "t2m": (kelvin.astype("f4"), ["time", "lat", "lon"], "K"),
        "time": (hours, ["time"], "hours since 2024-01-01"),
        "lat": (lat, ["lat"], "degrees_north"),
        "lon": (lon, ["lon"], "degrees_east"),
    }
    for name, (values, dims, units) in variables.items():
        chunks = (1, *values.shape[1:]) if values.ndim > 1 else values.shape
        array = group.create_array(name, data=values, chunks=chunks, fill_value=None)
        array.attrs.update({"_ARRAY_DIMENSIONS": dims, "units": units})


def demo() -> Iterator[str]:
    """Run the demo, yielding what there is to tell."""
    with tempfile.TemporaryDirectory() as folder, LocalHub() as hub:
        yield "This demo talks to a stand-in for the Hub on this machine. Nothing leaves it."
        _write_store(store := Path(folder, "weather.zarr"))

        yield f"\n$ hubzarr upload weather.zarr {_REPO}"
        yield str(upload(store, _REPO))

        yield f"\n$ hubzarr index {_REPO}"
        report = index(_REPO)
        yield f"{counted(report.rows, 'row')}; " + (
            "index written." if report.changed else "the upload's index is up to date."
        )

        yield f'\n>>> ds = hubzarr.load("{_REPO}", streaming=True)'
        hub.requests.clear()
        dataset = load(_REPO, streaming=True)
        yield repr(dataset)
        means = {row["time"]: float(row["t2m"].mean()) for row in dataset}
        first = next(iter(means))
        yield f"\nFirst row: time {first.astype('M8[m]')}, mean t2m {means[first]:.1f} K"
        kinds = Counter(request.kind for request in hub.requests)
        yield (
            f"Streamed {counted(len(means), 'row')} in {counted(kinds.total(), 'request')}, "
            f"{kinds['resolve']} of them to /resolve/."
        )
