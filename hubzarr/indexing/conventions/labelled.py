"""xarray and CF: a row is a step of time or of a sample dimension, on whichever axis."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.paths import basename
from hubzarr._common.text import listed
from hubzarr.arrays import cf, dtypes
from hubzarr.arrays.spec import ArraySpec
from hubzarr.arrays.times import TimeUnits
from hubzarr.errors import UsageError
from hubzarr.indexing.conventions import scalars
from hubzarr.indexing.conventions.common import (
    along_axis,
    commonest_length,
    dense,
    digest,
    stored_values,
)
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_TIME_NAMES = {"time", "t", "date", "datetime", "timestamp", "valid_time", "init_time", "times"}
_SAMPLE_NAMES = {
    f"{name}{plural}"
    for name in ("sample", "example", "obs", "observation", "record", "row", "event", "variant")
    for plural in ("", "s")
} | {"index", "batch", "n_samples"}


def describe(store: Store[Readable], row_dim: str | int | None) -> Schema | None:
    specs = {path: store.arrays[path].spec for path in store.paths()}
    named = {path: spec for path, spec in specs.items() if spec.dims and all(spec.dims)}
    unnamed = [path for path, spec in specs.items() if spec.dims and path not in named]
    weight = sum(spec.nbytes for spec in named.values())
    mostly_named = named and weight >= sum(specs[path].nbytes for path in unnamed)
    if "" in specs or (unnamed and not mostly_named):
        return None

    bounds = _bounds(specs)
    dated = {path for path, spec in specs.items() if _holds_dates(spec)} | bounds.keys()
    axes: dict[str, int | None]
    if scalar := _scalar(store, named, row_dim, dated):
        dim, count = basename(scalar), 1
        axes = dict.fromkeys(scalars.columns(store, scalar, dated))
    elif named:
        dim = _chosen(store, named, row_dim) if row_dim is not None else _inferred(named)[0]
        along = {path: spec.dims.index(dim) for path, spec in named.items() if dim in spec.dims}
        count = commonest_length(store, along)
        axes = {path: axis for path, axis in along.items() if specs[path].shape[axis] == count}
    else:
        return None

    columns, static = {}, {}
    for path in specs:
        if path in unnamed:
            continue
        if path in axes:
            columns[path] = _variable(store, path, axes[path], bounds.get(path))
        else:
            static[path] = _variable(store, path, None, bounds.get(path))
    if all(recipe.axis == 0 for recipe in columns.values()):
        columns |= along_axis(store, unnamed, 0, count)
    notes = [
        f"{name} is left as numbers: its units, {recipe.units!r}, give no exact dates."
        for name, recipe in columns.items()
        if " since " in (recipe.units or "")
    ]
    schema = Schema("plain" if unnamed else "xarray", dim, count, columns, static, notes=notes)
    anchors = {path: digest(store, static[path]) for path in _grid(schema, specs)}
    return replace(schema, coordinate=_coordinate(schema, specs), anchors=anchors)


def _scalar(
    store: Store[Readable], named: dict[str, ArraySpec], row_dim: str | int | None, dated: set[str]
) -> str | None:
    """The scalar whose one step the store is. A dimension comes first."""
    if row_dim is not None:
        is_dim = any(row_dim in spec.dims for spec in named.values())
        return None if is_dim else scalars.called(store, row_dim)
    if named and _inferred(named)[1]:
        return None
    return scalars.clock(store, dated, _TIME_NAMES)


def _chosen(store: Store[Readable], named: dict[str, ArraySpec], row_dim: str | int) -> str:
    dims = list(dict.fromkeys(name for spec in named.values() for name in spec.dim_names))
    largest = max(named.values(), key=lambda spec: spec.nbytes).dim_names
    if isinstance(row_dim, int) and 0 <= row_dim < len(largest):
        return largest[row_dim]
    if isinstance(row_dim, str) and row_dim in dims:
        return row_dim
    raise UsageError(
        f"{store.label} has no dimension {row_dim!r} to take rows from. "
        f"Pass --row-dim one of {listed([*dims, *scalars.candidates(store)])}."
    )


def _inferred(named: dict[str, ArraySpec]) -> tuple[str, bool]:
    """The dimension of the rows, and whether more speaks for it than that it leads."""
    leading: Counter[str] = Counter()
    anywhere: Counter[str] = Counter()
    for spec in named.values():
        # An axis with no steps yet counts as one, so that an empty store joins its series.
        size = math.prod(length or 1 for length in spec.shape) * dtypes.item_bytes(spec.dtype)
        leading[spec.dim_names[0]] += size
        for name in dict.fromkeys(spec.dim_names):
            anywhere[name] += size
    first = leading.most_common(1)[0][0]
    dated = {
        spec.dim_names[0]
        for path, spec in named.items()
        if basename(path) == spec.dim_names[0] and _holds_dates(spec)
    }
    times = {name for name in anywhere if name in dated or name.lower() in _TIME_NAMES}
    samples = {name for name in anywhere if name.lower() in _SAMPLE_NAMES}
    # In a seismic cube, "time" or "sample" runs down a trace, and the headers are per trace.
    traces = any(spec.dtype.names and spec.dims[0] == first for spec in named.values())
    if first in times or first in samples or traces:
        return first, True
    for candidates in (times, samples):
        for name, weight in anywhere.most_common():
            if name in candidates and 10 * weight >= anywhere[first]:
                return name, True
    return first, False


def _holds_dates(spec: ArraySpec) -> bool:
    dates = TimeUnits.parse(spec.attrs.get("units"), spec.attrs.get("calendar"))
    return spec.dtype.kind == "M" or dates is not None


def _bounds(specs: dict[str, ArraySpec]) -> dict[str, Json]:
    """The time units that each bounds variable inherits from its coordinate."""
    return {
        path.removesuffix(basename(path)) + spec.attrs["bounds"]: {
            name: spec.attrs[name] for name in ("units", "calendar") if name in spec.attrs
        }
        for path, spec in specs.items()
        if isinstance(spec.attrs.get("bounds"), str) and _holds_dates(spec)
    }


def _variable(
    store: Store[Readable], path: str, axis: int | None, inherited: Json | None
) -> Recipe:
    array = store.arrays[path]
    recipe, coding = dense(store, path, axis), cf.coding_of(array.spec, inherited)
    units = array.spec.attrs.get("units")
    if isinstance(units, str) and not (coding and coding.units):
        recipe = replace(recipe, units=units)
    if coding is None:
        return recipe
    if np.dtype(coding.decoded).kind in "Mm" and array.spec.nbytes:
        samples = stored_values(store, path)
        if samples is None:
            samples = array.read([np.unique([0, size - 1]) for size in array.spec.shape])
        coding = cf.fitted(coding, samples)
    dtype = np.dtype(coding.decoded)
    return replace(recipe, encoding="cf", dtype=dtype, stored=recipe.dtype, coding=coding)


def _coordinate(schema: Schema, specs: dict[str, ArraySpec]) -> str | None:
    vectors = [name for name, recipe in schema.columns.items() if not recipe.shape]
    own = [name for name in vectors if basename(name) == schema.dim]
    clocks = [
        name for name in vectors if schema.dim.lower() in _TIME_NAMES and _holds_dates(specs[name])
    ]
    return min(own or clocks, key=lambda name: name.count("/"), default=None)


def _grid(schema: Schema, specs: dict[str, ArraySpec]) -> list[str]:
    """The static variables that say where a column's values lie."""
    names = set()
    for path, recipe in schema.columns.items():
        names |= {*recipe.dims, *str(specs[path].attrs.get("coordinates", "")).split()}
    return [
        path for path, recipe in schema.static.items() if basename(path) in names and recipe.shape
    ]
