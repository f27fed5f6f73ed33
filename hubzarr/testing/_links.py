"""Signed, expiring links to the CDN."""

import hashlib
import secrets
import time
from urllib.parse import quote

from hubzarr.testing._http import Exchange, Refusal


class Signer:
    """Signs and checks links with a key that can be revoked."""

    def __init__(self) -> None:
        self.revoke_all()

    def revoke_all(self) -> None:
        self._key = secrets.token_bytes(16)

    def sign(self, path: str, lifetime: float, byte_range: str | None = None) -> str:
        """Return `path` with a signed query. Given a `byte_range`, the link serves no other."""
        target = f"{quote(path)}?Expires={int(time.time() + lifetime)}"
        if byte_range:
            target += f"&Range={quote(byte_range)}"
        return f"{target}&Signature={self._signature(target)}"

    def check(self, exchange: Exchange) -> None:
        if "authorization" in exchange.headers:
            raise Refusal(400, "Only one auth mechanism allowed: the link is already signed")
        target, _, signature = exchange.target.rpartition("&Signature=")
        if signature != self._signature(target):
            raise Refusal(403, "Auth failed: invalid signature")
        expires, _, byte_range = target.rpartition("?Expires=")[2].partition("&Range=")
        if time.time() >= int(expires):
            raise Refusal(403, "Auth failed: request has expired")
        if byte_range and byte_range != quote(exchange.headers.get("range", "")):
            raise Refusal(403, "Auth failed: invalid range")

    def _signature(self, target: str) -> str:
        return hashlib.blake2b(target.encode(), key=self._key, digest_size=16).hexdigest()
