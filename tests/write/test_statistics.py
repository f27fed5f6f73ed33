"""The statistics that upload, pack and index keep: right by NumPy, and at no cost in reading."""

import shutil

import anndata
import numpy as np
import pytest
import xarray as xr
import zarr
from scipy import sparse

import hubzarr
from hubzarr.indexing.statistics import ledger as ledgers
from hubzarr.write import reindexing
from hubzarr.write.measuring import measurements, meters
from hubzarr.write.measuring.measurements import Measurement
from support import buckets
from support.files import month
from support.handmade import plate, write_files
from support.index_schema import assert_valid
from support.producers import fetched, write_ome
from support.publishing import finishes_within, folder_files, snapshot
from support.single_cell import cells, write
from support.statistics import (
    air,
    assert_as_read,
    assert_kept,
    assert_summary,
    chunked,
    kept,
    ledger,
)
from support.stores import REPO, run, sample_arrays, write_store

LEDGER = ".hubzarr/statistics.json"
QUIET = {"preview": False}
SMALL = {"shard_size": 3000, **QUIET}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("options", [{}, {"shard_size": 2000}, {"chunks": {"time": 7, "level": 1}}])
def test_copied_and_encoded_chunks_give_what_reading_in_place_gives(tmp_path, out, options):
    source = chunked(air(), tmp_path / "a.zarr")
    hubzarr.pack(source, out, **QUIET, **options)
    assert_kept(out, air())
    assert kept(out)["z"].channels == {"level": 3}
    assert_valid(out)

    hubzarr.pack(source, later := tmp_path / "later", stats=False, **QUIET, **options)
    assert kept(later) is None
    assert run("index", later, "--stats").exit_code == 0
    assert ledger(later) == ledger(out)


def test_each_chunk_of_the_source_is_read_once(tmp_path, out, hub):
    hubzarr.upload(write_store(tmp_path / "a.zarr", sample_arrays(400)), REPO, **SMALL)
    cost = []
    for stats in (False, True):
        hub.requests.clear()
        hubzarr.pack(f"hf://datasets/{REPO}", tmp_path / str(stats), stats=stats, **SMALL)
        cost.append(fetched(hub))
    assert cost[1] == cost[0] > 0
    assert_summary(kept(tmp_path / "True")["image"], sample_arrays(400)["image"])


def test_large_and_many_chunks_are_cut_and_stacked(tmp_path, out, monkeypatch):
    monkeypatch.setattr(meters, "_VALUES_IN_CHANNEL", 1)
    monkeypatch.setattr(meters, "_WAITING_VALUES", 700)
    for block in (36, 2000):
        monkeypatch.setattr(meters, "_BLOCK_BYTES", block)
        hubzarr.pack(chunked(air(0, 14), tmp_path / "a.zarr"), out / str(block), **QUIET)
        assert_kept(out / str(block), air(0, 14))


def test_netcdf_files_that_are_packed_to_their_own_ranges(tmp_path, out):
    files = [month(tmp_path / f"{number}.nc", number) for number in (1, 2)]
    hubzarr.pack(files, out, **QUIET)
    assert_kept(out, xr.concat([xr.load_dataset(file) for file in files], "time"))


def test_zips_labels_and_unwritten_chunks(tmp_path, out):
    arrays = sample_arrays(30) | {f"v{k}": np.arange(30) % 3 == k for k in range(12)}
    group = zarr.open_group(write_store(tmp_path / "a.zarr", arrays))
    group.create_array("name", shape=(30,), chunks=(4,), dtype=str, fill_value="?")[:3] = [*"aba"]
    group.create_array("rare", shape=(30, 4), chunks=(4, 3), dtype="i1", fill_value=-7)[5, 0] = 1
    hubzarr.pack(tmp_path / "a.zarr", out, max_files=8, **QUIET)

    assert [*out.rglob("*.zip")]
    found = kept(out)
    assert found.keys() == {*group}
    for name, summary in found.items():
        values = group[name][:]
        assert_summary(summary, values.astype(object) if name == "name" else values)
    assert found["rare"].statistics("dim_1").max.tolist() == [1, -7, -7, -7]


