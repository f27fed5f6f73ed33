"""What an index says twice must agree. Each check raises ``ValueError``, and reads no file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.paths import as_folder, join
from hubzarr.arrays.spec import is_array, parse_spec
from hubzarr.errors import DataError
from hubzarr.indexing import format_1
from hubzarr.indexing.fields import require
from hubzarr.indexing.model import (
    Detail,
    Entry,
    Piece,
    Split,
    StorePage,
    digest_of_files,
    digest_of_stores,
)
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.storage.hashes import File
from hubzarr.stores.record import FORMAT_VERSION

_ROLES = {
    "categorical": {"categories"},
    "nullable": {"mask"},
    "csr": {"data", "indices", "indptr"},
    "episode": {"ends"},
}


def check_summary(stated: StorePage, entries: list[Entry]) -> None:
    found = StorePage.of(entries)
    totals = [(page.count, page.rows, page.episodes, page.extent) for page in (stated, found)]
    require(totals[0] == totals[1], "a page holds other stores than its summary says")


def check_split(split: Split, rows: int, entries: Sequence[Entry] | None) -> None:
    """``entries`` are its stores, unless some lie in pages."""
    name = f"the split {split.name!r}"
    require(split.pages and split.rows == rows, f"the rows of {name} do not add up")
    if entries is not None:
        alike = split.digest == digest_of_stores(entries)
        require(alike, f"the stores of {name} are not those that its digest is of")
        require(len({entry.name for entry in entries}) == len(entries), f"{name} repeats a store")


def check_files(entry: Entry, files: Sequence[File]) -> None:
    totals = len(files), sum(file.size for file in files), digest_of_files(files)
    alike = totals == (entry.files, entry.bytes, entry.digest)
    require(alike, f"the files of the store {entry.name!r} do not add up to its totals")


def check_detail(entry: Entry, detail: Detail, split: Split) -> None:
    name, schema, arrays = f"the store {entry.name!r}", detail.schema, detail.arrays
    require(1 <= schema.format_version <= FORMAT_VERSION, f"{name} is of no known version")
    require(_is_member(schema, split), f"{name} has other columns than its split")
    require(schema.coordinate in (None, *schema.columns), f"{name} lacks its coordinate")
    require(entry.rows == 1 or not schema.is_one_step, f"a column of {name} has no row axis")
    require("" in detail.groups or "" in arrays, f"{name} has no root")
    for path, group in detail.groups.items():
        has_attributes = isinstance(group.get("attributes") or {}, dict)
        require(has_attributes and not is_array(group), f"{path!r} in {name} is no group")
    for column, recipe in [*schema.columns.items(), *schema.static.items()]:
        shapes = {path: arrays[path].metadata["shape"] for path in recipe.arrays}
        require(_fits(recipe, shapes, entry.rows), f"{column!r} in {name} does not fit its arrays")


def _is_member(schema: Schema, split: Split) -> bool:
    types = split.columns.get()
    if split.choices.join != "exact":  # reading checks each column as it aligns it
        return True
    if schema.convention == "ome":  # images may differ in everything, and labels may be absent
        return schema.columns.keys() <= types.keys()
    return schema.columns.keys() == types.keys() and all(
        recipe.shape == types[name].shape for name, recipe in schema.columns.items()
    )


def _fits(recipe: Recipe, shapes: Mapping[str, list[int]], rows: int) -> bool:
    if not recipe.paths.keys() >= _ROLES.get(recipe.encoding, set()):
        return False
    if recipe.encoding == "constant":
        return len(recipe.values) == rows
    if recipe.encoding == "image":
        finest = ((shapes[image.levels[0]], image.dims) for image in recipe.images if image)
        return len(recipe.images) == rows and all(len(a) == len(b) for a, b in finest)
    if recipe.array is None:
        return True
    expected = list(recipe.shape)
    if recipe.axis is not None:
        expected.insert(recipe.axis, rows)
    if recipe.coding and recipe.coding.characters:
        expected.append(recipe.coding.characters)
    return shapes[recipe.array] == expected and (recipe.axis or -1) < len(expected)


@dataclass(frozen=True)
class ListedArray:
    """An array of a store, and what the rest of the index says of it."""

    entry: Entry
    path: str
    metadata: Json
    recipe: Recipe | None  # that reads it, in format 1

    def check(self, pieces: Mapping[int, Piece]) -> None:
        """Each piece lies at the key of its cell, and covers its rows."""
        entry, label = self.entry, join(self.entry.path, self.path)
        try:
            spec = parse_spec(self.metadata, label)
        except DataError as error:
            cause = str(error).rpartition(". ")[0]  # without its advice, which is for a store
            raise ValueError(f"it holds unusable metadata ({cause})") from None
        if self.recipe:
            format_1.check_recipe(self.recipe, spec, label)
        keys, zips = spec.keys, set(entry.zips)
        require(max(pieces, default=-1) < keys.grid.size, f"a cell is outside the grid of {label}")
        cells = np.array([*pieces], np.int64)
        low, high = (corner.tolist() for corner in keys.grid.boxes(cells))
        names = keys.names(cells, as_folder(self.path))
        for (blob, _, rows), name, *box in zip(pieces.values(), names, low, high, strict=True):
            if blob.zipped:
                placed = blob.path in zips and blob.zipped.name == join(entry.root_in_zip, name)
            else:
                placed = entry.folder is not None and blob.path == join(entry.folder, name)
            if not placed or (rows and rows not in zip(*box, strict=True)):
                raise ValueError(f"{blob.path} is not the cell of {label} that it is listed as")
