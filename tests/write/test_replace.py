"""Advice never leads to losing rows, and a replacement that loses some says so."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hubzarr
from support.handmade import read_files, refusal
from support.publishing import source
from support.stores import REPO, run, write_store


def days(path, first, count, value=0.0, names=("t2m",)):
    times = pd.date_range(f"2024-01-{first:02}", periods=count)
    values = {name: (("time", "x"), np.full((count, 3), value)) for name in names}
    xr.Dataset(values, {"time": times}).to_zarr(path)
    return path


@pytest.fixture
def archive(tmp_path):
    parts = [days(tmp_path / f"{first}/s.zarr", first, 2) for first in (1, 3)]
    hubzarr.pack(parts, tmp_path / "out", append=True, name="s", preview=False)
    return tmp_path / "out"


LOSING = {
    "one corrected day": ({"first": 2, "count": 1, "value": 1.0}, "4 before, 1 after"),
    "as many later days": ({"first": 3, "count": 4}, "range of 'time'"),
    "more days, but not the first": ({"first": 2, "count": 9}, "4 before, 9 after"),
    "another variable": ({"first": 1, "count": 4, "names": ["msl"]}, "'t2m'"),
}


@pytest.mark.parametrize(("content", "lost"), LOSING.values(), ids=LOSING)
def test_a_loss_is_never_advised_and_always_announced(archive, tmp_path, content, lost):
    new, before = days(tmp_path / "s.zarr", **content), read_files(archive)

    messages = [refusal("pack", new, archive, *flags) for flags in ([], ["--append"], ["--force"])]
    messages.append(refusal("verify", archive, "--source", new))
    assert [message for message in messages if "overwrite" in message] == []
    assert lost in messages[0]
    assert lost in run("pack", new, archive, "--overwrite", "--dry-run").stderr
    assert read_files(archive) == before

    with pytest.warns(hubzarr.HubzarrWarning, match=lost):
        plan = hubzarr.pack(new, archive, overwrite=True)
    assert (plan.rows_before, plan.rows_after) == (4, len(hubzarr.load(archive)))


def test_a_whole_newer_version_is_advised_and_replaces_quietly(archive, tmp_path):
    new = days(tmp_path / "s.zarr", 1, 5, value=1.0)

    assert "--overwrite" in refusal("pack", new, archive)
    assert hubzarr.pack(new, archive, overwrite=True).warnings == []


@pytest.mark.parametrize(
    ("kept", "lost"),
    [({"time": [0, 1, 3, 4, 5]}, "1 row, such as time=2024-01-03"), ({"x": [0]}, "each row of")],
)
def test_a_longer_store_can_lose_something_too(archive, tmp_path, kept, lost):
    whole = xr.open_zarr(days(tmp_path / "whole.zarr", 1, 6), chunks=None)
    whole.isel(kept).drop_encoding().to_zarr(new := tmp_path / "s.zarr")

    message = refusal("pack", new, archive)
    assert lost in message
    assert "overwrite" not in message
    assert lost in run("pack", new, archive, "--overwrite", "--dry-run").stderr


def test_another_row_dimension_loses_nothing(archive, tmp_path):
    plan = hubzarr.pack(days(tmp_path / "s.zarr", 1, 4), archive, overwrite=True, row_dim="x")

    assert (plan.rows_before, plan.rows_after, plan.warnings) == (4, 3, [])


def test_the_plan_counts_the_rows_of_the_store_and_of_the_repo(hub, tmp_path):
    hubzarr.upload([source(tmp_path)[0], source(tmp_path, name="b")[0]], REPO, preview=False)
    command = ["upload", source(tmp_path, 30, 1)[0], REPO, "--name", "a", "--dry-run"]

    for flag, rows in (("--overwrite", 30), ("--append", 130)):
        plan = json.loads(run(*command, flag, "--json").stdout)
        assert (plan["rows_before"], plan["rows_after"]) == (200, 100 + rows)
        assert (plan["stores"][0]["rows_before"], plan["stores"][0]["rows"]) == (100, rows)
        text = run(*command, flag).stdout
        assert f"{rows} rows (100 before)" in text
        assert f"200 before, {100 + rows} after" in text


def test_a_store_that_is_not_indexed_counts_too(tmp_path):
    old = write_store(tmp_path / "out/a.zarr", {"v": np.arange(50)})
    new = write_store(tmp_path / "a.zarr", {"v": np.arange(5)})

    assert "overwrite" not in refusal("pack", new, old.parent)
    assert "50 before, 5 after" in run("pack", new, old.parent, "--overwrite", "--dry-run").stderr
    (old / ".zgroup").write_text("{")
    assert "loses whatever a.zarr holds" in run("pack", new, old.parent, "--overwrite").stderr
    assert len(hubzarr.load(old.parent)) == 5


def test_the_advice_for_a_lost_shard_brings_its_rows_back(archive, tmp_path):
    shard = archive / "s.zarr/time/c/0"
    shutil.move(shard, tmp_path / "copy")

    messages = refusal("verify", archive), run("index", archive).stderr
    assert all("restore" in message and "overwrite" not in message for message in messages)
    shutil.move(tmp_path / "copy", shard)
    hubzarr.index(archive)
    np.testing.assert_array_equal(hubzarr.load(archive)["time"], pd.date_range("2024", periods=4))


def test_the_flag_is_not_advised_for_one_store_if_it_would_shorten_another(tmp_path):
    hubzarr.pack([source(tmp_path, name=name)[0] for name in "ab"], tmp_path / "out")
    new = source(tmp_path, 200)[0], source(tmp_path, 10, name="b")[0]
    for store in new:
        shutil.move(store, tmp_path / "new" / store.name)

    assert "overwrite" not in refusal("pack", tmp_path / "new", tmp_path / "out")
