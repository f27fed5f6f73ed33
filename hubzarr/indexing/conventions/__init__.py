"""Work out the rows of a store. Each module knows one convention."""

from hubzarr.arrays.times import Ordinals
from hubzarr.errors import DataError
from hubzarr.indexing.conventions import anndata, labelled, ome, plain, replay
from hubzarr.indexing.conventions.hierarchy import Hierarchy, dense
from hubzarr.indexing.rows import Rows, arrays_of

__all__ = ["Hierarchy", "describe"]

_FIELDS = (anndata.describe, ome.describe, replay.describe)


def describe(store: Hierarchy, row_dim: str | int | None = None) -> Rows:
    """Describe the rows of ``store``, along ``row_dim`` (a name or an axis) if one is given."""
    rows = next(filter(None, (convention(store) for convention in _FIELDS)), None)
    if rows is None or row_dim not in (None, rows.dim, *([0] if rows.convention != "ome" else [])):
        rows = labelled.describe(store, row_dim) or plain.describe(store, row_dim)

    recipes = [*rows.columns.values(), *rows.static.values()]
    used = {path for recipe in recipes for path in arrays_of(recipe)}
    rows.static |= {path or "data": dense(store, path) for path in store.arrays if path not in used}
    if rows.coordinate is not None:
        try:
            values = store.values(rows.columns[rows.coordinate])
        except OverflowError as error:
            raise DataError(
                f"Cannot decode {rows.coordinate!r} in {store.label}: {error}."
            ) from None
        ordinals = None if values is None else Ordinals.of(values)
        rows.extent = ordinals.extent() if ordinals else None
    return rows
