"""Datasets and folders in a form that can be written down and compared."""

from pathlib import Path

import numpy as np

import hubzarr

RELEASE = Path(__file__).parent / "0.1.0"
FORMAT_2 = Path(__file__).parent / "format_2"


def plain(value):
    """A value as strict JSON."""
    if hasattr(value, "levels"):
        return [plain(np.asarray(value.level(level))) for level in range(value.levels)]
    if value is None or value is np.ma.masked:
        return None
    if hasattr(value, "calendar"):
        return f"{value.isoformat()} {value.calendar}"
    if isinstance(value, np.datetime64 | np.timedelta64):
        return str(value)
    if isinstance(value, np.ndarray):
        return [plain(item) for item in value] if value.ndim else plain(value[()])
    if isinstance(value, np.void):
        return {name: plain(value[name]) for name in value.dtype.names}
    value = value.item() if isinstance(value, np.generic) else value
    return repr(value) if isinstance(value, bytes) or value != value else value


def typed(value):
    """The dtype of a value, or its class if it has none, and the value."""
    return [str(getattr(value, "dtype", type(value).__name__)), plain(value)]


def contents(target, name, **options):
    """All that the split ``config/split`` holds."""
    config, split = name.split("/")
    dataset = hubzarr.load(target, config, split=split, **options)
    return {
        "schema": [
            [name, str(column.dtype), list(column.shape), list(column.dims), column.encoding]
            for name, column in dataset.schema.items()
        ],
        "static": {name: typed(values) for name, values in dataset.static.items()},
        "rows": [{name: typed(value) for name, value in row.items()} for row in dataset],
    }


def figures(target, name, columns, **options):
    """The statistics of these columns of numbers."""
    config, split = name.split("/")
    found = hubzarr.load(target, config, split=split, **options).statistics(columns)
    return {n: [*map(float, (s.count, s.min, s.max, s.mean, s.std))] for n, s in found.items()}


def files(folder):
    """The bytes of each file, by its path."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def send(verb, sources, step, target):
    """Call ``pack`` or ``upload`` as a step says."""
    return verb([sources / name for name in step["sources"]], target, **step["options"])
