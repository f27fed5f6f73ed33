"""A bucket as a source and a target, and its readers while it changes."""

import json
import pickle
import shutil

import numpy as np
import pytest
import zarr
from huggingface_hub import HfApi

import hubzarr
from hubzarr.errors import HubError, StaleIndexError, UsageError
from hubzarr.testing import Fault, _buckets, _routes
from hubzarr.testing._http import Reply
from support.buckets import BUCKET, ROOT, TARGET, inside, leftovers
from support.publishing import SMALL, folder_files, joined, loaded, same, source
from support.stores import REPO, requests_of, run

pytest.importorskip("hf_xet")


@pytest.fixture
def old(hub, tmp_path):
    store, arrays = source(tmp_path, 40)
    hubzarr.upload(store, TARGET, **SMALL)
    return arrays


def replace(tmp_path):
    """With a store whose files have the same sizes."""
    store, arrays = source(tmp_path, 40, seed=1)
    hubzarr.upload(store, TARGET, overwrite=True, **SMALL)
    return arrays


def put(hub, prefix, folder):
    hub.put_bucket(BUCKET, {f"{prefix}/{p}": data for p, data in folder_files(folder).items()})


def test_every_command(hub, tmp_path):
    store, arrays = source(tmp_path, 40)
    assert run("upload", store, TARGET, "--dry-run").exit_code == 0
    assert not requests_of(hub, "batch")
    assert TARGET in run("upload", store, f"{TARGET}/", "--private").output
    assert HfApi().bucket_info(BUCKET).private
    files = inside(hub)
    assert {path.split("/")[0] for path in files} == {
        "README.md", "hubzarr.json", ".hubzarr", "a.hubzarr", "a.zarr",
    }  # fmt: skip
    assert f'"{TARGET}/a.zarr"' in files["README.md"].decode()
    assert same(loaded(TARGET), arrays)
    assert same(hubzarr.load(TARGET)[:], arrays)
    for group in (hubzarr.open_zarr(TARGET), zarr.open_group(f"{TARGET}/a.zarr", mode="r")):
        assert np.array_equal(group["image"][:], arrays["image"])
    assert "image" in run("info", TARGET).output
    assert TARGET in hubzarr.view(TARGET, tmp_path / "page.html").read_text()
    assert hubzarr.verify(TARGET, store).compared_arrays == 2

    hub.requests.clear()
    assert "Nothing to do" in run("upload", store, TARGET).output
    assert not hubzarr.index(TARGET).changed
    assert not requests_of(hub, "batch")
    hub.put_bucket(BUCKET, {"sub/hubzarr.json": None})
    assert run("index", TARGET).output.startswith("Wrote the index")
    assert inside(hub) == files
    hubzarr.remove(TARGET, "a")
    assert inside(hub).keys() == {"README.md", "hubzarr.json"}
    with pytest.raises(HubError, match="bucket org/bucket was not found"):
        hubzarr.load(TARGET, token=False)


def test_update_and_xarray(hub, tmp_path):
    xr = pytest.importorskip("xarray")
    values = np.random.default_rng(0).random((60, 50))
    whole = xr.Dataset({"t": (("time", "x"), values)}, {"time": np.arange(60)}).chunk(time=10)
    hubzarr.upload(whole.isel(time=slice(40)), TARGET, name="a", shard_size=4000)
    whole["t"][35] = 0
    plan = hubzarr.upload(whole.isel(time=slice(20, None)), TARGET, update=True)
    assert (plan.rows_added, plan.rows_replaced) == (20, 1)
    xr.testing.assert_equal(hubzarr.open_xarray(TARGET), whole)
    hubzarr.index(TARGET, check=True)


def test_streaming_resolves_each_file_once(hub, old, tmp_path):
    hub.requests.clear()
    dataset = hubzarr.load(TARGET, streaming=True, cache=tmp_path / "cache")
    assert [row["label"] for row in dataset] == [*old["label"]]
    paths = [request.path for request in requests_of(hub, "resolve")]
    assert len(paths) == len({*paths})
    assert not requests_of(hub, "tree")
    assert len(requests_of(hub, "api")) == 1
    hub.requests.clear()
    assert same(loaded(TARGET, cache=tmp_path / "cache"), old)
    assert not [request for request in requests_of(hub, "cdn") if "/c/" in request.path]


@pytest.mark.parametrize("links", ["keep the old file", "expire", "follow the path"])
@pytest.mark.parametrize("cache", [False, True])
def test_an_open_reader_never_mixes(hub, old, tmp_path, links, cache):
    hub._state.allowances.links_follow_paths = links == "follow the path"
    dataset = hubzarr.load(TARGET, streaming=True, cache=cache)
    dataset[0]
    copy, new = pickle.dumps(dataset), replace(tmp_path)
    if links == "expire":
        hub.expire_links()
    for reader in (dataset, pickle.loads(copy)):
        if reader is dataset and links == "keep the old file":
            assert np.array_equal(reader[15]["image"], old["image"][15])
        elif not cache:
            with pytest.raises(StaleIndexError):
                reader[15]
        with pytest.raises(StaleIndexError):
            reader[35]
    assert same(loaded(TARGET, cache=cache), new)


