"""``upload`` against the Hub's rules: access, branches, pull requests, LFS and Xet."""

import json

import numpy as np
import pytest
import zarr

import hubzarr
from hubzarr import HubzarrError
from hubzarr.errors import HubzarrWarning
from hubzarr.storage.attributes import SHARD_RULE
from hubzarr.storage.hub import operations
from hubzarr.testing import Fault, LocalHub, _api, _routes
from hubzarr.write import jobs, sending
from support.publishing import SMALL, folder_files, loaded, same, shards, snapshot, source, writes
from support.stores import REPO, requests_of, run, write_store


@pytest.mark.parametrize("options", [{}, {"xet": True}, {"honour_gitattributes": False}], ids=str)
def test_upload_replace_and_repeat_on_each_kind_of_hub(tmp_path, options):
    (old, _), (new, arrays) = source(tmp_path), source(tmp_path, 70, seed=1)
    with LocalHub(**options) as hub:
        hubzarr.upload(old, REPO, shard_size=1500)
        hubzarr.upload(new, REPO, shard_size=1500, overwrite=True)
        assert same(loaded(), arrays)
        stock = zarr.open_group(f"hf://datasets/{REPO}/a.zarr", mode="r")
        assert np.array_equal(stock["image"][:], arrays["image"])
        hubzarr.verify(REPO, new)
        hub.requests.clear()
        for overwrite in (False, True):
            plan = hubzarr.upload(new, REPO, shard_size=1500, overwrite=overwrite)
            assert (plan.sent_files, plan.commits, writes(hub)) == (0, 0, [])


def test_large_and_small_shards_land_where_the_wildcard_rule_is_ignored(tmp_path):
    arrays = {"x": np.random.default_rng(0).integers(0, 256, (25, 60_000), dtype="u1")}
    with LocalHub(honour_gitattributes=False) as hub:
        hubzarr.upload(write_store(tmp_path / "a.zarr", arrays), REPO, shard_size="1.3MB")
        assert max(request.bytes_in for request in requests_of(hub, "upload")) > 10**6
        assert same(loaded(), arrays)


def test_the_command_ends_with_the_url_and_a_line_that_loads(hub, tmp_path):
    store, arrays = source(tmp_path)
    result = run("upload", store, REPO, "--split", "test", "--revision", "v2")
    url, line = result.stdout.splitlines()[-2:]
    assert (result.exit_code, result.stderr, url) == (0, "", f"{hub.endpoint}/datasets/{REPO}")
    assert same(eval(line)[:], arrays)
    assert list(hub.files(REPO)) == [".gitattributes"]


def test_a_dry_run_writes_nothing_and_foretells_the_upload(hub, tmp_path):
    store, _ = source(tmp_path)
    plan = json.loads(run("upload", store, REPO, "--dry-run", "--json").stdout)
    assert hub.repos == []
    done = hubzarr.upload(store, REPO)
    assert (plan["commits"], plan["files_after"]) == (done.commits, len(hub.files(REPO)))


def test_upload_and_pack_write_the_same_store_and_index(hub, tmp_path):
    store, _ = source(tmp_path)
    hubzarr.upload(store, REPO, **SMALL)
    hubzarr.pack(store, tmp_path / "out", **SMALL)
    packed, uploaded = folder_files(tmp_path / "out"), snapshot(hub)
    assert packed.keys() == uploaded.keys()
    assert {p for p in packed if packed[p] != uploaded[p]} == {"README.md", ".gitattributes"}


def test_the_wildcard_rule_is_committed_first_and_keeps_other_lines(hub, tmp_path):
    hub.put(REPO, {".gitattributes": b"*.mine filter=lfs"})
    hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    first = snapshot(hub, revision=hub.commits(REPO)[-2])
    assert first == {".gitattributes": f"*.mine filter=lfs\n{SHARD_RULE}\n".encode()}
    assert len(requests_of(hub, "upload")) == len(shards(hub.files(REPO)))


def test_changing_one_chunk_sends_one_shard(hub, tmp_path):
    store, arrays = source(tmp_path)
    hubzarr.upload(store, REPO, **SMALL)
    zarr.open_array(store / "image")[55, 0, 0] = arrays["image"][55, 0, 0] = 7
    before = snapshot(hub)
    with pytest.raises(HubzarrError, match="--overwrite"):
        hubzarr.upload(store, REPO, **SMALL)
    assert snapshot(hub) == before
    hub.requests.clear()
    plan = hubzarr.upload(store, REPO, overwrite=True, **SMALL)
    assert (plan.sent_files, plan.commits, len(requests_of(hub, "upload"))) == (1, 1, 1)
    assert same(loaded(), arrays)


def test_repeating_an_upload_restores_a_deleted_shard(hub, tmp_path):
    hubzarr.upload(store := source(tmp_path)[0], REPO, **SMALL)
    whole = snapshot(hub)
    hub.put(REPO, {"a.zarr/image/c/1/0/0": None})
    hubzarr.upload(store, REPO, **SMALL)
    assert snapshot(hub) == whole


