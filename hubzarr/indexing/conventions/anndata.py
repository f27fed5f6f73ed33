"""AnnData: a row is a cell."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hubzarr._common.paths import ancestors, join
from hubzarr._common.text import listed
from hubzarr.indexing.conventions.common import dense, digest
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_PER_CELL = ("X", "layers", "raw/X", "obs", "obsm")
_STATIC = ("var", "varm", "raw/var", "raw/varm", "uns")


def describe(store: Store[Readable]) -> Schema | None:
    count = _cells(store, "")
    return None if count is None else _table(store, "", count)


def describe_inside(store: Store[Readable]) -> Schema | None:
    """Tables or matrices that fill another kind of store, such as SpatialData with no images."""
    if store.format_version < 2:
        return None
    weights: Counter[str] = Counter()
    for path, array in store.arrays.items():
        weights.update(dict.fromkeys(ancestors(path), array.spec.nbytes))
    tables = {path: n for path in store.groups if (n := _cells(store, path)) is not None}
    matrices = {
        path: recipe.shape[0] or 0
        for path in store.groups
        if (recipe := _element(store, path)) and recipe.encoding in ("csr", "csc")
    }
    found = tables or matrices
    if 2 * sum(weights[path] for path in found) <= weights[""]:
        return None
    largest = max(found, key=weights.__getitem__)
    if tables:
        return _table(store, largest, found[largest])
    others = [path for path in store.children("") if path not in _STATIC]
    return _table(store, "", found[largest], others if largest else [""])


def _cells(store: Store[Readable], root: str) -> int | None:
    index = _index(store, join(root, "obs"))
    if index is None or join(root, "var") not in store.groups or len(index.shape) != 1:
        return None
    return index.shape[0] or 0


def _table(
    store: Store[Readable], root: str, count: int, per_cell: Sequence[str] = _PER_CELL
) -> Schema:
    schema = Schema("anndata", "obs", count, {})
    for top in per_cell:
        for path, recipe in _elements(store, join(root, top)):
            if recipe.encoding == "csc":
                schema.notes.append(
                    f"{path} is left out of the rows: it is CSC, so one cell is spread over the "
                    "whole matrix. Convert it with .tocsr(), or read it through open_zarr."
                )
            elif recipe.shape[:1] == (count,):
                of_genes = top in ("X", "layers", "raw/X")
                dims = ("var",) if of_genes else recipe.dims[1:]
                dims = dims[: len(recipe.dims) - 1]
                column = replace(recipe, shape=recipe.shape[1:], dims=dims, axis=0)
                schema.columns[path or "data"] = column
    for top in _STATIC:
        found = _elements(store, join(root, top))
        schema.static.update((p, r) for p, r in found if r.encoding not in ("csr", "csc"))
    for frame, matrix in (("var", "var"), ("raw/var", "raw/X")):
        genes = _index(store, path := join(root, frame))
        if genes and (matrix == "var" or join(root, matrix) in schema.columns):
            schema.anchors[f"{path} (genes and their order)"] = digest(store, genes)
    others = [path for path in store.groups if path != root and _cells(store, path) is not None]
    if others and store.format_version > 1:
        schema.notes.append(
            f"The table {listed(others, 3)} is left out of the rows. Upload its folder as a store "
            "of its own, or read it through open_zarr."
        )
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
        paths = {role: join(path, name) for role, name in names.items()}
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
