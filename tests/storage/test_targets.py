"""Targets and globs mean the same in every kind of place."""

import glob
import uuid

import fsspec
import numpy as np
import pytest

import hubzarr
from support.publishing import folder_files
from support.stores import REPO, write_store

STORES = ["a.zarr", "b1.zarr", "x/c.zarr", "x/y/d.zarr", ".hidden/e.zarr"]


@pytest.fixture
def disk(tmp_path):
    for path in STORES:
        write_store(tmp_path / "stores" / path, {"x": np.arange(2)})
    return tmp_path / "stores"


@pytest.fixture(params=["folder", "file URL", "hub", "fsspec"])
def root(request, disk, hub):
    if request.param == "hub":
        hub.put(REPO, disk)
        return f"hf://datasets/{REPO}"
    if request.param == "fsspec":
        top = f"/{uuid.uuid4().hex}"
        files = {f"{top}/{path}": data for path, data in folder_files(disk).items()}
        fsspec.filesystem("memory").pipe(files)
        return f"memory://{top}"
    return disk.as_uri() if request.param == "file URL" else disk


@pytest.mark.parametrize(
    "pattern", ["*.zarr", "**/*.zarr", "*/*.zarr", "x/**/?.zarr", "[ab]*", ".h*/*.zarr"]
)
def test_a_glob_matches_as_pythons_does(root, disk, tmp_path, pattern):
    matches = glob.glob(pattern, root_dir=disk, recursive=True)
    plan = hubzarr.pack(f"{root}/{pattern}", tmp_path / "out", dry_run=True)
    assert sorted(f"{store.name}.zarr" for store in plan.stores) == sorted(
        match.rpartition("/")[2] for match in matches
    )


def test_every_spelling_of_a_repo_opens_it(hub, disk, tmp_path):
    hubzarr.upload(disk / "a.zarr", f"hf://datasets/{REPO}@dev", preview=False)
    hubzarr.pack(disk / "a.zarr", (tmp_path / "my repo").as_uri(), preview=False)
    targets = [f"hf://datasets/{REPO}@dev", f"hf://datasets/{REPO}@dev/", tmp_path / "my repo"]
    for target in [*targets, (tmp_path / "my repo").as_uri()]:
        assert hubzarr.load(target, streaming=True)["x"].tolist() == [0, 1]


@pytest.mark.parametrize("target", ["s3://bucket/out", f"hf://datasets/{REPO}", "hf://datasets/a"])
def test_pack_makes_no_folder_of_a_url(disk, tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hubzarr.HubzarrError):
        hubzarr.pack(disk / "a.zarr", target)
    assert [path.name for path in tmp_path.iterdir()] == ["stores"]