@pytest.mark.parametrize("kind", ["zarr", "h5ad"])
def test_cells(tmp_path, out, kind, monkeypatch):
    monkeypatch.setattr(meters, "_BLOCK_ENTRIES", 1)
    data = cells()
    data.X.data[3] = np.nan
    getattr(data, f"write_{kind}")(source := tmp_path / f"a.{kind}")
    hubzarr.pack(source, out, shard_size=100, chunks={0: 8}, **QUIET)

    found = kept(out)
    assert found.keys() == hubzarr.load(out).schema.keys()
    assert_summary(found["X"], data.X.toarray(), var=1)
    assert_summary(found["layers/double"], data.layers["double"], var=1)
    assert_summary(found["obsm/X_umap"], data.obsm["X_umap"], dim_1=1)
    assert found["obs/kind"].statistics().counts == {"B": 10, "T": 10}
    age = found["obs/age"].statistics()
    assert (age.missing, age.mean, age.counts) == (10, 2, {1: 10, 3: 10})


def test_entries_that_add_up_are_left_to_reading(tmp_path, out):
    matrix = sparse.csr_matrix(([1.0, 2, 4, 5], [2, 0, 1, 0], [0, 2, 4]), (2, 3))
    source = write(tmp_path / "a.zarr", anndata.AnnData(matrix))
    hubzarr.pack(source, out, **QUIET)
    assert_summary(kept(out)["X"], matrix.toarray(), var=1)

    zarr.open_array(source / "X/indices")[2] = 0
    hubzarr.pack(source, out, overwrite=True, **QUIET)
    assert "X" not in kept(out)


@pytest.mark.parametrize("join", ["inner", "outer"])
def test_joined_genes_and_levels(tmp_path, out, join):
    parts = [cells(), cells(genes="gfxa", seed=1)]
    del parts[1].obs["age"]
    hubzarr.pack([write(tmp_path / f"{k}.zarr", parts[k]) for k in (0, 1)], out, join=join, **QUIET)
    found, expected = kept(out), anndata.concat(parts, join=join)
    assert_summary(found["X"], expected.X.toarray(), var=1)
    assert join == "inner" or found["obs/age"].statistics().missing == 40

    parts = [air(0, 5), air(5, 9, levels=(300, 500, 1000))]
    sources = [chunked(parts[k], tmp_path / f"air{k}.zarr") for k in (0, 1)]
    hubzarr.pack(sources, tmp_path / "air", join=join, **QUIET)
    assert_kept(tmp_path / "air", xr.concat(parts, "time", join=join))


def test_images_by_channel_and_their_masks(tmp_path, out):
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 4000, (2, 20, size), "u2") for size in (24, 40)]
    sources = [write_ome(tmp_path / f"{k}.zarr", images[k], images[k][0] % 3) for k in (0, 1)]
    hubzarr.pack(sources, out, **QUIET)
    found, pixels = kept(out), np.concatenate(images, 2)
    assert_summary(found["image"], pixels, c=0)
    assert found["labels/cells"].statistics().counts == dict(
        enumerate(np.bincount(pixels[0].ravel() % 3))
    )


def test_wells_and_fields(tmp_path, out):
    hubzarr.pack(write_files(tmp_path / "a.zarr", plate("A", "12", "01")), out, **QUIET)
    assert_summary(kept(out)["field"], np.array([0, 1, 0, 1]))


def test_episodes_count_on_across_stores(tmp_path, out):
    arrays = {"data/action": np.arange(20.0).reshape(10, 2), "meta/episode_ends": np.array([4, 10])}
    hubzarr.pack([write_store(tmp_path / f"{k}.zarr", arrays) for k in "ab"], out, **QUIET)
    assert_summary(kept(out)["episode"], np.repeat(range(4), [4, 6, 4, 6]))


