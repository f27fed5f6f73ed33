"""Readers see a whole version at every commit, and racing writers lose nothing silently."""

import errno
import itertools
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr
from huggingface_hub import HfApi

import hubzarr
from hubzarr import HubzarrError, limits
from hubzarr.indexing import writing
from hubzarr.testing import LocalHub
from support.publishing import (
    SMALL,
    Stopped,
    before_commit,
    finishes_within,
    folder_files,
    joined,
    loaded,
    same,
    shards,
    snapshot,
    source,
    stock_views,
)
from support.stores import REPO, sample_arrays, write_store


@pytest.fixture
def small_commits(monkeypatch):
    monkeypatch.setattr(limits, "COMMIT_OPERATIONS", 4)


def assert_stock_readers_see_no_mix(files, *versions):
    views, arrays = stock_views(files)
    assert all(any(same(view, version) for version in versions) for view in views)
    assert any(same(arrays, {name: version[name] for name in arrays}) for version in versions)


@pytest.mark.parametrize(
    ("change", "paged"), [("grow", True), ("shrink", False), ("append", False), ("append", True)]
)
def test_stopping_after_each_commit_shows_old_or_new_and_resumes(
    hub, tmp_path, monkeypatch, small_commits, change, paged
):
    if paged:
        monkeypatch.setattr(writing, "ROOT_BYTES", 1000)
    first, old = source(tmp_path, 93)
    second, new = source(tmp_path, 50 if change == "shrink" else 130, seed=1)
    options = SMALL | {"append" if change == "append" else "overwrite": True}
    new = joined(old, new) if change == "append" else new
    for repo in (REPO, "org/calm"):
        hubzarr.upload(first, repo, **SMALL)
    hubzarr.upload(second, "org/calm", **options)

    stops = 0
    while not finishes_within(1, lambda: hubzarr.upload(second, REPO, **options)):
        assert (stops := stops + 1) < 20
        assert same(rows := loaded(), old) or same(rows, new)
        assert_stock_readers_see_no_mix(hub.files(REPO), old, new)
    assert stops > 1
    assert same(loaded(), new)
    assert snapshot(hub) | {"README.md": b""} == snapshot(hub, "org/calm") | {"README.md": b""}
    assert hub.branches(REPO) == ["main"]


def test_a_replacement_past_a_thousand_operations_is_atomic(hub, tmp_path):
    def store(seed):
        arrays = {"image": sample_arrays(1010, seed)["image"], "label": np.arange(1010) + seed}
        group = zarr.open_group(tmp_path / f"{seed}/a.zarr", mode="w")
        group.create_array("image", data=arrays["image"], chunks=(1, 8, 8))
        group.create_array("label", data=arrays["label"])
        return tmp_path / f"{seed}/a.zarr", arrays

    (first, old), (second, new) = store(0), store(1)
    hubzarr.upload(first, REPO, shard_size=1, preview=False)
    start = len(hub.commits(REPO))
    hubzarr.upload(second, REPO, shard_size=1, preview=False, overwrite=True)
    *middle, _ = hub.commits(REPO)[start:]
    assert [stock_views(hub.files(REPO, commit)) for commit in middle] == [([], {})] * 4
    for revision, expected in [*((commit, old) for commit in middle), ("main", new)]:
        rows = hubzarr.load(REPO, streaming=True, revision=revision)[::101]
        assert same(rows, {name: values[::101] for name, values in expected.items()})
    hubzarr.verify(REPO)


def test_more_metadata_than_a_commit_holds_comes_back_bottom_up(hub, tmp_path, small_commits):
    def arrays(value):
        return {f"g{k // 3}/x{k}": np.full(10, value) for k in range(9)}

    hubzarr.upload(write_store(tmp_path / "1/a.zarr", arrays(1)), REPO, **SMALL)
    whole, second = snapshot(hub), write_store(tmp_path / "2/a.zarr", arrays(2))
    for _ in range(15):
        done = finishes_within(1, lambda: hubzarr.upload(second, REPO, overwrite=True, **SMALL))
        files = snapshot(hub)
        for folder in [path.removesuffix("zarr.json") for path in files if "/zarr.json" in path]:
            assert all(path in files for path in whole if path.startswith(folder))
            assert len({files[path] == whole[path] for path in shards(whole)}) == 1
        if done:
            break
    assert same(loaded(), arrays(2))


