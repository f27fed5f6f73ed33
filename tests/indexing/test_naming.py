"""A store goes by the same names in every call."""

import numpy as np
import pytest

import hubzarr
from support.stores import write_store

NAMES = ["test/site/d.zarr", "./test/site/d.zarr/", "site/d", "test/site/d", "d.zarr", "d"]


@pytest.fixture
def folder(tmp_path):
    stores = {("test", "site/d"): 1, ("test", "e"): 2, ("train", "f"): 3}
    for (split, name), value in stores.items():
        source = write_store(tmp_path / f"{value}.zarr", {"x": np.array([value])})
        hubzarr.pack(source, tmp_path / "repo", name=name, split=split, preview=False)
    return tmp_path / "repo"


def paths(folder):
    return [store["path"] for split in hubzarr.info(folder)["splits"] for store in split["stores"]]


@pytest.mark.parametrize("name", NAMES)
def test_every_form_works_everywhere(folder, name):
    assert hubzarr.load(folder, data_files=name)["x"].tolist() == [1]
    assert hubzarr.open_xarray(folder, data_files=name)["x"].values.tolist() == [1]
    assert hubzarr.open_zarr(folder, store=name)["x"][:].tolist() == [1]
    hubzarr.remove(folder, name)
    assert paths(folder) == ["f.zarr", "test/e.zarr"]


@pytest.mark.parametrize("name", ["test/site/d.zarr", "site/d", "test/site/d", "d.zarr", "d"])
def test_a_source_finds_its_store(folder, tmp_path, name):
    source = write_store(tmp_path / "copy" / name, {"x": np.array([1])})
    assert hubzarr.verify(folder, source).compared_arrays == 1


@pytest.mark.parametrize("pattern", ["test", "test/**/*.zarr", "[de].zarr"])
def test_patterns_choose_stores_to_read_but_never_to_delete(folder, pattern):
    assert hubzarr.load(folder, data_files=pattern)["x"].tolist() == [1, 2]
    with pytest.raises(hubzarr.HubzarrError, match="has no store"):
        hubzarr.remove(folder, pattern)


def test_a_name_wins_over_a_last_part_and_a_tie_is_refused(folder, tmp_path):
    hubzarr.pack(tmp_path / "3.zarr", folder, name="other/d", preview=False)
    with pytest.raises(hubzarr.HubzarrError, match="several stores"):
        hubzarr.remove(folder, "d")
    hubzarr.pack(tmp_path / "3.zarr", folder, name="d", preview=False)
    hubzarr.remove(folder, "d")
    assert paths(folder) == ["f.zarr", "other/d.zarr", "test/site/d.zarr", "test/e.zarr"]
