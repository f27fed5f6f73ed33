"""LocalHub, driven by the real clients."""

import hashlib
import json
import os
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import huggingface_hub
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import trustme
import urllib3
import zarr
from huggingface_hub import CommitOperationAdd as Add
from huggingface_hub import CommitOperationCopy as Copy
from huggingface_hub import CommitOperationDelete as Delete
from huggingface_hub import HfApi, errors

import hubzarr.testing
from hubzarr.testing import Fault, LocalHub, Request

REPO = "me/data"
DATASET = {"repo_id": REPO, "repo_type": "dataset"}
BLOB = np.random.default_rng(0).bytes(200_000)
TEXT = b"0123456789"


@pytest.fixture
def hub():
    with LocalHub() as hub:
        hub.put(REPO, {"a.bin": BLOB, "dir/a b.txt": TEXT})
        yield hub


def http(url, method="GET", body=None, timeout=10, ca=None, **headers):
    with urllib3.PoolManager(retries=False, timeout=timeout, ca_certs=ca) as pool:
        return pool.request(method, url, body=body, headers=headers, redirect=False)


def resolve(hub, path="a.bin", **headers):
    return http(f"{hub.endpoint}/datasets/{REPO}/resolve/main/{path}", **headers)


def link(hub, **headers):
    return resolve(hub, **headers).headers["Location"]


def commit(*operations, **options):
    return HfApi().create_commit(operations=operations, commit_message="m", **DATASET, **options)


def download(path, **options):
    return Path(huggingface_hub.hf_hub_download(filename=path, **DATASET, **options)).read_bytes()


def logged(hub, kind):
    return [request for request in hub.requests if request.kind == kind]


def refused(status, match=None):
    return pytest.raises(
        errors.HfHubHTTPError, match=match, check=lambda e: e.response.status_code == status
    )


def python(code, *args):
    subprocess.run([sys.executable, "-c", code, *args], check=True, timeout=120)


def test_public_names():
    assert hubzarr.testing.__all__ == ["Fault", "LocalHub", "Request"]


def test_upload_and_download(hub):
    data = os.urandom(1_100_000)
    info = commit(Add("c/0", data), Add("small", b"\0\1"), Copy("a.bin", "b.bin"), Delete("dir/"))
    assert hub.commits(REPO)[-1] == info.oid
    assert list(hub.files(REPO)) == [".gitattributes", "a.bin", "b.bin", "c/0", "small"]
    assert (download("c/0"), download("small"), download("b.bin")) == (data, b"\0\1", BLOB)
    commit(Add("again", data))
    assert [request.bytes_in for request in logged(hub, "upload")] == [len(data)]
    snapshot = Path(huggingface_hub.snapshot_download(**DATASET))
    assert (snapshot / "again").read_bytes() == data


def test_zarr_reads_hf_urls_across_hubs(tmp_path):
    for value in (1, 2):
        data = np.full(10 * value, value)
        zarr.create_array(tmp_path, data=data, chunks=(4,), overwrite=True)
        with LocalHub() as hub:
            hub.put(REPO, tmp_path)
            np.testing.assert_array_equal(zarr.open(f"hf://datasets/{REPO}", mode="r")[:], data)
            assert huggingface_hub.hffs.cat(f"datasets/{REPO}/c/0") == hub.files(REPO)["c/0"]


def test_load_dataset_across_hubs(tmp_path):
    datasets = pytest.importorskip("datasets")
    for value in (1, 2):
        pq.write_table(pa.table({"x": [value]}), tmp_path / "train.parquet")
        with LocalHub() as hub:
            hub.put(REPO, tmp_path)
            for streaming in (False, True):
                rows = datasets.load_dataset(REPO, split="train", streaming=streaming)
                assert list(rows) == [{"x": value}]


def test_libraries_first_imported_inside_are_redirected_and_restored():
    pytest.importorskip("datasets")
    python("""
import os
from hubzarr.testing import LocalHub
before = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
with LocalHub() as hub:
    from datasets import config
    from huggingface_hub import HfApi
    assert HfApi().endpoint == config.HF_ENDPOINT == hub.endpoint
    assert not config.USE_PARQUET_EXPORT
assert HfApi().endpoint == config.HF_ENDPOINT == before
assert config.USE_PARQUET_EXPORT and "hubzarr-hub-" not in str(config.HF_DATASETS_CACHE)
""")


