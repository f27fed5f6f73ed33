"""Which items come in what order. Pure: nothing here reads data."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import ceil_div, distinct
from hubzarr.arrays.runs import Runs
from hubzarr.read.chance import below, permutation, uniform


def split_points(boundaries: Ints, parts: int) -> Ints:
    """Cut a length into about equal parts at ``boundaries``; anywhere if there are too few.

    ``boundaries`` ascend from 0 to the length.
    """
    ideal = np.array([int(boundaries[-1]) * k // parts for k in range(parts + 1)], np.int64)
    if len(boundaries) <= parts:
        return ideal
    nearest = np.searchsorted((boundaries[:-1] + boundaries[1:]) / 2, ideal)
    steps = np.arange(parts + 1)
    # No part may be empty, so each cut comes after the last and leaves room for the rest.
    chosen = np.maximum.accumulate(np.clip(nearest - steps, 0, len(boundaries) - 1 - parts)) + steps
    return boundaries[chosen]


@dataclass(frozen=True, eq=False)
class Mixing:
    """A shuffle: blocks in random order, gathered into pools whose items are permuted."""

    seed: tuple[int, ...]
    cuts: Ints  # the items at which blocks start
    pool: int  # items
    block: int = 0  # where items repeat there are no cuts, and a block is so many of them
    grain: int = 0  # where blocks would be too many, they are long, and mixed in pieces this long

    def arrange(self, runs: Runs, epoch: int) -> "Order":
        mixing = replace(self, seed=(*self.seed, epoch))
        if self.block:
            pieces = runs.split(np.arange(0, len(runs), self.block))
            blocks, count = pieces.offsets[:-1] // self.block, ceil_div(len(runs), self.block)
        else:
            pieces = runs.cut(self.cuts)
            blocks, count = self.blocks(pieces), len(self.cuts) + 1
        order = np.argsort(permutation(count, mixing.seed)[blocks], kind="stable")
        return Order(Runs(pieces.starts[order], pieces.stops[order]), mixing)

    def blocks(self, runs: Runs) -> Ints:
        return np.searchsorted(self.cuts, runs.starts, side="right")


@dataclass(frozen=True, eq=False)
class Order:
    """Items in the sequence in which one epoch hands them out."""

    runs: Runs  # in the order of fetching: that of handing out, unless mixed
    mixing: Mixing | None = None
    window: tuple[int, int] | None = None  # of a mixed order, only these positions count

    @property
    def _span(self) -> tuple[int, int]:
        return self.window or (0, len(self.runs))

    def __len__(self) -> int:
        return self._span[1] - self._span[0]

    @cached_property
    def block_bounds(self) -> Ints:
        assert self.mixing is not None
        if self.mixing.block:
            return np.append(np.arange(0, len(self.runs), self.mixing.block), len(self.runs))
        changes = np.flatnonzero(np.diff(self.mixing.blocks(self.runs), prepend=-1))
        return np.append(self.runs.offsets[changes], len(self.runs))

    @cached_property
    def _pool_bounds(self) -> Ints:
        assert self.mixing is not None
        mixing = self.mixing
        size = mixing.pool * mixing.block // mixing.grain if mixing.grain else mixing.pool
        pools = min(ceil_div(len(self.runs), size), len(self.block_bounds) - 1)
        return split_points(self.block_bounds, max(pools, 1))

    def _pool(self, number: int) -> Ints:
        """The items of one pool, in the order in which they are handed out."""
        assert self.mixing is not None
        ids = self.runs.slice(*self._pool_bounds[number : number + 2].tolist()).ids()
        seed, grain = (*self.mixing.seed, number), self.mixing.grain
        order = permutation(len(ids), seed)
        if grain:
            turns = permutation(ceil_div(len(ids), grain), (*seed, 0)) // (
                self.mixing.pool // grain
            )
            order = order[np.argsort(turns[order // grain], kind="stable")]
        return ids[order]

    def pools(self, position: int) -> Iterator[Ints]:
        """The items of a mixed order from ``position`` on, a pool at a time."""
        start, stop = self._span[0] + position, self._span[1]
        for number, (low, high) in enumerate(itertools.pairwise(self._pool_bounds.tolist())):
            if max(low, start) < min(high, stop):
                ids, first = self._pool(number), max(start - low, 0)
                assert self.mixing is not None
                step = self.mixing.pool if self.mixing.grain else len(ids)
                for at in range(first - first % step, min(stop, high) - low, step):
                    yield ids[max(at, first) : min(at + step, stop - low)]

    def at(self, positions: Ints) -> Ints:
        if self.mixing is None:
            return self.runs.at(positions)
        places, bounds = positions + self._span[0], self._pool_bounds
        pools = np.searchsorted(bounds, places, side="right") - 1
        ids = np.empty_like(places)
        for number in np.unique(pools).tolist():
            inside = pools == number
            ids[inside] = self._pool(number)[places[inside] - bounds[number]]
        return ids

    def slice(self, start: int, stop: int) -> "Order":
        """These positions, in this same order."""
        stop = min(stop, len(self))
        start = min(start, stop)
        if self.mixing is None:
            return Order(self.runs.slice(start, stop))
        return replace(self, window=(self._span[0] + start, self._span[0] + stop))

    def whole(self) -> "Order":
        """The same items with no window, and so in another order if there was one."""
        if self.window is None or self.mixing is None:
            return self
        start, stop = self.window
        inner = self._pool_bounds[(self._pool_bounds >= start) & (self._pool_bounds <= stop)]
        low, high = (int(inner[0]), int(inner[-1])) if len(inner) else (stop, stop)

        def cut_pool(a: int, b: int) -> Runs:
            assert self.mixing is not None
            ids = np.sort(self.at(np.arange(a - start, b - start)))
            return Runs.from_ids(ids).cut(self.mixing.cuts)

        parts = [cut_pool(start, low), self.runs.slice(low, high), cut_pool(high, stop)]
        return Order(Runs.concatenate(parts), self.mixing)

    def part(self, start: int, stop: int) -> "Order":
        """One worker's share, cut before the mixing so that shares have few chunks in common."""
        mixing = self.mixing and replace(self.mixing, seed=(*self.mixing.seed, start))
        whole = (start, stop) == (0, len(self))
        return self if whole else Order(self.whole().runs.slice(start, stop), mixing)

    def shard(self, parts: int, index: int, boundaries: Ints) -> "Order":
        """One of ``parts`` shares. ``boundaries`` are the items at which chunks start."""
        order = self.whole()
        if order.mixing is not None and len(order.block_bounds) > parts:
            bounds = order.block_bounds
        else:
            bounds = order.chunk_bounds(boundaries)
        points = split_points(bounds, parts)
        return self.part(int(points[index]), int(points[index + 1]))

    def chunk_bounds(self, boundaries: Ints) -> Ints:
        """The positions, in the order of fetching, at which another chunk starts."""
        runs = self.runs
        first = np.searchsorted(boundaries, runs.starts, side="right")
        counts = np.searchsorted(boundaries, runs.stops) - first
        inner = boundaries[Runs(first, first + counts).ids()]
        inner = inner + np.repeat(runs.offsets[:-1] - runs.starts, counts)
        moved = first != np.append(-1, (first + counts)[:-1])
        return distinct(np.concatenate([[0, len(runs)], inner, runs.offsets[:-1][moved]]))

    def without(self, count: int) -> "Order":
        """Leave out ``count`` items: the last ones, or others for each seed of a mixed order."""
        if self.mixing is None or not count:
            return self.slice(0, len(self) - count)
        draw = int(np.random.PCG64(self.mixing.seed).random_raw())
        at, runs = draw % (len(self) - count + 1), self.whole().runs
        return Order(
            Runs.concatenate([runs.slice(0, at), runs.slice(at + count, len(self))]), self.mixing
        )


