"""What the card and the page say of each field's data."""

import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

import hubzarr
from support.producers import fetched, weather, write_image, write_xarray
from support.stores import REPO, write_store

Image = pytest.importorskip("PIL.Image")
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def facts(out):
    assert not hubzarr.index(out).changed
    return dict(re.findall(r"^- \*\*(.*?):\*\* (.*)", (out / "README.md").read_text(), re.M))


def picture(out, tag):
    assert "](viewer/overview.svg)" in (out / "README.md").read_text()
    return [*ElementTree.parse(out / "viewer/overview.svg").iter(SVG + tag)]


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


def pack_times(out, *stores):
    paths = [
        write_xarray(
            out.parent / f"{k}.zarr", xr.Dataset({"x": ("time", [0] * len(t))}, {"time": t})
        )
        for k, t in enumerate(stores)
    ]
    hubzarr.pack(paths, out)


def test_weather(tmp_path, out):
    data = weather(steps=40).drop_isel(time=[4, 5, 20]).sortby("lat")
    data["t2m"] = (data.t2m * 0 + data.lat).assign_attrs(units="K\x01<")
    data["z"] = data.t2m.expand_dims(level=[500, 850], axis=1)
    data.level.attrs["units"] = "hPa"
    data = data.interp(lat=np.linspace(30, 60, 13), lon=np.arange(0, 5.1, 0.5))
    hubzarr.pack(write_xarray(tmp_path / "a.zarr", data), out)

    assert facts(out) == {
        "Time": "2020-01-01 to 2020-01-10 18:00",
        "Step": "6 hours",
        "Gaps": "2, with 3 steps missing: between 2020-01-01 18:00 and 2020-01-02 12:00, "
        "between 2020-01-05 18:00 and 2020-01-06 06:00",
        "Latitude": "30 to 60, 13 values 2.5 apart",
        "Longitude": "0 to 5, 11 values 0.5 apart",
        "level": "500, 850 hPa",
    }
    assert [each.get("class") for each in picture(out, "rect")].count("gap") == 2
    assert {"30", "K <", "60"} <= {each.text for each in picture(out, "text")}
    north_up = pixels(base64.b64decode(picture(out, "image")[0].get("href").partition(",")[2]))
    assert north_up[[0, -1], 0].tolist() == [[253, 231, 37], [68, 1, 84]]


def days(*numbers):
    return pd.Timestamp("2020-01-01") + pd.to_timedelta(numbers, "D")


@pytest.mark.parametrize(
    ("stores", "step", "gaps"),
    [
        ([days(0), days(1), days(4)], "1 day", "1, with 2 steps"),
        ([days(0, 1, 3), days(4, 5, 6), days(8, 9, 10)], "1 day", "2, with 2 steps"),
        ([days(2, 1, 0)], "1 day", "none"),
        ([days(k, k + 1, k + 2 + (k < 36)) for k in range(0, 40, 4)], "mostly 1 day", "at least 7"),
        ([pd.date_range("2020", periods=30, freq="MS").delete(7)], "1 month", "1, with 1 step "),
        ([pd.date_range("2020", periods=9, freq="28D")], "28 days", "none"),
        ([pd.date_range("2020", periods=9, freq="100ms")], "100 milliseconds", "none"),
        ([days(0, 1, 3, 7, 15, 31)], "irregular, with a median of 4 days", ""),
    ],
)
def test_steps_and_gaps(stores, step, gaps, out):
    pack_times(out, *stores)
    found = facts(out)

    assert found["Step"] == step
    assert found.get("Gaps", "").startswith(gaps)


def test_another_calendar(out):
    pack_times(out, xr.date_range("2000-02-01", periods=30, calendar="360_day"))
    assert facts(out)["Time"] == "2000-02-01 to 2000-02-30 (360_day calendar)"


def test_a_plate(tmp_path, out):
    plate = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    plate.attrs["plate"] = {"rows": [{"name": "A"}, {"name": "B"}], "columns": [{"name": "1"}]}
    well = plate.create_group("B/1", attributes={"well": {}})
    channels = [
        {"label": "DAPI", "color": "0000FF", "window": {"start": 100, "end": 300}},
        {"label": "off", "color": "FFFFFF", "active": False},
        {"label": "RFP", "color": "ff0000", "window": {"start": 0, "end": 150}},
    ]
    for field, side in enumerate((16, 32)):
        image = well.create_group(str(field), attributes={"omero": {"channels": channels}})
        write_image(image, np.full((3, side, side), 200, "u2"))
        (multiscale,) = image.attrs["multiscales"]
        multiscale["axes"][2]["unit"] = "micrometer"
        multiscale["datasets"][0]["coordinateTransformations"] = [
            {"type": "scale", "scale": [1, 1, 0.5]}
        ]
        image.attrs["multiscales"] = [multiscale]
    hubzarr.pack(tmp_path / "a.zarr", out)

    assert facts(out) == {
        "Images": "2, of uint16",
        "Image size": "c 3, y 16 to 32, x 16 to 32",
        "Resolution levels": "2",
        "Voxel size": "x 0.5 micrometer",
        "Channels": "DAPI, off, RFP",
        "Wells": "1 on 1 plate, with 2 fields each",
    }
    assert [each.get("class") for each in picture(out, "circle")] == ["rule", "bar"]
    thumbnail = pq.read_table(out / "viewer/preview.parquet")["image"][1]["bytes"].as_py()
    assert pixels(thumbnail)[0, 0].tolist() == [255, 0, 128]
    page = hubzarr.view(out, tmp_path / "page.html").read_text()
    assert "static" not in page
    assert "?" not in page + (out / "README.md").read_text()


