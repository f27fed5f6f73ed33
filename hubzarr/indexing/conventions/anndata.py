"""AnnData: a row is a cell."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hubzarr.indexing.conventions.common import dense, digest
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_PER_CELL = ("X", "layers", "raw/X", "obs", "obsm")
_STATIC = ("var", "varm", "raw/var", "raw/varm", "uns")


def describe(store: Store[Readable]) -> Schema | None:
    index = _index(store, "obs")
    if index is None or "var" not in store.groups or len(index.shape) != 1:
        return None
    schema = Schema("anndata", "obs", index.shape[0] or 0, {})
    for top in _PER_CELL:
        for path, recipe in _elements(store, top):
            if recipe.encoding == "csc":
                schema.notes.append(
                    f"{path} is left out of the rows: it is CSC, so one cell is spread over the "
                    "whole matrix. Convert it with .tocsr(), or read it through open_zarr."
                )
            elif recipe.shape[:1] == index.shape:
                dims = recipe.dims[1:] if top.startswith("obs") else ("var",)
                dims = dims[: len(recipe.dims) - 1]
                schema.columns[path] = replace(recipe, shape=recipe.shape[1:], dims=dims, axis=0)
    for top in _STATIC:
        found = _elements(store, top)
        schema.static.update((p, r) for p, r in found if r.encoding not in ("csr", "csc"))
    for frame, matrix in (("var", "var"), ("raw/var", "raw/X")):
        genes = _index(store, frame)
        if genes and (matrix == "var" or matrix in schema.columns):
            schema.anchors[f"{frame} (genes and their order)"] = digest(store, genes)
    return schema


def _index(store: Store[Readable], frame: str) -> Recipe | None:
    name = store.attrs(frame).get("_index")
    return _element(store, f"{frame}/{name}") if isinstance(name, str) else None


def _elements(store: Store[Readable], path: str) -> Iterator[tuple[str, Recipe]]:
    """The element at ``path``, or those inside it if it is a mapping or a data frame."""
    if recipe := _element(store, path):
        yield path, recipe
    elif store.attrs(path).get("encoding-type") in (None, "dict", "dataframe"):
        for child in store.children(path):
            if not child.endswith("/__categories"):
                yield from _elements(store, child)


def _element(store: Store[Readable], path: str) -> Recipe | None:
    if path in store.arrays:
        # Before anndata 0.8, the codes pointed at their categories.
        categories = f"{path.rpartition('/')[0]}/{store.arrays[path].spec.attrs.get('categories')}"
        if categories in store.arrays:
            return _categorical(store, path, categories)
        return dense(store, path)
    attrs = store.attrs(path)
    kind = str(attrs.get("encoding-type") or f"{attrs.get('h5sparse_format')}_matrix")

    def parts(**names: str) -> dict[str, str] | None:
        paths = {role: f"{path}/{name}" for role, name in names.items()}
        return paths if all(each in store.arrays for each in paths.values()) else None

    if kind == "categorical" and parts(array="codes"):
        labels = _element(store, f"{path}/categories")
        return labels and _categorical(store, f"{path}/codes", labels.paths["array"])
    if kind.startswith("nullable-") and (paths := parts(array="values", mask="mask")):
        recipe = replace(dense(store, paths["array"]), encoding="nullable", paths=paths)
        return replace(recipe, dtype=np.dtype(object)) if "string" in kind else recipe
    shape = attrs.get("shape") or attrs.get("h5sparse_shape")
    paths = parts(data="data", indices="indices", indptr="indptr")
    if kind in ("csr_matrix", "csc_matrix") and paths and shape:
        dtype = dense(store, paths["data"]).dtype
        return Recipe(kind[:3], dtype, tuple(shape), ("dim_0", "dim_1"), paths=paths)
    return None


def _categorical(store: Store[Readable], codes: str, categories: str) -> Recipe:
    raw, paths = dense(store, codes), {"array": codes, "categories": categories}
    return Recipe("categorical", np.dtype(object), raw.shape, raw.dims, raw.dtype, paths=paths)
