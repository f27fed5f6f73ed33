"""What streaming costs in requests and bytes, and where those go."""

import logging
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import zarr

import hubzarr
from hubzarr import HubzarrError
from hubzarr.testing import Fault, LocalHub
from support.stores import REPO, requests_of, sample_arrays, write_store


@pytest.fixture
def arrays(hub, tmp_path):
    """1,000 rows in ten-row chunks, uploaded in many shards."""
    arrays = sample_arrays(1000) | {"weights": np.arange(3.0)}
    hubzarr.upload(write_store(tmp_path / "a.zarr", arrays), REPO, shard_size="8kB")
    hub.requests.clear()
    return arrays


def shards(hub, array=""):
    return {p: len(data) for p, data in hub.files(REPO).items() if f"{array}/c/" in p}


def downloaded(hub):
    return sum(request.bytes_out for request in requests_of(hub, "cdn"))


def assert_rows(dataset, arrays):
    rows = list(dataset)
    for name in dataset.schema:
        np.testing.assert_array_equal([row[name] for row in rows], arrays[name])


def test_length_and_schema_need_the_index_alone(hub, arrays):
    dataset = hubzarr.load(REPO, streaming=True)

    assert len(dataset) == 1000
    assert dataset.schema["image"] == (np.dtype("u1"), (8, 8), ("dim_1", "dim_2"), "dense")
    assert list(dataset.static) == ["weights"]
    assert "1,000 rows" in repr(dataset)
    assert "image" in dataset._repr_html_()
    assert [request.path.rpartition("/")[2] for request in hub.requests] == ["hubzarr.json"] * 2


@pytest.mark.parametrize("max_memory", ["256MB", "20kB"])
def test_an_epoch_resolves_each_file_once_and_fetches_each_byte_once(hub, arrays, max_memory):
    assert_rows(hubzarr.load(REPO, streaming=True, max_memory=max_memory), arrays)

    files = shards(hub, "image") | shards(hub, "label")
    resolves = requests_of(hub, "resolve")
    assert len(requests_of(hub, "api", "tree")) == 1  # the check for changes
    assert len(resolves) == len(files) + 1
    assert not any(request.range for request in resolves)
    assert not any(request.authorized for request in requests_of(hub, "cdn"))
    assert downloaded(hub) == sum(files.values())


def test_neighbouring_chunks_share_a_range(hub, arrays):
    list(hubzarr.load(REPO, streaming=True, columns=["image"]))

    assert len(requests_of(hub, "cdn")) <= len(shards(hub, "image")) + 1
    assert not any("/label/" in request.path for request in hub.requests)


@pytest.mark.parametrize("shard_size", ["256MB", "100B"])
def test_first_row_takes_four_round_trips(hub, tmp_path, shard_size):
    source = write_store(tmp_path / "a.zarr", sample_arrays(900), chunk_rows=1)
    hubzarr.upload(source, REPO, shard_size=shard_size, preview=False)
    hub.requests.clear()
    hub.latency = 0.5  # so that requests sent together overlap, even on a busy machine

    assert next(iter(hubzarr.load(REPO, streaming=True).take(1)))["label"] == 0
    assert hub.round_trips() <= 4


def test_random_access_fetches_only_the_rows_chunks(hub, arrays):
    dataset = hubzarr.load(REPO, streaming=True, columns="image")
    dataset[500]
    hub.requests.clear()

    np.testing.assert_array_equal(dataset[515]["image"], arrays["image"][515])
    np.testing.assert_array_equal(dataset[516]["image"], arrays["image"][516])

    assert len(hub.requests) == 1
    assert downloaded(hub) < 700


@pytest.mark.parametrize(
    "key", [-1, np.int64(7), slice(5, 25), slice(None, None, -7), [9, 3, 3, -2], [], slice(4, 4)]
)
def test_indexing_is_numpys(arrays, key):
    batch = hubzarr.load(REPO, streaming=True)[key]

    for name in ("image", "label"):
        np.testing.assert_array_equal(batch[name], arrays[name][key], strict=True)


