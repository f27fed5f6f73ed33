"""What must agree between stores, whichever way they come together."""

import re
import shutil
import warnings

import numpy as np
import pytest
import xarray as xr
import zarr

import hubzarr
from hubzarr import HubzarrError, HubzarrWarning
from hubzarr.indexing.agreement.differences import Comparison
from hubzarr.write import sending
from support.producers import pack, write_ome
from support.stores import REPO

X = np.linspace(-5570248.686685662, 5567248.28340708, 3)
UTM = 'PROJCS["UTM {0}N",UNIT["metre",1,AUTHORITY["EPSG","9001"]],AUTHORITY["EPSG","326{0}"]]'
UTM_31_WKT2 = 'PROJCRS["WGS 84 / UTM zone 31N", CS[Cartesian, 2], ID["EPSG", 32631]]'
MERCATOR = {"grid_mapping_name": "transverse_mercator", "false_easting": 500000.0}


def write(path, arrays, attrs=None):
    """Each array is ``(dims, values, attributes)``, and has no names for its axes without dims."""
    group = zarr.open_group(path, mode="w", zarr_format=2, attributes=attrs)
    for name, (dims, values, own) in arrays.items():
        named = {} if dims is None else {"_ARRAY_DIMENSIONS": dims.split()}
        values = np.asarray(values)
        dtype = zarr.dtype.VariableLengthBytes() if values.dtype == object else values.dtype
        array = group.create_array(
            name, shape=values.shape, dtype=dtype, fill_value=None, attributes=own | named
        )
        array[...] = values
    return path


def cube(v=None, x=X, of_x=None, root=None, **more):
    def make(path, day):
        arrays = {
            "time": ("time", [day], {"units": "days since 2020-01-01"}),
            "v": ("time x", np.full((1, len(x)), day, "i8"), v or {}),
            "x": ("x", x, of_x or {}),
        }
        return write(path, arrays | more, root)

    return make


def mapped(name="crs", **attrs):
    return cube({"grid_mapping": name}, **{name: ("", 0, attrs)})


def plain(v=None, root=None, **more):
    def make(path, day):
        arrays = {name: (None, values, {}) for name, values in more.items()}
        return write(path, {"v": (None, np.full((1, 4, 3), day), v or {})} | arrays, root)

    return make


def anemoi(root, named=True, latitudes=(10.0, 20.0, 30.0), steps=1):
    def make(path, day):
        dates = np.datetime64("2020-01-01", "s") + 86400 * day + 3600 * np.arange(steps)
        arrays = {
            "data": ("time variable ensemble cell", np.full((steps, 2, 1, 3), day, "f4")),
            "dates": ("time", dates),
            "latitudes": ("cell", latitudes),
            "mean": ("variable", [day, 1.0]),
            "statistics_tendencies_6h_stdev": ("variable", [day, 2.0]),
        }
        arrays = {k: (dims if named else None, values, {}) for k, (dims, values) in arrays.items()}
        return write(path, arrays, root | {"uuid": str(day)})

    return make


def flags(meanings, values=(0, 1), key="flag_values"):
    return cube({"flag_meanings": meanings, key: values})


