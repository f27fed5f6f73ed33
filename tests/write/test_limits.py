"""Any store fits the Hub's limits, or is refused before anything is sent."""

import json
import math
import zipfile
from collections import Counter

import numpy as np
import pytest
import zarr

import hubzarr
from hubzarr import limits
from hubzarr._common.paths import ancestors, parent
from hubzarr.arrays.grid import Grid
from hubzarr.storage.folder.tree import FolderTree
from hubzarr.stores.archive import ZipTree
from hubzarr.write.layout import Outline, fit
from hubzarr.write.shapes import SHARD_CHUNKS, Footprint, choose_counts
from support.handmade import (
    GROUP,
    by_tensorstore,
    pack,
    peak_memory,
    read_files,
    refusal,
    v2_files,
    write_files,
    zarray,
)
from support.stores import REPO

MB = 10**6


def fullest_folder(paths):
    entries = {entry for path in paths for entry in (path, *ancestors(path)) if entry}
    return max(Counter(map(parent, entries)).values())


def references(path, files):
    """One file that stands for many: a test should not spend its time creating them."""
    refs = {
        name: data.decode() if isinstance(data, bytes) else data for name, data in files.items()
    }
    path.write_text(json.dumps(refs))
    return path


def one_element_chunks(path, count):
    chunks = {str(k): chr(k % 100) for k in range(count)}
    return references(path, {".zarray": zarray([count], [1])} | chunks)


def test_120000_one_element_chunks(hub, tmp_path):
    plan = hubzarr.upload(one_element_chunks(tmp_path / "a.json", 120_000), REPO, preview=False)

    assert (plan.files_before, plan.stores[0].arrays[0].files) == (120_001, 2)
    assert len(hub.files(REPO)) == plan.files_after < 10
    assert (hubzarr.load(REPO, streaming=True)["data"] == np.arange(120_000) % 100).all()


def test_12000_arrays_in_one_group(hub, tmp_path):
    files = dict(GROUP)
    for k in range(12_000):
        files |= {f"g/a{k}/.zarray": zarray([1], [1]), f"g/a{k}/0": chr(k % 100)}

    plan = hubzarr.upload(references(tmp_path / "a.json", files), REPO, preview=False)

    assert plan.stores[0].layout_reason == "g would hold over 10,000 entries"
    assert len(hub.files(REPO)) <= plan.files_after < 100
    assert hubzarr.load(REPO, streaming=True, columns=["g/a11999"])[0] == {"g/a11999": 99}


