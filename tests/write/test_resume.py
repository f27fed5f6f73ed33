"""An upload goes on after whatever stops it, and its scratch stays small."""

import errno
import signal
import subprocess
import sys
import threading

import pytest
import zarr

import hubzarr
from hubzarr import HubzarrError, limits
from hubzarr._common import progress
from hubzarr.storage.hub import client
from hubzarr.storage.hub import repo as publishing_hub
from hubzarr.testing import Fault, LocalHub
from hubzarr.write import jobs, sending
from hubzarr.write.tasks import ShardTask
from support.publishing import SMALL, before_commit, loaded, same, shards, snapshot, source
from support.stores import REPO, requests_of

ONE_SHARD_AT_A_TIME = """
import signal
from hubzarr.cli import main
from hubzarr.storage.hub import repo
from hubzarr.write import jobs
signal.signal(signal.SIGINT, signal.default_int_handler)
jobs._JOB_FILES = repo.HubRepo.workers = 1
main()
"""


@pytest.fixture
def small_jobs(monkeypatch):
    monkeypatch.setattr(jobs, "_JOB_FILES", 1)


def stored_uploads(hub):
    return [request for request in requests_of(hub, "upload") if request.status == 200]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_after_a_signal_the_same_command_sends_only_what_is_missing(hub, tmp_path, name):
    (store, arrays), scratch = source(tmp_path), tmp_path / "scratch"
    command = ["upload", store, REPO, "--shard-size", "1500", "--scratch-dir", scratch]

    def stop(_):
        process.send_signal(getattr(signal, name))
        process.wait(60)

    hub.faults += [Fault(stop, "upload", skip=3), Fault("reset", "upload", skip=3)]
    process = subprocess.Popen(
        [sys.executable, "-c", ONE_SHARD_AT_A_TIME, *command], stderr=subprocess.PIPE, text=True
    )
    _, errors = process.communicate(timeout=60)
    if name == "SIGINT":
        assert (process.returncode, "Traceback" in errors) == (130, False)
        hub.drop_uncommitted()  # what was sent is on the staging branch
    assert bool(list(scratch.iterdir())) == (name == "SIGKILL")
    assert list(hub.files(REPO)) == [".gitattributes"]

    hubzarr.upload(store, REPO, scratch_dir=scratch, **SMALL)
    assert len(stored_uploads(hub)) == len(shards(hub.files(REPO)))
    assert same(loaded(), arrays)
    assert (hub.branches(REPO), list(scratch.iterdir())) == (["main"], [])


@pytest.mark.parametrize("xet", [False, True])
def test_another_machine_resumes_from_the_checkpoints(tmp_path, monkeypatch, small_jobs, xet):
    monkeypatch.setattr(sending, "CHECKPOINT_SECONDS", 0)
    store, arrays = source(tmp_path)
    with LocalHub(xet=xet) as hub:
        hub.faults.append(Fault(503, "commit", "main", skip=1, times=None))
        with pytest.raises(HubzarrError, match="run the same command again"):
            hubzarr.upload(store, REPO, **SMALL)
        hub.faults.clear()
        hub.drop_uncommitted()
        plan = hubzarr.upload(store.rename(tmp_path / "a.zarr"), REPO, **SMALL)
        assert plan.sent_files == 1  # the last, which went straight for main
        assert same(loaded(), arrays)
        assert hub.branches(REPO) == ["main"]


