"""Work out the rows of a store. Each module knows one convention."""

from hubzarr.arrays.times import Ordinals
from hubzarr.indexing.conventions import anndata, labelled, ome, plain, replay
from hubzarr.indexing.conventions.hierarchy import Hierarchy, dense
from hubzarr.indexing.schema import Schema, arrays_of

__all__ = ["Hierarchy", "describe"]

_FIELDS = (anndata.describe, ome.describe, replay.describe)


def describe(store: Hierarchy, row_dim: str | int | None = None) -> Schema:
    """Describe the rows of ``store``, along ``row_dim`` (a name or an axis) if one is given."""
    rows = next(filter(None, (convention(store) for convention in _FIELDS)), None)
    if rows is None or not _lie_along(rows, row_dim):
        rows = labelled.describe(store, row_dim) or plain.describe(store, row_dim)

    recipes = [*rows.columns.values(), *rows.static.values()]
    used = {path for recipe in recipes for path in arrays_of(recipe)}
    rows.static |= {path or "data": dense(store, path) for path in store.arrays if path not in used}
    if rows.coordinate is not None:
        _survey_coordinate(store, rows, rows.coordinate)
    return rows


def _lie_along(rows: Schema, row_dim: str | int | None) -> bool:
    # Images are no axis of any array, so for them 0 asks for something else.
    return row_dim in (None, rows.dim) or (row_dim == 0 and rows.convention != "ome")


def _survey_coordinate(store: Hierarchy, rows: Schema, name: str) -> None:
    """Note its range and direction, so that ``sel`` can pass the store by unread."""
    values = store.values(rows.columns[name])
    if values is None or (ordinals := Ordinals.of(values)) is None:
        return
    rows.extent = ordinals.extent()
    if len(values) > 1 and (ordinals.numbers[1:] < ordinals.numbers[:-1]).all():
        rows.columns[name]["descending"] = True
