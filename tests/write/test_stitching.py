"""Files that are levels, members, tiles or invariant fields, judged by ``open_mfdataset``."""

import itertools
import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hubzarr
from support.files import weather
from support.handmade import refusal
from support.stores import REPO

SEEDS = range(int(os.environ.get("HUBZARR_SEEDS", "6")))


def cube(start="2020-01-01", seed=0, **coords):
    coords = {
        "time": pd.date_range(start, periods=6, freq="6h"),
        "level": [250, 500, 850],
        "y": np.linspace(60, 40, 5),
        "x": np.arange(8.0),
    } | coords
    values = np.random.default_rng(seed).normal(280, 5, [*map(len, coords.values())])
    return xr.Dataset({"t": ([*coords], values.astype("f4"), {"units": "K"})}, coords)


def own_scale(values):
    step = float(values.max() - values.min()) / 60_000 or 1.0
    packing = {"scale_factor": step, "add_offset": float(values.mean()), "_FillValue": -32767}
    return {"dtype": "i2", **packing}


def by_level(data, folder, name="t_{}_2020.nc"):
    folder.mkdir(exist_ok=True)
    for level in data.level.values:
        data.sel(level=[level]).to_netcdf(folder / name.format(level))
    return folder


def assert_reads_like(target, folder):
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "equals", "join": "exact"}
    with xr.open_mfdataset(sorted(folder.glob("*.nc")), **options) as expected:
        xr.testing.assert_equal(hubzarr.open_xarray(target).load(), expected.load())
    hubzarr.verify(target, source=folder)


def test_a_file_for_each_variable_level_and_year(hub, tmp_path):
    for year, name in itertools.product((2020, 2021), "tz"):
        data = cube(f"{year}-01-01", year + ord(name), level=[50, 500, 1000]).rename(t=name)
        by_level(data, tmp_path / "in", f"era5_{name}_{{}}_{year}.nc")

    plan = hubzarr.upload(tmp_path / "in/*.nc", REPO)

    assert [store.name for store in plan.stores] == ["era5_2020", "era5_2021"]
    assert (plan.files_before, plan.warnings) == (12, [])
    assert_reads_like(REPO, tmp_path / "in")
    assert hubzarr.upload(tmp_path / "in", REPO).sent_files == 0
    (data.sel(level=[500]) + 1).to_netcdf(tmp_path / "in/era5_z_500_2021.nc")
    assert "[0, 1, 0, 0]" in refusal("verify", REPO, "--source", tmp_path / "in")
    hubzarr.upload(tmp_path / "in", REPO, update=True)
    assert_reads_like(REPO, tmp_path / "in")


@pytest.mark.filterwarnings("ignore:.*is stored decoded")
@pytest.mark.parametrize("seed", SEEDS)
def test_any_grid_of_files_gives_what_xarray_gives(tmp_path, seed):
    random = np.random.default_rng(seed)
    steps = pd.to_timedelta([0, 90, 360, 1440], "min")
    data = cube(seed=seed, step=steps, member=["a", "bb", "ccc"])
    data["t"] = data.t.where(data.t < 290).transpose(*random.permutation([*data.dims]).tolist())
    data.coords["valid_time"] = data.time + data.step
    data["mask"] = ("y", "x"), random.integers(0, 9, (5, 8))
    data["spin"] = "time", np.arange(6)
    cuts = {"time": [slice(0, 2), slice(2, 6)][: random.integers(1, 3)]}
    for dim in random.choice(["level", "y", "x", "step", "member"], 2, replace=False).tolist():
        inner = np.unique(random.integers(1, data.sizes[dim], 2)).tolist()
        cuts[dim] = [*itertools.starmap(slice, itertools.pairwise([0, *inner, None]))]
    packs = random.random() < 0.5
    (folder := tmp_path / "in").mkdir()
    for cell in itertools.product(*cuts.values()):
        part = data.isel(dict(zip(cuts, cell, strict=True)))
        encoding = own_scale(part.t) if packs and random.random() < 0.8 else {}
        encoding |= {"zlib": bool(random.integers(2))}
        part.to_netcdf(folder / f"{random.integers(10**9)}.nc", encoding={"t": encoding})

    plan = hubzarr.pack(folder, tmp_path / "out", preview=False)

    assert len(plan.stores) == len(cuts["time"])
    assert_reads_like(tmp_path / "out", folder)