def test_context_reaches_children_and_is_undone():
    before = dict(os.environ), dict(vars(huggingface_hub.constants))
    with LocalHub() as hub:
        python("import huggingface_hub as h; h.create_repo('me/child', repo_type='dataset')")
        with LocalHub() as inner:
            assert HfApi().endpoint == inner.endpoint
        huggingface_hub.create_repo("mine", repo_type="dataset")
        assert hub.repos == ["me/child", f"{huggingface_hub.whoami()['name']}/mine"]
        home = Path(os.environ["HF_HOME"])
    assert (dict(os.environ), dict(vars(huggingface_hub.constants))) == before
    assert not home.parent.exists()
    with pytest.raises(RuntimeError, match="closed"):
        hub.start()


def test_close_ends_stalls():
    stalled = threading.Event()
    with ThreadPoolExecutor() as pool:
        with closing(LocalHub()) as hub:
            hub.start()
            assert os.environ.get("HF_ENDPOINT") != hub.endpoint
            hub.faults += [Fault(lambda _: stalled.set()), Fault("stall", wait=600)]
            pending = pool.submit(resolve, hub)
            assert stalled.wait(10)
        assert isinstance(pending.exception(5), urllib3.exceptions.ProtocolError)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_the_hub_to_its_parent():
    python("""
import os, sys, huggingface_hub
from hubzarr.testing import LocalHub
with LocalHub() as hub:
    hub.put("me/data", {"a.bin": b"1"})
    if os.fork() == 0:
        huggingface_hub.whoami()
        sys.exit()
    assert os.wait()[1] == 0
    assert huggingface_hub.hffs.cat("datasets/me/data/a.bin") == b"1"
""")


def test_put(hub):
    first = hub.commits(REPO)[-1]
    sha = hub.put(REPO, {"dir/a b.txt": None, "absent": None, "new": b"1"}, revision="side")
    assert hub.branches(REPO) == ["main", "side"]
    assert hub.commits(REPO, "side")[-2:] == [first, sha]
    assert list(hub.files(REPO, "side")) == [".gitattributes", "a.bin", "new"]
    assert hub.files(REPO)["dir/a b.txt"] == TEXT
    assert hub.requests == []


def test_resolve_headers(hub):
    large, small = resolve(hub), resolve(hub, "dir/a%20b.txt")
    assert (large.status, small.status) == (302, 307)
    assert large.headers["X-Repo-Commit"] == hub.commits(REPO)[-1]
    assert large.headers["X-Linked-Etag"] == f'"{hashlib.sha256(BLOB).hexdigest()}"'
    assert large.headers["X-Linked-Size"] == str(len(BLOB))
    git_id = hashlib.sha1(b"blob 10\0" + TEXT).hexdigest()
    assert small.headers["X-Linked-Etag"] == f'"{git_id}"'
    assert "X-Linked-Size" not in small.headers
    assert http(large.headers["Location"]).headers["ETag"] != large.headers["X-Linked-Etag"]
    assert large.headers["Location"].startswith("http://localhost:")
    assert http(hub.endpoint + small.headers["Location"], Range="bytes=2-4").data == b"234"
    with pytest.raises(errors.RemoteEntryNotFoundError):
        download("dir")
    with pytest.raises(errors.RevisionNotFoundError):
        download("a.bin", revision="absent")


def test_cdn_is_strict(hub):
    url = link(hub)
    assert http(url, Range="bytes=5-9").data == BLOB[5:10]
    assert http(url, Range="bytes=5-").data == http(url, Range="bytes=5-999999").data == BLOB[5:]
    assert http(url, Authorization=f"Bearer {hub.token}").status == 400
    assert http(url.replace("Expires=", "Expires=9")).status == 403
    for bad in ("bytes=-5", "bytes=0-1,4-5", "bytes=200000-", "bytes=5-4"):
        assert http(url, Range=bad).status == 416
    bound = link(hub, Range="bytes=0-1")
    assert [http(bound, Range=r).status for r in ("bytes=0-1", "bytes=0-2")] == [206, 403]
    hub.expire_links()
    assert (http(url).status, http(link(hub)).status) == (403, 200)
    hub.link_lifetime = 0
    assert http(link(hub)).status == 403


