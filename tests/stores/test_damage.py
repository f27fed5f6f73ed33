"""A broken chunk is named, never published; a store past our limits is refused, never unpacked."""

import struct
import warnings
import zlib

import numcodecs as nc
import numpy as np
import pytest
import zarr

import hubzarr
from hubzarr import limits
from support.handmade import GROUP, peak_memory, refusal, v2_files, write_files, zarray
from support.stores import REPO

VALUES = np.random.default_rng(0).integers(0, 50, 600, "<i4")
CHAINS = [[], [nc.Blosc()], [nc.Zstd()], [nc.GZip()], [nc.Zlib()], [nc.Zstd(), nc.CRC32C()]]
DAMAGE = {
    "empty": lambda data, _: b"",
    "only a few bytes": lambda data, _: data[:5],
    "cut short": lambda data, _: data[:-3],
    "zeroed": lambda data, _: bytes(len(data) - 1),
    "of another shape": lambda _, other: other,
}


@pytest.mark.parametrize("chain", CHAINS, ids=lambda chain: "+".join(c.codec_id for c in chain))
@pytest.mark.parametrize("damage", DAMAGE)
def test_broken_chunk_is_named(tmp_path, chain, damage):
    files = v2_files(VALUES, (200,), chain=chain, folder="v/")
    files["v/1"] = DAMAGE[damage](files["v/1"], v2_files(VALUES[:100], chain=chain)["0"])

    message = refusal("pack", write_files(tmp_path / "a.zarr", files), tmp_path / "out")

    assert f"chunk 1 of {tmp_path}/a.zarr/v is damaged" in message
    assert not (tmp_path / "out/a.zarr").exists()


def test_broken_chunk_leaves_no_repo(hub, tmp_path):
    files = v2_files(VALUES, (200,), chain=[nc.Blosc()])
    source = write_files(tmp_path / "a.zarr", files | {"2": files["2"][:-1]})

    assert "chunk 2 of" in refusal("upload", source, REPO)
    assert hub.repos == []


def test_chunk_that_stock_readers_would_reject_is_not_copied(tmp_path):
    files = v2_files(VALUES, chain=[nc.GZip()]) | {"0": zlib.compress(VALUES.tobytes())}

    assert "chunk 0 of" in refusal("pack", write_files(tmp_path / "a", files), tmp_path / "out")


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[1:], lambda _: b""])
def test_broken_source_shard_is_named(tmp_path, damage):
    zarr.create_array(tmp_path / "a.zarr", data=VALUES, chunks=(100,), shards=(300,))
    shard = tmp_path / "a.zarr/c/1"
    shard.write_bytes(damage(shard.read_bytes()))

    message = refusal("pack", tmp_path / "a.zarr", tmp_path / "out")

    assert "c/1" in message
    assert "damaged" in message


def test_chunk_file_of_absurd_size_is_not_read(tmp_path):
    source = write_files(tmp_path / "a.zarr", v2_files(VALUES, chain=[nc.Blosc()]))
    with (source / "0").open("ab") as chunk:
        chunk.truncate(10**8)

    assert "100 MB" in refusal("pack", source, tmp_path / "out", "--dry-run")


def sizeless_zstd(blocks):
    """A frame of run-length blocks, each four bytes that decode to 128 KiB."""
    block = [struct.pack("<I", 2**17 << 3 | 2 | last) for last in (0, 1)]
    return b"\x28\xb5\x2f\xfd\0\x38" + block[0] * (blocks - 1) + block[1]


@pytest.mark.parametrize("name", ["blosc", "zstd", "lz4", "zlib", "sizeless", "second frame"])
def test_bomb_is_refused_without_being_unpacked(tmp_path, name):
    codec = nc.get_codec({"id": name if name in nc.registry.codec_registry else "zstd"})
    if codec.codec_id == name:
        bomb = codec.encode(bytes(40 * 10**6))
    else:
        bomb = codec.encode(bytes(8)) * (name == "second frame") + sizeless_zstd(300)
    files = {".zarray": zarray([8], [8], compressor=codec.get_config()), "0": bytes(bomb)}
    source, pack, load = write_files(tmp_path / "in/a.zarr", files), hubzarr.pack, hubzarr.load

    with peak_memory() as peak:
        with pytest.raises(hubzarr.HubzarrError, match="the limit of"):
            pack(source, tmp_path / "out")
        with pytest.raises(hubzarr.HubzarrError, match="the limit of"):
            load(source.parent)[0]
        assert peak() < 20 * 10**6


def nested(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({".zattrs": {"a": "x" * 10**6}}, "past the limit of 1 MB"),
        ({".zattrs": nested(limits.JSON_DEPTH + 1)}, "nested deeper"),
        ({".zattrs": nested(100_000)}, "nested deeper"),
        ({"g/" * (limits.GROUP_DEPTH + 1) + ".zgroup": {"zarr_format": 2}}, "nested deeper"),
        ({"v/.zarray": zarray([10**6] * 2, [10**6] * 2)}, "a chunk decodes to 1 TB"),
        ({"v/.zarray": zarray([10**10] * 2, [1, 1])}, "2**62 chunks"),
        ({"v/.zarray": b'{"shape": [1'}, "v/.zarray is not valid JSON"),
        ({"v/.zarray": b""}, "v/.zarray is not valid JSON"),
        ({"v/.zarray": {"zarr_format": 2, "shape": [1]}}, "is missing"),
        ({".zattrs": [1]}, "must hold a JSON object"),
    ],
)
def test_metadata_past_a_limit_or_broken_is_refused(tmp_path, monkeypatch, files, cause):
    monkeypatch.setattr(limits, "METADATA_BYTES", 10**6)
    source = write_files(tmp_path / "in/a.zarr", GROUP | files)

    assert cause in refusal("pack", source, tmp_path / "out")
    reported = hubzarr.HubzarrError, hubzarr.HubzarrWarning  # one bad array is only left out
    with warnings.catch_warnings(action="error"), pytest.raises(reported) as error:
        hubzarr.load(source.parent)
    assert cause.lower() in str(error.value).lower()


def test_cycle_of_links_is_refused(tmp_path):
    source = write_files(tmp_path / "a.zarr", GROUP)
    (source / "loop").symlink_to(source)

    assert "loop/loop" in refusal("pack", source, tmp_path / "out")


def test_huge_shard_table_is_refused(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(10**9,), dtype="u1", chunks=(1,), shards=(10**9,))

    assert "table is past the limit" in refusal("pack", tmp_path / "a.zarr", tmp_path / "out")


@pytest.mark.parametrize("opened", [hubzarr.load, hubzarr.open_zarr, hubzarr.open_xarray])
def test_every_reader_names_an_array_that_it_leaves_out(tmp_path, opened):
    files = GROUP | v2_files(VALUES, folder="w/") | {"v/.zarray": zarray([2], [2], "nonsense")}
    write_files(tmp_path / "a.zarr", files)

    with pytest.warns(hubzarr.HubzarrWarning, match="v is left out"):
        assert len(opened(tmp_path)["w"][:]) == len(VALUES)
