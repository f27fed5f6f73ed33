"""Which items, by their values: ``sel`` along the rows, filters, splits and weights."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hubzarr._common.text import counted, plural
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import distinct
from hubzarr.arrays.runs import Runs
from hubzarr.errors import UsageError, warn
from hubzarr.read import coordinates
from hubzarr.read.chance import permutation
from hubzarr.read.coordinates import Coordinate
from hubzarr.read.labels import Labels, Search, truths
from hubzarr.read.mapping import unbatched
from hubzarr.read.order import Order
from hubzarr.read.query import Query
from hubzarr.read.transforms import ordering
from hubzarr.read.transforms.scanning import scan
from hubzarr.read.values import objects
from hubzarr.read.vocabulary import encode


def _keeping(query: Query, epoch: int, chosen: Runs, step: str) -> Query:
    if query.arrangement.draw:
        warn(f"{step}() keeps to this epoch's draw. Call it before sample() to draw anew.")
    return query.holding(query.arrangement.members(epoch).among(chosen), step)


def _is_stored(query: Query, name: str) -> bool:
    kind = query.table.schema.get(name)
    return kind is not None and not kind.shape and query.is_stored(name)


def _require_steady(query: Query, names: Iterable[str], step: str) -> None:
    moving = query.items.moving
    if moving and (found := [n for n in names if n in moving or query.is_computed(n)]):
        raise UsageError(
            f"Crops are drawn anew each epoch, so {step}() cannot go by {found[0]!r} once. "
            f"Pass foreground= to crops(), or call {step}() before."
        )


def where(query: Query, epoch: int, name: str, key: Any, order: Order) -> Query:
    """``order`` is what a mask follows."""
    items, table, mask = query.items, query.table, truths(key)
    if mask is not None and mask.shape == (len(order),):
        found = _keeping(
            query, epoch, Runs.from_ids(distinct(order.at(np.flatnonzero(mask)))), "sel"
        )
        if len(order) and not mask.any():
            warn(f"sel() leaves no {plural(items.noun)}: the mask for {name!r} is false for all.")
        return found
    is_read = name in query.schema and not _is_stored(query, name)
    dtype = (query.schema[name] if is_read else Coordinate(table, name).column).dtype
    if mask is not None and not (dtype.kind in "bO" and mask.size <= 2):  # or they are its values
        raise UsageError(
            f"The mask for {name!r} has the shape {mask.shape}, but the dataset has "
            f"{counted(len(order), items.noun)}. Give one True or False for each {items.noun}."
        )
    if query.categories(name) is not None and np.asarray(key).dtype.kind in "iu":
        raise UsageError(
            f"{name!r} is encoded, so a number could be a code or a label. Call sel() before "
            "class_encode_column(), or use filter()."
        )
    members = query.arrangement.members(epoch).distinct()
    if is_read:
        return _keeping(query, epoch, _matching(query, epoch, members, name, key), "sel")
    rows, search = coordinates.select(table, items.covered(members), name, key)
    found = _keeping(query, epoch, items.within(rows), "sel")
    is_told = len(members) == 0 or search.warn_of_absent("among these rows")
    if not is_told and not len(found.arrangement.runs):
        cause = f"none lies wholly in the {counted(len(rows), 'row')} that it finds in {name!r}"
        warn(f"sel() leaves no {plural(items.noun)}: {cause if len(rows) else 'it has no key'}.")
    return found


def _matching(query: Query, epoch: int, members: Runs, name: str, key: Any) -> Runs:
    """By reading a column that the table does not have, or not with these values."""
    _require_steady(query, [name], "sel")
    search, found = None, []
    for ids, batch in scan(query.with_columns([name]), epoch, members, "Selecting"):
        values = np.ravel(batch[name])
        search = search or Search(Labels.of(name, values[:1]), key).along_rows(
            query.table.split.row_dim
        )
        found.append(Runs.from_ids(ids[search.matches(values).reshape(len(ids), -1).all(axis=1)]))
    chosen = Runs.concatenate(found).merged()
    if search and not search.warn_of_absent("among these rows") and not len(chosen):
        warn(f"sel() leaves no {plural(query.items.noun)}: none matches wholly in {name!r}.")
    return chosen


def filtered(
    query: Query,
    epoch: int,
    function: Callable[..., Any],
    input_columns: str | Sequence[str] | None,
    batched: bool,
) -> Query:
    given = query if input_columns is None else query.with_columns(input_columns)
    _require_steady(query, given.schema, "filter")

    def call(values: dict[str, Any]) -> Any:  # as in datasets, input columns come by position
        return function(values) if input_columns is None else function(*values.values())

    members, kept = query.arrangement.members(epoch).distinct(), []
    for ids, batch in scan(given, epoch, members, "Filtering"):
        answers = call(batch) if batched else [*map(call, unbatched(batch, len(ids)))]
        kept.append(Runs.from_ids(ids[_verdicts(answers, len(ids), query.items.noun)]))
    chosen = Runs.concatenate(kept).merged()
    if len(members) and not len(chosen):
        warn(
            f"filter() leaves nothing: the function is false for all "
            f"{counted(len(members), query.items.noun)}."
        )
    found = _keeping(query, epoch, chosen, "filter")
    if query.arrangement.mixing is None:
        return found
    # This epoch keeps its order, as it does for take().
    order = query.order(epoch)
    pools = order.pools(0) if order.mixing else [order.runs.ids()]
    listed = Runs.concatenate(Runs.from_ids(ids[chosen.holds(ids)]) for ids in pools)
    return found.arranged(replace(found.arrangement, pinned=(epoch, Order(listed))), "in", epoch)


def _verdicts(answers: Any, count: int, noun: str) -> Array:
    if isinstance(answers, list | tuple):
        answers = [False if answer is np.ma.masked else answer for answer in answers]
    try:
        verdicts = np.asarray(np.ma.filled(answers, False))
    except ValueError:
        verdicts = np.empty(0)
    if verdicts.shape != (count,):
        raise UsageError(
            f"The function of filter() must give one truth value for each {noun}. Reduce an array "
            "with any() or all()."
        )
    return verdicts.astype(bool)


def _population(query: Query, epoch: int) -> Runs:
    members = query.arrangement.members(epoch)
    return members if members.ascends else Runs.from_ids(np.sort(members.ids()))


def _values(query: Query, epoch: int, key: Any, population: Runs, argument: str) -> Array:
    """A column, or what is given for each item in its present order, for the sorted items."""
    items, count = query.items, len(population)
    if isinstance(key, str) and (_is_stored(query, key) or _names_rows(query, key)):
        rows, at = np.unique(items.row_of(population.ids()), return_inverse=True)
        coordinate = Coordinate(query.table, key)
        blocks = [values for _, values in coordinate.blocks(Runs.from_ids(rows))]
        join: Any = (
            np.ma.concatenate if blocks and np.ma.isMaskedArray(blocks[0]) else np.concatenate
        )
        return join(blocks)[at] if blocks else np.empty(0)
    if _names_stores(query, key):
        starts = [part.start for part in query.table.parts()]
        return np.searchsorted(starts, items.row_of(population.ids()), side="right")
    if isinstance(key, str):
        _require_steady(query, [key], "train_test_split" if argument == "by" else "sample")
        key = query.with_columns([key]).everything(epoch)[key]
    values = objects(key) if isinstance(key, list | tuple) else np.asanyarray(key)
    if values.shape != (count,):
        raise UsageError(
            f"{argument} has the shape {values.shape}, but the dataset has "
            f"{counted(count, items.noun)}. Give one value for each, or a column of scalars."
        )
    order = query.order(epoch)
    if order.mixing is None and order.runs.ascends:
        return values
    return values[np.argsort(order.at(np.arange(count)), kind="stable")]


def _names_rows(query: Query, key: str) -> bool:
    return key == query.table.split.row_dim and key not in query.schema


def _names_stores(query: Query, key: Any) -> bool:
    return isinstance(key, str) and key == "store" and key not in query.schema


def _test_count(test_size: float, count: int, noun: str) -> int:
    size = math.ceil(round(test_size * count, 9)) if isinstance(test_size, float) else test_size
    if not 0 < size < count:
        raise UsageError(
            f"test_size={test_size} leaves one part empty, since there "
            f"{'is' if count == 1 else 'are'} {counted(count, noun)}."
        )
    return size


def train_test_split(
    query: Query, epoch: int, test_size: float, seed: int, by: Any
) -> dict[str, Query]:
    items, population = query.items, _population(query, epoch)
    members = population.distinct()
    if by is None:
        size = _test_count(test_size, len(members), items.noun)
        tested = members.picked(Runs.from_ids(np.sort(permutation(len(members), (seed,))[:size])))
        halves = [members.without(tested), tested]
    else:
        ids = population.ids()
        codes = _groups(_values(query, epoch, by, population, "by"))
        count = int(codes.max(initial=-1)) + 1
        is_test = permutation(count, (seed,))[codes] < _test_count(test_size, count, "group")
        halves = [Runs.from_ids(distinct(ids[chosen])) for chosen in (~is_test, is_test)]
        halves[0] = halves[0].without(halves[1])
        if items.span > 1 and isinstance(by, str):
            halves = [_unmixed(query, epoch, by, half) for half in halves]
            if lost := len(members) - sum(map(len, halves)):
                warn(f"The split leaves out {counted(lost, items.noun)} with rows of both parts.")
    parts = (_keeping(query, epoch, half.merged(), "train_test_split") for half in halves)
    return dict(zip(("train", "test"), parts, strict=True))


def _unmixed(query: Query, epoch: int, by: str, half: Runs) -> Runs:
    """Those of these windows that have rows of no group but their own ones."""
    if not _is_stored(query, by) and not _names_stores(query, by):
        return half
    rows = query.items.covered(query.arrangement.members(epoch).distinct())
    plain = Query.of(query.table, [by] if by in query.table.schema else None, query.budget.total)
    codes = _groups(_values(plain, epoch, by, rows, "by"))
    own = codes[rows.rank(query.items.row_of(half.ids()))]
    return half.intersect(query.items.within(Runs.from_ids(rows.ids()[np.isin(codes, own)])))


def _groups(values: Array) -> Ints:
    """A number for each distinct value. Those that are missing are one group."""
    codes = encode(values)
    return codes + 1 if (codes < 0).any() else codes


def sample(query: Query, epoch: int, count: int, seed: int, weights: Any, balance: Any) -> Query:
    population, noun = _population(query, epoch), query.items.noun
    if count and not len(population):
        raise UsageError(f"There is no {noun} to draw from.")
    chances: Any = None
    if weights is not None:
        given = _values(query, epoch, weights, population, "weights")
        try:
            chances = np.ma.filled(given.astype(np.float64), np.nan)
        except (TypeError, ValueError):
            chances = np.array([np.nan])
        if not (np.isfinite(chances).all() and (chances >= 0).all() and chances.any()):
            raise UsageError("weights must be finite numbers, none negative and not all zero.")
        chances /= chances.max()
    if balance is not None:
        codes = encode(_values(query, epoch, balance, population, "balance"))
        chances = (codes >= 0) * (1.0 if chances is None else chances)
        if not chances.any():
            raise UsageError(f"No {noun} has both a label to balance by and a weight.")
        if unlabelled := int((codes < 0).sum()):
            warn(f"sample() never draws the {counted(unlabelled, noun)} with no label.")
        totals = np.bincount(codes + 1, chances)
        chances /= np.where(totals > 0, totals, 1)[codes + 1]
    return ordering.sample(query, population, chances, count, seed)
