"""Repos that hubzarr did not write: indexing them where they lie, and reading them."""

import json
import pickle
import shutil
import warnings
import zipfile

import datasets
import numpy as np
import pytest
import xarray as xr
import zarr
from huggingface_hub import HfApi

import hubzarr
from hubzarr import HubzarrError, HubzarrWarning
from support.index_schema import assert_valid
from support.stores import REPO, counted_warnings, requests_of, run, sample_arrays, write_store


def labels(target=REPO, **options):
    return hubzarr.load(target, **{"streaming": True, **options})["label"].tolist()


def zipped(store, method=zipfile.ZIP_STORED, inner=""):
    with zipfile.ZipFile(f"{store}.zip", "w", method) as archive:
        for path in sorted(store.rglob("*")):
            archive.write(path, inner + str(path.relative_to(store)))
    shutil.rmtree(store)


@pytest.fixture
def folder(tmp_path):
    """Five stores of 20 rows that are written in five ways."""
    folder = tmp_path / "repo"
    stores = [
        write_store(folder / f"part_{k}.zarr", sample_arrays(20, k, 20 * n), 5, **options)
        for n, (k, options) in enumerate(
            {1: {}, 2: {"zarr_format": 3}, 3: {}, 10: {}, 11: {"zarr_format": 3}}.items()
        )
    ]
    sharded = zarr.open_group(stores[4])
    sharded.create_array(
        "label", data=np.arange(80, 100), chunks=(5,), shards=(10,), overwrite=True
    )
    zarr.consolidate_metadata(stores[0])
    zipped(stores[2])
    zipped(stores[3], zipfile.ZIP_DEFLATED, "part_10.zarr/")
    zipped(stores[4], inner="inner/")
    return folder


@pytest.fixture
def repo(hub, folder):
    hub.put(REPO, folder)
    return hub


def test_one_commit_and_then_none(repo):
    before, commits = dict(repo.files(REPO)), len(repo.commits(REPO))

    assert "5 stores, 100 rows" in run("index", REPO).stdout
    assert "up to date" in run("index", REPO).stdout

    assert len(repo.commits(REPO)) == commits + 1
    assert {path: repo.files(REPO)[path] for path in before} == before
    assert labels() == labels(streaming=False) == list(range(100))
    assert hubzarr.verify(REPO).files == len(before) - 1
    assert datasets.load_dataset(REPO, "preview", split="preview")["label"] == list(range(100))


def test_a_folder_is_indexed_alike(folder):
    hubzarr.index(folder)

    assert_valid(folder)
    assert labels(folder) == list(range(100))


def test_indexing_reads_no_chunks_without_a_preview(hub, tmp_path):
    for k in range(20):
        write_store(tmp_path / f"{k}.zarr", sample_arrays(20, k))
    hub.put(REPO, tmp_path)

    hubzarr.index(REPO, preview=False)

    names = {request.path.rpartition("/")[2] for request in requests_of(hub, "resolve")}
    assert names <= {".zgroup", ".zarray", ".zattrs"}
    assert len(requests_of(hub, "resolve")) <= 5  # files with the same contents are read once
    assert b"viewer: false" in hub.files(REPO)["README.md"]


def test_zip_members_are_read_by_range(repo, folder):
    hubzarr.index(REPO)
    with zipfile.ZipFile(folder / "part_3.zarr.zip") as archive:
        directory = archive.start_dir
    repo.requests.clear()

    assert labels(data_files="part_3*") == list(range(40, 60))

    ranges = [request.range for request in requests_of(repo, "cdn")]
    assert 0 < len(ranges) <= 2
    assert all(int(text.rpartition("-")[2]) < directory for text in ranges)


@pytest.mark.parametrize(
    ("data_files", "first_rows"),
    [
        ("part_1.zarr", [0]),
        ("part_1*", [0, 60, 80]),
        (["part_2", "./part_1.zarr/"], [20, 0]),
        ("**/*.zarr.zip", [40, 60, 80]),
        ({"train": "part_2.zarr", "test": "part_1.zarr"}, [20]),
    ],
)
@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.filterwarnings("ignore:.*has no index")
def test_data_files(repo, data_files, first_rows, indexed):
    if indexed:
        hubzarr.index(REPO)

    assert labels(data_files=data_files)[::20] == first_rows


