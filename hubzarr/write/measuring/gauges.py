"""Which arrays give the statistics of a column, and how their stored values become its values."""

import math
import re
from dataclasses import dataclass, field, replace

import numpy as np

from hubzarr.arrays.cf import Coding
from hubzarr.arrays.dtypes import Array, DType, Ints, item_bytes
from hubzarr.arrays.summaries import Summary
from hubzarr.errors import DataError
from hubzarr.indexing.agreement.labels import UNNAMED
from hubzarr.indexing.conventions.common import stored_values
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema, is_mask
from hubzarr.indexing.statistics.accounts import MOST_CHANNELS
from hubzarr.read.values import objects
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_PLACE = re.compile(
    r"(.*_)?(r?lat|r?lon|latitude|longitude|n?[xy]|[ij]|[xy][ct]|rows?|col(umn)?s?|n?cells?|"
    r"south_north|west_east|northing|easting|width|values)(_.*)?",
    re.IGNORECASE,
)
_CHANNELS, _FEW_CHANNELS = 2048, 16
_MOST_VALUES = 2**62
_CHUNK_BYTES = 2**30  # each worker decodes one whole, which a copy need not


class UnmeasurableError(Exception):
    """The column gets no statistics. Reading it gives them, or says what is wrong with it."""


@dataclass(frozen=True, eq=False)
class Entries:
    """What the values of a sparse matrix need beside them."""

    indices: Readable
    bounds: Ints  # where each row starts, and the last one stops
    width: int


@dataclass(frozen=True, eq=False)
class Gauge:
    """How one array is measured."""

    path: str
    edges: tuple[int, ...]  # of the spans of the store's rows, each of which gets a summary
    axis: int | None = None  # of the rows; with none, there is only one span
    axes: dict[str, int] = field(default_factory=dict)  # of the channels
    labels: bool = False
    coding: Coding | None = None
    categories: Array | None = None  # and then None, which the code -1 picks
    entries: Entries | None = None

    def decoded(self, stored: Array) -> Array:
        """``stored`` may be overwritten."""
        if self.categories is not None:
            if (
                stored.size
                and not -1 <= stored.min() <= int(stored.max()) < len(self.categories) - 1
            ):
                raise UnmeasurableError
            return self.categories.take(stored.astype(np.int64))
        try:
            return self.coding.decode(stored) if self.coding else stored
        except (OverflowError, ValueError):
            raise UnmeasurableError from None

    def value_bytes(self, stored: DType) -> int:
        """About what one value takes while it is measured."""
        if self.categories is not None:
            return item_bytes(self.categories.dtype)
        decoded = np.dtype(self.coding.decoded) if self.coding else stored
        return max(item_bytes(decoded), item_bytes(stored), 4)

    def summary(self, values: Array) -> Summary:
        """Of decoded chunks, which are stacked on a first axis."""
        return Summary.of(values, {dim: at + 1 for dim, at in self.axes.items()}, self.labels)


def counts_labels(schema: Schema, name: str) -> bool:
    """Whether the whole numbers of a column may name things."""
    return is_mask(schema.convention, name) or not schema.columns[name].shape


def is_small(recipe: Recipe) -> bool:
    """Whether a column is measured by reading its rows, since its chunks alone do not give them."""
    characters = recipe.coding and recipe.coding.characters
    return bool(characters) or recipe.encoding in ("nullable", "episode", "constant")


def gauges_of(
    store: Store[Readable], schema: Schema, edges: tuple[int, ...]
) -> dict[str, list[Gauge]]:
    """By column, for those that can be measured chunk by chunk on this machine."""
    found = {}
    for name, recipe in schema.columns.items():
        if is_small(recipe) or recipe.dtype.kind in "cV":
            continue
        try:
            gauges = _gauges(store, recipe, Gauge("", edges, labels=counts_labels(schema, name)))
            arrays = [store.arrays[gauge.path] for gauge in gauges]
            for array in arrays:
                array.require_codecs()
        except (DataError, UnmeasurableError):
            continue
        size = sum(math.prod(array.spec.shape) for array in arrays)
        divisible = len(edges) == 2 or all(gauge.axis is not None for gauge in gauges)
        fits = all(array.spec.chunk_bytes <= _CHUNK_BYTES for array in arrays)
        if divisible and fits and size < _MOST_VALUES and (size or recipe.encoding == "csr"):
            found[name] = gauges
    return found


def _gauges(store: Store[Readable], recipe: Recipe, blank: Gauge) -> list[Gauge]:
    if recipe.encoding == "image":
        sizes = zip(recipe.dims, recipe.shape, strict=True)
        dims = [
            d for d, size in sizes if d.lower() in ("c", "channel") and 0 < (size or 0) <= _CHANNELS
        ]
        return [
            replace(blank, path=image.levels[0], axes={d: image.dims.index(d) for d in dims})
            for image in filter(None, recipe.images)
        ]
    if recipe.encoding == "csr":
        path, entries = recipe.paths["data"], _entries(store, recipe)
        return [replace(blank, path=path, axes=channels_of(recipe), entries=entries)]
    path, axis, categories = recipe.paths["array"], recipe.axis, None
    if recipe.encoding == "categorical":
        if (labels := stored_values(store, recipe.paths["categories"])) is None:
            raise UnmeasurableError
        categories = objects([*labels.tolist(), None])
    axes = {d: at + (axis is not None and at >= axis) for d, at in channels_of(recipe).items()}
    return [
        replace(blank, path=path, axis=axis, axes=axes, coding=recipe.coding, categories=categories)
    ]


def _entries(store: Store[Readable], recipe: Recipe) -> Entries:
    data, indices = (store.arrays[recipe.paths[role]] for role in ("data", "indices"))
    indices.require_codecs()
    pointers, (width,) = stored_values(store, recipe.paths["indptr"]), recipe.shape
    if pointers is None or not width or not len(data.spec.shape) == len(indices.spec.shape) == 1:
        raise UnmeasurableError
    bounds, size = pointers.astype(np.int64), min(*data.spec.shape, *indices.spec.shape)
    if bounds.ndim != 1 or (np.diff(bounds, prepend=0, append=size) < 0).any():
        raise UnmeasurableError
    if (np.diff(bounds) > width).any():  # then entries share a place, and a row may not fit memory
        raise UnmeasurableError
    return Entries(indices, bounds, width)


def channels_of(recipe: Recipe) -> dict[str, int]:
    """The dimensions of a row whose steps are kinds of things and not places, with their axes."""
    sizes = [size or 0 for size in recipe.shape]
    if recipe.dims == ("var",):
        return {"var": 0} if sizes[0] <= MOST_CHANNELS else {}

    def is_channel(dim: str, size: int) -> bool:
        if not UNNAMED.fullmatch(dim):
            return recipe.dims.count(dim) == 1 and not _PLACE.fullmatch(dim)
        shortest = len(sizes) > 2 and sum(1 < other <= size for other in sizes) == 1
        return len(sizes) == 1 or size <= _FEW_CHANNELS or shortest

    found = [at for at, dim in enumerate(recipe.dims) if is_channel(dim, sizes[at])]
    while math.prod(sizes[at] for at in found) > _CHANNELS:
        found.remove(max(found, key=sizes.__getitem__))
    return {recipe.dims[at]: at for at in found}
