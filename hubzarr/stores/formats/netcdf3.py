"""NetCDF 3, in all three of its variants, through netCDF4."""

import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubzarr.arrays import dtypes
from hubzarr.arrays.dtypes import Array
from hubzarr.errors import DataError, needs
from hubzarr.stores.formats.computed import Box, Sliced, Values, reading
from hubzarr.stores.formats.conversion import Conversion, child
from hubzarr.stores.formats.files import SourceFile
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store

_SMALL_BYTES = 2**16
_PADDING = b"\xff" * 2**20

_library = threading.Lock()  # netCDF-C serves one thread at a time


def _open(file: SourceFile, location: str, memory: Any = None) -> Any:
    with needs(f"Reading {file.label}, with the extra hubzarr[netcdf],", "netCDF4"):
        import netCDF4

    dataset = netCDF4.Dataset(location, memory=memory)
    dataset.set_auto_maskandscale(False)
    dataset.set_auto_chartostring(False)
    return dataset


@contextmanager
def _opened(file: SourceFile) -> Iterator[Any]:
    with file.on_disk() as location, _library, _open(file, str(location)) as dataset:
        yield dataset


@dataclass(frozen=True)
class _Variable(Values):
    """A variable's stored values."""

    file: SourceFile
    name: str

    def read(self, box: Box) -> Array:
        with _opened(self.file) as dataset:
            return np.asarray(dataset.variables[self.name][(*box, ...)])


def convert(file: SourceFile) -> Store[ZarrArray]:
    conversion = Conversion(file.label)
    with reading(file.label), _opened(file) as dataset:
        _require_whole(file, dataset)
        conversion.add_group("", _attributes(dataset))
        for name, variable in dataset.variables.items():
            with conversion.or_left_out(name):
                path, dtype = child("", name), dtypes.native(variable.dtype)
                attrs, dims = _attributes(variable), variable.dimensions
                spec = conversion.spec(path, variable.shape, dtype, attrs, dims)
                values: Values = _Variable(file, name)
                # Planning reads coordinates often, and opening the file again may cost a download.
                if (name in dims or file.tree.remote) and spec.nbytes <= _SMALL_BYTES:
                    values = Sliced.of(np.asarray(variable[...]))
                conversion.add_array(path, spec, values, "it is contiguous", chunked=False)
    return conversion.store([file.blob])


def _attributes(holder: Any) -> dict[str, Any]:
    return {name: holder.getncattr(name) for name in holder.ncattrs()}


def _require_whole(file: SourceFile, dataset: Any) -> None:
    """netCDF-C makes up what lies past the end of a file, though not past the end of memory."""

    def last_values(dataset: Any) -> list[bytes]:
        variables = (each for each in dataset.variables.values() if all(each.shape))
        return [np.asarray(each[(*[-1] * each.ndim, ...)]).tobytes() for each in variables]

    with open(dataset.filepath(), "rb") as stream:
        memory = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        probe = _open(file, "probe", memory)
    except PermissionError:  # it reads ahead of the header, and so past the end of a tiny file
        probe = _open(file, "probe", memory[:] + _PADDING)
    with probe:
        try:
            whole = last_values(probe) == last_values(dataset)
        except RuntimeError:
            whole = False
    if not whole:
        raise DataError(f"{file.label} is cut short. Restore it, or download it again.")
