"""What a notebook shows for a dataset."""

from collections.abc import Mapping
from itertools import islice

from hubzarr._common.templating import render

_MAX_COLUMNS = 100


def schema_html(
    title: str,
    rows: int,
    columns: Mapping[str, tuple[str, tuple[int | None, ...], tuple[str, ...], str]],
) -> str:
    """Return a table of ``columns``, which maps names to (dtype, shape, dims, encoding)."""
    shown = list(islice(columns.items(), _MAX_COLUMNS))
    return render("schema.html", title=title, rows=rows, columns=shown, count=len(columns))
