"""Forecast a region a day ahead from two levels, normalised with the training months' figures.

Needs xarray. ``LocalHub`` stands in for the Hub: leave it out to publish for real.
"""

import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import hubzarr
from hubzarr.testing import LocalHub


def write_month(folder: Path, month: int) -> Path:
    """Twenty days of a wave that drifts east, every three hours."""
    time = xr.date_range(f"2024-{month:02}-01", periods=160, freq="3h")
    coords = {"time": time, "level": [250, 500, 700, 850]}
    grid = xr.Dataset(coords=coords | {"lat": np.arange(80, 0, -5), "lon": np.arange(0, 360, 15)})
    days = (grid.time - np.datetime64("2024-01-01")) / np.timedelta64(1, "D")
    wave = np.sin(np.radians(3 * grid.lon - 50 * days)) * np.cos(np.radians(grid.lat))
    grid["t"] = (200 + grid.level / 10 + 5 * wave).transpose("time", "level", "lat", "lon")
    path = folder / f"2024-{month:02}.zarr"
    grid.to_zarr(path, zarr_format=2, encoding={"t": {"chunks": (8, 1, 16, 24)}})
    return path


with tempfile.TemporaryDirectory() as scratch, LocalHub():
    hubzarr.upload([write_month(Path(scratch), month) for month in (1, 2, 3)], "me/weather")

    weather = hubzarr.load("me/weather", streaming=True, dtype="float32")
    # Only the chunks of these two levels are fetched.
    region = weather.sel(level=[500, 850], lat=slice(60, 30), lon=slice(0, 90))
    periods = region.sel(time=slice(None, "2024-02")), region.sel(time="2024-03")
    stats = periods[0].statistics("t", per="level")
    print("Levels", region.static["level"], "have the means", stats["t"].mean.round(1))

    # Two inputs and a target. An anchor that lacks one, at the end of a month, is left out.
    lead_times = {"t": ["-6h", "0h", "24h"]}
    train, test = (period.normalize(stats).window(offsets=lead_times) for period in periods)
    print(train)

    train, weights = train.shuffle(seed=0), np.zeros(2)
    for epoch in range(3):
        train.set_epoch(epoch)
        for batch in train.iter(batch_size=16):
            inputs = np.moveaxis(batch["t"][:, :2], 1, -1).reshape(-1, 2)
            error = batch["t"][:, 2].ravel() - inputs @ weights
            weights += 0.1 * np.linalg.lstsq(inputs, error)[0]

    t = test.to_xarray().t
    forecast = weights[0] * t.isel(offset=0) + weights[1] * t.isel(offset=1)
    errors = [float((guess - t.isel(offset=2)).std()) for guess in (forecast, t.isel(offset=1))]
    verdict = "beats" if errors[0] < errors[1] else "loses to"
    print(f"The forecast {verdict} persistence: an error of {errors[0]:.3f} to {errors[1]:.3f}")
