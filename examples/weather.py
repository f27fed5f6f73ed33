"""Join daily stores along time, cut forecast samples from them, and analyse them with xarray.

Needs xarray. ``LocalHub`` stands in for the Hub: leave it out to publish for real.
"""

import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import hubzarr
from hubzarr.testing import LocalHub


def write_day(folder: Path, day: int) -> Path:
    time = xr.date_range(f"2024-01-{day:02}", periods=24, freq="h")
    t2m = np.random.default_rng(day).normal(275 + day, 2, (24, 32, 64)).astype("float32")
    coords = {"time": time, "lat": np.linspace(60, 29, 32), "lon": np.arange(64.0)}
    path = folder / f"2024-01-{day:02}.zarr"
    xr.Dataset({"t2m": (("time", "lat", "lon"), t2m)}, coords).to_zarr(path, zarr_format=2)
    return path


with tempfile.TemporaryDirectory() as scratch, LocalHub():
    days = [write_day(Path(scratch), day) for day in (1, 2, 4, 5)]  # the 3rd is missing
    hubzarr.upload(days, "me/weather")

    hours = hubzarr.load("me/weather", streaming=True)
    print(hours)

    # Windows run from one day into the next, but never across the missing one.
    samples = (
        hours.sel(time=slice("2024-01-01", "2024-01-04"))
        .window(6, stride=3)
        .patches({"lat": 16, "lon": 16})
        .shuffle(seed=0)
    )
    batch = next(samples.iter(batch_size=8))
    past, future = batch["t2m"][:, :4], batch["t2m"][:, 4:]
    print(f"{len(samples)} samples; a batch predicts {future.shape} from {past.shape}")

    daily = hubzarr.open_xarray("me/weather").t2m.mean(["lat", "lon"]).resample(time="D").mean()
    print("Warmest day:", daily.idxmax().dt.strftime("%Y-%m-%d").item())
