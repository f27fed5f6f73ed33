"""anemoi: ``data`` by date, variable, member and cell, beside its dates, grid and statistics."""

from hubzarr.indexing.conventions.common import along_axis, is_statistic
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

GRID = ("latitudes", "longitudes", "latitude", "longitude", "steps")
_TIMES = ("dates", "base_dates")


def describe(store: Store[Readable]) -> Schema | None:
    """Older stores name no dimensions, and any array may be as long as the dates by chance."""
    data = store.arrays["data"].spec if "data" in store.arrays else None
    if store.format_version < 2 or data is None or not data.shape or any(data.dims):
        return None
    paths = [path for path in store.paths() if path not in GRID and not is_statistic(path)]
    columns = along_axis(store, [p for p in paths if not p.startswith("_build/")], 0, data.shape[0])
    clock = next((name for name in _TIMES if name in columns and not columns[name].shape), None)
    located = any(name in store.arrays for name in GRID)
    if not (clock and located and len(data.shape) > 3):
        return None
    return Schema("plain", "dim_0", data.shape[0], columns, coordinate=clock)


def recognises(schema: Schema) -> bool:
    data = schema.columns.get("data")
    located = any(name in schema.static for name in GRID)
    return bool(data and len(data.shape) > 2 and located and schema.columns.keys() & _TIMES)
