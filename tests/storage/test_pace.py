"""How many requests go out, how large and when again; and what processes share and survive."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest

import hubzarr
from hubzarr.storage.hub import sharing
from hubzarr.storage.transport import engine
from hubzarr.storage.transport.pace import Pace
from hubzarr.testing import Fault
from support.network import flip_bits
from support.stores import REPO, requests_of, sample_arrays, write_store

ARRAYS = sample_arrays(1000)
MOST_AT_ONCE = engine._MOST_AT_ONCE  # before a fixture turns second requests off
USUAL_ADDRESS = sharing._address


@pytest.fixture
def uploaded(hub, tmp_path):
    hubzarr.upload(write_store(tmp_path / "a.zarr", ARRAYS), REPO, shard_size="8kB", preview=False)
    hub.requests.clear()
    return hub


def measured(latency):
    pace = Pace(256, encrypted=True)
    for _ in range(64):
        pace.answered(latency, 2**22, 0.01)
    return pace


def admitted(pace, size, waiting):
    return next(n for n in range(waiting + 1) if not pace.admits(n, n * size, waiting - n))


def test_a_far_link_gets_more_and_larger_requests_than_a_near_one():
    near, far = measured(0.03), measured(0.65)

    assert admitted(near, 3000, 1000) < admitted(far, 3000, 1000) == 256
    assert admitted(near, 2**22, 1000) < admitted(far, 2**22, 1000) < 256
    assert near.range_bytes < far.range_bytes
    assert near.gap_bytes < far.gap_bytes
    assert near.lead < far.lead


def test_refusals_halve_the_connections_once_a_round_and_answers_restore_them():
    pace = measured(0.65)
    for _ in range(50):
        pace.refused(200, sent=1, now=2)
    assert admitted(pace, 3000, 1000) == 100

    for _ in range(1000):
        pace.answered(0.65, 3000, 0)
    assert admitted(pace, 3000, 1000) == 256


def test_a_straggler_is_asked_for_again_while_it_still_hangs(uploaded, monkeypatch):
    monkeypatch.setattr(engine, "_MOST_AT_ONCE", MOST_AT_ONCE)
    monkeypatch.setattr(engine, "STALL_SECONDS", 600)
    uploaded.faults.append(Fault("stall", "cdn", "image/c/3", wait=600))

    np.testing.assert_array_equal(hubzarr.load(REPO, streaming=True)["image"], ARRAYS["image"])


def test_a_pass_keeps_all_shards_and_columns_under_way_at_once(uploaded, monkeypatch):
    monkeypatch.setattr(engine, "STALL_SECONDS", 600)  # what was given up is not under way
    files = [path for path in uploaded.files(REPO) if "/c/" in path]
    later = [path for path in files if "/c/0" not in path]
    together = threading.Barrier(len(later), timeout=30)
    waiting = set(later)

    def meet(request):
        for path in [path for path in waiting.copy() if request.path.endswith(path)]:
            waiting.discard(path)
            together.wait()

    uploaded.faults.append(Fault(meet, "cdn", times=None))
    rows = list(hubzarr.load(REPO, streaming=True, max_memory="1MB"))

    assert [row["label"] for row in rows] == list(range(1000))
    assert len(later) > 5
    assert not together.broken


@pytest.mark.parametrize("times", [1, 2])
def test_a_flipped_bit_is_fetched_again(uploaded, monkeypatch, times):
    hit = flip_bits(monkeypatch, "image/c/2", times)

    rows = list(hubzarr.load(REPO, streaming=True))

    np.testing.assert_array_equal([row["image"] for row in rows], ARRAYS["image"])
    assert len(hit) == times


def test_a_pass_that_is_left_resolves_no_more_links(hub, tmp_path):
    write_store(tmp_path / "repo/a.zarr", {"label": np.arange(200)}, chunk_rows=1)
    hub.put(REPO, tmp_path / "repo")
    hubzarr.index(REPO, preview=False)
    rows, asked, left = iter(hubzarr.load(REPO, streaming=True)), [], threading.Event()

    def hold(request):
        asked.append(request)
        left.wait(30)

    hub.faults.append(Fault(hold, "resolve", r"label/[1-9]", times=None))
    next(rows)
    rows.close()
    left.set()
    time.sleep(1)

    assert len(asked) <= 64  # those that were under way


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has abstract sockets")
def test_many_callers_leave_the_keeper_of_links_its_open_files():
    address = f"\0hubzarr-test-{os.getpid()}"
    script = f"""
import os, resource
from hubzarr.storage.hub import sharing
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
sharing._address = lambda: {address!r}
sharing.volunteer()
print(flush=True)
input()
print(len([open(os.devnull) for _ in range(32)]))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as keeper, ExitStack() as stack:
        keeper.stdout.readline()
        for _ in range(100):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(address)
        time.sleep(0.3)

        assert keeper.communicate(b"\n", 60)[0] == b"32\n"


def _total(dataset, suffix):
    sharing._address = lambda: USUAL_ADDRESS() + suffix
    sys.exit(0 if dataset["image"].sum() == ARRAYS["image"].sum() else 1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has abstract sockets")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_resolve_each_file_once_between_them(uploaded, monkeypatch, method):
    # The usual keeper may be a process of another test, which ends and takes its links along.
    suffix = f"-{os.getpid()}-{method}"
    monkeypatch.setattr(sharing, "_address", lambda: USUAL_ADDRESS() + suffix)
    monkeypatch.setattr(sharing, "_keeper", sharing._Keeper())
    monkeypatch.setattr(sharing, "volunteer", sharing._keeper.volunteer)
    dataset = hubzarr.load(REPO, streaming=True)
    rows = iter(dataset.select_columns("label"))  # the parent is in the middle of a pass
    next(rows)

    context = multiprocessing.get_context(method)
    workers = [context.Process(target=_total, args=(dataset, suffix)) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)

    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    paths = [r.path for r in requests_of(uploaded, "resolve") if "/image/" in r.path]
    assert len(paths) == len(set(paths)) > 5
    assert len(list(rows)) == 999


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_ends_a_read_that_waits_and_the_next_one_works(uploaded):
    script = f"""
import signal, hubzarr
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
dataset = hubzarr.load({REPO!r}, streaming=True)
try:
    list(dataset)
except KeyboardInterrupt:
    print(dataset["label"].sum())
"""
    asked = threading.Event()
    uploaded.faults += [
        Fault(lambda _: asked.set(), "cdn", "image"),
        Fault("stall", "cdn", "image", times=None, wait=600),
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)

        assert (*process.communicate(timeout=60), process.returncode) == (b"499500\n", b"", 0)


def test_exit_waits_until_no_thread_is_inside_numpy():
    """Python kills a daemon thread where it next wants the GIL, which in C++ aborts."""
    script = """
import threading, numpy as np
from hubzarr._common.threads import spawn
started = threading.Event()
def work():
    started.set()
    for _ in range(20):
        np.unique(np.arange(10**5)[::-1])
    print("at rest", flush=True)
spawn(work)
started.wait()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)

    assert (result.returncode, result.stdout, result.stderr) == (0, b"at rest\n", b"")
