"""NetCDF 3 and 4 as sources, judged by xarray and netCDF4."""

import itertools
import sys
import zipfile
from pathlib import Path

import fsspec
import netCDF4
import numpy as np
import pytest
import xarray as xr
from huggingface_hub import hf_hub_download

import hubzarr
from hubzarr.write import jobs
from hubzarr.write.tasks import ShardTask
from support.files import arrays_of, month, packed, serving, weather
from support.handmade import refusal
from support.stores import REPO, ZARR_31, run, write_store

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]


def assert_reads_like(target, paths):
    with xr.open_mfdataset(paths) as expected:
        xr.testing.assert_equal(hubzarr.open_xarray(target).load(), expected.load())
        np.testing.assert_array_equal(hubzarr.load(target)[:]["t2m"], expected["t2m"])


def test_months_with_their_own_scales_and_epochs_go_by_time(hub, tmp_path):
    paths = [
        month(tmp_path / "era5/jan.nc", 1),
        month(tmp_path / "era5/feb.nc", 2, "NETCDF4", zlib=True),
        month(tmp_path / "era5/mar.nc", 3, "NETCDF4_CLASSIC"),
        month(tmp_path / "era5/apr.nc", 4, "NETCDF3_64BIT_DATA"),
    ]
    pattern = tmp_path / "era5/*.nc"

    plan = hubzarr.upload(pattern, REPO)

    assert [store.name for store in plan.stores] == ["jan", "feb", "mar", "apr"]
    assert (plan.files_before, plan.warnings) == (4, [])
    assert_reads_like(REPO, paths)
    assert run("verify", REPO, "--source", pattern).exit_code == 0
    assert hubzarr.upload(tmp_path / "era5", REPO).sent_files == 0
    with netCDF4.Dataset(paths[1], "a") as file:
        file["t2m"][2, 1, 1] = 279
    assert "[2, 1, 1]" in refusal("verify", REPO, "--source", pattern)


def test_months_are_appended_if_one_scale_holds_them(tmp_path):
    paths = [month(tmp_path / f"{n}.nc", n, scale=(280, 0.01)) for n in (1, 2, 3)]

    hubzarr.pack(paths[:2], out := tmp_path / "out", append=True)
    hubzarr.pack(paths, out, append=True)

    assert_reads_like(out, paths)
    assert hubzarr.verify(out, source=tmp_path / "*.nc").compared_arrays == 4
    assert "has 18 rows, but" in refusal("verify", out, "--source", tmp_path / "[12].nc")
    with netCDF4.Dataset(paths[2], "a") as file:
        file["t2m"][1, 0, 0] = 200
    assert "[13, 0, 0]" in refusal("verify", out, "--source", tmp_path / "*.nc")
    assert "cannot hold" in refusal("pack", month(tmp_path / "4.nc", 4), out, "--append")


def test_an_interrupted_upload_goes_on(hub, tmp_path, monkeypatch):
    paths = [month(tmp_path / "1.nc", 1), month(tmp_path / "2.nc", 2, "NETCDF4", zlib=True)]
    fill, calls = ShardTask.fill, itertools.count()

    def interrupted(task, *arguments):
        if next(calls) == 6:
            raise KeyboardInterrupt
        return fill(task, *arguments)

    monkeypatch.setattr(jobs, "_JOB_FILES", 1)
    monkeypatch.setattr(ShardTask, "fill", interrupted)
    with pytest.raises(KeyboardInterrupt):
        hubzarr.upload(paths, REPO)

    assert 0 < hubzarr.upload(paths, REPO).sent_files < 8
    assert_reads_like(REPO, paths)


def test_a_corrected_month_updates_its_rows(tmp_path):
    paths = [month(tmp_path / f"{n}.nc", n, "NETCDF4", scale=(280, 0.01)) for n in (1, 2)]
    hubzarr.pack(paths, out := tmp_path / "out", update=True)
    with netCDF4.Dataset(paths[0], "a") as file:
        file["t2m"][2] = 281

    hubzarr.pack(paths[0], out, update=True)

    assert_reads_like(out, paths)


