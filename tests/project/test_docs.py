"""The manual's snippets run, and its reference is complete. Run this file to rewrite cli.md."""

import importlib.util
import re
import shlex
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from click.testing import CliRunner

import hubzarr
from hubzarr.cli import main
from support.stores import run, write_store

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def weather(path, start, hours):
    values = np.random.default_rng(0).normal(280, 5, (hours, 32, 32)).astype("f4")
    coords = {"time": pd.date_range(start, periods=hours, freq="h"), "y": range(32), "x": range(32)}
    data = xr.Dataset({"t2m": (("time", "y", "x"), values, {"units": "K"})}, coords)
    if path.endswith(".nc"):
        return data.to_netcdf(path)
    data.to_zarr(path, zarr_format=2, encoding={"t2m": {"chunks": (6, 32, 32)}})
    return path


def anemoi(path):
    dates = np.datetime64("2024-01-01", "s") + np.arange(24) * np.timedelta64(6, "h")
    data = np.random.default_rng(0).normal(size=(24, 3, 1, 10)).astype("f4")
    grid = {"latitudes": np.linspace(0, 90, 10), "longitudes": np.linspace(0, 180, 10)}
    write_store(path, {"data": data, "dates": dates, **grid})
    zarr.open_group(path).attrs["variables"] = ["2t", "msl", "tp"]
    return path


def microscope(path):
    write_store(path, {"0": np.ones((2, 32, 32), "u2"), "1": np.ones((2, 16, 16), "u2")})
    multiscale = {"axes": ["c", "y", "x"], "datasets": [{"path": "0"}, {"path": "1"}]}
    zarr.open_group(path).attrs["multiscales"] = [multiscale]
    return path


def cells(path):
    types = pd.DataFrame(
        {"cell_type": pd.Categorical(["B", "T"] * 50)}, [f"c{k}" for k in range(100)]
    )
    data = anndata.AnnData(scipy.sparse.random(100, 20, 0.2, "csr", rng=0), types)
    data.write_zarr(path)
    data.write_h5ad(path.replace(".zarr", ".h5ad"))
    return path


@pytest.fixture
def world(hub, tmp_path, monkeypatch):
    """The stores and repos that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    weather("today.zarr", "2024-01-05", 24)
    Path("era5").mkdir()
    for day in (1, 2, 3):
        weather(f"era5/day_{day}.nc", f"2024-01-0{day}", 24)
        weather(f"days/day_{day}.zarr", f"2024-01-0{day}", 24)
    hub.put("their/repo", tmp_path / "days")
    anemoi("anemoi.zarr")
    robot = {"data/action": np.ones((8, 2)), "data/state": np.ones((8, 3))}
    robot["meta/episode_ends"] = np.array([3, 8])
    hubzarr.upload(weather("store.zarr", "2024-01-01", 96), "org/weather")
    hubzarr.upload(cells("cells.zarr"), "org/cells")
    hubzarr.upload(microscope("image.zarr"), "org/images")
    hubzarr.upload(write_store("robot.zarr", robot), "org/robot")


def run_snippets(text):
    names, count = {}, 0
    for language, code in FENCE.findall(text):
        if language == "console":
            for command in re.findall(r"^\$ hubzarr (.*)", code, re.MULTILINE):
                result = run(*shlex.split(command, comments=True))
                assert result.exit_code == 0, f"{command}: {result.stderr}"
                count += 1
        elif "import torch" not in code or importlib.util.find_spec("torch"):
            exec(code, names)
            count += 1
    return count


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if re.search(r"```python|\$ hubzarr", p.read_text())],
    ids=lambda p: p.name,
)
def test_snippets_run(world, page):
    assert run_snippets(page.read_text())


def test_the_demo_takes_the_steps_of_the_readme():
    result = run("demo")
    steps = re.findall(r"^(?:>>> |\$ (?=hubzarr upload))(.*)", result.stdout, re.MULTILINE)

    assert result.exit_code == 0, result.stderr
    assert len(steps) == 5
    assert [step for step in steps if step not in PAGES[0].read_text()] == []
    assert "t2m: float32 (32, 3, 46, 90)" in result.stdout


def test_the_demo_without_extras_starts_from_zarr_and_says_so(monkeypatch):
    for package in ("h5py", "netCDF4"):
        monkeypatch.setitem(sys.modules, package, None)
    said = run("demo").stdout

    assert "hubzarr[netcdf]" in said
    assert "*.nc" not in said
    assert "t2m: float32 (32, 3, 46, 90)" in said


def test_the_snippets_on_cards_run(world, hub):
    hubzarr.index("their/repo")

    for repo in hub.repos:
        assert run_snippets(hub.files(repo)["README.md"].decode()) >= 2


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                heading.lower().replace(",", "").replace(" ", "-") for heading in headings
            ]


def test_the_api_page_names_everything():
    text = (ROOT / "docs" / "api.md").read_text()

    assert [name for name in hubzarr.__all__ if f"`hubzarr.{name}" not in text] == []
    assert [
        name for name in dir(hubzarr.Dataset) if name[0] != "_" and f"`{name}" not in text
    ] == []


def cli_reference():
    sections = [
        "# Command line",
        "Bad input ends with a message and the exit status 1, or 2 for a wrong flag.",
    ]
    last = main.commands["pack"].params[-1].opts[0]
    for name in main.commands:
        result = CliRunner().invoke(main, [name, "--help"], prog_name="hubzarr", terminal_width=100)
        text = result.stdout
        if name == "pack":
            text = text.partition("Options:")[0] + f"Options: those of upload, up to {last}.\n"
        sections.append(f"## {name}\n\n```text\n{text}```")
    return "\n\n".join(sections) + "\n"


def test_the_cli_page_is_the_help():
    assert (ROOT / "docs" / "cli.md").read_text().split() == cli_reference().split()


if __name__ == "__main__":
    (ROOT / "docs" / "cli.md").write_text(cli_reference())