TWO = {"variables": ["2t", "msl"]}
DIFFERENT = {
    "wkt": (mapped(crs_wkt=UTM.format(31)), mapped(crs_wkt=UTM.format(32)), "32631 32632"),
    "no crs": (mapped(spatial_ref=UTM.format(31)), cube(), "32631 absent"),
    "undeclared crs": (
        *(cube(spatial_ref=("", 0, {"crs_wkt": f"EPSG:{n}"})) for n in (3857, 3395)),
        "3857 3395",
    ),
    "parameters": (
        *(mapped(**MERCATOR, longitude_of_central_meridian=n) for n in (3.0, 9.0)),
        "=3.0 =9.0",
    ),
    "transform": (*(mapped(GeoTransform=f"{n} 10 0 90 0 -10") for n in (500, 505)), "500.0 505.0"),
    "gdal": (*(cube({"_CRS": {"wkt": UTM.format(n)}}) for n in (31, 32)), "32631 32632"),
    "stac": (
        plain(root={"proj:epsg": 32631}),
        plain(root={"proj:code": "EPSG:32632"}),
        "32631 32632",
    ),
    "units of x": (cube(of_x={"units": "m"}), cube(of_x={"units": "km"}), "'m' 'km'"),
    "plain units": (plain({"units": "m"}), plain({"units": "km"}), "'m' 'km'"),
    "plain scale": (plain({"scale_factor": 0.1}), plain({"scale_factor": 0.01}), "0.1 0.01"),
    "plain offset": (plain(), plain({"add_offset": 273.15}), "absent 273.15"),
    "plain mask": (plain({"missing_value": -1}), plain({"missing_value": -99}), "-1 -99"),
    "plain calendar": (
        *(plain({"units": "days since 2000-01-01", "calendar": c}) for c in ("noleap", "360_day")),
        "noleap 360_day",
    ),
    "plain labels": (plain(bands=[1.0, 2.0, 3.0]), plain(bands=[1.0, 3.0, 2.0]), "[2.0, [3.0,"),
    "meanings": (flags("land sea"), flags("sea land"), "'land 'sea"),
    "masks": (flags("a b", [1, 2], "flag_masks"), flags("a b", [1, 4], "flag_masks"), "2] 4]"),
    "classes": (
        plain({"classes": ["cat", "dog"]}),
        plain({"classes": ["dog", "cat"]}),
        "['cat' ['dog'",
    ),
    "units of a group": (plain(root={"units": "m"}), plain(root={"units": "km"}), "'m' 'km'"),
    "rate": (plain(root={"sampling_rate": 100}), plain(root={"sampling_rate": 250}), "100 250"),
    "method": (*(cube({"cell_methods": f"time: {m}"}) for m in ("mean", "sum")), "mean sum"),
    "bands": (*(cube({"long_name": [*names]}) for names in ("rgb", "rgn")), "'b' 'n'"),
    "any list": (*(plain(root={"joints": [*names]}) for names in ("abc", "bac")), "['a' ['b'"),
    "class names": (plain(classes=["a", "b"]), plain(classes=["b", "a"]), "['a' ['b'"),
    "formula": (
        *(cube(of_x={"formula_terms": "p0: ref"}, ref=("", n, {})) for n in (1000, 1013)),
        "1000 1013",
    ),
    "half a cell": (cube(x=[0.0, 0.1, 0.2]), cube(x=[0.05, 0.15, 0.25]), "0.1 0.15"),
    "latin-1": (
        cube(x=np.array([b"M\xe4le", b"M\xf6le"], object)),
        cube(x=np.array([b"M\xf6le", b"M\xe4le"], object)),
        r"[b'M\xe4 [b'M\xf6",
    ),
    "ids": (cube(x=[2**60, 5]), cube(x=[2**60 + 1, 5]), f"{2**60} {2**60 + 1}"),
    "undeclared": (*(cube(station=("x", ["a", "b", n], {})) for n in "cd"), "'c' 'd'"),
    "level": (*(cube({"coordinates": "level"}, level=("", n, {})) for n in (500, 850)), "500 850"),
    "anemoi": (anemoi(TWO), anemoi({"variables": ["msl", "2t"]}), "['2t' ['msl'"),
    "old anemoi": (
        anemoi(TWO, False),
        anemoi({"name_to_index": {"2t": 1, "msl": 0}}, False),
        "['2t' ['msl'",
    ),
    "anemoi grid": (anemoi(TWO, False), anemoi(TWO, False, (10.0, 20.0, 35.0)), "30.0 35.0"),
}
NOISE = {"history": "made", "long_name": "A", "actual_range": [0, 1], "keywords": ["a", "b", "c"]}
OTHER_NOISE = {"history": "new", "long_name": "B", "actual_range": [2], "keywords": ["c", "b", "a"]}
ALIKE = {
    "noise": (cube(NOISE, X, NOISE, NOISE), cube(OTHER_NOISE, X, OTHER_NOISE, OTHER_NOISE)),
    "last bit": (cube(), cube(x=np.nextafter(X, 0))),
    "float32": (cube(), cube(x=X.astype("f4"))),
    "undeclared float32": (plain(bands=X), plain(bands=X.astype("f4"))),
    "units": (
        cube({"units": "m s-1"}, of_x={"units": "degrees_north"}),
        cube({"units": "m s**-1"}, of_x={"units": "degree_N"}),
    ),
    "methods": (
        cube({"cell_methods": "time: mean (interval: 1 hour)"}),
        cube({"cell_methods": "area: time: mean (interval: 2 hours)"}),
    ),
    "other lists": tuple(plain(root={"files": [*names]}) for names in ("abc", "def")),
    "silent x": (cube(of_x={"units": "m"}), cube()),
    "two texts": (mapped(crs_wkt=UTM.format(31)), mapped(crs_wkt=UTM_31_WKT2, **MERCATOR)),
    "lat and lon": (cube({"proj:epsg": 4326}), cube()),
    "flags": (flags("land sea"), flags("sea  land", "1, 0")),
    "scale": (
        plain({"scale_factor": 0.01, "add_offset": 0}),
        plain({"scale_factor": float(np.float32(0.01))}),
    ),
    "bytes and text": (cube(x=[b"a", b"b"]), cube(x=["a", "b"])),
    "anemoi": (anemoi(TWO), anemoi(TWO)),
    "old anemoi": (
        anemoi(TWO, False, steps=2),
        anemoi({"name_to_index": {"msl": 1, "2t": 0}}, False, steps=3),
    ),
}


