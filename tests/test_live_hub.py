"""What hubzarr believes of the Hub, checked on the real one if you name a repo and give a token:

    export HUBZARR_LIVE_REPO=you/scratch HUBZARR_LIVE_TOKEN=hf_...
    pytest tests/test_live_hub.py -k real -rA

Each test that fails names a belief that is wrong, and what the Hub leaves open is printed. Create
a dataset repo for this alone: it keeps commits and a few megabytes. Try a public and a private one.

HUBZARR_LIVE_SLOW=1 adds the checks that wait or make many commits, for about two and a half hours.
HUBZARR_LIVE_BUCKET=you/scratch adds those of a bucket, which you must have created too.
"""

import contextlib
import os
import re
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import zarr
from huggingface_hub import CommitOperationAdd, CommitOperationCopy, DatasetCard
from huggingface_hub.errors import HfHubHTTPError

import hubzarr
from hubzarr import limits
from hubzarr._common.text import without_secrets
from hubzarr.storage.attributes import ATTRIBUTES_FILE, with_rules
from hubzarr.storage.hashes import File
from hubzarr.testing import Fault, LocalHub
from support.scratch import HOUR, Scratch, StandIn
from support.stores import sample_arrays, write_store

REPO, TOKEN, BUCKET, SLOW = (
    os.environ.get(f"HUBZARR_LIVE_{name}") for name in ("REPO", "TOKEN", "BUCKET", "SLOW")
)
BELIEFS = {}


def belief(within=Scratch.branch, slow=False):
    def register(check):
        check.within, check.slow = within, slow
        BELIEFS[check.__name__] = check
        return check

    return register


def objection(check, scratch):
    """Why the belief does not hold, if so. A traceback would show the token and signed links."""
    try:
        with check.within(scratch):
            check(scratch)
    except Exception as error:
        cause = without_secrets(f"{type(error).__name__}: {error}").replace(scratch.token, "***")
        return f"Not confirmed: {check.__doc__}\n{cause}"
    return None


def large_file(scratch):
    """The contents of a new file that git does not hold, and the URL that resolves it."""
    data = os.urandom(1_500_000)
    scratch.add({"file.bin": data})
    return data, f"{scratch.endpoint}/datasets/{scratch.repo}/resolve/{scratch.name}/file.bin"


def link_of(scratch, url, byte_range=None):
    reply = scratch.ask("GET" if byte_range else "HEAD", url, byte_range)
    assert reply.status == 302, "the Hub gives no link to its CDN"
    return reply.headers["Location"]


def require_range(scratch, link, data, start=10, stop=20):
    reply = scratch.ask("GET", link, f"{start}-{stop - 1}")
    assert reply.status == 206
    assert reply.headers["Content-Range"] == f"bytes {start}-{stop - 1}/{len(data)}"
    assert reply.body == data[start:stop]


