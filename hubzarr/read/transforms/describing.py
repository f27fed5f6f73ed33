"""``statistics``, and what converts values: ``normalize`` and ``class_encode_column``."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from hubzarr._common.text import listed
from hubzarr.arrays.dtypes import Array
from hubzarr.arrays.grid import as_ints
from hubzarr.arrays.runs import Runs
from hubzarr.arrays.statistics import Scale, Statistics, Tally
from hubzarr.arrays.summaries import Summary
from hubzarr.errors import UnknownNameError, UsageError
from hubzarr.indexing.schema import Column, is_mask
from hubzarr.read import vocabulary
from hubzarr.read.images import LazyImage
from hubzarr.read.items.converted import Encoded, Normalized
from hubzarr.read.kept_statistics import covered, kept_statistics
from hubzarr.read.picks import Cuts
from hubzarr.read.query import Query
from hubzarr.read.transforms.scanning import scan


def _is_label(query: Query, name: str) -> bool:
    """Whether the numbers of a column name things, so that their mean is of no use."""
    column = query.schema[name]
    is_code = column.encoding in ("episode", "categorical") or query.categories(name) is not None
    return is_mask(query.table.split.convention, name) or is_code or column.dtype.kind == "b"


def _kept_dim(query: Query, column: Column, per: str | int | None) -> str | None:
    if isinstance(per, str):
        dims = [per] if per in column.dims else query.static.called(per) & {*column.dims}
        return next(iter(dims), None)
    return (
        column.dims[per]
        if per is not None and -len(column.dims) <= per < len(column.dims)
        else None
    )


def _labels(query: Query, name: str, dim: str) -> Array | None:
    """What tells the steps of a column's dimension from those that were cut away."""
    static, column = query.static, query.schema[name]
    if dim in query.items.tiled or (dimension := static.of(name, column, dim)) is None:
        return None
    if dimension.labels is not None:
        return static.labels(dimension)
    stored = query.table.schema.get(name)
    length = (
        stored.shape[stored.dims.index(dim)] if stored and dim in stored.dims else dimension.length
    )
    steps = static.steps(dimension, length)
    return None if length is None else as_ints(range(length) if steps is None else steps)


def statistics(
    query: Query, epoch: int, columns: str | Sequence[str] | None, per: str | int | None
) -> dict[str, Statistics]:
    usable = [name for name, column in query.schema.items() if column.dtype.kind not in "cV"]
    query = query.with_columns((usable or [*query.schema]) if columns is None else columns)
    if unusable := [name for name, column in query.schema.items() if column.dtype.kind in "cV"]:
        raise UsageError(
            f"{unusable[0]!r} has no order. Choose its fields, or map() it to numbers."
        )
    dims = {name: _kept_dim(query, column, per) for name, column in query.schema.items()}
    if per is not None and not any(dims.values()):
        known = dict.fromkeys(dim for column in query.schema.values() for dim in column.dims)
        raise UnknownNameError(f"No column has the dimension {per!r}. They have {listed(known)}.")
    return {
        name: _with_labels(query, name, tally.statistics(dims[name]))
        for name, tally in _tallies(query, epoch, dims).items()
    }


class _Unfetched(Statistics):
    """Figures whose labels are fetched when they are first asked for. It pickles with them."""

    find: Callable[[], Array | None]

    @functools.cached_property
    def labels(self) -> Array | None:
        return self.find()

    def __reduce__(self) -> tuple[Any, ...]:
        return Statistics, tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        return repr(copy.copy(self))


def _with_labels(query: Query, name: str, figures: Statistics) -> Statistics:
    if (dim := figures.per) is None:
        return figures
    find = functools.partial(_labels, query, name, dim)
    dimension = query.static.of(name, query.schema[name], dim)
    if not (query.table.remote and dimension and isinstance(dimension.labels, str)):
        return replace(figures, labels=find())
    unfetched = _Unfetched(**vars(figures))
    del vars(unfetched)["labels"]
    unfetched.find = find
    return unfetched


def _counts_numbers(query: Query, name: str) -> bool:
    return _is_label(query, name) or not query.schema[name].shape


