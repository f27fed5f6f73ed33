"""Stores that are out of order in time, or overlap: the warnings, and ``index --sort``."""

import pytest
import xarray as xr

import hubzarr
from support.handmade import refusal
from support.publishing import folder_files, shards
from support.series import assert_loads, day, names, saved, series
from support.stores import REPO, run, write_store

pytestmark = pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def pack(tmp_path, out):
    def pack(dataset, name, **options):
        return hubzarr.pack(
            saved(dataset, tmp_path / f"{name}.zarr"), out, preview=False, **options
        )

    return pack


def test_a_late_day_is_warned_of_and_sorted_for_good(pack, out):
    warnings = [pack(day(number), f"d{number}").warnings for number in (1, 2, 3, 5, 6, 4)]
    assert [len(each) for each in warnings] == [0, 0, 0, 0, 0, 1]
    assert f"hubzarr index {out} --sort" in warnings[-1][0]
    assert names(out) == ["d1", "d2", "d3", "d5", "d6", "d4"]
    assert "--sort" in run("index", out).stdout
    assert "--sort" in refusal("index", out, "--sort", "--check")

    before = folder_files(out)
    assert hubzarr.index(out, sort=True).advice == []
    after = folder_files(out)
    assert {path for path, _ in before.items() ^ after.items()} == {
        "hubzarr.json",
        ".hubzarr/order.json",
    }
    assert len(hubzarr.load(out).window(8)) == 24 - 7
    assert not hubzarr.index(out, sort=True).changed

    (out / "hubzarr.json").unlink()
    assert_loads(out, xr.concat(map(day, range(1, 7)), "time"))
    hubzarr.index(out)
    assert folder_files(out) == after
    assert pack(day(7), "a").warnings == []
    assert names(out) == ["d1", "d2", "d3", "d4", "d5", "d6", "a"]
    hubzarr.remove(out, "d4")
    assert not (out / ".hubzarr/order.json").exists()


def test_stores_of_others_and_stores_in_zips_are_sorted_too(hub, tmp_path):
    for name, number in (("a", 3), ("b", 1), ("c", 2)):
        saved(day(number), tmp_path / f"days/{name}.zarr")
    hub.put("their/repo", tmp_path / "days")
    hubzarr.upload(tmp_path / "days", REPO, max_files=7, preview=False)

    for repo in ("their/repo", REPO):
        data = {p: d for p, d in hub.files(repo).items() if p.endswith(".zip")} | shards(
            hub.files(repo)
        )
        hubzarr.index(repo, sort=True)
        assert data.items() <= hub.files(repo).items()
        assert_loads(repo, xr.concat(map(day, (1, 2, 3)), "time"))
        hubzarr.verify(repo)


def test_times_that_fall_are_sorted_so(pack, out):
    plans = [pack(day(n).isel(time=slice(None, None, -1)), f"d{n}") for n in (3, 1, 2)]
    hubzarr.index(out, sort=True)

    assert [len(plan.warnings) for plan in plans] == [0, 0, 1]
    assert names(out) == ["d3", "d2", "d1"]


def test_overlaps_are_warned_of_once_within_a_split_and_between_splits(pack):
    pack(day(1), "a")

    (within,) = pack(series([18, 24]), "b").warnings
    (between,) = pack(series([24, 30]), "c", split="test").warnings
    assert "'a' and 'b' overlap" in within
    assert all(word in between for word in ("'train'", "'test'", "leak"))
    assert pack(day(3), "d").warnings == pack(day(1), "e", config="other").warnings == []
    assert "leak" in pack(day(3), "c", split="test", append=True).warnings[0]


def test_a_split_with_no_coordinate_keeps_its_order(tmp_path, out):
    for name in "ba":
        hubzarr.pack(write_store(tmp_path / f"{name}.zarr", {"v": day(1).t2m.values}), out)

    assert "keeps its order" in run("index", out, "--sort").stderr
    assert names(out) == ["b", "a"]


def test_a_damaged_order_is_named(pack, out):
    pack(day(1), "a")
    (out / ".hubzarr/order.json").write_text('{"splits": [1]}')

    assert "order.json is no valid order" in refusal("index", out)
