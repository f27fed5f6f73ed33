"""Where a split's values lie: its extent, and the labels of its levels, bands and the like."""

import numpy as np

from hubzarr._common.paths import basename
from hubzarr._common.text import format_number, format_range
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array
from hubzarr.card.overview import Overview, variables_of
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
    static = {basename(name): name for name in store.schema.static if name not in columns}
    dims = [*dict.fromkeys(d for kind in columns.values() for d in kind.dims if d in static)]
    dims = dims[:_MAX_DIMS]

    def units(name: str) -> str:
        return store.schema.static[static[name]].units or ""

    found = gather(lambda dim: overview.labels(split, dim), dims, _MAX_DIMS)
    for dim, labels in zip(dims, found, strict=True):
        if labels is not None and len(labels):
            place = _GEOGRAPHIC.get(dim.lower())
            text = _axis(labels, units(dim), bool(place) or dim.lower() in ("x", "y"))
            yield Fact(place or dim, text)
    for name, path in static.items():  # those of a curved or unstructured grid
        if name.lower() in _GEOGRAPHIC and name not in dims and not split.labels.get():
            degrees = overview.values(store, path)
            if degrees is not None and degrees.dtype.kind in "iuf" and np.isfinite(degrees).any():
                ends = format_range(float(np.nanmin(degrees)), float(np.nanmax(degrees)))
                points = f", at {degrees.size:,} points" if degrees.size > 1 else ""
                yield Fact(_GEOGRAPHIC[name.lower()], f"{ends} {units(name)}".strip() + points)
    if variables := variables_of(split):
        yield Fact("Variables", some_of(variables, _MAX_LISTED))


def _axis(labels: Array, units: str, is_extent: bool) -> str:
    units = f" {units}" if units and units != "1" else ""
    if len(labels) <= (1 if is_extent else _MAX_LISTED) or labels.dtype.kind not in "iufMm":
        return some_of([*map(format_value, labels)], _MAX_LISTED) + units
    ends = f"{format_value(labels[0])} to {format_value(labels[-1])}{units}"
    if labels.dtype.kind in "iuf":
        steps = np.diff(labels.astype(np.float64))
        if not ((steps > 0).all() or (steps < 0).all()):
            low, high = np.fmin.reduce(labels), np.fmax.reduce(labels)
            ends = f"{format_value(low)} to {format_value(high)}{units}"
        elif np.allclose(steps, steps.mean(), rtol=0.01, atol=0):
            return f"{ends}, {len(labels):,} values {format_number(abs(steps.mean()))} apart"
    return f"{ends}, {len(labels):,} values"
