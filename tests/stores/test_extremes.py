"""However vast a store claims to be, it gives its first row or a refusal, in little memory."""

import struct
import warnings

import numcodecs
import pytest

import hubzarr
from support.handmade import GROUP, peak_memory, refusal, write_files, zarray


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


def test_a_result_that_no_machine_holds_is_refused(tmp_path):
    files = array([10**15], [100]) | {
        "v/.zattrs": {"_ARRAY_DIMENSIONS": ["time"]},
        "time/.zarray": zarray([10**15], [100], "<i8"),
        "time/.zattrs": {"_ARRAY_DIMENSIONS": ["time"]},
        "mask/.zarray": zarray([10**14], [100]),
        "mask/.zattrs": {"_ARRAY_DIMENSIONS": ["x"]},
    }
    hubzarr.pack(write_files(tmp_path / "a.zarr", files), tmp_path / "out", preview=False)
    ds = hubzarr.load(tmp_path / "out")

    whole = [lambda: ds[:], lambda: ds["v"], lambda: ds.static["mask"]]
    for read in (*whole, lambda: ds.sel(time=3), lambda: ds.window(2)):
        with pytest.raises(hubzarr.HubzarrError, match="past the limit of"):
            read()


@pytest.mark.parametrize(
    "files",
    [array([2, 10**7], [1, 1], data=[5]), array([2] + [1] * 62, [1] * 63, data=[5])],
    ids=["ten million chunks in a row", "63 dimensions"],
)
def test_within_the_limits_the_first_row_comes(tmp_path, files):
    hubzarr.pack(write_files(tmp_path / "a.zarr", files), tmp_path / "out", preview=False)

    assert hubzarr.load(tmp_path / "out")[0]["v"].sum() == 5


def objects(codec, data):
    return array([2], [2], "|O", data, filters=[codec.get_config()])


def v3(data, *codecs):
    grid = {"name": "regular", "configuration": {"chunk_shape": [4]}}
    document = {"zarr_format": 3, "node_type": "array", "shape": [4], "data_type": "uint8"}
    document |= {"chunk_grid": grid, "chunk_key_encoding": "default", "fill_value": 0}
    return {"zarr.json": document | {"codecs": codecs}, "c/0": data}


WIDE = {"id": "astype", "encode_dtype": "|u1", "decode_dtype": "<U400000000"}
DELTA = {"name": "numcodecs.delta", "configuration": {"dtype": "|u1"}}
ZSTD = {"name": "zstd", "configuration": {"level": 0, "checksum": False}}
RAGGED = {"id": "vlen-array", "dtype": "<i4"}
PAST_A_LIMIT = {
    "dimensions": array([1] * 100, [1] * 100),
    "text": array([2], [1], "<U400000000"),
    "bytes": array([2], [1], "|S2000000000"),
    "subarray": array([2], [1], [["a", "<f8", [10**4, 10**4]]]),
    "beside an empty axis": array([0, 10**18, 10**18], [1, 1, 1]),
    "empty rows": array([3, 0, 10**10, 10**10], [1, 1, 10**4, 10**4]),
    "JSON items": objects(numcodecs.JSON(), b'["a", "b", "|O", [2000000000]]'),
    "JSON dtype": objects(numcodecs.JSON(), b'["a", "b", "<U400000000", [2]]'),
    "MessagePack": objects(numcodecs.MsgPack(), b"\x93\xa1a\xa2|O\x91\xce\x77\x35\x94\x00"),
    "ragged": array([2], [2], data=struct.pack("<3I", 2 * 10**9, 0, 0), filters=[RAGGED]),
    "filter": array([2], [2], data=[1, 2], filters=[WIDE]),
    "bomb for zarr": v3(numcodecs.Zstd().encode(bytes(10**7)), DELTA, {"name": "bytes"}, ZSTD),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_past_a_limit_is_refused(tmp_path, case):
    source = write_files(tmp_path / "in/a.zarr", PAST_A_LIMIT[case])

    with warnings.catch_warnings(action="ignore"):
        hubzarr.index(source.parent)
        assert hubzarr.info(source.parent)
        with pytest.raises(hubzarr.HubzarrError, match="past the limit"):
            next(iter(hubzarr.load(source.parent)))
    if case != "empty rows":  # which can be stored, since there is nothing to read
        assert "past the limit" in refusal("pack", source, tmp_path / "out")


def test_records_that_spell_out_to_millions_of_fields_are_refused(tmp_path):
    dtype = [["a", [["b", [["c", "|u1", [200]]], [200]]], [200]]]
    source = write_files(tmp_path / "a.zarr", array([2], [1], dtype))

    assert "100,000 fields" in refusal("pack", source, tmp_path / "out")
