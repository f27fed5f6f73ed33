"""Where a split's values lie: its extent, and the labels of its levels, bands and the like."""

import numpy as np

from hubzarr._common.paths import basename
from hubzarr._common.text import format_number, format_range
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array
from hubzarr.card.overview import Overview, coordinate_of, variables_of
from hubzarr.card.portraits.common import Fact, Findings, some_of
from hubzarr.card.spelling import format_value
from hubzarr.indexing.model import Split

_GEOGRAPHIC = {
    **dict.fromkeys(("lat", "latitude", "latitudes"), "Latitude"),
    **dict.fromkeys(("lon", "longitude", "longitudes"), "Longitude"),
}
_MAX_DIMS, _MAX_LISTED = 8, 16


def describe(overview: Overview, split: Split) -> Findings:
    if split.convention in ("anndata", "ome"):
        return
    store, columns = split.stores()[-1], split.columns.get()
    static = {path: r.units or "" for path, r in store.schema.static.items() if path not in columns}
    axes = {
        path: (name, dim)
        for name, recipe in store.schema.columns.items()
        for dim in recipe.dims
        if name in columns and (path := coordinate_of(store, name, dim)) and path in static
    }
    paths = [*axes][:_MAX_DIMS]
    found = gather(lambda path: overview.labels(split, *axes[path]), paths, _MAX_DIMS)
    for path, labels in zip(paths, found, strict=True):
        if labels is not None and len(labels):
            is_extent = basename(path).lower() in (*_GEOGRAPHIC, "x", "y")
            yield Fact(_GEOGRAPHIC.get(path.lower(), path), _axis(labels, static[path], is_extent))
    curved = [p for p in static if basename(p).lower() in _GEOGRAPHIC and p not in axes]
    for path in curved[:_MAX_DIMS] if not split.labels.get() else ():
        degrees = overview.values(store, path)
        if degrees is not None and degrees.dtype.kind in "iuf" and np.isfinite(degrees).any():
            ends = format_range(float(np.nanmin(degrees)), float(np.nanmax(degrees)))
            points = f", at {degrees.size:,} points" if degrees.size > 1 else ""
            name = _GEOGRAPHIC.get(path.lower(), path)
            yield Fact(name, f"{ends} {static[path]}".strip() + points)
    if variables := variables_of(split):
        yield Fact("Variables", some_of(variables, _MAX_LISTED))


def _axis(labels: Array, units: str, is_extent: bool) -> str:
    units = f" {units}" if units and units != "1" else ""
    if len(labels) <= (1 if is_extent else _MAX_LISTED) or labels.dtype.kind not in "iufMm":
        return some_of([*labels], _MAX_LISTED) + units
    ends = f"{format_value(labels[0])} to {format_value(labels[-1])}{units}"
    if labels.dtype.kind in "iuf":
        steps = np.diff(labels.astype(np.float64))
        if not ((steps > 0).all() or (steps < 0).all()):
            low, high = np.fmin.reduce(labels), np.fmax.reduce(labels)
            ends = f"{format_value(low)} to {format_value(high)}{units}"
        elif np.allclose(steps, steps.mean(), rtol=0.01, atol=0):
            return f"{ends}, {len(labels):,} values {format_number(abs(steps.mean()))} apart"
    return f"{ends}, {len(labels):,} values"
