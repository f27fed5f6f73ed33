"""Reading through a network that fails: the right rows, or an error that names the file."""

import http.server
import ssl
import threading

import numpy as np
import pytest
import trustme

import hubzarr
from hubzarr import HubzarrError
from hubzarr.storage import transport
from hubzarr.testing import Fault, LocalHub
from support.stores import REPO, requests_of, sample_arrays, write_store

FAILURES = [500, 503, 403, 404, "reset", "short", "ignore-range", "wrong-range"]


def publish(tmp_path):
    arrays = sample_arrays(1000)
    hubzarr.upload(write_store(tmp_path / "a.zarr", arrays), REPO, shard_size="12kB")
    return arrays["image"]


@pytest.fixture
def images(hub, tmp_path):
    return publish(tmp_path)


def streamed(**options):
    return hubzarr.load(REPO, streaming=True, max_memory="20kB", **options)["image"]


def test_an_epoch_survives_a_fifth_of_replies_failing(hub, images):
    share = 0.2 / len(FAILURES)
    hub.faults += [Fault(action, "cdn", times=None, probability=share) for action in FAILURES]

    np.testing.assert_array_equal(streamed(), images)
    assert sum(request.status != 206 for request in requests_of(hub, "cdn")) > 5


@pytest.mark.parametrize("action", FAILURES)
@pytest.mark.parametrize(
    "read",
    [
        lambda: hubzarr.load(REPO, streaming=True)[170],
        lambda: hubzarr.open_zarr(REPO)["image"][170],
        lambda: hubzarr.open_xarray(REPO)["image"][170].values,
    ],
    ids=["load", "open_zarr", "open_xarray"],
)
def test_lasting_failures_name_the_file(hub, images, action, read):
    hub.faults.append(Fault(action, "cdn", path="image/c/1/", times=None))

    with pytest.raises(HubzarrError, match=r"a\.zarr/image/c/1/0/0"):
        read()


def test_rows_before_a_lasting_failure_still_arrive(hub, images):
    hub.faults.append(Fault(500, "cdn", path="image/c/1/", times=None))
    rows = []

    with pytest.raises(HubzarrError, match="image/c/1/"):
        rows.extend(row["label"] for row in hubzarr.load(REPO, streaming=True, max_memory="20kB"))
    assert rows == list(range(len(rows)))
    assert len(rows) > 100


@pytest.mark.parametrize("streaming", [True, False])
def test_a_listed_shard_that_is_gone_is_never_fill_values(hub, images, streaming):
    hub.put(REPO, {"a.zarr/image/c/1/0/0": None})

    with pytest.raises(HubzarrError, match=r"image/c/1/0/0 is missing"):
        hubzarr.load(REPO, streaming=streaming)["image"]


def test_a_stall_is_retried(hub, images, monkeypatch):
    monkeypatch.setattr(transport.engine, "STALL_SECONDS", 1)
    hub.faults.append(Fault("stall", "cdn", wait=600))

    np.testing.assert_array_equal(streamed(), images)


@pytest.mark.parametrize("streaming", [True, False])
def test_a_rate_limit_is_waited_out(hub, images, streaming):
    hub.faults.append(Fault(429, "resolve", wait=1))
    hub.requests.clear()

    assert len(hubzarr.load(REPO, streaming=streaming)) == 1000
    refused, retried = requests_of(hub, "resolve")[:2]
    assert refused.status == 429
    assert retried.started >= refused.started + 1


def test_expired_links_are_renewed(hub, images):
    dataset = hubzarr.load(REPO, streaming=True, columns="image")
    dataset[0]
    hub.expire_links()

    np.testing.assert_array_equal(dataset[50]["image"], images[50])


@pytest.mark.parametrize("kind", ["resolve", "cdn"])
def test_the_egress_limit_is_explained(hub, images, kind):
    hub.faults.append(Fault(402, kind, path="image/c/", times=None))

    with pytest.raises(HubzarrError, match=r"image/c/0.*egress limit.*30 days"):
        streamed()


def test_certificate_settings_are_honoured(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    arrays = sample_arrays()
    hubzarr.pack(write_store(tmp_path / "a.zarr", arrays), tmp_path / "packed")
    with LocalHub(ssl_context=context) as hub:
        hub.put(REPO, tmp_path / "packed")
        with pytest.raises(HubzarrError, match="SSL_CERT_FILE"):
            streamed()

        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        np.testing.assert_array_equal(streamed(), arrays["image"])


def test_proxy_settings_are_honoured(hub, images, monkeypatch):
    seen = []

    class Refuse(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            self.send_error(407)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Refuse) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
        np.testing.assert_array_equal(streamed(), images)  # no_proxy exempts the stand-in
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(HubzarrError, match="407"):
            streamed()
        proxy.shutdown()

    assert seen == [f"{hub.endpoint}/datasets/{REPO}/resolve/main/hubzarr.json"]


@pytest.mark.parametrize(("status", "skip", "times"), [(429, 0, 1), (503, 0, 4), (503, 1, 1)])
def test_a_passing_failure_never_serves_an_old_cached_version(
    hub, images, tmp_path, status, skip, times
):
    hubzarr.load(REPO)
    hubzarr.upload(write_store(tmp_path / "a.zarr", sample_arrays(7)), REPO, overwrite=True)
    hub.faults.append(Fault(status, "resolve", path="hubzarr.json", skip=skip, times=times))

    assert len(hubzarr.load(REPO)) == 7


@pytest.mark.parametrize("announced", [True, False])
def test_a_page_in_place_of_the_file_is_not_taken_for_it(announced):
    class Portal(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            if announced:
                self.send_header("Content-Length", "20")
            self.end_headers()
            self.wfile.write(b"<html>Log in!</html>")

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Portal) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/chunk"
        with pytest.raises(HubzarrError, match="200 with something else"):
            transport.request("GET", url, "chunk", span=transport.Span(0, 8, total=8))
        part = transport.Span(6, 9, total=20, may_be_whole=True)
        transport.request("GET", url, "chunk", span=part)
        assert part.data == b"Log"
        server.shutdown()
