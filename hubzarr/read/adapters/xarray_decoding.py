"""Decode the variables of one store with xarray, so that they agree with ``load``."""

from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing  # what xarray's guide to backends says to use

from hubzarr._common.jsonio import Json
from hubzarr.arrays import cf_attributes
from hubzarr.arrays.cf import Coding
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.arrays.grid import Shape
from hubzarr.arrays.spec import ArraySpec
from hubzarr.arrays.times import TimeUnits, left_as_numbers
from hubzarr.errors import warn
from hubzarr.read.columns import decoding
from hubzarr.stores.reading import Readable
from hubzarr.stores.record import FORMAT_VERSION
from hubzarr.stores.slicing import read_outer


class Lazy(BackendArray):
    """An array that xarray indexes, and that calls ``read``, which must pickle, with the key."""

    def __init__(
        self, shape: Shape, dtype: DType, read: Callable[[tuple[Any, ...]], Array]
    ) -> None:
        self.shape, self.dtype, self._read = shape, dtype, read

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._read
        )


def attributes(spec: ArraySpec, format_version: int) -> Json:
    """An array's attributes, with its masks in the types that xarray compares."""
    restate = format_version > 1 and all(spec.dims)
    spec = cf_attributes.restated_spec(spec) if restate else spec
    attrs, dtype = dict(spec.attrs), spec.dtype
    attrs.pop("_FillValue", None)
    if all(spec.dims) and (fill := cf_attributes.fill_attribute(spec)) is not None:
        # Under _Unsigned, xarray can wrap only a NumPy integer around.
        wraps = "_Unsigned" in attrs and dtype.kind == "u" and 0 <= fill < 256**dtype.itemsize
        attrs["_FillValue"] = dtype.type(fill) if wraps or dtype.kind in "fc" else fill
    if not cf_attributes.text_encoding(spec):
        attrs.pop("_Encoding", None)  # xarray would fail on reading
        if restate and cf_attributes.holds_bytes(dtype):
            attrs |= _bytes_masks(spec)
    return attrs


def _bytes_masks(spec: ArraySpec) -> Json:
    masks = [mask.encode("latin-1", "replace") for mask in cf_attributes.text_masks(spec)]
    return {"missing_value": masks if len(masks) > 1 else masks[0]} if masks else {}


def decodes(options: Mapping[str, Any], name: str, option: str) -> bool:
    """Whether one of xarray's decoding options is on for a variable."""
    choice = options[option]
    return bool(choice.get(name, True) if isinstance(choice, Mapping) else choice)


def decode(
    raw: xr.Dataset, dates: Mapping[str, tuple[Readable, Coding]], options: Mapping[str, Any]
) -> tuple[Mapping[Any, xr.Variable], Container[Any], Mapping[Any, Any]]:
    """The variables, the names of the coordinates and the attributes."""
    timed = {
        str(n): v for n, v in raw.variables.items() if decodes(options, str(n), "decode_times")
    }
    refused = {name for name, variable in timed.items() if _fails_on_dates(name, variable)}
    refused |= {str(timed[name].attrs.get("bounds")) for name in refused} & timed.keys()
    # Wherever xarray turns to cftime, it takes a missing time for the epoch, or fails on it.
    choice = options["decode_times"]
    by_default = (
        choice is True and options["mask_and_scale"] is True and options["use_cftime"] is None
    )
    ours = dates.keys() & (timed.keys() if by_default else refused)
    if withheld := refused | ours:
        choices = choice if isinstance(choice, Mapping) else dict.fromkeys(timed, choice)
        options = {**options, "decode_times": {**choices, **dict.fromkeys(withheld, False)}}
    variables, attrs, coords = xr.conventions.decode_cf_variables(
        raw.variables, raw.attrs, **options
    )
    for name in sorted(refused - ours):
        warn(left_as_numbers(name, variables[name].attrs.get("units")))
    decoded = {name: _as_dates(variables[name], *dates[name]) for name in ours}
    return {**variables, **decoded}, coords, attrs


def _as_dates(numbers: xr.Variable, array: Readable, coding: Coding) -> xr.Variable:
    attrs = dict(numbers.attrs)
    moved = {key: attrs.pop(key) for key in ("units", "calendar") if key in attrs}
    lazy = Lazy(numbers.shape, np.dtype(coding.decoded), partial(_read_dates, array, coding))
    data = indexing.LazilyIndexedArray(lazy)
    return xr.Variable(numbers.dims, data, attrs, numbers.encoding | moved)


def _read_dates(array: Readable, coding: Coding, key: tuple[Any, ...]) -> Array:
    stored = np.array(read_outer(array, key))
    with decoding(array.label):
        return coding.decode(stored)


def _fails_on_dates(name: str, variable: xr.Variable) -> bool:
    """Whether xarray takes a variable for dates, and fails. Warns if it has to guess the epoch."""
    units = variable.attrs.get("units")
    if not isinstance(units, str) or "since" not in units or variable.dtype.kind not in "iuf":
        return False
    labels = {key: variable.attrs[key] for key in ("units", "calendar") if key in variable.attrs}
    in_doubt = TimeUnits.of_attributes(labels, FORMAT_VERSION) is None
    # Known units fail whatever the values are, which saves reading any.
    sample = variable.copy(deep=False) if in_doubt else xr.Variable((), 0, labels)
    try:
        xr.conventions.decode_cf_variable(name, sample)
    except ValueError:
        return True
    if in_doubt:
        warn(f"The dates of {name!r} may be wrong: they are xarray's guess at {units!r}.")
    return False
