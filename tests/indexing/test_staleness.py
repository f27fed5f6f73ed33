"""An index that no longer describes its stores gives an error, and a harmless commit does not."""

import json
import pickle
import shutil
import warnings

import numpy as np
import pytest
import xarray as xr
import zarr
from huggingface_hub import HfApi, constants

import hubzarr
from hubzarr import HubzarrError
from hubzarr.testing import Fault
from released.contents import RELEASE
from support.stores import REPO, counted_warnings, requests_of

STALE = "hubzarr index"
READERS = {
    "stream": lambda target, **more: hubzarr.load(target, streaming=True, **more)["t"],
    "row": lambda target, **more: hubzarr.load(target, streaming=True, **more)[0],
    "download": lambda target, **more: hubzarr.load(target, **more)["t"],
    "zarr": lambda target, **more: hubzarr.open_zarr(target, **more)["t"].attrs,
    "xarray": lambda target, **more: hubzarr.open_xarray(target, **more)["t"].encoding,
}
stream, download = READERS["stream"], READERS["download"]

pytestmark = pytest.mark.filterwarnings("error:.*without a check")


def write(path, zarr_format=3, size=10, written=8, chunk=2):
    """An array of which the last chunks are not written yet."""
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    dims = {"dimension_names": ["n"]} if zarr_format == 3 else {}
    attributes = {"scale_factor": 2.0} | ({} if dims else {"_ARRAY_DIMENSIONS": ["n"]})
    array = group.create_array(
        "t", shape=size, chunks=chunk, dtype="i4", fill_value=-1, attributes=attributes, **dims
    )
    array[:written] = np.arange(written)
    zarr.consolidate_metadata(path)
    return array


def correct(hub, *paths):
    files = hub.files(REPO)
    assert all(b"2.0" in files[path] for path in paths)
    hub.put(REPO, {path: files[path].replace(b"2.0", b"3.0") for path in paths})


def push(folder):
    HfApi().create_repo(REPO, repo_type="dataset", exist_ok=True)
    HfApi().upload_folder(repo_id=REPO, repo_type="dataset", folder_path=folder)


def questions(hub):
    return requests_of(hub, "api", "tree")


def assert_refused(target):
    for read in READERS.values():
        with pytest.raises(HubzarrError, match=STALE):
            read(target)


@pytest.fixture
def uploaded(hub, tmp_path):
    write(tmp_path / "a.zarr", size=8)
    hubzarr.upload(tmp_path / "a.zarr", REPO, preview=False)
    hub.requests.clear()
    return hub


@pytest.mark.filterwarnings("ignore:.*(consolidated metadata|two places)")
class TestCorrectedMetadata:
    @pytest.mark.parametrize(
        "paths", [["t/zarr.json"], ["zarr.json"], ["t/zarr.json", "zarr.json"]]
    )
    def test_after_an_upload(self, uploaded, tmp_path, paths):
        before = uploaded.commits(REPO)[-1]
        correct(uploaded, *(f"a.zarr/{path}" for path in paths))

        assert_refused(REPO)
        assert stream(REPO, revision=before)[1] == 2
        hubzarr.index(REPO)

        assert stream(REPO)[1] == download(REPO)[1] == hubzarr.open_xarray(REPO)["t"][1] == 3
        copy = HfApi().snapshot_download(REPO, repo_type="dataset", local_dir=tmp_path / "copy")
        for consolidated in (True, False):
            assert xr.open_zarr(f"{copy}/a.zarr", consolidated=consolidated)["t"][1] == 3
        assert not hubzarr.index(REPO).changed

    @pytest.mark.parametrize(
        ("zarr_format", "path"), [(2, "t/.zattrs"), (2, ".zmetadata"), (3, "zarr.json")]
    )
    def test_after_indexing_in_place(self, hub, tmp_path, zarr_format, path):
        write(tmp_path / "a.zarr", zarr_format)
        hub.put(REPO, tmp_path)
        hubzarr.index(REPO, preview=False)
        correct(hub, f"a.zarr/{path}")
        theirs = {p: data for p, data in hub.files(REPO).items() if p.startswith("a.zarr")}

        assert_refused(REPO)
        hubzarr.index(REPO)

        assert not hubzarr.index(REPO).changed
        assert stream(REPO)[1] == 3
        assert theirs.items() <= hub.files(REPO).items()

    @pytest.mark.parametrize("packed", [True, False])
    @pytest.mark.parametrize("path", ["t/zarr.json", "zarr.json"])
    def test_in_a_folder(self, tmp_path, packed, path):
        write(tmp_path / "source/a.zarr")
        folder = tmp_path / ("packed" if packed else "source")
        hubzarr.pack(tmp_path / "source/a.zarr", folder) if packed else hubzarr.index(folder)
        file = folder / "a.zarr" / path
        file.write_text(file.read_text().replace("2.0", "3.0"))

        with pytest.raises(HubzarrError, match=STALE):
            stream(folder)
        hubzarr.index(folder)

        assert stream(folder)[1] == 3
        hubzarr.index(folder, check=True)

    def test_a_copy_that_was_stale_before_does_not_come_to_count(self, tmp_path):
        write(tmp_path / "a.zarr").attrs["scale_factor"] = 3.0
        hubzarr.index(tmp_path)
        root = tmp_path / "a.zarr/zarr.json"
        root.write_text(json.dumps(json.loads(root.read_text()) | {"attributes": {"title": "T"}}))

        hubzarr.index(tmp_path)

        assert stream(tmp_path)[1] == 3

    def test_an_append_does_not_undo_it(self, uploaded, tmp_path):
        correct(uploaded, "a.zarr/t/zarr.json", "a.zarr/zarr.json")
        write(tmp_path / "more/a.zarr", size=4, written=4)

        with pytest.raises(HubzarrError, match=STALE):
            hubzarr.upload(tmp_path / "more/a.zarr", REPO, append=True)

    def test_in_a_repo_of_the_release(self, hub, tmp_path):
        shutil.unpack_archive(RELEASE / "xarray.zip", tmp_path)
        hub.put(REPO, tmp_path / "repo")
        path = max((p for p in hub.files(REPO) if p.endswith("zarr.json")), key=len)
        document = json.loads(hub.files(REPO)[path])
        document["attributes"]["add_offset"] = 1
        hub.put(REPO, {path: json.dumps(document).encode()})

        with pytest.raises(HubzarrError, match=f"{path} has changed"):
            hubzarr.load(REPO, streaming=True)[:]


