"""``--splits`` and ``split="all"``, judged by xarray's ``sel``."""

import datetime

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

import hubzarr
from hubzarr import HubzarrError, HubzarrWarning
from hubzarr.cli import main
from support.index_schema import assert_valid
from support.producers import fetched, pack, weather, write_xarray
from support.stores import REPO

SPLITS = {"train": slice("2018", "2019"), "validation": "2020-01..2020-06", "test": "2020-07.."}
SLICES = SPLITS | {"validation": slice("2020-01", "2020-06"), "test": slice("2020-07", None)}
MONTHS = weather("2018-01-01", 40, "MS")


def source(tmp_path, part=slice(None), name="era5", data=MONTHS):
    return write_xarray(tmp_path / f"{name}.zarr", data.isel(time=part), t2m={"chunks": (4, 4, 6)})


def assert_divided(target, data=MONTHS, slices=SLICES):
    for name, part in (slices | {"all": slice(None)}).items():
        expected = data.sel(time=part)
        np.testing.assert_array_equal(hubzarr.load(target, split=name)["t2m"], expected.t2m)
        xr.testing.assert_equal(hubzarr.open_xarray(target, split=name), expected)


def test_one_store_is_three_splits_and_is_written_once(tmp_path):
    folder = tmp_path / "out"
    flags = ["--splits", "train=2018..2019, validation = 2020-01..2020-06,test=2020-07.."]
    result = CliRunner().invoke(main, ["pack", str(source(tmp_path)), str(folder), *flags])
    assert result.exit_code == 0, result.output

    assert_divided(folder)
    assert [path.name for path in folder.rglob("*.zarr")] == ["era5.zarr"]
    xr.testing.assert_equal(xr.open_zarr(folder / "era5.zarr"), MONTHS)
    assert_valid(folder)
    assert hubzarr.verify(folder, tmp_path / "era5.zarr").compared_arrays
    splits = [(s["split"], s["rows"], s["range"]) for s in hubzarr.info(folder)["splits"]]
    assert splits[1:] == [("validation", 6, "2020-01..2020-06"), ("test", 10, "2020-07..")]
    card = (folder / "README.md").read_text()
    assert "40 rows in 1 Zarr store" in card
    assert "`test` is `2020-07..`" in card
    preview = pq.read_table(folder / "viewer/preview_test.parquet")
    assert preview["time"][0].as_py().month == 7
    assert pq.read_table(folder / "viewer/arrays.parquet").num_rows == 4


@pytest.mark.parametrize(
    "splits",
    [
        "train=..Dec 31, 2019,test=Jan 1, 2020..",
        {"train": slice(None, MONTHS.time[23]), "test": slice(MONTHS.time[24], None)},
    ],
)
def test_ends_as_people_give_them(tmp_path, splits):
    plan = hubzarr.pack(MONTHS, tmp_path / "out", splits=splits, dry_run=True)

    assert plan.splits == {"train": 24, "test": 16}


def test_a_range_is_a_dataset_like_any_other(tmp_path):
    folder = pack(tmp_path, source(tmp_path), splits=SPLITS)
    ds, times = hubzarr.load(folder, split="validation"), MONTHS.time.values[24:30]

    assert sorted(row["time"] for row in ds.shuffle(seed=1)) == list(times)
    np.testing.assert_array_equal(ds.window(3)["time"], [times[n : n + 3] for n in range(4)])
    np.testing.assert_array_equal(ds.sel(time=slice("2019", "2020-02"))["time"], times[:2])
    assert len(ds.patches({"lat": 2})) == 12
    assert len(hubzarr.load(folder)) == 24
    assert len(hubzarr.load(folder, data_files="era5")) == 40
    assert len(hubzarr.load(folder, data_files="era5", split="train")) == 24
    with pytest.raises(HubzarrError):
        hubzarr.load(folder, split="test").load_state_dict(ds.state_dict())
    assert hubzarr.open_zarr(folder)["t2m"].shape[0] == 40
    with pytest.warns(HubzarrWarning, match="all 40 rows.*only 10"):
        hubzarr.open_zarr(folder, split="test")


def test_ranges_divide_what_is_added_later(hub, tmp_path):
    with pytest.warns(HubzarrWarning, match="empty for now"):
        hubzarr.upload(source(tmp_path, slice(26)), REPO, splits=SPLITS)
    assert len(hubzarr.load(REPO, split="test")) == 0
    hubzarr.upload(source(tmp_path, slice(26, 33), "more"), REPO, append=True)
    with pytest.raises(HubzarrError, match=r"'validation' is the range.*7 rows outside"):
        hubzarr.upload(last := source(tmp_path, slice(33, 40), "last"), REPO, split="validation")
    hubzarr.upload(last, REPO, split="test")

    assert_divided(REPO)
    assert not hubzarr.index(REPO).changed
    with pytest.raises(HubzarrError, match="'train' is a range"):
        hubzarr.remove(REPO, "era5", split="train")
    hubzarr.remove(REPO, "last")
    assert len(hubzarr.load(REPO, split="test")) == 3