def test_old_and_new_zips_never_lie_side_by_side(hub, tmp_path, small_commits):
    def arrays(seed):
        return {f"g{k}/x": np.random.default_rng(seed).random(10) for k in range(24)}

    options = {"shard_size": 500, "max_files": 20, "preview": False, "overwrite": True}
    hubzarr.upload(write_store(tmp_path / "1/a.zarr", arrays(1)), REPO, **options)
    old, second = snapshot(hub), write_store(tmp_path / "2/a.zarr", arrays(2))
    assert sum(path.endswith(".zip") for path in old) > 4
    while not finishes_within(1, lambda: hubzarr.upload(second, REPO, **options)):
        zips = {path: data for path, data in snapshot(hub).items() if path.endswith(".zip")}
        assert len({old.get(path) == data for path, data in zips.items()}) <= 1
    hubzarr.verify(REPO, second)
    hubzarr.upload(second, REPO, overwrite=True, preview=False)
    assert not [path for path in hub.files(REPO) if path.endswith(".zip")]


def test_a_first_upload_is_invisible_until_it_is_whole(hub, tmp_path, small_commits):
    store, arrays = source(tmp_path)
    while not finishes_within(1, lambda: hubzarr.upload(store, REPO, **SMALL)):
        with pytest.raises(HubzarrError, match="holds no"):
            loaded()
        assert_stock_readers_see_no_mix(hub.files(REPO), arrays)
    assert same(loaded(), arrays)


def test_removal_is_atomic_and_spares_other_files(hub, tmp_path, small_commits):
    (a, first), (b, second) = source(tmp_path), source(tmp_path, 20, seed=1, name="b")
    hubzarr.upload([a, b], REPO, **SMALL)
    theirs = {"a.zarr/NOTES.md": b"mine", "a.zarr/image/c/0/why.md": b"too", "a.py": b"1"}
    hub.put(REPO, theirs)
    while not finishes_within(1, lambda: hubzarr.remove(REPO, "a")):
        assert same(loaded(), joined(first, second))
        assert_stock_readers_see_no_mix(hub.files(REPO), first)
    assert same(loaded(), second)
    assert {path: data for path, data in snapshot(hub).items() if path[0] == "a"} == theirs
    with pytest.raises(HubzarrError, match="has no store 'a'"):
        hubzarr.remove(REPO, "a")


def test_the_last_store_and_an_unfinished_one_can_be_removed(hub, tmp_path, small_commits):
    hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    assert not finishes_within(
        1, lambda: hubzarr.upload(source(tmp_path, name="b")[0], REPO, **SMALL)
    )
    hubzarr.remove(REPO, "b")
    hubzarr.remove(REPO, "a")
    assert set(hub.files(REPO)) == {".gitattributes", "README.md", "hubzarr.json"}


def test_a_replacement_spares_other_files_and_an_open_reader(hub, tmp_path, small_commits):
    (first, old), (second, new) = source(tmp_path), source(tmp_path, 30, seed=1)
    hubzarr.upload(first, REPO, **SMALL)
    theirs = {"a.zarr/NOTES.md": b"mine", "viewer/mine.md": b"too", "code/c/0": b"1"}
    hub.put(REPO, theirs)
    reader = hubzarr.load(REPO, streaming=True)
    hubzarr.upload(second, REPO, overwrite=True, **SMALL)
    assert same(reader[:], old)
    assert same(loaded(), new)
    assert theirs.items() <= snapshot(hub).items()


@pytest.mark.parametrize("midway", [False, True])
def test_an_upload_survives_squashing(hub, tmp_path, small_commits, midway):
    hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    store, arrays = source(tmp_path, seed=1)

    def squash():
        HfApi().super_squash_history(REPO, repo_type="dataset")
        hub.drop_uncommitted()

    if midway:
        before_commit(hub, squash, skip=1)
    hubzarr.upload(store, REPO, overwrite=True, **SMALL)
    squash()
    assert same(loaded(), arrays)
    hubzarr.verify(REPO, store)


@pytest.mark.parametrize("moment", range(4))
def test_racing_uploads_of_two_names_both_land(hub, tmp_path, small_commits, moment):
    (a, first), (b, second) = source(tmp_path), source(tmp_path, seed=1, name="b")
    before_commit(hub, lambda: hubzarr.upload(b, REPO, **SMALL), moment)
    hubzarr.upload(a, REPO, **SMALL)
    assert same(loaded(data_files="a"), first)
    assert same(loaded(data_files="b"), second)
    hubzarr.index(REPO, check=True)


