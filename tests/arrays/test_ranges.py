"""Choosing byte ranges, with no storage."""

import numpy as np
import pytest

from hubzarr.arrays.ranges import cut_large, guess_head, plan_ranges
from hubzarr.arrays.runs import Runs
from hubzarr.arrays.spec import parse_spec

TABLE_BYTES = 4 * 16 + 4


def runs(*pairs):
    return Runs.of([start for start, _ in pairs], [stop for _, stop in pairs])


def end_to_end(count, size):
    return runs(*((k * size, (k + 1) * size) for k in range(count)))


def test_neighbours_share_a_range_and_a_gap_starts_another():
    assert plan_ranges(runs((10, 14), (14, 20), (30, 35)), runs(), 100) == [(10, 20), (30, 35)]
    assert plan_ranges(runs(), runs(), 100) == []


def test_a_long_stretch_is_cut_evenly_between_chunks():
    assert plan_ranges(end_to_end(10, 10), runs(), 80) == [(0, 50), (50, 100)]
    assert plan_ranges(end_to_end(2, 200), runs(), 80) == [(0, 200), (200, 400)]


def test_only_a_very_large_chunk_is_cut():
    assert cut_large([(0, 200), (300, 600)], 100) == [(0, 200), (300, 400), (400, 500), (500, 600)]


def test_the_smallest_gaps_are_spanned_while_that_adds_few_bytes():
    wanted = runs((0, 25), (32, 57), (59, 84), (200, 225))

    assert plan_ranges(wanted, runs(), 1000, 10) == [(0, 25), (32, 84), (200, 225)]
    assert plan_ranges(wanted, runs(), 1000, 10, False) == [(0, 84), (200, 225)]
    assert plan_ranges(wanted, runs((26, 27)), 1000, 10, False) == [(0, 25), (32, 84), (200, 225)]


def test_twice_the_bytes_are_taken_only_to_spare_most_requests():
    every_other = runs(*((k, k + 1) for k in range(0, 200, 2)))
    two_levels = runs(*((k, k + 1) for step in range(0, 1000, 20) for k in (step, step + 2)))

    assert plan_ranges(every_other, runs(), 1000, 10, False) == [(0, 199)]
    assert len(plan_ranges(every_other, runs(), 1000, 10)) == 92
    assert len(plan_ranges(two_levels, runs(), 1000, 10, False)) == 80


@pytest.mark.parametrize("seed", range(20))
def test_ranges_hold_each_wanted_byte_once_and_none_that_is_held(seed):
    rng = np.random.default_rng(seed)
    edges = np.cumsum(rng.integers(1, 40, 201))
    chosen = np.flatnonzero(rng.random(200) < 0.7)
    wanted = Runs.of(edges[chosen], edges[chosen + 1])
    held = Runs.of(*np.sort(rng.choice(edges[-1], 6, replace=False)).reshape(3, 2).T)
    frugal = seed % 2

    ranges = plan_ranges(wanted, held, 200, 30, frugal)

    fetched = [byte for start, stop in ranges for byte in range(start, stop)]
    missing = set(wanted.ids()) - set(held.ids())
    assert len(fetched) == len(set(fetched) - set(held.ids()))
    assert len(fetched) <= (1.1 if frugal else 2) * len(missing)
    assert missing <= set(fetched)


def head(chunks, shard_bytes, *, eager=False, index="start"):
    """For six chunks of 1,280 bytes, four to a shard."""
    sharding = {"chunk_shape": [1280], "codecs": ["bytes"], "index_location": index}
    document = {
        "zarr_format": 3,
        "shape": [6 * 1280],
        "data_type": "uint8",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [4 * 1280]}},
        "chunk_key_encoding": "default",
        "fill_value": 0,
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }
    coords = np.array(chunks)[:, None]
    return guess_head(parse_spec(document, "a"), coords, shard_bytes, eager)


@pytest.mark.parametrize("chunks", [[0, 1, 2, 3], [4, 5]], ids=["full", "at the edge"])
def test_a_shard_that_is_wanted_whole_comes_with_its_table(chunks):
    assert head(chunks, 2000) == head(chunks, 2000, eager=True) == 2000


def test_an_eager_read_asks_for_the_most_that_the_first_chunks_can_take():
    assert head([0, 1], 5000, eager=True) == TABLE_BYTES + 2 * (1280 + 10 + 96)
    assert head([0, 1], 900, eager=True) == 900


def test_other_reads_wait_for_the_table():
    assert head([0, 1], 5000) == 0
    assert head([1, 2], 5000, eager=True) == 0
    assert head([0, 1], 5000, eager=True, index="end") == 0
