"""What zarr and Dask fetch, though they ask for a chunk at a time."""

import numpy as np
import pytest
import xarray as xr

import hubzarr
from hubzarr import HubzarrError
from hubzarr.arrays.grid import Grid
from hubzarr.stores.lookahead import Trail
from hubzarr.testing import Fault
from support.stores import REPO, requests_of

VALUES = np.random.default_rng(0).random((300, 3, 64))
CHUNK_BYTES = 64 * 8 + 4


@pytest.fixture
def uploaded(hub, tmp_path):
    encoding = {"t": {"chunks": (1, 1, 64), "compressors": None}}
    cube = xr.Dataset({"t": (("time", "level", "x"), VALUES)})
    cube.to_zarr(tmp_path / "a.zarr", encoding=encoding, consolidated=False)
    hubzarr.upload(tmp_path / "a.zarr", REPO, preview=False)
    return hub


def fetched(hub):
    """The requests for chunks since the last call, and how many chunks they brought."""
    requests = [r for r in requests_of(hub, "cdn") if not r.range.startswith("bytes=0-")]
    hub.requests.clear()
    return len(requests), sum(request.bytes_out for request in requests) / CHUNK_BYTES


def test_a_dask_selection_fetches_its_own_chunks(uploaded):
    cube = hubzarr.open_xarray(REPO, chunks={})

    np.testing.assert_array_equal(cube.t[5, [0, 2]], VALUES[5, [0, 2]])
    assert fetched(uploaded) == (2, 2)
    np.testing.assert_array_equal(cube.t[100:250, 1], VALUES[100:250, 1])
    assert fetched(uploaded)[1] <= 2 * 150


def test_a_pass_under_dask_takes_few_requests(uploaded):
    total = hubzarr.open_xarray(REPO, chunks={}).t.sum().compute(scheduler="synchronous")

    assert total == pytest.approx(VALUES.sum())
    requests, chunks = fetched(uploaded)
    assert chunks == 900
    assert requests < 450


def test_a_loop_over_a_zarr_array_takes_few_requests(uploaded):
    array = hubzarr.open_zarr(REPO)["t"]

    np.testing.assert_array_equal([array[step] for step in range(300)], VALUES)
    requests, chunks = fetched(uploaded)
    assert chunks == 900
    assert requests < 100


def test_a_failure_ahead_does_not_outlast_its_cause(uploaded):
    cube = hubzarr.open_xarray(REPO, cache=False).t
    for step in range(15):
        cube[step].load()
    uploaded.faults.append(Fault(500, "cdn", times=None))
    with pytest.raises(HubzarrError, match="500"):
        cube[15].load()
    uploaded.faults.clear()

    np.testing.assert_array_equal([cube[step] for step in range(15, 20)], VALUES[15:20])


@pytest.mark.parametrize("order", ["up", "down", "as text", "random", "every sixth"])
def test_a_trail_at_most_doubles_the_chunks_and_keeps_to_their_places(order):
    steps = np.arange(130, 700)
    steps = {
        "down": steps[::-1],
        "as text": np.array(sorted(range(300), key=str, reverse=True)),  # as Dask loads them
        "random": np.random.default_rng(0).permutation(steps),
        "every sixth": steps[::6],
    }.get(order, steps)
    trail, ahead, waits = Trail(Grid((1000, 13), (1, 1))), set(), 0

    for chunk in (steps * 13 + 4).tolist():
        waits += chunk not in ahead
        ahead.update(trail.follow(np.array([chunk]), 100))

    assert len(ahead | set(steps * 13 + 4)) <= 2 * len(steps)
    assert {chunk % 13 for chunk in ahead} <= {4}
    assert waits < 40 or order in ("random", "every sixth")
