"""What `serve` answers, request by request."""

import hashlib
import http.client
import logging
import re
import signal
import subprocess
import sys
import zipfile
from collections import Counter
from urllib.parse import quote, urlsplit

import numpy as np
import pytest
import zarr

import hubzarr
from hubzarr.stores import serving
from hubzarr.testing import Fault
from support.handmade import peak_memory, read_files, refusal, write_files, zarray
from support.network import flip_bits, flipped
from support.serving import ask, opened
from support.stores import REPO, requests_of, sample_arrays, write_store

SHARD = "a.zarr/image/c/0/0/0"


@pytest.fixture
def server(hub, tmp_path):
    source = write_store(tmp_path / "a.zarr", sample_arrays())
    hubzarr.upload(source, REPO, private=True, preview=False)
    with hubzarr.serve(REPO) as server:
        yield server


def test_ranges(hub, server):
    data, url = hub.files(REPO)[SHARD], f"{server.url}/{SHARD}"
    size = len(data)
    parts = {
        "0-0": (0, 1),
        "300-2999": (300, 3000),
        "10-": (10, size),
        f"10-{10**20}": (10, size),
        "-7": (size - 7, size),
        f"-{size + 1}": (0, size),
    }
    for wanted, (start, stop) in parts.items():
        reply = ask(url, Range=f"bytes={wanted}")
        assert (reply.status, reply.body) == (206, data[start:stop])
        assert reply.headers["Content-Range"] == f"bytes {start}-{stop - 1}/{size}"
    for wanted in (f"{size}-", "-0", "5-2"):
        reply = ask(url, Range=f"bytes={wanted}")
        assert (reply.status, reply.headers["Content-Range"]) == (416, f"bytes */{size}")
    for ignored in ("bytes=0-1,5-6", "rows=0-1", "bytes=x"):
        reply = ask(url, Range=ignored)
        assert (reply.status, reply.body) == (200, data)
    assert ask(f"{server.url}/a.zarr/zarr.json?x=1", Range="bytes=-1").body == b"}"


def test_head_needs_no_download_and_keeps_the_connection(hub, server):
    hub.requests.clear()
    address = urlsplit(server.url)
    connection, answers = http.client.HTTPConnection(address.netloc), []
    for key in (SHARD, "a.zarr/image/c/9/0/0", SHARD):
        connection.request("HEAD", f"{address.path}/{key}")
        with connection.getresponse() as reply:
            answers.append((reply.status, reply.will_close))
    connection.close()

    assert answers == [(200, False), (404, False), (200, False)]
    assert int(reply.headers["Content-Length"]) == len(hub.files(REPO)[SHARD])
    assert not requests_of(hub, "resolve", "cdn")


def test_a_file_is_resolved_once_and_then_comes_from_the_cache(hub, server):
    hub.requests.clear()
    for start in range(0, 6000, 500):
        ask(f"{server.url}/{SHARD}", Range=f"bytes={start}-{start + 499}")
    data = ask(f"{server.url}/{SHARD}").body
    assert Counter(r.path.endswith(SHARD) for r in requests_of(hub, "resolve")) == {True: 1}

    for cache in (True, False):
        hub.requests.clear()
        with hubzarr.serve(REPO, cache=cache) as again:
            assert ask(f"{again.url}/{SHARD}").body == data
        assert any(SHARD in r.path for r in requests_of(hub, "cdn")) != cache


def test_it_stays_on_its_version(hub, server, tmp_path):
    first, data = hub.commits(REPO)[-1], hub.files(REPO)[SHARD]
    other = write_store(tmp_path / "b/a.zarr", sample_arrays(seed=1))
    hubzarr.upload(other, REPO, overwrite=True, preview=False)

    with hubzarr.serve(REPO, revision=first) as pinned, hubzarr.serve(REPO) as latest:
        found = [ask(f"{each.url}/{SHARD}").body for each in (server, pinned, latest)]
    assert found == [data, data, hub.files(REPO)[SHARD]] != [data] * 3


