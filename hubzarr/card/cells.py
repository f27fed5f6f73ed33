"""Turn a column of a batch into cells that a table can show."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hubzarr._common.text import clip, format_shape
from hubzarr.card.thumbnails import Scale, draw_rows, picture_axes

_MAX_LIST = 16  # longer vectors are summarised
STATISTICS = ("min", "mean", "max")


@dataclass(frozen=True)
class Cells:
    """One column of the preview. ``values`` has an entry for each row:

    - scalar: an array of numbers or times, perhaps masked
    - list: the same, with two axes
    - summary: a masked array of the ``STATISTICS`` of rows that have ``shape``
    - text, image: a list of strings or of PNG files, with None for a missing one
    """

    name: str
    kind: Literal["scalar", "list", "summary", "text", "image"]
    values: Any
    shape: tuple[int, ...] = ()
    scale: Scale | None = None  # of images that are drawn with a colour map


def to_cells(
    name: str, rows: NDArray[Any], dims: tuple[str, ...] = (), scale: Scale | None = None
) -> Iterator[Cells]:
    kind, shape = rows.dtype.kind, rows.shape[1:]
    if rows.dtype.names:
        for field in rows.dtype.names:
            yield from to_cells(f"{name}.{field}", rows[field])
    elif kind == "c":  # Arrow has no complex type
        yield from to_cells(f"{name}.real", rows.real, dims)
        yield from to_cells(f"{name}.imag", rows.imag, dims)
    elif kind in "mM" and not shape and (times := _portable_times(rows)) is not None:
        yield Cells(name, "scalar", times)
    elif kind not in "biuf":
        yield Cells(name, "text", [_row_text(rows, at) for at in range(len(rows))])
    elif axes := picture_axes(shape, dims, rows.dtype):
        pngs, scale = draw_rows(rows, axes, scale)
        yield Cells(name, "image", pngs, scale=scale)
    elif not shape:
        yield Cells(name, "scalar", _portable_numbers(rows))
    elif len(shape) == 1 and shape[0] <= _MAX_LIST:
        yield Cells(name, "list", _portable_numbers(rows))
    else:
        yield Cells(name, "summary", _summarise(rows), shape)


def _portable_numbers(rows: NDArray[Any]) -> NDArray[Any]:
    if rows.dtype.kind == "f":
        return rows.astype(np.float32 if rows.itemsize <= 4 else np.float64)
    return rows.astype(rows.dtype.newbyteorder("="))


def _portable_times(rows: NDArray[Any]) -> NDArray[Any] | None:
    """Cast to a unit that Parquet has; None if Python's own types could not hold the times."""
    unit, _ = np.datetime_data(rows.dtype)
    kind = rows.dtype.kind
    if unit in ("ps", "fs", "as", "generic") or (kind == "m" and unit in ("Y", "M")):
        return None
    missing = np.isnat(rows)
    seconds = rows[~missing].astype(f"{kind}8[s]").astype(np.int64)
    year_1, year_10000 = -62_135_596_800, 253_402_300_800
    if ((seconds < year_1) | (seconds >= year_10000)).any():
        return None
    return np.ma.MaskedArray(
        rows.astype(f"{kind}8[{unit if unit in ('us', 'ns') else 'ms'}]"), missing
    )


def _summarise(rows: NDArray[Any]) -> NDArray[np.float64]:
    summary = np.full((len(rows), len(STATISTICS)), np.nan)
    for at, row in enumerate(rows):
        values = np.ma.compressed(row) if np.ma.isMaskedArray(row) else row
        finite = np.isfinite(values)
        if not finite.all():
            values = values[finite]
        if values.size:
            with np.errstate(over="ignore", invalid="ignore"):
                summary[at] = values.min(), values.mean(dtype=np.float64), values.max()
    return np.ma.MaskedArray(summary, np.isnan(summary))


def _row_text(rows: NDArray[Any], at: int) -> str | None:
    if rows.ndim == 1:
        return _text(rows[at])
    row = rows[at]
    items = ", ".join(_text(item) or "" for item in row.flat[:_MAX_LIST])
    return clip(
        f"[{items}]" if row.size <= _MAX_LIST else f"{format_shape(row.shape)} [{items}, …]"
    )


def _text(value: object) -> str | None:
    if value is None or value is np.ma.masked:
        return None
    if isinstance(value, np.datetime64 | np.timedelta64) and np.isnat(value):
        return None
    if isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] == "generic":
        return str(value.view(np.int64))  # with no unit, NumPy cannot print it
    if isinstance(value, np.void):
        return clip(f"0x{value.tobytes()[:100].hex()}")
    if isinstance(value, bytes):
        try:
            return clip(value.decode())
        except UnicodeDecodeError:
            return clip(f"0x{value[:100].hex()}")
    return clip(str(value))