def add_array(array):
    group = zarr.open_group(array.store, use_consolidated=False)
    group.create_array("u", data=np.arange(10), attributes={"_ARRAY_DIMENSIONS": ["n"]})


GAINS = {
    "chunk": lambda array: array.__setitem__(slice(8, 10), 7),
    "array": add_array,
    "rows": lambda array: array.resize((12,)),
}


@pytest.mark.parametrize("gain", GAINS)
@pytest.mark.parametrize(("zarr_format", "store"), [(2, "a.zarr"), (3, "")])
def test_a_folder_that_grew_after_it_was_indexed(hub, tmp_path, gain, zarr_format, store):
    array = write(tmp_path / store, zarr_format)
    hubzarr.index(tmp_path, preview=False)
    push(tmp_path)
    assert len(stream(REPO)) == 10
    GAINS[gain](array)
    push(tmp_path)

    assert_refused(REPO)
    with pytest.raises(HubzarrError, match=STALE):
        stream(tmp_path)


def test_a_store_that_was_empty(hub, tmp_path):
    array = write(tmp_path / "a.zarr", size=0, written=0)
    hubzarr.index(tmp_path, preview=False)
    array.append(np.arange(4))
    hub.put(REPO, tmp_path)

    for target in (REPO, tmp_path):
        with pytest.raises(HubzarrError, match=STALE):
            list(hubzarr.load(target, streaming=True))


def test_selecting_times_that_were_added_since(hub, tmp_path):
    xr.Dataset({"t": ("time", [1, 2])}, {"time": [0, 1]}).to_zarr(store := tmp_path / "a.zarr")
    hubzarr.index(tmp_path, preview=False)
    xr.Dataset({"t": ("time", [3])}, {"time": [2]}).to_zarr(store, append_dim="time")
    hub.put(REPO, tmp_path)

    with pytest.raises(HubzarrError, match=STALE):
        hubzarr.load(REPO, streaming=True).sel(time=slice(2, 9))
    with pytest.raises(HubzarrError, match=STALE):
        hubzarr.open_xarray(REPO)


@pytest.mark.parametrize(("size", "written"), [(10**9, 2), (660, 650)])
def test_empty_chunks_that_are_too_many_for_the_first_request(hub, tmp_path, size, written):
    write(tmp_path / "a.zarr", 2, size, 1, chunk=1)
    chunk = (tmp_path / "a.zarr/t/0").read_bytes()
    hub.put(REPO, tmp_path)
    hub.put(REPO, {f"a.zarr/t/{k}": chunk for k in range(written)})
    hubzarr.index(REPO, preview=False)
    hub.requests.clear()
    assert np.isnan(hubzarr.load(REPO, streaming=True)[655]["t"])
    assert len(questions(hub)) == 2

    hub.put(REPO, {"a.zarr/t/655": chunk})

    with pytest.raises(HubzarrError, match="t/655 is new"):
        hubzarr.load(REPO, streaming=True)[655]
    with pytest.raises(HubzarrError, match="t/655 is new"):
        hubzarr.open_zarr(REPO)["t"][655]


