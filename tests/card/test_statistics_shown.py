"""The kept statistics on the card, in the arrays table, in info and on the page."""

import json
import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

import hubzarr
from hubzarr.card.figures import Figure
from hubzarr.card.info import format_info
from hubzarr.card.spelling import format_share, format_value
from hubzarr.card.thumbnails import Scale
from support.handmade import plate, write_files
from support.index_schema import assert_valid
from support.producers import write_xarray
from support.stores import write_store

MARKUP = "<b>|*T*\x1b"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def card(out):
    return (out / "README.md").read_text()


def shown(out, heading="Statistics"):
    rows = re.search(rf"### {heading}\n\n(.*?)\n\n", card(out), re.S)[1].splitlines()[2:]
    cells = ([cell.strip(" `") for cell in row.split("|")[1:-1]] for row in rows)
    return {name: rest for name, *rest in cells}


def figures(values):
    return [f"{f(values):.5g}" for f in (np.nanmin, np.nanmax, np.nanmean, np.nanstd)]


def test_ranges_and_levels_after_an_append(tmp_path, out):
    values = np.random.default_rng(0).normal(size=(12, 2, 3)) + np.arange(12)[:, None, None]
    values[0] = np.nan
    data = xr.Dataset(
        {"z": (("time", "level", "x"), values, {"units": "m"})},
        {"time": pd.date_range("2019-12-28", periods=12), "level": [850, 500]},
    )
    splits = {"train": slice(None, "2019"), "test": slice("2020", None)}
    hubzarr.pack(write_xarray(tmp_path / "a.zarr", data.isel(time=slice(8))), out, splits=splits)
    later = write_xarray(tmp_path / "b.zarr", data.isel(time=slice(8, None)))
    hubzarr.pack(later, out, append=True)

    train, test = shown(out, "Statistics of `train`"), shown(out, "Statistics of `test`")
    assert train["z"] == [*figures(values[:4]), "25%", "m"]
    assert test["↳ level 500"] == [*figures(values[4:, 1]), "0%", ""]
    assert test["time"][:2] == ["2020-01-01", "2020-01-08"]
    assert not hubzarr.index(out).changed

    arrays = {row["path"]: row for row in pq.read_table(out / "viewer/arrays.parquet").to_pylist()}
    assert (arrays["z"]["count"], arrays["z"]["missing"]) == (66, 6)
    assert arrays["z"]["std"] == pytest.approx(np.nanstd(values))
    assert arrays["time"]["min"] is arrays["level"]["count"] is None

    facts = json.loads(json.dumps(hubzarr.info(out), allow_nan=False))
    assert facts["splits"][1]["statistics"]["z"]["mean"] == pytest.approx(values[4:].mean())
    assert re.search(" +".join(["z", *figures(values[4:]), "0%"]), format_info(facts))

    page = hubzarr.view(out, tmp_path / "page.html").read_text()
    assert sum(map(int, re.findall(r"<title>[-\d. to]+: (\d+)</title>", page))) == 66


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_atlas_counts_the_labels_of_all_donors(tmp_path, out):
    anndata = pytest.importorskip("anndata")
    for name, types in {"a": [MARKUP, "B", "B"], "b": ["NK", "B", None, MARKUP]}.items():
        obs = pd.DataFrame({"batch": name, "cell_type": pd.Categorical(types)})
        obs.index = [f"{name}{at}" for at in range(len(types))]
        cells = anndata.AnnData(np.ones((len(obs), 2), "f4"), obs, pd.DataFrame(index=["g", name]))
        cells.write_zarr(tmp_path / f"{name}.zarr")
    hubzarr.pack(sorted(tmp_path.glob("*.zarr")), out, join="outer")

    assert re.findall(r"(?m)^- \*\*(.*?):\*\* (.*)", card(out))[2:] == [
        ("cell_type", "B (3), &#60;b&#62;&#124;&#42;T&#42;&#27; (2), NK (1), (missing) (1)"),
        ("batch", "b (4), a (3)"),
    ]
    assert "/categories" not in card(out)
    assert shown(out)["X"][4] == "33.3%"
    page = hubzarr.view(out, tmp_path / "page.html").read_text()
    for text in (page, (out / "viewer/overview.svg").read_text()):
        assert "&lt;b&gt;|*T*" in text
        assert "<b>" not in text
    assert "\x1b" not in format_info(hubzarr.info(out))
    rows = pq.read_table(out / "viewer/arrays.parquet").to_pylist()
    codes = next(row for row in rows if row["path"] == "obs/cell_type/codes")
    assert codes["commonest"] == [{"label": "B", "count": 2}, {"label": MARKUP, "count": 1}]


