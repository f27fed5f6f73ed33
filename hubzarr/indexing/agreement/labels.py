"""Which static arrays say where a column's values lie, or what they are of."""

import math
import re
from collections.abc import Hashable
from typing import NamedTuple

from hubzarr._common.paths import basename
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.conventions import anemoi
from hubzarr.indexing.conventions.common import is_statistic
from hubzarr.indexing.conventions.replay import ENDS
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import UNREAD, Schema

CLASS_LABELS = ("classes", "class_names", "label_names", "categories")
UNNAMED = re.compile(r"dim_\d+")
# Other scalars, such as a time, a station or a member, tell the stores of a series apart.
_SCALAR_LABEL = re.compile(
    r"p?lev(el)?|pressure(_level)?|height|depth|(isobaric|heightAbove|depthBelow)\w+"
    r"|band|channel|wavelength|(proj:)?epsg|proj:code"
)


class Labels(NamedTuple):
    """A static array that must be the same in every store that has it."""

    static: str
    required: bool  # whether every store must have it
    digest: Hashable = None  # equal only for equal values


def labels_of(member: Member) -> dict[str, Labels]:
    """By what a message calls them."""
    schema = member.schema
    if schema.convention == "anndata":
        return _genes(member)
    if schema.convention == "ome":
        return {}
    shapes = {(recipe.dims, recipe.shape): recipe for recipe in schema.columns.values()}.values()
    declared = {
        name
        for recipe in schema.columns.values()
        for name in str(member.arrays.get(recipe.array or "", {}).get("coordinates", "")).split()
    }
    formulas = " ".join(str(attrs.get("formula_terms", "")) for attrs in member.arrays.values())
    terms = set(formulas.split())
    is_anemoi = anemoi.recognises(schema)

    def counts(name: str, recipe: Recipe) -> bool:
        if (is_anemoi and name in anemoi.GRID) or basename(name) in {*CLASS_LABELS, *terms}:
            return True
        if not recipe.shape:
            return basename(name) in declared and bool(_SCALAR_LABEL.fullmatch(basename(name)))
        along = any(lies_along(recipe, column) for column in shapes)
        return along and not _is_per_store(schema, name, recipe)

    return {
        repr(name): Labels(name, name in schema.anchors, _digest(schema, name, recipe))
        for name, recipe in schema.static.items()
        if name in schema.anchors or counts(name, recipe)
    }


def _is_per_store(schema: Schema, name: str, recipe: Recipe) -> bool:
    """Statistics, and what has an entry for each episode or for other steps than the rows."""
    if schema.convention == "replay" and recipe.shape[0] == schema.static[ENDS].shape[0]:
        return True
    if schema.dim in recipe.dims and not UNNAMED.fullmatch(schema.dim):
        return True
    return name.startswith("_build/") or (recipe.dtype.kind in "biuf" and is_statistic(name))


def lies_along(static: Recipe, column: Recipe) -> bool:
    """Where dimensions have no names, lengths have to tell."""
    if not any(map(UNNAMED.fullmatch, (*static.dims, *column.dims))):
        own = set(zip(static.dims, static.shape, strict=True))
        return not own.isdisjoint(zip(column.dims, column.shape, strict=True))
    ndim = len(static.shape)
    runs = (column.shape[at : at + ndim] for at in range(len(column.shape)))
    return math.prod(size or 0 for size in static.shape) > 1 and static.shape in runs


def _genes(member: Member) -> dict[str, Labels]:
    schema, found = member.schema, {}
    for anchor in schema.anchors:
        frame = anchor.split()[0]
        name = f"{frame}/{member.groups.get(frame, {}).get('_index')}"
        if name in schema.static:
            found[anchor] = Labels(name, True, _digest(schema, anchor, schema.static[name]))
    return found


def _digest(schema: Schema, anchor: str, recipe: Recipe) -> str | None:
    digest = schema.anchors.get(anchor, UNREAD)
    telling = schema.format_version > 1 or recipe.dtype.kind in "fMmU"
    return digest if telling and digest != UNREAD else None