def test_other_ranges_send_no_data_and_outlive_the_index(tmp_path):
    folder = pack(tmp_path, path := source(tmp_path))
    slices = {"early": slice(None, datetime.date(2019, 3, 1)), "late": slice("2019-03-02", None)}
    plan = hubzarr.pack(path, folder, splits=slices)

    assert (plan.sent_bytes, plan.splits) == (0, {"early": 15, "late": 25})
    assert 'split="early"' in plan.load
    index = (folder / "hubzarr.json").read_bytes()
    (folder / "hubzarr.json").unlink()
    assert len(hubzarr.load(folder, split="late")) == 25
    hubzarr.index(folder)
    assert (folder / "hubzarr.json").read_bytes() == index
    pack(tmp_path, path, splits="train=..")
    assert [split["rows"] for split in hubzarr.info(folder)["splits"]] == [40]
    assert not (folder / ".hubzarr/splits.json").exists()


@pytest.mark.filterwarnings("ignore:.*order in time")
def test_ranges_follow_rows_that_are_inserted_or_sorted(tmp_path):
    pack(
        tmp_path,
        source(tmp_path, slice(28, 40), "late"),
        splits="validation=..2020-06,test=2020-07..",
    )
    pack(tmp_path, source(tmp_path, np.r_[:5, 9:28]), splits=SPLITS)
    hubzarr.index(folder := tmp_path / "packed", sort=True)
    pack(tmp_path, source(tmp_path, slice(3, 11), "gap"), update=True)

    assert_divided(folder)
    hubzarr.index(folder, check=True)


def test_a_copy_keeps_the_ranges(hub, tmp_path):
    hubzarr.upload(pack(tmp_path, source(tmp_path), splits=SPLITS), REPO, preview=False)
    plan = hubzarr.pack(f"hf://datasets/{REPO}", tmp_path / "copy", preview=False)

    assert plan.splits == {"train": 24, "validation": 6, "test": 10}
    assert len(hubzarr.load(tmp_path / "copy")) == 24


def test_only_the_shards_of_a_range_are_downloaded(hub, tmp_path):
    data = weather("2018-01-01", 400, "3D")
    hubzarr.upload(source(tmp_path, data=data), REPO, splits=SPLITS, shard_size="4KB")
    before = fetched(hub)
    hubzarr.load(REPO, split="validation")
    some = fetched(hub) - before
    hubzarr.load(REPO, split="all")

    assert 0 < some < (fetched(hub) - before) / 2


def test_numbers_in_any_order_and_other_calendars(tmp_path):
    depth = np.float32([0.3, 0.1, np.nan, 0.4, 0.2])
    xr.Dataset({"v": ("sample", np.arange(5))}, {"sample": depth}).to_zarr(tmp_path / "a.zarr")
    with pytest.warns(HubzarrWarning, match="leave out 1 row"):
        folder = pack(tmp_path, tmp_path / "a.zarr", splits="train=0.1..0.3,test=0.4")
    assert hubzarr.load(folder)["v"].tolist() == [0, 1, 4]
    assert hubzarr.open_xarray(folder, split="all").v.values.tolist() == [0, 1, 3, 4]

    time = xr.date_range("2000-02-28", periods=5, calendar="360_day")
    xr.Dataset({"v": ("time", np.arange(5))}, {"time": time}).to_zarr(tmp_path / "b.zarr")
    pack(tmp_path, tmp_path / "b.zarr", config="model", splits="train=..2000-02-30,test=2000-03..")
    assert hubzarr.load(folder, "model", split="test")["v"].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ("train=2018..2020,test=2020..", "overlap"),
        ("train=2019..2018", "ends before it starts"),
        ("train=soon..", "no range of 'time'"),
        ("train=1918..1919,test=2020..", "No row has"),
        ("train=2018...2019", "such as"),
        ("train", "such as"),
        ("", "such as"),
        ({"train": slice("2018", "2019", 2)}, "such as"),
        ("a=..2018,a=2019..", "name of its own"),
        ("all=2018..", "name of its own"),
        ("my split=2018..", "no valid split name"),
    ],
)
def test_bad_ranges_are_refused_before_anything_is_written(tmp_path, splits, message):
    with pytest.raises(HubzarrError, match=message):
        pack(tmp_path, source(tmp_path), splits=splits)
    assert not list(tmp_path.glob("packed/*.zarr"))


def test_rows_with_no_coordinate_have_no_ranges(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.arange(4))
    with pytest.raises(HubzarrError, match="no dates or numbers"):
        pack(tmp_path, tmp_path / "a.zarr", splits="train=0..1")


def test_all_joins_splits_of_either_kind(tmp_path):
    folder = pack(tmp_path, source(tmp_path, slice(30, 40), "held"), split="test")
    early = source(tmp_path, slice(30))
    with pytest.raises(HubzarrError, match="'test' cannot both"):
        pack(tmp_path, early, splits="train=..2018,test=2019..")
    with pytest.warns(HubzarrWarning, match="leave out 12 rows"):
        pack(tmp_path, early, splits="train=..2018,validation=2020..")

    expected = MONTHS.isel(time=np.r_[:12, 24:40])
    np.testing.assert_array_equal(hubzarr.load(folder, split="all")["t2m"], expected.t2m)
    xr.testing.assert_equal(hubzarr.open_xarray(folder, split="all"), expected)
    odd = weather("2030").isel(lat=[0, 1, 3, 2])
    pack(tmp_path, source(tmp_path, data=odd, name="odd"), split="odd")
    with pytest.raises(HubzarrError, match=r"'lat'.*one by one.*--join outer"):
        hubzarr.load(folder, split="all")
