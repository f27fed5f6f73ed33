"""Each chunk that we write ends in one CRC-32C, which stock readers check as we do."""

import json

import numcodecs as nc
import numpy as np
import pytest
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

import hubzarr
from support.handmade import (
    GROUP,
    assert_same,
    by_tensorstore,
    by_zarr,
    pack,
    refusal,
    v2_files,
    write_files,
)

VALUES = np.random.default_rng(0).integers(0, 2**31, (12, 1000), "<i4")


def v2(*chain, rows=4):
    return lambda path: write_files(path, v2_files(VALUES, (rows, 1000), chain=chain))


def v3(**options):
    return lambda path: zarr.create_array(path, data=VALUES, chunks=(2, 1000), **options)


SOURCES = {
    "raw": v2(),
    "small chunks": v2(rows=1),
    "one chunk": v2(rows=12),
    "blosc": v2(nc.Blosc()),
    "re-encoded": v2(nc.Zlib()),
    "with its own": v2(nc.Zstd(), nc.CRC32C()),
    "with its own in front": v2(nc.CRC32C(location="start")),
    "sharded": v3(shards=(6, 1000)),
    "sharded with its own": v3(shards=(6, 1000), compressors=[ZstdCodec(), Crc32cCodec()]),
}


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def codecs_of(path):
    codecs = json.loads((path / "zarr.json").read_text())["codecs"]
    return [codec["name"] for codec in codecs[0]["configuration"].get("codecs", codecs)]


def assert_rejected(path, values, shard):
    for read in (by_zarr, by_tensorstore):
        assert_same(read(path), values)
    flip(path / shard, -6)
    for read in (by_zarr, by_tensorstore):
        with pytest.raises(ValueError, match=r"checksum|Digest mismatch"):
            read(path)


@pytest.mark.parametrize("kind", SOURCES)
def test_every_reader_finds_a_flipped_bit(tmp_path, kind):
    SOURCES[kind](tmp_path / "a.zarr")

    store, path = pack(tmp_path / "a.zarr", tmp_path / "out")

    assert codecs_of(path).index("crc32c") == len(codecs_of(path)) - 1
    if store.arrays[0].mode == "copy":
        assert store.arrays[0].bytes == (path / "c/0/0").stat().st_size
    assert_same(hubzarr.open_zarr(tmp_path / "out")[...], VALUES)
    assert_rejected(path, VALUES, "c/0/0")
    (tmp_path / "out/hubzarr.json").unlink()  # so that no hash of the file can tell
    with pytest.raises(hubzarr.HubzarrError, match="is damaged: its CRC-32C"):
        hubzarr.load(tmp_path / "out")[:]


def test_scalar_has_one(tmp_path):
    files = GROUP | v2_files(VALUES, folder="v/") | v2_files(np.array(2.5), folder="scalar/")

    _, path = pack(write_files(tmp_path / "a.zarr", files), tmp_path / "out")

    assert_rejected(path / "scalar", np.array(2.5), "c")


@pytest.mark.parametrize("kind", ["raw", "with its own", "re-encoded"])
@pytest.mark.parametrize("later", ["raw", "with its own", "small chunks"])
def test_appended_chunks_have_one(tmp_path, kind, later):
    SOURCES[kind](tmp_path / "a.zarr")
    SOURCES[later](tmp_path / "b.zarr")
    pack(tmp_path / "a.zarr", tmp_path / "out")

    store, path = pack(tmp_path / "b.zarr", tmp_path / "out", append=True, force=True)

    assert store.arrays[0].mode == ("copy" if kind == later else "re-encode")
    assert_rejected(path, np.concatenate([VALUES, VALUES]), "c/0/0")


@pytest.mark.parametrize(
    ("kind", "file"), [("with its own", "1.0"), ("sharded with its own", "c/1/0")]
)
def test_checksum_of_a_source_is_verified(tmp_path, kind, file):
    SOURCES[kind](tmp_path / "a.zarr")
    flip(tmp_path / "a.zarr" / file, 1000)

    assert "CRC-32C" in refusal("pack", tmp_path / "a.zarr", tmp_path / "out")