@pytest.mark.parametrize("join", ["exact", "outer"])
def test_each_group_has_its_own_levels(tmp_path, out, join):
    def tree(day, levels):
        def group(own):
            return xr.Dataset({"z": (("time", "level"), [np.array(own, float)])}, {"level": own})

        root = xr.Dataset(coords={"time": [day]})
        return xr.DataTree.from_dict({"/": root, "a": group([1, 2]), "b": group(levels)})

    tree(0, [3, 4]).to_zarr(tmp_path / "a.zarr", zarr_format=2)
    tree(1, [3, 4] if join == "exact" else [4, 3]).to_zarr(tmp_path / "b.zarr", zarr_format=2)
    hubzarr.pack(sorted(tmp_path.glob("*.zarr")), out, join=join)

    lines = {name: cells[:2] for name, cells in shown(out).items() if "level" in name}
    assert lines == {f"↳ level {level}": [level, level] for level in "1234"}
    assert "- **a/level:** 1, 2\n- **b/level:** 3, 4\n" in card(out)


def test_none_are_shown_unless_they_are_kept_and_current(tmp_path, out):
    source = write_store(tmp_path / "a.zarr", {"x": np.array([1.0, np.inf, 3.0])})
    hubzarr.pack(source, out, stats=False)
    assert "Statistics" not in card(out)
    assert "mean" not in pq.read_schema(out / "viewer/arrays.parquet").names
    assert "No statistics are kept" in hubzarr.view(out, tmp_path / "page.html").read_text()

    hubzarr.index(out, stats=True)
    assert shown(out)["x"][:2] == ["1", "inf"]
    assert hubzarr.info(out)["splits"][0]["statistics"]["x"]["max"] == "inf"

    zarr.open_array(out / "a.zarr/x").attrs["scale_factor"] = 2
    with pytest.warns(hubzarr.HubzarrWarning, match="statistics are left out"):
        assert hubzarr.info(out)["splits"][0]["statistics"] == {}


def test_spelling():
    values = np.datetime64("2020-01-02T10:00"), np.timedelta64(-6, "h"), np.timedelta64(2, "M")
    assert [*map(format_value, values)] == ["2020-01-02 10:00", "-6 hours", "2 months"]
    shares = [format_share(part, 10**6) for part in (0, 1, 10**6 - 1, 10**6)]
    assert shares == ["0%", "<0.1%", ">99.9%", "100%"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_atlas_counts_hundreds_of_cell_types(tmp_path, out):
    anndata = pytest.importorskip("anndata")
    types = pd.Categorical([*map(str, range(600)), *["T"] * 700])
    anndata.AnnData(obs={"cell_type": types}).write_zarr(tmp_path / "a.zarr")
    hubzarr.pack(tmp_path / "a.zarr", out, preview=False)

    assert re.search(r"cell_type:\*\* T \(700\), .* and 593 more", card(out))
    assert len(hubzarr.info(out)["splits"][0]["statistics"]["obs/cell_type"]["counts"]) == 601


def test_a_forecast_lists_levels_rather_than_members(tmp_path, out):
    values = np.arange(12.0).reshape(2, 3, 2)
    data = xr.Dataset({"z": (("time", "number", "level"), values)}, {"level": [850, 500]})
    hubzarr.pack(write_xarray(tmp_path / "a.zarr", data), out, preview=False)
    assert shown(out)["↳ level 500"][:4] == figures(values[..., 1])


def test_each_image_of_a_plate_has_its_own_figures(tmp_path, out):
    files = plate("A", "12", "0") | {"A/2/0/0/0/0": bytes(range(16))}
    hubzarr.pack(write_files(tmp_path / "plate.zarr", files), out)
    assert_valid(out)

    rows = pq.read_table(out / "viewer/arrays.parquet").to_pylist()
    finest = [row for row in rows if row["count"] is not None]
    assert [(row["path"], row["max"]) for row in finest] == [("A/1/0/0", 1), ("A/2/0/0", 15)]
    for row in finest:
        values = zarr.open_array(out / "plate.zarr" / row["path"])[...]
        expected = values.size, values.max(), values.mean(), values.std()
        assert (row["count"], row["max"], row["mean"], row["std"]) == pytest.approx(expected)


def test_units_make_way_for_long_numbers():
    def lines(low):
        (figure := Figure("")).colour_bar(0, Scale(low, 21.0), "mg m^-3", 170)
        return len({place["y"] for tag, place, *_ in figure.marks if tag == "text"})

    assert (lines(0.0), lines(0.00054792)) == (1, 2)


@pytest.mark.parametrize("splits", [None, "train=..2020-01-31,test=2020-02-01.."])
def test_the_table_has_the_commonest_of_many_labels(tmp_path, out, splits):
    names = np.array([*map("s{}".format, range(600)), *["s7"] * 500, *["s30"] * 400], object)
    variables = {"site": ("time", names), "id": ("time", np.arange(1500).astype(str))}
    time = pd.date_range("2020", periods=1500, freq="h", unit="ns")
    source = write_xarray(tmp_path / "a.zarr", xr.Dataset(variables, {"time": time}))
    hubzarr.pack(source, out, splits=splits)
    assert_valid(out)

    table = pd.read_parquet(out / "viewer/arrays.parquet").set_index("path").commonest
    expected = sorted(Counter(names).items(), key=lambda pair: (-pair[1], pair[0]))[:10]
    assert [(each["label"], each["count"]) for each in table["site"]] == expected
    assert table["id"] is None
