"""Series of NetCDF files through appends, updates and ``verify``, judged by xarray."""

import warnings
from functools import partial

import h5py
import numpy as np
import pytest
import xarray as xr

import hubzarr
from hubzarr import HubzarrWarning
from support.files import month
from support.handmade import refusal
from support.series import assert_holds, assert_loads, day, series

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")


def written(dataset, path):
    dataset.to_netcdf(path)
    return path


def climate(folder, year, calendar, name="tas", years=1):
    """Monthly means as CMIP has them: with bounds, counted from the file's own start."""
    ends = xr.date_range(
        f"{year:04}-01-01", periods=12 * years + 1, freq="MS", calendar=calendar, use_cftime=True
    ).values
    values = np.random.default_rng(year).random((12 * years, 3))
    dataset = xr.Dataset(
        {name: (("time", "lat"), values), "bnds": (("time", "n"), np.c_[ends[:-1], ends[1:]])},
        {"time": ("time", ends[:-1] + np.diff(ends) / 2, {"bounds": "bnds"})},
    )
    dataset.time.encoding = {"units": f"days since {year:04}-01-01", "dtype": "f8"}
    return written(dataset, folder / f"{name}_{year:04}.nc"), dataset


@pytest.mark.parametrize("how", ["append", "update"])
@pytest.mark.parametrize(("calendar", "first"), [("360_day", 1), ("standard", 2261)])
def test_years_with_bounds_and_far_dates(tmp_path, how, calendar, first):
    paths, years = zip(*(climate(tmp_path, first + n, calendar) for n in range(2)), strict=True)
    for path in paths:
        hubzarr.pack(path, out := tmp_path / "out", preview=False, **{how: True})

    assert_loads(out, xr.concat(years, "time"))
    assert hubzarr.verify(out, source=paths).compared_arrays == 3


def test_variables_in_files_of_other_periods_are_sent_to_update(tmp_path):
    tas = xr.concat([climate(tmp_path, year, "noleap")[1] for year in (1, 2)], "time")
    _, pr = climate(tmp_path, 1, "noleap", "pr", years=2)

    out = tmp_path / "out"
    assert "pass --update" in refusal("pack", tmp_path / "*.nc", out)
    hubzarr.pack(tmp_path / "*.nc", out, update=True, preview=False)
    assert_loads(out, tas.assign(pr=pr.pr))
    hubzarr.verify(out, source=tmp_path / "*.nc")


def test_the_last_file_by_name_counts(tmp_path):
    written(series(range(6)), tmp_path / "a.nc")
    written(fix := series([0, 1], version=1), tmp_path / "b.nc")
    hubzarr.pack(tmp_path / "*.nc", out := tmp_path / "out", update=True, preview=False)
    assert_loads(out, fix.combine_first(series(range(6))))

    written(series([0, 1], version=2), tmp_path / "c.nc")
    with pytest.warns(HubzarrWarning, match="Nothing of .*b.nc is taken.*c.nc"):
        hubzarr.pack(tmp_path / "*.nc", out, update=True, dry_run=True)


@pytest.mark.parametrize("stores", [1, 2])
def test_verify_finds_rows_as_an_update_does(tmp_path, stores):
    sources = [day(1), day(4), day(2), day(3), series([18, 24], 1), day(2, names=["u"])]
    paths = [written(each, tmp_path / f"{n}.nc") for n, each in enumerate(sources)]
    hubzarr.pack(paths[:stores], out := tmp_path / "out", preview=False)
    with warnings.catch_warnings(action="ignore", category=HubzarrWarning):  # of missing values
        hubzarr.pack(paths, out, update=True, preview=False)

    def problem(*given):
        return refusal("verify", out, *(word for path in given for word in ("--source", path)))

    hubzarr.verify(out, source=paths)
    assert "t2m differs" in problem(*paths[:4], paths[5])
    assert "'u' is in" in problem(*paths[:5])
    assert "lacks the row time=2024-01-09" in problem(*paths, written(day(9), tmp_path / "9.nc"))
    written(sources[5].isel(time=[0, 1, 3]), paths[5])
    assert "and nan in the sources" in problem(*paths)


def test_verify_follows_the_update_of_one_tile(tmp_path):
    tiles = {"east": series(range(4)).assign_coords(x=[5, 6, 7]), "west": series(range(4))}
    paths = [written(tile, tmp_path / f"{name}.nc") for name, tile in tiles.items()]
    hubzarr.pack(paths, out := tmp_path / "out", join="position", preview=False)
    later = written(series([3, 4], version=1), tmp_path / "x.nc")
    hubzarr.pack(later, out, update=True, name="west")

    assert hubzarr.verify(out, source=[paths[1], later]).compared_arrays == 3


