"""The preview covers its whole split, also as that grows."""

import io

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr

import hubzarr
from hubzarr.card.overview import Overview
from hubzarr.card.previews import Preview
from support.producers import write_xarray
from support.viewer_samples import make_split, numbers, run, table


def test_it_runs_from_the_first_row_to_the_last():
    shown = table(run(numbers(991))).to_pydict()
    assert shown["row"] == shown["x"] == list(range(0, 991, 10))


@pytest.mark.parametrize(
    ("chunk_rows", "places"), [(1, 100), (1000, 32), (10_000, 10), (50_000, 2)]
)
def test_large_chunks_are_read_at_fewer_places(chunk_rows, places):
    wide = np.broadcast_to(np.uint8(0), (10**7, 1000))
    rows = np.array(table(run(make_split({"x": wide}, chunk_rows={"x": chunk_rows})))["row"])

    assert (len(rows), rows[0], rows[-1]) == (100, 0, 10**7 - 1)
    assert len(set(rows // chunk_rows)) == places


@pytest.fixture
def grow(tmp_path, monkeypatch):
    """Add rows, and return the preview and the rows that were read for it."""
    batch, read = Overview.batch, []
    monkeypatch.setattr(Overview, "batch", lambda *a: read.extend(a[-1]) or batch(*a))

    def grow(start, stop, name="a", add=0, **options):
        steps = np.arange(start, stop)
        field = np.ones((len(steps), 1, 1)) * np.arange(64.0).reshape(8, 8) + add
        data = {"x": ("time", steps + add), "field": (("time", "v", "u"), field)}
        source = write_xarray(tmp_path / f"{start}-{add}.zarr", xr.Dataset(data, {"time": steps}))
        read.clear()
        hubzarr.pack(source, tmp_path / "out", name=name, **options)
        assert not hubzarr.index(tmp_path / "out").changed
        file = (tmp_path / "out/viewer/preview.parquet").read_bytes()
        shown = pq.read_table(io.BytesIO(file)).to_pydict()
        assert shown["x"] == hubzarr.load(tmp_path / "out")[shown["row"]]["x"].tolist()
        return Preview.parse(file), read

    return grow


def test_growing_reads_only_new_rows(grow):
    assert grow(0, 60)[0].rows == list(range(60))
    for start, stop in [(60, 130), (130, 131), (131, 500), (500, 530), (530, 1000)]:
        place = {"name": "b"} if start == 530 else {"append": True}
        preview, read = grow(start, stop, **place)
        assert min(read, default=start) >= start
        assert len(preview.rows) == 100
        assert np.diff([*preview.rows, stop]).max() <= 2.5 * stop / 100
        assert preview.scales["field"] == (0, 63)


def test_corrected_and_removed_rows_leave_it(grow, tmp_path):
    grow(0, 300)
    preview, read = grow(200, 250, add=1000, update=True)
    assert min(read) >= 200
    assert preview.scales == {}  # the thumbnails no longer share one

    grow(300, 600, name="b")
    hubzarr.remove(tmp_path / "out", "b")
    rows = pq.read_table(tmp_path / "out/viewer/preview.parquet")["row"].to_pylist()
    assert 290 < rows[-1] < 300
    assert len(rows) == 100