def test_10001_tiny_stores_fan_out(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for k in range(10_001):
            archive.writestr(f"s{k}.zarr/.zarray", json.dumps(zarray([1], [1])))
            archive.writestr(f"s{k}.zarr/0", b"x")

    plan = hubzarr.pack(tmp_path / "all.zip", tmp_path / "out", max_files=50_000, dry_run=True)

    assert len(plan.stores) == 10_001
    assert {store.layout for store in plan.stores} == {"shards"}
    assert plan.files_after <= 50_000
    assert fullest_folder(store.path for store in plan.stores) <= plan.fullest_folder_entries < 999


def test_what_the_repo_holds_counts_towards_a_folder(hub, tmp_path):
    hub.put(REPO, {f"{k}.txt": b"" for k in range(9_994)})
    source = write_files(tmp_path / "a.zarr", v2_files(np.arange(4)))

    assert "--max-files" in refusal("upload", source, REPO)
    hubzarr.upload(source, REPO, max_files=20_000)

    assert fullest_folder(hub.files(REPO)) <= limits.FOLDER_ENTRIES
    assert hubzarr.load(REPO, streaming=True)["data"].tolist() == [0, 1, 2, 3]


def test_shards_grow_to_fit_max_files(tmp_path):
    source = one_element_chunks(tmp_path / "a.json", 1000)

    store, path = pack(source, tmp_path / "out", shard_size=1, max_files=30)

    assert store.layout == "shards"
    assert 15 < len(read_files(tmp_path / "out")) <= 30
    assert (by_tensorstore(path) == np.arange(1000) % 100).all()


def test_each_store_becomes_one_zip_where_plain_files_are_too_many(tmp_path):
    sources = [write_files(tmp_path / f"{k}.zarr", v2_files(np.array([k]))) for k in range(12)]

    plan = hubzarr.pack(sources, tmp_path / "out", max_files=20)

    assert [store.path for store in plan.stores] == [f"{k}.zarr.zip" for k in range(12)]
    assert len(read_files(tmp_path / "out")) <= 20
    assert hubzarr.load(tmp_path / "out")["data"].tolist() == list(range(12))


def test_nothing_is_sent_if_nothing_fits(hub, tmp_path):
    sources = [write_files(tmp_path / f"{k}.zarr", v2_files(np.arange(4))) for k in range(9)]

    assert "Raise --max-files by" in refusal("upload", *sources, REPO, "--max-files", 10)
    assert hub.repos == []


@pytest.mark.parametrize("chunks", [None, "0=2"])
@pytest.mark.parametrize("shape", [[4 * 10**9], [10**5, 10**5], [2000] * 3, [2, 10**10]])
@pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning")
def test_billions_of_chunks_of_which_two_exist(hub, tmp_path, shape, chunks):
    first, last = [0] * len(shape), [size - 1 for size in shape]
    files = {".".join(map(str, cell)): b"\7" for cell in (first, last)}
    source = write_files(tmp_path / "a.zarr", files | {".zarray": zarray(shape, [1] * len(shape))})

    plan = hubzarr.upload(source, REPO, chunks=chunks)

    assert plan.stores[0].arrays[0].files == 2
    array = zarr.open_array(f"hf://datasets/{REPO}/a.zarr", mode="r")
    assert array.shape == tuple(shape)
    assert hubzarr.verify(REPO, source).compared_arrays == 1


def test_rechunking_a_sparse_array_equals_reading_it_whole(tmp_path):
    array = zarr.create_array(
        tmp_path / "a.zarr", shape=(99, 99), dtype="i2", chunks=(2, 2), fill_value=-1
    )
    array[3:6, 49:52], array[98, 98] = np.arange(9).reshape(3, 3), 5

    _, path = pack(tmp_path / "a.zarr", tmp_path / "out", chunks="0=-1,1=51")

    assert (by_tensorstore(path) == array[...]).all()


def test_listing_of_a_zip_takes_under_300_bytes_a_member(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for k in range(10_000):
            archive.writestr(f"a.zarr/v/{k}", b"x")

    with peak_memory() as peak:
        ZipTree(FolderTree(str(tmp_path)), path.name, path.stat().st_size)
        assert peak() < 300 * 10_000


def full(shape, chunk_bytes, stored):
    grid = Grid(shape, (1,) * len(shape))
    return Footprint(grid, chunk_bytes, grid.size * stored)


@pytest.mark.parametrize("shape", [(10**8,), (10**5, 25, 40), (10, 10**7)])
def test_100_terabytes_of_1_mb_chunks(shape):
    array = full(shape, MB, MB)

    (layout,) = fit([Outline("big", [""], {"v": array}, {})], 256 * MB, 9_990)

    assert not layout.zips
    assert 2_500 < layout.files <= 9_990
    assert math.prod(layout.counts["v"]) * MB <= limits.FILE_BYTES


def test_a_petabyte_needs_more_files():
    store = Outline("big", [""], {"v": full((10**5, 10**4), MB, MB)}, {})

    with pytest.raises(hubzarr.HubzarrError, match="Raise --max-files"):
        fit([store], 256 * MB, 10_000)
    assert fit([store], 256 * MB, 100_000)[0].files <= 100_000


def test_side_file_over_50_gb_is_refused():
    with pytest.raises(hubzarr.HubzarrError, match=r"a/raw\.bin is over 50 GB"):
        fit([Outline("a", [""], {}, {"raw.bin": 51 * 10**9})], 256 * MB, 10_000)


def test_shard_holds_its_size_stored_at_most_512_mb_decoded_and_a_table_of_1_mb():
    def chunks_in_shard(decoded, stored):
        return math.prod(choose_counts(full((10**5, 4), decoded, stored), 256 * MB))

    assert chunks_in_shard(MB, MB) == 256
    assert (
        limits.SHARD_DECODED_BYTES / 2
        < chunks_in_shard(MB, 1000) * MB
        <= limits.SHARD_DECODED_BYTES
    )
    assert chunks_in_shard(1, 1) == SHARD_CHUNKS


def test_rechunking_holds_a_bounded_part_of_the_array(tmp_path, monkeypatch):
    monkeypatch.setattr("hubzarr.write.encoding._DECODE_BYTES", 2 * MB)
    values = np.broadcast_to(np.arange(500_000, dtype="u1"), (80, 500_000))
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(80, 10_000))
    pack(tmp_path / "a.zarr", tmp_path / "out", dry_run=True)  # so that imports do not count

    with peak_memory() as peak:
        _, path = pack(tmp_path / "a.zarr", tmp_path / "out", chunks="0=1,1=-1")
        assert peak() < values.nbytes / 3
    assert (by_tensorstore(path) == values).all()


def test_many_large_rows_keep_the_shard_size_and_the_folder_limit():
    counts = choose_counts(full((30_000, 1024), MB, MB), 256 * MB)

    assert counts == (4, 64)