@contextlib.contextmanager
def uploaded(scratch, rows):
    arrays, options = sample_arrays(rows), {"token": scratch.token}
    with tempfile.TemporaryDirectory() as folder:
        source = write_store(Path(folder, f"{scratch.name}.zarr"), arrays, rows // 50)
        hubzarr.upload(source, scratch.repo, config=scratch.name, shard_size=rows * 32, **options)
        try:
            yield source, arrays
        finally:
            hubzarr.remove(scratch.repo, scratch.name, **options)


@belief(within=contextlib.nullcontext)
def round_trip(scratch):
    """What is uploaded verifies, streams, downloads, and opens in zarr without hubzarr."""
    repo, name, token = scratch.repo, scratch.name, scratch.token
    with uploaded(scratch, 500) as (source, arrays):
        hubzarr.verify(repo, source, token=token)
        for streaming in (True, False):
            dataset = hubzarr.load(repo, name, streaming=streaming, token=token)
            np.testing.assert_array_equal(dataset["image"], arrays["image"])
        url = f"hf://datasets/{repo}/{name}/train/{name}.zarr"
        access = {"token": token, "endpoint": scratch.endpoint}
        stock = zarr.open_group(url, mode="r", storage_options=access)
        np.testing.assert_array_equal(stock["label"][:], arrays["label"])


@belief()
def links_are_reusable(scratch):
    """A link that was asked for with no range serves any, on any connection, with no token."""
    data, url = large_file(scratch)
    link = link_of(scratch, url)
    for start, stop in ((0, 1), (1000, 900_000), (len(data) - 5, len(data)), (0, 1)):
        require_range(scratch, link, data, start, stop)


@belief()
def links_can_be_bound(scratch):
    """A link that was asked for with a range refuses others, which is why we never ask so."""
    data, url = large_file(scratch)
    link = link_of(scratch, url, "10-19")
    require_range(scratch, link, data)
    reply = scratch.ask("GET", link, "30-39")
    assert reply.status == 403


@belief()
def links_state_an_hour(scratch):
    """A link says that it lasts about an hour."""
    stated = re.search(r"[?&](X-Amz-)?Expires=(\d+)", link_of(scratch, large_file(scratch)[1]))
    seconds = stated and int(stated[2]) - (0 if stated[1] else time.time())
    assert seconds == pytest.approx(HOUR, rel=0.1)


@belief(slow=True)
def links_expire(scratch):
    """A link works for most of an hour and is then refused with a 403, while a new one works."""
    data, url = large_file(scratch)
    link = link_of(scratch, url)
    scratch.wait(0.9 * HOUR)
    require_range(scratch, link, data)
    scratch.wait(0.2 * HOUR)
    reply = scratch.ask("GET", link, "10-19")
    assert reply.status == 403
    require_range(scratch, link_of(scratch, url), data)


@belief()
def suffix_ranges(scratch):
    """Asked for the last bytes of a file, the CDN may refuse, but it never gives other bytes."""
    data, url = large_file(scratch)
    reply = scratch.ask("GET", link_of(scratch, url), "-100")
    print(f"A suffix range is answered with {reply.status}.")
    assert 400 <= reply.status < 500 or reply.body == {200: data, 206: data[-100:]}.get(
        reply.status
    )


@belief()
def small_shards_stay_out_of_git(scratch):
    """Our rules send even a tiny shard to LFS or Xet, and leave the metadata in git."""
    shards, metadata = ["a.zarr/x/c/0", "a.zarr/x/y/c/0/1"], ["a.zarr/zarr.json", "c/zarr.json"]
    scratch.add({ATTRIBUTES_FILE: with_rules(b"", shards + metadata)})
    scratch.add({path: os.urandom(20).hex().encode() for path in shards + metadata})
    assert [path for path in shards + metadata if scratch.file(path).lfs] == shards


@belief()
def copies_fit_a_commit(scratch):
    """One commit takes as many copies as we put into it, each of which keeps its file's hash."""
    large_file(scratch)
    for count in (limits.COMMIT_OPERATIONS, 1000, 4000):
        try:
            scratch.commit(
                [CommitOperationCopy("file.bin", f"{count}/{k}.bin") for k in range(count)]
            )
        except HfHubHTTPError as error:
            if count == limits.COMMIT_OPERATIONS:
                raise
            print(f"A commit of {count:,} copies is answered with {error.response.status_code}.")
            break
        print(f"A commit takes {count:,} copies.")
        assert scratch.file(f"{count}/{count - 1}.bin").lfs == scratch.file("file.bin").lfs


@belief(slow=True)
def file_cap(scratch):
    """A repo takes half as many files as the lowest known cap, and a refusal names the cause."""
    step = scratch.file_cap // 40
    for held in range(0, scratch.file_cap + 1, step):
        try:
            scratch.add({f"{held}/{k}.txt": b"x" for k in range(step)})
        except HfHubHTTPError as error:
            if held < scratch.file_cap // 2 or "too many files" not in str(error).lower():
                raise
            print(f"This repo is capped between {held:,} and {held + step:,} files.")
            return
    print(f"This repo takes more than {scratch.file_cap:,} files.")


@belief(slow=True)
def uncommitted_files_wait(scratch):
    """A large file that was sent can still be committed an hour later, and is then whole."""
    data = os.urandom(1_500_000)
    operation = CommitOperationAdd("late.bin", data)
    scratch.api.preupload_lfs_files(additions=[operation], **scratch.on_branch)
    assert not operation.path_or_fileobj, "it was not sent ahead"
    scratch.wait(HOUR)
    scratch.commit([operation])
    url = f"{scratch.endpoint}/datasets/{scratch.repo}/resolve/{scratch.name}/late.bin"
    require_range(scratch, link_of(scratch, url), data, 0, len(data))


def once_ready(scratch, look):
    for _ in range(60):
        if found := look():
            return found
        scratch.wait(15)
    raise TimeoutError("the viewer has shown nothing for 15 minutes")


@belief(within=contextlib.nullcontext, slow=True)
def the_viewer_shows_the_preview(scratch):
    """The viewer shows the preview's pictures, and the repo keeps the size that its card states."""
    if scratch.api.dataset_info(scratch.repo).private:
        pytest.skip("a private repo has a viewer only on a paid plan")
    with uploaded(scratch, 20_000), tempfile.TemporaryDirectory() as folder:
        readme = scratch.api.hf_hub_download(
            scratch.repo, "README.md", repo_type="dataset", cache_dir=folder
        )
        card = DatasetCard(Path(readme).read_text(encoding="utf-8")).data
        configs = {config["config_name"]: config for config in card["configs"]}
        config = configs.get(f"preview_{scratch.name}") or configs["preview"]
        table = config["config_name"], config["data_files"][0]["split"]
        shown = once_ready(scratch, lambda: scratch.first_rows(*table))
        kinds = {feature["name"]: feature["type"]["_type"] for feature in shown["features"]}
        assert (kinds["image"], kinds["label"]) == ("Image", "Value")
        assert shown["rows"]
        assert not any(row["truncated_cells"] for row in shown["rows"])
        scratch.wait(300)  # for the viewer to count the rows, and to offer a size of its own
        sizes = [tag.partition(":")[2] for tag in scratch.tags() if tag.startswith("size_categ")]
        assert sizes == card.size_categories


def in_bucket(scratch, files):
    """Write files into the bucket's folder, and return it as it is listed."""
    added = [(data, f"{scratch.name}/{path}") for path, data in files.items()]
    scratch.api.batch_bucket_files(scratch.bucket, add=added)
    listed = scratch.bucket_files(f"{scratch.name}/")
    return {path.removeprefix(f"{scratch.name}/"): file for path, file in listed.items()}


def resolved_in_bucket(scratch, path):
    key = quote(f"{scratch.name}/{path}", safe="")
    return scratch.ask("GET", f"{scratch.endpoint}/buckets/{scratch.bucket}/resolve/{key}")


def xet_hash(data):
    return File("", len(data)).with_xet(data).xet


@belief(within=Scratch.bucket_folder)
def bucket_round_trip(scratch):
    """A store in a bucket is replaced, read, also by zarr, and removed, and leaves nothing."""
    target, token = f"hf://buckets/{scratch.bucket}/{scratch.name}", scratch.token
    with tempfile.TemporaryDirectory() as folder:
        for seed in (0, 1):
            source = write_store(Path(folder, "a.zarr"), arrays := sample_arrays(40, seed))
            hubzarr.upload(source, target, overwrite=True, shard_size=1500, token=token)
        hubzarr.verify(target, source, token=token)
    for streaming in (True, False):
        dataset = hubzarr.load(target, streaming=streaming, token=token)
        np.testing.assert_array_equal(dataset["image"], arrays["image"])
    access = {"token": token, "endpoint": scratch.endpoint}
    stock = zarr.open_group(f"{target}/a.zarr", mode="r", storage_options=access)
    np.testing.assert_array_equal(stock["label"][:], arrays["label"])
    hubzarr.remove(target, "a", token=token)
    assert in_bucket(scratch, {}).keys() == {"README.md", "hubzarr.json"}


@belief(within=Scratch.bucket_folder)
def bucket_hashes_are_known_ahead(scratch):
    """A bucket lists a new file at once, under the Xet hash that we work out before we send it."""
    files = {"._small": b"1", "a b/large é": os.urandom(1_500_000)}
    listed = {path: file.xet_hash for path, file in in_bucket(scratch, files).items()}
    assert listed == {path: xet_hash(data) for path, data in files.items()}


@belief(within=Scratch.bucket_folder)
def bucket_prefixes_are_text(scratch):
    """A bucket lists all that begins with a prefix, also where that ends within a name."""
    in_bucket(scratch, {"sub/a": b"1", "submarine": b"2"})
    found = (scratch.bucket_files(f"{scratch.name}/{prefix}") for prefix in ("sub", "sub/"))
    assert [*map(len, found)] == [2, 1]


@belief(within=Scratch.bucket_folder)
def bucket_copies_outlast_their_source(scratch):
    """One batch makes 1,000 copies within a bucket, which show at once and outlast their source."""
    data, paths = os.urandom(1000), [f"{scratch.name}/{k}" for k in range(1000)]
    source = in_bucket(scratch, {"source": data})["source"]
    copies = [("bucket", scratch.bucket, source.xet_hash, path) for path in paths]
    scratch.api.batch_bucket_files(scratch.bucket, copy=copies)
    scratch.api.batch_bucket_files(scratch.bucket, delete=[source.path])
    found = scratch.api.get_bucket_paths_info(scratch.bucket, [*paths, source.path])
    assert {file.path: file.xet_hash for file in found} == dict.fromkeys(paths, source.xet_hash)
    require_range(scratch, resolved_in_bucket(scratch, "999").headers["Location"], data)


@belief(within=Scratch.bucket_folder)
def bucket_batches_name_their_failures(scratch):
    """An operation that fails in a batch is answered with 200 or 422, and leaves no file."""
    good = in_bucket(scratch, {"source": b"1"})["source"].xet_hash
    hashes = {"good": good, "bad": xet_hash(os.urandom(32))}
    copies = [("bucket", scratch.bucket, xet, f"{scratch.name}/{p}") for p, xet in hashes.items()]
    status = 200  # older clients keep quiet about it
    try:
        scratch.api.batch_bucket_files(scratch.bucket, copy=copies)
    except HfHubHTTPError as error:
        status = error.response.status_code
    left = in_bucket(scratch, {})
    print(f"The rest of a batch that fails in part {'lands' if 'good' in left else 'is dropped'}.")
    assert status in (200, 422)
    assert "bad" not in left


@belief(within=Scratch.bucket_folder)
def bucket_links_are_reusable(scratch):
    """A GET in a bucket is redirected with the file's Xet hash, to a link that serves any range."""
    in_bucket(scratch, {"a/file": (data := os.urandom(1_500_000))})
    reply = resolved_in_bucket(scratch, "a/file")
    assert (reply.status, reply.headers.get("X-Xet-Hash")) == (302, xet_hash(data))
    for start, stop in ((0, 1), (1000, 900_000), (0, 1)):
        require_range(scratch, reply.headers["Location"], data, start, stop)
    assert resolved_in_bucket(scratch, "a/absent").status == 404


@belief(within=Scratch.bucket_folder)
def bucket_links_keep_their_file(scratch):
    """Once a file is replaced, the bucket states its new hash, and old links never lead to it."""
    in_bucket(scratch, {"file": (old := os.urandom(1000))})
    link = resolved_in_bucket(scratch, "file").headers["Location"]
    in_bucket(scratch, {"file": (new := os.urandom(1000))})
    assert resolved_in_bucket(scratch, "file").headers.get("X-Xet-Hash") == xet_hash(new)
    reply = scratch.ask("GET", link, "10-39")
    print(f"The link of a file that was replaced is answered with {reply.status}.")
    assert 400 <= reply.status < 500 or reply.body == old[10:40]


def verdict_on(hub, name, private=False):
    hub.create_repo("org/data", private=private)
    hub.put_bucket("org/bucket", {"theirs": b"1"})
    return objection(BELIEFS[name], StandIn(hub, "org/data", "org/bucket"))


@pytest.mark.skipif(not (REPO and TOKEN), reason="set HUBZARR_LIVE_REPO and HUBZARR_LIVE_TOKEN")
@pytest.mark.parametrize("name", BELIEFS)
def test_the_real_hub(name, monkeypatch):
    if BELIEFS[name].slow and SLOW != "1":
        pytest.skip("set HUBZARR_LIVE_SLOW=1")
    if name.startswith("bucket") and not BUCKET:
        pytest.skip("set HUBZARR_LIVE_BUCKET")
    monkeypatch.undo()  # the short pauses between retries
    monkeypatch.setenv("HF_ENDPOINT", endpoint := "https://huggingface.co")
    if wrong := objection(BELIEFS[name], Scratch(endpoint, TOKEN, REPO, BUCKET)):
        pytest.fail(wrong, pytrace=False)


@pytest.mark.parametrize("name", BELIEFS)
def test_the_stand_in_agrees_and_nothing_else_is_touched(name):
    with LocalHub(xet=name == "uncommitted_files_wait") as hub:
        assert verdict_on(hub, name, private=name.startswith("links")) is None

        paths = {request.path for request in hub.requests if request.kind != "cdn"}
        unowned = {path for path in paths if not re.search("/org/(data|bucket)", path)}
        assert unowned <= {"/api/validate-yaml", "/api/repos/create", "/api/agent-harnesses"}
        assert (hub.repos, hub.branches("org/data")) == (["org/data"], ["main"])
        assert not any(".zarr" in path for path in hub.files("org/data"))
        assert hub.bucket_files("org/bucket") == {"theirs": b"1"}


def allowing(**limits):
    return lambda hub, _: vars(hub._state.allowances).update(limits)


OTHER_HUBS = {
    "links_are_reusable": lambda hub, _: hub.faults.append(Fault(403, "cdn", skip=1)),
    "links_can_be_bound": lambda hub, _: hub.faults.append(Fault(500, "cdn", skip=1)),
    "links_state_an_hour": lambda hub, _: setattr(hub, "link_lifetime", 600),
    "links_expire": lambda hub, _: setattr(hub, "link_lifetime", 2 * HOUR),
    "suffix_ranges": lambda hub, _: hub.faults.append(Fault(206, "cdn")),
    "small_shards_stay_out_of_git": lambda hub, _: setattr(
        hub._state, "_honour_gitattributes", False
    ),
    "copies_fit_a_commit": allowing(timely_operations=100),
    "bucket_copies_outlast_their_source": lambda hub, _: hub.faults.append(
        Fault("partial", "batch", skip=1)
    ),
    "bucket_batches_name_their_failures": lambda hub, _: hub.faults.append(
        Fault(400, "batch", skip=1)
    ),
    "bucket_links_are_reusable": lambda hub, _: hub.faults.append(Fault(403, "cdn", skip=1)),
    "bucket_links_keep_their_file": allowing(links_follow_paths=True),
    "file_cap": allowing(repo_files=10),
    "uncommitted_files_wait": lambda _, patch: patch.setattr(StandIn, "blob_lifetime", 600),
    "the_viewer_shows_the_preview": lambda _, patch: patch.setattr(
        StandIn, "tags", lambda _: ["size_categories:n<1K"]
    ),
}


@pytest.mark.parametrize("name", OTHER_HUBS)
def test_a_wrong_belief_is_named_without_secrets(hub, name, monkeypatch):
    OTHER_HUBS[name](hub, monkeypatch)

    verdict = verdict_on(hub, name)

    assert BELIEFS[name].__doc__ in verdict
    assert not re.search(f"{hub.token}|Signature", verdict)
    assert hub.branches("org/data") == ["main"]
