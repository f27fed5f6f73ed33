"""``cache=``: nothing is downloaded twice, and nothing that happens to the folder does harm."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import filelock
import numpy as np
import pytest

import hubzarr
from hubzarr import HubzarrError, HubzarrWarning
from hubzarr._common.threads import gather
from hubzarr.storage import disk_cache
from support.network import flip_bits, flipped
from support.stores import REPO, counted_warnings, requests_of, run, write_store

FRAMES = np.random.default_rng(0).integers(0, 255, (400, 2000), "u1")


@pytest.fixture
def folder(hub, tmp_path):
    source = write_store(tmp_path / "a.zarr", {"frame": FRAMES}, compressors=None)
    hubzarr.upload(source, REPO, shard_size="200kB", preview=False)
    hub.requests.clear()
    return tmp_path / "cache"


def stream(cache, **options):
    return hubzarr.load(REPO, streaming=True, cache=cache, **options)


def assert_epoch(dataset):
    assert sorted(row["frame"].tobytes() for row in dataset) == sorted(map(bytes, FRAMES))


def downloaded(hub):
    """Since the last call."""
    size = sum(request.bytes_out for request in requests_of(hub, "cdn"))
    hub.requests.clear()
    return size


def held(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def epoch_in_a_process(folder, before=""):
    script = f"""
import hubzarr
{before}
ds = hubzarr.load({REPO!r}, streaming=True, cache={str(folder)!r}, max_memory="400kB")
assert sum(int(row["frame"].sum()) for row in ds.shuffle()) == {FRAMES.sum()}
"""
    return subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)


def test_a_second_epoch_downloads_nothing_in_any_order_or_reader(hub, folder):
    assert_epoch(stream(folder, max_memory="400kB").shuffle(seed=0))
    assert downloaded(hub) < 1.1 * FRAMES.nbytes

    assert_epoch(stream(folder))
    assert_epoch(stream(folder, max_memory="600kB").shuffle(seed=1))
    np.testing.assert_array_equal(stream(folder)[[7, 300]]["frame"], FRAMES[[7, 300]])
    np.testing.assert_array_equal(hubzarr.open_zarr(REPO, cache=folder)["frame"][:], FRAMES)
    np.testing.assert_array_equal(hubzarr.open_xarray(REPO, cache=folder).frame, FRAMES)
    assert downloaded(hub) == 0


def test_only_what_is_read_is_kept_and_only_the_rest_is_fetched(hub, folder):
    assert len(list(stream(folder).skip(30).take(40))) == 40
    assert held(folder) < 1.05 * FRAMES[:40].nbytes
    first = downloaded(hub)

    assert_epoch(stream(folder))
    assert first + downloaded(hub) < 1.01 * FRAMES.nbytes


def test_it_is_keyed_by_content(hub, folder, tmp_path):
    assert_epoch(stream(folder))
    hubzarr.upload(tmp_path / "a.zarr", "org/copy", shard_size="200kB", preview=False)
    other = write_store(tmp_path / "a.zarr", {"frame": FRAMES[::-1]}, compressors=None)
    hubzarr.upload(other, REPO, shard_size="200kB", preview=False, overwrite=True)
    hub.requests.clear()

    assert_epoch(hubzarr.load("org/copy", streaming=True, cache=folder))
    assert downloaded(hub) == 0
    np.testing.assert_array_equal(stream(folder)["frame"], FRAMES[::-1])


def test_a_dataset_that_does_not_fit_keeps_a_part_and_later_makes_room(hub, folder, tmp_path):
    dataset = stream(folder, cache_size="500kB", max_memory="400kB")
    assert_epoch(dataset)
    downloaded(hub)
    assert_epoch(dataset)
    assert 300_000 < held(folder) <= 500_000
    assert downloaded(hub) < FRAMES.nbytes - 300_000

    hubzarr.upload(write_store(tmp_path / "b.zarr", {"frame": FRAMES[150:0:-1]}), "org/next")
    for _ in range(2):
        downloaded(hub)
        hubzarr.load("org/next", streaming=True, cache=folder, cache_size="500kB")["frame"]
    assert downloaded(hub) == 0
    assert held(folder) <= 500_000


@pytest.mark.parametrize("suffix", ["data", "map", "size"])
@pytest.mark.parametrize("damage", [flipped, lambda data: data[: len(data) // 2], lambda _: b""])
def test_a_damaged_entry_is_fetched_again_and_mended(hub, folder, suffix, damage):
    assert_epoch(stream(folder))
    for file in folder.glob(f"*.{suffix}"):
        file.write_bytes(damage(file.read_bytes()))

    for _ in range(3):
        downloaded(hub)
        assert_epoch(stream(folder))
    assert downloaded(hub) == 0


def test_a_log_that_lost_its_end_gives_no_chunk_for_another(hub, folder):
    """All chunks of one size that end in their own CRC have the same CRC."""
    dataset = stream(folder)
    dataset[0]
    (log,) = folder.glob("*.data")
    size = log.stat().st_size
    dataset[30]
    os.truncate(log, size)  # as a power cut may
    dataset[50]

    np.testing.assert_array_equal(stream(folder)[30]["frame"], FRAMES[30])


def test_a_stopped_process_with_the_lock_costs_one_wait(tmp_path, monkeypatch):
    cache, waits = disk_cache.DiskCache(tmp_path, 10**6), []
    together = threading.Barrier(8, timeout=30)

    def time_out(_, seconds, **__):
        waits.append(seconds)
        time.sleep(seconds / 25)
        raise filelock.Timeout("hubzarr.lock")

    def write(start):
        together.wait()
        cache.file("a" * 64).write(start, b"!")

    monkeypatch.setattr(filelock.FileLock, "acquire", time_out)
    with pytest.warns(HubzarrWarning, match="it is locked"):
        gather(write, range(8))
    assert np.count_nonzero(waits) == 1


def test_a_full_folder_that_is_slow_to_list_is_seldom_listed(tmp_path, monkeypatch):
    cache = disk_cache.DiskCache(tmp_path, 1000)
    listing = Mock(side_effect=lambda: time.sleep(0.1) or [])
    monkeypatch.setattr(cache, "usage", listing)
    monkeypatch.setattr(disk_cache, "_REST_SECONDS", 0)

    gather(lambda start: cache.file("a" * 64).write(start, b"!"), range(16), 8)

    assert listing.call_count == 1


def test_a_process_out_of_open_files_discards_nothing(tmp_path, monkeypatch):
    kept = disk_cache.DiskCache(tmp_path, 10**6).file("a" * 64)
    kept.write(0, b"abc")
    into = memoryview(bytearray(3))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", Mock(side_effect=OSError(errno.EMFILE, "Too many open files")))
        assert not kept.read(0, into)
    assert kept.read(0, into)


def test_bytes_that_arrived_damaged_do_not_stay(hub, folder, monkeypatch):
    hit = flip_bits(monkeypatch, "frame/c/1")

    np.testing.assert_array_equal(stream(folder)["frame"], FRAMES)
    np.testing.assert_array_equal(stream(folder)["frame"], FRAMES)
    assert len(hit) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_processes_share_it_though_one_is_killed_while_writing(hub, folder):
    die = """
