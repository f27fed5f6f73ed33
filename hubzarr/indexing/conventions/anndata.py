"""AnnData: a row is a cell."""

from collections.abc import Iterator

from hubzarr.arrays import dtypes
from hubzarr.indexing.conventions.hierarchy import Hierarchy, dense
from hubzarr.indexing.schema import Recipe, Schema

_PER_CELL = ("X", "layers", "raw/X", "obs", "obsm")
_STATIC = ("var", "varm", "raw/var", "raw/varm", "uns")


def describe(store: Hierarchy) -> Schema | None:
    index = _index(store, "obs")
    if index is None or "var" not in store.groups or len(index["shape"]) != 1:
        return None
    rows = Schema("anndata", "obs", index["shape"][0], {})
    for top in _PER_CELL:
        for path, recipe in _elements(store, top):
            if recipe["encoding"] == "csc":
                rows.notes.append(
                    f"{path} is left out of the rows: it is CSC, so one cell is spread over the "
                    "whole matrix. Convert it with .tocsr(), or read it through open_zarr."
                )
            elif recipe["shape"][:1] == [rows.count]:
                dims = recipe["dims"][1:] if top.startswith("obs") else ["var"]
                row = {"shape": recipe["shape"][1:], "dims": dims[: len(recipe["dims"]) - 1]}
                rows.columns[path] = recipe | row | {"axis": 0}
    for top in _STATIC:
        found = _elements(store, top)
        rows.static |= {
            p: recipe for p, recipe in found if recipe["encoding"] not in ("csr", "csc")
        }
    for frame, matrix in (("var", "var"), ("raw/var", "raw/X")):
        genes = _index(store, frame)
        if genes and (matrix == "var" or matrix in rows.columns):
            rows.anchors[f"{frame} (genes and their order)"] = store.digest(genes)
    return rows


def _index(store: Hierarchy, frame: str) -> Recipe | None:
    name = store.groups.get(frame, {}).get("_index")
    return _element(store, f"{frame}/{name}") if isinstance(name, str) else None


def _elements(store: Hierarchy, path: str) -> Iterator[tuple[str, Recipe]]:
    """The element at ``path``, or those inside it if it is a mapping or a data frame."""
    if recipe := _element(store, path):
        yield path, recipe
    elif store.groups.get(path, {}).get("encoding-type") in (None, "dict", "dataframe"):
        for child in store.children(path):
            if not child.endswith("/__categories"):
                yield from _elements(store, child)


def _element(store: Hierarchy, path: str) -> Recipe | None:
    if path in store.arrays:
        # Before anndata 0.8, the codes pointed at their categories.
        categories = f"{path.rpartition('/')[0]}/{store.arrays[path].spec.attrs.get('categories')}"
        if categories in store.arrays:
            return _categorical(store, path, categories)
        return dense(store, path)
    attrs = store.groups.get(path, {})
    kind = str(attrs.get("encoding-type") or f"{attrs.get('h5sparse_format')}_matrix")

    def has(*names: str) -> bool:
        return all(f"{path}/{name}" in store.arrays for name in names)

    if kind == "categorical" and has("codes"):
        labels = _element(store, f"{path}/categories")
        return labels and _categorical(store, f"{path}/codes", labels["array"])
    if kind.startswith("nullable-") and has("values", "mask"):
        recipe = dense(store, f"{path}/values") | {"encoding": "nullable", "mask": f"{path}/mask"}
        return recipe | {"dtype": "|O"} if "string" in kind else recipe
    shape = attrs.get("shape") or attrs.get("h5sparse_shape")
    if kind in ("csr_matrix", "csc_matrix") and has("data", "indices", "indptr") and shape:
        return {
            "encoding": kind[:3],
            "dtype": dtypes.to_numpy_json(store.arrays[f"{path}/data"].spec.dtype),
            "shape": list(shape),
            "dims": ["dim_0", "dim_1"],
            **{role: f"{path}/{role}" for role in ("data", "indices", "indptr")},
        }
    return None


def _categorical(store: Hierarchy, codes: str, categories: str) -> Recipe:
    recipe = dense(store, codes)
    types = {"dtype": "|O", "stored": recipe["dtype"]}
    return recipe | {"encoding": "categorical", "categories": categories} | types
