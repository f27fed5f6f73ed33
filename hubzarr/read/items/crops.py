"""Boxes at random places, which every epoch draws anew."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hubzarr.arrays.dtypes import Ints, item_bytes
from hubzarr.arrays.runs import Runs
from hubzarr.read.chance import below, keyed
from hubzarr.read.columns import Cost
from hubzarr.read.items.base import Items
from hubzarr.read.items.frames import Frames, Sizes
from hubzarr.read.items.patches import Pieces, Places
from hubzarr.read.table import Part


@dataclass(frozen=True, eq=False)
class Foreground:
    """Some of the labelled points of each frame. A coordinate of -1 holds for any."""

    wholes: Ints  # ascending
    points: Ints


class Crops(Pieces):
    """A crop's place follows from the seed, the epoch and its number, so no state is kept."""

    def __init__(
        self,
        frames: Frames,
        size: Sizes,
        count: int,
        copies: int,
        seed: int,
        places: Places,
        foreground: Foreground | None,
    ) -> None:
        """A row may come ``copies`` times, and has ``count`` other crops each time."""
        self._sides, self._count = np.array([size[dim] for dim in frames.dims]), count * copies
        self._seed, self._epoch, self._foreground = seed, 0, foreground
        super().__init__(frames, size, places)
        self.noun, self.copies = "crop", copies
        self.moving = frozenset([*frames.names, *self.added])

    def of(self, wholes: Runs) -> Runs:
        if self.copies == 1:
            return super().of(wholes)
        ids, count = wholes.ids(), self._count // self.copies
        order, turns = np.argsort(ids, kind="stable"), np.empty_like(ids)
        turns[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
        starts = self.first_of(ids) + turns % self.copies * count
        return Runs.of(starts, np.minimum(starts + count, self.first_of(ids + 1))).merged()

    def during(self, epoch: int) -> Items:
        return self._with(_epoch=epoch)

    def counts(self, lengths: Ints) -> Ints:
        fits: Any = (lengths >= self._sides).all(axis=1, keepdims=True)
        return np.where(fits, self._count, 0)

    def cost(self, part: Part, name: str) -> Cost:
        cost = super().cost(part, name)
        if name not in self.frames.names:
            return cost
        # Unlike patches, a few crops leave most of a large frame unread.
        column = self.columns[name]
        own = math.prod(size or 1 for size in column.shape) * item_bytes(column.dtype)
        return replace(cost, row_bytes=min(cost.row_bytes, 2 * own)) if all(column.shape) else cost

    def origins(self, wholes: Ints, numbers: Ints) -> Ints:
        ids, latest = wholes * self._count + numbers, self.frames.lengths(wholes) - self._sides
        draws = [keyed((self._seed, self._epoch, k), ids) for k in range(len(self._sides) + 1)]
        low, high = np.zeros_like(latest), latest
        if (foreground := self._foreground) is not None:
            first, stop = np.searchsorted(foreground.wholes, [wholes, wholes + 1])
            points = foreground.points[first + below(draws[-1], stop - first)]
            low = np.maximum(points - self._sides + 1, 0)
            high = np.where(points < 0, latest, np.minimum(points, latest))
        origins: Ints = low + below(np.stack(draws[:-1], axis=1), high - low + 1)
        return origins
