"""Any array that zarr can write comes back bit for bit, from every reader."""

import tempfile
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from zarr import codecs

import hubzarr
from support.handmade import (
    assert_same,
    by_tensorstore,
    by_zarr,
    pack,
    read_files,
    v2_files,
    write_files,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)

NUMBERS = ["?", "i1", "u1", "<i2", ">u2", ">i4", "<u8", "<f2", "<f4", ">f4", ">f8", "<c8", ">c16"]
DTYPES = [*NUMBERS, "<M8[s]", ">m8[ms]", "S3", "<U2", ">U2", "O"]
V2_STEPS = [
    numcodecs.Blosc("lz4", shuffle=-1),
    numcodecs.Blosc("zstd", shuffle=2),
    numcodecs.Zstd(1),
    numcodecs.GZip(1),
    numcodecs.Zlib(1),
    numcodecs.LZ4(),
    numcodecs.BZ2(1),
    numcodecs.CRC32(),
    numcodecs.CRC32C(),
]
V3_STEPS = [
    codecs.BloscCodec(),
    codecs.ZstdCodec(checksum=True),
    codecs.GzipCodec(),
    codecs.Crc32cCodec(),
]


def random_values(seed, shape, dtype):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "bSUO":
        words = [False, True] if dtype.kind == "b" else ["", "a", "bc", "é" * (dtype.kind != "S")]
        return np.array(words, dtype)[rng.integers(len(words), size=shape), ...]
    count = int(np.prod(shape))  # random bits, so NaNs with payloads too
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype).reshape(shape)


@st.composite
def arrays(draw):
    shape = tuple(draw(st.lists(st.sampled_from([5, 7, 2, 1, 4, 0]), max_size=3)))
    chunks = tuple(draw(st.integers(1, 5)) for _ in shape)
    return random_values(draw(st.integers(0, 99)), shape, draw(st.sampled_from(DTYPES))), chunks


def draw_options(data, shape):
    options = {"shard_size": data.draw(st.sampled_from([1, 100, "256MB"]))}
    if shape and data.draw(st.booleans()):
        axis = data.draw(st.integers(0, len(shape) - 1))
        options["row_dim"] = axis
        options["chunks"] = data.draw(st.sampled_from([None, {axis: 3}, {0: -1}]))
    return options


def assert_round_trip(source, expected, options):
    out = source.parent / "out"
    _, path = pack(source, out, **options)

    assert_same(by_zarr(path), expected if expected.ndim else expected[()])
    if expected.dtype.kind in "biufc":
        assert_same(by_tensorstore(path), expected)
    dataset = hubzarr.load(out, decode=False)
    if expected.ndim:
        assert_same(dataset[:]["data"], np.moveaxis(expected, options.get("row_dim", 0), 0))
    assert hubzarr.verify(out, source).compared_arrays == 1
    before = read_files(out)
    (out / "hubzarr.json").unlink()
    hubzarr.index(out)
    assert read_files(out) == before


@seeded
@given(arrays(), st.data())
def test_v2(array, data):
    values, chunks = array
    chain = data.draw(st.lists(st.sampled_from(V2_STEPS), max_size=2))
    compressor = chain.pop().get_config() if chain and data.draw(st.booleans()) else None
    fills = {"f": [1.5, "NaN", "-Infinity"], "i": [-7], "u": [7], "b": [True], "U": ["x"]}
    fill = data.draw(st.sampled_from([None, *fills.get(values.dtype.kind, [])]))
    files = v2_files(
        values,
        chunks,
        chain=[numcodecs.VLenUTF8()] * values.dtype.hasobject + chain,
        separator=data.draw(st.sampled_from("./")),
        compressor=compressor,
        order=data.draw(st.sampled_from("CF")),
        fill_value=fill,
    )
    expected = values.copy()
    if fill is not None and len(files) > 2 and data.draw(st.booleans()):
        del files[list(files)[1]]
        expected[tuple(map(slice, chunks))] = float(fill) if values.dtype.kind == "f" else fill

    with tempfile.TemporaryDirectory() as folder:
        source = write_files(Path(folder, "a.zarr"), files)
        assert_round_trip(source, expected, draw_options(data, values.shape))


@seeded
@given(arrays(), st.data())
def test_v3(array, data):
    values, chunks = array
    values = values.astype(values.dtype.newbyteorder("<"))
    numeric = values.dtype.kind in "biufc"
    order = data.draw(st.permutations(range(values.ndim)))
    endian = data.draw(st.sampled_from(["little", "big"]))
    shards = {
        "shape": tuple(size * data.draw(st.integers(1, 3)) for size in chunks),
        "index_location": data.draw(st.sampled_from(["start", "end"])),
    }
    encoding = {
        "name": data.draw(st.sampled_from(["default", "v2"])),
        "separator": data.draw(st.sampled_from("./")),
    }
    fill = random_values(1, (), values.dtype)[()]
    with tempfile.TemporaryDirectory() as folder:
        written = zarr.create_array(
            source := Path(folder, "a.zarr"),
            shape=values.shape,
            dtype=str if values.dtype.hasobject else values.dtype,
            chunks=chunks,
            shards=shards if chunks and data.draw(st.booleans()) else None,
            filters=[codecs.TransposeCodec(order=order)] if len(order) > 1 else None,
            serializer=codecs.BytesCodec(endian=endian) if numeric else "auto",
            compressors=data.draw(st.lists(st.sampled_from(V3_STEPS), max_size=2)),
            chunk_key_encoding=encoding,
            fill_value=fill if fill == fill else None,
        )
        expected = np.full(values.shape, written.fill_value, values.dtype)
        part = (slice(data.draw(st.integers(0, 4)), None),) if chunks else ()
        if values[(*part, ...)].size:
            expected[part] = written[part] = values[part]

        assert_round_trip(source, expected, draw_options(data, values.shape))
