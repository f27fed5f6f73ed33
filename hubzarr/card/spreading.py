"""Choose the rows of a preview: far apart, but in no more chunks than it can afford."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hubzarr.arrays.dtypes import Ints

READ_BUDGET = 128_000_000  # decoded bytes
_CHEAP_BYTES = 32_000_000
_ENOUGH_PLACES = 10  # only up to this many are worth more than the cheap bytes
_MAX_CHUNKS = 500  # each may cost a rate-limited request


class Cost(NamedTuple):
    """Reading one row of a column decodes a chunk of this many rows and bytes."""

    rows: int = 1
    bytes: int = 0
    dense_bytes: int = 0  # of each row that is asked for, if the chunks are sparse

    def of(self, rows: Ints) -> tuple[int, int]:
        """The bytes and the chunks that ascending rows take."""
        chunks = 1 + np.count_nonzero(np.diff(rows // self.rows)) if self.bytes else 0
        return int(chunks) * self.bytes + len(rows) * self.dense_bytes, int(chunks)


def spread(span: range, count: int, places: int | None = None) -> Ints:
    """``count`` rows from the first of ``span`` to its last, in runs at so many places."""
    places = places or count
    lengths = np.diff(np.arange(places + 1) * count // places)
    skipped = np.arange(places) * (len(span) - count) // max(places - 1, 1)
    return span.start + np.arange(count) + np.repeat(skipped, lengths)


def affordable(span: range, count: int, costs: Sequence[Cost]) -> tuple[Ints, int]:
    """As many rows as fit the budget, at as many places, and their bytes. One must fit."""
    alike = Counter(costs)

    def total(rows: Ints) -> tuple[int, int]:
        each = [(cost.of(rows), columns) for cost, columns in alike.items()]
        return sum(size * n for (size, _), n in each), sum(chunks * n for (_, chunks), n in each)

    while count > 1 and total(spread(span, count, 1))[0] > READ_BUDGET:
        count -= 1
    least_bytes, least_chunks = total(spread(span, count, 1))
    for places in range(count, 0, -1):
        size, chunks = total(rows := spread(span, count, places))
        allowed = READ_BUDGET if places <= _ENOUGH_PLACES else max(_CHEAP_BYTES, least_bytes)
        if size <= allowed and chunks <= max(_MAX_CHUNKS, least_chunks):
            break
    return rows, size


def thinned(rows: Ints, count: int) -> Ints:
    """The positions of ``count`` of some ascending rows: those that leave the least gap go."""
    kept = np.arange(len(rows))
    while len(kept) > max(count, 2):
        kept = np.delete(kept, 1 + np.argmin(rows[kept[2:]] - rows[kept[:-2]]))
    return kept[:count]