import os
from hubzarr.storage.disk_cache import CachedFile
CachedFile._record = lambda *_: os.kill(os.getpid(), 9)
"""
    with epoch_in_a_process(folder, die) as killed:
        assert killed.wait() == -signal.SIGKILL
    for process in [epoch_in_a_process(folder) for _ in range(2)]:
        assert (process.communicate()[1], process.returncode) == ("", 0)
    downloaded(hub)

    assert_epoch(stream(folder))
    assert downloaded(hub) == 0
    assert held(folder) < 1.05 * FRAMES.nbytes


def test_a_full_disk_gives_one_warning_and_all_rows(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(disk_cache.CachedFile, "_append", full)
    with counted_warnings("No space left") as caught:
        assert_epoch(stream(folder))
    assert len(caught) == 1


def test_streaming_uses_the_files_in_the_hub_cache(hub, folder):
    from huggingface_hub import constants, snapshot_download

    snapshot_download(REPO, repo_type="dataset", cache_dir=constants.HF_HUB_CACHE)
    downloaded(hub)

    assert_epoch(stream(False).shuffle(seed=0))
    assert downloaded(hub) == 0


def test_the_command_shows_and_clears_it(hub, folder):
    assert_epoch(stream(True))
    assert_epoch(stream(folder))
    (folder / "notes.txt").write_text("mine")

    assert "kB of 5 files" in run("cache").stdout
    assert "Cleared" in run("cache", folder, "--clear").stdout
    assert "0 files" in run("cache", folder).stdout
    assert "5 files" in run("cache").stdout
    assert (folder / "notes.txt").read_text() == "mine"
    assert run("cache", folder / "notes.txt").exit_code == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache": 5}, "cache must be True, False or a folder"),
        ({"cache": __file__}, "Cannot keep a cache in"),
        ({"cache": True, "cache_size": "lots"}, "cache_size must be a positive size"),
    ],
)
def test_bad_arguments_are_named(hub, options, message):
    with pytest.raises(HubzarrError, match=message):
        hubzarr.load(REPO, streaming=True, **options)
