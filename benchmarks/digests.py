"""A cheap checksum for each row, the same for the source and for every contender."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Digests = NDArray[np.uint64]

# One word in every 512 bytes. Summing them all would cost a fast reader a fifth of its time,
# and no reader can have these without decoding the row.
_STRIDE = 64


def digest(columns: Sequence[Any]) -> Digests:
    """Reduce a batch, one dense array or CSR matrix for each column, to a number for each row."""
    total = _column(columns[0])
    for column in columns[1:]:
        total = total * np.uint64(31) + _column(column)
    return total


def _column(batch: Any) -> Digests:
    if isinstance(batch, np.ndarray):
        words = np.ascontiguousarray(batch).reshape(len(batch), -1).view(np.uint64)
        return words[:, ::_STRIDE].sum(axis=1)
    # No generated row is empty, which reduceat would get wrong.
    values, places = (
        np.add.reduceat(part, batch.indptr[:-1], dtype=part.dtype).astype(np.uint64)
        for part in (batch.data.view(np.uint32), batch.indices)
    )
    return values << np.uint64(32) | places


def check(found: Digests, expected: Digests, *, whole: bool, ordered: bool) -> None:
    """Raise unless these are the source's rows: all of them, or some with none repeated."""
    if whole and len(found) != len(expected):
        raise AssertionError(f"read {len(found):,} rows of {len(expected):,}")
    if ordered:
        right = np.array_equal(found, expected[: len(found)])
    elif whole:
        right = np.array_equal(np.sort(found), np.sort(expected))
    else:
        right = np.isin(found, expected).all() and len(np.unique(found)) == len(found)
    if not right:
        raise AssertionError("the rows read are not the source's")
