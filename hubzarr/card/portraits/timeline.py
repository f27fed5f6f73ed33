"""The time that a split covers: its range, its step and its gaps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hubzarr._common.text import counted, format_range
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.times import Ordinals
from hubzarr.card.figures import FULL, Figure
from hubzarr.card.overview import Overview
from hubzarr.card.portraits.common import MAX_STORES, Fact, Findings, some_of
from hubzarr.card.spelling import format_date, format_duration
from hubzarr.indexing.model import Entry, Split

# Times here are microseconds from 1970, in the split's own calendar.
_DAY = 86_400 * 10**6
_UNEVEN_STEPS = {"1 month": (28 * _DAY, 31 * _DAY), "1 year": (360 * _DAY, 366 * _DAY)}
_MAX_BYTES = 16 * 10**6  # of one store's times


@dataclass(frozen=True)
class _Pieces:
    """Stretches of evenly spaced times, in order. One may be a single time."""

    firsts: Ints
    lasts: Ints
    steps: Ints  # how many each has
    complete: bool  # whether no store may hide a gap

    @property
    def reached(self) -> Ints:
        return np.maximum.accumulate(self.lasts)

    @property
    def between(self) -> Ints:
        return self.firsts[1:] - self.reached[:-1]

    def lengths(self) -> tuple[Ints, Ints]:
        """The lengths of steps, in ascending order, and how often each occurs."""
        lengths = np.append(self.between, (self.lasts - self.firsts) // np.maximum(self.steps, 1))
        counts = np.append(np.ones(len(self.between), np.int64), self.steps)
        order = np.argsort(lengths)
        order = order[lengths[order] > 0]
        return lengths[order], counts[order]


def describe(overview: Overview, split: Split) -> Findings:
    stores = [s for s in split.stores() if s.rows and split.coordinate in s.schema.columns]
    if not stores or not split.coordinate:
        return
    recipe = stores[0].schema.columns[split.coordinate]
    if not recipe.dates and recipe.dtype.kind != "M":
        extents = [store.extent for store in stores if store.extent]
        if len(extents) == len(stores) and recipe.dtype.kind in "iuf":
            ends = format_range(min(low for low, _ in extents), max(high for _, high in extents))
            yield Fact(split.coordinate, f"{ends} {recipe.units or ''}")
        return
    if (pieces := _pieces(overview, stores, split.coordinate)) is None:
        return
    calendar = recipe.dates.calendar if recipe.dates else "proleptic_gregorian"
    date = _formatter(calendar)
    first, last = int(pieces.firsts[0]), int(pieces.lasts.max())
    odd = "" if "gregorian" in calendar or calendar == "standard" else f" ({calendar} calendar)"
    yield Fact("Time", " to ".join(dict.fromkeys((date(first), date(last)))) + odd)
    if first == last:
        return

    lengths, counts = pieces.lengths()
    step = int(lengths[np.searchsorted(np.cumsum(counts), counts.sum() / 2)])
    usual = next(
        ((name, *ends) for name, ends in _UNEVEN_STEPS.items() if ends[0] <= step <= ends[1]), None
    )
    name, low, high = usual or (format_duration(step), step * 0.99, step * 1.01)
    if usual and lengths[0] == lengths[-1] and counts.sum() > 4 and "360" not in calendar:
        name = format_duration(step)
    regular = counts[(lengths >= low) & (lengths <= high)].sum()
    if 2 * regular < counts.sum():
        yield Fact("Step", f"irregular, with a median of {format_duration(step)}")
        yield _marks(pieces, date)
        return
    is_gap = pieces.between > 1.5 * step
    always = pieces.complete and regular + is_gap.sum() == counts.sum()
    yield Fact("Step", name if always else f"mostly {name}")

    gaps = np.column_stack([pieces.reached[:-1][is_gap], pieces.firsts[1:][is_gap]])
    yield Fact("Gaps", _gaps(gaps, step, date, pieces.complete))
    note = counted(len(gaps), "gap") if len(gaps) or not pieces.complete else "no gaps"
    figure = Figure("Time", note if pieces.complete else f"at least {note}", FULL)
    figure.box("bar", 0, 0, FULL, 18)
    places = (gaps + np.array([step, -step]) / 2 - first) / (last - first) * FULL
    for at in np.unique(places[:, 0].astype(int) // 2, return_index=True)[1]:
        (left, right), (after, before) = places[at].tolist(), gaps[at].tolist()
        right = max(right, places[places[:, 0] < left + 2, 1].max())  # those that it stands for
        tip = f"nothing between {date(after)} and {date(before)}"
        figure.box("gap", left, 0, max(right - left, 1.5), 18, tip)
    figure.axis(18, date(first), f"a step is {name}", date(last))
    yield figure


def _marks(pieces: _Pieces, date: Callable[[int], str]) -> Figure:
    """Times that have no step, and so no gaps."""
    figure, first, last = Figure("Time", "irregular", FULL), pieces.firsts[0], pieces.lasts.max()
    figure.box("rule", 0, 0, FULL, 18)
    places = (np.column_stack([pieces.firsts, pieces.lasts]) - first) / (last - first) * (FULL - 2)
    for left, right in np.unique(places // 2 * 2, axis=0).tolist():
        figure.box("bar", left, 0, right - left + 2, 18)
    figure.axis(18, date(int(first)), "", date(int(last)))
    return figure


def _gaps(gaps: Ints, step: int, date: Callable[[int], str], complete: bool) -> str:
    if not len(gaps):
        return "none" if complete else "none found, but not every store was searched"
    lengths = gaps[:, 1] - gaps[:, 0]
    missing = counted(int((np.round(lengths / step) - 1).sum()), "step")
    longest = gaps[np.sort(np.argsort(-lengths, kind="stable")[:3])].tolist()
    named = some_of([f"between {date(after)} and {date(before)}" for after, before in longest])
    count = f"{'' if complete else 'at least '}{len(gaps):,}"
    return f"{count}, with {missing} missing{'; the longest' if len(gaps) > 3 else ''}: {named}"


def _pieces(overview: Overview, stores: Sequence[Entry], name: str) -> _Pieces | None:
    """The index has each store's ends. Times are read only where those do not fit the step."""

    def read(store: Entry) -> Ints | None:
        values = overview.values(store, name, _MAX_BYTES)
        if values is None or not (found := Ordinals.of(values.ravel())) or not found.tick:
            return None
        ticks: Ints = np.unique(found.numbers[~found.missing])
        return ticks * (found.tick // 1000) if found.tick > 1 else (ticks + 500) // 1000

    ends = {s.key: [(int(end) + 500) // 1000 for end in s.extent] for s in stores if s.extent}
    if any(abs(end) > 2**61 for pair in ends.values() for end in pair):
        return None
    unknown = [store for store in stores if store.rows > 2 or not store.extent]
    times = {store.key: read(store) for store in unknown[-1:]}
    steps = [np.diff(each) for each in times.values() if each is not None and len(each) > 1]
    step = int(np.quantile(steps[0], 0.5, method="lower")) if steps else 0

    def fits(store: Entry) -> bool:
        first, last = ends.get(store.key, (0, -1))
        slack = step // 2 if store.rows <= 24 and step >= 28 * _DAY else 0  # months differ
        return bool(step and store.extent) and abs(last - first - (store.rows - 1) * step) <= slack

    doubtful = [store for store in unknown if store.key not in times and not fits(store)]
    chosen = doubtful[-(MAX_STORES - 1) :]
    times |= zip((store.key for store in chosen), gather(read, chosen, MAX_STORES), strict=True)
    parts = []
    for store in stores:
        if (own := times.get(store.key)) is not None:
            parts.append(np.column_stack([own, own, np.zeros_like(own)]))
        elif not store.extent:
            return None  # even the range would be a guess
        elif store.rows <= 2:
            parts.append(np.array([(end, end, 0) for end in ends[store.key]]))
        else:
            parts.append(np.array([(*ends[store.key], store.rows - 1)]))
    every = np.concatenate(parts)
    firsts, lasts, counts = every[np.argsort(every[:, 0], kind="stable")].T
    complete = len(chosen) == len(doubtful) and all(own is not None for own in times.values())
    return _Pieces(firsts, lasts, counts, complete) if len(every) else None


def _formatter(calendar: str) -> Callable[[int], str]:
    def date(time: int) -> str:
        if calendar == "proleptic_gregorian":
            return format_date(np.datetime64(time, "us"))
        import cftime

        return format_date(cftime.num2date(time, "microseconds since 1970-01-01", calendar))

    return date