def test_without_the_secret_there_is_nothing(hub, server):
    origin, _, secret = server.url.rpartition("/")
    hub.requests.clear()
    for start in ("", f"/{secret[:-1]}", f"/{secret}0", f"/x/{secret}", "/%FF"):
        for method in ("GET", "HEAD", "OPTIONS", "PUT"):
            reply = ask(f"{origin}{start}/a.zarr/zarr.json", method)
            assert (reply.status, reply.body) == (403, b"")
            assert not any(name.startswith("Access-Control") for name in reply.headers)
    assert not hub.requests
    assert origin.startswith("http://127.0.0.1:")
    with hubzarr.serve(REPO) as other:
        assert secret not in other.url


def test_only_stores_are_served_and_only_read(server):
    for key in ("README.md", "a.hubzarr", ".gitattributes", "a.zarr/image/c/00/0/0", "a.zarr/%FF"):
        assert ask(f"{server.url}/{key}").status == 404
    for key in ("a.zarr/../README.md", "a.zarr/%2E%2E/README.md"):
        assert ask(f"{server.url}/{key}").status == 400
    for method in ("PUT", "POST", "DELETE", "PATCH"):
        assert ask(f"{server.url}/{SHARD}", method, b"x").status == 405


def test_a_preflight_admits_ranges_and_public_pages(server):
    reply = ask(
        f"{server.url}/{SHARD}",
        "OPTIONS",
        Origin="https://viewer.example",
        Access_Control_Request_Headers="range",
        Access_Control_Request_Private_Network="true",
    )
    assert reply.status == 204
    assert reply.headers["Access-Control-Allow-Private-Network"] == "true"
    assert "Range" in reply.headers["Access-Control-Allow-Headers"]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(404, "resolve"), (404, "cdn"), (403, "cdn"), (401, "resolve"), ("short", "cdn")],
)
def test_a_failure_is_no_missing_chunk_and_passes(hub, server, fault, kind, caplog, capfd):
    caplog.set_level(logging.DEBUG, "hubzarr")
    hub.faults.append(Fault(fault, kind, SHARD, times=None))

    reply = ask(f"{server.url}/{SHARD}")

    assert reply.status in (500, 502)
    assert reply.headers["Access-Control-Allow-Origin"] == "*"
    assert reply.body.decode() in caplog.text
    said = caplog.text + "".join(capfd.readouterr()) + repr(server)
    assert not re.search(f"{server.url.rpartition('/')[2]}|Signature|{hub.token}", said)
    hub.faults.clear()
    assert ask(f"{server.url}/{SHARD}").body == hub.files(REPO)[SHARD]


def test_damage_on_the_way_is_fetched_again(hub, server, monkeypatch):
    hit = flip_bits(monkeypatch, SHARD)
    assert ask(f"{server.url}/{SHARD}").body == hub.files(REPO)[SHARD]
    assert hit


def test_a_chunk_that_the_index_has_not_seen_is_no_missing_chunk(hub, tmp_path):
    files = read_files(write_store(tmp_path / "a.zarr", {"x": np.arange(20)}))
    hub.put(REPO, {f"a.zarr/{key}": data for key, data in files.items() if key != "x/1"})
    hubzarr.index(REPO, preview=False)
    with hubzarr.serve(REPO) as server:
        assert ask(f"{server.url}/a.zarr/x/1").status == 404
    hub.put(REPO, {"a.zarr/x/1": files["x/1"]})

    with hubzarr.serve(REPO) as server:
        reply = ask(f"{server.url}/a.zarr/x/1")
    assert reply.status == 500
    assert b"hubzarr index" in reply.body


def test_a_store_that_cannot_be_read_is_no_missing_store(tmp_path):
    write_files(tmp_path, {"a.zarr/.zarray": zarray([4], [4], "|O", filters=[{"id": "pickle"}])})

    with pytest.warns(UserWarning, match="pickle"), hubzarr.serve(tmp_path, cache=False) as server:
        assert ask(f"{server.url}/a.zarr/.zarray").status == 500
    with (
        pytest.warns(UserWarning, match="pickle"),
        pytest.raises(hubzarr.HubzarrError, match="cannot be read"),
    ):
        hubzarr.open_zarr(tmp_path)


