"""Writing goes on through what passes, and otherwise says why it stopped and what is left."""

import itertools
import logging
import re

import pytest
from huggingface_hub import HfApi

import hubzarr
from hubzarr import HubzarrError, limits
from hubzarr.storage.hub.address import Address
from hubzarr.storage.hub.client import Client
from hubzarr.storage.hub.repo import HubRepo
from hubzarr.testing import Fault, LocalHub
from hubzarr.write import jobs, sending
from support.publishing import (
    SMALL,
    before_commit,
    loaded,
    renew_token,
    same,
    snapshot,
    source,
    writes,
)
from support.stores import REPO, requests_of

BAD_CARD = b"---\nconfigs:\n- config_name: a/b\n---\n"


@pytest.fixture(params=["lfs", "xet"])
def either_hub(request):
    with LocalHub(xet=request.param == "xet") as hub:
        yield hub


@pytest.fixture
def one_shard_at_a_time(monkeypatch):
    monkeypatch.setattr(jobs, "_JOB_FILES", 1)
    monkeypatch.setattr(HubRepo, "workers", 1)


def failure(action, *arguments, **options):
    with pytest.raises(HubzarrError) as caught:
        action(*arguments, **options)
    return str(caught.value)


def pull_requests():
    found = HfApi().get_repo_discussions(REPO, repo_type="dataset")
    return [(each.num, each.title, each.status) for each in found][::-1]


@pytest.mark.parametrize(
    "route", ["preupload", "objects/batch|xet-write-token", "/commit/", "paths-info", "/tree/"]
)
def test_a_token_that_is_renewed_meanwhile_is_picked_up(either_hub, tmp_path, route):
    store, arrays = source(tmp_path)
    either_hub.faults.append(Fault(lambda _: renew_token(either_hub), path=route, times=2))
    hubzarr.upload(store, REPO, private=True, **SMALL)
    assert 401 in [request.status for request in either_hub.requests]
    assert same(loaded(), arrays)


def test_a_token_that_expires_for_good_is_named_as_the_cause(either_hub, tmp_path):
    expire = Fault(lambda _: either_hub._state.renew_token(), path="objects/batch|xet-write-token")
    either_hub.faults.append(expire)
    message = failure(hubzarr.upload, source(tmp_path)[0], REPO, **SMALL)
    assert "does not accept the token" in message
    assert "not found" not in message


def test_a_repo_that_is_hidden_for_a_moment_is_not_taken_for_empty(hub, tmp_path):
    hubzarr.upload(source(tmp_path)[0], REPO, private=True, **SMALL)
    before = snapshot(hub)
    hub.faults.append(Fault(401, path="revision/main", skip=2))
    assert "token" in failure(hubzarr.upload, source(tmp_path, name="b")[0], REPO, **SMALL)
    assert snapshot(hub) == before


def test_an_upload_link_that_has_expired_is_fetched_afresh(hub, tmp_path):
    hub.faults.append(Fault(lambda _: hub._state.uploads.revoke_all(), "upload"))
    store, arrays = source(tmp_path)
    hubzarr.upload(store, REPO, **SMALL)
    assert 403 in [request.status for request in requests_of(hub, "upload")]
    assert same(loaded(), arrays)