def test_access(hub):
    with refused(403):
        commit(Add("x", b"1"), token=hub.read_token)
    with refused(401):
        HfApi(token="hf_wrong").whoami()
    hub.create_repo(REPO, private=True)
    with pytest.raises(errors.RepositoryNotFoundError):
        download("a.bin", token=False)
    assert HfApi(token=hub.read_token).repo_info(**DATASET).private
    hub.create_repo(REPO, gated=True)
    assert HfApi(token=False).repo_info(**DATASET).gated
    for token in (False, hub.read_token):
        with pytest.raises(errors.GatedRepoError):
            download("a.bin", token=token)
    assert download("a.bin") == BLOB


def test_create_repo(hub):
    with refused(409):
        HfApi().create_repo(**DATASET)
    assert HfApi().create_repo(**DATASET, exist_ok=True).repo_id == REPO
    HfApi().create_repo("me/secret", repo_type="dataset", private=True)
    assert not HfApi(token=False).repo_exists("me/secret", repo_type="dataset")
    assert not HfApi().repo_exists(REPO, repo_type="model")


RULES = b"""# a comment filter=lfs
*.zip filter=lfs
s/**/c/** filter=lfs -text
s/**/zarr.json -filter
s/c/plain !filter
"q r/[0-9]*" filter=lfs
t[[:space:]]u/? filter=lfs
"""


@pytest.mark.parametrize("honour", [True, False])
def test_what_goes_to_lfs(honour):
    by_rule = dict.fromkeys(["d/x.zip", "s/c/0", "s/a/b/c/0/1", "q r/1x", "t u/v"], b"1")
    by_size = {"binary": bytes(1_000_001), "text": b"x" * 10_000_001}
    regular = dict.fromkeys(["s/c/zarr.json", "s/c/plain", "x/s/c/0", "q r/x", "t u/vw"], b"1")
    regular |= {"small": bytes(1_000_000), "prose": "aé".encode() * 400_000}
    files = by_rule | by_size | regular
    with LocalHub(honour_gitattributes=honour) as hub:
        hub.put(REPO, {".gitattributes": RULES})
        commit(*(Add(path, data) for path, data in files.items()))
        hub.put("me/direct", files | {".gitattributes": RULES})
        for repo in hub.repos:
            entries = HfApi().get_paths_info(repo, list(files), repo_type="dataset")
            assert {e.path for e in entries if e.lfs} == {*by_size, *(by_rule if honour else ())}


def test_gitignore(hub):
    hub.put(REPO, {".gitignore": b"*.log\n!keep.log\ntmp/\n/top\n"})
    paths = ["a.log", "keep.log", "x/tmp/keep.log", "tmp", "top", "x/top"]
    commit(*(Add(path, b"1") for path in paths))
    assert [path for path in paths if path in hub.files(REPO)] == ["keep.log", "tmp", "x/top"]
    commit(Add(".gitignore", b"other\n"), Add("a.log", b"1"), Add("other", b"1"))
    assert {"a.log", "other"} & set(hub.files(REPO)) == {"a.log"}


def test_bad_commits_change_nothing(hub):
    hub.put(REPO, {f"wide/{n}": b"" for n in range(10_000)})
    history = hub.commits(REPO)
    with refused(412):
        commit(Add("x", b"1"), parent_commit=history[0])
    with refused(404, "absent"):
        commit(Add("x", b"1"), Delete("absent"))
    with refused(400, "too many files per directory"):
        commit(Add("wide/more", b"1"))
    with refused(413):
        commit(*(Add(f"many/{n}", b"1") for n in range(1001)))
    with refused(400, "is a file"):
        commit(Add("a.bin/x", b"1"))
    assert hub.commits(REPO) == history
    assert "x" not in hub.files(REPO)
    commit(Delete("wide/0"), Add("wide/more", b"1"), parent_commit=history[-1][:7])


