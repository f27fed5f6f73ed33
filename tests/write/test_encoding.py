"""Chunks that are encoded anew: their shape, their order, and how often the source is decoded."""

import math

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import hubzarr
from hubzarr.stores.stored import StoredArray
from hubzarr.write import cutting, encoding
from support.publishing import folder_files


@pytest.mark.parametrize(
    ("shape", "chunks", "axis", "expected"),
    [
        ((744, 721, 1440), None, 0, (1, 721, 1440)),
        ((744, 721, 1440), (124, 121, 240), 0, (1, 121, 720)),
        ((744, 37, 721, 1440), (1, 37, 721, 1440), 0, (1, 1, 721, 1440)),
        ((10**6, 3), (1, 3), 0, (21845, 3)),
        ((20_000, 20_000), None, None, (625, 1250)),
        ((180, 360, 5000), None, 2, (180, 360, 1)),
        ((350_000, 721, 1440), (350_000, 2, 2), 0, (350_000, 2, 2)),
        ((0, 5), None, 0, (1, 5)),
    ],
)
def test_chunks_that_suit_rows(shape, chunks, axis, expected):
    assert cutting.suited(shape, 4, chunks, axis) == expected


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data(), st.lists(st.integers(0, 10**4), min_size=1, max_size=5), st.integers(1, 400))
def test_a_new_chunk_is_never_empty_or_large(data, shape, item_bytes):
    chunks = data.draw(st.none() | st.tuples(*(st.integers(1, size + 5) for size in shape)))
    axis = data.draw(st.none() | st.integers(0, len(shape) - 1))

    suited = cutting.suited(tuple(shape), item_bytes, chunks, axis)

    assert len(suited) == len(shape)
    assert 0 < math.prod(suited) * item_bytes <= 2**24


def test_long_chunks_are_decoded_once_though_a_row_of_them_does_not_fit(tmp_path, monkeypatch):
    values = np.arange(24 * 8 * 12).reshape(24, 8, 12)
    source = zarr.open_group(tmp_path / "a.zarr").create_array("v", data=values, chunks=(12, 4, 4))
    options = {"chunks": "0=2", "preview": False}
    hubzarr.pack(tmp_path / "a.zarr", tmp_path / "roomy", **options)
    for name in ("_BLOCK_BYTES", "_DECODE_BYTES", "_SPOOL_BYTES", "_SAMPLE_BYTES"):
        monkeypatch.setattr(encoding, name, 12 * 4 * 4 * 8)
    fetch, fetched = StoredArray.fetch, []

    def counting(array, ids, *arguments):
        fetched.extend(ids)
        return fetch(array, ids, *arguments)

    monkeypatch.setattr(StoredArray, "fetch", counting)

    hubzarr.pack(tmp_path / "a.zarr", tmp_path / "tight", **options)

    assert len(fetched) == source.nchunks + 1  # and one for the estimate
    assert folder_files(tmp_path / "tight") == folder_files(tmp_path / "roomy")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "tight/a.zarr/v", mode="r"), values)
