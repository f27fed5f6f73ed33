"""The sizes of reads, blocks and pools, with no storage."""

from types import SimpleNamespace

import numpy as np
import pytest

from hubzarr.arrays.runs import Runs
from hubzarr.errors import UsageError
from hubzarr.read.columns import Cost
from hubzarr.read.items.base import Items
from hubzarr.read.mixing import block_items, mixing_of
from hubzarr.read.order import Order
from hubzarr.read.schedule import Budget, Profile, Scheduler, block_rows, split_large
from hubzarr.read.table import Part, Table

ROWS, ROW_BYTES = 2000, 1000
EVERYTHING = Runs.of([0], [ROWS])


class Described(Table):
    """Two stores, of 1,205 rows and the rest, that have a cost but no data."""

    def __init__(self, chunk_rows):
        self.label, self.remote = "a table", False
        self.cost = Cost(ROW_BYTES, chunk_rows, chunk_rows * ROW_BYTES)
        self.stores = [
            Part(SimpleNamespace(rows=stop - start), start, 0)
            for start, stop in [(0, 1205), (1205, ROWS)]
        ]

    def parts(self, rows):
        return self.stores

    def part_at(self, row):
        return self.stores[row >= self.stores[1].start]

    def reader(self, part, name):
        return self


def scheduler(max_memory=1_280_000, chunk_rows=10):
    return Scheduler(Items(Described(chunk_rows)), ["x"], Budget(max_memory))


@pytest.mark.parametrize(
    ("target_bytes", "items_per_row", "in_order", "rows"),
    [
        (1, 1, False, 10),  # never less than a chunk
        (7500, 1, False, 70),
        (7500, 1, True, 40),  # a power of two of chunks
        (7700, 1, True, 80),  # even if that is a little too much
        (8000, 4, False, 20),
        (10**9, 1, False, 65_530),  # however small the items are
    ],
)
def test_a_block_is_whole_chunks(target_bytes, items_per_row, in_order, rows):
    profile = Profile(100, step=10, slab_bytes=0, items_per_row=items_per_row, heavy=1, light=[])

    assert block_rows(profile, target_bytes, in_order) == rows


def test_only_blocks_that_are_too_large_are_split():
    cuts = split_large(np.array([5, 15, 26, 28]), item_bytes=10, most_bytes=100, part_items=4)

    assert cuts.tolist() == [5, 15, 19, 23, 26, 28]


@pytest.mark.parametrize(
    ("item_bytes", "heavy", "least_items", "items"),
    [
        (10**6, 1, 0, 100),  # a 32nd of the pool
        (40_000, 3, 0, 150),  # more, to make each column's request worthwhile
        (1, 1, 0, 200),  # but at most twice that
        (10**6, 1, 500, 500),
        (10**6, 1, 5000, 1000),  # eight blocks must fit
    ],
)
def test_the_block_of_a_shuffle(item_bytes, heavy, least_items, items):
    assert block_items(3200, 8000, item_bytes, heavy, least_items) == items


@pytest.mark.parametrize("position", [0, 13, 1204, 1205, ROWS - 1])
def test_reads_in_order_start_with_one_chunk_and_end_between_chunks(position):
    schedule = scheduler()
    reads = list(schedule.reads(Order(EVERYTHING), position))
    stops = [int(read.ids[-1]) + 1 for read in reads]

    assert np.concatenate([read.ids for read in reads]).tolist() == list(range(position, ROWS))
    assert len(reads[0].ids) <= 10
    assert set(stops) <= {*range(0, 1205, 10), *range(1205, ROWS, 10), ROWS}
    assert all(read.bytes == len(read.ids) * ROW_BYTES <= schedule.budget.read for read in reads)


def test_reads_of_a_shuffle_are_pools_that_about_fit_the_budget():
    schedule = scheduler()
    mixing = mixing_of(schedule, EVERYTHING, seed=0, buffer_size=None)
    reads = list(schedule.reads(mixing.arrange(EVERYTHING, 0), 0))

    assert sorted(np.concatenate([read.ids for read in reads])) == list(range(ROWS))
    assert mixing.pool * ROW_BYTES == schedule.budget.pool
    assert set(mixing.cuts) <= {*schedule.chunk_starts(EVERYTHING), ROWS}
    assert max(read.bytes for read in reads) < 1.1 * schedule.budget.pool


def test_a_small_buffer_still_draws_on_many_blocks():
    mixing = mixing_of(scheduler(), EVERYTHING, seed=0, buffer_size=2)

    assert mixing.pool / np.diff(mixing.cuts).mean() >= 16


def test_a_shuffle_warns_when_memory_keeps_it_from_mixing():
    with pytest.warns(UserWarning, match="room to mix 320 rows"):
        mixing_of(scheduler(), EVERYTHING, seed=0, buffer_size=321)
    with pytest.warns(UserWarning, match="mixes little"):
        mixing_of(scheduler(chunk_rows=400), EVERYTHING, seed=0, buffer_size=None)


def test_chunks_larger_than_the_budget_are_refused():
    with pytest.raises(UsageError, match="mostly of 'x'"):
        next(scheduler(max_memory=9999).reads(Order(EVERYTHING), 0))
