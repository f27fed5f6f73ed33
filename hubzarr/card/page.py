"""One self-contained HTML page that shows a dataset."""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hubzarr._common.templating import render
from hubzarr._common.text import clip, natural_key
from hubzarr.arrays.dtypes import Ints
from hubzarr.card.about import stated_by
from hubzarr.card.cells import Cells
from hubzarr.card.credits import about_of
from hubzarr.card.distributions import HEADINGS, charts, described, table_of
from hubzarr.card.figures import Figure
from hubzarr.card.layouts import draw_layouts
from hubzarr.card.overview import (
    ArrayFacts,
    ColumnFacts,
    Overview,
    arrays_of,
    first_columns,
    merge_arrays,
    zarr_format,
)
from hubzarr.card.picture import plane_shown
from hubzarr.card.portraits import portray
from hubzarr.card.sample import read_sample
from hubzarr.card.snippets import load_snippet, stock_snippet, web_url
from hubzarr.card.spreading import thinned
from hubzarr.card.thumbnails import Scale
from hubzarr.indexing.model import Split
from hubzarr.indexing.ranges import names_in

_MAX_SPLITS = 12  # shown in full
_MAX_LINES = 200  # of any one table
_MAX_PREVIEW_COLUMNS = 40
_MAX_THUMBNAILS = 400  # of one split
_MIN_BARS = 12
_MAX_LAYOUTS = 12
_MAX_CHARTS = 36
_LEGEND_WIDTH = 170


def render_page(overview: Overview, title: str, readme: bytes | None = None) -> str:
    about = about_of(readme, stated_by(overview))
    page = render(
        "page.html",
        title=title,
        about=about,
        splits=overview.splits,
        stored=overview.stored,
        several_configs=overview.several_configs,
        array_count=sum(len(store.arrays) for split in overview.stored for store in split.stores()),
        zarr_format=zarr_format,
        sections=[_section(overview, split) for split in overview.splits[:_MAX_SPLITS]],
        headings=HEADINGS,
        max_lines=_MAX_LINES,
    )
    return clip(page, len(page))


def _section(overview: Overview, split: Split) -> dict[str, Any]:
    sample = read_sample(overview, split, _MAX_PREVIEW_COLUMNS)
    columns = sample.columns[: 1 + _MAX_PREVIEW_COLUMNS]
    pictures = sum(column.kind == "image" for column in columns)
    rows = thinned(sample.rows, _MAX_THUMBNAILS // max(pictures, 1))
    unmerged = arrays_of(split)
    arrays = merge_arrays(unmerged)
    sizes = sorted(size for array in unmerged for size in array.file_sizes)
    schema = first_columns(split, _MAX_LINES)
    facts = {column.name: column for column in schema}
    layouts, kinds = draw_layouts(arrays, _MAX_LAYOUTS)
    homes = (s for s in overview.stored if (s.config, names_in(s)[0]) == split.key)
    return {
        "split": split,
        "portraits": [portray(overview, home) for home in homes],
        "statistics": table_of(overview, split, _MAX_LINES),
        "measured": bool(described(overview, split)),
        "charts": charts(overview, split, _MAX_CHARTS),
        "legends": {c.name: _legend(c.scale, facts.get(c.name)) for c in columns if c.scale},
        "layouts": layouts,
        "kinds": kinds,
        "url": web_url(overview, split),
        "columns": columns,
        "rows": list(zip(*(_display(column, rows) for column in columns), strict=True)),
        "notes": sample.notes,
        "schema": schema,
        "tree": list(_tree(arrays)),
        "arrays": len(arrays),
        "largest_array": max((sum(array.file_sizes) for array in arrays), default=0),
        "sharded": any(array.spec.shards for array in unmerged),
        "sizes": sizes,
        "histogram": _histogram(sizes),
        "load": load_snippet(overview, split),
        "stock": stock_snippet(overview, split),
    }


def _legend(scale: Scale, column: ColumnFacts | None) -> Figure:
    figure = Figure("Colour scale", plane_shown(column) if column else "", _LEGEND_WIDTH)
    figure.colour_bar(2, scale, column.units if column else "", _LEGEND_WIDTH)
    return figure


def _display(column: Cells, rows: Ints) -> list[Any]:
    """Format some cells of a column, with None for the missing ones."""
    every = column.values
    values: Any = [every[at] for at in rows] if isinstance(every, list) else every[rows]
    match column.kind:
        case "text":
            return list(values)
        case "image":
            return [png and base64.b64encode(png).decode() for png in values]
        case "summary":
            return [None if np.ma.is_masked(row) else [*map(_number, row)] for row in values]
        case "list":
            return [f"[{', '.join(map(_number, row))}]" for row in values]
    if values.dtype.kind in "mM":
        values = _in_coarsest_unit(values)
    return [None if value is np.ma.masked else _number(value) for value in values]


def _number(value: object) -> str:
    if isinstance(value, np.datetime64):
        return str(value).replace("T", " ")
    return f"{value:.5g}" if isinstance(value, np.floating) else str(value)


def _in_coarsest_unit(times: Any) -> Any:
    """Drop the trailing zeros that all the times have."""
    for unit in ("D", "m", "s", "ms", "us"):
        rounded = times.astype(f"{times.dtype.kind}8[{unit}]")
        if (rounded.compressed() == times.compressed()).all():
            return rounded
    return times


def _tree(arrays: Sequence[ArrayFacts]) -> Iterator[tuple[int, str, ArrayFacts | None]]:
    """The lines of the tree, as (depth, name, array), with None for a group."""

    def order(array: ArrayFacts) -> list[tuple[list[str | int], str]]:
        return [natural_key(part) for part in array.path.split("/")]

    opened: list[str] = []
    for array in sorted(arrays, key=order)[:_MAX_LINES]:
        *groups, name = array.path.split("/")
        for depth, group in enumerate(groups):
            if groups[: depth + 1] != opened[: depth + 1]:
                yield depth, group, None
        opened = groups
        yield len(groups), name or "/", array


def _histogram(sizes: Sequence[int]) -> list[tuple[int, int, int]]:
    """Count files in bins that double in size, as (lower edge, upper edge, count)."""
    counts = Counter(max(size, 1).bit_length() - 1 for size in sizes)
    if not counts:
        return []
    first = max(min(min(counts), max(counts) + 2 - _MIN_BARS), 0)
    last = max(max(counts) + 1, first + _MIN_BARS - 1)
    return [(2**power, 2 ** (power + 1), counts[power]) for power in range(first, last + 1)]