def test_a_file_for_each_variable_and_month(tmp_path):
    for start, name in itertools.product(("2020-01", "2020-02"), ("t2m", "u10")):
        data = weather(start).rename(t2m=name) * len(start + name)
        encoding = {"time": {"units": f"hours since 190{name[1]}-01-01"}}
        data.to_netcdf(tmp_path / f"{name}_{start}.nc", encoding=encoding)

    plan = hubzarr.pack(tmp_path / "*.nc", out := tmp_path / "out")

    assert [store.name for store in plan.stores] == ["2020-01", "2020-02"]
    assert_reads_like(out, sorted(tmp_path.glob("*.nc")))
    assert hubzarr.verify(out, source=tmp_path / "*.nc").compared_arrays == 10
    data.assign_coords(x=data.x + 1).to_netcdf(tmp_path / "u10_2020-02.nc")
    assert "cannot be joined" in refusal("pack", tmp_path / "*.nc", tmp_path / "other")


@pytest.mark.parametrize("file_format", [*CLASSIC, "NETCDF4"])
def test_stock_xarray_gives_what_the_file_gives(tmp_path, file_format):
    with netCDF4.Dataset(path := tmp_path / "buoys.nc", "w", format=file_format) as file:
        file.setncatts({"title": "Bøyer", "empty": "", "levels": np.array([1.5, 2], "f4")})
        for name, size in {"time": None, "station": 3, "letters": 5, "two": 2}.items():
            file.createDimension(name, size)
        time = file.createVariable("time", "f8", "time")
        time.setncatts({"units": "days since 1850-01-01", "calendar": "360_day", "bounds": "ends"})
        time[:] = np.arange(4) + 0.5
        file.createVariable("ends", "f8", ("time", "two"))[:] = np.arange(4)[:, None] + [0, 1]
        names = file.createVariable("station", "S1", ("station", "letters"))
        names._Encoding = "utf-8"
        names[:] = np.array(["Bodø", "", "Alta"])
        code = file.createVariable("code", "S1", ("time", "letters"))
        code[:] = np.array([b"a", b"bb", b"", b"ddddd"]).view("S1").reshape(4, 5)
        file.createVariable("short", "f4", ("time", "station"), fill_value=np.nan)[:2, :2] = 7
        count = file.createVariable("count", "i1", "time", fill_value=-1)
        count[:] = [0, -1, -56, 3]
        count._Unsigned = "true"
        file.createVariable("two", "i2", "station")[:] = 2  # named like another dimension
        file.createVariable("letter", "S1", ("time", "letters"), fill_value=b"-")[:2, :1] = b"a"
        file.createVariable("height", "f8")[...] = 2
        file.createVariable("crs", "i4").grid_mapping_name = "latitude_longitude"
        file.createVariable("unwritten", "f4", ("time", "station"), fill_value=-9)

    packed(path, tmp_path / "out")

    with xr.open_dataset(path) as expected:
        xr.testing.assert_identical(xr.open_zarr(tmp_path / "out/buoys.zarr"), expected)
        np.testing.assert_array_equal(hubzarr.load(tmp_path / "out")[:]["code"], expected["code"])