def test_verify_follows_episodes_that_were_appended(tmp_path):
    for name, lengths in {"a": (3, 2), "b": (4, 1)}.items():
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.update({f"data/demo_{k}/action": np.ones((n, 2)) for k, n in enumerate(lengths)})
    hubzarr.pack(tmp_path / "*.h5", out := tmp_path / "out", append=True, row_dim="step")

    assert hubzarr.verify(out, source=tmp_path / "*.h5").compared_arrays == 4
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.update({f"data/demo_{k}/action": np.ones((n, 2)) for k, n in enumerate((2, 3))})
    assert "episode_ends differs" in refusal("verify", out, "--source", tmp_path / "*.h5")


def test_each_way_out_of_another_scale_leads_out(tmp_path):
    paths, out = [month(tmp_path / f"{n}.nc", n) for n in (1, 2, 3)], tmp_path / "out"
    hubzarr.pack(paths[0], out, update=True, preview=False)

    assert "only the sources of new rows" in refusal("pack", paths[1], out, "--update")
    hubzarr.pack(paths[1], out)
    hubzarr.pack(paths, out, update=True)
    month(paths[0], 1, scale=(275, 0.001))
    assert "its 6 rows with --name 1" in refusal("pack", paths[0], out, "--update")
    hubzarr.pack(hubzarr.open_xarray(out, data_files="1"), out, name="1", overwrite=True)
    hubzarr.pack(paths[0], out, update=True)

    with xr.open_mfdataset(paths) as expected:
        assert_loads(out, expected)


def test_a_scalar_that_differs_is_pointed_out(tmp_path):
    for hour, version in enumerate(["0001", "0005"]):
        written(series([hour]).assign_coords(expver=version), tmp_path / f"{hour}.nc")

    with pytest.warns(HubzarrWarning, match="'expver' is '0001' .* --join position"):
        hubzarr.pack(tmp_path / "*.nc", out := tmp_path / "out", preview=False)
    hubzarr.index(out, join="position")
    assert hubzarr.load(out)["expver"].tolist() == ["0001", "0005"]


def test_verify_takes_just_the_latest_files(tmp_path):
    both = {"names": ["t2m", "u"]}
    paths = [written(day(number, **both), tmp_path / f"{number}.nc") for number in (1, 2, 3)]
    for path in paths:
        hubzarr.pack(path, out := tmp_path / "out", update=True, preview=False)

    with pytest.warns(HubzarrWarning, match="have 8 of the 12 rows"):
        assert hubzarr.verify(out, source=paths[1:]).compared_arrays == 4
    with pytest.warns(HubzarrWarning, match="have 4 of the 12 rows"):
        assert hubzarr.verify(out, source=day(2)).compared_arrays == 3
    assert "has 12 rows, but" in refusal("verify", out, "--source", paths[0])
    written(day(3, version=1, **both), paths[2])
    assert "[8, 0]" in refusal("verify", out, "--source", paths[2])


def labelled(hours, label):
    """As ERA5 comes: the label of a single hour is a scalar."""
    labels = ("time", [label] * len(hours)) if len(hours) > 1 else label
    return series(hours).assign_coords(expver=labels)


@pytest.mark.parametrize(
    ("cut", "how"), [(3, "update"), (3, "append"), (3, "overwrite"), (1, "update"), (1, "append")]
)
def test_a_scalar_goes_with_a_column(hub, tmp_path, cut, how):
    parts = [labelled(range(cut), "0001"), labelled(range(cut, 4), "0005")]
    paths = [written(part, tmp_path / f"{n}.nc") for n, part in enumerate(parts)]

    for path in paths:
        hubzarr.upload(path, "org/era5", preview=False, **{how: True})
    hubzarr.pack(paths, tmp_path / "out", preview=False)

    for target in ("org/era5", tmp_path / "out"):
        xr.testing.assert_equal(hubzarr.open_xarray(target).load(), xr.concat(parts, "time"))
        hubzarr.verify(target, source=paths)


def test_a_scalar_that_differs_is_refused_with_a_way_out(tmp_path):
    hubzarr.pack(labelled([0], "0001"), out := tmp_path / "out", update=True, preview=False)
    later = labelled([1], "0005")

    with pytest.raises(hubzarr.HubzarrError, match="give it the dimension 'time'"):
        hubzarr.pack(later, out, update=True)
    hubzarr.pack(later.assign_coords(expver=("time", ["0005"])), out, update=True, preview=False)

    assert hubzarr.load(out)[:]["expver"].tolist() == ["0001", "0005"]


