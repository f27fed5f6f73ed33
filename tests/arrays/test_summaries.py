"""Summaries against NumPy, however the values are cut up, and after a trip through the ledger."""

import math

import numpy as np
import pytest

from hubzarr.arrays.summaries import Summary
from hubzarr.indexing.statistics.accounts import StoreStatistics

DRAWS = {
    "far from zero": lambda rng, n: 1e9 + rng.normal(size=n),
    "float32": lambda rng, n: rng.normal(size=n).astype("f4") * 1e-3,
    "float16": lambda rng, n: rng.normal(size=n).astype("f2"),
    "tiny": lambda rng, n: rng.normal(size=n).astype("f4") * np.float32(1e-38),
    "holes": lambda rng, n: np.where(rng.random(n) < 0.6, np.nan, rng.normal(size=n)),
    "constant": lambda rng, n: np.full(n, 0.25),
    "int8": lambda rng, n: rng.integers(-128, 128, n, "i1"),
    "uint64": lambda rng, n: rng.integers(0, 2**52, n, "u8"),
}


def kept(summary):
    return StoreStatistics.of([0, 1], {"x": [summary]}, {}, {}).spans("x", along=True)[0]


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_parts_merge_into_what_numpy_gives(draw):
    values = draw(np.random.default_rng(0), 1200 * 15).reshape(1200, 5, 3)
    axes, numbers = {"a": 1, "b": 2}, values.astype("f8")
    total = Summary.total(kept(Summary.of(part, axes)) for part in np.split(values, [1, 2, 70]))
    for per, over in ((None, None), ("a", (0, 2)), ("b", (0, 1))):
        found = total.statistics(per)
        np.testing.assert_array_equal(found.missing, np.isnan(numbers).sum(over))
        np.testing.assert_array_equal(found.min, np.nanmin(values, over))
        np.testing.assert_array_equal(found.max, np.nanmax(values, over))
        np.testing.assert_allclose(found.mean, np.nanmean(numbers, over), rtol=1e-11)
        np.testing.assert_allclose(found.std, np.nanstd(numbers, over), rtol=1e-7)
    assert total.histogram == Summary.of(values, {}).histogram
    if np.ptp(present := numbers[~np.isnan(numbers)]):
        expected = np.histogram(present, total.histogram.edges)[0]
        assert total.histogram.counts == tuple(expected)
        assert 16 <= len(expected) <= 32


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
@pytest.mark.parametrize("shape", [(2, 300_001), (301, 1999)])
def test_more_values_than_a_tile_holds(draw, shape):
    values = draw(np.random.default_rng(0), math.prod(shape)).reshape(shape)
    values = np.ma.masked_where(np.arange(values.size).reshape(shape) < 140_000, np.sort(values))
    for each in (values.data, values):
        found, numbers = Summary.of(each, {"a": 0}), np.ma.masked_invalid(each).astype("f8")
        figures = found.statistics("a")
        np.testing.assert_array_equal(figures.count, numbers.count(1))
        np.testing.assert_array_equal(figures.min, numbers.min(1).filled(np.nan))
        np.testing.assert_allclose(figures.mean, numbers.mean(1).filled(np.nan), rtol=1e-9)
        np.testing.assert_allclose(figures.std, numbers.std(1).filled(np.nan), rtol=1e-7)
        assert sum(found.histogram.counts) == numbers.count()


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("bands", [2, 7, 16, 64, 1024])
def test_a_sampled_histogram_is_close_whatever_the_period_and_shows_both_ends(bands, gaps):
    rng = np.random.default_rng(bands)
    values = (rng.normal(size=(2**21 // bands, bands)) + rng.normal(size=bands) * 3).astype("f4")
    values[:, ::2] += np.nan if gaps else 0
    values[5, 0], values[9, 1] = -40, 40

    found = Summary.of(values, {}).histogram

    exact = np.histogram(values, found.edges)[0]
    assert sum(found.counts) == exact.sum() == np.isfinite(values).sum()
    assert np.abs(found.counts - exact).max() < exact.sum() / 100
    assert min(found.counts[0], found.counts[-1]) > 0


def test_a_lone_nan_among_many_values_is_missing():
    values = np.arange(300_000, dtype="f4")
    values[200_001] = np.nan
    found = Summary.of(values, {}).statistics()
    assert (found.missing, found.min, found.max) == (1, 0, 299_999)
    assert found.std == pytest.approx(np.nanstd(values, dtype="f8"), rel=1e-7)


def test_infinity_is_a_value_with_no_bin():
    found = kept(Summary.of(np.array([1.0, np.inf, np.nan, 3]), {}))
    figures = found.statistics()
    assert (figures.count, figures.min, figures.max, figures.mean) == (3, 1, np.inf, np.inf)
    assert sum(found.histogram.counts) == 2


@pytest.mark.parametrize("labels", [["a", "é"], [b"a", b"\xff"], [True, False], [1.5, 2], [7, -1]])
def test_labels_keep_their_type(labels):
    values = np.array([*labels, labels[0], None], object)
    found = kept(Summary.of(values, {})).statistics()
    assert (repr(found.counts), found.missing) == (repr({labels[0]: 2, labels[1]: 1}), 1)


def test_times_keep_every_nanosecond():
    times = np.array(["2020-01-01T00:00:00.000000001", "NaT", "2021"], "M8[ns]")
    found = kept(Summary.of(times, {})).statistics()
    assert (found.min, found.max, found.missing) == (times[0], times[2], 1)


def test_a_wider_dtype_forgets_the_extremes_of_the_narrow_one():
    empty = Summary.of(np.ma.masked_all(2, "u1"), {}).astype(np.dtype("i4"))
    found = empty.merged(Summary.of(np.array([300, 400], "i4"), {})).statistics()
    assert (found.min, found.missing) == (300, 2)