@pytest.mark.parametrize("paged", [False, True])
def test_appends_updates_and_removals_read_no_more_than_without(tmp_path, hub, monkeypatch, paged):
    if paged:
        monkeypatch.setattr(ledgers, "AT_HAND_BYTES", 0)
        monkeypatch.setattr(ledgers, "PAGE_BYTES", 3000)
    expected = xr.concat([air(), air(40, 50)], "time")
    steps = [
        (air(40, 50), {"append": True}),
        (air(14, 16, seed=1), {"update": True}),
        (air(50, 53), {"name": "b"}),
    ]
    cost = {}
    for stats, repo in ((False, "org/bare"), (True, REPO)):
        hubzarr.upload(chunked(air(), tmp_path / "a.zarr"), repo, stats=stats, **SMALL)
        hub.requests.clear()
        for dataset, options in steps:
            hubzarr.upload(chunked(dataset, tmp_path / "new.zarr"), repo, **options, **SMALL)
        cost[stats] = fetched(hub)
    assert cost[True] == cost[False]
    assert LEDGER not in snapshot(hub, "org/bare")
    expected = xr.concat([expected, air(50, 53)], "time").drop_sel(time=steps[1][0].time)
    expected = xr.concat([expected, steps[1][0]], "time").sortby("time")
    assert_kept(REPO, expected)

    hubzarr.remove(REPO, "a")
    assert_kept(REPO, air(50, 53))
    pages = [path for path in snapshot(hub) if path.startswith(".hubzarr/statistics/")]
    assert len(pages) == 3 * paged


def test_ranges_that_cut_chunks_and_change_later(tmp_path, out):
    source = chunked(air(), tmp_path / "a.zarr")
    hubzarr.pack(source, out, splits="train=..2020-01-01T13,test=2020-01-01T16..", **SMALL)
    hubzarr.pack(chunked(air(40, 44), tmp_path / "b.zarr"), out, append=True, **SMALL)
    whole = xr.concat([air(), air(40, 44)], "time")
    assert_kept(out, whole.isel(time=slice(14)), "train")
    assert_kept(out, whole.isel(time=slice(16, None)), "test")

    later = chunked(air(44, 46), tmp_path / "c.zarr")
    hubzarr.pack(later, out, splits="train=..2020-01-01,test=2020-01-02..", **SMALL)
    whole = xr.concat([whole, air(44, 46)], "time")
    assert_kept(out, whole.isel(time=slice(24)), "train")
    assert_kept(out, whole.isel(time=slice(24, None)), "test")
    assert_kept(out, whole, "all")


def test_a_resumed_upload_has_the_same(tmp_path, hub, monkeypatch):
    source = chunked(air(), tmp_path / "a.zarr")
    hubzarr.upload(source, "org/once", **SMALL)
    monkeypatch.setattr(hubzarr.limits, "COMMIT_OPERATIONS", 4)
    assert not finishes_within(3, lambda: hubzarr.upload(source, REPO, **SMALL))
    hubzarr.upload(source, REPO, **SMALL)
    assert snapshot(hub)[LEDGER] == snapshot(hub, "org/once")[LEDGER]


def test_a_repo_without_them_stays_so_until_asked(tmp_path, out):
    first, second = (chunked(air(k, k + 20), tmp_path / f"{k}.zarr") for k in (0, 20))
    run("pack", first, out, "--no-stats", "--shard-size", "3000")
    hubzarr.pack(second, out, **QUIET)
    assert not hubzarr.index(out).advice
    assert not (out / LEDGER).exists()
    with pytest.raises(hubzarr.HubzarrError, match="no statistics of '0', '20'"):
        hubzarr.index(out, check=True, stats=True)

    hubzarr.pack(second, out, stats=True, **QUIET)
    assert_kept(out, xr.concat([air(0, 20), air(20, 40)], "time"))
    assert not hubzarr.index(out, stats=True).changed
    hubzarr.index(out, stats=False)
    assert not (out / LEDGER).exists()


def test_those_of_other_content_are_dropped(tmp_path, out):
    arrays = sample_arrays(30)
    store = write_store(out / "a.zarr", arrays, chunk_rows=4)
    hubzarr.index(out, stats=True, **QUIET)
    assert_summary(kept(out)["label"], arrays["label"])
    (out / "hubzarr.json").unlink()
    hubzarr.index(out)
    assert kept(out)

    zarr.open_array(store / "label")[0] = arrays["label"][0] = 99
    assert "--stats" in hubzarr.index(out).advice[0]
    assert kept(out) is None
    assert "--stats" in hubzarr.index(out).advice[0]
    hubzarr.index(out, stats=True)
    assert_summary(kept(out)["label"], arrays["label"])


def test_an_archive_that_starts_empty_gets_them(tmp_path, out):
    hubzarr.pack(write_store(tmp_path / "a.zarr", sample_arrays(0)), out, **QUIET)
    hubzarr.pack(write_store(tmp_path / "a.zarr", sample_arrays(9)), out, append=True, **QUIET)
    assert_summary(kept(out)["label"], np.arange(9))


