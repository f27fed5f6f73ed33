"""NetCDF and HDF5 files as their own libraries write them, and a server for them."""

import contextlib
import http.server
import threading

import h5py
import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
import zarr

import hubzarr


def month(path, number, file_format="NETCDF3_64BIT_OFFSET", steps=6, scale=None, **storage):
    """A month of ERA5 as the CDS made it: packed to its own range, counted from its own start."""
    values = np.random.default_rng(number).normal(270 + 5 * number, number, (steps, 5, 8))
    offset, step = scale or (values.mean(), np.ptp(values) / 60_000)
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.Conventions = "CF-1.6"
        for name, size in {"time": None, "latitude": 5, "longitude": 8}.items():
            file.createDimension(name, size)
        file.createVariable("latitude", "f4", "latitude")[:] = np.linspace(60, 40, 5)
        file.createVariable("longitude", "f4", "longitude")[:] = np.arange(8)
        time = file.createVariable("time", "i4", "time")
        time.setncatts({"units": f"hours since 2020-{number:02}-01", "calendar": "gregorian"})
        time[:] = np.arange(steps)
        t2m = file.createVariable("t2m", "i2", tuple(file.dimensions), fill_value=-32767, **storage)
        t2m.setncatts({"scale_factor": step, "add_offset": offset, "units": "K"})
        t2m.missing_value = np.int16(-32767)
        t2m[:] = np.ma.masked_where(values > values.mean() + number, values)
    return path


def weather(start="2020-01-01", steps=12):
    values = np.random.default_rng(steps).normal(280, 5, (steps, 5, 8)).astype("f4")
    coords = {"time": pd.date_range(start, periods=steps, freq="6h"), "y": range(5), "x": range(8)}
    return xr.Dataset({"t2m": (("time", "y", "x"), values, {"units": "K"})}, coords)


def packed(source, folder, **options):
    """Pack and verify one store, and open it with stock zarr."""
    plan = hubzarr.pack(source, folder, preview=False, **options)
    hubzarr.verify(folder, source=source, follow_references="follow_references" in options)
    return zarr.open_group(folder / plan.stores[0].path, mode="r")


def arrays_of(plan):
    return {array.path: array for array in plan.stores[0].arrays}


def write_hdf5(path, **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


@contextlib.contextmanager
def serving(folder, before_sending=lambda size: None, takes_head=True):
    """The URL of a folder on a server that takes ranges, and the size of each body that it sent.

    A query of ``?file=PATH`` chooses the file.
    """
    sent = []

    class Ranges(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def do_HEAD(self):
            self.path = self.path.rpartition("?file=")[2]
            if not takes_head or "Range" in self.headers:  # others would give that range's length
                return self.send_error(403 if not takes_head else 400)
            return super().do_HEAD()

        def do_GET(self):
            self.path = self.path.rpartition("?file=")[2]
            file = folder / self.path.partition("?")[0].lstrip("/")
            if "Range" not in self.headers or not file.is_file():
                return super().do_GET()
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            body = file.read_bytes()[first : last + 1]
            before_sending(len(body))
            sent.append(len(body))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{file.stat().st_size}")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", sent
        finally:
            server.shutdown()