def test_raw_writes_are_checked(hub):
    def post(route, *lines):
        body = "\n".join(map(json.dumps, lines))
        return http(hub.endpoint + route, "POST", body, Authorization=f"Bearer {hub.token}")

    route = f"/api/datasets/{REPO}/commit/main"
    header = {"key": "header", "value": {"summary": "m"}}
    large = {"key": "file", "value": {"path": "x", "content": "x" * (10 * 2**20 + 1)}}
    assert b"larger than 10 MiB" in post(route, header, large).data
    assert post(route, header, {"key": "file"}).status == 400
    batch = {
        "operation": "upload",
        "objects": [{"oid": hashlib.sha256(TEXT).hexdigest(), "size": 10}],
    }
    (answer,) = post(f"/datasets/{REPO}.git/info/lfs/objects/batch", batch).json()["objects"]
    href = answer["actions"]["upload"]["href"]
    assert http(href, "PUT", TEXT[::-1]).status == 400
    assert http(href, "PUT", iter([TEXT[:3], TEXT[3:]])).status == 200


def test_dropped_blobs_cannot_be_committed(hub):
    operation = Add("new.bin", b"new")
    HfApi().preupload_lfs_files(additions=[operation], **DATASET)
    old = hub.commits(REPO)[-1]
    hub.put(REPO, {"a.bin": None})
    hub.drop_uncommitted()
    with refused(400, "LFS pointer pointed to a file that does not exist"):
        commit(operation)
    assert hub.files(REPO, old)["a.bin"] == BLOB


def test_listing(hub):
    hub.put(REPO, {f"d/{n % 3}/{n}": b"" for n in range(1200)})
    expected = set(hub.files(REPO))
    hub.faults.append(Fault(lambda _: hub.put(REPO, {"d/0": None}), kind="tree", skip=1))
    assert sorted(HfApi().list_repo_files(**DATASET)) == sorted(expected)
    assert len(logged(hub, "tree")) > 2
    assert len(list(HfApi().list_repo_tree(path_in_repo="d/1", **DATASET))) == 400
    with pytest.raises(errors.RemoteEntryNotFoundError):
        list(HfApi().list_repo_tree(path_in_repo="a.bin", **DATASET))
    assert len(HfApi().get_paths_info(paths=["d", "a.bin", "absent"], **DATASET)) == 2
    assert HfApi().get_paths_info(paths=[str(n) for n in range(999)], **DATASET) == []
    with refused(413):  # `expand` is a form field too
        HfApi().get_paths_info(paths=[str(n) for n in range(1000)], **DATASET)


def test_refs_pull_requests_and_squash(hub):
    api = HfApi()
    api.create_branch(branch="a/b", **DATASET)
    with refused(409):
        api.create_branch(branch="a/b", **DATASET)
    side = commit(Add("x", b"1"), revision="a/b").oid
    assert download("x", revision="a/b") == b"1"
    api.delete_branch(branch="a/b", **DATASET)
    api.create_tag(tag="v1", **DATASET)
    assert commit(Add("y", b"1"), create_pr=True).pr_revision == "refs/pr/1"
    commit(Add("z", b"1"), revision="refs/pr/1")
    assert hub.files(REPO, "refs/pr/1").keys() - hub.files(REPO).keys() == {"y", "z"}
    refs = api.list_repo_refs(include_pull_requests=True, **DATASET)
    assert [ref.name for ref in refs.branches + refs.tags + refs.pull_requests] == [
        "main",
        "v1",
        "1",
    ]

    old = [hub.put(REPO, {"n": b"%d" % n}) for n in range(60)]
    assert [c.commit_id for c in api.list_repo_commits(**DATASET)] == hub.commits(REPO)[::-1]
    api.super_squash_history(**DATASET)
    assert (len(hub.commits(REPO)), download("n")) == (1, b"59")
    for revision in (old[-1], side):
        with pytest.raises(errors.RevisionNotFoundError):
            api.repo_info(revision=revision, **DATASET)


@pytest.mark.parametrize(
    ("front_matter", "problem"),
    [
        ("a: [", "Invalid YAML"),
        ("- a", "mapping"),
        ("configs: [{config_name: a/b}]", "config name 'a/b'"),
        ("configs: [{config_name: a}, {config_name: a}]", "twice"),
        ("configs: [{config_name: a, data_files: [{split: a-b, path: x}]}]", "split name 'a-b'"),
    ],
)
def test_cards_are_validated(hub, front_matter, problem):
    with pytest.raises(ValueError, match=problem):
        commit(Add("README.md", f"---\n{front_matter}\n---\n".encode()))
    commit(Add("README.md", b"---\nconfigs: [{config_name: a, data_files: x}]\n---\n"))