@pytest.mark.filterwarnings("ignore:.*index --stats")
@pytest.mark.parametrize("damage", ["root", "page", "gone"])
def test_damage_is_never_served_and_stops_no_upload(tmp_path, out, monkeypatch, damage):
    monkeypatch.setattr(ledgers, "AT_HAND_BYTES", 0)
    hubzarr.pack(chunked(air(), tmp_path / "a.zarr"), out, **SMALL)
    assert_valid(out)
    for path in [out / LEDGER] if damage == "root" else out.glob(".hubzarr/statistics/*"):
        path.write_text(path.read_text().replace("1", "2"))
    if damage == "gone":
        shutil.rmtree(out / ".hubzarr/statistics")
    assert kept(out) is None

    hubzarr.pack(chunked(air(40, 44), tmp_path / "b.zarr"), out, **SMALL)
    hubzarr.index(out, stats=True)
    assert_kept(out, xr.concat([air(), air(40, 44)], "time"))


@pytest.fixture
def failing(monkeypatch):
    """Keep each store as it is finished. Gives the stores that were read; "c" fails once."""
    read, original = [], Measurement.statistics

    def statistics(self, advance):
        read.append(self.entry.name)
        if read[-1] == "c" and read.count("c") == 1:
            raise KeyboardInterrupt
        return original(self, advance)

    monkeypatch.setattr(Measurement, "statistics", statistics)
    monkeypatch.setattr(measurements, "_BATCH_BYTES", 1)
    monkeypatch.setattr(reindexing, "_KEEPING_SECONDS", 0)
    return read


def days():
    return {name: air(10 * k, 10 * k + 10) for k, name in enumerate("abcd")}


@pytest.mark.parametrize("paged", [False, True])
@pytest.mark.parametrize("place", ["folder", "hub", "bucket"])
def test_an_interrupted_index_goes_on(tmp_path, out, hub, monkeypatch, request, place, paged):
    if paged:
        monkeypatch.setattr(ledgers, "AT_HAND_BYTES", 0)
        monkeypatch.setattr(ledgers, "PAGE_BYTES", 3000)
    sources = [chunked(data, tmp_path / f"{name}.zarr") for name, data in days().items()]
    target, write_to, files = {
        "folder": (out, hubzarr.pack, lambda: folder_files(out)),
        "hub": (REPO, hubzarr.upload, lambda: snapshot(hub)),
        "bucket": (buckets.TARGET, hubzarr.upload, lambda: buckets.inside(hub)),
    }[place]
    write_to(sources, target, stats=False)
    hubzarr.index(target, stats=True)
    expected = files()
    hubzarr.index(target, stats=False)
    before, read = files(), request.getfixturevalue("failing")

    with pytest.raises(KeyboardInterrupt):
        hubzarr.index(target, stats=True)
    assert {p: d for p, d in files().items() if ".hubzarr/statistics" not in p} == before
    assert kept(target) is None
    dataset = hubzarr.load(target, streaming=True)
    assert_as_read(dataset.statistics(["z"]), dataset)

    assert not hubzarr.index(target, stats=True).advice
    assert "".join(read) == "abccd"
    assert files() == expected


def test_what_was_kept_of_a_store_goes_when_it_changes(out, failing):
    data = days()
    for name, each in data.items():
        chunked(each, out / f"{name}.zarr")
    with pytest.raises(KeyboardInterrupt):
        hubzarr.index(out, stats=True)
    zarr.open_array(out / "a.zarr/wet")[0] = data["a"].wet[0] = 99

    hubzarr.index(out, stats=True)
    assert "".join(failing) == "abcacd"
    assert_kept(out, xr.concat(data.values(), "time"))


def test_an_interrupted_pull_request_can_be_finished(tmp_path, hub, failing):
    sources = [chunked(data, tmp_path / f"{name}.zarr") for name, data in days().items()]
    hubzarr.upload(sources, REPO, stats=False)
    with pytest.raises(KeyboardInterrupt):
        hubzarr.index(REPO, stats=True, create_pr=True)

    hubzarr.index(REPO, stats=True, revision="refs/pr/1")
    assert "".join(failing) == "abccd"
    assert not hubzarr.index(REPO, stats=True, check=True, revision="refs/pr/1").advice
    assert LEDGER not in snapshot(hub)