@pytest.mark.parametrize("fault", ["lost-reply", "reset", 500, 429])
def test_each_commit_lands_once_through_faults(hub, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(limits, "COMMIT_OPERATIONS", 4)
    store, arrays = source(tmp_path)
    calm = hubzarr.upload(store, "org/calm", **SMALL)
    hub.faults += [Fault(fault, "commit", skip=skip) for skip in range(calm.commits)]
    hubzarr.upload(store, REPO, **SMALL)
    assert len(hub.commits(REPO)) == len(hub.commits("org/calm"))
    assert same(loaded(), arrays)


def test_an_append_whose_reply_is_lost_adds_its_rows_once(hub, tmp_path):
    hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    hub.faults.append(Fault("lost-reply", "commit"))
    hubzarr.upload(source(tmp_path, 7, first=100)[0], REPO, append=True, **SMALL)
    assert loaded()["label"].tolist() == list(range(107))


@pytest.mark.parametrize("kind", ["commit", "preupload"])
def test_a_request_that_hangs_is_given_up(hub, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(client, "DEADLINE_SECONDS", 1.5)
    store, arrays = source(tmp_path)
    released = threading.Event()
    hub.faults += [Fault(lambda _: released.wait(), kind, skip=1), Fault(400, kind, skip=1)]
    hubzarr.upload(store, REPO, **SMALL)
    released.set()
    assert same(loaded(), arrays)


def test_a_rate_limit_is_waited_out_with_a_countdown(hub, tmp_path, monkeypatch, capsys, caplog):
    slept = []
    monkeypatch.setattr(progress, "time", type("Clock", (), {"sleep": slept.append}))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    hub.faults.append(Fault(429, "commit", skip=1, wait=90))
    hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    assert sum(slept) == pytest.approx(90, abs=1)
    assert "rate limit is reached; waiting 90 s" in caplog.text
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("again in 1:30", "again in 0:01", "Sending", "B/s"))


def test_commits_stay_inside_the_hourly_budget(hub, tmp_path, monkeypatch):
    waits = []
    monkeypatch.setattr(limits, "COMMIT_OPERATIONS", 4)
    monkeypatch.setattr(publishing_hub, "COMMITS_PER_HOUR", 3)
    monkeypatch.setattr(publishing_hub, "wait", lambda seconds, _: waits.append(seconds))
    plan = hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    assert len(waits) == plan.commits - 3
    assert 3000 < waits[0] <= 3600


@pytest.mark.parametrize("xet", [False, True])
def test_blobs_that_the_hub_has_dropped_are_sent_again(tmp_path, xet):
    store, arrays = source(tmp_path)
    with LocalHub(xet=xet) as hub:
        before_commit(hub, hub.drop_uncommitted, skip=1)
        hubzarr.upload(store, REPO, **SMALL)
        assert 400 in [request.status for request in requests_of(hub, "commit")]
        assert same(loaded(), arrays)


def test_a_source_that_changes_meanwhile_is_not_published(hub, tmp_path):
    hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    before, (store, arrays) = snapshot(hub), source(tmp_path, seed=1)

    def change(_):
        zarr.open_array(store / "image")[0] = arrays["image"][0] = arrays["image"][1]

    hub.faults.append(Fault(change, "upload"))
    with pytest.raises(HubzarrError, match="changed"):
        hubzarr.upload(store, REPO, overwrite=True, **SMALL)
    assert snapshot(hub) == before
    hubzarr.upload(store, REPO, overwrite=True, **SMALL)
    assert same(loaded(), arrays)


def test_scratch_holds_a_few_shards_and_is_cleaned(hub, tmp_path, monkeypatch, small_jobs):
    scratch, write, held = tmp_path / "scratch", ShardTask.write, []

    def watched(*arguments):
        held.append(len(list(scratch.iterdir())))
        return write(*arguments)

    monkeypatch.setattr(ShardTask, "write", watched)
    hubzarr.upload(source(tmp_path, 400)[0], REPO, scratch_dir=scratch, **SMALL)
    assert max(held) <= 3 < 20 <= len(held)
    assert list(scratch.iterdir()) == []


def test_a_full_disk_is_explained_and_loses_no_work(hub, tmp_path, monkeypatch, small_jobs):
    (store, arrays), scratch, fill = source(tmp_path), tmp_path / "scratch", ShardTask.fill

    def filling(task, *arguments):
        if "label" in task.path:
            raise OSError(errno.ENOSPC, "No space left on device")
        return fill(task, *arguments)

    monkeypatch.setattr(publishing_hub.HubRepo, "workers", 1)
    with monkeypatch.context() as patch:
        patch.setattr(ShardTask, "fill", filling)
        with pytest.raises(HubzarrError, match=r"scratch is full.*--scratch-dir"):
            hubzarr.upload(store, REPO, scratch_dir=scratch, **SMALL)
    assert list(scratch.iterdir()) == []
    assert hubzarr.upload(store, REPO, **SMALL).sent_files == 1
    assert same(loaded(), arrays)


def test_a_source_that_changes_meanwhile_is_not_packed(tmp_path, monkeypatch):
    (store, _), write = source(tmp_path), ShardTask.write

    def touching(*arguments):
        (store / ".zattrs").write_text('{"note": "new"}')
        return write(*arguments)

    monkeypatch.setattr(ShardTask, "write", touching)
    with pytest.raises(HubzarrError, match="changed"):
        hubzarr.pack(store, tmp_path / "out")
    assert not (tmp_path / "out/a.zarr").exists()
