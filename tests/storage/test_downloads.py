"""With streaming=False, the cache holds the right bytes or none."""

import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir, snapshot_download

import hubzarr
from hubzarr import HubzarrError
from hubzarr.indexing import writing
from hubzarr.storage import transport
from hubzarr.storage.hashes import File
from hubzarr.storage.hub import cached_tree
from hubzarr.testing import Fault
from support.network import flip_bits, flipped
from support.stores import REPO, requests_of, sample_arrays, write_store

SHARD, INDEX, PAGES = "a.zarr/image/c/0/0/0", "hubzarr.json", ".hubzarr/pages/"


def publish(hub, tmp_path, images, **options):
    source = write_store(tmp_path / "a.zarr", {"image": images}, compressors=None)
    hubzarr.upload(source, REPO, preview=False, **options)
    hub.requests.clear()
    return images


@pytest.fixture
def images(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "ROOT_BYTES", 1000)
    images = publish(hub, tmp_path, sample_arrays(400)["image"], shard_size="12kB")
    assert any(path.startswith(PAGES) for path in hub.files(REPO))
    return images


@pytest.fixture
def large(hub, tmp_path):
    """One shard of 14 MB."""
    return publish(hub, tmp_path, np.random.default_rng(0).integers(0, 256, (140, 100, 1000), "u1"))


def assert_loads(images, **options):
    np.testing.assert_array_equal(hubzarr.load(REPO, **options)["image"], images)


def cached(prefix=""):
    """The files in the cache, by their paths in the repo."""
    return {
        path: file
        for commit in Path(constants.HF_HUB_CACHE).glob("datasets--*/snapshots/*")
        for file in sorted(commit.rglob("*"))
        if file.is_file() and (path := file.relative_to(commit).as_posix()).startswith(prefix)
    }


def assert_cache_is_sound(hub):
    held, contents = hub.files(REPO), set(hub.files(REPO).values())
    assert all(file.read_bytes() == held[path] for path, file in cached().items())
    blobs = Path(constants.HF_HUB_CACHE).glob("datasets--*/blobs/*")
    assert all(blob.read_bytes() in contents for blob in blobs)


def damage(file):
    file.write_bytes(flipped(file.read_bytes()))


def downloads(hub):
    return [each for each in requests_of(hub, "cdn", "resolve-cache") if each.method == "GET"]


@pytest.mark.parametrize("path", [SHARD, INDEX, PAGES])
def test_a_bad_download_is_fetched_again(hub, images, monkeypatch, path):
    hit = flip_bits(monkeypatch, path, times=2)

    assert_loads(images)
    assert len(hit) == 2
    assert_cache_is_sound(hub)


@pytest.mark.parametrize("path", [INDEX, PAGES])
def test_a_stream_checks_its_index_too(images, monkeypatch, path):
    hit = flip_bits(monkeypatch, path, times=2)

    assert_loads(images, streaming=True)
    assert len(hit) == 2


@pytest.mark.parametrize("path", [SHARD, INDEX, PAGES])
def test_downloads_that_stay_bad_are_an_error_and_leave_nothing(hub, images, monkeypatch, path):
    with monkeypatch.context() as patch:
        flip_bits(patch, path, times=1000)
        with pytest.raises(HubzarrError, match=f"{path}.* arrived damaged"):
            hubzarr.load(REPO)

    assert not cached(path)
    assert_loads(images)


def test_a_large_download_comes_in_parts_and_is_hashed(hub, large, monkeypatch):
    monkeypatch.setattr(cached_tree, "LEAST_PART_BYTES", 5_000_000)
    flip_bits(monkeypatch, SHARD)

    assert_loads(large)
    assert len(requests_of(hub, "cdn")) == 2 * 3
    assert_cache_is_sound(hub)


def test_a_server_that_ignores_ranges_still_serves_downloads(hub, large, monkeypatch):
    monkeypatch.setattr(cached_tree, "LEAST_PART_BYTES", 5_000_000)
    hub.faults.append(Fault("ignore-range", times=None))

    assert_loads(large)


def test_a_download_goes_on_for_as_long_as_it_gets_further(hub, large, monkeypatch):
    monkeypatch.setattr(transport.exchange, "ATTEMPTS", 2)
    hub.faults.append(Fault("short", "cdn", times=3))

    assert_loads(large)
    assert sum(request.bytes_out for request in requests_of(hub, "cdn")) < 1.3 * large.nbytes