def _tallies(query: Query, epoch: int, dims: Mapping[str, str | None]) -> dict[str, Tally]:
    """What the repo keeps, and by reading the rest."""
    members = query.arrangement.members(epoch)
    members = members if members.ascends else members.sorted()
    known, tallies = _kept(query, members, dims)
    unknown = [name for name in dims if name not in tallies]
    for names, runs in (([*tallies], members.without(known)), (unknown, members)):
        if not names or not len(runs):
            continue
        some = replace(query, fields={n: query.fields[n] for n in names}) if len(known) else query
        for _, batch in scan(some, epoch, runs, "Reading for statistics"):
            for name in names:
                column, dim, labels = query.schema[name], dims[name], _counts_numbers(query, name)
                for tally in _of_batch(batch[name], column, dim, labels, query.budget.read):
                    if name in tallies and tally.count.shape != tallies[name].count.shape:
                        raise UsageError(
                            f"The length of {dim!r} varies in {name!r}. Leave out per=."
                        )
                    tallies[name] = tallies[name].merged(tally) if name in tallies else tally

    def of_nothing(name: str) -> Tally:
        column, dim = query.schema[name], dims[name]
        values = np.empty((0, *(size or 0 for size in column.shape)), column.dtype)
        axis = column.dims.index(dim) + 1 if dim else None
        return Tally.of(values, axis, _counts_numbers(query, name))

    return {name: tallies.get(name) or of_nothing(name) for name in dims}


def _kept(
    query: Query, members: Runs, dims: Mapping[str, str | None]
) -> tuple[Runs, dict[str, Tally]]:
    """The rows that need not be read, and their tally in each column where that is so."""
    table, nothing = query.table, members.slice(0, 0)
    if query.maps or not members.ascends:
        return nothing, {}
    cuts: dict[str, Cuts] = {}
    counted = set()
    for name, column in query.schema.items():
        own = None if query.fields[name].path else query.items.cuts(name)
        kind = column.dtype.kind
        if kind in "OSUb" or (kind in "iu" and _counts_numbers(query, name)):
            counted.add(name)
        if own is not None and not (own and name in counted):  # labels are counted as a whole
            cuts[name] = own
    rows = covered(table, members) if cuts else nothing
    along = {name for name in cuts if cuts[name] or dims[name] or name in counted}
    tallies = {}
    for name, whole in (kept_statistics(table, cuts, along, rows) or {}).items():
        summary, dim = _cut(whole, cuts[name]), dims[name]
        if summary and dim in (None, *summary.channels):
            summary = summary.keeping(dim).astype(query.schema[name].dtype)
            tallies[name] = (summary if name in counted else summary.uncounted()).tally
    return (rows, tallies) if tallies and table.is_as_indexed(rows, tallies) else (nothing, {})


def _cut(summary: Summary, cuts: Cuts) -> Summary | None:
    for dim, pick in cuts:
        if dim not in summary.channels or not len(steps := pick.of(summary.channels[dim])):
            return None
        summary = summary.placed(dim, as_ints(steps))
    return summary


def _of_batch(
    values: Any, column: Column, dim: str | None, labels: bool, most_bytes: int
) -> Iterator[Tally]:
    if hasattr(values, "tocsr"):
        matrix = values.tocsr(copy=True)
        matrix.sum_duplicates()
        rows, width = matrix.shape
        stored = Summary.of_entries(matrix.data, matrix.indices, {dim: width} if dim else {})
        yield stored.with_zeros(rows * width).tally
    elif not isinstance(values, list):
        yield Tally.of(np.asanyarray(values), column.dims.index(dim) + 1 if dim else None, labels)
    else:
        for image in (
            each for item in values for each in (item if isinstance(item, list) else [item])
        ):
            if image is not None:
                yield from _of_image(
                    image, getattr(image, "dims", column.dims), dim, labels, most_bytes
                )


