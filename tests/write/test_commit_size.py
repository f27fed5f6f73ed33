"""Commits are as large as the Hub can take, and readers see a whole version at every size."""

import numpy as np
import pytest

import hubzarr
from hubzarr import HubzarrError, limits
from hubzarr.storage import changes
from hubzarr.storage.changes import CommitSize, Delete, Put
from hubzarr.testing import Fault, LocalHub, _uploads
from hubzarr.write import jobs, sending
from support.publishing import SMALL, loaded, same, source, stock_views
from support.stores import REPO, requests_of, write_store

TINY = {"shard_size": 1, "preview": False, "overwrite": True}  # a shard for each row


def rows(folder, count, first=0):
    arrays = {"label": np.arange(first, first + count) + 1}
    return write_store(folder / f"{count}-{first}/a.zarr", arrays, chunk_rows=1), arrays


def statuses(hub, branch="main"):
    return [request.status for request in requests_of(hub, "commit") if branch in request.path]


def test_a_commit_of_a_thousand_files_passes_our_check(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COMMIT_OPERATIONS", 1000)
    store, _ = rows(tmp_path, 1010)
    assert hubzarr.upload(store, REPO, **TINY).commits == 3
    assert {request.status for request in hub.requests if "paths-info" in request.path} == {200}
    assert hubzarr.load(REPO, streaming=True)[1009] == {"label": 1010}


@pytest.mark.parametrize("count", [240, 260, 600])
def test_the_plan_counts_commits_that_the_hub_can_take_in_time(hub, tmp_path, count):
    hub._state.allowances.timely_operations = 250
    store, _ = rows(tmp_path, count)
    foretold = hubzarr.upload(store, REPO, dry_run=True, **TINY).commits
    assert hubzarr.upload(store, REPO, **TINY).commits == foretold
    assert statuses(hub) == [200] * foretold


@pytest.mark.parametrize("lands", [False, True])
def test_commits_shrink_after_a_timeout_and_stay_atomic(hub, tmp_path, lands):
    (first, old), (second, new) = rows(tmp_path, 100), rows(tmp_path, 90, first=500)
    hubzarr.upload(first, REPO, **TINY)
    start = len(hub.commits(REPO))
    hub._state.allowances.timely_operations, hub._state.allowances.lands_late = 30, lands
    plan = hubzarr.upload(second, REPO, **TINY)
    *middle, _ = made = hub.commits(REPO)[start:]
    assert (statuses(hub).count(504), plan.commits) == (1 if lands else 2, len(made))
    for commit in middle:
        assert same(loaded(revision=commit), old)
        views, arrays = stock_views(hub.files(REPO, commit), ["label"])
        assert all(same(view, new) for view in [*views, arrays] if view)
    assert same(loaded(), new)
    hubzarr.verify(REPO, second)


def test_a_removal_shrinks_after_a_refusal_for_size(hub, tmp_path, monkeypatch):
    hubzarr.upload(rows(tmp_path, 60)[0], REPO, **TINY)
    monkeypatch.setattr(_uploads, "_MAX_OPERATIONS", 40)
    hubzarr.remove(REPO, "a")
    assert statuses(hub).count(413) == 1
    assert set(hub.files(REPO)) == {".gitattributes", "README.md", "hubzarr.json"}


@pytest.mark.parametrize("lands", [False, True])
def test_staging_commits_shrink_too(hub, tmp_path, monkeypatch, lands):
    monkeypatch.setattr(sending, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(jobs, "_JOB_FILES", 50)
    hub._state.allowances.timely_operations, hub._state.allowances.lands_late = 30, lands
    store, arrays = rows(tmp_path, 100)
    hubzarr.upload(store, REPO, **TINY)
    assert statuses(hub, "staging") == ([504] if lands else [504, 200, 200])
    assert 504 not in statuses(hub)
    assert same(loaded(), arrays)


def test_an_upload_ends_although_no_commit_is_ever_answered(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COMMIT_OPERATIONS", 4)
    hub.faults.append(Fault("lost-reply", "commit", times=None))
    store, arrays = rows(tmp_path, 100)
    assert hubzarr.upload(store, REPO, **TINY).commits == len(hub.commits(REPO)) - 1 > 20
    assert same(loaded(), arrays)


def test_commits_grow_back_after_an_outage():
    size, deletions = CommitSize(), [Delete(str(number)) for number in range(10_000)]
    while size.shrink(next(size.cut(deletions))):
        pass
    lengths = []
    for commit in size.cut(deletions):
        lengths.append(len(commit))
        size.succeeded()
    assert (lengths[0], max(lengths), sum(lengths)) == (20, 250, 10_000)
    assert len(lengths) < 120  # an hour's allowance


def test_a_commit_of_few_large_files_shrinks_by_its_bytes(monkeypatch):
    monkeypatch.setattr(changes, "INLINE_BYTES", 1000)
    size, files = CommitSize(), [Put.of(str(number), bytes(100)) for number in range(10)]
    assert size.fits(files)
    assert size.shrink(files)
    assert [len(commit) for commit in size.cut(files)] == [5, 5]


@pytest.mark.parametrize("status", [413, 503])
def test_a_check_that_cannot_be_made_does_not_stop_halfway(hub, tmp_path, monkeypatch, status):
    monkeypatch.setattr(limits, "COMMIT_OPERATIONS", 4)
    hub.faults.append(Fault(status, path="paths-info", times=None))
    store, arrays = source(tmp_path)
    hubzarr.upload(store, REPO, **SMALL)
    assert same(loaded(), arrays)


@pytest.mark.parametrize("xet", [False, True])
@pytest.mark.parametrize("times", [1, 100])
def test_a_shard_that_did_not_land_is_sent_again(tmp_path, monkeypatch, times, xet):
    apply, drops = _uploads._apply, iter(range(times))

    def forgetful(repo, draft, operation, value):
        if value["path"] != "a.zarr/image/c/1/0/0" or next(drops, None) is None:
            apply(repo, draft, operation, value)

    monkeypatch.setattr(_uploads, "_apply", forgetful)
    store, arrays = source(tmp_path)
    with LocalHub(xet=xet):
        if times == 1:
            hubzarr.upload(store, REPO, **SMALL)
            assert same(loaded(), arrays)
        else:
            with pytest.raises(HubzarrError, match=r"leaves out .*c/1/0/0.*may be unfinished"):
                hubzarr.upload(store, REPO, **SMALL)