def test_the_types_and_groups_of_netcdf4(tmp_path):
    pairs = np.array([(1, [2, 3]), (4, [5, 6])], [("id", "i2"), ("at", "f8", 2)])
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("sample", None)
        file.createVariable("name", str, "sample")[:] = np.array(["å", ""], object)
        file.createVariable("late", str, "sample", fill_value="NA")[0] = "x"
        file.createVariable("big", ">f4", "sample", endian="big", fletcher32=True)[:] = [1, 2]
        file.createVariable("wide", "f8", "sample", fletcher32=True, zlib=True)[:] = [1, 2]
        sky = file.createEnumType("u1", "sky_t", {"clear": 0, "light rain": 3})
        file.createVariable("sky", sky, "sample")[:] = [3, 0]
        ragged = file.createVariable("ragged", file.createVLType("i4", "list_t"), "sample")
        ragged[0] = np.arange(3, dtype="i4")
        inner = file.createGroup("forecast/inner")
        inner.createDimension("level", 3)
        inner.createVariable("u", "f4", ("sample", "level"))[:] = np.arange(6).reshape(2, 3)
        inner.createVariable("pairs", file.createCompoundType(pairs.dtype, "pair_t"), "sample")[
            :
        ] = pairs
        inner.setncattr_string("tags", ["a", "b"])

    with pytest.warns(hubzarr.HubzarrWarning, match="'ragged' is left out: .* varying length"):
        group = packed(path, tmp_path / "out")

    rows = hubzarr.load(tmp_path / "out")[:]
    with netCDF4.Dataset(path) as file:
        for name in ("name", "big", "wide", "sky", "forecast/inner/u"):
            assert group[name][:].tolist() == rows[name].tolist() == file[name][:].tolist()
            assert group[name].metadata.dimension_names == file[name].dimensions
    assert (group["late"][:].tolist(), rows["late"].tolist()) == (["x", "NA"], ["x", None])
    assert (rows["forecast/inner/pairs"] == pairs).all()
    assert ZARR_31 or group["forecast/inner/pairs"][:]["at[1]"].tolist() == [3, 6]
    assert group["sky"].attrs["flag_meanings"] == "clear light_rain"
    assert dict(group["forecast/inner"].attrs) == {"tags": ["a", "b"]}
    assert "sample" not in group


@pytest.mark.filterwarnings("ignore:Re-encoding grows")
@pytest.mark.parametrize(
    ("storage", "chunks", "words"),
    [
        ({"contiguous": True}, (16, 64, 64), "contiguous, and is cut"),
        ({"chunksizes": (100, 8, 8), "zlib": True}, (10, 64, 64), "100 x 8 x 8 are cut"),
        ({"chunksizes": (4, 64, 32), "zlib": True}, (4, 64, 32), "not standard"),
    ],
)
def test_chunks_are_cut_to_suit_rows(tmp_path, storage, chunks, words):
    values = np.arange(100 * 64 * 64, dtype="f4").reshape(100, 64, 64)
    data = xr.Dataset({"v": (("time", "y", "x"), values)})
    data.to_netcdf(path := tmp_path / "a.nc", encoding={"v": storage})

    plan = hubzarr.pack(path, tmp_path / "out", dry_run=True)

    assert arrays_of(plan)["v"].chunks == chunks
    assert words in str(plan)
    np.testing.assert_array_equal(packed(path, tmp_path / "out")["v"], values)


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_urls(hub, tmp_path, file_format):
    path = month(tmp_path / "files/a.nc", 1, file_format)
    (tmp_path / "download").write_bytes(path.read_bytes())
    fsspec.filesystem("memory").pipe(f"{tmp_path.name}/a.nc", path.read_bytes())
    hub.put("their/repo", tmp_path / "files")

    with serving(tmp_path) as (web, _):
        urls = [f"{web}/files/a.nc?signature=secret", f"{web}/files/", f"{web}/download"]
        urls += [f"memory://{tmp_path.name}/*.nc", "hf://datasets/their/repo"]
        for number, url in enumerate(urls):
            plan = hubzarr.pack(url, tmp_path / str(number), preview=False)
            assert "secret" not in str(plan)
            assert_reads_like(tmp_path / str(number), [path])


def test_the_preview_of_a_folder_does_not_read_long_chunks_again(hub, tmp_path):
    values = np.random.default_rng(0).random((200, 64, 64), "f4")
    storage = {"v": {"chunksizes": (100, 64, 64), "zlib": True}}
    xr.Dataset({"v": (("time", "y", "x"), values)}).to_netcdf(tmp_path / "a.nc", encoding=storage)

    cost = []
    for preview in (False, True):
        with serving(tmp_path) as (web, sent):
            hubzarr.pack(f"{web}/a.nc", tmp_path / str(preview), preview=preview)
        cost.append(sum(sent))
    hubzarr.upload(tmp_path / "a.nc", REPO)

    assert cost[1] < 1.1 * cost[0]
    from_source = hf_hub_download(REPO, name := "viewer/preview.parquet", repo_type="dataset")
    assert Path(from_source).read_bytes() == (tmp_path / "True" / name).read_bytes()


