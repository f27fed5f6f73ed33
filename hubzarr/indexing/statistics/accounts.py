"""The statistics of one store, and how its account in the ledger spells them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.memo import Memo
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array
from hubzarr.arrays.histograms import BINS, Histogram
from hubzarr.arrays.statistics import MOST_LABELS, Tally
from hubzarr.arrays.summaries import Summary
from hubzarr.indexing.fields import checked, count, each, flag, items, optional, require, text
from hubzarr.indexing.statistics.ledger import LEDGER_FILE, MENDING, Account, Posting

Patch = tuple[int, int, int]
"""The first and the stop of some rows, and which of the shards that hold those rows it is in."""

MOST_CHANNELS = 2**18
COMMONEST = 10

_FEW_LABELS = 500
_PATCHES_IN_ITEM = 64  # so that an append leaves the pages of old shards as they are
_FIGURES = ("count", "missing", "min", "max", "mean", "squares")


@dataclass(frozen=True, eq=False)
class StoreStatistics:
    """A summary of each column in each span of rows. Damage raises ``DataError`` when it is met."""

    account: Account
    _loaded: Memo[Json] = field(default_factory=Memo)

    @classmethod
    def of(
        cls,
        edges: Sequence[int],
        columns: Mapping[str, Sequence[Summary]],
        patches: Mapping[str, Mapping[Patch, Summary]],
        images: Mapping[str, Summary],
    ) -> "StoreStatistics":
        whole = {n: [_json(s.keeping(), _FEW_LABELS) for s in own] for n, own in columns.items()}
        many = {
            name: Summary.total(span.keeping() for span in spans).tally
            for name, spans in columns.items()
            if any(len(span.tally.counts or ()) > _FEW_LABELS for span in spans)
        }
        along = [n for n, spans in columns.items() if n in many or any(s.channels for s in spans)]
        head: Json = {"edges": [*edges], "columns": whole, "along": along}
        if classes := {name: tally for name, tally in many.items() if has_classes(tally)}:
            head["commonest"] = {n: _labels_json(t)[:COMMONEST] for n, t in classes.items()}
        if images:
            brief = {path: Summary(s.keeping().uncounted().tally) for path, s in images.items()}
            head["images"] = {path: _json(summary) for path, summary in brief.items()}
        return cls(
            {
                "columns": [Posting.of(head)],
                "along": [Posting.of({"spans": [*map(_json, columns[name])]}) for name in along],
                "shards": [*map(Posting.of, _patches_json(patches))],
            }
        )

    @property
    def _head(self) -> Json:
        return self._loaded.get(None, self.account["columns"][0].load)

    @property
    def edges(self) -> list[int]:
        """The rows at which its spans start, and then the number of its rows."""
        with checked(LEDGER_FILE, MENDING):
            return each(count, self._head["edges"])

    def spans(self, name: str, along: bool = False) -> list[Summary] | None:
        """Only with ``along`` do they have channels and long lists of labels, which are large."""
        with checked(LEDGER_FILE, MENDING):
            if (spans := self._head["columns"].get(name)) is None:
                return None
            if along and name in (longer := items(self._head["along"])):
                spans = self.account["along"][longer.index(name)].load()["spans"]
            require(len(spans) == len(self.edges) - 1, "a span is missing")
            return each(_summary, spans)

    def commonest(self, name: str) -> Counter[Any]:
        """The first of a column's labels, where ``spans`` would have to fetch them all."""
        with checked(LEDGER_FILE, MENDING):
            return _counts(self._head.get("commonest", {}).get(name, []))

    def image(self, path: str) -> Summary | None:
        """The figures of one array, where a column has several images."""
        with checked(LEDGER_FILE, MENDING):
            return optional(_summary, self._head.get("images", {}).get(path))

    def patches(self) -> dict[str, dict[Patch, Summary]]:
        """By column, the summaries of the chunks that are written, shard by shard."""
        found: dict[str, dict[Patch, Summary]] = {}
        with checked(LEDGER_FILE, MENDING):
            for item in gather(lambda item: item.load(), self.account["shards"], 8):
                own = found.setdefault(text(item["column"]), {})
                for given in items(item["patches"]):
                    start, stop, shard = each(count, given["at"])
                    own[start, stop, shard] = _summary(given)
        return found


