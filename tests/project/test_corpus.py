"""Real stores from many producers, where the shared corpus lies beside the checkout."""

import json
import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import zarr

import hubzarr
from support.stores import REPO, ZARR_31, run

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
if not CORPUS.is_dir():
    pytest.skip("the corpus is not beside the checkout", allow_module_level=True)

MANIFEST = json.loads((CORPUS / "MANIFEST.json").read_text())
digest = runpy.run_path(str(CORPUS / "digest.py"))["digest"]

pytestmark = pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning")


def entries(expect):
    chosen = [entry for entry in MANIFEST if entry["expect"] == expect]
    return pytest.mark.parametrize("entry", chosen, ids=[entry["name"] for entry in chosen])


def assert_digests(node, entry):
    for path, expected in entry["arrays"].items():
        array = node[path] if path else node
        fields = expected["dtype"] if isinstance(expected["dtype"], list) else []
        if any(len(field) == 3 for field in fields):
            continue  # v3 has no subarray fields
        nested_v2 = array.metadata.zarr_format == 2 and any(type(f[1]) is list for f in fields)
        if ZARR_31 and array.dtype.names and (array.shards or nested_v2):
            continue  # zarr 3.1 reads neither
        assert digest(array[...]) == expected["digest"], path


def assert_rows(dataset, entry):
    """Columns and static arrays that are handed out as stored have the manifest's digests."""
    assert sum(1 for _ in dataset) == len(dataset)
    for name, column in dataset.schema.items():
        expected = entry["arrays"].get("" if name == "data" else name)
        if expected and column.encoding in ("dense", "cf"):
            values = dataset[name]
            turned = (np.moveaxis(values, 0, axis) for axis in range(values.ndim))
            assert expected["digest"] in map(digest, turned), name
    for name, values in dataset.static.items():
        if name in entry["arrays"]:
            assert digest(values) == entry["arrays"][name]["digest"], name


@entries("roundtrip")
def test_upload_keeps_every_value(hub, entry):
    plan = hubzarr.upload(CORPUS / entry["path"], REPO)

    assert plan.files_after == len(hub.files(REPO))
    assert_digests(zarr.open(f"hf://datasets/{REPO}/{plan.stores[0].path}", mode="r"), entry)
    assert_digests(hubzarr.open_zarr(REPO), entry)
    assert_rows(hubzarr.load(REPO, streaming=True, decode=False), entry)
    decoded = hubzarr.load(REPO, streaming=True)
    assert sum(1 for _ in decoded) == plan.stores[0].rows
    hubzarr.verify(REPO, CORPUS / entry["path"])

    commits = hub.commits(REPO)
    hubzarr.upload(CORPUS / entry["path"], REPO)
    hubzarr.index(REPO)
    assert hub.commits(REPO) == commits


@entries("roundtrip")
def test_index_rebuilds_what_pack_wrote(tmp_path, entry):
    hubzarr.pack(CORPUS / entry["path"], tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    (tmp_path / "hubzarr.json").unlink()

    hubzarr.index(tmp_path)

    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@entries("roundtrip")
def test_indexed_in_place(hub, entry):
    source = CORPUS / entry["path"]
    if entry["kind"] == "kerchunk":
        pytest.skip("references are a source, not a store in a repo")
    files = [source] if source.is_file() else filter(Path.is_file, source.rglob("*"))
    hub.put(REPO, {str(path.relative_to(source.parent)): path.read_bytes() for path in files})

    hubzarr.index(REPO)

    assert_rows(hubzarr.load(REPO, streaming=True, decode=False), entry)
    assert_digests(hubzarr.open_zarr(REPO), entry)


@entries("refuse")
def test_refused_before_anything_is_sent(hub, entry):
    if "jpeg" in entry["name"] and find_spec("imagecodecs"):
        pytest.skip("its codec is installed")
    result = run("upload", CORPUS / entry["path"], REPO)

    assert result.exit_code == 1
    assert any(cause in result.stderr for cause in ("pickle", "imagecodecs", "'optional'"))
    assert any(
        f"{entry['path']}/{path}".rstrip("/") + ":" in result.stderr for path in entry["arrays"]
    )
    assert hub.repos == []
