"""Positions along one dimension, as ``isel`` names them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import Indices, as_ints, as_key
from hubzarr.stores.slicing import positions

Sequenced = range | Ints
"""Positions in any order, which may repeat. A range ascends."""


@dataclass(frozen=True, eq=False)
class Pick:
    """Some steps of a dimension. It keeps its key, since images differ in length."""

    key: slice | Ints
    drops: bool = False  # it is one step, and the dimension goes

    def of(self, length: int) -> Sequenced:
        if isinstance(self.key, slice) and (self.key.step or 1) > 0:
            return range(*self.key.indices(length))
        found = positions(self.key, length)
        together = len(found) and (np.diff(found) == 1).all()
        return range(found[0], found[-1] + 1) if together else found


Cuts = tuple[tuple[str, Pick], ...]
"""Picks that are made one after another, each with its dimension."""


def among(steps: Sequenced, wanted: Sequenced | None) -> Sequenced:
    """Those of ``steps`` at the ``wanted`` positions; with None, all."""
    if wanted is None:
        return steps
    if isinstance(wanted, range):
        return steps[wanted.start : wanted.stop : wanted.step]
    return steps.start + steps.step * wanted if isinstance(steps, range) else steps[wanted]


def ascending(steps: Sequenced) -> tuple[Indices, Ints | None]:
    """What to read for these steps, and how to order it, unless it is in order already."""
    if isinstance(steps, range) or (np.diff(steps) > 0).all():
        return steps, None
    return np.unique(steps, return_inverse=True)


def along(values: Array, axis: int, steps: Sequenced | int) -> Array:
    """Index one axis. A range gives a view."""
    key: Any = steps if isinstance(steps, int) else as_key(steps)
    if isinstance(steps, np.ndarray) and type(values) is np.ndarray:
        return values.take(as_ints(steps), axis)  # indexing would not keep C order
    picked: Array = values[(*[slice(None)] * (axis % values.ndim), key, ...)]
    return picked
