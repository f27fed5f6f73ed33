"""xarray and CF: a row is a step of time or of a sample dimension, on whichever axis."""

import math
from collections import Counter
from dataclasses import replace

from hubzarr._common.paths import basename
from hubzarr._common.text import listed
from hubzarr.arrays import dtypes
from hubzarr.arrays.spec import ArraySpec
from hubzarr.arrays.times import left_as_numbers
from hubzarr.errors import UsageError
from hubzarr.indexing.conventions import scalars
from hubzarr.indexing.conventions.common import along_axis, commonest_length, digest
from hubzarr.indexing.conventions.variables import Variables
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

    variables = Variables(store, specs)
    dated, with_bounds = variables.dated, variables.dated | variables.bounds.keys()
    axes: dict[str, int | None]
    if scalar := _scalar(store, named, row_dim, with_bounds):
        dim, count = basename(scalar), 1
        axes = dict.fromkeys(scalars.columns(store, scalar, with_bounds))
    elif named:
        dim = _chosen(store, named, row_dim) if row_dim is not None else _inferred(named, dated)[0]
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
            columns[path] = variables.recipe(path, axes[path])
        else:
            static[path] = variables.recipe(path, None)
    if all(recipe.axis == 0 for recipe in columns.values()):
        columns |= along_axis(store, unnamed, 0, count)
    notes = [
        left_as_numbers(name, recipe.units)
        for name, recipe in (columns | static if store.format_version > 1 else columns).items()
        if " since " in (recipe.units or "")
    ]
    schema = Schema("plain" if unnamed else "xarray", dim, count, columns, static, notes=notes)
    anchors = {path: digest(store, static[path]) for path in _grid(schema, specs)}
    return replace(schema, coordinate=_coordinate(schema, dated), anchors=anchors)


def _scalar(
    store: Store[Readable], named: dict[str, ArraySpec], row_dim: str | int | None, dated: set[str]
) -> str | None:
    """The scalar whose one step the store is. A dimension comes first."""
    if row_dim is not None:
        is_dim = any(row_dim in spec.dims for spec in named.values())
        return None if is_dim else scalars.called(store, row_dim)
    if named and _inferred(named, dated)[1]:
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


def _inferred(named: dict[str, ArraySpec], dated: set[str]) -> tuple[str, bool]:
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
    clocks = {
        spec.dim_names[0]
        for path, spec in named.items()
        if basename(path) == spec.dim_names[0] and path in dated
    }
    times = {name for name in anywhere if name in clocks or name.lower() in _TIME_NAMES}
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


def _coordinate(schema: Schema, dated: set[str]) -> str | None:
    vectors = [name for name, recipe in schema.columns.items() if not recipe.shape]
    own = [name for name in vectors if basename(name) == schema.dim]
    clocks = [name for name in vectors if schema.dim.lower() in _TIME_NAMES and name in dated]
    return min(own or clocks, key=lambda name: name.count("/"), default=None)


def _grid(schema: Schema, specs: dict[str, ArraySpec]) -> list[str]:
    """The static variables that say where a column's values lie."""
    names = set()
    for path, recipe in schema.columns.items():
        names |= {*recipe.dims, *str(specs[path].attrs.get("coordinates", "")).split()}
    return [
        path for path, recipe in schema.static.items() if basename(path) in names and recipe.shape
    ]
