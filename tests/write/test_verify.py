"""``verify`` finds each file and each value that is not what it should be."""

import numpy as np
import pytest
import zarr

import hubzarr
from support.handmade import GROUP, pack, refusal, v2_files, write_files, zarray
from support.series import day, saved, series
from support.stores import REPO, requests_of, run, sample_arrays, write_store

SHARD = "a.zarr/image/c/1/0/0"


@pytest.fixture
def source(tmp_path):
    return write_store(tmp_path / "a.zarr", sample_arrays())


@pytest.fixture
def uploaded(hub, source):
    hubzarr.upload(source, REPO, shard_size=3000, preview=False)
    return hub.files(REPO)[SHARD]


def test_files_are_checked_without_downloading_them(hub, uploaded):
    hub.requests.clear()

    result = run("verify", REPO)

    assert result.exit_code == 0
    assert "match the index" in result.stdout
    assert not requests_of(hub, "cdn")
    assert not [request for request in hub.requests if "/c/" in request.path]


DAMAGE = [
    (lambda data: {SHARD: None}, f"{SHARD} is missing"),
    (lambda data: {SHARD: data[:10]}, f"{SHARD} has 10 bytes"),
    (lambda data: {SHARD: data[::-1]}, f"{SHARD} has other contents"),
    (lambda data: {"a.zarr/image/c/9/0/0": data}, "c/9/0/0 is not in the index"),
    (lambda data: {"a.zarr/label/zarr.json": b"{}"}, "label/zarr.json has 2 bytes"),
]


@pytest.mark.parametrize(("change", "message"), DAMAGE)
def test_wrong_file_in_a_repo_is_named(hub, uploaded, change, message):
    hub.put(REPO, change(uploaded))

    assert message in refusal("verify", REPO)


@pytest.mark.parametrize(("change", "message"), DAMAGE)
def test_wrong_file_in_a_folder_is_named(source, tmp_path, change, message):
    pack(source, out := tmp_path / "out", shard_size=3000)
    ((path, data),) = change((out / SHARD).read_bytes()).items()
    (out / path).unlink() if data is None else write_files(out, {path: data})

    assert message in refusal("verify", out)


def test_first_value_that_differs_is_named(uploaded, source):
    assert run("verify", REPO, "--source", source).exit_code == 0
    label = zarr.open_array(source / "label")
    label[93], label[41] = -2, -1

    message = refusal("verify", REPO, "--source", source)

    assert "label differs from its source: the value at [41] is 41 there and -1 in" in message


def masked(values, fill=None, **attrs):
    files = v2_files(np.array(values, "<f4"), (1,), folder="v/", fill_value=fill)
    return files | {"v/.zattrs": {"_ARRAY_DIMENSIONS": ["x"], **attrs}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v/.zarray": zarray([5], [1], "<f4")}, "the shape"),
        ({"v/.zarray": zarray([3], [1], "<i4")}, "the dtype"),
        ({"v/1": np.array(0x7FC00001, "<u4").tobytes()}, "the value at [1]"),
        ({"v/2": np.array(-0.0, "<f4").tobytes()}, "the value at [2]"),
        (masked([1, np.nan, 0], scale_factor=2), "the value at [0]"),
        (masked([1, np.nan, 0], fill=0), "the value at [2]"),
        (v2_files(np.arange(3), folder="w/"), "The array 'w' is in"),
    ],
)
def test_source_that_differs_in_other_ways(tmp_path, change, message):
    source = write_files(tmp_path / "a.zarr", GROUP | masked([1, np.nan, 0]))
    pack(source, tmp_path / "out")

    assert message in refusal("verify", tmp_path / "out", "--source", write_files(source, change))


@pytest.mark.parametrize(("name", "hours"), [("a", range(5)), ("a", range(5, 9)), ("b", range(5))])
def test_a_zarr_source_that_is_shorter_than_its_store(tmp_path, name, hours):
    pack(saved(series(range(9)), tmp_path / "a.zarr"), out := tmp_path / "out")
    source = saved(series(hours), tmp_path / f"{name}.zarr")

    assert "has 9 rows, but" in refusal("verify", out, "--source", source)


def test_a_zarr_source_is_not_taken_for_another_store(tmp_path):
    a, b = (saved(day(n), tmp_path / f"{name}.zarr") for n, name in enumerate("ab", 1))
    hubzarr.pack([a, b], out := tmp_path / "out", preview=False)

    assert "a.zarr/t2m differs" in refusal("verify", out, "--source", saved(day(2), a))
    hubzarr.pack(saved(day(3), a), out, update=True, preview=False)
    assert hubzarr.verify(out, a).compared_arrays == 3


def test_infinity_is_no_rounding_of_a_scaled_value(tmp_path):
    data, scaled = series(range(4)), {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1}
    pack(source := saved(data, tmp_path / "a.zarr", t2m=scaled), out := tmp_path / "out")
    data.t2m[2, 1] = np.inf

    assert "[2, 1]" in refusal("verify", out, "--source", saved(data, source))


def test_fill_is_compared_where_neither_side_has_a_chunk(tmp_path):
    source = write_files(tmp_path / "a.zarr", {".zarray": zarray([9], [1]), "0": b"\1"})
    pack(source, tmp_path / "out")
    write_files(source, {".zarray": zarray([9], [1], fill_value=5)})

    assert "[1] is 0 there and 5" in refusal("verify", tmp_path / "out", "--source", source)


def test_sources_are_matched_to_stores_by_name(tmp_path):
    a, b, c = (write_store(tmp_path / f"{n}.zarr", sample_arrays(seed=ord(n))) for n in "abc")
    hubzarr.pack([a, b], tmp_path / "out")

    assert hubzarr.verify(tmp_path / "out", b).compared_arrays == 2
    assert hubzarr.verify(tmp_path / "out", [b, a]).compared_arrays == 4
    assert "Cannot tell which store" in refusal("verify", tmp_path / "out", "--source", c)


def test_nothing_to_verify_without_an_index(source):
    assert "hubzarr index" in refusal("verify", source)