@dataclass(frozen=True, eq=False)
class Draw:
    """Items that each epoch draws anew, with replacement."""

    population: Runs  # sorted
    cumulative: Array | None  # the running sum of the weights, up to the last that is not 0
    count: int
    seed: int
    expansions: tuple[Callable[[Runs], Runs], ...] = ()  # what each drawn item then becomes

    def runs(self, epoch: int) -> Runs:
        """Sorted, so that neighbours share their chunks."""
        fractions = uniform((self.seed, epoch, self.count), self.count)
        fractions.sort()
        if self.cumulative is None:
            positions = below(fractions, len(self.population))
        else:
            fractions *= self.cumulative[-1]
            positions = np.searchsorted(self.cumulative[:-1], fractions, side="right")
        runs = Runs.from_ids(self.population.at(positions))
        for expand in self.expansions:
            runs = expand(runs)
        return runs


@dataclass(frozen=True, eq=False)
class Arrangement:
    """The order of a dataset in every epoch."""

    runs: Runs  # sorted if it is mixed; with a draw, what may be drawn
    mixing: Mixing | None = None
    shards: tuple[tuple[int, int, Ints], ...] = ()
    pinned: tuple[int, Order] | None = None  # the exact order of one epoch
    draw: Draw | None = None

    def _items(self, epoch: int) -> Runs:
        return self.draw.runs(epoch) if self.draw else self.runs

    def order(self, epoch: int) -> Order:
        if self.pinned and self.pinned[0] == epoch:
            order = self.pinned[1]
        else:
            runs = self._items(epoch)
            order = self.mixing.arrange(runs, epoch) if self.mixing else Order(runs)
        for shard in self.shards:
            order = order.shard(*shard)
        return order

    def members(self, epoch: int) -> Runs:
        return self.order(epoch).whole().runs.sorted() if self.shards else self._items(epoch)

    def slice(self, epoch: int, start: int, stop: int) -> "Arrangement":
        """Later epochs reorder the same items, so ``take`` and ``skip`` stay apart."""
        order = self.order(epoch).slice(start, stop)
        runs = order.whole().runs.sorted() if self.mixing else order.runs.merged()
        return Arrangement(runs, self.mixing, (), (epoch, order))

    def shard(self, parts: int, index: int, boundaries: Ints) -> "Arrangement":
        if self.mixing is None:
            return Arrangement(Order(self.runs).shard(parts, index, boundaries).runs)
        return replace(self, shards=(*self.shards, (parts, index, boundaries)))