def both(folder, first, second):
    return first(folder / "one.zarr", 1), second(folder / "two.zarr", 2)


@pytest.mark.parametrize("case", DIFFERENT)
def test_another_meaning_is_refused_with_both_values(tmp_path, case):
    *makers, values = DIFFERENT[case]
    one, two = both(tmp_path, *makers)
    out = pack(tmp_path, one)

    for options in ({}, {"append": True}):
        with pytest.raises(HubzarrError) as refusal:
            pack(tmp_path, two, **options)
        message = str(refusal.value).replace(str(tmp_path), "")
        assert re.search(".*".join(map(re.escape, [*values.split(), "--config"])), message), message
        assert all(name in message for name in ("one", "two"))
        assert "--overwrite" not in message
    assert len(hubzarr.load(out)) == 1


@pytest.mark.filterwarnings("ignore:The store keeps its own")
@pytest.mark.parametrize("case", ALIKE)
def test_the_same_meaning_is_joined_and_appended(tmp_path, case):
    sources = both(tmp_path / "in", *ALIKE[case])
    column = "data" if "anemoi" in case else "v"
    expected = np.concatenate([zarr.open_group(source)[column][:] for source in sources])

    grown = pack(tmp_path / "grown", *sources, append=True)
    for folder in (pack(tmp_path, *sources), grown, tmp_path / "in"):
        np.testing.assert_array_equal(hubzarr.load(folder)[column], expected)


def test_a_grid_that_was_joined_has_one_value(tmp_path):
    folder = pack(tmp_path, *both(tmp_path, *ALIKE["undeclared float32"]))

    np.testing.assert_array_equal(hubzarr.load(folder).static["bands"], X)


def test_statistics_and_stations_may_differ(tmp_path):
    makers = (
        cube({"coordinates": "station"}, v_mean=("x", X * n, {}), station=("", n, {}))
        for n in (1, 2)
    )

    assert len(hubzarr.load(pack(tmp_path, *both(tmp_path, *makers)))) == 2


def test_a_silent_first_store_does_not_hide_a_difference(tmp_path):
    makers = cube(), cube(of_x={"units": "m"}), cube(of_x={"units": "km"})
    sources = [make(tmp_path / f"{day}.zarr", day) for day, make in enumerate(makers)]
    pack(tmp_path, *sources[:2])

    with pytest.raises(HubzarrError, match="'m' in '1' and 'km' in '2'"):
        pack(tmp_path, sources[2])


def test_calendars_are_known_by_both_their_names(tmp_path):
    units = {"units": "days since 2000-02-28"}
    makers = (
        cube(time=("time", [n], units | {"calendar": name}))
        for n, name in enumerate(["noleap", "365_day"])
    )
    times = hubzarr.load(pack(tmp_path, *both(tmp_path, *makers)))["time"]

    assert [(time.month, time.day) for time in times] == [(2, 28), (3, 1)]


@pytest.mark.parametrize(
    ("labels", "unit", "refused"),
    [
        (["GFP", "DAPI"], "micrometer", "'DAPI' in '0' and 'GFP'"),
        (["DAPI", "GFP"], "nanometer", "'micrometer' in '0' and 'nanometer'"),
        (["dapi"], "\N{MICRO SIGN}m", None),
        ([], None, None),
    ],
)
def test_images_agree_in_channels_and_units(tmp_path, labels, unit, refused):
    sources = []
    for names, each in ((["DAPI", "GFP"], "micrometer"), (labels, unit)):
        sources.append(write_ome(tmp_path / f"{len(sources)}.zarr", np.ones((2, 4, 4), "u1")))
        attrs = zarr.open_group(sources[-1]).attrs
        scales = attrs["multiscales"]
        scales[0]["axes"][-1]["unit"] = each
        attrs.update(multiscales=scales, omero={"channels": [{"label": name} for name in names]})

    if refused:
        with pytest.raises(HubzarrError, match=refused):
            pack(tmp_path, *sources)
    else:
        assert len(hubzarr.load(pack(tmp_path, *sources))) == 2


