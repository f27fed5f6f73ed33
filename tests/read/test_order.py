"""Shuffling, sharding and resuming, and the bytes that they fetch."""

import itertools
import json
import pickle

import numpy as np
import pytest

import hubzarr
from support.handmade import peak_memory
from support.producers import fetched, rows_of
from support.stores import REPO, write_store

ROWS, CHUNK = 4000, 20
IMAGES = np.random.default_rng(0).integers(0, 256, (ROWS, 32, 32), "u1")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    arrays = {"image": IMAGES, "id": np.arange(ROWS)}
    return write_store(tmp_path_factory.mktemp("order") / "a.zarr", arrays, CHUNK)


@pytest.fixture
def dataset(hub, source):
    """Twice as large as its memory budget."""
    hubzarr.upload(source, REPO, shard_size="1MB", preview=False)
    dataset = hubzarr.load(REPO, streaming=True, max_memory="2MB")
    hub.requests.clear()
    return dataset


def ids(rows):
    return [int(row["id"]) for row in rows]


def test_a_shuffle_is_a_permutation_fixed_by_seed_and_epoch(dataset):
    shuffled = dataset.shuffle(seed=1)
    first = ids(shuffled)
    shuffled.set_epoch(1)
    second = ids(shuffled)

    assert sorted(first) == sorted(second) == list(range(ROWS))
    assert first == ids(dataset.shuffle(seed=1))
    assert first != second
    assert first != ids(dataset.shuffle(seed=2))


def test_a_shuffled_batch_mixes_distant_chunks(dataset):
    batches = [batch["id"] for batch in dataset.shuffle(seed=0).iter(64, drop_last_batch=True)]

    assert np.mean([len(set(batch // CHUNK)) for batch in batches]) > 16
    assert np.mean([len(set(batch * 10 // ROWS)) for batch in batches]) > 8  # of ten sorted labels


def test_windows_of_a_small_part_of_a_store_mix_as_well(dataset):
    batch = next(dataset.take(800).window(2).shuffle(seed=0).iter(64))

    assert len(set(batch["id"][:, 0] // 100)) > 5


@pytest.mark.parametrize(
    ("transform", "most"),
    [
        (lambda ds: ds, 1.05),
        (lambda ds: ds.shuffle(seed=0), 1.05),
        (lambda ds: ds.window(4), 1.1),
        (lambda ds: ds.window(4).shuffle(seed=0), 1.55),  # this budget makes blocks of two chunks
        (lambda ds: ds.patches({"dim_1": 16, "dim_2": 16}), 1.05),
        (lambda ds: ds.patches({"dim_1": 16, "dim_2": 16}).shuffle(seed=0), 1.05),
    ],
    ids=["rows", "shuffled", "windows", "shuffled windows", "patches", "shuffled patches"],
)
def test_each_chunk_is_fetched_about_once(hub, dataset, transform, most):
    transformed = transform(dataset)

    assert sum(len(batch["id"]) for batch in transformed.iter(50)) == len(transformed)
    assert 1 <= fetched(hub) / IMAGES.nbytes < most


def test_a_shuffle_stays_within_max_memory(tmp_path):
    images = np.ones((4000, 100, 100), "u1")
    source = write_store(tmp_path / "a.zarr", {"image": images}, CHUNK)
    shuffled = rows_of(tmp_path, source, max_memory="8MB").shuffle(seed=0)

    with peak_memory() as peak:
        assert sum(1 for _ in shuffled.iter(16)) == 250
        assert peak() < 10e6


@pytest.mark.parametrize("shuffle", [False, True])
def test_shards_share_no_chunk(hub, dataset, shuffle):
    whole = dataset.shuffle(seed=0) if shuffle else dataset
    shards = [whole.shard(8, index)["id"] for index in range(8)]

    assert dataset.num_shards == ROWS // CHUNK
    assert sorted(np.concatenate(shards)) == list(range(ROWS))
    assert sum(len(set(shard // CHUNK)) for shard in shards) == ROWS // CHUNK
    assert min(map(len, shards)) >= ROWS / 8 - 2 * CHUNK


def test_take_and_skip_stay_apart_in_later_epochs(dataset):
    shuffled = dataset.shuffle(seed=0)
    held_out, rest = shuffled.take(333), shuffled.skip(333)
    held_out.set_epoch(1)
    rest.set_epoch(2)

    assert sorted([*held_out["id"], *rest["id"]]) == list(range(ROWS))


@pytest.mark.parametrize("shuffle", [False, True])
def test_resuming_gives_the_rest_and_fetches_only_that(hub, dataset, shuffle):
    def fresh():
        loaded = hubzarr.load(REPO, streaming=True, max_memory="2MB")
        return loaded.shuffle(seed=0) if shuffle else loaded

    saved = fresh()
    saved.set_epoch(3)
    rows = iter(saved)
    seen = ids(itertools.islice(rows, 3333))
    state = json.dumps(saved.state_dict())
    rest = ids(rows)
    resumed = fresh()
    resumed.load_state_dict(json.loads(state))
    hub.requests.clear()

    assert ids(resumed) == rest
    assert fetched(hub) < 0.3 * IMAGES.nbytes
    assert len(state) < 200
    assert ids(resumed) == seen + rest


def test_a_pickle_holds_no_link_and_no_data(hub, dataset):
    assert dataset[5]["id"] == len(list(dataset.take(5)))

    data = pickle.dumps(dataset)
    hub.expire_links()
    hub.requests.clear()

    assert len(data) < 20_000
    np.testing.assert_array_equal(pickle.loads(data)[:50]["image"], IMAGES[:50])
    assert 403 not in {request.status for request in hub.requests}