def has_classes(tally: Tally) -> bool:
    """Whether it has counted text that does more than tell rows apart."""
    counts = tally.counts
    return tally.min is None and counts is not None and 2 * len(counts) <= counts.total()


def is_storable(summary: Summary) -> bool:
    return all(
        type(label) in (str, bytes, int, float, bool) for label in summary.tally.counts or ()
    )


def _patches_json(patches: Mapping[str, Mapping[Patch, Summary]]) -> Iterator[Json]:
    for name, own in patches.items():
        listed = [{"at": at, **_json(own[at])} for at in sorted(own)]
        for start in range(0, len(listed) or 1, _PATCHES_IN_ITEM):
            yield {"column": name, "patches": listed[start : start + _PATCHES_IN_ITEM]}


def _figures_json(array: Array) -> Any:
    """One number stands for all where they are equal. JSON has no infinity."""
    array = array.astype(np.int64) if array.dtype.kind in "bMm" else array
    numbers = [n if math.isfinite(n) else str(n) for n in array.tolist()]
    return numbers[0] if (array == array[0]).all() else numbers


def _json(summary: Summary, most_labels: int = MOST_LABELS) -> Json:
    tally = summary.tally
    fields: Json = {"channels": [*summary.channels.items()]} if summary.channels else {}
    if tally.min is not None:
        fields["dtype"] = tally.min.dtype.str
    figures = ((name, getattr(tally, name)) for name in _FIGURES)
    fields |= {name: _figures_json(own) for name, own in figures if own is not None}
    if summary.histogram:
        fields["histogram"] = vars(summary.histogram)
    if tally.counts is not None and len(tally.counts) <= most_labels:
        fields["labels"] = _labels_json(tally)
    return fields


def _labels_json(tally: Tally) -> list[list[Any]]:
    pairs = sorted((tally.counts or {}).items(), key=lambda pair: (-pair[1], repr(pair[0])))
    return [[_label_json(label), number] for label, number in pairs]


def _counts(pairs: Any) -> Counter[Any]:
    return Counter({_label(label): count(n) for label, n in pairs})


def _label_json(label: Any) -> Any:
    if isinstance(label, bytes):
        return {"bytes": label.decode("latin-1")}
    return {"float": str(label)} if isinstance(label, float) else label


def _label(given: Any) -> Any:
    if not isinstance(given, dict):
        return given if type(given) in (str, int) else flag(given)
    return text(given["bytes"]).encode("latin-1") if "bytes" in given else float(given["float"])


def _summary(given: Json) -> Summary:
    channels = {text(dim): count(size) for dim, size in given.get("channels", [])}
    steps, extremes = math.prod(channels.values()), np.dtype(text(given.get("dtype", "?")))
    require(0 < steps <= MOST_CHANNELS and extremes.kind in "biufMm", "a summary is wrong")
    kinds = zip(_FIGURES, ("i8", "i8", extremes.str, extremes.str, "f8", "f8"), strict=True)
    figures = {
        name: np.broadcast_to(np.array(given[name], dtype), steps).copy()
        for name, dtype in kinds
        if name in given
    }
    counts = optional(_counts, given.get("labels"))
    histogram = optional(_histogram, given.get("histogram"))
    return Summary(Tally(**figures, counts=counts), channels, histogram)


def _histogram(given: Json) -> Histogram:
    exponent, first, counts = int(given["exponent"]), int(given["first"]), given["counts"]
    sane = abs(exponent) < 2**11 and abs(first) < 2**65 and 0 < len(counts) <= BINS
    require(sane, "a histogram is wrong")
    return Histogram(exponent, first, (*each(count, counts),))