def test_without_an_index_one_is_built_and_that_is_said_once(hub, folder):
    hub.put("org/unindexed", folder)

    with counted_warnings("hubzarr index org/unindexed") as caught:
        assert labels("org/unindexed") == labels("org/unindexed") == list(range(100))
    assert len(caught) == 1

    assert labels("org/unindexed", streaming=False) == list(range(100))
    hub.faults.append(hubzarr.testing.Fault("reset", times=None))
    with pytest.warns(HubzarrWarning, match="read from the cache"):
        assert labels("org/unindexed", streaming=False) == list(range(100))


@pytest.mark.parametrize(
    ("paths", "splits"),
    [
        (["train.zarr", "val.zarr", "my-test-set.zarr"], ["train", "validation", "test"]),
        (["training/a.zarr", "eval/train.zarr"], ["train", "test"]),
        (["contest.zarr", "restraint.zarr"], ["train"]),
        (["data.zarr", "test.zarr"], ["train", "test"]),
        (["data.zarr", "train0.zarr"], ["train", "other"]),
    ],
)
def test_splits_follow_from_names(tmp_path, paths, splits):
    for path in paths:
        write_store(tmp_path / path, sample_arrays(4))

    hubzarr.index(tmp_path)

    assert [split["split"] for split in hubzarr.info(tmp_path)["splits"]] == splits


def test_stores_with_other_columns_become_configs(tmp_path):
    for name in ("tiles_1", "tiles_2"):
        write_store(tmp_path / f"{name}.zarr", sample_arrays(4))
    write_store(tmp_path / "sounds.zarr", {"wave": np.zeros((3, 5))})

    hubzarr.index(tmp_path)

    assert (len(hubzarr.load(tmp_path, "tiles")), len(hubzarr.load(tmp_path, "sounds"))) == (8, 3)
    with pytest.raises(HubzarrError, match="config= one of 'sounds', 'tiles'"):
        hubzarr.load(tmp_path)


@pytest.mark.parametrize("root_array", [False, True])
def test_a_repo_that_is_itself_a_store(hub, tmp_path, root_array):
    store = write_store(tmp_path / "a.zarr", sample_arrays())
    hub.put(REPO, store / "label" if root_array else store)
    column = "data" if root_array else "label"

    assert hubzarr.index(REPO).changed
    assert not hubzarr.index(REPO).changed
    hubzarr.upload(f"hf://datasets/{REPO}", "org/new")

    for name in (REPO, "org/new"):
        assert hubzarr.load(name, streaming=True)[column].tolist() == list(range(100))
    assert not any("/README" in path or "/viewer" in path for path in hub.files("org/new"))


def test_a_repo_that_one_cannot_write_to(repo, tmp_path):
    commits = repo.commits(REPO)

    hubzarr.index(REPO, output=tmp_path / "index.json", token=False)
    assert "/discussions/1" in run("index", REPO, "--create-pr").stdout

    assert repo.commits(REPO) == commits
    assert labels(revision="refs/pr/1") == list(range(100))
    repo.requests.clear()
    assert labels(index=tmp_path / "index.json") == list(range(100))
    assert not requests_of(repo, "tree", "api")
    assert labels(index=tmp_path / "index.json", streaming=False) == list(range(100))


def test_loose_chunks_get_advice_that_works(hub, tmp_path):
    for k, split in enumerate(("train", "test")):
        write_store(tmp_path / f"{split}.zarr", sample_arrays(60, k, 60 * k), chunk_rows=1)
    hub.put(REPO, tmp_path)

    assert f"hubzarr upload hf://datasets/{REPO} ORG/NEW" in run("index", REPO).stdout
    assert run("upload", f"hf://datasets/{REPO}", "org/new").exit_code == 0

    assert labels("org/new", split="test") == list(range(60, 120))
    assert "faster" not in run("index", "org/new").stdout


