"""Kerchunk's Parquet references, as kerchunk writes them."""

import h5py
import numpy as np
import pytest
import xarray as xr

import hubzarr
from support.files import packed, weather
from support.handmade import refusal

hdf, df = (pytest.importorskip(f"kerchunk.{name}") for name in ("hdf", "df"))


def references(folder, file):
    """Tables of five references, with small chunks inline and one chunk that is not there."""
    file.parent.mkdir(exist_ok=True)
    weather().assign(height=2.0).to_netcdf(file)
    with h5py.File(file, "a") as opened:
        wind = opened.create_dataset(
            "u", (12, 5), "f8", chunks=(1, 5), compression="gzip", fillvalue=np.nan
        )
        wind[:11] = np.random.default_rng(0).random((11, 5))
        for axis, name in enumerate(("time", "y")):
            wind.dims[axis].attach_scale(opened[name])
    found = hdf.SingleHdf5ToZarr(str(file), inline_threshold=45).translate()
    df.refs_to_dataframe(found, str(folder), record_size=5)
    return folder


def test_they_read_as_the_file_does(tmp_path):
    source = references(tmp_path / "refs.parquet", tmp_path / "files/a.nc")

    packed(source, tmp_path / "out")

    with xr.open_dataset(tmp_path / "files/a.nc") as expected:
        copy = xr.open_zarr(tmp_path / "out/refs.zarr")
        xr.testing.assert_equal(copy.reset_coords(), expected)


def test_they_lead_outside_only_when_asked(tmp_path):
    source = references(tmp_path / "in/refs.parq", tmp_path / "a.nc")

    assert "--follow-references" in refusal("pack", source, tmp_path / "out")
    assert packed(source, tmp_path / "out", follow_references=True)["u"].shape == (12, 5)


def test_a_missing_or_damaged_table_is_named(tmp_path):
    source = references(tmp_path / "refs.parq", tmp_path / "a.nc")

    (source / "u/refs.1.parq").unlink()
    with pytest.warns(hubzarr.HubzarrWarning, match="u has 2 of 3 tables"):
        hubzarr.pack(source, tmp_path / "out", dry_run=True)
    (source / "u/refs.1.parq").write_bytes(b"PAR1")
    assert "u/refs.1.parq is damaged" in refusal("pack", source, tmp_path / "out")