def test_a_dry_run_fetches_little_of_a_remote_file(tmp_path):
    values = np.random.default_rng(0).random((200, 100, 100), "f4")
    xr.Dataset({"v": (("time", "y", "x"), values)}).to_netcdf(tmp_path / "a.nc")

    with serving(tmp_path) as (web, sent):
        hubzarr.pack(f"{web}/a.nc", tmp_path / "out", dry_run=True)

    assert 0 < sum(sent) < values.nbytes / 4


@pytest.mark.parametrize("file_format", [*CLASSIC, "NETCDF4"])
@pytest.mark.parametrize("steps", [1, 200])
def test_a_file_that_is_cut_short_is_refused(tmp_path, file_format, steps):
    path = month(tmp_path / "a.nc", 1, file_format, steps)
    whole = path.read_bytes()

    for size in (len(whole) - 4, 100):
        path.write_bytes(whole[:size])
        assert "cut short" in refusal("pack", path, tmp_path / "out")


def test_a_failed_download_among_the_months_is_refused(tmp_path):
    month(tmp_path / "in/1.nc", 1)
    (tmp_path / "in/2.NC").write_text("<!DOCTYPE html><p>Please log in")

    for source in ("in", "in/*"):
        message = refusal("pack", tmp_path / source, tmp_path / "out")
        assert "2.NC is no NetCDF or HDF5: it looks like a web page" in message


def test_a_glob_takes_files_with_no_extension_and_zarr_comes_first(tmp_path):
    month(tmp_path / "in/wrfout_d01", 1)
    (tmp_path / "in/notes.txt").write_text("Run 5")

    assert (
        hubzarr.pack(tmp_path / "in/*", tmp_path / "a", dry_run=True).stores[0].name == "wrfout_d01"
    )
    weather().to_netcdf(tmp_path / "in/b.nc")
    write_store(tmp_path / "in/c.zarr", {"v": np.arange(3)})
    for source in ("in/*", "in"):
        with pytest.warns(hubzarr.HubzarrWarning, match=r"b\.nc"):
            plan = hubzarr.pack(tmp_path / source, tmp_path / "a", dry_run=True)
        assert [store.name for store in plan.stores] == ["c"]


@pytest.mark.parametrize(
    ("file_format", "package"), [("NETCDF3_CLASSIC", "netCDF4"), ("NETCDF4", "h5py")]
)
def test_a_missing_package_is_named(tmp_path, monkeypatch, file_format, package):
    path = month(tmp_path / "a.nc", 1, file_format)
    monkeypatch.setitem(sys.modules, package, None)

    assert f"pip install {package}" in refusal("pack", path, tmp_path / "out")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"GRIB\0\0\0\2", "GRIB. Open it with xarray and cfgrib"),
        (b"II*\0\x08\0", "TIFF"),
        (b"\xef\xbb\xbfa;b\r\n1;2\r\n", "CSV"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"", "empty"),
        (b"\1\0\2", "no format"),
    ],
)
def test_any_other_file_is_told_what_it_looks_like(tmp_path, content, words):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/file.dat").write_bytes(content)

    for source in ("in/file.dat", "in", "in/*"):
        message = refusal("pack", tmp_path / source, tmp_path / "out")
        assert words in message
        assert "NetCDF, HDF5 or .h5ad" in message


@pytest.mark.parametrize("way", [1, -1])
def test_files_go_by_any_coordinate_in_its_own_direction(tmp_path, way):
    parts = [weather(steps=n).rename(time="year") for n in (3, 4, 5, 0)]
    for name, part, first in zip("abcd", parts, (2010, 1990, 2020, 0), strict=True):
        part["year"] = first + np.arange(part.sizes["year"])[::way]
        part.to_netcdf(tmp_path / f"{name}.nc")

    hubzarr.pack(tmp_path / "*.nc", tmp_path / "out", preview=False)

    assert_reads_like(tmp_path / "out", sorted(tmp_path.glob("[abc].nc")))


