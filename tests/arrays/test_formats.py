"""Every way to store an array becomes standard v3 with the same values."""

import base64
import json
import struct

import numcodecs as nc
import numpy as np
import pytest
import zarr
from zarr import codecs

import hubzarr
from hubzarr.arrays.codecs import FlatCodec
from support.handmade import (
    assert_same,
    by_tensorstore,
    by_zarr,
    pack,
    read_files,
    refusal,
    v2_files,
    write_files,
    zarray,
)
from support.stores import REPO, ZARR_31

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

VALUES = np.arange(70, dtype="<i4").reshape(10, 7)
WORDS = np.array([["a", "", "é"], ["dd", "e", "f"]], object)
BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


@pytest.fixture
def packed(tmp_path):
    """Pack the array with these files; return its plan and its path."""

    def packed(files, **options):
        store, path = pack(write_files(tmp_path / "a.zarr", files), tmp_path / "out", **options)
        return store.arrays[0], path

    return packed


def v3_document(shape, chunks, data_type="int32", **fields):
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default"},
        "fill_value": 0,
        "codecs": [BYTES],
    } | fields


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("chain", "odd"),
    [
        ([], None),
        ([nc.Blosc(shuffle=-1)], None),
        ([nc.GZip(), nc.CRC32C()], None),
        ([nc.Zlib()], "zlib"),
        ([nc.Delta("<i4"), nc.Zstd()], "delta"),
        ([nc.Shuffle(4), nc.Zlib(), nc.Fletcher32()], "shuffle"),
        ([nc.AsType("<i8", "<i4"), nc.LZMA()], "astype"),
        ([nc.FixedScaleOffset(5, 1, "<i4", "i1")], "fixedscaleoffset"),
    ],
)
def test_standard_codecs_are_copied_and_others_reencoded(packed, chain, odd, order):
    files = v2_files(VALUES, (4, 3), chain=chain, order=order)

    plan, path = packed(files)

    assert_same(by_zarr(path), VALUES)
    assert_same(by_tensorstore(path), VALUES)
    if odd:
        assert (plan.mode, plan.reason) == ("re-encode", f"the {odd} codec is not standard in v3")
    else:
        assert plan.mode == "copy"
        chunks = list(files.values())[1:]
        if nc.CRC32C() not in chain:
            chunks = [bytes(nc.CRC32C().encode(chunk)) for chunk in chunks]
        assert (path / "c/0/0").read_bytes().endswith(b"".join(chunks))


@pytest.mark.parametrize(
    ("codec", "settings"),
    [
        (nc.Zstd(), {"level": "3"}),
        (nc.GZip(), {"level": -1, "useZlib": False}),
        (nc.Blosc(), {"clevel": "5", "shuffle": "BYTE", "nthreads": 1}),
        (nc.Shuffle(4), {"elementsize": "4"}),
    ],
)
def test_codec_settings_as_other_libraries_spell_them(packed, codec, settings):
    files = v2_files(VALUES, chain=[codec], filters=[{"id": codec.codec_id, **settings}])

    assert_same(by_tensorstore(packed(files)[1]), VALUES)


@pytest.mark.parametrize("checksum", [[], [nc.CRC32C()]])
@pytest.mark.parametrize("compressor", [[], [nc.Blosc()], [nc.Zstd()]])
def test_decoding_into_place_equals_plain_decoding(compressor, checksum):
    codec = FlatCodec(VALUES.dtype, None, tuple(c.get_config() for c in compressor + checksum))
    data, out = codec.encode(VALUES), bytearray(VALUES.nbytes)

    codec.filler()([data], [memoryview(out)])

    assert out == codec.decode(data, VALUES.shape).tobytes() == VALUES.tobytes()


@pytest.mark.parametrize(
    ("dtype", "fill", "expected"),
    [
        ("<f4", None, 0),
        ("<f4", "NaN", np.nan),
        ("<f4", float("inf"), np.inf),
        (">f8", -0.0, -0.0),
        ("<f4", 9.969209968386869e36, 9.969209968386869e36),
        ("<i2", -9999.0, -9999),
        ("<u8", 2**64 - 1, 2**64 - 1),
        ("|b1", 1, True),
        ("<c8", [1, "NaN"], complex(1, np.nan)),
        (">S1", 0, b""),
        ("|S3", "YWI=", b"ab"),
        ("|S3", "N/A", b"N/A"),  # before zarr 2.2, fills of bytes were not in base64
        ("<U3", 0, ""),
        (">U3", "é", "é"),
        ("<M8[ns]", None, "NaT"),
        (">M8[D]", 3, 3),
        ("<m8[10s]", "NaT", "NaT"),
    ],
)
def test_missing_chunks_stay_missing_and_keep_their_fill(packed, dtype, fill, expected):
    plan, path = packed({".zarray": zarray([4], [2], dtype, fill_value=fill)})

    assert_same(by_zarr(path), np.full(4, np.array(expected, dtype)))
    assert plan.files == 0
    assert list(read_files(path)) == ["zarr.json"]


