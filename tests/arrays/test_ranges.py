"""Choosing byte ranges, with no storage."""

import itertools

import numpy as np
import pytest

from hubzarr.arrays.ranges import Head, RangePiece, plan_head, plan_ranges
from hubzarr.arrays.spec import parse_spec

MIB = 2**20
TABLE_BYTES = 4 * 16 + 4


def plan(entries, range_bytes=8 * MIB, head_bytes=0):
    entries = np.array(entries, np.int64).reshape(-1, 2)
    return plan_ranges(entries, np.arange(len(entries)), range_bytes, head_bytes)


def end_to_end(count, size):
    return [(k * size, size) for k in range(count)]


def chunks_in(ranges):
    return [[len(piece.positions) for piece in pieces] for pieces in ranges]


def test_neighbours_share_a_range_and_a_gap_starts_another():
    assert plan([(30, 5), (10, 4), (-1, -1), (14, 6)]) == [
        [RangePiece([1, 3], [4, 6], 10, 20)],
        [RangePiece([0], [5], 30, 35)],
    ]


@pytest.mark.parametrize("entries", [[], [(-1, -1)]])
def test_no_chunks_need_no_range(entries):
    assert plan(entries) == []


def test_chunks_that_share_their_bytes_are_both_served():
    assert plan([(5, 3), (5, 3)]) == [[RangePiece([0], [3], 5, 8)], [RangePiece([1], [3], 5, 8)]]


def test_a_long_run_is_cut_evenly_into_ranges_and_those_into_pieces():
    assert chunks_in(plan(end_to_end(10, MIB))) == [[1, 2, 2], [1, 2, 2]]
    assert chunks_in(plan(end_to_end(2, MIB))) == [[2]]


def test_a_chunk_is_never_cut():
    assert chunks_in(plan(end_to_end(2, 20 * MIB))) == [[1], [1]]


def test_a_range_that_starts_in_the_head_is_one_piece():
    assert chunks_in(plan(end_to_end(10, MIB), head_bytes=1)) == [[5], [1, 2, 2]]


def test_a_piece_splits_its_bytes_into_chunks():
    piece = RangePiece([7, 2], [2, 3], 10, 15)

    assert list(map(bytes, piece.split(b"abcde"))) == [b"ab", b"cde"]


@pytest.mark.parametrize("seed", range(20))
def test_ranges_hold_each_wanted_chunk_once_and_nothing_else(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 2 ** rng.integers(4, 23), 200)
    table = rng.permutation(np.stack([np.cumsum(sizes) - sizes, sizes], axis=1))
    table[rng.random(200) < 0.05] = -1
    entries = table[: rng.integers(100, 201)]
    positions = rng.permutation(1000)[: len(entries)]

    ranges = plan_ranges(entries, positions, 8 * MIB, int(rng.integers(sizes.sum())))

    served = []
    for piece in itertools.chain(*ranges):
        *starts, stop = itertools.accumulate(piece.sizes, initial=piece.start)
        served += zip(piece.positions, starts, piece.sizes, strict=True)
        assert stop == piece.stop
    wanted = [(at, *entry) for at, entry in zip(positions, entries, strict=True) if entry[1] >= 0]
    assert served == sorted(wanted, key=lambda chunk: chunk[1])
    for pieces in ranges:
        assert all(a.stop == b.start for a, b in itertools.pairwise(pieces))
    runs = 1 + sum(a[1] + a[2] != b[1] for a, b in itertools.pairwise(served))
    assert runs <= len(ranges) <= runs + sum(size for *_, size in served) // (8 * MIB)


def head(chunks, shard_bytes, *, eager=False, index="start", range_bytes=8 * MIB):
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
    return plan_head(parse_spec(document, "a"), coords, shard_bytes, range_bytes, eager)


@pytest.mark.parametrize("chunks", [[0, 1, 2, 3], [4, 5]], ids=["full", "at the edge"])
def test_a_small_shard_that_is_wanted_whole_comes_with_its_table(chunks):
    assert head(chunks, 2000) == head(chunks, 2000, eager=True) == Head(2000)
    assert head(chunks, 2000, range_bytes=1999) == Head()


def test_an_eager_read_asks_for_the_most_that_the_first_chunks_can_take():
    assert head([0, 1], 5000, eager=True) == Head(TABLE_BYTES + 2 * (1280 + 10 + 96), True)
    assert head([0, 1], 900, eager=True) == Head(900, True)
    assert head([0, 1], 5000, eager=True, range_bytes=100) == Head(TABLE_BYTES + 400, True)


def test_other_reads_wait_for_the_table():
    assert head([0, 1], 5000) == Head()
    assert head([1, 2], 5000, eager=True) == Head()
    assert head([0, 1], 5000, eager=True, index="end") == Head()
