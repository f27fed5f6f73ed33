"""Where a split's values lie: its extent, and the labels of its levels, bands and the like."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from hubzarr._common.paths import basename
from hubzarr._common.text import format_range
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array
from hubzarr.card.overview import Overview, coordinate_of, variables_of
from hubzarr.card.portraits.common import MAX_STORES, Fact, Findings, some_of
from hubzarr.card.spelling import format_value
from hubzarr.indexing.model import Entry, Split

_GEOGRAPHIC = {
    **dict.fromkeys(("lat", "latitude", "latitudes"), "Latitude"),
    **dict.fromkeys(("lon", "longitude", "longitudes"), "Longitude"),
}
_UNITS = {"degrees?_?(north|N)": "Latitude", "degrees?_?(east|E)": "Longitude"}
_MAX_DIMS, _MAX_LISTED = 8, 16
_MAX_PLACES, _SMALL_BYTES = 32, 10**6  # so many stores are read for a coordinate of up to this size
_LEAST_GAP = 10  # degrees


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
    curved = [p for p in static if _kind(store, p) and p not in axes]
    for path in curved[:_MAX_DIMS] if not split.labels.get() else ():
        degrees = overview.values(store, path)
        if degrees is not None and (ends := _extent(store, path, [degrees])):
            points = f", at {degrees.size:,} points" if degrees.size > 1 else ""
            yield Fact(_GEOGRAPHIC.get(path.lower(), path), ends + points)
    if split.choices.join == "position":
        yield from _places(overview, split)
    if variables := variables_of(split):
        yield Fact("Variables", some_of(variables, _MAX_LISTED))


def _places(overview: Overview, split: Split) -> Findings:
    """The coordinates that differ between stores, and which the join has thus made columns."""
    stores, columns = [store for store in split.stores() if store.rows], split.columns.get()
    mixed = "crs" in columns and not any("crs" in store.schema.columns for store in stores)
    paths = [path for path in columns if any(path in store.schema.static for store in stores)]
    for path in [path for path in paths if path != "crs"][:_MAX_DIMS]:
        having = [store for store in stores if path in store.schema.static]
        name, recipe = _GEOGRAPHIC.get(path.lower(), path), having[0].schema.static[path]
        if mixed and recipe.shape and recipe.dtype.kind in "iuf" and not _kind(having[0], path):
            yield Fact(name, "in each store's own CRS")
            continue
        alike = defaultdict(list)  # a row of tiles has one set of latitudes
        for store in having:
            alike[store.contents(path)].append(store)
        size = math.prod(length or 0 for length in recipe.shape) * recipe.dtype.itemsize
        count = min(len(alike), _MAX_PLACES if size <= _SMALL_BYTES else MAX_STORES)
        groups = [*alike.values()]
        groups = [groups[at] for at in np.linspace(0, len(groups) - 1, count).round().astype(int)]
        found = gather(partial(overview.values, name=path), [own[0] for own in groups], MAX_STORES)
        seen = sum(len(own) for own, each in zip(groups, found, strict=True) if each is not None)
        if ends := _extent(having[0], path, [each for each in found if each is not None]):
            share = "all" if seen == len(stores) else f"{seen:,} of {len(stores):,}"
            yield Fact(name, f"{ends}, over {share} stores")


def _kind(store: Entry, path: str) -> str | None:
    """Whether a static array has latitudes or longitudes. Those of cells' corners do not count."""
    recipe = store.schema.static[path]
    stated = next((_UNITS[form] for form in _UNITS if re.fullmatch(form, recipe.units or "")), None)
    if stated and not any({*recipe.dims} <= {*r.dims} for r in store.schema.columns.values()):
        stated = None
    return _GEOGRAPHIC.get(basename(path).lower(), stated)


def _extent(store: Entry, path: str, arrays: Sequence[Array]) -> str:
    """The ends of some values of a static array, or the values if they are names."""
    units = store.schema.static[path].units or ""
    values = np.concatenate([np.ma.compressed(each) for each in arrays] or [np.empty(0)])
    if values.dtype.kind not in "iufMm":
        return some_of([*dict.fromkeys(values.tolist())])
    if not len(values := np.unique(values[np.isfinite(values)])):
        return ""
    if values.dtype.kind in "Mm":
        return " to ".join(dict.fromkeys(map(format_value, values[[0, -1]])))
    ends = _arc(values, units) if _kind(store, path) == "Longitude" else values[[0, -1]]
    spelled = f"{format_range(*ends.tolist())} {units}".strip()
    return spelled + (", eastwards" if ends[0] > ends[1] else "")


def _arc(longitudes: Array, units: str) -> Array:
    """The western and the eastern of these, which ascend. A region may lie where they wrap."""
    numbers = longitudes.astype(np.float64)
    numbers = np.degrees(numbers) if units.strip().startswith("rad") else numbers
    gaps, outside = np.diff(numbers), 360 - (numbers[-1] - numbers[0])
    # The widest gap of a grid that goes all round is a step like any other.
    if len(gaps) and outside >= 0:
        step = np.quantile(np.append(gaps, outside), 0.5, method="lower")
        if gaps[at := int(gaps.argmax())] > max(2 * outside, 2 * step, _LEAST_GAP):
            return longitudes[[at + 1, at]]
    return longitudes[[0, -1]]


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
        if _GEOGRAPHIC.get(name) == "Longitude" and np.isfinite(numbers).all():
            ends = _arc(np.unique(labels), units)
    spelled = format_range(*ends.tolist()) if kind == "f" else " to ".join(map(format_value, ends))
    return f"{spelled}{units}, {len(labels):,} values{apart}"


def _are_even(steps: Array) -> bool:
    return bool(steps.all()) and np.allclose(steps, steps.mean(), rtol=0.01, atol=0)
