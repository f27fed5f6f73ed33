"""Where chunks lie in shards, and small arrays in zips."""

import json
import zipfile

import numpy as np
import pytest
import zarr
from ome_zarr_models import v05

import hubzarr
from hubzarr import limits
from support.handmade import (
    GROUP,
    assert_same,
    by_zarr,
    pack,
    plate,
    read_files,
    v2_files,
    write_files,
)
from support.stores import REPO

LARGE = np.random.default_rng(0).integers(0, 256, (40, 500), "u1")


def episodes(root, count=30):
    files = GROUP | v2_files(LARGE, (4, 500), folder="large/") | {"notes/a.txt": b"notes"}
    files |= {"empty/.zgroup": GROUP[".zgroup"], "empty/.zattrs": {"kept": True}}
    for k in range(count):
        for name in ("action", "state"):
            files |= v2_files(np.arange(20) + k, (8,), folder=f"episode_{k}/{name}/")
    return write_files(root, files)


def assert_index_rebuilds(out):
    before = read_files(out)
    (out / "hubzarr.json").unlink()
    hubzarr.index(out)
    assert read_files(out) == before


def test_shard_is_a_table_and_then_the_chunks_in_row_order(tmp_path):
    values = np.arange(6, dtype="u1").reshape(2, 3)
    source = write_files(tmp_path / "a.zarr", v2_files(values, (1, 1)))

    _, path = pack(source, tmp_path / "out", row_dim=1)

    assert (path / "c/0/0").read_bytes()[6 * 16 + 4 :: 1 + 4] == values.T.tobytes()


def test_root_consolidates_every_node(tmp_path):
    _, path = pack(episodes(tmp_path / "a.zarr", 2), tmp_path / "out")

    nodes = json.loads((path / "zarr.json").read_text())["consolidated_metadata"]["metadata"]
    own = {k[:-10]: json.loads(v) for k, v in read_files(path).items() if k.endswith("/zarr.json")}
    assert nodes == own
    assert len(dict(zarr.open_consolidated(path, mode="r").members(None))) == len(own) == 8


def test_changed_chunk_changes_one_shard(tmp_path):
    source = episodes(tmp_path / "a.zarr", 0)
    before = read_files(pack(source, tmp_path / "out", shard_size=4100)[1])
    (source / "large/5.0").write_bytes(bytes(2000))

    after = read_files(pack(source, tmp_path / "out", shard_size=4100, overwrite=True)[1])

    assert [name for name in before | after if before[name] != after[name]] == ["large/c/2/0"]


def test_small_arrays_go_into_zips_and_large_ones_stay_shards(tmp_path):
    source, out = episodes(tmp_path / "a.zarr"), tmp_path / "out"

    store, path = pack(source, out, max_files=40, shard_size=4000)

    assert store.layout == "zip"
    assert "plain files" in store.layout_reason
    assert len(read_files(out)) <= 40
    assert_same(by_zarr(path / "large"), LARGE)
    zips, seen = sorted(out.rglob("*.zarr.zip")), []
    for file in zips:
        with zipfile.ZipFile(file) as archive:
            assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
        group = zarr.open_group(zarr.storage.ZipStore(file), mode="r")
        for name in (name for name in group if name.startswith("episode_")):
            seen.append(number := int(name.removeprefix("episode_")))
            assert group[name]["action"][0] == group[name]["state"][0] == number
    assert len(zips) > 1
    assert sorted(seen) == list(range(30))

    whole = hubzarr.open_zarr(out)
    assert whole["episode_29/state"][19] == 48
    assert whole["empty"].attrs["kept"]
    assert hubzarr.verify(out, source).compared_arrays == 61
    assert_index_rebuilds(out)


@pytest.mark.parametrize("shard_size", [4000, "256MB"])
def test_zip_layout_is_a_source_again(tmp_path, shard_size):
    source = episodes(tmp_path / "a.zarr")
    _, zipped = pack(source, tmp_path / "zipped", max_files=40, shard_size=shard_size)

    _, again = pack(zipped, tmp_path / "again")

    assert read_files(again) == read_files(pack(source, tmp_path / "direct")[1])


def test_replacing_changes_the_layout_and_leaves_nothing_stale(tmp_path):
    source, out = episodes(tmp_path / "a.zarr"), tmp_path / "out"

    for step, options in enumerate([{}, {"max_files": 40, "shard_size": 4000}, {"max_files": 9}]):
        pack(source, out, overwrite=True, **options)
        pack(source, tmp_path / str(step), **options)

        assert read_files(out).keys() == read_files(tmp_path / str(step)).keys()
        assert hubzarr.verify(out, source).compared_arrays == 61


def test_crowded_folder_of_side_files_is_zipped(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FOLDER_ENTRIES", 20)
    files = GROUP | v2_files(LARGE, folder="v/") | {f"logs/{k}": b"log" for k in range(30)}

    store, path = pack(write_files(tmp_path / "a.zarr", files), tmp_path / "out")

    assert store.layout_reason == "logs would hold over 20 entries"
    with zipfile.ZipFile(path) as archive:
        assert archive.read("logs/29") == b"log"


def test_plate_takes_the_zip_layout_and_opens_in_a_few_requests(hub, tmp_path):
    source = write_files(tmp_path / "plate.zarr", plate("ABC", "1234", "01"))

    plan = hubzarr.upload(source, REPO, max_files=50)

    assert "zip layout, because it would take" in str(plan)
    hub.requests.clear()
    dataset = hubzarr.load(REPO, streaming=True)
    assert (len(dataset), dataset[23]["well"]) == (24, "C/4")
    assert_same(dataset[23]["image"][...], np.eye(4, dtype="u1"))
    assert len(hub.requests) <= 5
    assert len(list(v05.HCS.from_zarr(hubzarr.open_zarr(REPO)).well_groups)) == 12
    commits = hub.commits(REPO)
    hubzarr.upload(source, REPO, max_files=50)
    hubzarr.index(REPO)
    assert hub.commits(REPO) == commits
