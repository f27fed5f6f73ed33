"""LocalHub taking uploads from the real Xet client."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import CommitOperationAdd as Add
from huggingface_hub import CommitOperationCopy as Copy
from huggingface_hub import HfApi, HfFileSystem, hf_hub_download, snapshot_download
from huggingface_hub.errors import BadRequestError

from hubzarr.testing import LocalHub

pytest.importorskip("hf_xet")

REPO = "me/data"
DATASET = {"repo_id": REPO, "repo_type": "dataset"}


@pytest.fixture
def hub():
    with LocalHub(xet=True) as hub:
        hub.create_repo(REPO)
        yield hub


def commit(*operations):
    return HfApi().create_commit(operations=operations, commit_message="m", **DATASET)


def download(path):
    return Path(hf_hub_download(filename=path, **DATASET)).read_bytes()


def kinds(hub):
    return {request.kind for request in hub.requests}


def test_round_trip(hub, tmp_path):
    first, second = os.urandom(3_000_000), os.urandom(100)
    (tmp_path / "first").write_bytes(first)
    commit(Add("c/0", tmp_path / "first"))
    assert download("c/0") == first
    commit(Add("b.bin", second), Add("twin.bin", second), Copy("c/0", "c/1"))
    assert (Path(snapshot_download(**DATASET)) / "twin.bin").read_bytes() == second
    assert not kinds(hub) & {"upload", "cdn"}
    assert HfApi().get_paths_info(paths=["c/1"], **DATASET)[0].xet_hash
    assert HfFileSystem().cat_file(f"datasets/{REPO}/c/1", 70_000, 70_010) == first[70_000:70_010]
    assert "cdn" in kinds(hub)
    assert hub.files(REPO)["b.bin"] == second


def test_upload_folder(hub, tmp_path):
    files = {f"{n}.bin": os.urandom(100) for n in range(300)}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    HfApi().upload_folder(folder_path=tmp_path, **DATASET)
    assert files.items() <= hub.files(REPO).items()


def test_files_put_directly_come_from_the_cdn(hub):
    hub.put(REPO, {"a.bin": b"data"})
    assert download("a.bin") == b"data"
    assert "cdn" in kinds(hub)


def test_dropped_uploads_must_be_sent_again(hub):
    operation = Add("a.bin", b"data")
    HfApi().preupload_lfs_files(additions=[operation], **DATASET)
    hub.drop_uncommitted()
    with pytest.raises(BadRequestError, match="LFS pointer"):
        commit(operation)
    commit(Add("a.bin", b"data"))
    assert download("a.bin") == b"data"


def test_processes_upload_and_download_at_once(hub):
    code = f"""
import sys, huggingface_hub as h
for n in range(3):
    name = f"{{sys.argv[1]}}{{n}}.bin"
    h.upload_file(path_or_fileobj=name.encode() * 99999, path_in_repo=name, **{DATASET})
    assert open(h.hf_hub_download(filename=name, **{DATASET})).read() == name * 99999
"""
    children = [subprocess.Popen([sys.executable, "-c", code, name]) for name in "ab"]
    assert [child.wait(120) for child in children] == [0, 0]
    assert len(hub.files(REPO)) == 7
    assert not kinds(hub) & {"upload", "cdn"}