@pytest.mark.parametrize("moment", range(3))
@pytest.mark.parametrize("how", ["overwrite", "append"])
def test_of_racing_uploads_to_one_name_the_later_fails(hub, tmp_path, small_commits, how, moment):
    (base, old), (ours, _), (theirs, new) = (source(tmp_path, seed=seed) for seed in range(3))
    hubzarr.upload(base, REPO, **SMALL)
    options = SMALL | {how: True}
    before_commit(hub, lambda: hubzarr.upload(theirs, REPO, **options), moment)
    with pytest.raises(HubzarrError, match="Another upload changed"):
        hubzarr.upload(ours, REPO, **options)
    expected = joined(old, new) if how == "append" else new
    assert same(loaded(), expected)
    assert same(stock_views(hub.files(REPO))[1], expected)


def test_twin_uploads_both_succeed(hub, tmp_path, small_commits):
    store, arrays = source(tmp_path)
    before_commit(hub, lambda: hubzarr.upload(store, REPO, **SMALL), 2)
    hubzarr.upload(store, REPO, **SMALL)
    assert same(loaded(), arrays)


def test_an_upload_that_finishes_first_is_not_removed_as_unfinished(hub, tmp_path, small_commits):
    store, arrays = source(tmp_path)
    assert not finishes_within(2, lambda: hubzarr.upload(store, REPO, **SMALL))
    before_commit(hub, lambda: hubzarr.upload(store, REPO, **SMALL))
    with pytest.raises(HubzarrError, match="Another upload changed"):
        hubzarr.remove(REPO, "a")
    assert same(loaded(), arrays)


def test_staged_shards_stay_unseen_where_the_hub_keeps_them_in_git(tmp_path, monkeypatch):
    monkeypatch.setattr("hubzarr.write.sending.INLINE_BYTES", 1000)
    store, arrays = source(tmp_path)
    with LocalHub(honour_gitattributes=False) as hub:
        assert hubzarr.upload(store, REPO, **SMALL).commits == 3
        assert (len(hub.commits(REPO)), hub.branches(REPO)) == (3, ["main"])
        assert same(loaded(), arrays)


def test_an_append_to_a_folder_can_be_cut_at_any_rename(tmp_path, monkeypatch):
    (first, old), (second, new) = source(tmp_path, 33), source(tmp_path, 10, seed=1)
    rename = os.replace
    for cut in itertools.count():
        out, allowed = tmp_path / f"out{cut}", iter(range(cut))

        def dying(*paths, allowed=allowed):
            if next(allowed, None) is None:
                raise Stopped
            rename(*paths)

        hubzarr.pack(first, out, **SMALL)
        try:
            with monkeypatch.context() as patch:
                patch.setattr(os, "replace", dying)
                hubzarr.pack(second, out, append=True, **SMALL)
            break
        except Stopped:
            assert_stock_readers_see_no_mix(folder_files(out), old, joined(old, new))
        with warnings.catch_warnings(action="ignore"):  # that it has been appended already
            hubzarr.pack(second, out, append=True, **SMALL)
        assert same(loaded(out), joined(old, new))
        assert not list(out.glob("._*"))
    assert cut > 10


def test_packs_that_race_for_one_folder_all_land(tmp_path):
    stores = {name: source(tmp_path, 30, seed, name=name) for seed, name in enumerate("abc")}
    with ThreadPoolExecutor() as pool:
        packs = [
            pool.submit(hubzarr.pack, s, tmp_path / "out", **SMALL) for s, _ in stores.values()
        ]
    assert all(pack.result().commits for pack in packs)
    for name, (_, arrays) in stores.items():
        assert same(loaded(tmp_path / "out", data_files=name), arrays)


def test_a_full_disk_leaves_a_folder_as_it_was(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    hubzarr.pack(source(tmp_path, 33)[0], out := tmp_path / "out", **SMALL)
    before, (store, _) = folder_files(out), source(tmp_path, seed=1)
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(HubzarrError, match="is full"):
        hubzarr.pack(store, out, append=True, **SMALL)
    assert folder_files(out) == before
