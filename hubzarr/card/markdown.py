"""Our part of the dataset card: its text, and the tags that describe the data."""

from collections.abc import Mapping, Sequence

import numpy as np

from hubzarr._common.templating import render
from hubzarr.card.arrays import merge_arrays
from hubzarr.card.overview import Overview, SplitFacts
from hubzarr.card.snippets import load_snippet, stock_snippet
from hubzarr.card.thumbnails import picture_axes

_MAX_SPLITS = 20
_MAX_SCHEMAS = 3
_MAX_COLUMNS = 30
_MAX_ARRAYS = 15
_POWERS = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B", "1T")
_MODALITIES = {"anndata": "tabular", "ome": "image", "replay": "timeseries"}


def render_card(overview: Overview, shown: Mapping[tuple[str, str], int], has_arrays: bool) -> str:
    """Write the Markdown. ``shown`` counts the rows in the preview, by config and split."""
    splits = overview.splits
    if not splits:
        return "This dataset holds no Zarr stores."
    example = next((split for split in splits if split.name == "train"), splits[0])
    schemas: dict[object, list[SplitFacts]] = {}
    for split in splits:
        key = split.config, split.row_dim, *((c.name, c.dtype, c.shape) for c in split.columns)
        schemas.setdefault(key, []).append(split)
    return render(
        "card.md",
        splits=splits,
        several_configs=len({split.config for split in splits}) > 1,
        shown=shown,
        has_arrays=has_arrays,
        schemas=[
            (group, merge_arrays(array for array in group[0].arrays if array.rows is None))
            for group in list(schemas.values())[:_MAX_SCHEMAS]
        ],
        more_schemas=len(schemas) - _MAX_SCHEMAS,
        load=load_snippet(overview, example),
        stock=stock_snippet(overview, example),
        stores=sum(len(split.stores) for split in splits),
        max_splits=_MAX_SPLITS,
        max_columns=_MAX_COLUMNS,
        max_arrays=_MAX_ARRAYS,
    )


def size_category(rows: int) -> str:
    power = len(str(rows)) - 4
    if power < 0:
        return "n<1K"
    return f"{_POWERS[power]}<n<{_POWERS[power + 1]}" if power + 1 < len(_POWERS) else "n>1T"


def card_tags(splits: Sequence[SplitFacts]) -> list[str]:
    return ["zarr", *sorted({tag for split in splits for tag in _modalities(split)})]


def _modalities(split: SplitFacts) -> set[str]:
    if split.convention in _MODALITIES:
        return {_MODALITIES[split.convention]}
    tags = set()
    columns = split.columns
    names = {name.lower() for column in columns for name in (column.name, *column.dims)}
    if names & {"lat", "latitude"} and names & {"lon", "longitude"}:
        tags.add("geospatial")
    if "time" in split.row_dim.lower():
        tags.add("timeseries")
    if any(c.dtype == np.uint8 and picture_axes(c.shape, c.dims, c.dtype) for c in columns):
        tags.add("image")
    if not tags and columns and all(len(column.shape) < 2 for column in columns):
        tags.add("tabular")
    return tags
