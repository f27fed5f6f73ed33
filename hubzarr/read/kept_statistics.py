"""The statistics of a split's columns, merged from those that are kept of its stores."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hubzarr._common.threads import gather
from hubzarr.arrays.runs import Runs
from hubzarr.arrays.statistics import Tally
from hubzarr.arrays.summaries import Summary
from hubzarr.errors import DataError
from hubzarr.indexing.schema import Column
from hubzarr.read.joins.readers import missing
from hubzarr.read.table import Part, Table


def kept_statistics(
    table: Table, names: Iterable[str] | None = None, along: bool = False, rows: Runs | None = None
) -> dict[str, Summary] | None:
    """By column, of ascending ``rows`` or else all. None unless each store has them for its rows.

    A column of which none are kept is left out. Only with ``along`` do summaries have their
    channels, and counts of more than a few hundred labels.
    """
    rows = table.rows if rows is None else rows
    with suppress(DataError):  # the values can still be read, and `index --stats` mends this
        parts = table.parts(rows)
        spans = gather(lambda part: _spans_in(part, rows), parts, 8)
        if parts and all(spans):
            chosen = [*zip(parts, spans, strict=True)]
            names = table.schema if names is None else names
            merged = {name: _merged(table, chosen, name, along) for name in names}
            return {name: summary for name, summary in merged.items() if summary}
    return None


def _spans_in(part: Part, rows: Runs) -> dict[int, int]:
    """The length of each span of a store that is among the rows; none if the rows cut one."""
    if (kept := part.entry.statistics.get()) is None:
        return {}
    edges = np.array(kept.edges) + part.start
    taken = np.diff(rows.rank(edges))
    whole = ((taken == 0) | (taken == np.diff(edges))).all()
    return {at: length for at, length in enumerate(taken.tolist()) if length} if whole else {}


def _merged(
    table: Table, chosen: Sequence[tuple[Part, dict[int, int]]], name: str, along: bool
) -> Summary | None:
    column, mode = Column.of(table.split.columns.get()[name]), table.alignment.join.mode
    total, binned = None, True
    for part, spans in chosen:
        if name not in part.entry.schema.columns and mode != "position":
            continue
        if (own := _of_store(table, part, spans, name, along)) is None:
            return None
        if total and total.channels != own.channels:  # images may differ in this
            total, own = total.keeping(), own.keeping()
        total = total.merged(own) if total else own
        binned &= own.histogram is not None or not own.tally.count.any()
    if total and mode == "outer" and column.encoding != "image":
        sizes = zip(column.dims, column.shape, strict=True)
        size = math.prod(length or 0 for dim, length in sizes if dim not in total.channels)
        rows = sum(sum(spans.values()) for _, spans in chosen)
        total = total.filled(size * rows, missing((1,), column))
    return total if binned or not total else replace(total, histogram=None)


def _of_store(
    table: Table, part: Part, spans: Iterable[int], name: str, along: bool
) -> Summary | None:
    """A store's share, in the dtype and at the labels of the split."""
    entry, alignment, kept = part.entry, table.alignment, part.entry.statistics.get()
    recipe, dtype = entry.schema.columns.get(name), table.split.columns.get()[name].dtype
    if not kept or not recipe or (recipe.dtype.kind in "OSU") != (dtype.kind in "OSU"):
        return None
    axes = alignment.axes(entry, name)
    drops = bool(axes) and alignment.join.mode == "inner"
    if not (every := kept.spans(name, along or drops)):
        return None
    summary = Summary.total(every[at] for at in spans).astype(dtype)
    if recipe.encoding == "episode" and part.first_episode:
        summary = Summary(_shifted(summary.tally, part.first_episode))
    for at, axis in axes.items():
        if recipe.dims[at] in summary.channels:
            summary = summary.placed(recipe.dims[at], alignment.places(entry, axis))
        elif drops:
            return None
    if drops and every[0].tally.counts is not None and summary.tally.counts is None:
        return None
    return summary if along else summary.keeping()


def _shifted(tally: Tally, by: int) -> Tally:
    moved = {name: getattr(tally, name) + by for name in ("min", "max", "mean")}
    counts = tally.counts and Counter({label + by: n for label, n in tally.counts.items()})
    return replace(tally, **moved, counts=counts)
