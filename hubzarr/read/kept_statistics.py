"""The statistics of a split's columns, merged from those that are kept of its stores."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from hubzarr._common.threads import gather
from hubzarr.arrays.runs import Runs
from hubzarr.arrays.statistics import Tally
from hubzarr.arrays.summaries import Summary
from hubzarr.errors import DataError, UnreachableError
from hubzarr.read.joins.readers import missing
from hubzarr.read.table import Part, Table

_UNUSABLE = (DataError, UnreachableError)  # the values can still be read, if only from a cache
_STORES_AT_ONCE = 8


def covered(table: Table, rows: Runs) -> Runs:
    """Those of these ascending rows that make up spans of which statistics are kept."""

    def spans_in(part: Part) -> Runs:
        return Runs.of(*np.reshape([*_spans(part, rows).values()], (-1, 2)).T)

    with suppress(*_UNUSABLE):
        return Runs.concatenate(gather(spans_in, table.parts(rows), _STORES_AT_ONCE)).merged()
    return rows.slice(0, 0)


def kept_statistics(
    table: Table,
    names: Iterable[str] | None = None,
    along: bool | Collection[str] = False,
    rows: Runs | None = None,
) -> dict[str, Summary] | None:
    """By column, of ``rows`` that ``covered`` gave. Without them of all, if all are covered.

    A column of which none are kept is left out. Only with ``along``, which may name columns, do
    summaries have their channels, and counts of more than a few hundred labels. They describe
    the stores as they were indexed; ``Table.is_as_indexed`` tells whether that still holds.
    """
    if rows is None and len(covered(table, table.rows)) < len(table.rows):
        return None
    rows = table.rows if rows is None else rows
    names = [*(table.schema if names is None else names)]
    long = ({*names} if along else set()) if isinstance(along, bool) else along
    if not len(rows):
        return None
    totals: dict[str, Summary | None] = {}

    def shares(part: Part) -> dict[str, Summary | None]:
        has_all, own = table.alignment.join.mode == "position", part.entry.schema.columns
        wanted = (name for name in names if (has_all or name in own) and totals.get(name, True))
        return {name: _share(table, part, rows, name, name in long) for name in wanted}

    with suppress(*_UNUSABLE):
        parts = table.parts(rows)
        for at in range(0, len(parts), _STORES_AT_ONCE):  # so that each page is fetched once
            for found in gather(shares, parts[at : at + _STORES_AT_ONCE]):
                for name, share in found.items():
                    totals[name] = _added(totals[name], share) if name in totals else share
        filled = partial(_filled, table, len(rows))
        return {name: filled(name, total) for name in names if (total := totals.get(name))}
    return None


def of_store(table: Table, part: Part, name: str) -> Summary | None:
    """Of all the rows that one store has in a column."""
    with suppress(*_UNUSABLE):
        return _share(table, part, part.rows, name, along=False)
    return None


def _spans(part: Part, rows: Runs) -> dict[int, tuple[int, int]]:
    """The first row and the stop of each span of a store that lies wholly among the rows."""
    if (kept := part.entry.statistics.get()) is None:
        return {}
    edges = np.array(kept.edges) + part.start
    whole = np.flatnonzero(np.diff(rows.rank(edges)) == np.diff(edges))
    return {at: (edges[at], edges[at + 1]) for at in whole.tolist()}


def _added(total: Summary | None, share: Summary | None) -> Summary | None:
    if not total or not share:
        return None
    if total.channels != share.channels:  # images may differ in this
        total, share = total.keeping(), share.keeping()
    merged = total.merged(share)
    return merged if _is_binned(total) and _is_binned(share) else replace(merged, histogram=None)


def _is_binned(summary: Summary) -> bool:
    return summary.histogram is not None or not summary.tally.count.any()


def _filled(table: Table, rows: int, name: str, total: Summary) -> Summary:
    """With what an outer join puts where a store lacks the column or a label."""
    column, tally = table.schema[name], total.tally
    if table.alignment.join.mode != "outer" or column.encoding == "image":
        return total
    sizes = zip(column.dims, column.shape, strict=True)
    size = rows * math.prod(length or 0 for dim, length in sizes if dim not in total.channels)
    if (tally.count + tally.missing == size).all():
        return total
    filled = total.filled(size, missing((1,), column))
    return filled if _is_binned(total) else replace(filled, histogram=None)


def _share(table: Table, part: Part, rows: Runs, name: str, along: bool) -> Summary | None:
    """A store's share of these rows, in the dtype and at the labels of the split."""
    entry, alignment, kept = part.entry, table.alignment, part.entry.statistics.get()
    recipe, dtype = entry.schema.columns.get(name), table.schema[name].dtype
    if not kept or not recipe or (recipe.encoding in ("cf", "categorical") and not table.decode):
        return None
    kinds = {recipe.dtype.kind, dtype.kind}
    if len(kinds) > 1 and not (kinds <= {*"biuf"} or kinds in ({*"OS"}, {*"OU"})):
        return None  # reading makes other labels of its values
    axes = alignment.axes(entry, name)
    drops = bool(axes) and alignment.join.mode == "inner"
    if not (every := kept.spans(name, along or drops)):
        return None
    summary = Summary.total(every[at] for at in _spans(part, rows)).astype(dtype)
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