def test_a_store_that_others_wrote_is_replaced_only_with_overwrite(hub, tmp_path):
    old, _ = source(tmp_path)
    hub.put(REPO, folder_files(old.parent))
    new, arrays = source(tmp_path, 30, seed=1)
    with pytest.raises(HubzarrError, match="100 before, 30 after"):
        hubzarr.upload(new, REPO, **SMALL)
    hubzarr.upload(new, REPO, overwrite=True, **SMALL)
    assert same(loaded(), arrays)
    assert not [path for path in hub.files(REPO) if "/.z" in path or path.endswith(".0.0")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "nowhere.zarr"}, "nowhere.zarr"),
        ({"repo_id": "no-owner"}, "not a repo id"),
        ({"token": False}, "needs a token"),
        ({"token": "hf_wrong"}, "does not accept the token"),
        ({"token": "read"}, "read-only"),
        ({"revision": "refs/pr/7"}, "not found"),
        ({"scratch_dir": __file__}, "Cannot write"),
        ({"max_files": 2}, "--max-files"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_repo(hub, tmp_path, options, message):
    if options.get("token") == "read":
        options = {"token": hub.read_token}
    with pytest.raises(HubzarrError, match=message):
        hubzarr.upload(**{"source": source(tmp_path)[0], "repo_id": REPO} | options)
    assert hub.repos == []


@pytest.mark.parametrize("revision", ["refs/pr/7", "0" * 40])
def test_an_unknown_commit_or_pull_request_does_not_become_a_branch(hub, tmp_path, revision):
    hub.create_repo(REPO)
    with pytest.raises(HubzarrError, match="has no revision"):
        hubzarr.upload(source(tmp_path)[0], REPO, revision=revision)
    assert hub.branches(REPO) == ["main"]


def test_a_read_token_cannot_change_a_repo(hub, tmp_path):
    hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    with pytest.raises(HubzarrError, match="read-only"):
        hubzarr.upload(source(tmp_path, name="b", seed=1)[0], REPO, token=hub.read_token)
    with pytest.raises(HubzarrError, match="read-only"):
        hubzarr.remove(REPO, "a", token=hub.read_token)


def test_private_makes_a_private_repo_and_refuses_a_public_one(hub, tmp_path):
    store, arrays = source(tmp_path)
    hubzarr.upload(store, REPO, private=True, **SMALL)
    assert same(loaded(), arrays)
    with pytest.raises(HubzarrError, match="private"):
        loaded(token=False)
    hub.create_repo("org/open")
    with pytest.raises(HubzarrError, match="is public"):
        hubzarr.upload(store, "org/open", private=True)


@pytest.mark.parametrize("xet", [False, True])
@pytest.mark.parametrize("exists", [False, True])
def test_a_pull_request_holds_all_commits_and_leaves_main_alone(tmp_path, monkeypatch, exists, xet):
    monkeypatch.setattr(hubzarr.limits, "COMMIT_OPERATIONS", 6)
    store, arrays = source(tmp_path, seed=1)
    with LocalHub(xet=xet) as hub:
        hub.create_repo(REPO)
        if exists:
            hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
        main = hub.commits(REPO)
        plan = hubzarr.upload(store, REPO, create_pr=True, overwrite=True, **SMALL)
        assert plan.url.endswith("/discussions/1")
        assert same(eval(plan.load)[:], arrays)
        assert (hub.commits(REPO), hub.branches(REPO)) == (main, ["main"])


def test_remove_can_open_a_pull_request(hub, tmp_path):
    hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    assert hubzarr.remove(REPO, "a", create_pr=True).endswith("/discussions/1")
    assert shards(hub.files(REPO))
    assert not shards(hub.files(REPO, "refs/pr/1"))


def test_a_hub_without_discussions_still_gets_its_pull_request(hub, tmp_path):
    hub.faults.append(Fault(404, path="discussions", times=None))
    store, arrays = source(tmp_path)
    hubzarr.upload(store, REPO, create_pr=True, **SMALL)
    assert same(loaded(revision="refs/pr/1"), arrays)


def test_a_gitignore_drops_nothing(hub, tmp_path):
    hub.put(REPO, {".gitignore": b"*.zarr\n*.json\n"})
    store, arrays = source(tmp_path)
    hubzarr.upload(store, REPO, **SMALL)
    assert same(loaded(), arrays)
    hubzarr.verify(REPO)


@pytest.mark.parametrize("rule", [b"c/", b"zarr.json", b"hubzarr.json"])
def test_a_gitignore_that_the_hub_insists_on_stops_all_of_it(hub, tmp_path, monkeypatch, rule):
    monkeypatch.setattr(operations, "_NO_IGNORES", None)
    hub.put(REPO, {".gitignore": rule})
    with pytest.raises(HubzarrError, match=r"\.gitignore"):
        hubzarr.upload(source(tmp_path)[0], REPO, **SMALL)
    assert set(hub.files(REPO)) == {".gitattributes", ".gitignore"}


def test_optional_routes_and_fields_are_not_needed(hub, tmp_path, monkeypatch):
    def brief(call):
        return _api.json_reply({"id": call.repo.id, "sha": call.repo.at(call.name).sha})

    monkeypatch.setitem(_routes._REPO_ROUTES, ("GET", "revision"), ("browse", brief))
    for route in [("GET", "refs"), ("GET", "commits"), ("GET", "auth-check"), ("DELETE", "branch")]:
        monkeypatch.delitem(_routes._REPO_ROUTES, route)
    hub.faults.append(Fault(404, path="whoami", times=None))
    monkeypatch.setattr(jobs, "_JOB_FILES", 2)
    monkeypatch.setattr(sending, "CHECKPOINT_SECONDS", 0)
    store, arrays = source(tmp_path)
    with pytest.warns(HubzarrWarning, match="staging branch is left"):
        hubzarr.upload(store, REPO, private=True, **SMALL)
    assert same(loaded(), arrays)