def test_a_column_whose_codec_is_missing_leaves_the_others(hub, tmp_path):
    store = write_store(tmp_path / "a.zarr", sample_arrays())
    document = json.loads((store / "image/.zarray").read_text())
    (store / "image/.zarray").write_text(
        json.dumps(document | {"compressor": {"id": "imagecodecs_none"}})
    )
    hub.put(REPO, tmp_path)
    with warnings.catch_warnings(action="ignore"):
        hubzarr.index(REPO)

    with pytest.warns(HubzarrWarning, match="'image' is left out.*'imagecodecs_none' is not"):
        assert list(hubzarr.load(REPO, streaming=True))[3] == {"label": 3}
    with pytest.warns(HubzarrWarning, match="'image' is left out"):
        assert list(hubzarr.open_zarr(REPO).array_keys()) == ["label"]
    with pytest.raises(HubzarrError, match="'imagecodecs_none' is not installed"):
        hubzarr.load(REPO, streaming=True, columns=["image"])


CHANGES = {
    "chunk added": lambda array: array.__setitem__(slice(8, 10), 7),
    "chunk rewritten": lambda array: array.__setitem__(slice(0, 2), 7),
    "chunk deleted": lambda array: array.__setitem__(slice(0, 2), -1),
    "attribute": lambda array: array.attrs.update(scale_factor=3.0),
    "resized": lambda array: array.resize((12,)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
class TestStaleIndex:
    @pytest.fixture
    def array(self, tmp_path):
        group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
        attributes = {"_ARRAY_DIMENSIONS": ["n"], "scale_factor": 2.0}
        array = group.create_array(
            "label",
            shape=10,
            chunks=2,
            dtype="i4",
            fill_value=-1,
            compressors=None,
            attributes=attributes,
        )
        array[:8] = np.arange(8)
        return array

    def truth(self, tmp_path):
        return xr.open_zarr(tmp_path / "a.zarr", consolidated=False)["label"].values

    def test_on_the_hub_it_is_an_error(self, hub, tmp_path, tmp_path_factory, array, change):
        hub.put(REPO, tmp_path)
        hubzarr.index(REPO)
        hubzarr.index(REPO, output=(file := tmp_path_factory.mktemp("own") / "index.json"))
        old = self.truth(tmp_path)
        change(array)
        hub.put(REPO, {path: None for path in hub.files(REPO) if path.startswith("a.zarr")})
        hub.put(REPO, tmp_path)

        for streaming in (True, False):
            with pytest.raises(HubzarrError, match=r"a\.zarr.*hubzarr index"):
                labels(streaming=streaming)
        np.testing.assert_array_equal(labels(index=file), old)
        assert "out of date for 'a.zarr'" in run("index", REPO, "--check").stderr
        assert run("verify", REPO).exit_code == 1

        HfApi().super_squash_history(REPO, repo_type="dataset")
        with pytest.raises(HubzarrError, match=f"is gone.*hubzarr index {REPO}"):
            labels(index=file)
        hubzarr.index(REPO)
        np.testing.assert_array_equal(labels(), self.truth(tmp_path))

    def test_in_a_folder_it_is_an_error(self, tmp_path, array, change):
        hubzarr.index(tmp_path)
        change(array)

        for read in (labels, lambda folder: hubzarr.open_zarr(folder)["label"][:]):
            with pytest.raises(HubzarrError, match=r"a\.zarr.*hubzarr index"):
                read(tmp_path)
        hubzarr.index(tmp_path)
        np.testing.assert_array_equal(labels(tmp_path), self.truth(tmp_path))


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("path", ["part_1.zarr/label/0", "part_3.zarr.zip"])
def test_a_file_that_no_longer_matches_is_an_error(hub, folder, path, streaming):
    hubzarr.index(folder)  # so it names no commit
    hub.put(REPO, folder)
    hub.put(REPO, {path: (folder / path).read_bytes()[::-1]})

    with pytest.raises(HubzarrError, match=f"{path} has changed.*hubzarr index"):
        labels(streaming=streaming)


def test_five_thousand_stores(hub, tmp_path):
    store = write_store(tmp_path / "a.zarr", {"time": np.arange(2)}, compressors=None)
    shared = {str(p.relative_to(store)): p.read_bytes() for p in store.rglob(".z*")}
    files = {}
    for k in range(5000):
        own = shared | {"time/0": np.arange(2 * k, 2 * k + 10).tobytes()}
        files |= {f"days/{k}.zarr/{name}": data for name, data in own.items()}
    hub.put(REPO, files)
    hubzarr.index(REPO)
    hub.requests.clear()

    dataset = hubzarr.load(REPO, streaming=True)
    assert len(dataset) == 10_000
    assert sum(request.bytes_out for request in hub.requests) < 50_000
    assert next(iter(dataset.take(1))) == {"time": 0}
    assert len(hub.requests) == 4 + 1  # and the check

    hub.requests.clear()
    assert dataset.sel(time=slice(7001, 7004))["time"].tolist() == [7001, 7002, 7003, 7004]
    assert len(requests_of(hub, "resolve")) == 1 + 3  # a page and the stores in range


@pytest.mark.parametrize(
    ("data_files", "split", "first_rows"),
    [
        ("b_*.zarr", None, [0]),
        ("d/*.zarr", None, [8]),
        ("d", None, [8, 12]),
        ("**/b_*", None, [0, 4]),
        ("c.zarr", None, [8, 12]),
        ("test.zarr", "train", [16]),
    ],
)
def test_globs_stay_in_their_folder(tmp_path, data_files, split, first_rows):
    for k, name in enumerate(["b_1", "old/b_2", "d/c", "d/spare/c", "test"]):
        write_store(tmp_path / f"{name}.zarr", sample_arrays(4, first=4 * k))

    assert labels(tmp_path, data_files=data_files, split=split)[::4] == first_rows
    hubzarr.index(tmp_path)
    assert labels(tmp_path, data_files=data_files, split=split)[::4] == first_rows


def test_what_lies_beside_the_stores_does_not_disturb_them(tmp_path):
    for split in ("train", "test"):
        write_store(tmp_path / split, sample_arrays(4))
    zarr.create_group(tmp_path / "aborted")
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("../raw/a.png", b"")
    assert labels(tmp_path, split="test") == [0, 1, 2, 3]

    zarr.create_array(tmp_path / "mean", data=np.ones(3))
    assert labels(tmp_path, data_files="test") == [0, 1, 2, 3]


def test_a_root_store_may_have_an_array_called_viewer(tmp_path):
    write_store(tmp_path, {"viewer": np.arange(3)})

    assert hubzarr.load(tmp_path)["viewer"].tolist() == [0, 1, 2]


def test_viewing_a_zip_looks_at_nothing_else(folder, tmp_path):
    (folder / "half.zarr.zip").write_bytes(b"PK")

    assert (
        run("view", folder / "part_3.zarr.zip", "--output", tmp_path / "page.html").exit_code == 0
    )
    page = (tmp_path / "page.html").read_text()
    assert ("part_3" in page, "part_10" in page) == (True, False)


def test_many_configs_share_a_page(hub, tmp_path):
    store = write_store(tmp_path / "a.zarr", {"x": np.zeros((1, 1))})
    document = json.loads((store / "x/.zarray").read_text())
    shapes = {k: json.dumps(document | {"shape": [1, k]}).encode() for k in range(1, 1201)}
    hub.put(REPO, {f"s{k}.zarr/.zarray": data for k, data in shapes.items()})
    commits = len(hub.commits(REPO))

    hubzarr.index(REPO, preview=False)
    hub.requests.clear()

    assert len(hub.commits(REPO)) == commits + 1
    assert hubzarr.open_zarr(REPO, store="s7").shape == (1, 7)
    assert len(requests_of(hub, "resolve")) <= 2


@pytest.mark.filterwarnings("ignore:.*has no index")
def test_pickle_of_a_dataset_leaves_the_listing_of_an_unindexed_repo_behind(hub, tmp_path):
    zarr.open_group(tmp_path / "a.zarr", mode="w").create_array("label", data=np.arange(5))
    hub.put(REPO, tmp_path)
    hub.put(REPO, {"notes/unrelated.txt": b"x"})

    pickled = pickle.dumps(hubzarr.load(REPO, streaming=True))

    assert b"unrelated" not in pickled
    assert pickle.loads(pickled)["label"].tolist() == [0, 1, 2, 3, 4]