def test_batches_columns_and_static_arrays(arrays):
    dataset = hubzarr.load(REPO, streaming=True)

    batches = list(dataset.iter(300))
    assert [len(batch["label"]) for batch in batches] == [300, 300, 300, 100]
    np.testing.assert_array_equal(np.concatenate([b["image"] for b in batches]), arrays["image"])
    np.testing.assert_array_equal(dataset["label"], arrays["label"])
    np.testing.assert_array_equal(dataset.static["weights"], arrays["weights"])
    with pytest.raises(IndexError, match="out of range"):
        dataset[1000]


def test_a_reader_keeps_its_version(hub, arrays, tmp_path):
    dataset, first = hubzarr.load(REPO, streaming=True), hub.commits(REPO)[-1]
    newer = sample_arrays(50, seed=1)
    hubzarr.upload(write_store(tmp_path / "a.zarr", newer), REPO, overwrite=True)

    assert_rows(dataset, arrays)
    assert_rows(hubzarr.load(REPO, streaming=True, revision=first), arrays)
    assert_rows(hubzarr.load(f"hf://datasets/{REPO}@{first}"), arrays)
    assert_rows(hubzarr.load(REPO, streaming=True), newer)


def test_shards_that_the_hub_keeps_in_git_stream_too(tmp_path):
    arrays = sample_arrays(200)
    with LocalHub(honour_gitattributes=False) as hub:
        hubzarr.upload(write_store(tmp_path / "a.zarr", arrays), REPO, private=True)
        assert_rows(hubzarr.load(REPO, streaming=True), arrays)
        assert not requests_of(hub, "cdn")


def test_rows_too_large_for_the_budget_name_the_ways_out(arrays):
    dataset = hubzarr.load(REPO, streaming=True, max_memory=500)

    for read in (lambda: next(iter(dataset)), lambda: dataset[0]):
        with pytest.raises(HubzarrError, match=r"'image'.*max_memory.*columns=.*--chunks"):
            read()
    assert dataset.select_columns("label")[3] == {"label": 3}


def test_prefetching_stays_under_the_budget_and_stops_with_the_loop(hub, arrays):
    rows = iter(hubzarr.load(REPO, streaming=True, max_memory="16kB", columns="image"))
    prefetching = threading.Event()
    hub.faults.append(Fault(lambda _: prefetching.set(), kind="cdn", skip=1))

    next(rows)
    assert prefetching.wait(30)
    rows.close()
    hubzarr.load(REPO, streaming=True)  # gives stragglers their turn

    assert downloaded(hub) < 16_000 < sum(shards(hub, "image").values()) / 3


def test_a_stalled_prefetch_does_not_hang_the_exit(hub, arrays):
    hub.faults.append(Fault("stall", kind="cdn", path="/image/c/[1-9]", times=None, wait=600))
    script = f"""
import hubzarr, hubzarr.storage.transport
hubzarr.storage.transport.engine.STALL_SECONDS = 600
rows = iter(hubzarr.load({REPO!r}, streaming=True))
print(next(rows)["label"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)

    assert (result.returncode, result.stdout.strip(), result.stderr) == (0, b"0", b"")


@pytest.mark.parametrize("xet", [False, True])
def test_downloaded_datasets_work_offline(tmp_path, xet):
    arrays = sample_arrays(100) | {"weights": np.arange(3.0)}
    with LocalHub(xet=xet) as hub:
        hubzarr.upload(write_store(tmp_path / "a.zarr", arrays), REPO, shard_size="2kB")
        hubzarr.load(REPO)
        script = f"""