def test_an_upload_link_stays_out_of_the_logs(hub, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    hub.faults.append(Fault(503, "upload"))
    hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    assert re.search("503 thrown while requesting PUT .*/upload/", caplog.text)
    assert not re.search(r"/upload/\S*\?", caplog.text)


def test_a_full_quota_gives_the_reason_and_loses_no_work(
    either_hub, tmp_path, monkeypatch, one_shard_at_a_time
):
    monkeypatch.setattr(sending, "CHECKPOINT_SECONDS", 0)
    store, arrays = source(tmp_path)
    either_hub._state.allowances.storage_bytes = 3500
    message = failure(hubzarr.upload, store, REPO, **SMALL)
    assert "storage limit reached, please upgrade your plan" in message
    assert "token" not in message
    assert "connection" not in message
    either_hub._state.allowances.storage_bytes = 10**6
    assert hubzarr.upload(store, REPO, **SMALL).sent_files < 5
    assert same(loaded(), arrays)


def test_a_refusal_by_xet_storage_is_not_blamed_on_the_connection():
    def refused():
        raise ConnectionError(
            "Network error: Request error: HTTP status client error (403 Forbidden), "
            "domain: https://cas.invalid/xorbs/default/0"
        )

    message = failure(Client(Address(REPO, False)).call, "upload", refused)
    assert "403" in message
    assert "quota" in message
    assert "connection" not in message


def test_too_many_files_gives_the_reason_and_a_way_on(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COMMIT_OPERATIONS", 6)
    hub._state.allowances.repo_files = 16
    store, arrays = source(tmp_path, 400)
    message = failure(hubzarr.upload, store, REPO, **SMALL)
    assert all(part in message for part in ("limit of 16 files", "--max-files", "unfinished"))
    hubzarr.upload(store, REPO, max_files=16, **SMALL)
    assert same(loaded(), arrays)


def test_shards_to_copy_that_are_squashed_away_are_sent_again(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "_JOB_FILES", 2)
    monkeypatch.setattr(sending, "CHECKPOINT_SECONDS", 0)

    def squash(_):
        for branch in hub.branches(REPO)[1:]:
            HfApi().delete_branch(REPO, branch=branch, repo_type="dataset")
        HfApi().super_squash_history(REPO, repo_type="dataset")

    hub.faults.append(Fault(squash, path="validate-yaml", skip=1))
    store, arrays = source(tmp_path)
    hubzarr.upload(store, REPO, **SMALL)
    assert same(loaded(), arrays)


@pytest.mark.parametrize("revision", ["main", "dev"])
@pytest.mark.parametrize("fault", ["lost-reply", "reset"])
def test_any_request_may_fail_and_one_pull_request_is_opened(tmp_path, revision, fault):
    store, arrays = source(tmp_path, 20)
    for skip in itertools.count():
        with LocalHub() as hub:
            base = hub.put(REPO, {"notes.md": b"mine"}, revision)
            hub.faults.append(Fault(fault, path="/commit/|/discussions", skip=skip))
            plan = hubzarr.upload(store, REPO, create_pr=True, revision=revision, **SMALL)
            if not {0, 504} & {request.status for request in hub.requests}:
                break
            hub.faults.clear()
            assert pull_requests() == [(1, "Add 'a'", "open")]
            assert plan.url.endswith("/discussions/1")
            assert same(eval(plan.load)[:], arrays)
            assert hub.commits(REPO, revision)[-1] == base
    assert skip >= 3


@pytest.mark.parametrize("revision", ["main", "dev"])
@pytest.mark.parametrize("route", ["/commit/", "/commit/|/discussions"])
def test_index_and_remove_open_one_pull_request_each(hub, tmp_path, revision, route):
    hubzarr.upload(source(tmp_path)[0], REPO, revision=revision, **SMALL)
    hub.put(REPO, {"README.md": None}, revision)
    options, skip = {"create_pr": True, "revision": revision}, int("|" in route)
    for number in (1, 2):
        hub.faults[:] = [Fault("lost-reply", path=route, skip=skip)]
        report = hubzarr.index(REPO, **options)
        assert (report.changed, report.url[-2:]) == (True, f"/{number}")
    hub.faults[:] = [Fault("lost-reply", path=route, skip=skip)]
    assert hubzarr.remove(REPO, "a", **options).endswith("/discussions/3")
    titles = ["Index the Zarr stores", "Index the Zarr stores", "Remove 'a'"]
    assert pull_requests() == [(n + 1, title, "open") for n, title in enumerate(titles)]
    assert "a.zarr/zarr.json" not in hub.files(REPO, "refs/pr/3")


def test_an_unfinished_pull_request_stays_a_draft_and_is_named(hub, tmp_path):
    hub.faults.append(Fault(400, "commit", skip=1))
    message = failure(hubzarr.upload, source(tmp_path)[0], REPO, create_pr=True, **SMALL)
    assert f"{REPO}/discussions/1 is unfinished" in message
    assert pull_requests() == [(1, "Add 'a'", "draft")]


@pytest.mark.parametrize("skip", [0, 1])
@pytest.mark.parametrize("fault", [503, 500, 429, "reset"])
def test_a_failing_validation_of_the_card_is_tried_again(hub, tmp_path, fault, skip):
    hub.faults.append(Fault(fault, path="validate-yaml", skip=skip, times=2))
    store, arrays = source(tmp_path)
    assert hubzarr.upload(store, REPO, **SMALL).commits == 2
    assert same(loaded(), arrays)


def test_a_validation_that_stays_down_is_not_blamed_on_the_card(hub, tmp_path):
    hub.faults.append(Fault(503, path="validate-yaml", times=None))
    message = failure(hubzarr.upload, source(tmp_path)[0], REPO, **SMALL)
    assert "503" in message
    assert "YAML" not in message
    assert hub.repos == []


def test_a_bad_card_is_found_before_anything_is_sent(hub, tmp_path):
    hub.put(REPO, {"README.md": BAD_CARD})
    message = failure(hubzarr.upload, source(tmp_path)[0], REPO, **SMALL)
    assert all(part in message for part in ("README.md", "Mend its YAML", "'a/b'"))
    assert writes(hub) == []


def test_a_bad_card_stops_a_long_removal_before_it_begins(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COMMIT_OPERATIONS", 4)
    hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    head = hub.put(REPO, {"README.md": BAD_CARD})
    assert "Mend its YAML" in failure(hubzarr.remove, REPO, "a")
    assert hub.commits(REPO)[-1] == head


def test_a_first_upload_that_fails_late_says_what_is_left(hub, tmp_path, one_shard_at_a_time):
    store, arrays = source(tmp_path)
    chunk = store / "image/9.0.0"
    whole = chunk.read_bytes()
    chunk.write_bytes(b"damaged" * 9)
    message = failure(hubzarr.upload, store, REPO, **SMALL)
    assert list(hub.files(REPO)) == [".gitattributes"]
    parts = ("9.0.0", f"{REPO} was created with only .gitattributes", "the same command")
    assert all(part in message for part in (*parts, hub.branches(REPO)[1]))
    assert "Nothing is published" in failure(hubzarr.upload, store, REPO, **SMALL)
    chunk.write_bytes(whole)
    assert hubzarr.upload(store, REPO, **SMALL).sent_files == 2
    assert same(loaded(), arrays)


def test_a_failure_between_two_commits_says_what_readers_see(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COMMIT_OPERATIONS", 4)
    first, old = source(tmp_path)
    hubzarr.upload(first, REPO, **SMALL)
    before_commit(hub, lambda: hub.faults.append(Fault(400, "commit")))
    message = failure(hubzarr.upload, source(tmp_path, seed=1)[0], REPO, overwrite=True, **SMALL)
    assert "may be unfinished" in message
    assert same(loaded(), old)
