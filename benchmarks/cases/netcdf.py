"""Packing monthly NetCDF files."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import netCDF4
import numpy as np
import xarray as xr

import hubzarr
from benchmarks import jobs
from benchmarks.cases.pack import PURE
from benchmarks.jobs import Job, Run
from benchmarks.report import Table
from benchmarks.session import Session

_COLUMNS, _FIELD, _MONTHS = ("t2m", "u10"), (181, 360), 8
_MONTH_BYTES = 125 * 10**6  # of values as they are stored, before any compression


class _Kind(NamedTuple):
    name: str
    file_format: str
    dtype: str
    storage: dict[str, Any]


_DEFLATED = _Kind("deflated", "NETCDF4", "f4", {"zlib": True, "complevel": 1})
_KINDS = (
    _DEFLATED,
    _Kind("contiguous", "NETCDF4", "f4", {"contiguous": True}),
    _Kind("packed", "NETCDF3_64BIT_OFFSET", "i2", {"fill_value": -32767}),
)


def run(session: Session) -> list[Table]:
    table = Table(
        "NetCDF",
        "Eight monthly files, 1 GB in all before compression, into the same v3 shards and codecs. "
        "hubzarr's time includes hashes, index, card and preview.",
    )
    for kind in _KINDS:
        with tempfile.TemporaryDirectory(dir=session.work) as name:
            folder = Path(name)
            _write_months(folder / "warm", kind, steps=2)
            months = _write_months(folder / "months", kind, _steps(kind, session.scale))
            for each in ("warm", "months"):
                hubzarr.pack(folder / each / "000.nc", folder / f"{each}-model", preview=False)
            results = session.repeat(
                {
                    PURE: partial(_once, session, "ours.pack", folder, stats=False),
                    "hubzarr": partial(_once, session, "ours.pack", folder),
                    "xarray": partial(_once, session, "xarray.pack", folder),
                }
            )
            for contender, runs in results.items():
                table.add(contender, kind.name, runs.seconds, "s")
            for contender in (PURE, "hubzarr"):
                ratio = results["xarray"].seconds / results[contender].seconds
                table.add(f"Speed against xarray: {contender}", kind.name, ratio, "x", at_least=1.5)
            table.add("Peak memory, xarray", kind.name, results["xarray"].megabytes, "MB")
            ours = results["hubzarr"].megabytes
            table.add("Peak memory, hubzarr", kind.name, ours, "MB", at_most=500)
            table.add("Stored", kind.name, sum(map(os.path.getsize, months)) / 1e6, "MB")
            if kind is _DEFLATED:
                _repeat_months(months, 10)
                ours = _once(session, "ours.pack", folder).megabytes
                table.add("The same with ten times the files", kind.name, ours, "MB", at_most=500)
    return [table]


def _steps(kind: _Kind, scale: float) -> int:
    step_bytes = len(_COLUMNS) * np.prod(_FIELD) * np.dtype(kind.dtype).itemsize
    return max(round(_MONTH_BYTES * scale / step_bytes), 2)


def _write_months(folder: Path, kind: _Kind, steps: int) -> list[Path]:
    """Waves plus noise, in 16 bits of precision as ERA5 has it. Chunks are netCDF's defaults."""
    folder.mkdir()
    rng, paths = np.random.default_rng(0), [folder / f"{n:03}.nc" for n in range(_MONTHS)]
    hours, y, x = np.ogrid[:steps, : _FIELD[0], : _FIELD[1]]
    for number, path in enumerate(paths):
        with netCDF4.Dataset(path, "w", format=kind.file_format) as file:
            for dim, size in zip(("time", "lat", "lon"), (steps, *_FIELD), strict=True):
                file.createDimension(dim, size)
                file.createVariable(dim, "f8", dim)[:] = np.arange(size)
            file["time"].units = _epoch(number)
            for name in _COLUMNS:
                wave = (np.sin(y / 20) * np.cos((x + hours) / 30)).astype("f4")
                values = 270 + number + 20 * wave + rng.standard_normal(wave.shape, "f4") / 5
                variable = file.createVariable(
                    name, kind.dtype, (*file.dimensions,), **kind.storage
                )
                if kind.dtype == "i2":
                    variable.scale_factor = float(np.ptp(values)) / 65_000
                    variable.add_offset = float(values.min() + values.max()) / 2
                variable[:] = np.round(values * 1024) / 1024
    return paths


def _epoch(month: int) -> str:
    return f"hours since {2000 + month // 12}-{month % 12 + 1:02}-01"


def _repeat_months(months: list[Path], times: int) -> None:
    for number in range(len(months), len(months) * times):
        path = shutil.copy(months[number % len(months)], months[0].with_stem(f"{number:03}"))
        with netCDF4.Dataset(path, "a") as file:
            file["time"].units = _epoch(number)


def _once(session: Session, contender: str, folder: Path, **options: Any) -> Run:
    def arguments(months: str) -> dict[str, Any]:
        given = {"source": f"{folder}/{months}/*.nc", "target": folder / f"{months}-packed"}
        layout = {"like": folder / f"{months}-model/000.zarr", "columns": _COLUMNS}
        return given | (options if contender == "ours.pack" else layout)

    os.sync()  # or this run would pay for writing back the files of an earlier one
    result = jobs.run(Job(contender, arguments("months"), arguments("warm")), session.hub)
    _check(sorted(folder.glob("months/*.nc")), sorted(folder.glob("months-packed/*.zarr")))
    for packed in [*folder.glob("*-packed")]:
        shutil.rmtree(packed)
    return result


def _check(files: list[Path], stores: list[Path]) -> None:
    """Compare the last step of every month, as stock xarray reads both."""
    copies = [xr.open_zarr(store, chunks=None) for store in stores]
    for number, path in enumerate(files):
        with xr.open_dataset(path) as month:
            expected = month.isel(time=-1)
            found = copies[number % len(copies)].sel(time=expected.time)
            xr.testing.assert_equal(found.astype("f4"), expected.astype("f4"))
