"""How to reach a server: through which proxy, and trusting which certificates."""

import atexit
import os
import re
import ssl
import sys
import tempfile
import urllib.request
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from hubzarr.errors import HubError

SYSTEM_BUNDLES = (
    ssl.get_default_verify_paths().openssl_cafile,
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)

_TRUST = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")
_PROXIES = ("https_proxy", "http_proxy", "all_proxy", "no_proxy")
_SETTINGS = (*_TRUST, *_PROXIES, *map(str.upper, _PROXIES))
_CERTIFICATE = re.compile(rb"-----BEGIN [A-Z ]*CERTIFICATE-----[^-]+-----END [A-Z ]+-----")


class Route(NamedTuple):
    """A server, and the settings that its connections are made with."""

    origin: str
    proxy: str  # empty for none; it may hold a password
    bundle: str | None  # of certificates
    system_trust: bool  # whether those in the keychain of macOS or Windows count too


def route_to(url: str) -> Route:
    origin = "/".join(url.partition("?")[0].split("/", 3)[:3])
    return _route(origin, tuple(map(os.environ.get, _SETTINGS)))


@lru_cache(maxsize=64)
def _route(origin: str, settings: tuple[str | None, ...]) -> Route:
    scheme, _, host = origin.partition("://")
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all") or ""
    if proxy and urllib.request.proxy_bypass(host):
        proxy = ""
    places = tuple(dict.fromkeys(filter(None, settings[: len(_TRUST)])))
    bundle = _bundle(places) if "https" in (scheme, proxy.partition(":")[0]) else None
    return Route(origin, proxy, bundle, not places and sys.platform in ("darwin", "win32"))


@lru_cache
def _bundle(places: tuple[str, ...]) -> str:
    """One file with all that is trusted. Given a folder, libcurl loads it for each connection."""
    if not places:
        import certifi

        return next(filter(os.path.isfile, SYSTEM_BUNDLES), None) or certifi.where()
    found = {place: _certificates(Path(place)) for place in places}
    every = set().union(*found.values())
    for place, certificates in found.items():
        if certificates == every and os.path.isfile(place):
            return place
    try:
        handle, name = tempfile.mkstemp(prefix="hubzarr-", suffix=".pem")
        with open(handle, "wb") as file:
            file.write(b"\n".join(every))
    except OSError as error:
        raise HubError(
            f"Cannot join the certificates of {' and '.join(places)} in a temporary file: "
            f"{error.strerror}. Set only SSL_CERT_FILE, or set TMPDIR."
        ) from None
    atexit.register(_remove, name, os.getpid())
    return name


def _certificates(place: Path) -> set[bytes]:
    try:
        # In a folder, OpenSSL looks only at names that are a hash and a number.
        files = filter(Path.is_file, place.glob("????????.[0-9]")) if place.is_dir() else [place]
        return {found for file in files for found in _CERTIFICATE.findall(file.read_bytes())}
    except OSError as error:
        raise HubError(f"Cannot load certificates from {place}: {error.strerror}.") from None


def _remove(name: str, owner: int) -> None:
    if os.getpid() == owner:
        Path(name).unlink(missing_ok=True)
