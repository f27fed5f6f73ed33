"""Where a split's values lie: its extent, and the labels of its levels, bands and the like."""

import numpy as np

from hubzarr._common.paths import basename
from hubzarr._common.text import format_range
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
            text = _axis(labels, static[path], basename(path).lower())
            yield Fact(_GEOGRAPHIC.get(path.lower(), path), text)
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


def _axis(labels: Array, units: str, name: str) -> str:
    units, kind = f" {units}" if units and units != "1" else "", labels.dtype.kind
    most = 1 if name in (*_GEOGRAPHIC, "x", "y") else _MAX_LISTED
    if len(labels) <= most or kind not in "iufMm":
        return some_of([*labels], _MAX_LISTED) + units
    numbers = (labels - labels[0] if kind in "Mm" else labels).astype(np.float64)
    steps, ends, apart = np.diff(numbers), labels[[0, -1]], ""
    if _GEOGRAPHIC.get(name) == "Longitude" and _are_even(around := (steps + 180) % 360 - 180):
        steps = around  # a grid may cross the date line, or Greenwich
    if _are_even(steps):
        step = labels[1] - labels[0] if kind in "Mm" else steps.mean()
        apart = f" {format_value(abs(step))} apart"
    elif not ((steps > 0).all() or (steps < 0).all()):
        ends = np.array([np.fmin.reduce(labels), np.fmax.reduce(labels)])
    spelled = format_range(*ends.tolist()) if kind == "f" else " to ".join(map(format_value, ends))
    return f"{spelled}{units}, {len(labels):,} values{apart}"


def _are_even(steps: Array) -> bool:
    return bool(steps.all()) and np.allclose(steps, steps.mean(), rtol=0.01, atol=0)
