"""The card's one picture. Its thumbnails are the preview's, so that it reads no data."""

import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hubzarr._common.templating import render
from hubzarr._common.text import clip
from hubzarr.card.distributions import charts
from hubzarr.card.figures import FULL, HALF, Figure, bars, printable
from hubzarr.card.overview import ColumnFacts, Overview, arrays_of, first_columns
from hubzarr.card.portraits import Portrait
from hubzarr.card.previews import Preview
from hubzarr.card.sample import MAX_COLUMNS
from hubzarr.card.spelling import format_value
from hubzarr.card.spreading import spread
from hubzarr.card.thumbnails import picture_axes
from hubzarr.indexing.choices import SplitKey
from hubzarr.indexing.model import Split

PICTURE_FILE = "viewer/overview.svg"
_MAX_STRIPS, _MAX_ROWS, _THUMBNAILS = 2, 3, 6
_MARGIN, _HEADING, _SIDE = 20, 24, 120


def draw_picture(
    overview: Overview, portraits: Sequence[Portrait], previews: Mapping[SplitKey, Preview]
) -> dict[str, bytes]:
    """The file, which shows the split that stands for all."""
    split, figures = overview.example, []
    if preview := previews.get(split.key):
        columns = [c for c in first_columns(split, MAX_COLUMNS) if c.name in preview.images]
        columns.sort(key=lambda column: not column.units)  # quantities before flags and masks
        figures += [_strip(split, preview, column) for column in columns[:_MAX_STRIPS]]
    for portrait in portraits:
        if portrait.config == split.config and split.name in portrait.splits:
            figures += portrait.figures
    figures = figures + charts(overview, split, 2 * _MAX_ROWS) or [_sizes(split)]

    placed, x, y, bottom, rows = [], 0, 0, 0, 1
    for figure in figures:
        if x + figure.width > FULL:
            if (rows := rows + 1) > _MAX_ROWS:
                break
            x, y = 0, bottom + _MARGIN
        heading = clip(printable(figure.title), 40), printable(figure.note)
        note = clip(heading[1], max(figure.width // 6 - len(heading[0]) * 5 // 4, 2))
        placed.append((_MARGIN + x, _MARGIN + _HEADING + y, heading[0], note, figure))
        x, bottom = x + figure.width + FULL - 2 * HALF, max(bottom, y + _HEADING + figure.height)
    width = max(left + figure.width for left, *_, figure in placed) + _MARGIN
    drawn = render("overview.svg", placed=placed, width=width, height=bottom + 2 * _MARGIN)
    return {PICTURE_FILE: drawn.encode()}


def _sizes(split: Split) -> Figure:
    sizes = Counter[str]()
    for array in arrays_of(split):
        sizes[array.path or "/"] += sum(array.file_sizes)
    return bars("Arrays", "stored bytes", sizes.most_common())


def plane_shown(column: ColumnFacts) -> str:
    """Say so if a thumbnail shows only part of a row."""
    kind = column.kind
    axes = kind.encoding != "image" and picture_axes(kind.shape, kind.dims, kind.dtype)
    others = [
        d for at, d in enumerate(kind.dims) if axes and at not in axes and kind.shape[at] != 1
    ]
    return f"at the first {' and '.join(others)}" if others else ""


def _strip(split: Split, preview: Preview, column: ColumnFacts) -> Figure:
    table = preview.table
    present = [
        (at, cell["bytes"]) for at, cell in enumerate(table[column.name].to_pylist()) if cell
    ]
    note = ", ".join(filter(None, (column.description, plane_shown(column))))
    figure = Figure(column.name, note, FULL if len(present) > 2 else HALF)
    if not present:
        return figure
    shown = [present[k] for k in spread(range(len(present)), min(len(present), _THUMBNAILS))]
    sizes = [struct.unpack_from(">2I", png, 16) for _, png in shown]
    tall = max(_SIDE * height // max(width, height) for width, height in sizes)
    names = (split.coordinate, "well", "name") if split.convention == "ome" else (split.coordinate,)
    label = next((name for name in names if name in table.column_names), None)
    for place, (at, png) in enumerate(shown):
        x = place * (FULL - _SIDE) / (_THUMBNAILS - 1)
        width, height = (_SIDE * side / max(sizes[place]) for side in sizes[place])
        figure.png(png, x, 0, width, height, "none")
        figure.box("frame", x, 0, width, height)
        caption = _caption(table[label][at]) if label else f"row {preview.rows[at]:,}"
        figure.text(x, tall + 14, clip(caption, 19), "faint")
    figure.height = tall + 18
    if scale := preview.scales.get(column.name):
        figure.colour_bar(tall + 24, scale, column.units, 2 * _SIDE + 6)
    return figure


def _caption(cell: Any) -> str:
    if not cell.is_valid:
        return ""
    if pa.types.is_timestamp(cell.type):  # as_py() would import pandas
        return format_value(np.datetime64(cell.value, cell.type.unit).astype("M8[s]"))
    if pa.types.is_duration(cell.type):
        return format_value(np.timedelta64(cell.value, cell.type.unit))
    return format_value(cell.as_py())
