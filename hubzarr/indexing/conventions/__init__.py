"""Work out the rows of a store. Each module knows one convention."""

from dataclasses import replace

from hubzarr.arrays.times import Ordinals
from hubzarr.indexing.conventions import anemoi, anndata, labelled, ome, plain, replay
from hubzarr.indexing.conventions.common import decoded_values, dense
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_FIELDS = (
    anndata.describe,
    ome.describe,
    replay.describe,
    anndata.describe_inside,
    anemoi.describe,
)


def describe(store: Store[Readable], row_dim: str | int | None = None) -> Schema:
    """Describe the rows of ``store``, along ``row_dim`` (a name or an axis) if one is given."""
    schema = next(filter(None, (convention(store) for convention in _FIELDS)), None)
    if schema is None or not _lie_along(schema, row_dim):
        schema = labelled.describe(store, row_dim) or plain.describe(store, row_dim)

    recipes = [*schema.columns.values(), *schema.static.values()]
    used = {path for recipe in recipes for path in recipe.arrays}
    rest = {path or "data": dense(store, path) for path in store.arrays if path not in used}
    schema = replace(schema, static=schema.static | rest, format_version=store.format_version)
    return _surveyed(store, schema)


def _lie_along(schema: Schema, row_dim: str | int | None) -> bool:
    # Images are no axis of any array, so for them 0 asks for something else.
    return row_dim in (None, schema.dim) or (row_dim == 0 and schema.convention != "ome")


def _surveyed(store: Store[Readable], schema: Schema) -> Schema:
    """Note the coordinate's range and direction, so that ``sel`` can pass the store by unread."""
    if (name := schema.coordinate) is None:
        return schema
    values = decoded_values(store, schema.columns[name])
    if values is None or (ordinals := Ordinals.of(values.ravel())) is None:
        return schema
    earlier, later = ordinals.numbers[:-1], ordinals.numbers[1:]
    ties = (later == earlier) & (store.format_version > 1)
    falls = bool(((later < earlier) | ties).all() and not ties.all())
    columns = schema.columns | {name: replace(schema.columns[name], descending=falls)}
    return replace(schema, columns=columns, extent=ordinals.extent())
