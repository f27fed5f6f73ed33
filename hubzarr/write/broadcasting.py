"""A scalar stands for a column where the other stores have one, as it does for ``xarray.concat``.

ERA5 labels each hour with an ``expver``, which is a scalar in a file of one hour.
"""

from dataclasses import replace

import numpy as np

from hubzarr.arrays.codecs import serializer
from hubzarr.arrays.grid import Grid
from hubzarr.arrays.spec import parse_spec
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import Readable, ZarrArray
from hubzarr.stores.store import Store
from hubzarr.write import metadata


def broadcast(store: Store[ZarrArray], like: Schema) -> Store[ZarrArray]:
    """The same object, if it has no such scalar."""
    arrays = repeated(store, like)
    return replace(store, arrays={**store.arrays, **arrays}) if arrays else store


def repeated(store: Store[Readable], like: Schema) -> dict[str, ZarrArray]:
    """The scalars of a store that are columns in ``like``, with their value in every row."""
    specs = {path: store.arrays[path].spec for path in like.axes().keys() & store.arrays.keys()}
    counts = {s.shape[s.dims.index(like.dim)] for s in specs.values() if like.dim in s.dims}
    if like.convention != "xarray" or len(counts) != 1:
        return {}
    arrays = {}
    for path, spec in sorted(specs.items()):
        recipe, label = like.columns[path], store.arrays[path].label
        rank = bool(recipe.coding and recipe.coding.characters)
        if recipe.shape or like.dim in spec.dims or len(spec.shape) != rank:
            continue
        values = np.repeat(store.arrays[path].read()[None], min(counts), axis=0)
        rows = ZarrArray.in_memory(label, values)
        document = metadata.array_document(
            replace(spec, grid=Grid(values.shape, rows.spec.chunks)),
            rows.spec.chunks,
            [serializer(spec.dtype)],
            [like.dim, *spec.dims],
            restate=like.format_version > 1,
        )
        arrays[path] = ZarrArray(label, parse_spec(document, label), rows.tree, rows.blobs)
    return arrays