def test_log_and_round_trips(hub):
    hub.latency = 0.01
    http(link(hub, Authorization=f"Bearer {hub.token}"), Range="bytes=0-99999")
    first, second = hub.requests
    assert (first.kind, first.status, first.authorized, first.range) == ("resolve", 302, True, None)
    assert (second.kind, second.range, second.bytes_out) == ("cdn", "bytes=0-99999", 100_000)
    assert second.path.endswith("/a.bin")
    assert second.finished - second.started >= 0.01
    assert hub.round_trips() == 2
    spans = [(0, 9), (1, 2), (1, 3), (4, 5), (6, 7)]
    hub.requests[:] = [Request("GET", "/", "api", started=a, finished=b) for a, b in spans]
    assert hub.round_trips() == 3


def test_fault_selection(hub):
    hub.faults += [Fault(500, "resolve", r"\.bin$", skip=1, times=2), Fault(503, "resolve", "bin")]
    assert resolve(hub, "absent").status == 404
    assert [resolve(hub).status for _ in range(4)] == [503, 500, 500, 302]
    hub.faults = [Fault(500, times=None, probability=0.5)]
    assert {resolve(hub).status for _ in range(20)} == {302, 500}
    for typo in ({"action": "rest"}, {"action": 500, "kind": "cnd"}):
        with pytest.raises(ValueError, match="expected one of"):
            Fault(**typo)


def test_status_faults(hub):
    hub.faults += [Fault(429, "commit", wait=7), Fault(402, "resolve")]
    with refused(429, "Retry after 7 seconds"):
        commit(Add("x", b"1"))
    assert "x" not in hub.files(REPO)
    with pytest.raises(errors.HfHubHTTPError) as caught:  # 1.x has no class of its own for it
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(filename="x", **DATASET))
    assert isinstance(caught.value, getattr(errors, "EgressLimitError", errors.HfHubHTTPError))
    assert caught.value.response.status_code == 402


def test_transport_faults(hub):
    url = link(hub)
    hub.faults += [Fault(action) for action in ("ignore-range", "wrong-range", "reset", "short")]
    hub.faults.append(Fault("stall", wait=0.2))
    whole, wrong = http(url, Range="bytes=4-7"), http(url, Range="bytes=4-7")
    assert (whole.status, whole.data) == (200, BLOB)
    assert (wrong.headers["Content-Range"], wrong.data) == ("bytes 3-6/200000", BLOB[3:7])
    for symptom in ("reset", "IncompleteRead"):
        with pytest.raises(urllib3.exceptions.ProtocolError, match=symptom):
            http(url)
    start = time.monotonic()
    assert http(url).data == BLOB
    assert time.monotonic() - start >= 0.2
    assert [request.status for request in logged(hub, "cdn")] == [200, 206, 0, 200, 200]


def test_lost_reply_and_on_commit(hub):
    seen = []

    def on_commit(*landed):
        hub.on_commit = None
        seen.append(landed)
        commit(Add("y", download("x")))

    hub.on_commit = on_commit
    hub.faults.append(Fault("lost-reply", "commit"))
    with refused(504):
        commit(Add("x", b"1"))
    assert seen == [(REPO, "main", hub.commits(REPO)[-2])]
    assert hub.files(REPO)["y"] == b"1"


def test_https(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    with LocalHub(ssl_context=context) as hub:
        hub.put(REPO, {"a.bin": BLOB})
        url = link(hub, ca=ca)
        assert url.startswith("https://")
        assert http(url, ca=ca).data == BLOB
        assert http(url, ca=ca, Range="bytes=7-99999").data == BLOB[7:100_000]


def test_own_process():
    command = [sys.executable, "-m", "hubzarr.testing", "--latency", "600"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        details = json.loads(process.stdout.readline())
        endpoint = details["endpoint"]
        assert details["environ"]["HF_TOKEN"] == details["token"]
        assert http(f"{endpoint}/_control/latency?seconds=0", "POST").status == 200
        http(f"{endpoint}/api/whoami-v2")
        (entry,) = http(f"{endpoint}/_control/requests?clear=1").json()
        assert Request(**entry).status == 401
        assert http(f"{endpoint}/_control/requests").json() == []
    assert process.returncode == 0
