"""The dimensions whose steps have names, so that stores can be aligned along them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hubzarr._common.paths import ancestors, basename, parent
from hubzarr.indexing.agreement.differences import Profile
from hubzarr.indexing.agreement.labels import UNNAMED
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema


class Axis(NamedTuple):
    """A labelled dimension of one store."""

    along: Mapping[str, int]  # the columns and static arrays that have it, and where in their shape
    static: str | None = None  # the array that holds its labels
    listed: tuple[str | int, ...] = ()  # or else the labels themselves


def axes_of(schema: Schema, profile: Profile) -> dict[str, Axis]:
    """By a name that is the same in every store. No two of them share a dimension."""
    find = _of_anndata if schema.convention == "anndata" else _of_arrays
    axes, taken = {}, set[tuple[str, int]]()
    for name, axis in find(schema, profile):
        along = dict(place for place in axis.along.items() if place not in taken)
        if along.keys() & schema.columns.keys() and name not in axes:
            axes[name] = axis._replace(along=along)
            taken.update(along.items())
    return axes


def _of_anndata(schema: Schema, profile: Profile) -> Iterator[tuple[str, Axis]]:
    recipes = schema.columns | schema.static
    for labels in profile.labels.values():
        frame, size = parent(labels.static), recipes[labels.static].shape[:1]
        matrices = ("X", "layers/") if frame == "var" else ("raw/X",)
        names = (
            name for name in recipes if name.startswith((*matrices, frame + "/", frame + "m/"))
        )
        yield frame, Axis({n: 0 for n in names if recipes[n].shape[:1] == size}, labels.static)
    for name, recipe in schema.columns.items():
        if name.startswith("obsm/") and len(recipe.shape) == 1:  # by position, as anndata does
            yield name, Axis({name: 0}, listed=(*range(recipe.shape[0] or 0),))


def _of_arrays(schema: Schema, profile: Profile) -> Iterator[tuple[str, Axis]]:
    """Coordinates come first, then lists in attributes, then other arrays of text."""
    recipes = schema.columns | schema.static
    statics = (labels.static for labels in profile.labels.values())
    vectors = {name: recipes[name] for name in statics if len(recipes[name].shape) == 1}
    for name in sorted(vectors, key=lambda name: -name.count("/")):
        if vectors[name].dims == (basename(name),):
            below = {n: r for n, r in recipes.items() if parent(name) in ancestors(n)}
            yield name, Axis(_having(below, basename(name), vectors[name].shape[0]), name)
    for claim in profile.claims.values():
        if claim.kind == "names" and claim.attribute:
            along = _as_long(schema, len(claim.value))
            yield claim.attribute, Axis(along, listed=(*claim.value,))
    for name, recipe in vectors.items():
        if recipe.dtype.kind in "OSU":
            (dim,), (size,) = recipe.dims, recipe.shape
            named = not UNNAMED.fullmatch(dim)
            yield name, Axis(_having(recipes, dim, size) if named else _as_long(schema, size), name)


def _having(recipes: Mapping[str, Recipe], dim: str, size: int | None) -> dict[str, int]:
    once = {name: r.dims.index(dim) for name, r in recipes.items() if r.dims.count(dim) == 1}
    return {name: at for name, at in once.items() if recipes[name].shape[at] == size}


def _as_long(schema: Schema, size: int | None) -> dict[str, int]:
    """The dimension of this length, if the rows have only one."""
    found = [
        (name, at, dim)
        for name, recipe in schema.columns.items()
        for at, dim in enumerate(recipe.dims)
        if recipe.shape[at] == size
    ]
    dims = {dim for _, _, dim in found}
    if len(dims) == 1 and not UNNAMED.fullmatch(found[0][2]):
        return _having(schema.columns | schema.static, found[0][2], size)
    if len(found) != 1:
        return {}
    vectors = (name for name, recipe in schema.static.items() if recipe.shape == (size,))
    return {found[0][0]: found[0][1]} | dict.fromkeys(vectors, 0)
