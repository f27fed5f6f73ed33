"""Long sequences of numbers, such as items or byte offsets, held as runs of consecutive ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import distinct, spread


@dataclass(frozen=True, eq=False)
class Runs:
    """A sequence of numbers: ``range(start, stop)`` for each pair, end to end."""

    starts: Ints
    stops: Ints

    @classmethod
    def of(cls, starts: Iterable[int] | Ints, stops: Iterable[int] | Ints) -> "Runs":
        low, high = np.asarray(starts, np.int64), np.asarray(stops, np.int64)
        return cls(low[high > low], high[high > low])

    @classmethod
    def from_ids(cls, ids: Ints) -> "Runs":
        return cls(ids, ids + 1).merged()

    @classmethod
    def concatenate(cls, parts: Iterable["Runs"]) -> "Runs":
        every = [cls.of([], []), *parts]
        return cls(
            np.concatenate([r.starts for r in every]), np.concatenate([r.stops for r in every])
        )

    @cached_property
    def offsets(self) -> Ints:
        """The position at which each run starts, and then the length."""
        return np.append(0, np.cumsum(self.stops - self.starts))

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def ids(self) -> Ints:
        return spread(self.starts, self.stops - self.starts)

    def at(self, positions: Ints) -> Ints:
        run = np.searchsorted(self.offsets, positions, side="right") - 1
        return self.starts[run] + positions - self.offsets[run]

    def slice(self, start: int, stop: int) -> "Runs":
        first = max(int(np.searchsorted(self.offsets, start, side="right")) - 1, 0)
        part = slice(first, min(int(np.searchsorted(self.offsets, stop)), len(self.starts)))
        shift = self.starts[part] - self.offsets[part]
        return Runs.of(
            np.maximum(self.starts[part], shift + start), np.minimum(self.stops[part], shift + stop)
        )

    def shifted(self, by: int) -> "Runs":
        return Runs(self.starts + by, self.stops + by)

    def merged(self) -> "Runs":
        """The same sequence, with runs that touch joined."""
        apart = self.starts[1:] != self.stops[:-1]
        return Runs(
            np.append(self.starts[:1], self.starts[1:][apart]),
            np.append(self.stops[:-1][apart], self.stops[-1:]),
        )

    def sorted(self) -> "Runs":
        order = np.argsort(self.starts, kind="stable")
        return Runs(self.starts[order], self.stops[order]).merged()

    @cached_property
    def ascends(self) -> bool:
        """Whether each number is greater than the one before."""
        return bool((self.starts[1:] >= self.stops[:-1]).all())

    def distinct(self) -> "Runs":
        """Each number once, ascending."""
        if self.ascends:
            return self
        runs = self.sorted()
        stops = np.maximum.accumulate(runs.stops)
        return Runs.of(
            np.maximum(runs.starts, np.append(runs.starts[0], stops[:-1])), stops
        ).merged()

    def split(self, positions: Ints) -> "Runs":
        """The same sequence, with a new run starting at each position."""
        edges = distinct(np.append(self.offsets, positions))
        starts = self.at(edges[:-1])
        return Runs(starts, starts + np.diff(edges))

    def picked(self, positions: "Runs") -> "Runs":
        """The numbers at these ascending positions."""
        pieces = positions.cut(self.offsets)
        starts = self.at(pieces.starts)
        return Runs(starts, starts + pieces.stops - pieces.starts)

    def among(self, other: "Runs") -> "Runs":
        """The same sequence, with only the numbers that the ascending ``other`` has."""
        if self.ascends:
            return self.intersect(other)
        ids = self.ids()
        return Runs.from_ids(ids[other.holds(ids)])

    # The methods below need ascending runs.

    def holds(self, ids: Ints) -> Array:
        return self.rank(ids + 1) > self.rank(ids)

    def rank(self, ids: Ints) -> Ints:
        """How many of the items are less than each id."""
        if not len(self.starts):
            return np.zeros(np.shape(ids), np.int64)
        run = np.maximum(np.searchsorted(self.starts, ids, side="right") - 1, 0)
        return (
            self.offsets[run] + np.clip(ids, self.starts[run], self.stops[run]) - self.starts[run]
        )

    def cut(self, ids: Ints) -> "Runs":
        """The same sequence, with a new run starting at each id."""
        return self.split(self.rank(ids))

    def _pieces(self, other: "Runs", inside: bool) -> "Runs":
        pieces = self.cut(np.append(other.starts, other.stops))
        chosen = other.holds(pieces.starts) == inside
        return Runs(pieces.starts[chosen], pieces.stops[chosen])

    def intersect(self, other: "Runs") -> "Runs":
        return self._pieces(other, inside=True).merged()

    def without(self, other: "Runs") -> "Runs":
        """The items that ``other`` lacks, in runs that are never joined."""
        return self._pieces(other, inside=False) if len(other.starts) else self
