"""Whatever befalls a shard or the index, a read gives the right values or an error of ours."""

import json
import os
import random
import shutil
from functools import partial

import pytest

import hubzarr
from hubzarr import limits
from released.contents import RELEASE, files, send
from support.damage import READS, damaged_bytes, edited_json, flipped_bit, outcome
from support.network import flip_bits
from support.stores import REPO

SEEDS = int(os.environ.get("HUBZARR_SEEDS", "4"))
CASES = json.loads((RELEASE / "repos.json").read_text())
KINDS = ["plain", "xarray", "anndata", "ome", "plate_in_one_zip", "replay", "pages"]
UNGUARDED_IN_FORMAT_1 = {"images", "values"}

pytestmark = [
    pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning"),
    pytest.mark.parametrize("kind", KINDS),
]


@pytest.fixture
def released(kind, tmp_path):
    shutil.unpack_archive(RELEASE / f"{kind}.zip", tmp_path)
    return tmp_path / "repo"


@pytest.fixture
def packed(kind, released, tmp_path):
    """The same sources, in the current format."""
    for step in CASES[kind]["steps"]:
        send(hubzarr.pack, tmp_path / "sources", step, tmp_path / "packed")
    return tmp_path / "packed"


def shards_of(repo):
    return [path for path in files(repo) if ".zarr" in path and not path.endswith(".json")]


def index_of(repo):
    return [path for path in files(repo) if path.startswith(("hubzarr.json", ".hubzarr/"))]


class Judge:
    """Compares each kind of read with what it gave before any damage."""

    def __init__(self, target, reads=READS):
        results = {read: outcome(read, target) for read in reads}
        self.target, self.refusals = target, 0
        self.right = {read: result for read, result in results.items() if result is not None}

    def check(self, damage):
        for read, right in self.right.items():
            found = outcome(read, self.target)
            assert found in (right, None), (read, damage)
            self.refusals += found is None


def harm_files(repo, paths, harm, kind, judge):
    for seed in range(SEEDS):
        draw = random.Random(f"{kind} {seed}")
        file = repo / draw.choice(paths)
        whole = file.read_bytes()
        file.write_bytes(harm(whole, draw))
        judge.check((seed, file))
        file.write_bytes(whole)
    assert judge.refusals


def test_shards_on_disk(packed, kind, monkeypatch):
    judge = Judge(packed)
    monkeypatch.setattr(limits, "GIT_FILE_BYTES", 0)  # as for large files, which are not hashed

    harm_files(packed, shards_of(packed), damaged_bytes, kind, judge)


def test_shards_on_their_way(packed, kind, hub):
    hub.put(REPO, packed)
    judge, hits = Judge(REPO, [partial(READS[0], streaming=True)]), []

    for seed in range(SEEDS):
        draw = random.Random(f"{kind} {seed}")
        shard, times = draw.choice(shards_of(packed)), draw.choice([1, 1000])
        with pytest.MonkeyPatch.context() as patch:
            hits.append(flip_bits(patch, shard, times, partial(flipped_bit, draw=draw)))
            refusals = judge.refusals
            judge.check((seed, shard))
        assert times > 1 or judge.refusals == refusals, "one bad reply is fetched again"
    assert any(hits)


def test_index(packed, kind):
    def harm(data, draw):
        return draw.choice([damaged_bytes, edited_json])(data, draw)

    harm_files(packed, index_of(packed), harm, kind, Judge(packed))


def test_index_of_format_1(released, kind):
    harm = partial(edited_json, spared=UNGUARDED_IN_FORMAT_1)

    harm_files(released, index_of(released), harm, kind, Judge(released))