import hubzarr
dataset = hubzarr.load({REPO!r})
print(dataset["image"].sum(), dataset.static["weights"].sum())
"""
        hub.requests.clear()
        offline = {**os.environ, "HF_HUB_OFFLINE": "1"}
        result = subprocess.run([sys.executable, "-c", script], env=offline, capture_output=True)

        assert result.stdout.split() == [b"%d" % arrays["image"].sum(), b"3.0"], result.stderr
        assert hub.requests == []


def test_downloading_takes_only_the_chosen_columns_and_only_once(hub, arrays):
    assert_rows(hubzarr.load(REPO, columns=["label"]), arrays)
    assert not any("/image/" in request.path for request in hub.requests)
    hub.requests.clear()

    assert_rows(hubzarr.load(REPO, columns=["label"]), arrays)
    assert not requests_of(hub, "cdn")


def test_open_zarr_fetches_no_metadata(hub, arrays):
    group = hubzarr.open_zarr(REPO)

    assert isinstance(group, zarr.Group)
    assert sorted(group.array_keys()) == ["image", "label", "weights"]
    assert [request.kind for request in hub.requests] == ["resolve", "resolve-cache", "api"]
    np.testing.assert_array_equal(group["image"][95:205, 3], arrays["image"][95:205, 3])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(group))["label"][:], arrays["label"])
    with pytest.raises((HubzarrError, ValueError), match="read-only"):
        group["label"][0] = 1


def test_secrets_stay_out_of_logs_errors_and_pickles(hub, arrays, caplog):
    caplog.set_level(logging.DEBUG)
    dataset = hubzarr.load(REPO, streaming=True)
    dataset[0]
    hub.faults.append(Fault("reset", kind="cdn", times=None))
    with pytest.raises(HubzarrError) as caught:
        dataset[999]

    for text in (
        caplog.text,
        str(caught.getrepr(chain=True).reprcrash),
        str(pickle.dumps(dataset)),
    ):
        assert "Expires" not in text
        assert hub.token not in text


@pytest.mark.parametrize("streaming", [True, False])
class TestBadInput:
    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"target": "org/other"}, "org/other was not found"),
            ({"target": "no repo"}, "neither a folder nor a repo id"),
            ({"target": "hf://spaces/org/data"}, "kind of URL is not supported"),
            ({"revision": "v9"}, "no revision 'v9'"),
            ({"split": "test"}, "no split 'test'. It has 'train'"),
            ({"config": "big"}, "no config 'big'. It has 'default'"),
            ({"columns": ["imgae"]}, "no column 'imgae'. Did you mean 'image'"),
            ({"data_files": "b*"}, r"No store .* matches 'b\*'. It has 'a.zarr'"),
            ({"max_memory": "lots"}, "max_memory must be a positive size"),
        ],
    )
    def test_names_the_mistake(self, arrays, streaming, options, message):
        with pytest.raises(HubzarrError, match=message):
            hubzarr.load(**{"target": REPO, **options}, streaming=streaming)

    def test_private_repo(self, hub, arrays, streaming):
        hub.create_repo(REPO, private=True)

        with pytest.raises(HubzarrError, match=r"private.*hf auth login"):
            hubzarr.load(REPO, streaming=streaming, token=False)
        assert_rows(hubzarr.load(REPO, streaming=streaming, token=hub.read_token), arrays)

    def test_gated_repo(self, hub, arrays, streaming):
        hub.create_repo(REPO, gated=True)

        with pytest.raises(HubzarrError, match="gated"):
            hubzarr.load(REPO, streaming=streaming, token=hub.read_token)


@pytest.mark.parametrize("compressors", [None, "auto"])
def test_large_ranges_arrive_in_pieces_into_memory_that_is_reused(hub, tmp_path, compressors):
    frames = np.random.default_rng(0).integers(0, 200, (400, 100_000), "u1")
    source = write_store(tmp_path / "a.zarr", {"frame": frames}, 1, compressors=compressors)
    hubzarr.upload(source, REPO, preview=False)
    hub.faults.append(Fault("short", "cdn", skip=1, times=6))

    kept, addresses = {}, set()
    for number, row in enumerate(hubzarr.load(REPO, streaming=True, max_memory="48MB")):
        addresses.add(row["frame"].ctypes.data)
        assert np.array_equal(row["frame"], frames[number])
        if number % 97 == 0:
            kept[number] = row["frame"][10:]

    assert len(addresses) < len(frames)
    assert all(np.array_equal(view, frames[number, 10:]) for number, view in kept.items())
