"""An index of format 1 has no checksum, so its copies are compared with what they were made from.

Each check raises ``ValueError``.
"""

from collections.abc import Callable

import numpy as np

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import join
from hubzarr.arrays import cf, dtypes
from hubzarr.arrays.spec import ArraySpec, consolidated
from hubzarr.indexing.fields import require
from hubzarr.indexing.model import Detail, Entry, Split, digest_of_stores
from hubzarr.indexing.recipes import ColumnType, Recipe
from hubzarr.indexing.schema import Column
from hubzarr.storage.hashes import File


def check_types(entry: Entry, detail: Detail, split: Split) -> None:
    """The columns of a split are those of its stores, widened if there are several."""
    types, alone = split.columns.get(), split.digest == digest_of_stores([entry])
    for name, recipe in detail.schema.columns.items():
        own = ColumnType(recipe.encoding, recipe.dtype, recipe.shape, recipe.dims, recipe.stored)
        holds = own == types[name] if alone else np.can_cast(own.dtype, types[name].dtype)
        require(holds, f"the column {name!r} has another type in {entry.name!r} than in its split")
    for name, recipe in [*detail.schema.columns.items(), *detail.schema.static.items()]:
        decoded = recipe.coding is None or recipe.dtype == np.dtype(recipe.coding.decoded)
        named = len(recipe.dims) == len(recipe.shape) or detail.schema.convention == "anndata"
        require(decoded and named, f"the recipe of {name!r} contradicts itself")


def check_recipe(recipe: Recipe, spec: ArraySpec, label: str) -> None:
    if recipe.encoding in ("dense", "cf"):
        stored = Column.of(recipe, decode=False).dtype
        typed = dtypes.to_numpy_json(stored) == dtypes.to_numpy_json(spec.dtype)
        require(typed and _is_coded(recipe, spec), f"it decodes {label} against its metadata")


def _is_coded(recipe: Recipe, spec: ArraySpec) -> bool:
    if (coding := recipe.coding) is None:
        return "coding" not in recipe.written
    # Bounds inherit their units, and the values of times have a say in their dtype.
    stated = cf.coding_of(spec, 1) or cf.Coding(coding.decoded)
    numbers = [(c.view, c.mask, c.scale, c.offset) for c in (coding, stated)]
    dated = not stated.units or (coding.units, coding.calendar) == (stated.units, stated.calendar)
    return numbers[0] == numbers[1] and dated


def check_metadata(entry: Entry, detail: Detail, read: Callable[[str], bytes | None]) -> None:
    """The metadata that hubzarr wrote, outside zips, has to give the hashes of its files."""
    if not entry.managed or entry.folder is None:
        return
    listed = {file.path: file for file in detail.other_files}
    nodes = {**detail.groups, **{p: _as_written(a.metadata) for p, a in detail.arrays.items()}}
    files = {p: file for p in nodes if (file := listed.get(join(entry.folder, p, "zarr.json")))}
    if "" in files and "" in detail.groups:
        root = consolidated(nodes[""], {path: nodes[path] for path in files if path})
        if _has(files[""], jsonio.dumps(root)):
            return
    for path, file in files.items():
        # Someone may have edited the file before it was indexed, and laid it out otherwise.
        if not _has(file, jsonio.dumps(nodes[path])) and _has(file, data := read(file.path) or b""):
            found = jsonio.loads(data, file.path)
            found.pop("consolidated_metadata", None)
            require(found == nodes[path], f"its copy of {file.path} differs from that file")


def _as_written(metadata: Json) -> Json:
    """The index keeps the shape apart, and so loses its place."""
    return {key: metadata.get(key) for key in ("zarr_format", "node_type", "shape")} | metadata


def _has(file: File, data: bytes) -> bool:
    return bool(file.matches(file.hashed_alike(data)))