def test_nan_payload_of_a_fill_survives(packed):
    _, path = packed({"zarr.json": v3_document([2], [1], "float32", fill_value="0x7fc00123")})

    assert by_tensorstore(path).view("u4").tolist() == [0x7FC00123] * 2


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "codec", [nc.VLenUTF8(), nc.JSON(), nc.Categorize(["a", "é", "dd", "e", "f"], object)]
)
def test_strings(packed, codec, order):
    _, path = packed(v2_files(WORDS, (2, 2), chain=[codec], order=order, fill_value=0))

    assert_same(by_zarr(path), WORDS)


@pytest.mark.parametrize("dtype", ["|O", "|S0"])
def test_variable_length_bytes(packed, dtype):
    blobs = np.array([b"\xff\0", b"", b"abc"], object)

    _, path = packed(v2_files(blobs, (2,), chain=[nc.VLenBytes()], fill_value=0, dtype=dtype))

    assert_same(by_zarr(path), blobs)


def records(dtype, shape=(6, 4)):
    dtype = np.dtype(dtype)
    data = np.random.default_rng(0).integers(1, 100, (*shape, dtype.itemsize), "u1")
    return data.view(dtype)[..., 0]


@pytest.mark.parametrize(
    ("dtype", "mode"),
    [
        ([(f"field_{k}", "<i4" if k % 2 else "<i2") for k in range(90)], "copy"),
        ([("a", ">i4"), ("b", "<f4")], "re-encode"),
        ([("a", ">i4"), ("b", ">f8")], "re-encode"),
    ],
)
def test_records_are_sharded_and_little_endian(packed, dtype, mode):
    values = records(dtype)

    plan, path = packed(v2_files(values, (2, 3), compressor={"id": "zstd", "level": 1}))

    assert (plan.mode, plan.shards) == (mode, (6, 6))
    assert json.loads((path / "zarr.json").read_text())["data_type"]["name"] == "structured"
    assert_same(hubzarr.load(path.parent)["data"], values)
    assert_same(hubzarr.open_zarr(path.parent)[...], values)
    name = values.dtype.names[1]
    assert_same(by_tensorstore(path, field=name), values[name])
    if not ZARR_31:  # which reads no sharded records at all
        assert_same(by_zarr(path), values)


@pytest.mark.parametrize("endian", ["little", "big"])
def test_struct_of_later_zarr_releases(packed, endian):
    values = records([("a", "<i2"), ("b", "<f4")], (3,))
    fields = [{"name": "a", "data_type": "int16"}, {"name": "b", "data_type": "float32"}]
    document = v3_document(
        [4],
        [3],
        {"name": "struct", "configuration": {"fields": fields}},
        fill_value={"a": 7, "b": 0.5},
        codecs=[{"name": "bytes", "configuration": {"endian": endian}}],
    )
    stored = values.astype(values.dtype.newbyteorder(endian))

    _, path = packed({"zarr.json": document, "c/0": stored.tobytes()})

    assert hubzarr.load(path.parent)["data"].tolist() == [*values.tolist(), (7, 0.5)]
    assert by_tensorstore(path, field="a").tolist() == [*values["a"], 7]


@pytest.mark.parametrize("inner", [(2, 3), (300,)])
def test_subarray_fields_come_back_in_load(packed, inner):
    values = records([("id", "<i2"), ("pose", ">f4", inner), ("at", [("x", "u1", (2,))])])
    fill = base64.b64encode(values[0, 0].tobytes()).decode()
    files = v2_files(values, (2, 4), fill_value=fill)
    del files["2.0"]
    values[4:] = values[0, 0]

    _, path = packed(files)

    assert_same(hubzarr.load(path.parent)["data"], values)
    if not ZARR_31:
        assert_same(by_zarr(path)["id"], values["id"])


def shards_of(chunks, inner):
    return codecs.ShardingCodec(chunk_shape=chunks, codecs=inner)


