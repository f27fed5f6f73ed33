"""A seed gives the order that it gave in the release, and the release's saved states resume."""

import json
import shutil

import pytest

from .contents import RELEASE
from .orders import ORDERS, TORCH, as_rank, brief, dataset, ids, in_workers, label, torch_ids

EXPECTED = json.loads((RELEASE / "orders.json").read_text())
STATES = json.loads((RELEASE / "states.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore:To give .* ranks as many batches")


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shuffling")
    shutil.unpack_archive(RELEASE / "shuffling.zip", folder)
    return folder


@pytest.mark.parametrize("name", EXPECTED)
def test_the_order_is_that_of_the_release(repo, name):
    pytest.importorskip(name.partition(":")[0])

    assert ORDERS[name](repo) == EXPECTED[name]


@pytest.mark.parametrize("name", STATES["dataset"])
def test_a_saved_state_resumes(repo, name):
    saved, resumed = STATES["dataset"][name], dataset(repo, name)
    resumed.load_state_dict(saved["state"])

    assert brief(ids(resumed)) == saved["rest"]


def test_a_state_saved_from_a_folder_resumes_from_the_hub(repo, hub):
    hub.put("org/data", repo)
    saved, resumed = STATES["dataset"]["episodes"], dataset("org/data", "episodes")
    resumed.load_state_dict(saved["state"])

    assert brief(ids(resumed)) == saved["rest"]


@pytest.mark.parametrize("name", STATES["torch"])
def test_the_saved_states_of_torch_workers_resume(repo, name):
    pytest.importorskip("torch")
    source, ranks, workers, batch_size, even = {label(case): case for case in TORCH}[name]
    saved = STATES["torch"][name]

    def resume(worker):
        adapter = dataset(repo, source).to_torch(batch_size, even)
        adapter.load_state_dict(saved[worker]["state"])
        return brief(torch_ids(adapter, batch_size))

    with as_rank(ranks - 1, ranks):
        assert in_workers(workers, resume) == [each["rest"] for each in saved]