@pytest.mark.parametrize("streaming", [True, False])
def test_a_file_that_is_replaced_between_its_link_and_its_bytes(hub, old, streaming):
    hub._state.allowances.links_follow_paths = True
    shards = {
        f"sub/a.zarr/image/c/{k}/0/0": inside(hub)[f"a.zarr/image/c/{1 - k}/0/0"] for k in (0, 1)
    }
    hub.faults.append(Fault(lambda _: hub.put_bucket(BUCKET, shards), "cdn", "image/c/0"))
    with pytest.raises(StaleIndexError, match="was replaced"):
        hubzarr.load(TARGET, streaming=streaming)[0]


def test_downloads_keep_their_version_and_serve_offline(hub, old, tmp_path, monkeypatch):
    before = hubzarr.load(TARGET)
    new = replace(tmp_path)
    assert same(hubzarr.load(TARGET)[:], new)
    assert same(before[:], old)
    assert same(pickle.loads(pickle.dumps(before))[:], old)
    hub.requests.clear()
    hubzarr.load(TARGET)
    assert not [request for request in requests_of(hub, "cdn") if "/c/" in request.path]
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert same(hubzarr.load(TARGET)[:], new)


def test_loose_stores_are_indexed_in_place(hub, tmp_path):
    hub._state.allowances.bucket_page = 7
    store, arrays = source(tmp_path, 40)
    for prefix in ("sub/a.zarr", "submarine/b.zarr"):
        put(hub, prefix, store)
    hub.put_bucket(BUCKET, dict.fromkeys(["sub/", "sub/a.zarr/", "sub/a.zarr/image/"], b""))
    before = hub.bucket_files(BUCKET)
    with pytest.warns(match="no index"):
        assert same(loaded(TARGET), arrays)
    with pytest.warns(match="no index"):
        assert same(hubzarr.load(f"{TARGET}/a.zarr")[:], arrays)
    hubzarr.index(TARGET, output=tmp_path / "index.json")
    assert hubzarr.index(TARGET).stores == 1
    assert not hubzarr.index(TARGET).changed
    assert before.items() <= hub.bucket_files(BUCKET).items()
    assert not leftovers(hub)
    assert same(loaded(TARGET), arrays)

    hub.put_bucket(BUCKET, {"sub/a.zarr/image/0.0.0": before["sub/a.zarr/image/1.0.0"]})
    for index in (None, tmp_path / "index.json"):
        with pytest.raises(StaleIndexError, match=r"0\.0\.0 was replaced"):
            loaded(TARGET, index=index)
    hubzarr.index(TARGET)
    hub.put_bucket(BUCKET, {"sub/a.zarr/image/.zattrs": b'{"units": "K"}'})
    with pytest.raises(StaleIndexError, match="zattrs"):
        loaded(TARGET)


@pytest.mark.parametrize("path", ["sub", "sub/a.zarr", "su?/*.zarr", "zips/a.zarr.zip"])
def test_as_a_source(hub, old, tmp_path, path):
    put(hub, "submarine/b.zarr", source(tmp_path, 10)[0])
    archive = shutil.make_archive(tmp_path / "a.zarr", "zip", source(tmp_path, 40)[0])
    hub.put_bucket(BUCKET, {"zips/a.zarr.zip": (tmp_path / archive).read_bytes()})
    hubzarr.upload(f"{ROOT}/{path}", REPO, **SMALL)
    assert same(loaded(), old)


def test_a_source_is_not_overwritten(hub, tmp_path):
    store, old = source(tmp_path, 40)
    put(hub, "sub/a.zarr", store)
    for target in (TARGET, f"{TARGET}/a.zarr/inner"):
        with pytest.raises(UsageError, match="never changed"):
            hubzarr.upload(f"{TARGET}/a.zarr", target, overwrite=True)
    hubzarr.upload(f"{TARGET}/a.zarr", f"{ROOT}/other")
    assert same(loaded(f"{ROOT}/other"), old)


def test_a_dataset_within_another_is_left_alone(hub, old, tmp_path):
    before, (store, arrays) = inside(hub), source(tmp_path, 10, seed=2)
    assert "datasets below it: 'sub'" in run("info", ROOT).output
    hubzarr.upload(store, ROOT)
    assert hubzarr.index(ROOT).stores == 1
    assert same(loaded(ROOT), arrays)
    with pytest.raises(UsageError, match="dataset of its own"):
        hubzarr.upload(store, ROOT, split="sub")
    assert inside(hub) == before


