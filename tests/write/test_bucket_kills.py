"""A bucket that is left at every step of a change, and batches that fail."""

import json
import subprocess
import sys
import threading

import numpy as np
import pytest

import hubzarr
from hubzarr.errors import HubError, StaleIndexError
from hubzarr.storage.bucket import journal
from hubzarr.storage.bucket.remote import JOURNAL, STAGE
from hubzarr.testing import Fault
from support.buckets import BUCKET, ROOT, TARGET, inside, leftovers, restore
from support.publishing import SMALL, folder_files, joined, loaded, same, source, stock_views

pytest.importorskip("hf_xet")
pytestmark = pytest.mark.filterwarnings("ignore:.*(appended already|Object at notes.txt)")

BYSTANDERS = {"submarine.txt": b"1", "sub2/a.zarr/zarr.json": b"2", "sub/a.zarr/notes.txt": b"3"}


def states_during(hub, action):
    """The bucket after each operation, which is what a kill then would leave."""
    states = []
    hub.on_bucket_change = lambda *_: states.append(hub.bucket_files(BUCKET))
    action()
    hub.on_bucket_change = None
    return states


def left_at(hub, states, condition):
    restore(hub, next(filter(condition, states)))


def is_swapping(state):
    return f"sub/{JOURNAL}" in state and "sub/a.zarr/image/zarr.json" not in state


@pytest.fixture
def first(hub, tmp_path):
    hub.put_bucket(BUCKET, BYSTANDERS)
    store, arrays = source(tmp_path, 30)
    hubzarr.upload(store, TARGET, **SMALL)
    return arrays


@pytest.mark.parametrize("change", ["overwrite", "append", "remove"])
def test_a_kill_at_any_step(hub, tmp_path, first, change):
    store, new = source(tmp_path, 30 if change == "overwrite" else 10, seed=1, first=30)
    if change == "append":
        new = joined(first, new)
    if change == "remove":
        hubzarr.upload(store, TARGET, name="b", **SMALL)
    versions = [joined(first, new) if change == "remove" else first, new]

    def command():
        if change == "remove":
            return hubzarr.remove(TARGET, "a")
        return hubzarr.upload(store, TARGET, **{change: True}, **SMALL)

    opened = hubzarr.load(TARGET, streaming=True)
    *states, final = states_during(hub, command)
    assert len(states) > 20
    assert not leftovers(hub)
    assert BYSTANDERS.items() <= final.items()
    seen, shown = [], None
    for state in states:
        restore(hub, state)
        visible = {path: data for path, data in inside(hub).items() if STAGE not in path}
        if visible == shown and len(seen) % 5:  # only the stage has moved on
            seen.append(seen[-1])
            continue
        shown = visible
        seen.append([same(loaded(TARGET), each) for each in versions].index(True))
        groups, arrays = stock_views(visible)
        for view in (*groups, arrays):
            assert any(all(np.array_equal(view[k], v[k]) for k in view) for v in (first, new))
        if change == "append" or len(seen) % 3 == 0:  # only an append cannot start afresh
            command()
            assert hub.bucket_files(BUCKET) == final
    assert seen == sorted(seen)
    assert {*seen} == {0, 1}
    with pytest.raises(StaleIndexError):
        opened[:]


def test_a_first_upload_is_whole_or_absent(hub, tmp_path):
    store, arrays = source(tmp_path, 10)
    *states, final = states_during(hub, lambda: hubzarr.upload(store, TARGET, **SMALL))
    for state in states[::4]:
        restore(hub, state)
        try:
            assert same(loaded(TARGET), arrays)
        except hubzarr.HubzarrError:
            assert leftovers(hub)
        hubzarr.upload(store, TARGET, **SMALL)
        assert hub.bucket_files(BUCKET) == final


def test_a_killed_process_is_not_waited_for_and_sends_nothing_twice(hub, tmp_path, first):
    store, new = source(tmp_path, 30, seed=1)
    arguments = ["upload", store, TARGET, "--overwrite", "--shard-size", "1500"]
    child = subprocess.Popen([sys.executable, "-m", "hubzarr", *arguments])
    hub.on_bucket_change = lambda _, path: path.endswith("image/c/1/0/0") and child.kill()
    assert child.wait() != 0
    hub.on_bucket_change = None
    assert same(loaded(TARGET), first)
    with pytest.raises(HubError, match="unfinished"):
        hubzarr.pack(f"{TARGET}/a.zarr", tmp_path / "copy")
    with pytest.raises(hubzarr.HubzarrError, match="unfinished"):
        hubzarr.verify(TARGET)
    assert hubzarr.upload(store, TARGET, overwrite=True, **SMALL).sent_files == 0
    assert same(loaded(TARGET), new)
    assert not leftovers(hub)