@pytest.mark.parametrize("kind", ["U", "S"])
def test_longer_strings_widen_their_column(tmp_path, kind):
    def noted(hours, *notes):
        return series(hours).assign(note=("time", np.array(notes, kind)))

    sources = [noted([0, 1, 3], "a", "b", "c"), noted([1, 2], "longer", ""), noted([4], "d")]
    for source in sources:
        hubzarr.pack(source, out := tmp_path / "out", update=True, preview=False)

    assert_holds(out, noted(range(5), "a", "longer", "", "c", "d"))
    hubzarr.verify(out, source=sources)


def noted_files(folder, kind, *days):
    """NetCDF 3 spells strings along a dimension, which variables of one width share."""
    paths = [folder / f"{number}.nc" for number in range(len(days))]
    for path, notes in zip(paths, days, strict=True):
        values = np.array([*notes.values()], object)
        values = np.char.encode(values.astype(str)) if kind is bytes else values
        pairs = np.stack([values, values[::-1]], axis=1)
        columns = {"note": ("time", values), "pair": (("time", "two"), pairs)}
        dataset = series([*notes]).assign(**columns, site=("time", ["abc"] * len(notes)))
        dataset.to_netcdf(path, format="NETCDF3_64BIT")
    return paths


@pytest.mark.parametrize("kind", [str, bytes])
def test_each_file_has_its_own_number_of_characters(tmp_path, kind):
    days = {0: "sun", 1: "fog"}, {2: "", 3: "é"}, {1: "éclaircie", 4: "rain"}, {5: "a"}
    paths, out = noted_files(tmp_path, kind, *days), tmp_path / "out"
    expected = xr.load_dataset(paths[0])
    for number, path in enumerate(paths):
        hubzarr.pack(path, out, update=True, preview=False)

        both = xr.concat([expected, xr.load_dataset(path)], "time")
        expected = both.drop_duplicates("time", keep="last").sortby("time")
        xr.testing.assert_equal(xr.open_zarr(out / "0.zarr", chunks=None), expected)
        assert_loads(out, expected)
        hubzarr.verify(out, source=paths[: number + 1])
        again = hubzarr.pack(path, out, update=True, preview=False)
        assert (again.rows_added, again.rows_replaced) == (0, 0)

    noted_files(tmp_path, kind, *days[:3], {5: "b"})
    assert "differs from its source" in refusal("verify", out, "--source", tmp_path / "*.nc")


def test_an_append_takes_fewer_characters_but_not_more(tmp_path):
    paths = noted_files(tmp_path, str, {0: "rain"}, {1: "é"}, {2: "thunder"})

    hubzarr.pack(paths[:2], out := tmp_path / "out", append=True, preview=False)

    assert xr.open_zarr(out / "0.zarr").note.values.tolist() == ["rain", "é"]
    hubzarr.verify(out, source=paths[:2])
    assert "dtype=|S4" in refusal("pack", paths[2], out, "--append")


def test_what_xarray_decoded_with_a_float32_scale_goes_back(tmp_path):
    packing = {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)}
    encoding = {"t2m": {"dtype": "i2", "_FillValue": -32768, **packing}}
    (series(range(40)) * 1.37 + 250).to_netcdf(path := tmp_path / "a.nc", encoding=encoding)
    hubzarr.pack(path, out := tmp_path / "out", preview=False)
    mended = xr.load_dataset(path)
    mended.t2m[3, 0], mended.t2m[4] = np.nan, mended.t2m[5]

    plan = hubzarr.pack(mended, out, update=True, preview=False)

    assert (mended.t2m.dtype, plan.rows_replaced, plan.rows_skipped) == ("f4", 2, 38)
    np.testing.assert_allclose(hubzarr.load(out)[:]["t2m"], mended.t2m, rtol=2e-7)
    hubzarr.verify(out, source=mended)
    mended.t2m[7] += 0.001
    for call in (
        partial(hubzarr.verify, out, mended),
        partial(hubzarr.pack, mended, out, update=True),
    ):
        with pytest.raises(hubzarr.HubzarrError, match=r"\[7, 0\]|cannot hold"):
            call()


def test_a_first_file_of_one_hour_leaves_its_times_room_to_grow(tmp_path):
    for hours in ([0], range(1, 600)):
        path = written(series(hours), tmp_path / "now.nc")
        hubzarr.pack(path, out := tmp_path / "out", update=True, preview=False)

    assert_holds(out, series(range(600)))
    assert xr.open_zarr(out / "now.zarr").time.encoding["chunks"] == (512,)