def test_a_file_is_hashed_once(hub, large, monkeypatch):
    hashed, on_disk = [], File.on_disk
    monkeypatch.setattr(File, "on_disk", lambda *given: hashed.append(given[0]) or on_disk(*given))

    assert_loads(large)
    assert_loads(large)
    hub.put(REPO, {"notes.txt": b"a new commit with the same shard"})
    assert_loads(large)
    assert hashed == [SHARD]
    assert len(downloads(hub)) == 3  # the index of each commit, and the shard


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("path", [SHARD, INDEX, PAGES])
@pytest.mark.parametrize("harm", [damage, lambda file: os.truncate(file, 9)], ids=["flip", "cut"])
def test_a_damaged_copy_is_fetched_again(hub, images, monkeypatch, links, path, harm):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", not links)
    hubzarr.load(REPO)
    file = next(iter(cached(path).values()))
    assert file.is_symlink() == links
    harm(file)
    hub.requests.clear()

    assert_loads(images)
    assert len(downloads(hub)) == 1
    assert_cache_is_sound(hub)


@pytest.mark.parametrize("harm", [damage, lambda file: file.resolve().unlink()], ids=["flip", "rm"])
def test_so_is_one_that_is_damaged_while_in_use(large, harm):
    dataset = hubzarr.load(REPO)
    harm(cached()[SHARD])

    np.testing.assert_array_equal(dataset["image"], large)


def test_an_emptied_record_of_the_branch_is_mended(hub, images):
    hubzarr.load(REPO)
    (ref := next(Path(constants.HF_HUB_CACHE).glob("*/refs/main"))).write_text("")

    assert_loads(images)
    assert ref.read_text() == hub.commits(REPO)[-1]


def test_offline_a_damaged_copy_is_an_error(images, monkeypatch):
    hubzarr.load(REPO)
    damage(cached()[SHARD])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    with pytest.raises(HubzarrError, match=f"{SHARD} is not in the cache, or was damaged"):
        hubzarr.load(REPO)
    assert not cached(SHARD)


def test_what_the_hubs_client_downloaded_is_checked_and_used(hub, images, monkeypatch):
    snapshot_download(REPO, repo_type="dataset")
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert_loads(images)
    damage(cached()[SHARD])
    hub.requests.clear()

    assert_loads(images)
    assert [request.path.endswith(SHARD) for request in downloads(hub)] == [True]


def test_the_hubs_client_uses_what_we_downloaded(hub, images):
    hubzarr.load(REPO)
    found = hf_hub_download(REPO, SHARD, repo_type="dataset", local_files_only=True)
    report = scan_cache_dir(constants.HF_HUB_CACHE)

    assert Path(found).read_bytes() == hub.files(REPO)[SHARD]
    assert (report.warnings, [set(repo.refs) for repo in report.repos]) == ([], [{"main"}])


def test_loads_at_once_share_each_download(hub, images):
    hub.latency = 0.02
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_loads, [images] * 4))

    assert len(requests_of(hub, "cdn")) == len(cached("a.zarr/image/c/")) > 1


def test_a_name_with_a_colon_is_downloaded(hub, tmp_path):
    hubzarr.upload(write_store(tmp_path / "a.zarr", {"T:mean": np.arange(30)}), REPO)

    assert hubzarr.load(REPO)["T:mean"].tolist() == list(range(30))


def test_a_troubled_download_logs_no_secret(hub, images, monkeypatch, caplog):
    monkeypatch.setattr(transport.engine, "STALL_SECONDS", 1)
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    caplog.set_level(logging.DEBUG)
    hub.faults += [Fault("stall", "cdn", wait=600), *(Fault(a, "cdn") for a in (429, "short", 403))]

    assert_loads(images)
    assert f"{REPO}/a.zarr/" in caplog.text  # whichever file met the faults
    assert "Signature" not in caplog.text
    assert hub.token not in caplog.text


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("room", [3_000_000, 0])
def test_a_full_disk_is_named_as_the_cause(hub, large, room):
    script = f"""
import resource, hubzarr
resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
try:
    hubzarr.load({REPO!r})
except hubzarr.HubzarrError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert f"The disk that holds {constants.HF_HUB_CACHE} is full" in result.stdout, result.stderr
    assert len(requests_of(hub, "cdn")) == bool(room)
    assert_cache_is_sound(hub)
