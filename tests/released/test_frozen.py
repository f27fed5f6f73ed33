"""What a release has stored opens in every later one. Never rewrite format_1.zip."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import hubzarr

REPO = "org/data"


@pytest.fixture
def folder(tmp_path):
    """Every encoding, the zip layout, a store indexed in place, and an index with pages."""
    shutil.unpack_archive(Path(__file__).parent / "format_1.zip", tmp_path / "repo")
    return tmp_path / "repo"


@pytest.fixture(params=["folder", "hub"])
def target(request, folder, hub):
    hub.put(REPO, folder)
    return folder if request.param == "folder" else REPO


def column(target, config, name):
    return hubzarr.load(target, config, streaming=True)[name]


def test_format_1_opens_whole(target):
    hubzarr.verify(target)

    assert column(target, "default", "label").tolist() == [0, 1, 2, 3, 4, 5]
    assert column(target, "foreign", "wave").tolist() == [[0, 1], [2, 3]]
    assert column(target, "zipped", "a29").tolist() == [29, 30]

    np.testing.assert_array_equal(column(target, "weather", "t"), [280, 280.5, np.nan, 281.5])
    assert column(target, "weather", "time")[-1] == np.datetime64("2020-01-02T01")

    assert column(target, "cells", "X").tolist() == [[0, 2], [3, 0]]
    assert column(target, "cells", "obs/type").tolist() == ["B", None]
    assert column(target, "cells", "obs/age").tolist() == [None, 7]

    assert column(target, "images", "image")[0].level(1)[:].tolist() == [[5]]
    assert column(target, "images", "name").tolist() == ["image"]
    assert column(target, "robot", "episode").tolist() == [0, 1, 1]


def test_format_1_can_be_extended(folder, tmp_path):
    more = zarr.open_group(tmp_path / "more.zarr", mode="w", zarr_format=2)
    more.create_array("label", data=np.array([6]), chunks=(10,))
    hubzarr.pack(tmp_path / "more.zarr", folder, append=True)

    assert column(folder, "default", "label").tolist() == [0, 1, 2, 3, 4, 5, 6]
    assert not hubzarr.index(folder).changed