@pytest.mark.filterwarnings("ignore:.*is stored decoded")
@pytest.mark.parametrize("shared", [True, False])
def test_packed_levels_stay_packed_if_they_share_a_scale(tmp_path, shared):
    data = cube()
    (folder := tmp_path / "in").mkdir()
    for level in data.level.values:
        part = data.sel(level=[level])
        encoding = {"t": own_scale((data if shared else part).t)}
        part.t.attrs["valid_range"] = np.array([-32000, 32000], "i2")
        part.to_netcdf(folder / f"{level}.nc", format="NETCDF3_64BIT", encoding=encoding)

    plan = hubzarr.pack(folder, tmp_path / "out")

    assert_reads_like(tmp_path / "out", folder)
    stored = hubzarr.open_zarr(tmp_path / "out")["t"]
    assert stored.dtype == ("i2" if shared else "f8")
    assert ("valid_range" in stored.attrs) == shared
    assert sum("'t' is stored decoded" in warning for warning in plan.warnings) == (not shared)


@pytest.mark.parametrize(
    "change",
    [
        lambda part: part.assign(t=part.t.assign_attrs(units="degC")),
        lambda part: part.assign_coords(level=part.level.assign_attrs(units="Pa")),
        lambda part: part.assign_coords(x=part.x + 100),
        lambda part: part.assign_coords(time=part.time[[0, 2, 1, 3, 4, 5]]),
        lambda part: part.assign(spin=part.spin + 1),
        lambda part: part.assign_coords(level=[500]),
        lambda part: part.assign_coords(level=["surface"]),
        lambda part: part.transpose(..., "y"),
    ],
)
def test_files_that_do_not_fit_together_are_refused(tmp_path, change):
    data = cube().assign(spin=("time", np.arange(6)))
    data.level.attrs["units"] = "hPa"
    by_level(data, folder := tmp_path / "in")
    change(data.sel(level=[850])).to_netcdf(folder / "t_850_2020.nc")

    assert "fill a grid" in refusal("pack", folder, tmp_path / "out")


def test_tiles_lose_their_own_transforms_and_may_not_overlap(tmp_path):
    data = weather().assign_coords(crs=0)
    (folder := tmp_path / "in").mkdir()
    for left in (0, 4):
        tile = data.isel(x=slice(left, left + 4)).copy()
        tile.crs.attrs = {"crs_wkt": "EPSG:32633", "GeoTransform": f"{left} 1 0 0 0 1"}
        tile.t2m.attrs |= {"grid_mapping": "crs", "transform": "log"}
        tile.assign_attrs({"proj:bbox": [left, 0, left + 4, 5]}).to_netcdf(folder / f"{left}.nc")

    hubzarr.pack(folder, tmp_path / "out")

    assert_reads_like(tmp_path / "out", folder)
    whole = hubzarr.open_zarr(tmp_path / "out")
    assert "proj:bbox" not in whole.attrs
    assert dict(whole["crs"].attrs) == {"crs_wkt": "EPSG:32633"}
    assert whole["t2m"].attrs["transform"] == "log"
    tile.assign_coords(x=tile.x - 1).to_netcdf(folder / "4.nc")
    assert "--join position" in refusal("pack", folder, tmp_path / "overlapping")


