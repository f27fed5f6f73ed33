"""The release's repos read as they did, and writing to them again changes nothing."""

import json
import shutil

import numpy as np
import pytest

import hubzarr
from support.index_schema import assert_valid

from .contents import RELEASE, contents, files, send

REPO = "org/data"
CASES = json.loads((RELEASE / "repos.json").read_text())
PACKED = [name for name, case in CASES.items() if case["steps"]]

pytestmark = pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning")


@pytest.fixture
def case(name, tmp_path):
    """Unpack ``repo`` and ``sources``, and say how the one was made and what it holds."""
    shutil.unpack_archive(RELEASE / f"{name}.zip", tmp_path)
    return CASES[name] | json.loads((tmp_path / "expected.json").read_text())


@pytest.fixture
def repo(case, tmp_path):
    return tmp_path / "repo"


def stores_and_index(found):
    return {p: data for p, data in found.items() if not p.startswith(("README.md", "viewer/"))}


def assert_holds(target, splits, **options):
    for split, expected in splits.items():
        assert contents(target, split, **options) == expected, split


@pytest.mark.parametrize("name", CASES)
def test_it_opens_from_a_folder(case, repo):
    hubzarr.verify(repo)

    assert_holds(repo, case["splits"])
    assert_holds(repo, case["undecoded"], decode=False)


@pytest.mark.parametrize("name", CASES)
def test_it_opens_from_the_hub(case, repo, hub):
    hub.put(REPO, repo)
    hubzarr.verify(REPO)

    assert_holds(REPO, case["splits"], streaming=True)
    assert_holds(REPO, case["splits"], streaming=False)


@pytest.mark.parametrize("name", CASES)
def test_its_index_is_up_to_date(repo):
    hubzarr.index(repo, check=True)


@pytest.mark.parametrize("name", PACKED)
def test_indexing_it_afresh_gives_the_same_bytes(repo):
    before = stores_and_index(files(repo))
    (repo / "hubzarr.json").unlink()
    shutil.rmtree(repo / ".hubzarr", ignore_errors=True)
    hubzarr.index(repo)

    assert stores_and_index(files(repo)) == before


@pytest.mark.parametrize("name", PACKED)
def test_sending_its_sources_again_sends_nothing(case, repo, tmp_path, hub):
    before = stores_and_index(files(repo))
    hub.put(REPO, repo)
    hubzarr.index(REPO, check=True)

    for step in case["steps"]:
        for verb, target in [(hubzarr.pack, repo), (hubzarr.upload, REPO)]:
            plan = send(verb, tmp_path / "sources", step, target)
            assert {store.action for store in plan.stores} == {"unchanged"}
            assert (plan.sent_files, plan.sent_bytes) == (0, 0)

    assert stores_and_index(files(repo)) == before
    assert stores_and_index(hub.files(REPO)) == before


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["append"]])
def test_it_takes_an_append(case, repo, tmp_path):
    plan = send(hubzarr.pack, tmp_path / "sources", case["append"], repo)

    assert [store.action for store in plan.stores] == ["append"]
    assert_holds(repo, case["appended"])
    assert_valid(repo)
    hubzarr.verify(repo)
    hubzarr.index(repo, check=True)


@pytest.mark.parametrize("name", ["xarray", "calendar"])
def test_it_takes_an_update_in_its_own_format(case, repo, tmp_path):
    plan = hubzarr.pack(tmp_path / "sources/more.zarr", repo, update=True, preview=False)

    assert ([store.action for store in plan.stores], version(repo)) == (["update"], 1)
    assert_holds(repo, case["appended"])
    hubzarr.index(repo, check=True)


@pytest.mark.parametrize("name", ["xarray"])
@pytest.mark.parametrize("target", [REPO, f"hf://buckets/{REPO}"])
def test_it_takes_one_change_after_another(case, repo, tmp_path, hub, target):
    xr = pytest.importorskip("xarray")
    (hub.put if target == REPO else hub.put_bucket)(REPO, repo)
    first, more = (
        xr.open_zarr(tmp_path / f"sources/{n}.zarr", chunks=None, consolidated=False)
        for n in ("a", "more")
    )
    whole = xr.concat([first, more], "time").load()
    later = first.assign_coords(time=first.time + np.timedelta64(30, "D"))
    assert_holds(target, case["splits"], streaming=True)

    hubzarr.index(target, stats=True)
    send(hubzarr.upload, tmp_path / "sources", case["append"], target)
    assert_holds(target, case["appended"], streaming=True)
    whole["t"][2] += 1
    assert hubzarr.upload(whole.isel(time=[1, 2]), target, update=True).rows_replaced == 1
    hubzarr.upload(later, target, name="later")

    whole = xr.concat([whole, later], "time")
    xr.testing.assert_equal(hubzarr.open_xarray(target), whole)
    mean = hubzarr.load(target, streaming=True).statistics("t")["t"].mean
    assert mean == pytest.approx(float(whole["t"].mean()))
    hubzarr.verify(target)
    hubzarr.index(target, check=True, stats=True)
    there = hub.files(REPO) if target == REPO else hub.bucket_files(REPO)
    assert json.loads(there["hubzarr.json"])["format_version"] == 1


def version(repo):
    return json.loads((repo / "hubzarr.json").read_text())["format_version"]


@pytest.mark.parametrize("name", PACKED)
def test_a_new_store_takes_the_format_of_its_split(case, repo, tmp_path):
    first = hubzarr.info(repo)["splits"][0]
    source, place = (
        repo / first["stores"][0]["path"],
        {key: first[key] for key in ("config", "split")},
    )
    source = shutil.copytree(repo, tmp_path / "copy") / source.relative_to(repo)

    hubzarr.pack(source, repo, name="again", **place)
    assert version(repo) == 1
    assert len(hubzarr.load(repo, **place)) == first["rows"] + first["stores"][0]["rows"]

    hubzarr.remove(repo, "again")
    hubzarr.pack(source, repo, name="apart", config="apart")
    assert version(repo) == 2
    hubzarr.index(repo, check=True)
    hubzarr.remove(repo, "apart")
    assert version(repo) == 1
    assert_holds(repo, case["splits"])
