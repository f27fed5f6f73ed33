"""What all conventions use: the values of small arrays, and plain recipes."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from hubzarr._common.paths import basename
from hubzarr.arrays import dtypes
from hubzarr.arrays.dtypes import Array
from hubzarr.errors import DataError
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import UNREAD
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

LARGEST_READ = 128 * 10**6
_MOMENT = r"(mean|avg|average|median|std|stdev|stddev|variance|min|minimum|max|maximum|sum|count)s?"
_STATISTIC = re.compile(
    rf"(.*[_.-])?({_MOMENT}|std_dev|squares|has_nans)|(statistics|stats)_.*", re.IGNORECASE
)


def is_statistic(path: str) -> bool:
    """Whether an array is named as a summary of its own store's rows."""
    folders = path.lower().split("/")[:-1]
    return bool(_STATISTIC.fullmatch(basename(path)) or {"stats", "statistics"} & {*folders})


def stored_values(store: Store[Readable], path: str) -> Array | None:
    """A small array's stored values; None if it is large or its codec is not installed."""
    array = store.arrays[path]
    try:
        array.require_codecs()
    except DataError:
        return None
    return store.read_whole(array).copy() if array.spec.nbytes <= LARGEST_READ else None


def decoded_values(store: Store[Readable], recipe: Recipe) -> Array | None:
    """A small array's decoded values; None if they cannot be had."""
    values = stored_values(store, recipe.paths["array"])
    if values is not None and recipe.coding:
        try:
            return recipe.coding.decode(values)
        except (OverflowError, ValueError):
            return None  # the store is still worth having, and reading this column explains
    if values is not None and "categories" in recipe.paths:
        categories = stored_values(store, recipe.paths["categories"])
        return None if categories is None else categories[values]
    return values


def digest(store: Store[Readable], recipe: Recipe) -> str:
    """A hash of the values. In format 1, unequal integers or bytes may share one."""
    values = decoded_values(store, recipe)
    if values is None:
        return UNREAD
    if store.format_version > 1:
        data = ascii(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()
        data = values.dtype.str.encode() + data
    elif values.dtype.kind in "iuf":
        data = np.where(values == values, values + 0.0, np.nan).astype("<f8").tobytes()
    elif values.dtype.kind in "OUS":
        items = (v.decode(errors="replace") if type(v) is bytes else v for v in values.flat)
        data = "\0".join(map(str, items)).encode(errors="surrogatepass")
    else:
        data = values.dtype.str.encode() + values.tobytes()
    return hashlib.sha256(str(values.shape).encode() + data).hexdigest()[:16]


def dense(store: Store[Readable], path: str, axis: int | None = None) -> Recipe:
    """An array as it is stored. With no ``axis`` it is static, or all of it is one row."""
    spec = store.arrays[path].spec
    kept = [at for at in range(len(spec.shape)) if at != axis]
    shape, dims = tuple(spec.shape[at] for at in kept), tuple(spec.dim_names[at] for at in kept)
    dtype = dtypes.from_numpy_json(dtypes.to_numpy_json(spec.dtype))  # as the index will give it
    return Recipe("dense", dtype, shape, dims, paths={"array": path}, axis=axis)


def commonest_length(store: Store[Readable], axes: Mapping[str, int]) -> int:
    """The length that most of the bytes share, on the axis that is given for each array."""
    weights: Counter[int] = Counter()
    for path, axis in axes.items():
        spec = store.arrays[path].spec
        if len(spec.shape) > axis:
            weights[spec.shape[axis]] += spec.nbytes
    return max(weights, key=lambda length: (weights[length], length), default=0)


def along_axis(
    store: Store[Readable], paths: Iterable[str], axis: int, count: int
) -> dict[str, Recipe]:
    """A dense column for each array that has ``count`` steps on ``axis``."""
    return {
        path or "data": dense(store, path, axis)
        for path in paths
        if store.arrays[path].spec.shape[axis : axis + 1] == (count,)
    }
