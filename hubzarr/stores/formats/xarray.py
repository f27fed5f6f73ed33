"""A Dataset, a DataTree or a DataArray of xarray. Lazy variables are read a box at a time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from hubzarr._common.paths import join
from hubzarr.arrays import dtypes
from hubzarr.arrays.dtypes import BLOBS, TEXT, Array, Unsupported
from hubzarr.arrays.grid import Shape
from hubzarr.arrays.times import NANOSECONDS
from hubzarr.stores.formats.computed import Box, Sliced, Values
from hubzarr.stores.formats.conversion import Conversion, child
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store

_LOADED_BYTES = 64 * 2**20
_RELATIONS = ("bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms", "geometry")


def convert(given: Any) -> Store[ZarrArray]:
    conversion = Conversion(f"xarray.{type(given).__name__}")
    if isinstance(given, xr.DataArray):
        given = given.to_dataset(name="data" if given.name is None else given.name)
    if isinstance(given, xr.Dataset):
        _add_dataset(conversion, "", given)
    else:
        _add_tree(conversion, "", given, inherit=True)
    return conversion.store()


def _add_tree(conversion: Conversion, path: str, tree: Any, inherit: bool = False) -> None:
    _add_dataset(conversion, path, tree.to_dataset(inherit=inherit))
    for name, subtree in tree.children.items():
        with conversion.or_left_out(join(path, name)):
            _add_tree(conversion, child(path, name), subtree)


def _add_dataset(conversion: Conversion, group: str, dataset: Any) -> None:
    # The levels of a MultiIndex stay, as coordinates.
    stacked = [
        dim for dim in dataset.dims if dim in dataset.xindexes and dataset.xindexes.is_multi(dim)
    ]
    variables, attrs = xr.conventions.encode_dataset_coordinates(dataset.reset_index(stacked))
    conversion.add_group(group, attrs)
    for name, variable in variables.items():
        with conversion.or_left_out(join(group, str(name))):
            _add_variable(conversion, child(group, str(name)), variable)


def _add_variable(conversion: Conversion, path: str, variable: Any) -> None:
    """Values are stored as they are. An encoding may be that of only the first of many files."""
    chunks = _chunks(variable)
    attrs = {key: variable.encoding[key] for key in _RELATIONS if key in variable.encoding}
    variable = variable.to_base_variable()
    variable.encoding = {}
    if not isinstance(variable.dtype, np.dtype):  # one of pandas
        in_utc = variable.dtype.base if getattr(variable.dtype, "tz", None) else None
        variable = variable.copy(data=np.asarray(variable.data, in_utc))
    corner = (slice(0, 1),) * variable.ndim
    is_object = variable.dtype.kind in "OT"
    first = Sliced.of(variable).read(corner).item() if is_object and variable.size else ""
    if hasattr(first, "calendar"):  # of cftime
        variable = xr.coders.CFDatetimeCoder().encode(variable.compute())
    values: Values = Sliced.of(variable)
    attrs, dtype = attrs | variable.attrs, variable.dtype
    if dtype.kind in "Mm":
        unit, ticks = _unit_of(variable)
        dates = {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
        attrs |= dates if dtype.kind == "M" else {"units": unit, "dtype": dtype.name}
        values, dtype = _Counts(values, ticks), np.dtype(np.int64)
    elif dtype.kind in "OT":
        if not isinstance(first, str | bytes) and not _is_missing(first):
            raise Unsupported(
                "it holds Python objects other than text, which Zarr v3 cannot express"
            )
        dtype = BLOBS if isinstance(first, bytes) else TEXT
        values = _Strings(values, first[:0] if isinstance(first, bytes) else "")
    dims = list(map(str, variable.dims))
    spec = conversion.spec(path, variable.shape, dtypes.native(dtype), attrs, dims, chunks)
    conversion.add_array(path, spec, values, "it comes from xarray", chunked=chunks is not None)


def _chunks(variable: Any) -> Shape | None:
    """Dask's, or else those of the file that it was opened from."""
    if variable.chunks:
        return tuple(max(*lengths, 1) for lengths in variable.chunks)
    if preferred := variable.encoding.get("preferred_chunks"):
        sizes = variable.sizes.items()
        return tuple(max(min(int(np.max(preferred.get(d, n))), n), 1) for d, n in sizes)
    return None


def _unit_of(variable: Any) -> tuple[str, int]:
    """The coarsest unit that its times are whole numbers of, and how many of their ticks it has."""
    tick = int(np.ones((), variable.dtype).astype(f"{variable.dtype.kind}8[ns]").view(np.int64))
    common = tick
    if variable.nbytes <= _LOADED_BYTES:
        times = variable.values.ravel()
        common *= int(np.gcd.reduce(times[~np.isnat(times)].view(np.int64)))
    return next((name, step // tick) for name, step in NANOSECONDS.items() if common % step == 0)


@dataclass(frozen=True)
class _Counts(Values):
    """Times as numbers of a unit. NaT stays the least integer, as xarray writes it."""

    times: Values
    ticks: int

    def read(self, box: Box) -> Array:
        times = self.times.read(box)
        return np.where(np.isnat(times), times.view(np.int64), times.view(np.int64) // self.ticks)

    def within(self, box: Box) -> Values:
        return replace(self, times=self.times.within(box))


def _is_missing(item: object) -> bool:
    import pandas as pd

    return pd.isna(item) is True


@dataclass(frozen=True)
class _Strings(Values):
    """Objects that must be text. What is missing becomes ``empty``, as when xarray writes it."""

    objects: Values
    empty: str | bytes

    def read(self, box: Box) -> Array:
        def string(item: object) -> object:
            if isinstance(item, type(self.empty)):
                return item
            if _is_missing(item):
                return self.empty
            raise TypeError(f"it mixes text with {type(item).__name__}")

        found = self.objects.read(box)
        return np.fromiter(map(string, found.ravel().tolist()), object).reshape(found.shape)

    def within(self, box: Box) -> Values:
        return replace(self, objects=self.objects.within(box))