@pytest.mark.parametrize("in_place", [True, False])
def test_harmless_commits(hub, tmp_path, in_place):
    write(tmp_path / "a.zarr", size=8)
    if in_place:
        hub.put(REPO, tmp_path)
        hubzarr.index(REPO, preview=False)
    else:
        hubzarr.upload(tmp_path / "a.zarr", REPO, preview=False)
    others = ["README.md", "b.txt", "a.zarr/LICENSE", "a.zarr/t/.DS_Store", "a.zarr/notes/a.txt"]
    hub.put(REPO, dict.fromkeys(others, b"Hello"))
    HfApi().super_squash_history(REPO, repo_type="dataset")
    hub.put("org/duplicate", dict(hub.files(REPO)))

    for target in (REPO, "org/duplicate"):
        assert stream(target).tolist() == download(target).tolist() == [*range(0, 16, 2)]


class TestCost:
    def test_one_request_beside_the_others(self, hub, tmp_path):
        write(tmp_path / "a.zarr", size=40, written=2)
        hubzarr.pack(tmp_path / "a.zarr", tmp_path / "packed", shard_size="100B")
        hub.put(REPO, tmp_path / "packed")
        hub.latency = 0.5  # so that requests sent together overlap, even on a busy machine

        assert [row["t"] for row in hubzarr.load(REPO, streaming=True)] == [0, 2, *[-2] * 38]

        assert len(questions(hub)) == 1
        assert hub.round_trips() <= 4

    def test_stores_share_requests_and_fail_alone(self, hub, tmp_path):
        write(tmp_path / "a.zarr", size=2, written=2)
        store = {p.relative_to(tmp_path / "a.zarr"): p for p in tmp_path.rglob("*") if p.is_file()}
        files = {
            f"{k}.zarr/{p}": file.read_bytes() for k in range(300) for p, file in store.items()
        }
        hub.put(REPO, files)
        hubzarr.index(REPO, preview=False)
        correct(hub, "1.zarr/t/zarr.json")
        hub.requests.clear()
        dataset = hubzarr.load(REPO, streaming=True)

        assert dataset[5::8]["t"].tolist() == [2] * 75
        with pytest.raises(HubzarrError, match=r"/1\.zarr/t/zarr\.json has changed"):
            dataset[2]
        assert len(questions(hub)) <= 4

    def test_no_row_comes_before_the_answer(self, uploaded):
        correct(uploaded, "a.zarr/t/zarr.json")
        uploaded.faults.append(Fault("stall", kind="api", wait=0.3))

        with pytest.raises(HubzarrError, match=STALE):
            next(iter(hubzarr.load(REPO, streaming=True)))

    # libcurl itself asks again, up to five times, when connections that were idle are reset.
    @pytest.mark.parametrize(("action", "requests"), [(429, 1), (404, 1), (503, 3), ("reset", 8)])
    def test_it_is_given_up_with_a_warning(self, uploaded, action, requests):
        uploaded.faults.append(Fault(action, kind="api", times=None, wait=3600))

        with counted_warnings("without a check") as caught:
            assert stream(REPO)[1] == 2

        assert len(caught) == 1 <= len(questions(uploaded)) <= requests

    def test_a_pickled_array_does_not_ask_again(self, uploaded):
        lazy = hubzarr.open_xarray(REPO)

        assert pickle.loads(pickle.dumps(lazy))["t"].values[1] == 2
        assert len(questions(uploaded)) == 1


class TestCache:
    def test_the_answer_is_kept(self, uploaded, monkeypatch):
        assert download(REPO)[1] == download(REPO)[1] == 2
        assert len(questions(uploaded)) == 1

        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert download(REPO)[1] == 2

    def test_going_offline_does_not_hide_a_change(self, uploaded, monkeypatch):
        download(REPO)
        correct(uploaded, "a.zarr/t/zarr.json")
        with pytest.raises(HubzarrError, match=STALE):
            download(REPO)

        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(HubzarrError, match=STALE):
            download(REPO)

    def test_files_that_the_release_cached_under_the_indexed_commit(
        self, hub, tmp_path, monkeypatch
    ):
        write(tmp_path / "a.zarr")
        indexed = hub.put(REPO, tmp_path)
        hubzarr.index(REPO, preview=False)
        HfApi().snapshot_download(REPO, repo_type="dataset", revision=indexed)
        HfApi().hf_hub_download(REPO, "hubzarr.json", repo_type="dataset")

        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        with warnings.catch_warnings(action="error"):
            assert download(REPO)[1] == 2