def test_a_forced_append_that_is_run_again_adds_its_rows_once(hub, tmp_path, first):
    store, more = source(tmp_path, 10, seed=1)

    def command():
        hubzarr.upload(store, TARGET, append=True, force=True, **SMALL)

    left_at(hub, states_during(hub, command), is_swapping)
    command()
    assert same(loaded(TARGET), joined(first, more))


def test_a_source_within_the_dataset_does_not_keep_it_unfinished(hub, tmp_path, first):
    store, new = source(tmp_path, 30, seed=1)
    hub.put_bucket(BUCKET, {f"sub/raw/{p}": data for p, data in folder_files(store).items()})

    def command():
        hubzarr.upload(f"{TARGET}/raw", TARGET, name="a", overwrite=True, **SMALL)

    left_at(hub, states_during(hub, command), is_swapping)
    command()
    assert same(loaded(TARGET), new)
    assert not leftovers(hub)


def test_index_finishes_the_change_of_another_machine(hub, tmp_path, first, monkeypatch):
    monkeypatch.setattr(journal, "QUIET_SECONDS", 0.01)
    store, new = source(tmp_path, 30, seed=1)
    states = states_during(hub, lambda: hubzarr.upload(store, TARGET, overwrite=True, **SMALL))
    left_at(hub, states, is_swapping)
    theirs = json.loads(inside(hub)[JOURNAL]) | {"run": "hubzarr-elsewhere-1-00000000"}
    hub.put_bucket(BUCKET, {f"sub/{JOURNAL}": json.dumps(theirs).encode()})
    hubzarr.index(TARGET)
    assert hub.bucket_files(BUCKET) == states[-1]
    assert same(loaded(TARGET), new)


def test_a_journal_cannot_reach_outside_its_prefix(hub, first):
    text = json.dumps({"message": "", "parent": None, "steps": [["../submarine.txt"]]})
    hub.put_bucket(BUCKET, {f"sub/{JOURNAL}": text.encode()})
    with pytest.raises(hubzarr.HubzarrError, match="damaged"):
        hubzarr.index(TARGET)


@pytest.mark.parametrize("fault", ["partial", "lost-reply"])
def test_batches_that_fail_are_sent_again(hub, tmp_path, first, fault, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
    store, new = source(tmp_path, 50, seed=1)
    hub.faults.append(Fault(fault, "batch", times=None, probability=0.4))
    hubzarr.upload(store, TARGET, overwrite=True, **SMALL)
    assert same(loaded(TARGET), new)
    assert not leftovers(hub)
    hubzarr.verify(TARGET, store)


def test_a_batch_that_keeps_failing_is_an_error(hub, tmp_path, first):
    store, new = source(tmp_path, 30, seed=1)
    hub.faults.append(Fault("partial", "batch", skip=6, times=None))
    with pytest.raises(HubError, match=r"may be unfinished.*the same command"):
        hubzarr.upload(store, TARGET, overwrite=True, **SMALL)
    assert same(loaded(TARGET), first)
    hub.faults.clear()
    hubzarr.upload(store, TARGET, overwrite=True, **SMALL)
    assert same(loaded(TARGET), new)
    assert not leftovers(hub)


@pytest.mark.parametrize("batch", [1, 5], ids=["while it sends", "while it publishes"])
def test_a_second_writer_takes_its_turn(hub, tmp_path, monkeypatch, batch):
    monkeypatch.setattr(journal, "QUIET_SECONDS", 5)
    stores = [source(tmp_path, 10, seed, name=name) for seed, name in enumerate("ab")]
    second = threading.Thread(target=hubzarr.upload, args=(stores[1][0], ROOT), kwargs=SMALL)
    hub.faults.append(Fault(lambda _: (second.start(), second.join(0.5)), "batch", skip=batch))
    hubzarr.upload(stores[0][0], ROOT, **SMALL)
    second.join()
    assert all(same(loaded(ROOT, data_files=f"{s.stem}.zarr"), arrays) for s, arrays in stores)
    hubzarr.verify(ROOT)
    assert not leftovers(hub)
