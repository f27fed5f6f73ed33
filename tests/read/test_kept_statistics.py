"""``statistics`` and ``sel`` answer from what a repo keeps, and as reading the rows would."""

import os
import pickle
import random
import warnings

import numpy as np
import pytest
import xarray as xr
import zarr
from huggingface_hub import constants

import hubzarr
from hubzarr.indexing.statistics import ledger as ledgers
from hubzarr.read.transforms import describing
from hubzarr.testing import Fault
from support.buckets import BUCKET, TARGET
from support.producers import write_ome
from support.publishing import folder_files
from support.series import saved
from support.single_cell import cells, write
from support.statistics import air, assert_as_read, assert_figures, chunked
from support.stores import REPO, requests_of, sample_arrays, write_store

SMALL = {"shard_size": 3000, "preview": False}
SEEDS = int(os.environ.get("HUBZARR_SEEDS", 2))


def shards_asked(hub):
    asked = (r.path for r in requests_of(hub, "resolve", "resolve-cache") if "/c/" in r.path)
    return {path.partition(".zarr/")[0].rpartition("/")[2] for path in asked}


def assert_unread(hub, choose=lambda ds: ds, per=None, columns=None, stores=(), **options):
    """No shard is asked for but those of ``stores``."""
    dataset = choose(hubzarr.load(REPO, streaming=True, **options))
    hub.requests.clear()
    found = dataset.statistics(columns, per=per)
    assert shards_asked(hub) == {*stores}
    assert_as_read(found, dataset)
    return found


@pytest.fixture
def days(hub, tmp_path):
    sources = [chunked(air(k, k + 24), tmp_path / f"d{k // 24}.zarr") for k in (0, 24, 48)]
    hubzarr.upload(sources, REPO, **SMALL)
    return sources


def test_whole_stores_are_not_read(hub, days):
    stats = assert_unread(hub, per="level")
    assert pickle.loads(pickle.dumps(stats))["z"].labels.tolist() == [500, 850, 1000]
    scores = hubzarr.load(REPO, streaming=True).normalize(stats)["z"]
    np.testing.assert_allclose(np.nanstd(scores, (0, 2, 3)), 1, 1e-5)
    assert_unread(hub, lambda ds: ds.shuffle(seed=0), dtype="float64")
    assert_unread(hub, lambda ds: ds.sel(time=slice("2020-01-02", None)))
    assert_unread(hub, lambda ds: ds.sel(level=[1000, 500]), "level")
    assert_unread(hub, lambda ds: ds.isel(level=[2, 2, 0]).isel(level=1))
    assert_unread(hub, data_files="d1*")
    assert_unread(hub, lambda ds: ds.skip(5), "level", stores=["d0"])


def test_what_is_not_kept_is_read(tmp_path):
    packed = {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -99}
    source = saved(air().assign(wet=air().wet / 10), tmp_path / "a.zarr", wet=packed)
    hubzarr.pack(source, out := tmp_path / "out", preview=False)
    stats = hubzarr.load(out).statistics()
    for choose, options in [
        (lambda ds: ds, {"per": "lat"}),
        (lambda ds: ds.select_columns("wet"), {"dtype": "float16"}),
        (lambda ds: ds, {"decode": False}),
        (lambda ds: ds.isel(lat=0), {}),
        (lambda ds: ds.select([0, *range(40)]), {}),
        (lambda ds: ds.take(0), {}),
        (lambda ds: ds.window(3), {}),
        (lambda ds: ds.normalize(stats), {}),
        (lambda ds: ds.map(lambda row: {"wet": -row["wet"]}), {}),
    ]:
        per = options.pop("per", None)
        dataset = choose(hubzarr.load(out, **options))
        assert_as_read(dataset.statistics(per=per), dataset)


def test_a_split_by_range_is_not_read(hub, tmp_path):
    splits = "train=..2020-01-01T13,test=2020-01-01T14.."
    hubzarr.upload(chunked(air(), tmp_path / "a.zarr"), REPO, splits=splits, **SMALL)
    for split in ("train", "test", "all"):
        assert_unread(hub, per="level", split=split)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("join", ["inner", "outer"])
