"""Where a split's values lie: its extent, and the labels of its levels, bands and the like."""

from typing import Any

import numpy as np

from hubzarr._common.paths import basename
from hubzarr._common.text import format_number, format_range
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array
from hubzarr.card.about import root_attributes
from hubzarr.card.overview import Overview
from hubzarr.card.portraits.common import Fact, Findings, some_of
from hubzarr.card.portraits.timeline import format_date, format_duration
from hubzarr.indexing.conventions import anemoi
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
    variables = root_attributes(store).get("variables")
    if anemoi.recognises(store.schema) and isinstance(variables, list) and not split.labels.get():
        yield Fact("Variables", some_of(variables, _MAX_LISTED))


def _axis(labels: Array, units: str, is_extent: bool) -> str:
    units = f" {units}" if units and units != "1" else ""
    if len(labels) <= (1 if is_extent else _MAX_LISTED) or labels.dtype.kind not in "iufMm":
        return some_of([*map(_label, labels)], _MAX_LISTED) + units
    ends = f"{_label(labels[0])} to {_label(labels[-1])}{units}"
    if labels.dtype.kind in "iuf":
        steps = np.diff(labels.astype(np.float64))
        if not ((steps > 0).all() or (steps < 0).all()):
            ends = f"{_label(np.fmin.reduce(labels))} to {_label(np.fmax.reduce(labels))}{units}"
        elif np.allclose(steps, steps.mean(), rtol=0.01, atol=0):
            return f"{ends}, {len(labels):,} values {format_number(abs(steps.mean()))} apart"
    return f"{ends}, {len(labels):,} values"


def _label(value: Any) -> Any:
    if isinstance(value, np.timedelta64) and not np.isnat(value):
        return format_duration(float(value.astype("m8[us]").astype(np.int64)))
    if isinstance(value, np.datetime64):
        return format_date(value)
    return format_number(float(value)) if isinstance(value, np.floating) else value
