"""Codecs outside the standard: re-encoded at a size that the plan tells, or kept as they are."""

import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr

import hubzarr
from hubzarr.arrays.spec import parse_spec
from hubzarr.write import restating
from support.files import arrays_of, month
from support.handmade import refusal, write_files, zarray
from support.stores import ZARR_31, run, write_store

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in the Zarr version 3")

COUNTS = np.cumsum(np.random.default_rng(0).integers(0, 9, (40, 500)), axis=1)


def frames(folder, name="Jpeg", count=12, length=1, **settings):
    """Smooth frames with a little noise. Returns their chunks, and what those decode to."""
    codec = getattr(pytest.importorskip("imagecodecs.numcodecs"), name)(**settings)
    noise = np.random.default_rng(count).integers(0, 9, (count, 64, 64, 3))
    images = (noise + np.add.outer(np.arange(64), np.arange(64))[..., None]).astype("u1")
    parts = np.split(images, count // length)
    chunks = [bytes(codec.encode(part.reshape(-1, 64, 3))) for part in parts]
    array = zarray([count, 64, 64, 3], [length, 64, 64, 3], "|u1", compressor=codec.get_config())
    files = {f"image/{number}.0.0.0": chunk for number, chunk in enumerate(chunks)}
    write_files(folder, {".zgroup": {"zarr_format": 2}, "image/.zarray": array} | files)
    return chunks, np.reshape([codec.decode(chunk) for chunk in chunks], images.shape)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_the_plan_estimates_growth_and_the_result_has_the_true_sizes(tmp_path):
    chunks, _ = frames(source := tmp_path / "a.zarr", count=100, level=70)

    with pytest.warns(hubzarr.HubzarrWarning, match="grows 'image' of a from .* --keep-codecs"):
        dry, done = (hubzarr.pack(source, tmp_path / "out", dry_run=dry) for dry in (True, False))

    true = size_of(tmp_path / "out/a.zarr/image/c")
    assert true > 3 * sum(map(len, chunks))
    assert arrays_of(dry)["image"].bytes == pytest.approx(true, rel=0.05)
    assert arrays_of(done)["image"].bytes == true
    assert (
        done.bytes == size_of(tmp_path / "out/a.zarr") + (tmp_path / "out/a.hubzarr").stat().st_size
    )


def test_shards_are_sized_by_the_estimate(tmp_path):
    frames(source := tmp_path / "a.zarr", count=100, level=70)

    with pytest.warns(hubzarr.HubzarrWarning):
        hubzarr.pack(source, tmp_path / "out", shard_size="200kB")

    assert max(p.stat().st_size for p in tmp_path.glob("out/a.zarr/image/c/*/0/0/0")) < 200_000


@pytest.mark.parametrize("name", ["Jpeg", "Jpegxl", "Jpeg2k", "Png"])
def test_images_are_kept(tmp_path, name):
    chunks, images = frames(source := tmp_path / "a.zarr", name)

    result = run("pack", source, out := tmp_path / "out", "--keep-codecs")

    assert "Warning" not in result.stderr
    shard = (out / "a.zarr/image/c/0/0/0/0").read_bytes()
    assert all(chunk in shard for chunk in chunks)
    hubzarr.verify(out, source=source)
    np.testing.assert_array_equal(hubzarr.load(out)[:]["image"], images)
    np.testing.assert_array_equal(hubzarr.open_zarr(out)["image"], images)
    assert "`pip install imagecodecs`" in (out / "README.md").read_text()
    if not ZARR_31:
        pytest.importorskip("imagecodecs.zarr").register_codecs(verbose=False)
        np.testing.assert_array_equal(zarr.open_group(out / "a.zarr", mode="r")["image"], images)


def test_the_loader_names_the_package(tmp_path):
    frames(source := tmp_path / "a.zarr")
    hubzarr.pack(source, tmp_path / "out", keep_codecs=True)
    code = "import sys, hubzarr; sys.modules['imagecodecs'] = None; hubzarr.load(sys.argv[1])"

    result = subprocess.run([sys.executable, "-c", code, tmp_path / "out"], capture_output=True)

    assert b"pip install imagecodecs" in result.stderr.splitlines()[-1]


def test_whole_chunks_are_appended_and_nothing_is_encoded_with_loss(tmp_path):
    out, flags = tmp_path / "out", ("--append", "--keep-codecs")
    images = [frames(tmp_path / f"{n}.zarr", count=n, length=2)[1] for n in (4, 6)]
    frames(tmp_path / "other.zarr", count=8)
    frames(tmp_path / "more.zarr", count=10, length=2)

    for count in (4, 6):
        assert run("pack", tmp_path / f"{count}.zarr", out, *flags).exit_code == 0

    assert "without loss" in refusal("pack", tmp_path / "other.zarr", out, *flags)
    assert "--keep-codecs" in refusal("pack", tmp_path / "more.zarr", out, "--append")
    np.testing.assert_array_equal(hubzarr.load(out)[:]["image"], np.concatenate(images))


@pytest.mark.parametrize(
    "codecs",
    [
        lambda: {"compressors": numcodecs.LZMA(), "filters": [numcodecs.Shuffle(8)]},
        lambda: {"compressors": numcodecs.Zstd(), "filters": [numcodecs.Delta("<i8", "<i2")]},
        lambda: {"compressors": numcodecs.Zlib(), "order": "F"},
        lambda: {"compressors": pytest.importorskip("numcodecs.pcodec").PCodec()},
    ],
)
def test_stock_zarr_reads_what_numcodecs_wrote(tmp_path, codecs):
    source = write_store(tmp_path / "a.zarr", {"v": COUNTS}, **codecs())

    plan = hubzarr.pack(source, out := tmp_path / "out", keep_codecs=True)
    again = hubzarr.pack(out / "a.zarr", tmp_path / "again", keep_codecs=True)

    assert arrays_of(plan)["v"].mode == arrays_of(again)["v"].mode == "copy"
    assert (source / "v/1.0").read_bytes() in (out / "a.zarr/v/c/0/0").read_bytes()
    np.testing.assert_array_equal(zarr.open_group(out / "a.zarr", mode="r")["v"], COUNTS)
    np.testing.assert_array_equal(hubzarr.load(out)[:]["v"], COUNTS)
    assert ("pip install" in (out / "README.md").read_text()) == ("PCodec" in str(codecs()))


def test_a_codec_with_no_name_in_v3_is_encoded_anew(tmp_path):
    source = write_store(tmp_path / "a.zarr", {"v": COUNTS}, compressors=numcodecs.Base64())

    plan = hubzarr.pack(source, tmp_path / "out", keep_codecs=True)

    assert "no name for its base64" in arrays_of(plan)["v"].reason


@pytest.mark.parametrize("reading", [lambda values: values + 1, lambda values: values.missing])
def test_a_codec_that_reads_otherwise_in_v3_is_encoded_anew(tmp_path, monkeypatch, reading):
    source = write_store(tmp_path / "a.zarr", {"v": COUNTS}, compressors=numcodecs.Zlib())

    def parsed(document, label):
        spec = parse_spec(document, label)
        if "numcodecs.zlib" not in str(document):
            return spec
        codec = Mock(decode=lambda *chunk: reading(spec.codec.decode(*chunk)))
        return replace(spec, codec=codec)

    monkeypatch.setattr(restating, "parse_spec", parsed)
    plan = hubzarr.pack(source, out := tmp_path / "out", keep_codecs=True)

    assert "do not read the same" in arrays_of(plan)["v"].reason
    np.testing.assert_array_equal(zarr.open_group(out / "a.zarr", mode="r")["v"], COUNTS)


@pytest.mark.parametrize(("dtype", "order"), [(">i8", "C"), ("<i8", "F")])
def test_filters_are_kept_only_for_little_endian_c_order(tmp_path, dtype, order):
    codecs = {"filters": [numcodecs.Delta(dtype)], "order": order}
    source = write_store(tmp_path / "a.zarr", {"v": COUNTS.astype(dtype)}, **codecs)

    plan = hubzarr.pack(source, out := tmp_path / "out", keep_codecs=True)

    assert "little-endian numbers in C order" in arrays_of(plan)["v"].reason
    np.testing.assert_array_equal(zarr.open_group(out / "a.zarr", mode="r")["v"], COUNTS)


def test_the_deflated_chunks_of_netcdf_are_kept(tmp_path):
    path = month(tmp_path / "a.nc", 1, "NETCDF4", zlib=True)

    plan = hubzarr.pack(path, tmp_path / "out", keep_codecs=True)

    assert arrays_of(plan)["t2m"].mode == "copy"
    with xr.open_dataset(path) as expected:
        xr.testing.assert_identical(xr.open_zarr(tmp_path / "out/a.zarr"), expected)