def test_joined_cells_are_not_read(hub, tmp_path, monkeypatch, join):
    monkeypatch.setattr(ledgers, "AT_HAND_BYTES", 0)
    parts = [cells(), cells(("NK", "T", "T"), genes="gfxa", seed=1)]
    del parts[1].obs["age"]
    sources = [write(tmp_path / f"{k}.zarr", part) for k, part in enumerate(parts)]
    hubzarr.upload(sources, REPO, join=join, preview=False)
    dataset = hubzarr.load(REPO, streaming=True)
    hub.requests.clear()
    found = dataset.sel(var=["f", "a"]).statistics(per="var"), dataset.statistics()
    assert not [r for r in hub.requests if "/c/" in r.path and "/var/" not in r.path]
    assert_as_read(found[0], dataset.sel(var=["f", "a"]))
    assert_as_read(found[1], dataset)


def test_images_are_not_read(hub, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 4000, (2, 20, 24), "u2")
    hubzarr.upload(write_ome(tmp_path / "a.zarr", pixels, pixels[0] % 3), REPO, preview=False)
    hub.requests.clear()
    dataset = hubzarr.load(REPO, streaming=True)
    assert_figures(dataset.statistics(per="c")["image"], pixels, 0)
    assert_figures(dataset.isel(c=1).statistics()["image"], pixels[1])
    assert_figures(dataset.statistics()["labels/cells"], pixels[0] % 3)
    assert not shards_asked(hub)


def test_dates_of_another_calendar_and_long_texts_are_not_read(hub, tmp_path):
    time = xr.date_range("2001-02-25", periods=9, calendar="360_day", use_cftime=True)
    notes = np.array([str(k) * 200_000 for k in range(9)], object)
    xr.Dataset({"note": ("time", notes)}, {"time": time}).to_zarr(source := tmp_path / "a.zarr")
    hubzarr.upload(source, REPO, preview=False)
    hub.requests.clear()
    dataset = hubzarr.load(REPO, streaming=True)
    found = dataset.statistics()
    assert not shards_asked(hub)
    for stats in (found, dataset.map(lambda row: {}).statistics()):
        assert [(each.count, each.counts) for each in stats.values()] == [(9, None)] * 2


def test_the_first_row_costs_no_more(hub, days):
    hubzarr.upload(days, "org/bare", stats=False, **SMALL)
    cost = []
    for repo in (REPO, "org/bare"):
        hub.requests.clear()
        hubzarr.load(repo, streaming=True).sel(time=slice("2020-01-02T05", None))[0]
        assert not [r for r in hub.requests if "statistics" in r.path]
        cost.append(len(hub.requests))
    assert cost[0] == cost[1]


def test_sel_passes_by_stores_that_cannot_match(hub, tmp_path):
    parts = [cells(("B", "T", "T")), cells(("NK", None, "T"), seed=1), cells(("B",) * 3, seed=2)]
    for k, part in enumerate(parts):
        part.obs["depth"] = np.linspace(k, k + 0.5, 30, dtype="f4")
        part.obs["batch"] = [k, 10 + k, 20] * 10
    sources = [write(tmp_path / f"s{k}.zarr", part) for k, part in enumerate(parts)]
    hubzarr.upload(sources, REPO, preview=False)
    for name, key, rows, stores in [
        ("kind", "NK", 10, "1"),
        ("kind", ["B", "x"], 40, "02"),
        ("kind", [None], 10, "1"),
        ("depth", slice(0.5, 1), 2, "01"),
        ("batch", slice(2, 9), 10, "2"),
    ]:
        dataset = hubzarr.load(REPO, streaming=True)
        hub.requests.clear()
        with warnings.catch_warnings(action="ignore"):
            assert len(dataset.sel(**{f"obs/{name}": key})) == rows
        assert shards_asked(hub) == {f"s{k}" for k in stores}

    hub.put(REPO, {"s0.zarr/obs/batch/c/0": hub.files(REPO)["s2.zarr/obs/batch/c/0"]})
    with pytest.raises(hubzarr.HubzarrError, match="has changed"):
        hubzarr.load(REPO, streaming=True).sel(**{"obs/batch": 2})


