"""Moves, judged by a dict with an entry for each row."""

import numpy as np
import pytest

from hubzarr.arrays.moves import Moves

ROWS = 24


def as_dict(moves):
    runs = zip(moves.starts, moves.targets, moves.lengths, strict=True)
    return {start + k: target + k for start, target, length in runs for k in range(length)}


def random_moves(rng):
    blocks = np.split(np.arange(ROWS), np.sort(rng.integers(ROWS, size=4)))
    targets = np.concatenate([blocks[k] for k in rng.permutation(len(blocks))])
    starts = np.flatnonzero(rng.random(ROWS) < rng.choice([0, 0.7, 1]))
    return Moves.of(starts, targets[starts]), dict(zip(starts, targets[starts], strict=True))


@pytest.mark.parametrize("seed", range(30))
def test_runs_do_what_single_rows_do(seed):
    rng = np.random.default_rng(seed)
    (first, one), (second, other) = random_moves(rng), random_moves(rng)

    assert (as_dict(first), len(first)) == (one, len(one))
    assert as_dict(first.inverse) == {target: start for start, target in one.items()}
    assert as_dict(first.then(second)) == {k: other[v] for k, v in one.items() if v in other}
    assert as_dict(first.unreached(ROWS)) == {k: k for k in range(ROWS) if k not in one.values()}
    assert first.reached().tolist() == sorted(one.values())


def test_rows_that_stay_together_are_one_run():
    assert Moves.of(np.arange(1000), np.arange(5, 1005)).lengths.tolist() == [1000]
    assert len(Moves.block(10**15).then(Moves.block(10**15, 7))) == 10**15
