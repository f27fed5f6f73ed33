"""Repos in index format 2 open whole, with what they keep. Never rewrite format_2/."""

import json
import shutil

import pytest

import hubzarr
from support.index_schema import assert_valid

from .contents import FORMAT_2, contents, figures

pytestmark = pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning")

HOLDS = {
    "outer_join": "splits.json",
    "inner_join": "splits.json",
    "position_join": "splits.json",
    "ranges": "splits.json",
    "order": "order.json",
    "steps": "statistics.json",
    "kept_codecs": "statistics.json",
    "pages": "statistics",
    "bucket": "statistics.json",
}


@pytest.fixture(params=HOLDS)
def name(request):
    return request.param


@pytest.fixture
def repo(name, tmp_path):
    shutil.unpack_archive(FORMAT_2 / f"{name}.zip", tmp_path)
    return tmp_path / "repo"


@pytest.fixture
def splits(repo):
    return json.loads((repo.parent / "expected.json").read_text())


def test_it_opens_from_a_folder(name, repo, splits):
    assert (repo / ".hubzarr" / HOLDS[name]).exists()
    assert_valid(repo)
    hubzarr.verify(repo)
    for split, expected in splits.items():
        assert contents(repo, split) == expected["contents"]


def test_it_opens_from_the_hub_and_has_its_statistics(name, repo, splits, hub):
    target = "hf://buckets/org/data" if name == "bucket" else "org/data"
    (hub.put_bucket if name == "bucket" else hub.put)("org/data", repo)
    hubzarr.index(target, check=True, stats=True)
    for split, expected in splits.items():
        assert contents(target, split, streaming=True) == expected["contents"]
        found = figures(target, split, [*expected["figures"]], streaming=True)
        assert found == {column: pytest.approx(own) for column, own in expected["figures"].items()}