@pytest.mark.parametrize("place", ["repo", "bucket", "folder"])
@pytest.mark.parametrize("change", ["rewritten", "deleted", "filled", "scaled"])
def test_those_of_a_store_that_someone_has_changed_are_not_given(hub, tmp_path, place, change):
    store = write_store(tmp_path / "a.zarr", sample_arrays(20), compressors=None)
    (store / "label/1").unlink()
    target = {"repo": REPO, "bucket": TARGET, "folder": tmp_path}[place]

    def put(files):
        if place == "repo":
            hub.put(REPO, files)
        elif place == "bucket":
            hub.put_bucket(BUCKET, {f"sub/{path}": data for path, data in files.items()})

    put(before := folder_files(tmp_path))
    hubzarr.index(target, stats=True, preview=False)
    assert hubzarr.load(target, streaming=True).statistics()["label"].max == 9
    labels = zarr.open_array(store / "label")
    if change == "scaled":
        labels.attrs["scale_factor"] = 2
    elif change == "deleted":
        (store / "label/0").unlink()
    else:
        labels[0 if change == "rewritten" else 15] = 99
    after = {f"a.zarr/{path}": data for path, data in folder_files(store).items()}
    put({p: after.get(p) for p in before | after if before.get(p) != after.get(p)})

    with pytest.raises(hubzarr.HubzarrError, match="hubzarr index"):
        hubzarr.load(target, streaming=True).statistics("label")
    hubzarr.index(target, stats=True, preview=False)
    dataset = hubzarr.load(target, streaming=True)
    assert_as_read(dataset.statistics(), dataset)


@pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning")
def test_rows_are_read_where_the_hub_does_not_vouch_for_them(hub, days, monkeypatch):
    hubzarr.load(REPO)
    hub.faults.append(Fault(429, "api"))
    assert_unread(hub, stores=["d0", "d1", "d2"])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_as_read(hubzarr.load(REPO).statistics(), hubzarr.load(REPO))


@pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning")
@pytest.mark.parametrize("seed", range(SEEDS))
def test_they_follow_random_changes(tmp_path, monkeypatch, seed):
    rng, out, spans, end = random.Random(seed), tmp_path / "out", {}, 0
    monkeypatch.setattr(ledgers, "AT_HAND_BYTES", rng.choice([0, 100_000]))
    options = {"shard_size": rng.choice([1500, 4000, 10**6]), "preview": False}
    monkeypatch.setattr(describing, "scan", None)  # so that no row can be read for them

    def pack(start, stop, **more):
        source = chunked(air(start, stop, rng.randrange(99)), tmp_path / "new.zarr")
        hubzarr.pack(source, out, **options, **more)

    for step in range(7):
        change = rng.choice(["add", "append", "update", "replace", "remove", "cut", "index"])
        name, stop = rng.choice([*spans] or [None]), end + rng.randint(2, 16)
        if change == "append" and spans and spans[last := [*spans][-1]][1] == end:
            pack(end, stop, name=last, append=True)
            spans[last], end = (spans[last][0], stop), stop
        elif change == "update" and name:
            start = rng.randrange(*spans[name])
            pack(start, rng.randint(start + 1, spans[name][1]), update=True)
        elif change == "replace" and name:
            pack(*spans[name], name=name, overwrite=True)
        elif change == "remove" and len(spans) > 1:
            hubzarr.remove(out, name)
            del spans[name]
        elif change == "index" and spans:
            (out / "hubzarr.json").unlink()
            hubzarr.index(out)
        else:
            at = air(0, end + 1).time.values[rng.randrange(end + 1)].astype("M8[h]")
            ranges = {"splits": f"train=..{at},test={at + 1}.."} if change == "cut" else {}
            pack(end, stop, name=f"s{step}", **ranges)
            spans[f"s{step}"], end = (end, stop), stop
        is_cut = (out / ".hubzarr/splits.json").exists()
        for split in ("train", "test", "all") if is_cut else ("train",):
            dataset = hubzarr.load(out, split=split)
            assert_as_read(dataset.statistics(per="level"), dataset)