def test_a_part_of_a_dataset_does_not_become_one(hub, tmp_path):
    store, _ = source(tmp_path, 10)
    hubzarr.upload(store, TARGET, split="test")
    before = inside(hub)
    for part in ("test", "test/a.zarr", "test/a.zarr/more"):
        for command in (["index"], ["upload", store]):
            assert f"part of the dataset {TARGET}." in run(*command, f"{TARGET}/{part}").output
    assert inside(hub) == before
    hubzarr.upload(store, f"{TARGET}/tes")


def test_a_reader_without_an_index_does_not_list_half_an_upload(hub, old):
    files = hub.bucket_files(BUCKET)
    hub.put_bucket(BUCKET, dict.fromkeys(files))
    half = {p: data for p, data in files.items() if "label" not in p}
    hub.faults.append(Fault(lambda _: hub.put_bucket(BUCKET, half), "api"))
    with pytest.raises(StaleIndexError, match="began to change"):
        loaded(TARGET)


@pytest.mark.parametrize("head", [200, 302])
def test_a_hub_that_describes_a_file_only_to_a_head_request(hub, old, tmp_path, monkeypatch, head):
    def resolve(call):
        reply = _buckets.resolve(call)
        if call.exchange.method == "GET":
            return Reply(302, {"Location": reply.headers["Location"]})
        return Reply(head, reply.headers, hub.bucket_files(BUCKET)[call.path] * (head == 200))

    monkeypatch.setitem(_routes._BUCKET_ROUTES, ("GET", "resolve"), ("download", resolve))
    dataset = hubzarr.load(TARGET, streaming=True)
    assert same(dataset[:], old)
    hub.expire_links()
    new = replace(tmp_path)
    with pytest.raises(StaleIndexError):
        dataset[:]
    assert same(hubzarr.load(TARGET)[:], new)


@pytest.mark.filterwarnings("ignore::hubzarr.errors.HubzarrWarning")
def test_a_packed_folder_that_was_copied_there(hub, tmp_path):
    store, arrays = source(tmp_path, 40)
    hubzarr.pack(store, tmp_path / "packed", **SMALL)
    put(hub, "sub", tmp_path / "packed")
    hubzarr.verify(TARGET)
    unread = hubzarr.load(TARGET, streaming=True)
    with pytest.warns(match="made elsewhere"):
        assert same(loaded(TARGET), arrays)
    assert same(hubzarr.load(TARGET)[:], arrays)
    more, added = source(tmp_path, 10, seed=3)
    hubzarr.upload(more, TARGET, append=True, **SMALL)
    assert same(loaded(TARGET), joined(arrays, added))
    new = replace(tmp_path)
    with pytest.raises(StaleIndexError):
        unread[:]
    assert same(loaded(TARGET), new)
    assert b"sha256" not in inside(hub)["hubzarr.json"]


def test_a_bucket_that_was_copied_to_a_folder(hub, old, tmp_path):
    HfApi().sync_bucket(TARGET, str(folder := tmp_path / "synced"), quiet=True)
    assert same(loaded(folder), old)
    assert hubzarr.verify(folder).files
    (shard := folder / "a.zarr/image/c/0/0/0").write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(hubzarr.HubzarrError, match="hash differs"):
        hubzarr.verify(folder)


def test_the_limits_of_a_repo_do_not_apply(hub, tmp_path):
    hub.put_bucket(BUCKET, {"one": b"1"})
    files = hub._state.buckets[BUCKET].files
    files |= {f"sub/theirs/{number}": files["one"] for number in range(10_050)}
    store, _ = source(tmp_path, 10)
    assert json.loads(run("upload", store, TARGET, "--dry-run", "--json").stdout)["stores"]
    assert run("upload", store, TARGET, "--dry-run", "--max-files", 10_000).exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", TARGET, "--revision", "v1"], "Leave out --revision"),
        (["index", TARGET, "--create-pr"], "Leave out --create-pr"),
        (["upload", "SOURCE", TARGET, "--revision", "main"], "Leave out --revision"),
        (["upload", "SOURCE", TARGET, "--create-pr"], "Leave out --create-pr"),
        (["upload", "SOURCE", TARGET, "--private"], "is public"),
        (["upload", "SOURCE", f"{TARGET}/../up"], "'..'"),
        (["info", f"{ROOT}@v1"], "revision"),
        (["info", "hf://buckets/org"], "hf://buckets/ORG/NAME"),
        (["info", "hf://buckets/org/absent"], "bucket org/absent was not found"),
        (["index", "hf://buckets/org/absent"], "bucket org/absent was not found"),
        (["info", f"{ROOT}/absent"], "holds no Zarr store"),
        (["upload", f"{ROOT}/absent", REPO], "no Zarr store"),
    ],
)
def test_refusals(hub, tmp_path, arguments, message):
    hub.put_bucket(BUCKET, {"absently": b"1"})
    store, _ = source(tmp_path, 10)
    result = run(*(store if each == "SOURCE" else each for each in arguments))
    assert result.exit_code
    assert message in result.output
    assert not requests_of(hub, "batch")
