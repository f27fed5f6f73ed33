"""Our part of the dataset card: its text, and the tags that describe the data."""

from collections.abc import Sequence

import numpy as np

from hubzarr._common.templating import render
from hubzarr.card.about import About
from hubzarr.card.distributions import HEADINGS, table_of
from hubzarr.card.overview import (
    ArrayFacts,
    Overview,
    arrays_of,
    codec_packages,
    first_columns,
    merge_arrays,
)
from hubzarr.card.picture import PICTURE_FILE
from hubzarr.card.portraits import Portrait
from hubzarr.card.snippets import load_snippet, stock_snippet, web_url
from hubzarr.card.tables import Tables
from hubzarr.card.thumbnails import picture_axes
from hubzarr.indexing.choices import OUTCOMES
from hubzarr.indexing.model import Split

_MAX_SPLITS = 20
_MAX_SCHEMAS = 3
_MAX_COLUMNS = 30
_MAX_ARRAYS = 15
_MAX_LINES = 40  # of one split's statistics
_POWERS = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B", "1T")
_MODALITIES = {"anndata": "tabular", "ome": "image", "replay": "timeseries"}


def render_card(
    overview: Overview, portraits: Sequence[Portrait], tables: Tables, about: About, given: About
) -> str:
    """Write the Markdown. What was ``given`` as an option may be Markdown itself."""
    splits = overview.splits
    if not splits:
        return "This dataset holds no Zarr stores."
    schemas: dict[object, list[Split]] = {}
    for split in splits:
        columns = ((name, kind.dtype, kind.shape) for name, kind in split.columns.get().items())
        schemas.setdefault((split.config, split.row_dim, *columns), []).append(split)
    shown = [overview.example, *(s for s in splits if s is not overview.example)][:_MAX_SCHEMAS]
    return render(
        "card.md",
        about=about,
        given=given,
        splits=splits,
        outcomes=OUTCOMES,
        stored=overview.stored,
        several_configs=overview.several_configs,
        shown={key: preview.table.num_rows for key, preview in tables.previews.items()},
        portraits=[portrait for portrait in portraits if portrait.facts],
        picture=PICTURE_FILE if PICTURE_FILE in tables.files else None,
        url=web_url(overview, overview.example),
        has_arrays=bool(tables.files),
        schemas=[
            (group, first_columns(group[0], _MAX_COLUMNS), _static_arrays(group[0]))
            for group in list(schemas.values())[:_MAX_SCHEMAS]
        ],
        headings=HEADINGS,
        statistics=[(s, lines) for s in shown if (lines := table_of(overview, s, _MAX_LINES))],
        more_schemas=len(schemas) - _MAX_SCHEMAS,
        load=load_snippet(overview, overview.example),
        stock=stock_snippet(overview, overview.example),
        packages=codec_packages(overview.splits),
        max_splits=_MAX_SPLITS,
        max_arrays=_MAX_ARRAYS,
    )


def _static_arrays(split: Split) -> list[ArrayFacts]:
    columns = split.columns.get()  # which in a join by position include coordinates
    loose = (array for array in arrays_of(split) if array.rows is None and not array.column)
    return merge_arrays(array for array in loose if array.path not in columns)


def size_category(rows: int) -> str:
    power = len(str(rows)) - 4
    if power < 0:
        return "n<1K"
    return f"{_POWERS[power]}<n<{_POWERS[power + 1]}" if power + 1 < len(_POWERS) else "n>1T"


def card_tags(splits: Sequence[Split]) -> list[str]:
    return ["zarr", *sorted({tag for split in splits for tag in _modalities(split)})]


def _modalities(split: Split) -> set[str]:
    if split.convention in _MODALITIES:
        return {_MODALITIES[split.convention]}
    tags = set()
    columns = split.columns.get()
    names = {word.lower() for name, kind in columns.items() for word in (name, *kind.dims)}
    if names & {"lat", "latitude"} and names & {"lon", "longitude"}:
        tags.add("geospatial")
    if "time" in split.row_dim.lower():
        tags.add("timeseries")
    if any(
        c.dtype == np.uint8 and picture_axes(c.shape, c.dims, c.dtype) for c in columns.values()
    ):
        tags.add("image")
    if not tags and columns and all(len(kind.shape) < 2 for kind in columns.values()):
        tags.add("tabular")
    return tags