@pytest.mark.parametrize("name", ["a b+c", "50%25", "#?&", "Ünï 日本", '<b>"'])
def test_odd_names(tmp_path, name):
    files = read_files(write_store(tmp_path / f"{name}.zarr", {name: np.arange(5)}))
    with hubzarr.serve(tmp_path, cache=False) as server:
        url = server.stores[f"{name}.zarr"]
        assert ask(f"{url}/{quote(name, safe='+')}/0").body == files[f"{name}/0"]
        assert b"<b>" not in ask(url).body + ask(server.url).body


def large_file(folder, layout):
    """The key of a file of 11 MB, which is past the size that a folder's files are hashed at."""
    values = np.random.default_rng(0).integers(0, 256, 11_000_000, "u1")
    chunks = {"small chunks": (50_000,), "large chunks": (5_500_000,)}.get(layout)
    codecs = zarr.codecs.Crc32cCodec() if layout != "zipped" else None
    zarr.create_array(
        folder / "a.zarr",
        data=values,
        chunks=chunks or values.shape,
        shards=chunks and values.shape,
        compressors=codecs,
    )
    return folder / "a.zarr/c/0"


@pytest.mark.parametrize("layout", ["small chunks", "large chunks", "one chunk", "zipped"])
def test_a_large_file_is_checked_in_bounded_memory(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(serving, "BLOCK_BYTES", 2**17)
    file = large_file(tmp_path / "loose", layout)
    data, folder = file.read_bytes(), tmp_path / "loose"
    if layout == "zipped":
        (folder := tmp_path / "zipped").mkdir()
        with zipfile.ZipFile(folder / "a.zarr.zip", "w") as archive:
            for key, content in read_files(tmp_path / "loose/a.zarr").items():
                archive.writestr(key, content)
        file = folder / "a.zarr.zip"
    hubzarr.index(folder, preview=False)

    with hubzarr.serve(folder, cache=False) as server:
        url = f"{server.url}/a.zarr/c/0"
        assert ask(url, Range="bytes=77-9000000").body == data[77:9_000_001]
        with peak_memory() as peak, opened(url) as reply:
            digest = hashlib.file_digest(reply, "sha256").digest()
            assert peak() < len(data) / 4
        assert digest == hashlib.sha256(data).digest()

    file.write_bytes(flipped(file.read_bytes()))
    with hubzarr.serve(folder, cache=False) as server, pytest.raises(http.client.IncompleteRead):
        ask(f"{server.url}/a.zarr/c/0")


def test_closing_ends_open_connections_and_frees_the_port(server):
    address = urlsplit(server.url)
    connection = http.client.HTTPConnection(address.netloc)
    connection.request("GET", address.path)
    assert b"a.zarr" in connection.getresponse().read()
    assert "Give another" in refusal("serve", REPO, "--port", address.port)

    server.close()

    assert connection.sock.recv(1) == b""
    connection.close()
    with hubzarr.serve(REPO, port=address.port) as again:
        assert ask(again.url).status == 200


def test_refusals(hub, tmp_path):
    assert "holds no Zarr store" in refusal("serve", tmp_path)
    assert "was not found" in refusal("serve", "no/repo")
    write_store(tmp_path / "a.zarr", sample_arrays())
    assert "0 to 65535" in refusal("serve", tmp_path, "--port", 70000)


def test_the_command_runs_until_it_is_interrupted(tmp_path):
    write_store(tmp_path / "a.zarr", sample_arrays())
    command = [sys.executable, "-m", "hubzarr", "serve", tmp_path / "a.zarr", "--no-cache"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    ) as process:
        try:
            assert "1 store" in process.stdout.readline()
            assert b'"shape"' in ask(f"{process.stdout.readline().strip()}/image/.zarray").body
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("", 0)
