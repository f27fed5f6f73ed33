"""Getting through to the Hub: tokens, mirrors and certificates."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trustme

import hubzarr
from hubzarr import HubzarrError, HubzarrWarning
from hubzarr.storage import transport
from hubzarr.storage.hub import links
from hubzarr.storage.transport import routes
from hubzarr.testing import Fault, LocalHub
from hubzarr.testing._http import Refusal
from support.network import mirror_of
from support.stores import REPO, requests_of, sample_arrays, write_store

both_ways = pytest.mark.parametrize("streaming", [True, False])


@pytest.fixture
def images(hub, tmp_path):
    arrays = sample_arrays(400)
    hubzarr.upload(write_store(tmp_path / "a.zarr", arrays), REPO, shard_size="12kB")
    hub.requests.clear()
    return arrays["image"]


def expire_token(hub, monkeypatch, renewed):
    role = hub._state.role

    def unless_expired(exchange):
        if exchange.headers.get("authorization") == f"Bearer {hub.token}":
            raise Refusal(401, "The token has expired")
        return role(exchange)

    monkeypatch.setenv("HF_TOKEN", renewed)
    monkeypatch.setattr(hub._state, "role", unless_expired)


@both_ways
@pytest.mark.parametrize(("kind", "path"), [("resolve", "image/c/1"), ("resolve-cache", "json")])
def test_a_renewed_token_is_picked_up(hub, images, monkeypatch, streaming, kind, path):
    hub.create_repo(REPO, private=True)
    hub.faults.append(Fault(lambda _: expire_token(hub, monkeypatch, hub.read_token), kind, path))

    np.testing.assert_array_equal(hubzarr.load(REPO, streaming=streaming)["image"], images)
    assert 401 in {request.status for request in hub.requests}


@pytest.mark.filterwarnings("ignore:.*without a check")
def test_a_token_that_is_not_renewed_fails_at_once(hub, images, monkeypatch):
    hub.create_repo(REPO, private=True)
    dataset = hubzarr.load(REPO, streaming=True, columns="image")
    expire_token(hub, monkeypatch, hub.token)

    with pytest.raises(HubzarrError, match="hf auth login"):
        dataset[0]
    assert [request.status for request in requests_of(hub, "resolve")].count(401) == 1


@both_ways
@pytest.mark.parametrize("status", [302, 308])
def test_a_mirror_is_followed_without_the_token(hub, images, monkeypatch, streaming, status):
    with mirror_of(hub.endpoint, status) as mirror:
        monkeypatch.setenv("HF_ENDPOINT", mirror)
        np.testing.assert_array_equal(hubzarr.load(REPO, streaming=streaming)["image"], images)

    assert not any(request.authorized for request in hub.requests)
    shards = [request for request in requests_of(hub, "resolve") if "/c/" in request.path]
    assert len(shards) == len({request.path for request in shards}) > 1
    assert not any(request.range for request in shards)


@both_ways
def test_the_public_hub_behind_a_mirror_gets_the_token(hub, images, monkeypatch, streaming):
    hub.create_repo(REPO, private=True)
    monkeypatch.setattr(links, "PUBLIC_HUB", hub.endpoint)
    with mirror_of(hub.endpoint) as mirror:
        monkeypatch.setenv("HF_ENDPOINT", mirror)
        np.testing.assert_array_equal(hubzarr.load(REPO, streaming=streaming)["image"], images)

    assert {request.authorized for request in requests_of(hub, "cdn")} == {False}


@both_ways
def test_a_repo_is_indexed_through_a_mirror(hub, tmp_path, monkeypatch, streaming):
    arrays = sample_arrays(30)
    hub.put(REPO, write_store(tmp_path / "plain" / "a.zarr", arrays).parent)
    with mirror_of(hub.endpoint) as mirror:
        monkeypatch.setenv("HF_ENDPOINT", mirror)
        with pytest.warns(HubzarrWarning, match="has no index"):
            dataset = hubzarr.load(REPO, streaming=streaming)
        np.testing.assert_array_equal(dataset["image"], arrays["image"])

    assert not any(request.authorized for request in hub.requests)


@both_ways
def test_a_mirror_does_not_hide_a_changed_shard(hub, images, monkeypatch, streaming):
    path = "a.zarr/image/c/1/0/0"
    hub.put(REPO, {path: hub.files(REPO)[path][::-1]})
    with mirror_of(hub.endpoint) as mirror:
        monkeypatch.setenv("HF_ENDPOINT", mirror)
        with pytest.raises(HubzarrError, match=f"{path} has changed"):
            hubzarr.load(REPO, streaming=streaming)["image"]


class TestWithNoCertificateSettings:
    @pytest.fixture
    def authority(self, monkeypatch, tmp_path):
        """One that the system trusts."""
        for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            monkeypatch.delenv(name, raising=False)
        (authority := trustme.CA()).cert_pem.write_to_path(bundle := str(tmp_path / "ca.pem"))
        monkeypatch.setattr(routes, "SYSTEM_BUNDLES", (str(tmp_path / "absent.pem"), bundle))
        routes._bundle.cache_clear()
        yield authority
        routes._bundle.cache_clear()

    def knock(self, context, threads=4):
        """What each of several requests at once gets: a status, or an error."""

        def ask(_):
            try:
                return transport.request("GET", f"{hub.endpoint}/api/whoami-v2", "me").status
            except HubzarrError as error:
                return str(error)

        with LocalHub(ssl_context=context) as hub, ThreadPoolExecutor(threads) as pool:
            return list(pool.map(ask, range(threads)))

    def test_handshakes_overlap_and_the_system_is_trusted(self, authority):
        context, together = serving(authority), threading.Barrier(4, timeout=10)

        def meet(*_):
            together.wait()

        context.sni_callback = meet
        assert self.knock(context) == [401] * 4

    @pytest.mark.parametrize("fault", ["unknown issuer", "other host"])
    def test_a_bad_certificate_is_always_refused(self, authority, fault):
        context = serving(authority, "other") if fault == "other host" else serving(trustme.CA())

        assert all("Point SSL_CERT_FILE" in str(got) for got in self.knock(context, 16))


def serving(authority, host="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    return context


@pytest.mark.parametrize("proxy", ["me:s3cret@127.0.0.1:99999", "http://me:s3cret/@127.0.0.1:9"])
def test_a_malformed_proxy_is_named_without_its_password(hub, monkeypatch, proxy):
    monkeypatch.setenv("http_proxy", proxy)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)

    with pytest.raises(hubzarr.HubzarrError, match="proxy's URL is malformed") as caught:
        hubzarr.load(REPO, streaming=True)
    assert "s3cret" not in str(caught.value)
