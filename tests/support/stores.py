"""Small stores and shortcuts that many tests share."""

import contextlib
import warnings

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

from hubzarr import HubzarrWarning
from hubzarr.cli import main

REPO = "org/data"
ZARR_31 = zarr.__version__.startswith("3.1.")


def write_store(path, arrays, chunk_rows=10, zarr_format=2, **options):
    """A group with these arrays, chunked along axis 0 only."""
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for name, values in arrays.items():
        chunks = (chunk_rows, *values.shape[1:])[: values.ndim]
        array = group.create_array(
            name, data=values, chunks=chunks, config={"write_empty_chunks": True}, **options
        )
        assert array.shape == values.shape
    return path


def sample_arrays(rows=100, seed=0, first=0):
    """Random images that do not compress, and each row's number."""
    images = np.random.default_rng(seed).integers(0, 256, (rows, 8, 8), dtype="u1")
    return {"image": images, "label": np.arange(first, first + rows)}


def run(*arguments):
    """Run the command line in this process. An exception that is not ours fails the test."""
    return CliRunner().invoke(main, [str(part) for part in arguments], catch_exceptions=False)


def requests_of(hub, *kinds):
    return [request for request in hub.requests if request.kind in kinds]


@contextlib.contextmanager
def counted_warnings(match=None):
    """``pytest.warns``, without what the collector says of files that earlier tests left open."""
    with pytest.warns(HubzarrWarning, match=match) as caught:  # noqa: PT031
        warnings.simplefilter("ignore", ResourceWarning)
        yield caught