def test_episodes(tmp_path, out):
    robot = {"data/action": np.ones((20, 2)), "meta/episode_ends": np.array([3, 8, 18])}
    hubzarr.pack(write_store(tmp_path / "a.zarr", robot), out)

    assert facts(out) == {
        "Episodes": "4, with 20 steps in all",
        "Episode length": "2 to 10 steps, median 4, mean 5",
    }


def test_the_stock_snippet_reads_little(hub, tmp_path):
    values = np.random.default_rng(0).random((200, 64, 64), "f4")
    data = xr.Dataset({"t2m": (("time", "y", "x"), values)})
    hubzarr.upload(write_xarray(tmp_path / "a b.zarr", data, t2m={"chunks": (1, 64, 64)}), REPO)
    card, names = hub.files(REPO)["README.md"].decode(), {}
    hub.requests.clear()
    exec(re.findall(r"(?s)```python\n(.*?)```", card)[1], names)

    assert (names["first"] == values[0]).all()
    assert 0 < fetched(hub) < 2 * values[0].nbytes
    assert f"`https://huggingface.co/datasets/{REPO}/resolve/main/a%20b.zarr`" in card


@pytest.mark.parametrize(
    ("name", "labels", "expected"),
    [
        ("lon", np.r_[170.0:180, -180:-170], "170 to -171, 20 values 1 apart"),
        ("lon", np.r_[350:360, 0:10], "350 to 9, 20 values 1 apart"),
        ("lon", np.array([5.0, -170, 100, 20]), "-170 to 100, 4 values"),
        ("lon", np.array([170.0, 172, 179, -175]), "170 to -175, 4 values"),
        ("lat", 47.3701 + np.arange(9) / 1e4, "47.3701 to 47.3709, 9 values 0.0001 apart"),
        ("lead", pd.to_timedelta(range(1, 21), "h"), "1 hour to 20 hours, 20 values 1 hour apart"),
    ],
)
def test_an_axis_shows_its_true_ends(name, labels, expected, tmp_path, out):
    data = xr.Dataset({"v": (("time", name), np.ones((1, len(labels))))}, {name: labels})
    hubzarr.pack(write_xarray(tmp_path / "a.zarr", data), out, preview=False)
    assert [*facts(out).values()] == [expected]


def pack_places(out, places, **options):
    """A store of two days for each set of coordinates."""
    paths = []
    for k, coords in enumerate(places):
        data = xr.Dataset(coords={"time": days(0, 1), **coords})
        data["v"] = ([*data.sizes], np.ones([*data.sizes.values()]))
        paths.append(write_xarray(out.parent / f"{k:02}.zarr", data))
    hubzarr.pack(paths, out, preview=False, **options)
    return {name: text for name, text in facts(out).items() if name not in ("Time", "Step", "Gaps")}


def curved(west, east, turn=-180):
    lon = np.linspace(west, east, 72) + np.arange(3)[:, None]
    return ("y", "x"), (lon - turn) % 360 + turn


@pytest.mark.parametrize(
    ("lon", "expected"),
    [
        (curved(170, 190), "170 to -168, eastwards"),
        (curved(40, 300), "40 to -58, eastwards"),
        (curved(-10, 10, turn=0), "350 to 12, eastwards"),
        (curved(170, 190, turn=0), "170 to 192"),
        (curved(-120, 120), "-120 to 122"),
        (curved(0, 355), "-180 to 177"),
        ((("y", "x"), np.tile([175, np.nan, 179, -177], (3, 18))), "175 to -177, eastwards"),
    ],
)
def test_curvilinear_longitudes(lon, expected, out):
    assert pack_places(out, [{"lon": lon}]) == {"Longitude": f"{expected}, at 216 points"}


def test_longitudes_are_known_by_their_units(out):
    found = pack_places(out, [{"nav_lon": (*curved(170, 190), {"units": "degrees_east"})}])
    assert found == {"nav_lon": "170 to -168 degrees_east, eastwards, at 216 points"}


def test_the_extent_of_tiles(out):
    corners = [(lat, lon) for lat in range(0, 28, 4) for lon in (168, 172, 176, -180, -176)]
    tiles = [{"lat": a + np.arange(4.0), "lon": b + np.arange(4.0), "z": [1]} for a, b in corners]
    assert pack_places(out, tiles, join="position") == {
        "Latitude": "0 to 27, over all stores",
        "Longitude": "168 to -173, eastwards, over all stores",
        "z": "1",
    }


def test_the_extent_of_more_stations_than_are_read(out):
    stations = [{"lat": k, "kind": "ab"[k % 2], "opened": days(k % 3)[0]} for k in range(40)]
    assert pack_places(out, stations, join="position") == {
        "Latitude": "0 to 39, over 32 of 40 stores",
        "kind": "a, b, over all stores",
        "opened": "2020-01-01 to 2020-01-03, over all stores",
    }


def test_scenes_in_different_systems_have_no_one_extent(out):
    scenes = [{"x": k + np.arange(3.0), "crs": ((), 0, {"epsg": 32630 + k})} for k in (1, 2)]
    assert pack_places(out, scenes, join="position") == {"x": "in each store's own CRS"}
