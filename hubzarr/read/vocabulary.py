"""The labels of a column in one order, whichever stores and rows they come from."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.read.columns import Categorical
from hubzarr.read.coordinates import Coordinate
from hubzarr.read.table import Part, Table
from hubzarr.stores.visit import ONCE


def ordered(labels: Iterable[Any]) -> list[Any]:
    """Each label once, but none that is missing. Numbers come first, then text."""
    present = {label for label in labels if label is not None and label == label}
    return sorted(present, key=lambda x: (isinstance(x, str), isinstance(x, bytes), x))


def encode(values: Array) -> Ints:
    """The position of each value among the distinct ones, sorted; -1 if it is missing."""
    if values.dtype.hasobject:
        items = values.tolist()
        codes = {label: code for code, label in enumerate(ordered(items))}
        return np.array([codes.get(item, -1) for item in items], np.int64)
    data, found = np.ma.getdata(values), np.full(len(values), -1, np.int64)
    present = ~np.ma.getmaskarray(values) & (data == data)
    found[present] = np.unique(data[present], return_inverse=True)[1]
    return found


def of_table(table: Table, name: str) -> list[Any]:
    """The labels of a stored column in the whole split. Those of other scalars must be read."""

    def of_store(part: Part) -> set[Any]:
        reader = table.reader(part, name, decoded=True)
        if isinstance(reader, Categorical):
            return {*reader.labels(ONCE).tolist()}
        blocks = Coordinate(table, name).blocks(part.rows)
        return set().union(*(values.tolist() for _, values in blocks))

    return ordered(set().union(*gather(of_store, table.parts(), 16)))
