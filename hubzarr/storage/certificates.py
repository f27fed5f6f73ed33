"""Which servers to trust: by the certificates that the environment names, else the system's."""

import os
import ssl
import sys
from typing import Any

import urllib3
from urllib3.connection import HTTPSConnection

from hubzarr.errors import HubError

SYSTEM_VERIFIES = sys.platform in ("darwin", "win32")  # elsewhere, its trust is a bundle in a file
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def chosen() -> tuple[str, ...]:
    """The files and folders that the environment names."""
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")
    return tuple(dict.fromkeys(filter(None, map(os.environ.get, names))))


def secure(manager: urllib3.PoolManager) -> None:
    """Have ``manager`` check every certificate, with handshakes that do not wait for each other."""
    places = chosen()
    if SYSTEM_VERIFIES and not places:
        manager.pool_classes_by_scheme = {**manager.pool_classes_by_scheme, "https": _SystemPool}
    else:
        manager.connection_pool_kw["ssl_context"] = _context(places)


def _context(places: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not places:
        context.load_default_certs()
        if not context.get_ca_certs():  # a Python that was built elsewhere looks in the wrong place
            places = tuple(filter(os.path.isfile, SYSTEM_BUNDLES))[:1]
    for place in places:
        try:
            context.load_verify_locations(**{"capath" if os.path.isdir(place) else "cafile": place})
        except OSError as error:
            raise HubError(f"Cannot load certificates from {place}: {error}.") from None
    return context


class _SystemConnection(HTTPSConnection):
    """Has a truststore context to itself: a handshake locks that, and turns its checks off."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        super().__init__(*arguments, **options, ssl_context=context)


class _SystemPool(urllib3.HTTPSConnectionPool):
    """Connections whose certificates the operating system checks."""

    ConnectionCls = _SystemConnection