@pytest.mark.parametrize("opener", [hubzarr.load, hubzarr.open_xarray])
def test_stores_found_in_place_are_kept_apart_and_the_reason_is_given(tmp_path, opener):
    both(tmp_path, *DIFFERENT["wkt"][:2])
    with pytest.warns(HubzarrWarning, match="kept apart.*32631.*32632"):
        hubzarr.index(tmp_path, preview=False)

    assert [split["config"] for split in hubzarr.info(tmp_path)["splits"]] == ["one", "two"]
    with pytest.raises(HubzarrError, match=r"32631.*32632.*config="):
        opener(tmp_path, data_files="*.zarr")


def test_splits_that_differ_are_not_loaded_as_one(hub, tmp_path):
    one, two = both(tmp_path, *DIFFERENT["half a cell"][:2])
    hubzarr.upload(one, REPO, preview=False)
    hubzarr.upload(two, REPO, split="test", preview=False)

    with pytest.raises(HubzarrError, match=r"0\.15.*split="):
        hubzarr.load(REPO, streaming=True, data_files=["one", "two"])


def test_stores_that_were_copied_together_are_not_indexed(tmp_path):
    one, two = both(tmp_path, *DIFFERENT["plain units"][:2])
    folder = pack(tmp_path, one)
    shutil.copytree(pack(tmp_path / "other", two), folder, dirs_exist_ok=True)

    with pytest.raises(HubzarrError, match="'m' in 'one' and 'km' in 'two'"):
        hubzarr.index(folder)


def test_of_two_uploads_that_race_the_later_must_agree(hub, tmp_path, monkeypatch):
    one, two = both(tmp_path, *DIFFERENT["plain units"][:2])
    commit = sending.commit_stores

    def overtaken(*arguments):
        monkeypatch.setattr(sending, "commit_stores", commit)
        hubzarr.upload(one, REPO, preview=False)
        commit(*arguments)

    monkeypatch.setattr(sending, "commit_stores", overtaken)
    with pytest.raises(HubzarrError, match="'km' in 'two'"):
        hubzarr.upload(two, REPO, preview=False)
    assert len(hubzarr.load(REPO, streaming=True)) == 1


def test_many_grids_are_sorted_without_comparing_every_pair(tmp_path, monkeypatch):
    tiles, calls, between = 30, [], Comparison.between
    for tile in range(tiles):
        x = 5e5 + 1000 * tile + np.array([0.1, 30.1, 60.1])
        for day, grid in enumerate([x, x.astype("f4")]):
            cube(x=grid)(tmp_path / f"tile{tile}_day{day}.zarr", day)
    monkeypatch.setattr(Comparison, "between", lambda *a: calls.append(a) or between(*a))
    with pytest.warns(HubzarrWarning, match="kept apart"):
        splits = hubzarr.info(tmp_path)["splits"]

    assert [len(split["stores"]) for split in splits] == [2] * tiles
    assert len(calls) <= 6 * 2 * tiles


def column(values):
    return cube(n=("time", np.array([values]), {}))


BIG = 1700000000123456789
INEXACT = [
    (np.int64(BIG), np.float64(0.5), str(BIG)),
    (np.float32(0.5), np.int64(2**63 - 1), str(2**63 - 1)),
    (np.uint64(2**64 - 1), np.int64(-1), "uint64"),
    (np.timedelta64(1, "ns"), np.timedelta64(200_000, "D"), "200000 days"),
    (np.timedelta64(1, "D"), np.timedelta64(1, "M"), r"timedelta64\[M\]"),
    (np.datetime64(1, "ns"), np.datetime64("3000-01-01", "s"), "3000-01-01"),
]


@pytest.mark.parametrize(("first", "second", "named"), INEXACT, ids=repr)
def test_no_value_is_rounded_or_overflows(tmp_path, first, second, named):
    for order in (slice(None), slice(None, None, -1)):
        folder = tmp_path / str(order.step)
        one, two = both(folder, *map(column, (first, second)[order]))
        pack(folder, one)
        with pytest.raises(HubzarrError, match=named):
            pack(folder, two)
        with pytest.raises(HubzarrError, match="Cannot append"):
            pack(folder, two, append=True)


@pytest.mark.parametrize(
    "values",
    [
        (np.int64(2**53), np.float64(0.5)),
        (np.timedelta64(1, "ns"), np.timedelta64(2000, "D")),
        (np.datetime64(1, "ns"), np.datetime64("2200-01-01", "s")),
    ],
    ids=repr,
)
def test_dtypes_widen_where_every_value_fits(tmp_path, values):
    folder = pack(tmp_path, *both(tmp_path, *map(column, values)))

    assert list(hubzarr.load(folder)["n"]) == list(values)
    assert list(hubzarr.open_xarray(folder).n.values) == list(values)


