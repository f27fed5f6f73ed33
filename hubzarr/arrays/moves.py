"""Where rows go, held as runs of rows that stay together."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import spread


class Moved(NamedTuple):
    """The parts of some spans of rows, each of which moves as one."""

    span: Ints  # that it is a part of
    low: Ints
    high: Ints
    shift: Ints


@dataclass(frozen=True, eq=False)
class Moves:
    """Runs of rows, each from a start to a target. The starts ascend, and no two rows meet."""

    starts: Ints
    targets: Ints
    lengths: Ints

    @classmethod
    def of(cls, starts: Ints, targets: Ints, lengths: Ints | int = 1) -> "Moves":
        """From runs in any order, which are joined where they can be."""
        runs = np.stack(np.broadcast_arrays(starts, targets, lengths)).astype(np.int64)
        runs = runs[:, runs[2] > 0]
        runs = runs[:, np.argsort(runs[0], kind="stable")]
        begins = np.ones(runs.shape[1], bool)
        begins[1:] = (np.diff(runs[:2]) != runs[2, :-1]).any(axis=0)
        first = np.flatnonzero(begins)
        return cls(runs[0, first], runs[1, first], np.add.reduceat(runs[2], first))

    @classmethod
    def block(cls, count: int, target: int = 0) -> "Moves":
        """The first ``count`` rows, together."""
        return cls.of(np.array([0]), np.array([target]), count)

    def __len__(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def inverse(self) -> "Moves":
        return Moves.of(self.targets, self.starts, self.lengths)

    def reached(self) -> Ints:
        """The rows that are moved to, ascending."""
        return spread(self.inverse.starts, self.inverse.lengths)

    def unreached(self, count: int) -> "Moves":
        """Those of ``count`` rows that none is moved to, each staying where it is."""
        starts = np.append(0, self.inverse.starts + self.inverse.lengths)
        return Moves.of(starts, starts, np.append(self.inverse.starts, count) - starts)

    def cut(self, low: Ints, high: Ints) -> Moved:
        """What moves of the rows from each ``low`` up to its ``high``."""
        stops = self.starts + self.lengths
        first = np.searchsorted(stops, low, side="right")
        counts = (np.searchsorted(self.starts, high) - first) * (high > low)
        span, run = np.repeat(np.arange(len(low)), counts), spread(first, counts)
        ends = np.maximum(low[span], self.starts[run]), np.minimum(high[span], stops[run])
        return Moved(span, *ends, self.targets[run] - self.starts[run])

    def then(self, other: "Moves") -> "Moves":
        """First these moves and then the others, for the rows that make both."""
        run, low, high, shift = other.cut(self.targets, self.targets + self.lengths)
        return Moves.of(low - self.targets[run] + self.starts[run], low + shift, high - low)

    def boxes(self, low: Ints, high: Ints, axis: int) -> tuple[Ints, Ints]:
        """Where the parts of boxes, given by their corners, end up."""
        parts = self.cut(low[:, axis], high[:, axis])
        low, high = low[parts.span], high[parts.span]
        low[:, axis], high[:, axis] = parts.low + parts.shift, parts.high + parts.shift
        return low, high
