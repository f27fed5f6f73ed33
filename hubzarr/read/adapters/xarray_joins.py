"""A split whose join is not exact as one lazy xarray dataset, with the values of ``load``."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from hubzarr._common.jsonio import Json
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.arrays.grid import Selection, as_ints
from hubzarr.errors import UsageError
from hubzarr.indexing.agreement import crs
from hubzarr.indexing.recipes import ColumnType
from hubzarr.read.adapters.xarray_decoding import Lazy
from hubzarr.read.adapters.xarray_stores import Stores, dataset_of
from hubzarr.read.aligned_static import AlignedStatic
from hubzarr.read.table import Part, Table
from hubzarr.stores.slicing import outer
from hubzarr.stores.visit import ONCE

_DECODING_BY_DEFAULT = {
    "mask_and_scale": True,
    "decode_times": True,
    "concat_characters": True,
    "decode_timedelta": None,
    "use_cftime": None,
}


def open_aligned(stores: Stores) -> xr.Dataset:
    table, static = stores.table, AlignedStatic(stores.table)
    if odd := [k for k, usual in _DECODING_BY_DEFAULT.items() if stores.options[k] is not usual]:
        raise UsageError(
            f"The stores of {table.label} are aligned once they are decoded, so {odd[0]}= cannot "
            "be chosen. Leave it out, or open one store with data_files=."
        )
    owners: dict[str, list[Part]] = {}
    paths: dict[str, str] = {}
    for part in table.parts():
        for name, path in stores.paths(part).items():
            owners.setdefault(name, []).append(part)
            paths[name] = path
    kinds, variables, coords = table.split.columns.get(), {}, set()
    for name, parts in owners.items():
        own, column = stores.variables(parts[0]), paths[name] or "data"
        is_column = column in kinds and kinds[column].encoding != "constant"
        if name not in own.variables or not (is_column or column in static):
            continue
        first = own.variables[name]
        attrs = _agreed(table, first.attrs, [p.entry.arrays[paths[name]].metadata for p in parts])
        if is_column:
            recipe = table.alignment.recipe(parts[0].entry, column)
            variables[name] = _column(table, column, first, recipe.axis if recipe else None, attrs)
        else:
            kind = static.kind(column)
            read = partial(_read_static, static, column, dtype := _dtype(kind))
            variables[name] = _lazy(first.dims, kind.shape, dtype, read, attrs)
        if name in own.coords:
            coords.add(name)
    for name in kinds.keys() & crs.PLACES:
        if kinds[name].encoding == "constant" and name not in stores.dropped:
            terms = [f"{dim}_term" for dim in kinds[name].dims]
            like = xr.Variable(terms, np.empty([0] * len(terms)))
            variables[name] = _column(table, name, like, None, {})
            coords.add(name)
    for name, labels in static.listed.items():
        if name not in stores.dropped and (dim := _dim_of(stores, paths, name)):
            variables[name] = xr.Variable([dim], labels)
            coords.add(name)
    groups = [part.entry.groups.get(stores.group, {}) for part in table.parts()]
    return dataset_of(
        variables, coords, _agreed(table, stores.variables(table.first).attrs, groups)
    )


def _dim_of(stores: Stores, paths: Mapping[str, str], axis: str) -> Any:
    """What xarray calls the dimension of an axis."""
    for part in stores.table.parts():
        for name, variable in stores.variables(part).variables.items():
            recipe = part.entry.schema.columns.get(column := paths[str(name)] or "data")
            for at, key in stores.table.alignment.axes(part.entry, column).items():
                if recipe and key == axis:
                    return variable.dims[at + (recipe.axis is not None and recipe.axis <= at)]
    return None


def _agreed(table: Table, attrs: Mapping[Any, Any], documents: Iterable[Json]) -> dict[Any, Any]:
    """The attributes that hold for all stores, and still hold for them together."""
    every = [document.get("attributes") or {} for document in documents]
    moved = bool(table.split.labels.get())
    return {
        key: value
        for key, value in attrs.items()
        if key == "units" or all(own.get(key) == every[0].get(key) for own in every)
        if not (moved and crs.is_extent(key))
        if key != "grid_mapping" or table.schema.keys().isdisjoint(crs.PLACES)
    }


def _dtype(kind: ColumnType) -> DType:
    """xarray has no masks, but NaN."""
    if kind.encoding != "nullable":
        return kind.dtype
    return (
        np.promote_types(kind.dtype, np.float32) if kind.dtype.kind in "biuf" else np.dtype(object)
    )


def _unmasked(values: Any, dtype: DType) -> Array:
    if not np.ma.isMaskedArray(values):
        return np.asarray(values, dtype)
    mask = values.recordmask if values.dtype.names else np.ma.getmaskarray(values)
    return np.where(mask, np.nan, values.data.astype(dtype)).astype(dtype, copy=False)


def _lazy(dims: Any, shape: Any, dtype: DType, read: Any, attrs: Json) -> xr.Variable:
    return xr.Variable(dims, indexing.LazilyIndexedArray(Lazy((*shape,), dtype, read)), attrs)


def _column(
    table: Table, column: str, first: xr.Variable, axis: int | None, attrs: Json
) -> xr.Variable:
    kind, at = table.split.columns.get()[column], axis or 0
    dims = (table.split.row_dim, *first.dims) if axis is None else first.dims
    sizes = [size or 0 for size in kind.shape]
    shape = (*sizes[:at], len(table), *sizes[at:])
    if kind.dtype.kind in "Mm":
        attrs = {key: value for key, value in attrs.items() if key != "units"}
    read = partial(outer, partial(_read_column, table, column, at), shape, column)
    variable = _lazy(dims, shape, _dtype(kind), read, attrs)
    rows = first.encoding.get("preferred_chunks", {}).get(table.split.row_dim, 1)
    variable.encoding["preferred_chunks"] = {table.split.row_dim: rows} if axis is not None else {}
    return variable


def _read_column(table: Table, name: str, axis: int, selection: Selection) -> Array:
    kind, steps = table.split.columns.get()[name], [*map(as_ints, selection)]
    rows = steps.pop(axis)
    values = table.read(rows, [name], ONCE, dict(zip(kind.dims, steps, strict=True)))[name]
    return np.moveaxis(_unmasked(values, _dtype(kind)), 0, axis)


def _read_static(static: AlignedStatic, name: str, dtype: DType, key: tuple[Any, ...]) -> Array:
    values = _unmasked(static[name], dtype)
    return np.asarray(xr.Variable([f"dim_{at}" for at in range(values.ndim)], values)[key].values)
