"""Runs and orders against plain lists, with no storage."""

import itertools

import numpy as np
import pytest

from hubzarr.arrays.runs import Runs
from hubzarr.read.order import Arrangement, Mixing, Order, split_points

ITEMS = 300
CHUNK_STARTS = np.arange(0, ITEMS, 10)


@pytest.fixture(params=range(4))
def ids(request):
    """Ascending items, from a few scattered ones to all."""
    share = [0.05, 0.5, 0.9, 1][request.param]
    return np.flatnonzero(np.random.default_rng(request.param).random(ITEMS) < share)


@pytest.fixture(params=[None, Mixing((7,), CHUNK_STARTS, 50)], ids=["in order", "mixed"])
def arrangement(request, ids):
    return Arrangement(Runs.from_ids(ids), request.param)


def listed(order):
    return order.at(np.arange(len(order))).tolist()


def test_runs_act_as_the_list_of_their_items(ids):
    runs, probes = Runs.from_ids(ids), np.arange(-1, ITEMS + 2)

    assert runs.ids().tolist() == runs.at(np.arange(len(runs))).tolist() == ids.tolist()
    assert runs.rank(probes).tolist() == np.searchsorted(ids, probes).tolist()
    for start, stop in [(0, 0), (3, 9), (5, 2 * ITEMS), (ITEMS, ITEMS + 1)]:
        assert runs.slice(start, stop).ids().tolist() == ids[start:stop].tolist()


def test_runs_are_cut_joined_and_intersected(ids):
    runs, other = Runs.from_ids(ids), Runs.of([5, 100, 200], [50, 100, 290])
    pieces = runs.cut(CHUNK_STARTS)

    assert pieces.ids().tolist() == ids.tolist()
    assert (pieces.starts // 10 == (pieces.stops - 1) // 10).all()
    assert Runs(pieces.starts[::-1], pieces.stops[::-1]).sorted().starts.tolist() == [*runs.starts]
    assert runs.intersect(other).ids().tolist() == np.intersect1d(ids, other.ids()).tolist()


@pytest.mark.parametrize(
    ("boundaries", "parts", "points"),
    [
        ([0, 10, 20, 30, 40], 2, [0, 20, 40]),
        ([0, 1, 2, 100], 3, [0, 1, 2, 100]),  # no part is empty
        ([0, 9], 3, [0, 3, 6, 9]),  # too few boundaries
    ],
)
def test_split_points(boundaries, parts, points):
    assert split_points(np.array(boundaries), parts).tolist() == points


def test_each_epoch_has_every_item_once(arrangement, ids):
    first, again, second = (listed(arrangement.order(epoch)) for epoch in (0, 0, 1))

    assert sorted(first) == sorted(second) == ids.tolist()
    assert first == again
    assert (first == second) == (arrangement.mixing is None)


def test_pools_resume_anywhere_and_hold_whole_blocks(ids):
    order = Mixing((7,), CHUNK_STARTS, 50).arrange(Runs.from_ids(ids), 0)

    assert sum(len(set(pool // 10)) for pool in order.pools(0)) == len(set(ids // 10))
    for position in (0, 1, len(ids) // 2, len(ids)):
        assert list(itertools.chain(*order.pools(position))) == listed(order)[position:]


def test_a_slice_keeps_its_order_now_and_its_items_later(arrangement):
    wanted = listed(arrangement.order(2))[3:70]
    sliced = arrangement.slice(2, 3, 70)

    assert listed(sliced.order(2)) == wanted
    assert sorted(listed(sliced.order(3))) == sorted(wanted)


@pytest.mark.parametrize("parts", [1, 3, 40])
def test_shards_hold_every_item_once_and_share_no_chunk_if_there_are_enough(
    arrangement, ids, parts
):
    shards = [listed(arrangement.shard(parts, k, CHUNK_STARTS).order(1)) for k in range(parts)]

    assert sorted(itertools.chain(*shards)) == ids.tolist()
    if parts <= (chunks := len(set(ids // 10))):
        assert all(shards)
        assert sum(len({item // 10 for item in shard}) for shard in shards) == chunks


def test_without_leaves_out_so_many_items(arrangement, ids):
    rest = listed(arrangement.order(0).without(4))

    assert len(set(rest) & set(ids)) == len(rest) == len(ids) - 4


def test_chunk_bounds_are_where_the_chunk_changes(ids):
    changes = np.flatnonzero(np.diff(ids // 10, prepend=-1)).tolist()

    assert Order(Runs.from_ids(ids)).chunk_bounds(CHUNK_STARTS).tolist() == [*changes, len(ids)]