def test_tiles_stay_apart_in_a_split_that_joins_by_position(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for left in range(0, 8, 2):
        weather().isel(x=slice(left, left + 2)).to_netcdf(folder / f"tile_{left}.nc")

    hubzarr.pack(folder / "tile_[02].nc", out := tmp_path / "out", join="position")
    plan = hubzarr.pack(folder / "tile_[46].nc", out)
    hubzarr.pack(folder, out, config="whole")

    assert [store.name for store in plan.stores] == ["tile_4", "tile_6"]
    assert hubzarr.load(out)[:]["t2m"].shape == (48, 5, 2)
    assert hubzarr.load(out, "whole")[:]["t2m"].shape == (12, 5, 8)
    assert hubzarr.verify(out, source=folder).compared_arrays == 16


@pytest.mark.parametrize("options", [{}, {"append": True}, {"update": True}])
def test_invariant_fields_go_with_the_months(tmp_path, options):
    (folder := tmp_path / "in").mkdir()
    for month in ("2020-01", "2020-02"):
        weather(month).to_netcdf(folder / f"{month}.nc")
    fields = weather().t2m.isel(time=0, drop=True)
    fields.rename("orography").to_netcdf(folder / "0_orography.nc")
    (fields > 280).rename("lsm").to_netcdf(folder / "lsm.nc")

    hubzarr.pack(folder, out := tmp_path / "out", **options)

    assert_reads_like(out, folder)
    weather("2020-03").to_netcdf(folder / "2020-03.nc")
    hubzarr.pack(folder / "2020-03.nc", out, **options)
    np.testing.assert_array_equal(hubzarr.load(out).static["orography"], fields)
    hubzarr.pack(folder, out, update=True)
    assert_reads_like(out, folder)


def test_invariant_fields_on_another_grid_are_refused(tmp_path):
    weather().to_netcdf(tmp_path / "2020.nc")
    fields = weather().t2m.isel(time=0, drop=True)
    for name in ("lsm", "z"):
        fields.rename(name).assign_coords(x=fields.x + 1).to_netcdf(tmp_path / f"{name}.nc")

    message = refusal("pack", tmp_path / "*.nc", tmp_path / "out")

    assert "'lsm'" in message
    assert "--update" not in message


def test_attributes_of_one_part_do_not_pass_for_those_of_the_whole(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for level, units in ((500, "K"), (850, "kelvin")):
        part = cube(level=[level]).assign_attrs(level=level, source="model")
        part["t"] = part.t + level
        part.t.attrs = {"units": units, "long_name": f"T{level}", "valid_max": part.t.values.max()}
        part.level.attrs["actual_range"] = [level, level]
        encoding = {"time": {"units": f"hours since {1900 + level // 10}-01-01"}}
        part.to_netcdf(folder / f"{level}.nc", encoding=encoding)

    with pytest.warns(hubzarr.HubzarrWarning, match="'level', 'long_name'.*'valid_max'"):
        hubzarr.pack(folder, tmp_path / "out")

    assert_reads_like(tmp_path / "out", folder)
    whole = hubzarr.open_xarray(tmp_path / "out")
    assert (whole.t.attrs, whole.level.attrs) == ({"units": "K"}, {})
    assert whole.attrs == {"source": "model"}


@pytest.mark.parametrize("first", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize("kind", [str, str.encode])
def test_stations_whose_names_have_other_numbers_of_characters(tmp_path, first, kind):
    (folder := tmp_path / "in").mkdir()
    for at, name in enumerate(["Oslo", "Bergen", "Tromsø"]):
        part = cube(seed=at, station=[kind(name)])
        part["sky"] = ("time", "station"), [[kind("fog" * (at + 1))]] * 6
        part.to_netcdf(folder / f"{at}.nc", format="NETCDF3_CLASSIC" if at else first)

    plan = hubzarr.pack(folder, tmp_path / "out")

    assert not any("decoded" in warning for warning in plan.warnings)
    assert_reads_like(tmp_path / "out", folder)


@pytest.mark.filterwarnings("error:.*is stored decoded")
@pytest.mark.parametrize("labels", [[3, 2, 1], ["c", "b", "a"]])
def test_files_that_are_the_rows_stay_stores(tmp_path, labels):
    (folder := tmp_path / "in").mkdir()
    parts = [cube(seed=at, member=[label]) for at, label in enumerate(labels)]
    for at, part in enumerate(parts):
        part.to_netcdf(folder / f"t_{at}.nc", encoding={"t": own_scale(part.t)})
        part.rename(t="u").to_netcdf(folder / f"u_{at}.nc")

    hubzarr.pack(folder / "?_[01].nc", out := tmp_path / "out", row_dim="member")
    hubzarr.pack(folder, out, row_dim="member")

    rows = hubzarr.load(out)[:]
    assert rows["member"].tolist() == labels
    np.testing.assert_array_equal(rows["u"], [part.t[..., 0] for part in parts])
    assert hubzarr.open_zarr(out, store="2")["t"].dtype == "i2"
    hubzarr.verify(out, source=folder)


def test_invariant_fields_may_be_rounded_otherwise_and_repeat(tmp_path):
    (data := cube(y=np.linspace(60, 40, 7))).to_netcdf(tmp_path / "2020.nc")
    field = data.t.isel(time=0, level=0, drop=True).rename("lsm")
    field.assign_coords(y=field.y.astype("f4")).to_netcdf(tmp_path / "lsm.nc")
    xr.merge([field, field.rename("z")]).to_netcdf(tmp_path / "constants.nc")

    hubzarr.pack(tmp_path / "*.nc", tmp_path / "out")

    xr.testing.assert_equal(hubzarr.open_xarray(tmp_path / "out"), data.assign(lsm=field, z=field))


def test_a_mask_that_comes_late_brings_advice_that_works(tmp_path):
    (folder := tmp_path / "in").mkdir()
    weather("2020-01").to_netcdf(folder / "1.nc")
    hubzarr.pack(folder, out := tmp_path / "out")
    weather("2020-02").to_netcdf(folder / "2.nc")
    weather().t2m.isel(time=0, drop=True).rename("lsm").to_netcdf(folder / "lsm.nc")

    with pytest.warns(Warning, match="'1' lacks 'lsm'.*--update"):
        hubzarr.pack([folder / "2.nc", folder / "lsm.nc"], out)
    hubzarr.pack(folder, out, update=True)

    assert_reads_like(out, folder)