def _of_image(
    image: Any, dims: Sequence[str], dim: str | None, labels: bool, most_bytes: int
) -> Iterator[Tally]:
    """A box of whole chunks at a time."""
    if dim is not None and (dim not in dims or len(dims) != np.ndim(image)):
        raise UsageError(f"Not every image has the dimension {dim!r}. Leave out per=.")
    axis = dims.index(dim) if dim else None
    if not isinstance(image, LazyImage):
        yield Tally.of(np.asanyarray(image), axis, labels)
        return
    box = [
        n if at == axis else min(c, n)
        for at, (c, n) in enumerate(zip(image.chunks, image.shape, strict=True))
    ]
    for at in reversed(range(image.ndim)):
        room = max(most_bytes // max(math.prod(box) * image.dtype.itemsize, 1), 1)
        box[at] = max(min(box[at] * room, image.shape[at]), 1)
    for corner in itertools.product(
        *(range(0, n, side) for n, side in zip(image.shape, box, strict=True))
    ):
        key = tuple(slice(start, start + side) for start, side in zip(corner, box, strict=True))
        yield Tally.of(image[key], axis, labels)


def normalize(query: Query, stats: Mapping[str, Statistics]) -> Query:
    if not isinstance(stats, Mapping) or not all(isinstance(s, Statistics) for s in stats.values()):
        raise UsageError("normalize() takes what statistics() returns: a Statistics for each name.")
    names = [
        name
        for name, column in query.schema.items()
        if name in stats
        and stats[name].mean is not None
        and column.dtype.kind in "iuf"
        and not _is_label(query, name)
    ]
    if not names:
        raise UsageError(
            f"There is nothing to normalise: the statistics are of {listed(stats)}, and none of "
            "those is a column of numbers here."
        )
    query = query.settled(names)
    scales = {name: _scale(query, name, stats[name]) for name in names}
    return query.over(Normalized(query.items, scales))


def _scale(query: Query, name: str, figures: Statistics) -> Scale:
    """The figures of the steps that the column has now, in their order."""
    mean, std = (np.asarray(each, np.float64) for each in (figures.mean, figures.std))
    std, column, dim = np.where(std == 0, 1, std), query.schema[name], figures.per
    if dim is None and not mean.ndim:
        return Scale(mean, std, None)
    ours = _labels(query, name, dim) if dim else None
    length = column.shape[column.dims.index(dim)] if dim in column.dims else 1
    if ours is not None and figures.labels is not None and ours.tolist() != figures.labels.tolist():
        known = {label: at for at, label in enumerate(figures.labels.tolist())}
        if absent := [label for label in ours.tolist() if label not in known]:
            raise UsageError(
                f"The statistics of {name!r} lack {listed(absent, 5)} along {dim!r}. Compute them "
                "on a dataset that has those."
            )
        at = [known[label] for label in ours.tolist()]
        mean, std = mean[at], std[at]
    if dim is None or mean.ndim != 1 or length not in (None, len(mean)):
        raise UsageError(
            f"The statistics of {name!r} have the shape {mean.shape} along {dim!r}, but its rows "
            f"have {dict(zip(column.dims, column.shape, strict=True))}. Call normalize() before "
            "that dimension is cut."
        )
    return Scale(mean, std, dim) if dim in column.dims else Scale(mean[0], std[0], None)


def class_encode(query: Query, epoch: int, name: str) -> Query:
    if name not in query.with_columns([name]).schema or name not in query.schema:
        raise UsageError(f"Name one column of {listed(query.schema)}, not {name!r}.")
    if query.categories(name) is not None:
        return query
    column, table = query.schema[name], query.table
    if column.dtype.kind not in "OSUiubf" or column.encoding in ("image", "csr"):
        raise UsageError(f"{name!r} holds no labels, so it cannot be encoded.")
    if column.encoding == "categorical" and not table.decode:
        raise UsageError("With decode=False, each store has codes of its own. Leave decoding on.")
    categories, query = _categories(query, epoch, name), query.settled([name])
    return query.over(Encoded(query.items, name, categories))


def _categories(query: Query, epoch: int, name: str) -> list[Any]:
    table = query.table
    if query.is_stored(name) and not table.schema[name].shape and table.decode:
        return vocabulary.of_table(table, name)
    members = query.arrangement.members(epoch).distinct()
    batches = scan(query.with_columns([name]), epoch, members, "Finding the labels")
    return vocabulary.ordered(set().union(*(np.ravel(b[name]).tolist() for _, b in batches)))


class _Labelled(Column):
    """A column that can tell its categories, which may take reading."""

    query: Query
    name: str

    @functools.cached_property
    def categories(self) -> list[Any] | None:
        if "query" not in vars(self):  # a copy with other fields
            return None
        encoded = self.query.categories(self.name)
        return _categories(self.query, 0, self.name) if encoded is None else [*encoded]

    def __repr__(self) -> str:
        return repr(Column(*self))


def schema(query: Query) -> dict[str, Column]:
    """The columns as users see them."""
    columns = dict(query.schema)
    for name, column in columns.items():
        is_categorical = column.encoding == "categorical" and query.table.decode
        if (is_categorical and name in query.table.schema) or query.categories(name) is not None:
            labelled = columns[name] = _Labelled(*column)
            labelled.query, labelled.name = query, name
    return columns