@pytest.mark.parametrize(
    ("options", "mode"),
    [
        ({"serializer": shards_of((2, 2), [BYTES, codecs.GzipCodec()])}, "copy"),
        ({"serializer": shards_of((4, 2), [shards_of((2, 1), [BYTES])])}, "re-encode"),
        (
            {"serializer": shards_of((2, 2), [BYTES]), "compressors": codecs.GzipCodec()},
            "re-encode",
        ),
        (
            {
                "serializer": shards_of((2, 4), [BYTES]),
                "filters": [codecs.TransposeCodec(order=(1, 0))],
            },
            "copy",
        ),
        (
            {"filters": [{"name": "numcodecs.delta", "configuration": {"dtype": "<i4"}}]},
            "re-encode",
        ),
        ({"compressors": [{"name": "numcodecs.zlib", "configuration": {}}]}, "re-encode"),
    ],
)
def test_sharded_nested_and_numcodecs_v3(tmp_path, options, mode):
    zarr.create_array(
        tmp_path / "a.zarr", data=VALUES, chunks=(8, 4), **{"compressors": None} | options
    )

    store, path = pack(tmp_path / "a.zarr", tmp_path / "out")

    assert store.arrays[0].mode == mode
    assert_same(by_zarr(path), VALUES)
    assert_same(by_tensorstore(path), VALUES)


def test_rectilinear_chunks_become_regular(packed, tmp_path):
    grid = {"kind": "inline", "chunk_shapes": [[[3, 2], 4], 7]}
    document = v3_document([10, 7], None, chunk_grid={"name": "rectilinear", "configuration": grid})
    chunks = {"c/0/0": VALUES[:3].tobytes(), "c/2/0": VALUES[6:].tobytes()}

    _, path = packed({"zarr.json": document} | chunks)

    values = np.concatenate([VALUES[:3], 0 * VALUES[3:6], VALUES[6:]])
    assert_same(by_tensorstore(path), values)
    hubzarr.index(source := tmp_path / "a.zarr", stats=True, preview=False)
    assert hubzarr.load(source).statistics()["data"].mean == pytest.approx(values.mean())


def test_zstd_frames_that_do_not_state_their_size(packed):
    raw = VALUES.tobytes()
    frame = b"\x28\xb5\x2f\xfd\0\0" + struct.pack("<I", len(raw) << 3 | 1)[:3] + raw
    document = zarray([10, 7], [10, 7], "<i4", compressor={"id": "zstd", "level": 1})

    _, path = packed({".zarray": document, "0.0": frame})

    assert_same(hubzarr.load(path.parent)["data"], VALUES)


def test_chunks_option_rechunks_by_name_and_leaves_coordinates(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr")
    group.create_array("v", data=VALUES, chunks=(10, 2), dimension_names=["time", "y"])
    group.create_array("time", data=np.arange(10), dimension_names=["time"])

    store, path = pack(tmp_path / "a.zarr", tmp_path / "out", chunks="time=1,y=256")

    assert {a.path: (a.chunks, a.mode) for a in store.arrays} == {
        "time": ((10,), "copy"),
        "v": ((1, 7), "re-encode"),
    }
    assert_same(by_tensorstore(path / "v"), VALUES)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dtype": "|O", "filters": [{"id": "pickle"}]}, "pickle"),
        ({"dtype": "|O", "filters": [{"id": "vlen-array", "dtype": "<i4"}]}, "Python objects"),
        ({"compressor": {"id": "imagecodecs_none"}}, "'imagecodecs_none' is not installed"),
        ({"filters": [{"id": "gribberish", "var": "t"}]}, "pip install gribberish"),
        ({"compressor": {"id": "homemade"}}, "'homemade' is not installed"),
        ({"compressor": "zlib"}, "invalid metadata"),
        ({"compressor": {"level": 1}}, "'id' is missing"),
        ({"dtype": "<f16"}, "no data type"),
        ({"dtype": None}, "invalid metadata"),
        ({"chunks": [0]}, "do not fit"),
        ({"shape": [-1]}, "non-negative"),
        ({"fill_value": 300}, "fill value 300"),
        ({"fill_value": 0.5}, "fill value 0.5"),
        ({"dimension_separator": 7}, "separator"),
        ({"zarr_format": 4}, "format 4"),
    ],
)
def test_unusable_array_is_refused_by_name(tmp_path, hub, fields, cause):
    write_files(tmp_path / "a.zarr", {"g/bad/.zarray": zarray([4], [2]) | fields})

    message = refusal("upload", tmp_path / "a.zarr", REPO)

    assert "a.zarr/g/bad" in message
    assert cause in message
    assert hub.repos == []


@pytest.mark.parametrize(
    "fields",
    [
        {"data_type": "int4"},
        {"codecs": [BYTES, {"name": "int4"}]},
        {"chunk_key_encoding": {"name": "int4"}},
        {"int4": {"must_understand": True}},
    ],
)
def test_unknown_v3_extension_is_refused(tmp_path, fields):
    write_files(tmp_path / "a.zarr", {"zarr.json": v3_document([4], [2]) | fields})

    assert "'int4'" in refusal("pack", tmp_path / "a.zarr", tmp_path / "out")
