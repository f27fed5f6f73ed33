"""What the kept statistics say of a split's columns: a table, counts of labels, and charts."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hubzarr._common.text import counted
from hubzarr.arrays.statistics import Statistics
from hubzarr.arrays.summaries import Summary
from hubzarr.card.figures import Figure, bars, histogram
from hubzarr.card.omero import Display
from hubzarr.card.overview import ColumnFacts, Overview, first_columns, images_of, variables_of
from hubzarr.card.spelling import format_share, format_value
from hubzarr.indexing.agreement.labels import UNNAMED
from hubzarr.indexing.model import Split
from hubzarr.indexing.schema import is_mask
from hubzarr.indexing.statistics.accounts import has_classes

HEADINGS = ("Min", "Max", "Mean", "Std", "Missing")

_MAX_COLUMNS = 100
_FEW_LABELS = 32
_FEW_STEPS = 16  # are listed even if they have no labels
_COLOURS = 4  # a longer axis with no name may well be the height of a small image
_ALIKE = re.compile("(?i)time|step|lead|member|number|ensemble|realization")  # levels differ more
_TELLING = ("cell.?type", "label|class", "tissue", "disease", "donor|patient", "assay", "organism")


class Line(NamedTuple):
    """A line of the table: a column, or one of the channels of the column above."""

    name: str
    is_channel: bool
    units: str
    cells: tuple[str, ...]  # under the ``HEADINGS``


def cells_of(figures: Statistics) -> tuple[str, ...]:
    numbers = figures.min, figures.max, figures.mean, figures.std
    spelled = (format_value(n) if figures.count and n is not None else "" for n in numbers)
    return (*spelled, format_share(figures.missing, figures.count + figures.missing))


def label_counts(summary: Summary) -> list[tuple[str, int]]:
    """The commonest first. None for measurements, nor for what merely tells rows apart."""
    if not (counts := summary.tally.counts) or max(counts.values()) < 2:
        return []
    return ranked(counts) if len(counts) <= _FEW_LABELS or has_classes(summary.tally) else []


def ranked(counts: Mapping[Any, int]) -> list[tuple[str, int]]:
    named = ((format_value(k) if isinstance(k, bytes) else str(k), n) for k, n in counts.items())
    return sorted(
        ((label or "(empty)", n) for label, n in named), key=lambda pair: (-pair[1], pair[0])
    )


def described(overview: Overview, split: Split) -> list[tuple[ColumnFacts, Summary]]:
    """The columns that have statistics, but for those that hubzarr makes up."""
    columns = first_columns(split, _MAX_COLUMNS)
    columns = [c for c in columns if c.kind.encoding not in ("episode", "constant")]
    found = overview.statistics(split, [column.name for column in columns])
    return [(column, found[column.name]) for column in columns if column.name in found]


def table_of(overview: Overview, split: Split, most: int) -> list[Line]:
    """Numbers and times, each with its channels for as long as there is room."""
    ordered = [pair for pair in described(overview, split) if pair[1].tally.min is not None][:most]
    lines, room = [], most - len(ordered)
    for column, summary in ordered:
        lines.append(Line(column.name, False, column.units, cells_of(summary.statistics())))
        fitting = [(dim, size) for dim, size in summary.channels.items() if 1 < size <= room]
        fitting.sort(key=lambda pair: bool(_ALIKE.search(pair[0])))
        named = ((dim, _channel_names(overview, split, column, dim, size)) for dim, size in fitting)
        dim, names = next((pair for pair in named if pair[1]), ("", []))
        along, room = summary.keeping(dim or None), room - len(names)
        for at, name in enumerate(names):
            own = along.placed(dim, np.array([at])).statistics()
            lines.append(Line(name, True, "", cells_of(own)))
    return lines


def _channel_names(
    overview: Overview, split: Split, column: ColumnFacts, dim: str, size: int
) -> list[str]:
    labels: Sequence[object] = ()
    if column.kind.encoding == "image":
        displays = (Display.of(*pair) for pair in images_of(split.stores(), column.name))
        stated = {tuple(channel.label for channel in each.channels) for each in displays}
        labels = stated.pop() if len(stated) == 1 else ()
    elif (found := overview.labels(split, column.name, dim)) is not None:
        labels = [*found]
    elif (column.name, dim) == ("data", column.kind.dims[0]):
        labels = variables_of(split)
    if len(labels) == size:
        prefix = "" if isinstance(labels[0], str | bytes) else f"{dim} "
        return [prefix + format_value(label) for label in labels]
    start = "[" + ":, " * column.kind.dims.index(dim) if UNNAMED.fullmatch(dim) else f"{dim}["
    most = _FEW_STEPS if len(column.kind.shape) == 1 or not start.startswith("[") else _COLOURS
    return [f"{start}{at}]" for at in range(size)] if size <= most else []


def labelled(overview: Overview, split: Split) -> list[tuple[str, list[tuple[str, int]]]]:
    """The columns that give each row a label, with their counts. The most telling come first."""

    def rank(pair: tuple[str, Sequence[object]]) -> tuple[bool, int]:
        name = pair[0].lower()
        places = (at for at, form in enumerate(_TELLING) if re.search(form, name))
        return "ontology" in name or len(pair[1]) == 1, next(places, len(_TELLING))

    found = []
    for column, summary in described(overview, split):
        is_number = column.kind.dtype.kind in "iu" and column.kind.encoding != "categorical"
        may_label = not is_number or re.search(_TELLING[1], column.name.lower())
        if may_label and not column.kind.shape and (counts := label_counts(summary)):
            if missing := summary.statistics().missing:
                counts = sorted([*counts, ("(missing)", missing)], key=lambda pair: -pair[1])
            found.append((column.name, counts))
    return sorted(found, key=rank)


def charts(overview: Overview, split: Split, most: int) -> list[Figure]:
    """Counts of labels, and then histograms. A column of one value has neither."""
    labels = dict(labelled(overview, split))
    figures = [
        bars(name, f"of {counted(split.rows, 'row')}", counts)
        for name, counts in labels.items()
        if len(counts) > 1
    ]
    for column, summary in described(overview, split):
        binned, name = summary.histogram, column.name
        if len(figures) >= most or not binned or name in (*labels, split.coordinate):
            continue
        if is_mask(split.convention, name):
            if counts := label_counts(summary):
                figures.append(bars(name, "pixels by label", counts))
        elif (whole := summary.statistics()).min != whole.max:
            is_whole = column.kind.dtype.kind != "f" and binned.exponent >= 0
            edges = [*map(int, binned.edges)] if is_whole else binned.edges
            note = f"mean {format_value(whole.mean)}, std {format_value(whole.std)}"
            figures.append(histogram(name, note, edges, binned.counts, column.units))
    return figures[:most]