def test_numbers_that_start_anew_in_each_file_leave_the_order_of_names(tmp_path):
    for name, steps in {"a": 5, "b": 3}.items():
        part = weather(steps=steps).rename(time="sample").assign_coords(sample=range(steps))
        part.to_netcdf(tmp_path / f"{name}.nc")

    plan = hubzarr.pack(tmp_path / "*.nc", tmp_path / "out", dry_run=True)

    assert [store.name for store in plan.stores] == ["a", "b"]


def zipped(path, *members, method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for member in members:
            archive.write(member, member.name)
    return path


def test_zips_as_the_cds_delivers_them(tmp_path):
    paths = []
    for name, start in {"jan.zip": "2020-01", "feb.zip": "2020-02"}.items():
        (folder := tmp_path / start).mkdir()
        weather(start).to_netcdf(folder / "data_instant.nc")
        weather(start).rename(t2m="tp").to_netcdf(folder / "data_accum.nc", format=CLASSIC[0])
        zipped(tmp_path / "cds" / name, *folder.iterdir())
        paths += folder.iterdir()

    plan = hubzarr.pack(tmp_path / "cds", out := tmp_path / "out", preview=False)

    assert [store.name for store in plan.stores] == ["jan_data", "feb_data"]
    assert_reads_like(out, paths)
    with serving(tmp_path) as (url, _):
        assert hubzarr.verify(out, source=f"{url}/c*/*.zip").compared_arrays == 10
        assert "Nothing that" in refusal("verify", out, "--source", f"{url}/cds/*.nc")
    (tmp_path / "cds/mar.zip").write_text("<html>Queued")
    assert "mar.zip is no zip" in refusal("pack", tmp_path / "cds", out)


@pytest.mark.parametrize("prefix", ["./", "data\\", "../", "/"])
def test_no_member_of_a_zip_is_dropped_for_its_path(tmp_path, prefix):
    paths = [month(tmp_path / f"{number}.nc", number) for number in (1, 2)]
    with zipfile.ZipFile(zipped(tmp_path / "cds/a.zip", paths[0]), "a") as archive:
        archive.writestr(f"{prefix}2.nc", paths[1].read_bytes())

    if prefix in ("../", "/"):
        assert "leaves the archive" in refusal("pack", tmp_path / "cds", tmp_path / "out")
    else:
        hubzarr.pack(tmp_path / "cds", tmp_path / "out", preview=False)
        assert_reads_like(tmp_path / "out", paths)


def test_a_zip_that_is_named_as_netcdf_and_one_that_was_unpacked(tmp_path):
    paths = [month(tmp_path / "era5/jan.nc", 1), month(tmp_path / "data.nc", 2, "NETCDF4")]
    zipped(tmp_path / "era5/jan.zip", paths[0])
    archive = zipped(tmp_path / "era5/feb.nc", paths[1], method=zipfile.ZIP_STORED)

    with pytest.warns(hubzarr.HubzarrWarning, match="Zips beside .*jan.zip"):
        plan = hubzarr.pack(tmp_path / "era5", out := tmp_path / "out", preview=False)

    assert [store.name for store in plan.stores] == ["jan", "feb"]
    assert_reads_like(out, paths)
    content = bytearray(archive.read_bytes())
    content[-200] ^= 1
    archive.write_bytes(content)
    assert "feb.nc/data.nc (BadZipFile: Bad CRC" in refusal("pack", archive, tmp_path / "other")


@pytest.mark.parametrize("takes_head", [True, False], ids=["plain", "signed for GET"])
def test_urls_that_differ_only_in_their_query(tmp_path, takes_head):
    paths = [month(tmp_path / f"{number}.nc", number, "NETCDF4") for number in (1, 2)]

    with serving(tmp_path, takes_head=takes_head) as (url, _):
        urls = [f"{url}/subset.nc?file=/{path.name}" for path in paths]
        hubzarr.pack([*urls, urls[0]], out := tmp_path / "out", preview=False)
        hubzarr.verify(out, source=urls)
        assert "There is no file at" in refusal("pack", f"{url}/3.nc", out)

    assert_reads_like(out, paths)