def test_an_append_must_fit_the_dtype_of_the_whole_split(tmp_path):
    pack(tmp_path, *both(tmp_path, column(1), column(0.5)))

    with pytest.raises(HubzarrError, match=str(BIG)):
        pack(tmp_path, column(BIG)(tmp_path / "more.zarr", 3), append=True, name="one")


def test_a_masked_integer_keeps_its_digits_in_an_append(tmp_path):
    makers = (cube(n=("time", [n], {"missing_value": m})) for n, m in ((1, -1), (BIG, -2)))

    with pytest.raises(HubzarrError, match=str(BIG)):
        pack(tmp_path, *both(tmp_path, *makers), append=True)


def test_undecoded_values_are_not_rounded_either(tmp_path):
    units = {"units": "nanoseconds since 1970-01-01"}
    makers = (cube(time=("time", [n], units)) for n in (1.0, BIG))
    folder = pack(tmp_path, *both(tmp_path, *makers))

    assert hubzarr.load(folder)["time"][1] == np.datetime64(BIG, "ns")
    with pytest.warns(HubzarrWarning), pytest.raises(HubzarrError, match=str(BIG)):
        hubzarr.load(folder, decode=False)["time"]


@pytest.mark.parametrize("named", [True, False])
def test_anemoi_s_dates_order_its_rows(tmp_path, named):
    one, two = both(tmp_path, anemoi(TWO, named), anemoi(TWO, named))
    folder = pack(tmp_path, two)

    assert len(hubzarr.load(folder).sel(dates="2020-01-03")) == 1
    with pytest.raises(HubzarrError, match="'dates' values overlap"):
        pack(tmp_path, one, append=True)


def test_times_that_ascend_must_go_on_ascending_though_they_are_no_coordinate(tmp_path):
    def append(days):
        stamps = np.array(days, "M8[D]").astype("M8[ns]")
        xr.Dataset({"seen": ("obs", stamps)}).to_zarr(tmp_path / "a.zarr", mode="w")
        return pack(tmp_path, tmp_path / "a.zarr", append=True)

    append([1, 2, 3])
    with pytest.raises(HubzarrError, match="'seen' values overlap"):
        append([3, 4])
    with warnings.catch_warnings(action="error", category=HubzarrWarning):
        assert len(hubzarr.load(append([9, 2, 5]))) == 6  # such dates order nothing


def as_format_1(tmp_path, makers):
    """A split as the first format joined it, which looked at less."""
    folder = tmp_path / "repo"
    for source in both(tmp_path, *makers):
        hubzarr.pack(source, alone := tmp_path / source.stem, preview=False, stats=False)
        shutil.copytree(alone, folder, dirs_exist_ok=True)
    for record in folder.glob("*.hubzarr"):
        record.write_text(record.read_text().replace('"format_version":2', '"format_version":1'))
    with pytest.warns(HubzarrWarning, match="do not mean the same"):
        hubzarr.index(folder, preview=False)
    return folder


@pytest.mark.parametrize("case", ["wkt", "anemoi", "plain scale", "latin-1", "undeclared"])
def test_a_join_of_format_1_opens_with_a_warning(tmp_path, case):
    *makers, values = DIFFERENT[case]
    folder = as_format_1(tmp_path, makers)

    for opener in (hubzarr.load, hubzarr.open_xarray):
        with pytest.warns(HubzarrWarning, match=".*".join(map(re.escape, values.split()))):
            opener(folder)
    with warnings.catch_warnings(action="error", category=HubzarrWarning):
        assert len(list(hubzarr.load(folder, data_files="two"))) == 1


def test_a_join_of_format_1_costs_no_request_and_can_be_changed(hub, tmp_path):
    makers = DIFFERENT["wkt"][:2]
    hub.put(REPO, folder := as_format_1(tmp_path, makers))
    with pytest.warns(HubzarrWarning, match="32631.*32632"):
        assert len(hubzarr.load(REPO, streaming=True)) == 2
    assert not [request.path for request in hub.requests if "/c/" in request.path]

    hubzarr.pack(makers[1](tmp_path / "more.zarr", 3), folder, append=True, name="two")
    hubzarr.remove(folder, "one")
    assert hubzarr.load(folder)["v"][:, 0].tolist() == [2, 3]


def test_integers_that_format_1_rounds_are_read_with_a_warning(hub, tmp_path):
    hub.put(REPO, as_format_1(tmp_path, [column(BIG), column(0.5)]))

    with pytest.warns(HubzarrWarning, match=str(BIG)):
        assert hubzarr.load(REPO, streaming=True)["n"].tolist() == [float(BIG), 0.5]
