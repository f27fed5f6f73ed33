"""Which items come in what order, by position or by chance."""

from dataclasses import replace

import numpy as np

from hubzarr.arrays.dtypes import Array
from hubzarr.arrays.grid import as_ints
from hubzarr.arrays.runs import Runs
from hubzarr.read.mixing import mixing_of
from hubzarr.read.order import Arrangement, Draw
from hubzarr.read.picks import Sequenced
from hubzarr.read.query import Query, digest


def part(query: Query, epoch: int, start: int, stop: int) -> Query:
    arrangement = query.arrangement
    mixed = arrangement.mixing is not None
    return query.arranged(
        arrangement.slice(epoch, start, stop), "slice", start, stop, mixed * epoch
    )


def shard(query: Query, parts: int, index: int) -> Query:
    boundaries = query.scheduler.chunk_starts(query.arrangement.runs)
    return query.arranged(query.arrangement.shard(parts, index, boundaries), "shard", parts, index)


def shuffle(query: Query, epoch: int, seed: int, buffer_size: int | None) -> Query:
    arrangement, scheduler = query.arrangement, query.scheduler
    if arrangement.draw and not arrangement.shards:
        drawn = len(query.order(epoch))
        mixing = mixing_of(scheduler, arrangement.runs, seed, buffer_size, drawn)
        arrangement = replace(arrangement, mixing=mixing)
    else:
        runs = arrangement.members(epoch)
        runs = runs if runs.ascends else runs.sorted()
        arrangement = Arrangement(runs, mixing_of(scheduler, runs, seed, buffer_size))
    return replace(query.arranged(arrangement, "shuffle", seed), buffer_size=buffer_size)


def select(query: Query, epoch: int, positions: Sequenced) -> Query:
    """The items at these positions, in this order in every epoch."""
    order = query.order(epoch)
    if order.mixing is None and isinstance(positions, range) and positions.step == 1:
        runs = order.runs.slice(positions.start, max(positions.start, positions.stop))
    else:
        runs = Runs.from_ids(order.at(as_ints(positions)))
    return query.arranged(Arrangement(runs), "select")


def sample(query: Query, population: Runs, weights: Array | None, count: int, seed: int) -> Query:
    """``weights`` has one for each of the sorted ``population``."""
    cumulative = None if weights is None else np.cumsum(np.trim_zeros(weights, "b"))
    mixing = mixing_of(query.scheduler, population, seed, query.buffer_size, count)
    arrangement = Arrangement(population, mixing, draw=Draw(population, cumulative, count, seed))
    chances = None if cumulative is None else digest(cumulative)
    return query.arranged(arrangement, "sample", count, seed, chances)
