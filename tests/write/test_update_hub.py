"""What growing costs on the Hub, and updates that are killed, raced and repeated there."""

import io

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
from huggingface_hub import HfApi

import hubzarr
from hubzarr import HubzarrError, HubzarrWarning, limits
from hubzarr.testing import Fault
from hubzarr.write.growing import costs
from support.publishing import before_commit, finishes_within, stock_store, writes
from support.series import assert_loads, day, saved, series
from support.stores import REPO, requests_of

SHARD = 150_000
ROW = 4000


def noise(first, last):
    """Rows that do not compress."""
    values = np.random.default_rng(0).integers(2**32, size=(last, ROW // 4), dtype="u4")
    rows = series(range(first, last), width=ROW // 4)
    return rows.assign(t2m=(("time", "x"), values[first:]))


@pytest.fixture
def _hundredth(monkeypatch):
    monkeypatch.setattr(limits, "GROWING_SHARD_BYTES", SHARD)
    monkeypatch.setattr(costs, "_COSTLY_BYTES", 320_000)


def moved(hub):
    reads = (r for r in requests_of(hub, "cdn", "resolve", "resolve-cache") if r.method == "GET")
    return sum(r.bytes_out for r in reads), sum(r.bytes_in for r in requests_of(hub, "upload"))


@pytest.mark.usefixtures("_hundredth")
@pytest.mark.parametrize(("how", "first", "chunk"), [("append", 478, 478), ("update", 0, 2)])
def test_a_day_moves_little(hub, tmp_path, how, first, chunk):
    hubzarr.upload(saved(noise(0, 478), tmp_path / "a.zarr", chunk), REPO, **{how: True})
    new, preview = saved(noise(first, 480), tmp_path / "b.zarr", 2), "viewer/preview.parquet"
    shown = hub.files(REPO)[preview]
    hub.requests.clear()

    plan = hubzarr.upload(new, REPO, **{how: True})
    down, up = moved(hub)
    assert (plan.rows_added, plan.rows_skipped, plan.warnings) == (2, 478 - first, [])
    assert max(down, up) < 320_000
    assert plan.bytes_down <= down
    assert hub.files(REPO)[preview] == shown
    xr.testing.assert_equal(xr.open_zarr(stock_store(hub.files(REPO))).load(), noise(0, 480))


@pytest.mark.usefixtures("_hundredth")
def test_a_store_with_large_shards_is_told_the_cost_and_the_way_out(tmp_path):
    hubzarr.pack(saved(noise(0, 400), tmp_path / "a.zarr", 2), out := tmp_path / "out")
    new = saved(noise(400, 402), tmp_path / "b.zarr", 2)

    with pytest.warns(HubzarrWarning, match=r"reads back 1.6\d* MB.*--name NEW.*--shard-size"):
        hubzarr.pack(new, out, update=True, dry_run=True)
    assert hubzarr.pack(new, out, update=True, shard_size=SHARD).warnings == []
    later = hubzarr.pack(saved(noise(402, 404), new, 2), out, update=True)
    assert max(later.bytes, later.bytes_down) < SHARD


@pytest.mark.usefixtures("_hundredth")
def test_a_shard_size_that_is_given_counts(tmp_path):
    store = saved(noise(0, 100), tmp_path / "a.zarr", 2)
    plans = [
        hubzarr.pack(store, tmp_path / "out", update=True, dry_run=True, **size)
        for size in ({}, {"shard_size": "256MB"})
    ]
    assert [plan.stores[0].arrays[0].files for plan in plans] == [4, 1]


@pytest.mark.usefixtures("_hundredth")
def test_the_plan_says_when_the_files_run_out(tmp_path):
    options = {"update": True, "max_files": 30, "preview": False}
    plan = hubzarr.pack(saved(noise(0, 100), tmp_path / "a.zarr", 2), tmp_path / "out", **options)
    last = 100 + plan.room_rows

    assert plan.room_until == str(noise(0, last).time.values[-1].astype("M8[D]"))
    with pytest.warns(HubzarrWarning, match="--max-files runs out"):
        hubzarr.pack(saved(noise(0, last), tmp_path / "a.zarr", 2), tmp_path / "out", **options)
    with pytest.raises(HubzarrError, match="Raise --max-files"):
        hubzarr.pack(saved(noise(0, last + 64), tmp_path / "a.zarr"), tmp_path / "out", **options)


def test_the_preview_follows_a_change_of_its_rows(hub, tmp_path):
    hubzarr.upload(saved(series(range(150)), tmp_path / "a.zarr"), REPO, update=True)
    before = hub.files(REPO)["viewer/preview.parquet"]
    hubzarr.upload(saved(series([99], version=1), tmp_path / "a.zarr"), REPO, update=True)

    assert hub.files(REPO)["viewer/preview.parquet"] != before


@pytest.mark.usefixtures("_hundredth")
def test_a_correction_reads_no_other_row_for_the_preview(hub, tmp_path):
    def shown():
        return pq.read_table(io.BytesIO(hub.files(REPO)["viewer/preview.parquet"])).to_pylist()

    hubzarr.upload(saved(noise(0, 480), tmp_path / "a.zarr", 2), REPO, update=True)
    before, fix = shown(), saved(noise(8, 12) // 2, tmp_path / "b.zarr", 2)
    hub.requests.clear()

    hubzarr.upload(fix, REPO, update=True)

    assert moved(hub)[0] < 320_000
    changed = [new["row"] for old, new in zip(before, shown(), strict=True) if old != new]
    assert changed == [row["row"] for row in before if 8 <= row["row"] < 12] != []


def test_the_plan_counts_the_files_of_ranges_and_of_the_order(hub, tmp_path):
    ranges = "train=..2024-01-03T06,test=2024-01-03T12.."
    for number, options in {3: {"splits": ranges}, 4: {}, 1: {"update": True}}.items():
        plan = hubzarr.upload(saved(day(number), tmp_path / f"{number}.zarr"), REPO, **options)
        assert plan.files_after == len(hub.files(REPO))
    assert ".hubzarr/order.json" in hub.files(REPO)


@pytest.fixture
def send(hub, tmp_path):
    """Days 1 and 3 are there, a store each."""

    def send(dataset, called, **options):
        path = saved(dataset, tmp_path / f"{called}.zarr", 1)
        return hubzarr.upload(path, REPO, shard_size=100, preview=False, **options)

    send(day(1), "day1")
    send(day(3), "day3")
    return send


OLD = xr.concat([day(1), day(3)], "time")
FIX = xr.concat([day(1, version=1).isel(time=[3]), day(2), series([51])], "time")
NEW = FIX.combine_first(OLD)


def test_an_update_that_is_killed_at_any_commit_shows_old_or_new(hub, send, monkeypatch):
    monkeypatch.setattr(limits, "COMMIT_OPERATIONS", 9)
    kills = 0
    while not finishes_within(1, lambda: send(FIX, "fix", update=True)):
        assert_loads(REPO, OLD)
        assert (kills := kills + 1) < 20
    assert kills > 1

    HfApi().super_squash_history(REPO, repo_type="dataset")
    assert_loads(REPO, NEW)
    hubzarr.verify(REPO)
    hubzarr.index(REPO, check=True)
    hub.requests.clear()
    assert (send(FIX, "fix", update=True).rows_skipped, writes(hub)) == (6, [])


def test_a_lost_reply_adds_the_rows_once(hub, send):
    hub.faults.append(Fault("lost-reply", "commit"))
    send(FIX, "fix", update=True)

    assert_loads(REPO, NEW)


def test_of_two_updates_that_race_the_later_is_refused_and_then_adds_nothing_twice(hub, send):
    before_commit(hub, lambda: send(day(2, version=2), "rival", update=True))
    with pytest.raises(HubzarrError, match="Another upload changed"):
        send(FIX, "fix", update=True)
    assert_loads(REPO, day(2, version=2).combine_first(OLD))

    send(FIX, "fix", update=True)
    assert_loads(REPO, NEW)


def test_an_upload_to_another_split_is_no_rival(hub, send):
    before_commit(hub, lambda: send(day(9), "rival", split="test"))
    send(FIX, "fix", update=True)

    assert_loads(REPO, NEW)
    assert_loads(REPO, day(9), split="test")


@pytest.mark.parametrize("cut", [None, 240])
def test_the_plan_counts_what_the_preview_reads_behind_an_insert(hub, tmp_path, cut):
    parts = [noise(4, 480)] if cut is None else [noise(4, cut), noise(cut, 480)]
    hubzarr.upload([saved(p, tmp_path / f"{n}.zarr", 2) for n, p in enumerate(parts)], REPO)
    hub.requests.clear()

    plan = hubzarr.upload(saved(noise(0, 4), tmp_path / "early.zarr", 2), REPO, update=True)

    assert plan.bytes_down == pytest.approx(moved(hub)[0], rel=0.3)
