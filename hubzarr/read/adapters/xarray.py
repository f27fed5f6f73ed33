"""The stores of a split as one lazy xarray dataset, each decoded by its own attributes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing  # what xarray's guide to backends says to use

from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.arrays.grid import Indices, Selection, as_ints, as_key
from hubzarr.arrays.times import TimeUnits
from hubzarr.errors import UnknownNameError, UsageError
from hubzarr.indexing.schema import Column
from hubzarr.read.adapters.xarray_decoding import Lazy, decodes
from hubzarr.read.adapters.xarray_joins import open_aligned
from hubzarr.read.adapters.xarray_stores import Stores, dataset_of
from hubzarr.read.static import Static
from hubzarr.read.table import Part, Table
from hubzarr.stores.slicing import outer

_PER_STORE = (
    "units",
    "calendar",
    "scale_factor",
    "add_offset",
    "_FillValue",
    "missing_value",
    "dtype",
)


class _Joined:
    """A variable along the row dimension, read from the stores that hold the wanted rows."""

    def __init__(self, stores: Stores, name: str, column: str, axis: int, dtype: DType) -> None:
        self._stores, self._name, self._column = stores, name, column
        self._axis, self._dtype = axis, dtype

    def _read(self, part: Part, rows: Indices, others: list[Any]) -> Array:
        # Stores may have the row dimension on different axes, or be one row and have it on none.
        axis = part.entry.schema.columns[self._column].axis
        at = as_key(rows)
        variable = self._stores.variables(part).variables[self._name]
        if axis is None:
            values = variable[(*others,)].values[np.newaxis][at]
        else:
            values = variable[(*others[:axis], at, *others[axis:])].values
        values = np.moveaxis(values, axis or 0, self._axis)
        if values.dtype.kind == "M" and self._dtype.hasobject:  # another store has far dates
            calendar = variable.encoding.get("calendar")
            units = TimeUnits.parse("microseconds since 1970-01-01", calendar)
            assert units is not None
            return units.to_cftime(values.astype("M8[us]").view(np.int64), np.isnat(values))
        return self._stores.table.joins.widened(values, self._dtype, part.entry, self._column)

    def __call__(self, selection: Selection) -> Array:
        table, axis = self._stores.table, self._axis
        others = [*map(as_key, (*selection[:axis], *selection[axis + 1 :]))]
        pieces = list(table.divide(as_ints(selection[axis]))) or [(table.first, range(0))]
        return np.concatenate(gather(lambda piece: self._read(*piece, others), pieces, 32), axis)


def open_dataset(table: Table, group: str | None, options: Mapping[str, Any]) -> xr.Dataset:
    """``options`` are xarray's, for decoding. The result has no indexes yet."""
    path, groups = (group or "").strip("/"), table.first.entry.groups
    if path and path not in groups:
        raise UnknownNameError(f"{table.label} has no group {group!r}. It has {listed(groups)}.")
    whole, rows = _of_all_rows(Stores(table, path, options)), table.split.selection
    if rows is None:
        return whole
    chosen = slice(rows.starts[0], rows.stops[0]) if len(rows.starts) == 1 else rows.ids()
    return whole.isel({table.split.row_dim: chosen}, missing_dims="ignore")


def _of_all_rows(stores: Stores) -> xr.Dataset:
    table, split = stores.table, stores.table.split
    first = stores.variables(table.first)
    as_stored = split.choices.join == "exact" and not table.first.entry.schema.is_one_step
    if split.store_count == 1 and (split.selection is None or as_stored):
        return first
    if table.split.convention in ("anndata", "ome"):
        raise UsageError(
            f"xarray cannot join the {table.split.convention} stores of {table.label}. Use "
            "hubzarr.load, or open one with open_zarr(store=...)."
        )
    if split.choices.join != "exact":
        return open_aligned(stores)
    paths = stores.paths(table.first)
    variables = {
        name: variable
        if name in first.coords and _is_shared(table, paths[str(name)])
        else _joined(stores, str(name), paths[str(name)] or "data", variable)
        for name, variable in first.variables.items()
    }
    return dataset_of(variables, first.coords, first.attrs)


def _is_shared(table: Table, column: str) -> bool:
    """Whether stores of one step all hold the same: as in concat, it then gains no dimension."""
    recipe = table.first.entry.schema.columns.get(column)
    if recipe is None or recipe.axis is not None or column == table.split.coordinate:
        return False
    expected = table.first.entry.contents(column)
    return all(part.entry.contents(column) == expected for part in table.parts())


def _joined(stores: Stores, name: str, column: str, first: xr.Variable) -> xr.Variable:
    table = stores.table
    recipe = table.first.entry.schema.columns.get(column)
    read: Callable[[tuple[Any, ...]], Array]
    dims = first.dims
    if recipe is None:
        shape, dtype = first.shape, first.dtype
        read = partial(_read_agreed, Static(table), column, first)
    else:
        _require_alike_if_undecoded(stores, name, column)
        axis, dtype = recipe.axis or 0, _joined_dtype(stores, name, column, first.dtype)
        shape = (*first.shape[:axis], len(table), *first.shape[axis + 1 :])
        if recipe.axis is None:
            dims, shape = (table.split.row_dim, *dims), (len(table), *first.shape)
        read = partial(outer, _Joined(stores, name, column, axis, dtype), shape, column)
    # The first store's packing may not hold the others' values, so it must not be written back.
    encoding = {key: value for key, value in first.encoding.items() if key not in _PER_STORE}
    if dims != first.dims:
        encoding["chunks"] = (1, *encoding["chunks"])
        encoding["preferred_chunks"] = {dims[0]: 1, **encoding["preferred_chunks"]}
    data = indexing.LazilyIndexedArray(Lazy(shape, dtype, read))
    return xr.Variable(dims, data, first.attrs, encoding)


def _joined_dtype(stores: Stores, name: str, column: str, first: DType) -> DType:
    """A dtype that holds the values of every store."""
    kind = stores.table.split.columns.get()[column]
    widest = Column.of(kind, decodes(stores.options, name, "mask_and_scale")).dtype
    if (
        not decodes(stores.options, name, "decode_times")
        and first.kind in "iuf"
        and widest.kind in "MmO"
    ):
        widest = Column.of(kind, decode=False).dtype
    if not decodes(stores.options, name, "concat_characters") and first.kind == "S":
        return first if first == "S1" else np.result_type(first, Column.of(kind, False).dtype)
    numbers = first.kind in "iuf" and widest.kind in "iuf"
    if numbers or first.kind == widest.kind in "SUm" or widest.hasobject:
        return np.result_type(first, widest)
    return first


def _require_alike_if_undecoded(stores: Stores, name: str, column: str) -> None:
    fields: list[str] = []
    if not decodes(stores.options, name, "mask_and_scale"):
        fields += ["view", "mask", "scale", "offset"]
    if not decodes(stores.options, name, "decode_times"):
        fields += ["units", "calendar"]
    if not fields:
        return
    recipes = (part.entry.schema.columns[column] for part in stores.table.parts())
    codings = (recipe.coding.to_json() if recipe.coding else {} for recipe in recipes)
    if len({repr([coding.get(field) for field in fields]) for coding in codings}) > 1:
        raise UsageError(
            f"The stores of {stores.table.label} encode {column!r} differently, so it cannot be "
            "joined undecoded. Leave decoding on, or drop the variable."
        )


def _read_agreed(static: Static, name: str, first: xr.Variable, key: tuple[Any, ...]) -> Array:
    """A static variable of the first store, once the others are known to agree with it."""
    static.require_agreement(name)
    return np.asarray(first[key].values)
