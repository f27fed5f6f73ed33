"""However vast a store claims to be, it gives its first row or a refusal, in little memory."""

import pytest

import hubzarr
from support.handmade import GROUP, peak_memory, write_files, zarray


def array(shape, chunks, dtype="|u1", data=None, **fields):
    """The files of a store with one array, of which at most the first chunk is written."""
    files = GROUP | {"v/.zarray": zarray(shape, chunks, dtype, **fields)}
    return files if data is None else files | {"v/" + ".".join("0" * len(shape)): bytes(data)}


@pytest.fixture(autouse=True)
def _little_memory():
    with peak_memory() as peak:
        yield
        assert peak() < 150 * 10**6


@pytest.mark.parametrize("rows", [10**12, 10**15, 4 * 10**18])
def test_vast_numbers_of_rows_stream_and_shuffle_in_parts(tmp_path, rows):
    source = write_files(tmp_path / "a.zarr", array([rows], [100], data=range(100), fill_value=7))
    hubzarr.pack(source, tmp_path / "out", preview=False)
    ds = hubzarr.load(tmp_path / "out")

    assert hubzarr.verify(tmp_path / "out", source).compared_arrays == 1
    assert next(ds.iter(101))["v"].tolist() == [*range(100), 7]
    assert [row["v"] for row in ds.skip(rows - 2)] == [7, 7]
    with pytest.raises(hubzarr.HubzarrError, match=r"past the limit.*take\(\)"):
        ds.shuffle(0)
    mixed = ds.skip(50).take(50).shuffle(0)["v"].tolist()
    assert mixed != sorted(mixed) == [*range(50, 100)]
