"""``to_torch`` with real workers and real ranks."""

import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import hubzarr
from support.producers import rows_of
from support.single_cell import cells, write
from support.stores import REPO, sample_arrays, write_store

torch = pytest.importorskip("torch")
DataLoader = torch.utils.data.DataLoader

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fork:DeprecationWarning", "ignore:This DataLoader will create", "ignore:'set_vital'"
)
ROWS = 103
EVERY_ROW = list(range(ROWS))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("torch") / "a.zarr", sample_arrays(ROWS), 5)


@pytest.fixture
def dataset(tmp_path, source):
    return rows_of(tmp_path, source)


def labels(batches):
    return [label for batch in batches for label in batch["label"].reshape(-1).tolist()]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_share_the_rows_and_follow_the_epoch(hub, source, start):
    hubzarr.upload(source, REPO, preview=False)
    dataset = hubzarr.load(REPO, streaming=True).shuffle(seed=0)
    next(iter(dataset))  # the parent now has threads and connections
    loader = DataLoader(
        dataset.to_torch(batch_size=8),
        batch_size=None,
        num_workers=2,
        multiprocessing_context=start,
        persistent_workers=True,
        timeout=120,
    )

    first = list(loader)
    dataset.set_epoch(1)
    second = labels(loader)
    loader.dataset.set_epoch(0)

    assert len(first) == len(loader) == 13
    assert sorted(labels(first)) == sorted(second) == EVERY_ROW
    assert labels(loader) == labels(first) != second
    images = torch.cat([batch["image"] for batch in first])
    np.testing.assert_array_equal(images, sample_arrays(ROWS)["image"][labels(first)])


def test_single_rows_are_collated_by_the_loader(dataset):
    assert sorted(labels(DataLoader(dataset.to_torch(), 8, num_workers=3))) == EVERY_ROW


@pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning")
@pytest.mark.parametrize("batch_size", [None, 4])
@pytest.mark.parametrize(("even", "count"), [("drop", 99), ("pad", 102), (False, 100)])
def test_ranks_get_as_many_batches(dataset, monkeypatch, batch_size, even, count):
    windows = dataset.window(4).shuffle(seed=0)
    monkeypatch.setenv("WORLD_SIZE", "3")
    ranks = []
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        ranks.append(list(DataLoader(windows.to_torch(batch_size, even), None, num_workers=2)))
    starts = labels(itertools.chain(*ranks))[::4]

    assert (len(starts), len(set(starts))) == (count, min(count, 100))
    assert even is False or len({len(batches) for batches in ranks}) == 1


RANK = """
import json, sys, torch, hubzarr
from torch.utils.data import DataLoader

rank, rendezvous = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=2)
rows = hubzarr.load("org/data", streaming=True).shuffle(seed=0).to_torch(batch_size=8)
for epoch in range(3):
    rows.set_epoch(epoch)
    seen = []
    for batch in DataLoader(rows, batch_size=None, num_workers=2):
        torch.distributed.barrier()  # which would wait for ever on a rank with fewer batches
        seen += batch["label"].tolist()
    print(json.dumps(seen))
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")
def test_two_gloo_ranks_drop_another_row_each_epoch_and_say_so_once(hub, source, tmp_path):
    hubzarr.upload(source, REPO, preview=False)
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, str(rank), (tmp_path / "rendezvous").as_uri()],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        outputs, errors = zip(*(rank.communicate(timeout=180) for rank in ranks), strict=True)
    finally:
        for rank in ranks:
            rank.kill()

    assert [rank.returncode for rank in ranks] == [0, 0], errors
    epochs = zip(*(map(json.loads, output.splitlines()) for output in outputs), strict=True)
    dropped = [set(EVERY_ROW) - {*first, *second} for first, second in epochs]
    assert [len(rows) for rows in dropped] == [1, 1, 1]
    assert len(set.union(*dropped)) > 1
    assert "".join(errors).count("every epoch drops 1 row") == 1


def test_ranks_need_a_seed(dataset, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")

    with pytest.raises(hubzarr.HubzarrError, match="Pass a seed"):
        dataset.shuffle().to_torch()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("consumed", [5, 99], ids=["midway", "at the end"])
def test_a_stateful_loader_resumes_and_goes_on_to_the_next_epoch(dataset, workers, consumed):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def loader(epoch):
        rows = dataset.shuffle(seed=0).to_torch(batch_size=8)
        rows.set_epoch(epoch)
        return stateful.StatefulDataLoader(
            rows, batch_size=None, num_workers=workers, persistent_workers=workers > 0
        )

    saved = loader(1)
    seen = labels(itertools.islice(saved, consumed))
    finished = len(seen) == ROWS
    resumed = loader(2 if finished else 1)
    resumed.load_state_dict(saved.state_dict())

    if not finished:
        assert seen + labels(resumed) == labels(loader(1))
        resumed.dataset.set_epoch(2)
    assert labels(resumed) == labels(loader(2))


def test_a_state_loaded_before_to_torch_is_not_lost(dataset):
    next(dataset.iter(100))
    dataset.load_state_dict(dataset.state_dict())

    assert labels(dataset.to_torch()) == [100, 101, 102]
    with pytest.raises(hubzarr.HubzarrError, match="cannot be shared out"):
        list(DataLoader(dataset.to_torch(), num_workers=1))


@pytest.mark.filterwarnings("ignore:Sparse", "ignore::UserWarning:anndata")
def test_missing_values_and_sparse_rows_become_what_torch_can_hold(tmp_path):
    data = cells(kinds=(None, "B", "T"))
    dataset = rows_of(tmp_path, write(tmp_path / "a.zarr", data))

    batch = next(iter(DataLoader(dataset.to_torch(), batch_size=3)))
    sparse = next(iter(hubzarr.load(tmp_path / "packed", sparse=True).to_torch(30)))

    assert batch["obs/kind"] == ["", "B", "T"]
    assert batch["obs/cluster"].tolist() == [5, 7, 9]
    np.testing.assert_array_equal(batch["obs/age"], [1, np.nan, 3])
    np.testing.assert_array_equal(sparse["X"].to_dense(), data.X.toarray())
