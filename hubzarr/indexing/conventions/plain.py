"""Any store: a row is a step of the leading axis that most of the bytes share."""

from hubzarr._common.text import listed
from hubzarr.errors import UsageError
from hubzarr.indexing.conventions import scalars
from hubzarr.indexing.conventions.common import along_axis, commonest_length, dense
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store


def describe(store: Store[Readable], row_dim: str | int | None) -> Schema:
    paths = store.paths()
    specs = sorted((store.arrays[path].spec for path in paths), key=lambda spec: -spec.nbytes)
    axes = {name: axis for spec in reversed(specs) for axis, name in enumerate(spec.dim_names)}
    if row_dim not in axes and (scalar := scalars.called(store, row_dim)):
        whole = {path: dense(store, path) for path in paths}
        return Schema("plain", scalar, 1, whole, coordinate=scalar)
    axis = axes.get(row_dim) if isinstance(row_dim, str) else row_dim or 0
    if axis is None or (row_dim is not None and axis not in axes.values()):
        raise UsageError(
            f"{store.label} has no dimension {row_dim!r} to take rows from. "
            f"Pass --row-dim one of {listed(axes)}, or the number of an axis."
        )
    count = commonest_length(store, dict.fromkeys(paths, axis))
    columns = along_axis(store, paths, axis, count)
    names = (spec.dim_names[axis] for spec in specs if spec.shape[axis : axis + 1] == (count,))
    time = columns.get("time")
    clock = "time" if time and not time.shape and time.dtype.kind in "iufMm" else None
    return Schema("plain", next(names, "dim_0"), count, columns, coordinate=clock)
